-- Counting messages with bounded work. `effort` is how many rows are counted one by one before the
-- rest are estimated, and null counts them all. A `source` is a value of `timed`, or null for
-- the dead letters.
--
-- The SQL functions here are inlined into their callers. As calls they cost over 200 µs a queue,
-- which is too slow for an overview of a thousand.

-- Returns the first `size` rows of a source between two ids, or the last if `backwards`.
create or replace function trunkline._stretch(
    q trunkline.queue, source smallint, low bigint, high bigint, size bigint, backwards boolean,
    hidden smallint
) returns table (id bigint, key text, due timestamptz, leased_until timestamptz, lane smallint)
language sql stable as $$
    with live as not materialized (
        select m.id, m.key, m.due, m.leased_until, m.lane from trunkline.message m
        where source is not null and m.queue_id = q.id and m.timed = source and m.store = q.store
          and m.store <> hidden and m.id between low and high
    ), dead as not materialized (
        select d.id, null::text collate "C", null::timestamptz, null::timestamptz, null::smallint
        from trunkline.dead_letter d
        where source is null and d.queue_id = q.id and d.id between low and high
    )
    (select * from live r where not backwards order by r.id limit size) union all
    (select * from live r where backwards order by r.id desc limit size) union all
    (select * from dead r where not backwards order by r.id limit size) union all
    (select * from dead r where backwards order by r.id desc limit size)
$$;

-- Counts a stretch by state. Without `turns`, a keyed message is blocked only once it is parked,
-- and `guessed` says whether that mattered.
create or replace function trunkline._count_stretch(
    q trunkline.queue, source smallint, low bigint, high bigint, size bigint, backwards boolean,
    hidden smallint, turns boolean, at timestamptz
) returns table (
    n bigint, first bigint, last bigint, delayed bigint, leased bigint, blocked bigint,
    guessed boolean
) language sql stable as $$
    select count(*), min(s.id), max(s.id), count(*) filter (where s.state = 'delayed'),
           count(*) filter (where s.state = 'leased'), count(*) filter (where s.state = 'blocked'),
           not turns and count(s.key) > 1
    from (select r.id, r.key,
                 case when not turns and r.key is not null and r.lane is null then 'blocked'
                      else trunkline._state(
                          q, r.id, case when turns then r.key end, r.due, r.leased_until, at) end
          from trunkline._stretch(q, source, low, high, size, backwards, hidden) r offset 0
    ) s (id, key, state)
$$;

-- Counts a source between two ids. Those past the first `effort` rows are cut into stripes, and
-- each is taken to be like its last few rows. Its first rows would mislead, because leases gather
-- there.
create or replace function trunkline._count_source(
    q trunkline.queue, source smallint, low bigint, high bigint, effort bigint, hidden smallint,
    turns boolean, at timestamptz
) returns table (n bigint, delayed bigint, leased bigint, blocked bigint, estimated boolean)
language sql stable as $$
    select h.n + coalesce(r.n, 0), h.delayed + coalesce(r.delayed, 0),
           h.leased + coalesce(r.leased, 0), h.blocked + coalesce(r.blocked, 0),
           h.guessed or r.estimated is true
    from trunkline._count_stretch(q, source, low, high, effort, false, hidden, turns, at) h,
    lateral (
        select sum(s.n * x.weight)::bigint, floor(sum(s.delayed * x.weight) + 1e-6)::bigint,
               floor(sum(s.leased * x.weight) + 1e-6)::bigint,
               floor(sum(s.blocked * x.weight) + 1e-6)::bigint,
               bool_or(x.weight > 1 or s.guessed)
        from (select least(1 + effort / 50, 20), 4 + effort / 41) p (stripes, size),
             trunkline._stretch(q, source, h.last + 1, _count_source.high, 1, true, hidden) top,
             generate_series(1, p.stripes) i,
             lateral (select h.last + (top.id - h.last) * (i - 1) / p.stripes + 1,
                             h.last + (top.id - h.last) * i / p.stripes) b (low, high),
             trunkline._count_stretch(q, source, b.low, b.high, p.size, true, hidden, turns, at) s,
             lateral (select case when s.n < p.size then 1 else (
                 select (1 + (s.n - 1)::float8 * (s.last - e.id) / (s.last - s.first)) / s.n
                 from trunkline._stretch(q, source, b.low, b.high, 1, false, hidden) e) end
                     offset 0) x (weight)
        where h.n = effort
    ) r (n, delayed, leased, blocked, estimated)
