-- Raising the claim watermark. Receivers do it as they go. It waits for none of them, and rival rows
-- do no harm.

-- Returns the transactions, other than the caller's, that have ids below `bound` and that `seen`
-- does not show as finished.
create or replace function trunkline._open_xids(seen pg_snapshot, bound bigint) returns setof xid8
language sql stable as $$
    select o.xid
    from (select pg_snapshot_xip(seen) union all
          select generate_series(pg_snapshot_xmax(seen)::text::bigint, bound - 1)::text::xid8
    ) o (xid)
    where o.xid is distinct from pg_current_xact_id_if_assigned()
$$;

-- Returns the running transactions and subtransactions that a row's xmax may stand for. It names
-- one, or else a set of them, and SQL cannot tell which.
create or replace function trunkline._lockers(xmax xid, bound bigint) returns setof xid8
language plpgsql as $$
declare
    named xid[] := array[xmax];
begin
    if mxid_age(xmax) between 1 and (
        select mxid_age(d.datminmxid) from pg_database d where d.datname = current_database()
    ) then
        named := named || array(select m.xid from pg_get_multixact_members(xmax) m);
    end if;
    return query
    select f.xid from unnest(named) n, lateral (
        select greatest(bound - ((bound - n::text::bigint) & 4294967295), 0)::text::xid8) f (xid)
    where pg_xact_status(f.xid) = 'in progress';
end $$;

-- Returns a lane's entries from one watermark up to another, in order.
create or replace function trunkline._lane_entries(
    q trunkline.queue, of_lane smallint, low trunkline.watermark, high trunkline.watermark
) returns table (due timestamptz, id bigint, locker xid) language sql stable as $$
    (select m.due, m.id, m.xmax from trunkline.message m
     where of_lane <> trunkline._recheck_lane()
       and m.lane = of_lane and m.queue_id = q.id and m.store = q.store
       and (m.due, m.id) >= (trunkline._lane_time(low, of_lane), trunkline._lane_id(low, of_lane))
       and (m.due, m.id) < (trunkline._lane_time(high, of_lane), trunkline._lane_id(high, of_lane))
     order by m.due, m.id)
    union all
    (select r.due, r.serial, r.xmax from trunkline.recheck r
     where of_lane = trunkline._recheck_lane() and r.queue_id = q.id
       and (r.due, r.serial)
           >= (trunkline._lane_time(low, of_lane), trunkline._lane_id(low, of_lane))
       and (r.due, r.serial)
           < (trunkline._lane_time(high, of_lane), trunkline._lane_id(high, of_lane))
     order by r.due, r.serial)
$$;

-- Lists in `raised` the transactions that are open, and returns those whose locked rows it may pass:
-- the ones that were open at `w` too, or that still hold an entry at which `w` stopped. `passed` has
-- the xmax of such rows. `own_id` is an express message that the caller has locked.
create or replace function trunkline._find_holders(
    q trunkline.queue, w trunkline.watermark, raised trunkline.watermark, seen pg_snapshot,
    bound bigint, own_id bigint, out open_xids xid8[], out holders xid[], out passed xid[]
) language plpgsql as $$
begin
    if w.open_xids is null then
        select array_agg(x order by x), '{}', '{}' into open_xids, holders, passed
        from trunkline._open_xids(seen, bound) x;
        return;
    end if;
    with stopped_at (locker) as (
        select m.xmax from trunkline.message m
        where m.queue_id = q.id and m.timed = 0 and m.store = q.store and m.id = w.from_id
          and m.leased_until is null and m.id is distinct from own_id
        union all
        select e.locker from unnest(w.lane_times) with ordinality l (due, lane), lateral (
            select * from trunkline._lane_entries(q, l.lane::smallint, w, raised)
            where l.due is not null limit 1) e
        where e.due = l.due
    ), open (xid, locker) as (
        select x, null::xid from trunkline._open_xids(seen, bound) x
        union all
        select x, x::xid from unnest(w.open_xids) x where not trunkline._has_finished(x, seen)
        union all
        select x, s.locker from (select * from stopped_at t where t.locker <> 0 offset 0) s,
                                trunkline._lockers(s.locker, bound) x
    )
    select array_agg(distinct o.xid),
           coalesce(array_agg(o.xid::xid) filter (where o.locker is not null), '{}'),
           coalesce(array_agg(o.locker) filter (where o.locker is not null), '{}')
    into open_xids, holders, passed from open o where not trunkline._may_be_own(o.xid, seen);
end $$;

-- Moves `raised` to the first entry of each lane that waits for a claim, or as far as the reach
-- allows. Claims found the express lane drained up to `reached`, if they looked.
create or replace function trunkline._find_fronts(
    q trunkline.queue, w trunkline.watermark, inout raised trunkline.watermark, passed xid[],
    reached bigint
) language plpgsql as $$
declare
    start bigint := case when reached - w.from_id between 0 and trunkline._reach() then reached
                         else w.from_id end;
begin
    select coalesce((
               select s.id from (
                   select m.*, row_number() over (rows unbounded preceding) as n from (
                       select t.id, t.leased_until, t.xmax as locker from trunkline.message t
                       where t.queue_id = q.id and t.timed = 0 and t.store = q.store
                         and t.id >= start and t.id < raised.next_id
                       order by t.id) m) s
               where (s.leased_until is null and s.locker <> all(passed)) or s.n > trunkline._reach()
               limit 1), raised.next_id),
           case when count(f.due) > 0 then array_agg(f.due) end,
           case when count(f.due) > 0 then array_agg(f.id) end
    into raised.from_id, raised.lane_times, raised.lane_ids
    from unnest(trunkline._lanes() || trunkline._recheck_lane()) l (lane) left join lateral (
        select s.due, s.id from (
            select e.*, row_number() over (rows unbounded preceding) as n
            from trunkline._lane_entries(q, l.lane, w, raised) e) s
        where s.locker <> all(passed) or s.n > trunkline._reach() limit 1) f on true;
