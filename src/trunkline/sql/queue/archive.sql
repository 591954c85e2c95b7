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
-- include their first instant but not their last. `up_to_id` is included. Past the first message, a
-- page ends before 256 MiB.
create or replace function trunkline.archived(
    queue text, after_id bigint default 0, max_messages integer default 100,
    since timestamptz default null, until timestamptz default null, up_to_id bigint default null,
    caller trunkline.caller default trunkline._caller()
) returns table (
    id bigint, body json, headers jsonb, key text, priority smallint, attempt integer, errors jsonb,
    sent_at timestamptz, archived_at timestamptz
) language plpgsql stable security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
    after bigint := trunkline._cursor(after_id);
    total bigint := 0;
    returned boolean := false;
begin
    if after = 0 and since is not null then
        select min(a.id + 0) - 1 into after from (
            select t.id from trunkline.archive t
            where t.queue_id = q.id and t.archived_at >= since and t.archived_at > '-infinity'
              and t.archived_at < coalesce(until, 'infinity')
            order by t.archived_at) a;
    end if;
    for id, body, headers, key, priority, attempt, errors, sent_at, archived_at in
        select a.id, trunkline._body(a.body, a.body_jsonb), a.headers, a.key collate "default",
               a.priority, a.attempt, coalesce(a.errors, '[]'), a.sent_at, a.archived_at
        from trunkline.archive a
        where a.queue_id = q.id and a.id > after and a.id <= coalesce(up_to_id, 9223372036854775807)
          and (a.archived_at >= since and a.archived_at < until) is not false
        order by a.id limit trunkline._count('max_messages', max_messages)
    loop
        total := total + trunkline._size(body, null, headers);
        exit when total > trunkline._result_bytes() and returned;
        returned := true;
        return next;
    end loop;
end $$;

-- Returns the clock of the server that has the queue's messages.
create or replace function trunkline._queue_clock(q trunkline.queue) returns timestamptz
language sql as $$ select clock_timestamp() $$;

-- Sends one page of the archive again, as new messages with the same bodies, headers, keys and
-- priorities, to `target` or else the same queue. To go on, pass `after_id => last_id` with
-- the `until` that it returns, which keeps a replay from meeting its own copies.
create or replace function trunkline.replay(
    queue text, target text default null, after_id bigint default 0,
    max_messages integer default 1000, since timestamptz default null,
    inout until timestamptz default null, up_to_id bigint default null,
    out replayed integer, out last_id bigint,
    caller trunkline.caller default trunkline._caller()
) language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(coalesce(target, queue), 'produce', caller);
    page record;
begin
    until := least(until, trunkline._queue_clock(trunkline._queue(queue, 'consume', caller)));
    select count(*) as size, max(a.id) as last_id, array_agg(a.body) as bodies,
           trunkline._send_options(headers_each => array_agg(a.headers), keys => array_agg(a.key),
                                   priorities => array_agg(a.priority)) as options
    into page from trunkline.archived(queue, after_id, max_messages, since, until, up_to_id, caller) a;
    perform trunkline._send(array[q], page.bodies, null, page.options) where page.size > 0;
    replayed := page.size;
    last_id := coalesce(page.last_id, after_id);
end $$;