$$;

-- Counts a queue, and finds how long its oldest available message has waited. Asking whether it is
-- a keyed message's turn costs as much as counting twenty rows, and dead letters come from their
-- index.
create or replace function trunkline._gauge(
    q trunkline.queue, w trunkline.watermark, effort bigint, hidden smallint, at timestamptz
) returns table (
    ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint, oldest_age interval,
    estimated boolean
) language sql stable as $$
    select greatest(e.n - e.leased + t.n - t.delayed - t.leased - t.blocked, 0), t.delayed,
           e.leased + t.leased, t.blocked, d.n,
           at - least(
               (select coalesce(m.leased_until, m.sent_at) from trunkline.message m
                where e.n > 0 and m.queue_id = q.id and m.timed = 0 and m.store = q.store
                  and m.store <> hidden and m.id >= w.from_id
                  and coalesce(m.leased_until, m.sent_at) <= at
                order by m.id limit 1),
               (select r.due from (
                    select * from trunkline.lease_range r
                    where w.next_lapse <= at and r.queue_id = q.id
                      and r.due between w.next_lapse and at
                    order by r.due limit trunkline._row_budget()) r
                where exists (select from trunkline.message m
                              where m.queue_id = q.id and m.timed = 0 and m.store = q.store
                                and m.store <> hidden and m.id between r.first_id and r.last_id
                                and m.leased_until = r.due offset 0)
                order by r.due limit 1),
               (select min(h.due) from unnest(trunkline._lanes()) l (lane), lateral (
                    select c.due from (
                        select m.id, m.key, m.due from trunkline.message m
                        where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
                            and m.store <> hidden
                          and m.due <= at
                          and (m.due, m.id)
                              >= (trunkline._lane_time(w, l.lane), trunkline._lane_id(w, l.lane))
                        order by m.due, m.id limit 10) c
                    where c.key is null or not o.turns or trunkline._has_turn(q, c.key, c.id, at)
                    limit 1) h
                where t.estimated or t.n > t.delayed + t.leased)),
           e.estimated or t.estimated or d.estimated
    from (select coalesce(effort >= 100 and hidden < 0, true)) o (turns),
         trunkline._express_start(q, w) s,
         trunkline._count_source(
             q, 0::smallint, s.id, 9223372036854775807, effort, hidden, true, at) e,
         lateral (
             select sum(c.n)::bigint, sum(c.delayed)::bigint, sum(c.leased)::bigint,
                    sum(c.blocked)::bigint, bool_or(c.estimated)
             from trunkline._timed_spans(q) p, lateral (
                 select case when o.turns and effort is not null and exists (
                     select from (
                         select m.key from trunkline.message m
                         where m.queue_id = q.id and m.timed = 1 and m.store = q.store
                           and m.store <> hidden and m.id between p.low and p.high
                         order by m.id limit effort) r
                     where r.key is not null) then effort / 10 else effort end
                 offset 0) k (effort),
             trunkline._count_source(q, 1::smallint, p.low, p.high, k.effort, hidden, o.turns, at) c
         ) t (n, delayed, leased, blocked, estimated),
         trunkline._count_source(
             q, null, 0, 9223372036854775807,
             case when effort < 1000 then 10 * effort else effort end, hidden, true, at) d
$$;

-- Counts one queue now. `received_at` is when a consumer last raised its watermark.
create or replace function trunkline._count_queue(q trunkline.queue, effort bigint)
returns table (
    ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint, oldest_age interval,
    estimated boolean, received_at timestamptz
) language plpgsql as $$
declare
    hidden smallint := trunkline._hidden_store(q);
    w trunkline.watermark := trunkline._watermark(q);
    at timestamptz := clock_timestamp();
begin
    return query select g.*, w.taken_at from trunkline._gauge(q, w, effort, hidden, at) g;
end $$;

-- As _count_queue, but inlined into a query about many queues.
create or replace function trunkline._count_inline(
    q trunkline.queue, effort bigint, hidden smallint, at timestamptz
) returns table (
    ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint, oldest_age interval,
    estimated boolean, received_at timestamptz
) language sql stable as $$
    select g.*, w.taken_at from trunkline._watermark(q) w, trunkline._gauge(q, w, effort, hidden, at) g
$$;
