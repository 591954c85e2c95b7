-- Reading. groups.sql has the grouped reads.

-- Leases messages for `vt` seconds, or removes them if `popping`.
create or replace function pgmq._read(
    queue_name text, vt integer, qty integer, conditional jsonb, popping boolean,
    caller trunkline.caller
) returns setof pgmq.message_record language plpgsql security definer as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume', caller);
    o trunkline.claim_options := trunkline._claim_options(
        lease => case when not popping then pgmq._natural('vt', vt) * interval '1 second' end,
        wanted => pgmq._natural('qty', qty), remove => popping,
        body_contains => nullif(conditional, '{}'));
begin
    if q.grouped then
        return query
        select (pgmq._record(e)).* from pgmq._claim_by_id(pgmq._group(q), o) e order by 1;
    elsif qty = 1 then  -- Starting a sort costs more than this branch.
        return query select (pgmq._record(e)).* from trunkline._claim(q, o) e;
    else
        return query select (pgmq._record(e)).* from trunkline._claim(q, o) e order by 1;
    end if;
end $$;

create or replace function pgmq.read(
    queue_name text, vt integer, qty integer, conditional jsonb default '{}'
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._read(queue_name, vt, qty, conditional, false, trunkline._caller());
end $$;

create or replace function pgmq.pop(queue_name text, qty integer default 1)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._read(queue_name, null, qty, null, true, trunkline._caller());
end $$;

-- Repeats one of the reads until it has rows or the time is up. After a read that was cut short, it
-- does not pause.
create or replace function pgmq._poll(
    kind text, queue_name text, vt integer, qty integer, max_poll_seconds integer,
    poll_interval_ms integer, conditional jsonb, caller trunkline.caller
) returns setof pgmq.message_record language plpgsql security definer as $$
declare
    stop_at timestamptz := pgmq._after('max_poll_seconds', max_poll_seconds);
    pause float8 := pgmq._natural('poll_interval_ms', poll_interval_ms) / 1000.0;
begin
    while clock_timestamp() < stop_at loop
        if kind = 'plain' then
            return query select * from pgmq._read(queue_name, vt, qty, conditional, false, caller);
        else
            return query
            select * from pgmq._read_groups(queue_name, vt, qty, kind <> 'head', kind = 'rr', caller);
        end if;
        exit when found;
        perform pg_sleep(pause) where not trunkline.cut_short(queue_name, caller);
    end loop;
end $$;

create or replace function pgmq.read_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100, conditional jsonb default '{}'
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._poll(
        'plain', queue_name, vt, qty, max_poll_seconds, poll_interval_ms, conditional,
        trunkline._caller());
end $$;

create or replace function pgmq.read_grouped_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._poll(
        'runs', queue_name, vt, qty, max_poll_seconds, poll_interval_ms, null,
        trunkline._caller());
end $$;

create or replace function pgmq.read_grouped_rr_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._poll(
        'rr', queue_name, vt, qty, max_poll_seconds, poll_interval_ms, null,
        trunkline._caller());
end $$;

create or replace function pgmq.read_grouped_head_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._poll(
        'head', queue_name, vt, qty, max_poll_seconds, poll_interval_ms, null,
        trunkline._caller());
end $$;
