-- Looking at live messages. Nothing here takes a lease or a lock, or writes.

-- Returns the lowest id that an express message can have.
create or replace function trunkline._lowest_express(q trunkline.queue) returns bigint
language sql as $$
    select least(f.express_from, f.held_from,
                 (select min(w.first_id) from trunkline.lease_watch w
                  where w.queue_id = q.id and w.due >= f.next_lapse))
    from trunkline._floor(q) f
$$;

create or replace function trunkline._has_turn(q trunkline.queue, key text, id bigint, at timestamptz)
returns boolean language plpgsql stable as $$
begin
    return exists (select from trunkline._turn(q, key, at) t where t.id = _has_turn.id);
end $$;

-- Returns ready, delayed, leased, or blocked for one that waits for its key.
create or replace function trunkline._state(
    q trunkline.queue, id bigint, key text, due timestamptz, leased_until timestamptz, at timestamptz
) returns text language sql stable as $$
    select case when leased_until > at then 'leased'
                when due > at then 'delayed'
                when key is null or trunkline._has_turn(q, key, id, at) then 'ready'
                else 'blocked' end
$$;

-- Returns a page of live messages in any state, by id.
create or replace function trunkline.peek(
    queue text, after_id bigint default 0, max_messages integer default 100
) returns table (
    id bigint, state text, attempt integer, body json, headers jsonb, key text, priority smallint,
    sent_at timestamptz, available_at timestamptz, expires_at timestamptz, errors jsonb
) language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor');
    reader boolean := trunkline._may(q, 'consume');
    after bigint := trunkline._cursor(after_id);
    after_express bigint := greatest(after, trunkline._lowest_express(q) - 1);
    page integer := trunkline._count('max_messages', max_messages);
    at timestamptz := clock_timestamp();
begin
    return query
    select m.id, trunkline._state(q, m.id, m.key, m.due, m.leased_until, at), m.attempt,
           case when reader then trunkline._body(m.body, m.body_jsonb) end,
           case when reader then m.headers end, m.key collate "default", m.priority, m.sent_at,
           coalesce(m.due, m.leased_until, m.sent_at), m.expires_at, coalesce(m.errors, '[]')
    from (values (0::smallint, after_express), (1::smallint, after)) t (track, low), lateral (
        select * from trunkline.message e
        where e.queue_id = q.id and e.track = t.track and e.store = q.store and e.id > t.low
        order by e.id limit page) m
    order by m.id limit page;
end $$;

-- Counts by state the messages of one track, or the dead letters if `source` is null. The first
-- 10,000 are counted. Unless `exact`, the rest are estimated from 20 samples spread over their ids.
create or replace function trunkline._census(
    q trunkline.queue, source smallint, low bigint, exact boolean
) returns table (state text, messages float8, estimated boolean) language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    top bigint := trunkline._next_id(q);
    high bigint := top;
    size bigint := case when not exact then 10000 end;
    seen record;
    weight float8;
begin
    for remaining in reverse 20..0 loop
        select sum(g.n) as n, max(g.last) as last, array_agg(g.state) as states, array_agg(g.n) as counts
        into seen
        from (select s.state, count(*) as n, max(s.id) as last from (
                (select m.id, trunkline._state(q, m.id, m.key, m.due, m.leased_until, at)
                 from trunkline.message m
                 where source is not null and m.queue_id = q.id and m.track = source
                   and m.store = q.store and m.id between low and high
                 order by m.id limit size)
                union all
                (select d.id, 'dead' from trunkline.dead_letter d
                 where source is null and d.queue_id = q.id and d.id between low and high
                 order by d.id limit size)
              ) s (id, state) group by s.state) g;

        if seen.n = size and remaining = 20 then
            high := seen.last;
        end if;
        weight := case when seen.n = size then (high - low + 1.0) / (seen.last - low + 1) else 1 end;
        return query select u.state, u.n * weight, weight > 1 from unnest(seen.states, seen.counts) u (state, n);
        exit when high >= top;
        low := high + 1;
        high := low + (top - low) / remaining;
        size := 250;
    end loop;
end $$;

-- Returns a queue's counts, or those of every queue. `oldest_age` is how long the message that has
-- been available longest has waited. `sent` is the last id given out.
create or replace function trunkline.stats(
    queue text default trunkline._unset_text(), exact boolean default false
) returns table (
    name text, ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint,
    oldest_age interval, sent bigint, estimated boolean
) language plpgsql as $$
declare
    q trunkline.queue;
    f trunkline.floor;
    at timestamptz;
begin
    for q in
        select * from (select * from trunkline.queue a
                       where stats.queue = trunkline._unset_text() and trunkline._may(a, 'monitor')
                       union all
                       select * from trunkline._queue(stats.queue, 'monitor')
                       where stats.queue is distinct from trunkline._unset_text()) t
        order by t.name collate "C"
    loop
        f := trunkline._floor(q);
        at := clock_timestamp();
        return query
        select q.name collate "default",
               coalesce(sum(c.messages) filter (where c.state = 'ready'), 0)::bigint,
               coalesce(sum(c.messages) filter (where c.state = 'delayed'), 0)::bigint,
               coalesce(sum(c.messages) filter (where c.state = 'leased'), 0)::bigint,
               coalesce(sum(c.messages) filter (where c.state = 'blocked'), 0)::bigint,
               coalesce(sum(c.messages) filter (where c.state = 'dead'), 0)::bigint,
               (select at - min(h.since) from trunkline._lane_heads(q, f, at, 10, null, null) h
                where h.since <= at and (h.key is null or trunkline._has_turn(q, h.key, h.id, at))),
               trunkline._next_id(q) - 1, coalesce(bool_or(c.estimated), false)
        from (values (0::smallint, trunkline._lowest_express(q)), (1::smallint, 0), (null, 0)) s (source, low),
             trunkline._census(q, s.source, s.low, exact) c;
    end loop;
end $$;
