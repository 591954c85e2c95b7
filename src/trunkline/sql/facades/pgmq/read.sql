-- Reading. A plain read pays no heed to groups, and a grouped read gives each to one reader.

create or replace function pgmq._reader() returns text
language sql stable as $$ select 'pid ' || pg_backend_pid()::text $$;

-- Has a queue give every message its group as a key, from now on. The first call rewrites the
-- messages that are there. Later ones find the few that came without a key, as from a sender whose
-- transaction was already open.
create or replace function pgmq._group(inout q trunkline.queue) language plpgsql as $$
declare
    found_places tid[];
    keys text[];
    low bigint;
begin
    if not q.grouped then
        update trunkline.queue t set grouped = true where t.id = q.id;
        q.grouped := true;
        select array_agg(u.ctid), array_agg(pgmq._group_key(u.headers)) into found_places, keys
        from (select m.ctid, m.headers from trunkline.message m
              where m.queue_id = q.id and m.store = q.store and m.key is null
              order by m.id for update) u;
    else
        low := trunkline._lowest_express(q);
        select array_agg(u.ctid), array_agg(pgmq._group_key(u.headers)) into found_places, keys
        from (select m.ctid, m.headers from trunkline.message m
              where m.queue_id = q.id and m.track = 0 and m.store = q.store and m.id >= low
              order by m.id for update skip locked) u;
    end if;
    if found_places is not null then
        perform trunkline._assign_keys(q, found_places, keys);
    end if;
end $$;

-- Finds the messages for a plain read of a queue that has keys, as trunkline._claim would.
create or replace function pgmq._claim_grouped(
    q trunkline.queue, qty integer, lease interval, conditional jsonb,
    out places tid[], out leased boolean
) language plpgsql as $$
begin
    places := trunkline._claim_ignoring_keys(
        pgmq._group(q), qty, lease, pgmq._reader(), conditional);
    leased := true;
end $$;

create or replace function pgmq.read(
    queue_name text, vt integer, qty integer, conditional jsonb default '{}'
) returns setof pgmq.message_record language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
    held interval := pgmq._natural('vt', vt) * interval '1 second';
    wanted integer := pgmq._natural('qty', qty);
    claim record;
    at timestamptz;
begin
    if q.grouped then
        claim := pgmq._claim_grouped(q, wanted, held, nullif(conditional, '{}'));
    else
        claim := trunkline._claim(
            q, wanted, held, pgmq._reader(), 1, false, nullif(conditional, '{}'), null);
    end if;
    if claim.leased then
        return query select * from pgmq._records(q, claim.places) r order by r.msg_id;
    elsif claim.places is not null then
        -- The lease that trunkline.receive writes. Calling that would convert each body twice.
        at := clock_timestamp();
        return query
        with taken as (
            update trunkline.message m
            set leased_until = at + held, receipt = trunkline._microseconds(at), attempt = 1,
                consumer = pgmq._reader()
            where m.store = q.store and m.ctid = any(claim.places)
            returning m.id, m.attempt, m.sent_at, at, m.leased_until,
                      trunkline._body_jsonb(m.body, m.body_jsonb), m.headers
        )
        select * from taken t order by t.id;
    end if;
end $$;

create or replace function pgmq.pop(queue_name text, qty integer default 1)
returns setof pgmq.message_record language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
    wanted integer := pgmq._natural('qty', qty);
    claim record;
begin
    if q.grouped then
        claim := pgmq._claim_grouped(q, wanted, null, null);
    else
        claim := trunkline._claim(q, wanted, null, null, 1, false, null, null);
    end if;
    if claim.places <> '{}' then
        return query select * from pgmq._records(q, claim.places) r order by r.msg_id;
        perform trunkline._remove(q, claim.places, q.archive);
    end if;
end $$;

-- Gives their groups to those of these messages that have no key, and that nobody else has locked.
create or replace function pgmq._adopt(q trunkline.queue, ids bigint[]) returns void
language sql as $$
    select trunkline._assign_keys(q, array_agg(u.ctid), array_agg(pgmq._group_key(u.headers)))
    from (select s.* from unnest(ids) i, unnest('{0,1}'::smallint[]) t, lateral (
              select m.ctid, m.headers from trunkline.message m
              where m.queue_id = q.id and m.track = t and m.store = q.store and m.id = i
                and m.key is null
              for update skip locked) s
          order by i) u
$$;

