-- The archive: finished messages, kept for history and replay.

-- Returns how long a period stays open, which is also how long a message may outlast its retention.
create or replace function trunkline._period_span(retention interval) returns interval
language sql immutable as $$ select least(retention / 8, interval '720 hours') $$;

-- Opens a new period for a retention if it has none, or if its newest is past its span and has
-- rows. Returns whether it did. Makes no sender or receiver wait.
create or replace function trunkline._open_period(kept_for interval) returns boolean
language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    newest timestamptz := (select max(p.opened_at) from trunkline.archive_period p
                           where p.retention is not distinct from kept_for);
begin
    if newest > at - trunkline._period_span(kept_for) or (newest is not null and not exists (
        select from trunkline.archive a where a.period = newest order by a.queue_id, a.id
    )) then
        return false;
    end if;
    insert into trunkline.archive_period values (at, kept_for, trunkline._add_partition(
        'trunkline.archive', to_char(at at time zone 'UTC', '"archive_"YYYYMMDD_HH24MISS_US'),
        to_json(at) #>> '{}', false, 'vacuum_truncate = false'));
    return true;
end $$;

-- Returns the period that takes a queue's messages now. No period is dropped under the lock that it
-- takes. An old snapshot may list one that already was, and then falls back on the first, which
-- never is.
create or replace function trunkline._period_for(q trunkline.queue) returns timestamptz
language plpgsql as $$
begin
    lock table only trunkline.archive in row exclusive mode;
    return (select p.opened_at from trunkline.archive_period p
            where (p.retention = q.retention or p.retention is null)
              and pg_relation_filenode(p.partition) is not null
            order by p.retention nulls last, p.opened_at desc limit 1);
end $$;

create or replace function trunkline._delete_archived(q trunkline.queue, ids bigint[]) returns void
language plpgsql as $$
declare
    wanted bigint;
begin
    foreach wanted in array ids loop
        delete from trunkline.archive a where a.queue_id = q.id and a.id = wanted;
    end loop;
end $$;

-- Copies locked messages to the archive.
create or replace function trunkline._archive(q trunkline.queue, places tid[]) returns void
language plpgsql as $$
declare
    open_period timestamptz := trunkline._period_for(q);
    at timestamptz := clock_timestamp();
begin
    insert into trunkline.archive (
        id, period, sent_at, archived_at, receipt, available_at, queue_id, attempt, priority, key,
        errors, headers, body, body_jsonb)
    select m.id, open_period, m.sent_at, at, m.receipt, coalesce(m.due, m.leased_until, m.sent_at),
           q.id, m.attempt, m.priority, m.key, m.errors, m.headers, m.body, m.body_jsonb
    from trunkline.message m where m.store = q.store and m.ctid = any(places);
end $$;

-- Returns a page of archived messages, by id. `since` and `until` bound the time of archiving, and
-- include their first instant but not their last. `up_to_id` is included.
create or replace function trunkline.archived(
    queue text, after_id bigint default 0, max_messages integer default 100,
    since timestamptz default null, until timestamptz default null, up_to_id bigint default null
) returns table (
    id bigint, body json, headers jsonb, key text, priority smallint, attempt integer, errors jsonb,
    sent_at timestamptz, archived_at timestamptz
) language plpgsql stable as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    after bigint := trunkline._cursor(after_id);
begin
    if after = 0 and since is not null then
        select min(a.id + 0) - 1 into after from (
            select t.id from trunkline.archive t
            where t.queue_id = q.id and t.archived_at >= since and t.archived_at > '-infinity'
              and t.archived_at < coalesce(until, 'infinity')
            order by t.archived_at) a;
    end if;
    return query
    select a.id, trunkline._body(a.body, a.body_jsonb), a.headers, a.key collate "default",
           a.priority, a.attempt, coalesce(a.errors, '[]'), a.sent_at, a.archived_at
    from trunkline.archive a
    where a.queue_id = q.id and a.id > after and a.id <= coalesce(up_to_id, 9223372036854775807)
      and (a.archived_at >= since and a.archived_at < until) is not false
    order by a.id limit trunkline._count('max_messages', max_messages);
end $$;

-- Sends one page of the archive again, as new messages with the same bodies, headers, keys and
-- priorities, to `target` or else the same queue. To go on, pass `after_id => last_id` with
-- the `until` that it returns, which keeps a replay from meeting its own copies.
create or replace function trunkline.replay(
    queue text, target text default null, after_id bigint default 0,
    max_messages integer default 1000, since timestamptz default null,
    inout until timestamptz default null, up_to_id bigint default null,
    out replayed integer, out last_id bigint
) language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(coalesce(target, queue), 'produce');
    at timestamptz := trunkline._writer_clock();
begin
    until := least(until, at);
    with page as materialized (
        select * from trunkline.archived(queue, after_id, max_messages, since, until, up_to_id)
    ), sent as (
        insert into trunkline.message (
            id, queue_id, store, track, lane, due, sent_at, priority, key, headers, body)
        select nextval((select trunkline._ids(q))), q.id, q.store, t.timed::integer,
               case when t.timed then trunkline._fresh_lane(p.priority) end,
               case when t.timed then at end, at, p.priority, p.key, p.headers, p.body
        from page p, lateral (select p.key is not null or p.priority <> 0) t (timed)
    )
    select count(*), coalesce(max(p.id), after_id) into replayed, last_id from page p;
    perform trunkline._announce(q) where replayed > 0;
end $$;
