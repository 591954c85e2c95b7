-- The coordinator's stand-ins for the functions that reach the messages of several queues in one
-- statement, or that would hand one node's clock or floor to another.

-- prepare_wait and overview leave the floor and the clock to the shard.
create or replace function trunkline._floor(q trunkline.queue) returns trunkline.floor
language sql as $$  -- replaces 75794af3
    select null::trunkline.floor
$$;

create or replace function trunkline._next_available(
    q trunkline.queue, f trunkline.floor, horizon timestamptz
) returns timestamptz language sql as $$  -- replaces ba5a4820
    select clock_timestamp() + min(w) from trunkline._part_wait(q, horizon - clock_timestamp()) w
$$;

create or replace function trunkline._gauge(
    q trunkline.queue, f trunkline.floor, effort bigint, hidden smallint, at timestamptz
) returns table (
    ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint, oldest_age interval,
    estimated boolean
) language sql as $$  -- replaces 198e2354
    select c.ready, c.delayed, c.leased, c.blocked, c.dead, c.oldest_age, c.estimated
    from trunkline._count_queue(q, effort) c
$$;

create or replace function trunkline.claim_dead_letter(
    queues text[], lease interval default '1 minute'
) returns table (
    queue text, id bigint, body json, errors jsonb, reason text, attempt integer, headers jsonb,
    key text, priority smallint, sent_at timestamptz, died_at timestamptz
) language plpgsql as $$  -- replaces 1245b90b
declare
    q trunkline.queue;
begin
    perform trunkline._duration('lease', lease), trunkline._length('queues', queues);
    foreach queue in array queues loop
        q := trunkline._queue(queue, 'consume');
        -- Looking first spares an idle poll a two-phase commit.
        continue when not exists (select from trunkline._part_has_report(q));
        return query select * from trunkline._part_report(q, lease);
        exit when found;
    end loop;
end $$;

create or replace function trunkline.publish(
    topic text, body anycompatible, headers jsonb default null, delay interval default '0',
    key text default null, dedupe text default null, priority integer default 0,
    ttl interval default null, deliver_at timestamptz default null
) returns table (queue text, id bigint) language plpgsql as $$  -- replaces 8155aa4f
declare
    document json := trunkline._json(body);
begin
    perform trunkline._words('topic', topic), trunkline._check_message(document, headers, key, dedupe);
    return query select * from trunkline.publish_batch(
        topic, array[document], headers, delay, key, priority, ttl, deliver_at,
        dedupes => case when dedupe is not null then array[dedupe] end);
end $$;

create or replace function trunkline.replay(
    queue text, target text default null, after_id bigint default 0,
    max_messages integer default 1000, since timestamptz default null,
    inout until timestamptz default null, up_to_id bigint default null,
    out replayed integer, out last_id bigint
) language plpgsql as $$  -- replaces aafe3761
declare
    q trunkline.queue := trunkline._queue(coalesce(target, queue), 'produce');
    page trunkline.passage[];
begin
    until := least(until, (
        select max(c) from trunkline._part_clock(trunkline._queue(queue, 'consume')) c));
    select count(*), coalesce(max(a.id), after_id),
           array_agg((q.id, a.priority, a.key, a.headers, a.body)::trunkline.passage)
    into replayed, last_id, page
    from trunkline.archived(queue, after_id, max_messages, since, until, up_to_id) a;
    perform trunkline._send_passages(q, page);
end $$;

create or replace function trunkline._skip(q trunkline.queue, count integer) returns bigint
language sql as $$  -- replaces 72e468ff
    select min(n) from trunkline._part_skip(q, count) n
$$;
