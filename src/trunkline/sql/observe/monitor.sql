-- What an operator looks at. Only heartbeat, sign_off and redrive_cause write, so the rest work
-- on a standby.

-- Returns whether a worker that was last seen then counts as running. It beats every 5 seconds.
create or replace function trunkline._alive(seen_at timestamptz, at timestamptz) returns boolean
language sql stable as $$ select seen_at > at - interval '20 seconds' $$;

-- Returns the last id given out, or null for a queue that is being dropped. The drop locks the
-- sequence until it commits, and reading the sequence after that is an internal error.
create or replace function trunkline._sent(q trunkline.queue) returns bigint
language plpgsql set lock_timeout = '10ms' as $$
begin
    return trunkline._next_id(q) - 1;
exception when lock_not_available or internal_error then
    return null;
end $$;

-- Returns a row for one queue, or for each that the caller may monitor, by name.
--
-- The queues share a budget of rows to count. One that is too large for its share, or one of many,
-- is answered from upkeep's reading while that is fresh, and is then `sampled`. With no fresh
-- reading it is `stale`: it is counted now, as far as its share goes, and has no rates.
create or replace function trunkline.overview(
    queue text default null, caller trunkline.caller default trunkline._caller()
) returns table (
    name text, paused boolean, ready bigint, delayed bigint, leased bigint, blocked bigint,
    dead bigint, oldest_age interval, sent bigint, estimated boolean, send_rate float8,
    finish_rate float8, workers integer, has_consumer boolean, sampled boolean,
    sampled_at timestamptz, stale boolean, access text
) language plpgsql security definer set enable_memoize = off as $$
declare
    hidden smallint := trunkline._hidden_store(null);
    chosen trunkline.queue[] := case when queue is null
        then array(select q from trunkline.queue q where trunkline._may(q, 'monitor', caller)
            order by q.name)
        else array[trunkline._queue(queue, 'monitor', caller, keeping => false)] end;
    owner boolean := trunkline._is_owner(caller);
    queues integer := greatest(cardinality(chosen), 1);
    effort bigint := greatest(least(10000 / queues, 5000000 / queues / queues), 4);
    now timestamptz := clock_timestamp();
begin
    return query
    select q.name collate "default", q.paused, c.ready, c.delayed, c.leased, c.blocked, c.dead,
           c.oldest_age, c.sent, c.estimated,
           case when u.fresh then trunkline._rate(r.sent - p.sent, r.at - p.at) end,
           case when u.fresh
                then trunkline._rate(trunkline._finished(r) - trunkline._finished(p), r.at - p.at) end,
           w.n,
           w.n > 0
               or coalesce(c.leased > 0 or c.received_at > now - interval '90 seconds', false),
           u.sampled, r.at, not u.fresh,
           case when owner then 'manage' when trunkline._may(q, 'consume', caller) then 'consume'
                else 'monitor' end
    from unnest(chosen) q
    left join trunkline._latest_reading(q) r on true
    left join trunkline._latest_reading(q, 1) p on true,
    lateral (
        select t.fresh, q.store = hidden or t.fresh and (
            queues > 50 or queues > 1
                and r.ready + r.delayed + r.leased + r.blocked + r.dead > effort)
        from (select coalesce(
            r.at between now - interval '1 minute' and now + interval '1 minute', false)) t (fresh)
    ) u (fresh, sampled),
    lateral (
        select coalesce(r.ready, 0), coalesce(r.delayed, 0), coalesce(r.leased, 0),
               coalesce(r.blocked, 0), coalesce(r.dead, 0), r.oldest_age,
               coalesce(r.estimated, true), r.received_at, r.sent
        where u.sampled
        union all
        -- Each sequence that is read takes a place in the server's lock table.
        select g.*, case when queues <= 2000 then trunkline._sent(q) end
        from trunkline._count_inline(q, effort, hidden, now) g
        where not u.sampled
    ) c (ready, delayed, leased, blocked, dead, oldest_age, estimated, received_at, sent),
    lateral (select count(*)::integer from trunkline.worker t
             where t.queue_id = q.id and trunkline._alive(t.seen_at, now)) w (n);
end $$;

-- Notes that a worker handles these queues, each with that many handlers at once. Returns the
-- queues, so that a query about them can carry it. Writes only the worker's own rows.
create or replace function trunkline.heartbeat(
    worker text, queues text[], concurrency integer[],
    caller trunkline.caller default trunkline._caller()
) returns setof text language plpgsql security definer as $$
declare
    now timestamptz := clock_timestamp();
    handled trunkline.queue[];