end $$;

-- Gives each transaction that `raised` lists the lowest position that it can uncover. One that is
-- new since `w` wrote nothing below w's own id and time. Those in `holders` also answer for the
-- rows of theirs that the watermark has passed, and all of them for a row whose locker is unclear.
create or replace function trunkline._place_open(
    q trunkline.queue, w trunkline.watermark, inout raised trunkline.watermark, holders xid[]
) language plpgsql as $$
begin
    with held as materialized (
        select e.locker, min(e.id) as id, min(e.due) as due from (
            select m.xmax as locker, m.id, null::timestamptz as due from trunkline.message m
            where m.queue_id = q.id and m.timed = 0 and m.store = q.store
              and m.id >= w.from_id and m.id < raised.from_id and m.leased_until is null
            union all
            select t.locker, null, t.due
            from unnest(trunkline._lanes() || trunkline._recheck_lane()) l (lane),
                 trunkline._lane_entries(q, l.lane, w, raised) t
        ) e where holders <> '{}' group by 1
    )
    select array_agg(o.xid),
           array_agg(least(coalesce(w.open_ids[o.was], w.next_id), h.id)),
           array_agg(least(coalesce(w.open_times[o.was], w.taken_at), h.due)),
           least(min(h.id), case when holders <> '{}' then w.locked_from end)
    into raised.open_xids, raised.open_ids, raised.open_times, raised.locked_from
    from (select x as xid, array_position(w.open_xids, x) as was from unnest(raised.open_xids) x) o,
    lateral (select min(t.id) as id, min(t.due) as due from held t
             where o.xid::xid = any(holders)
               and (t.locker = o.xid::xid or t.locker <> all(holders))) h;
end $$;

-- Appends a claim watermark that starts from `w`, and returns it. Returns null if this transaction's
-- snapshot is too old for that. `reached` is how far the caller found the express lane drained, if
-- it looked, and `cut_short` whether it ran out of budget.
create or replace function trunkline._raise_watermark(
    q trunkline.queue, w trunkline.watermark,
    reached bigint default null, cut_short boolean default false
) returns trunkline.watermark language plpgsql as $$
declare
    raised trunkline.watermark := trunkline._new_watermark(q, 'claim', '', trunkline._next_id(q));
    -- In this order: whoever wrote below its id and time has a transaction id below `bound`, and so
    -- is either visible to every statement here, or listed as open.
    bound bigint := trunkline._mark_time(q, raised.taken_at);
    seen pg_snapshot := pg_current_snapshot();
    open record;
begin
    if bound - pg_snapshot_xmax(seen)::text::bigint > 1000 then
        return null;
    end if;
    w := trunkline._lowered(w, seen);  -- Some may have finished since the caller looked.
    open := trunkline._find_holders(q, w, raised, seen, bound, reached);
    raised := trunkline._find_fronts(q, w, raised, open.passed, reached);
    raised.open_xids := open.open_xids;
    raised.next_lapse := w.next_lapse;
    raised.cut_short := cut_short;
    if raised.open_xids is not null then
        raised := trunkline._place_open(q, w, raised, open.holders);
    end if;
    if raised.next_lapse < 'infinity' then
        raised := trunkline._prune_lease_ranges(q, raised);
    end if;
    -- Leases are recorded last, so that one whose holder commits meanwhile is not missed by both.
    raised := trunkline._record_leases(q, w, raised, open.passed);
    raised.claimed_to := greatest(reached, raised.from_id);
    raised.furthest_id := greatest(w.furthest_id, raised.claimed_to);
    -- A rival that raised it unseen was listed, so its row too is no older than w's start.
    perform trunkline._save_watermarks(q, array[raised], w.from_time);
    return raised;
exception when serialization_failure then
    return null;  -- A transaction with a newer snapshot has raised it.
end $$;

-- Returns whether a claim that finds the watermark too low should be the one to raise it. Its rivals
-- find the same until it commits, so where there may be many, one message in 64 is enough, unless it
-- has fallen far behind. A try-lock would let an open transaction hold the watermark down.
create or replace function trunkline._volunteers(
    w trunkline.watermark, wanted integer, at timestamptz
) returns boolean language sql as $$
    select coalesce(cardinality(w.open_xids), 0) <= 4 or w.from_time < at - interval '2 seconds'
        or random() * 64 < wanted
$$;

-- Returns the watermark for a claim that has found it behind, raised unless messages wait right at
-- it. A claim that cannot raise it, or whose filter may leave those messages there, gets no horizon.
create or replace function trunkline._catch_up(
    q trunkline.queue, w trunkline.watermark, filtered boolean
) returns trunkline.watermark language plpgsql as $$
declare
    raised trunkline.watermark;
begin
    if not filtered then
        raised := case
            when exists (select from trunkline.message m
                         where m.queue_id = q.id and m.timed = 0 and m.store = q.store
                           and m.id between w.from_id and w.from_id + 400
                           and m.leased_until is null) then w
            else trunkline._raise_watermark(q, w) end;
    end if;
    w.furthest_id := w.from_id;
    return coalesce(raised, w);
end $$;