-- Leases the messages for a grouped read, and returns where they are. Finding the keyless ones in
-- the timed lanes beforehand would take an index that every queue pays for. So a claim that meets
-- one is undone, and made again once that has its key.
create or replace function pgmq._claim_turns(
    q trunkline.queue, qty integer, lease interval, per_key integer, interleave boolean,
    out places tid[]
) language plpgsql as $$
declare
    keyless bigint[];
begin
    loop
        begin
            places := (trunkline._claim(
                q, qty, lease, pgmq._reader(), per_key, interleave, null, null)).places;
            select array_agg(m.id) into keyless from trunkline.message m
            where m.store = q.store and m.ctid = any(places) and m.key is null;
            exit when keyless is null;
            raise sqlstate 'TL999';
        exception when sqlstate 'TL999' then
            perform pgmq._adopt(q, keyless);
        end;
    end loop;
end $$;

-- Runs come out one after another, or in step if `interleave`, the oldest group first.
create or replace function pgmq._read_groups(
    queue_name text, vt integer, qty integer, per_key integer, interleave boolean
) returns setof pgmq.message_record language plpgsql as $$
declare
    held interval := pgmq._natural('vt', vt) * interval '1 second';
    wanted integer := pgmq._natural('qty', qty);
    q trunkline.queue := pgmq._group(pgmq._trunkline_queue(queue_name, 'consume'));
    places tid[] := pgmq._claim_turns(q, wanted, held, per_key, interleave);
begin
    if places <> '{}' then
        return query
        select m.id, m.attempt, m.sent_at, trunkline._received_at(m.receipt), m.leased_until,
               trunkline._body_jsonb(m.body, m.body_jsonb), m.headers
        from trunkline.message m where m.store = q.store and m.ctid = any(places)
        order by case when interleave then m.slot end, min(m.id) over (partition by m.key), m.id;
    end if;
end $$;

create or replace function pgmq.read_grouped(queue_name text, vt integer, qty integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._read_groups(queue_name, vt, qty, least(qty, 10000), false);
end $$;

create or replace function pgmq.read_grouped_rr(queue_name text, vt integer, qty integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._read_groups(queue_name, vt, qty, least(qty, 10000), true);
end $$;

create or replace function pgmq.read_grouped_head(queue_name text, vt integer, qty integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._read_groups(queue_name, vt, qty, 1, false);
end $$;

-- Repeats one of the reads until it has rows or the time is up.
create or replace function pgmq._poll(
    kind text, queue_name text, vt integer, qty integer, max_poll_seconds integer,
    poll_interval_ms integer, conditional jsonb default null
) returns setof pgmq.message_record language plpgsql as $$
declare
    stop_at timestamptz := pgmq._after('max_poll_seconds', max_poll_seconds);
    pause float8 := pgmq._natural('poll_interval_ms', poll_interval_ms) / 1000.0;
begin
    while clock_timestamp() < stop_at loop
        case kind
            when 'plain' then
                return query select * from pgmq.read(queue_name, vt, qty, conditional);
            when 'runs' then return query select * from pgmq.read_grouped(queue_name, vt, qty);
            when 'rr' then return query select * from pgmq.read_grouped_rr(queue_name, vt, qty);
            when 'head' then return query select * from pgmq.read_grouped_head(queue_name, vt, qty);
        end case;
        exit when found;
        perform pg_sleep(pause);
    end loop;
end $$;

create or replace function pgmq.read_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100, conditional jsonb default '{}'
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._poll(
        'plain', queue_name, vt, qty, max_poll_seconds, poll_interval_ms, conditional);
end $$;

create or replace function pgmq.read_grouped_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._poll('runs', queue_name, vt, qty, max_poll_seconds, poll_interval_ms);
end $$;

create or replace function pgmq.read_grouped_rr_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._poll('rr', queue_name, vt, qty, max_poll_seconds, poll_interval_ms);
end $$;

create or replace function pgmq.read_grouped_head_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._poll('head', queue_name, vt, qty, max_poll_seconds, poll_interval_ms);
end $$;

create or replace function pgmq.create_fifo_index(queue_name text) returns void
language plpgsql as $$ begin
    perform pgmq._group(pgmq._trunkline_queue(queue_name, 'consume'));
end $$;

-- Does nothing: it would make every queue a grouped one, and each becomes one at its first need.
create or replace function pgmq.create_fifo_indexes_all() returns void
language plpgsql as $$ begin end $$;