begin
    if worker is null or length(worker) not between 1 and 200 then
        perform trunkline._refuse('worker', 'a name of 1 to 200 characters',
            to_json(left(worker, 200))::text);
    end if;
    perform trunkline._length('concurrency', concurrency),
            trunkline._check_parallel('concurrency', concurrency,
                trunkline._length('queues', queues));
    if 0 > any(concurrency) then
        perform trunkline._refuse('concurrency', 'counts of zero or more', 'a negative one');
    end if;
    handled := array(
        select trunkline._queue(n, 'consume', caller, keeping => false) from unnest(queues) n);

    insert into trunkline.worker as w (queue_id, name, concurrency, started_at, seen_at)
    select u.id, worker, max(u.slots), now, now
    from unnest(array(select q.id from unnest(handled) q), concurrency) u (id, slots)
    where exists (select from trunkline.queue t where t.id = u.id for key share) group by u.id
    order by u.id
    on conflict on constraint worker_pkey do update
    set concurrency = excluded.concurrency, seen_at = now,
        started_at = case when trunkline._alive(w.seen_at, now) then w.started_at else now end;
    return query select unnest(queues);
end $$;

-- Forgets that a worker handles these queues. Locks its rows in the order that heartbeat does.
create or replace function trunkline.sign_off(
    worker text, queues text[], caller trunkline.caller default trunkline._caller()
) returns void language plpgsql security definer as $$
declare
    handled integer;
begin
    perform trunkline._length('queues', queues);
    for handled in
        select q.id from unnest(queues) n, trunkline._queue(n, 'consume', caller, keeping => false) q
        order by q.id
    loop
        delete from trunkline.worker w where w.queue_id = handled and w.name = worker collate "C";
    end loop;
end $$;

-- Returns a row for each worker and queue that it has named in the last five minutes.
create or replace function trunkline.list_workers(
    queue text default null, caller trunkline.caller default trunkline._caller()
) returns table (
    name text, queue_name text, concurrency integer, started_at timestamptz, seen_at timestamptz,
    alive boolean
) language plpgsql security definer as $$
begin
    return query
    select w.name collate "default", q.name collate "default", w.concurrency, w.started_at,
           w.seen_at, trunkline._alive(w.seen_at, clock_timestamp())
    from (select * from trunkline.queue a
          where list_workers.queue is null and trunkline._may(a, 'monitor', caller)
          union all
          select * from trunkline._queue(list_workers.queue, 'monitor', caller, keeping => false)
          where list_workers.queue is not null) q
    join trunkline.worker w on w.queue_id = q.id
    where w.seen_at > clock_timestamp() - interval '5 minutes'
    order by w.name, q.name;
end $$;

-- Returns the start of the first line of a dead letter's last error, or else why it died.
create or replace function trunkline._last_error(errors jsonb, reason text) returns text
language sql immutable as $$
    select coalesce(nullif(left(split_part(errors -> -1 ->> 'error', e'\n', 1), 200), ''), reason)
$$;

-- Returns an error with # for each word that looks like an id, so that like errors group together.
-- Short numbers, such as status codes, stay.
create or replace function trunkline._cause(error text) returns text
language sql immutable as $$
    select regexp_replace(
        error collate "C", e'\\m([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]+|[0-9]{4,})\\M',
        '#', 'g')
$$;

-- Returns a queue's dead letters grouped by cause, commonest first, with the highest ids of each.
-- It reads the 2,000 with the highest ids, and `partial` says that there are more.
create or replace function trunkline.dead_letter_causes(
    queue text, caller trunkline.caller default trunkline._caller()
) returns table (
    cause text, letters bigint, partial boolean, first_died_at timestamptz,
    last_died_at timestamptz, examples bigint[]
) language plpgsql stable security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor', caller);
    unread bigint := (select d.id from trunkline.dead_letter d where d.queue_id = q.id
                      order by d.id desc offset 2000 limit 1);
begin
    return query
    select l.cause collate "default", count(*), unread is not null, min(l.died_at), max(l.died_at),
           (array_agg(l.id order by l.id desc))[:5]
    from (select d.id, d.died_at,
           trunkline._cause(trunkline._last_error(d.errors, d.reason)) as cause
          from trunkline.dead_letter d where d.queue_id = q.id and d.id > coalesce(unread, 0)
              offset 0) l
    group by l.cause order by count(*) desc, l.cause;
end $$;

-- Redrives every dead letter that has this cause, and returns how many.
create or replace function trunkline.redrive_cause(
    queue text, cause text, caller trunkline.caller default trunkline._caller()
) returns bigint language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    if cause is null then
        perform trunkline._refuse('cause', 'one that dead_letter_causes gives', null);
    end if;
    return (
        select coalesce(sum(trunkline.redrive(queue, b.ids, null, caller)), 0) from (
            select array_agg(l.id) as ids from (
                select d.id, (row_number() over (order by d.id) - 1) / 10000 as batch
                from trunkline.dead_letter d
                where d.queue_id = q.id
                    and trunkline._cause(trunkline._last_error(d.errors, d.reason)) = cause) l
            group by l.batch order by l.batch) b);
end $$;
