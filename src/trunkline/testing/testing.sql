-- What a test database has beside the engine: a record of what was sent, and a clock that can be
-- put forward. Only the owner can read the one or move the other.

create schema if not exists trunkline_testing;

create table if not exists trunkline_testing.sent (
    serial bigint generated always as identity,
    queue_id integer not null,
    id bigint not null,
    body json not null,
    headers jsonb not null,
    key text,
    dedupe text,
    priority smallint not null,
    delay interval not null,
    primary key (queue_id, id)
);

-- A redrive puts a message back under its old id, and so is not a second send.
create or replace function trunkline_testing.record_send() returns trigger
language plpgsql as $$
begin
    if tg_op = 'UPDATE' then
        update trunkline_testing.sent s
        set body = trunkline._body(new.body, new.body_jsonb), headers = coalesce(new.headers, '{}')
        where s.queue_id = new.queue_id and s.id = new.id;
    else
        insert into trunkline_testing.sent (queue_id, id, body, headers, key, dedupe, priority, delay)
        values (new.queue_id, new.id, trunkline._body(new.body, new.body_jsonb),
                coalesce(new.headers, '{}'), new.key, new.dedupe, new.priority,
                coalesce(new.due - new.sent_at, '0'))
        on conflict do nothing;
    end if;
    return null;
end $$;

create or replace trigger record_send after insert or update of body, body_jsonb on trunkline.message
for each row execute function trunkline_testing.record_send();

-- Microseconds that the clock is ahead. A sequence, so that every open transaction sees it move.
create sequence if not exists trunkline_testing.skipped minvalue 0;

create or replace function trunkline_testing.clock_timestamp() returns timestamptz
language sql as $$
    select pg_catalog.clock_timestamp()
        + coalesce(pg_sequence_last_value('trunkline_testing.skipped'), 0) * interval '1 microsecond'
$$;

-- Puts the engine's clock forward to `target`, and wakes consumers. A search path that names this
-- schema before pg_catalog makes the engine read the clock above. No row changes, so to the watermarks,
-- the limits and the schedules this is time passing like any other.
create or replace function trunkline_testing.skip_to(target timestamptz) returns void
language plpgsql as $$
declare
    entrance regprocedure;
begin
    -- Checked each time, because installing the engine again restores its path.
    for entrance in
        select p.oid from pg_proc p join pg_namespace n on n.oid = p.pronamespace
        where n.nspname in ('trunkline', 'pgmq', 'mq') and 'search_path=pg_catalog, pg_temp' = any(array(
            select replace(c, '"', '') from unnest(p.proconfig) c))
    loop
        execute format('alter function %s set search_path = trunkline_testing, pg_catalog, pg_temp', entrance);
    end loop;
    perform setval('trunkline_testing.skipped',
                   ceil(extract(epoch from target - pg_catalog.clock_timestamp()) * 1e6)::bigint)
    where target > trunkline_testing.clock_timestamp();
    perform pg_notify('trunkline', q.name) from trunkline.queue q;
end $$;

-- Returns when a delay, backoff or lease in a queue next ends, or one of its schedules ticks.
create or replace function trunkline_testing.next_event(queue text) returns timestamptz
language sql as $$
    select min(e.at) from trunkline._queue(queue, 'manage', trunkline._caller()) q, lateral (
        select coalesce(m.due, m.leased_until) from trunkline.message m where m.queue_id = q.id
        union all
        select s.next_tick from trunkline.schedule s where s.queue_id = q.id
    ) e (at)
    where e.at > trunkline_testing.clock_timestamp()
$$;
