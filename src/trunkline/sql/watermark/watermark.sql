-- The floor keeps claims off the dead index entries that acknowledged messages leave, whether or
-- not vacuum may remove them yet. A floor row promises that nothing below it needs delivering,
-- with two exceptions that it lists:
--
--   * A transaction that was open may commit entries below it, or let go of rows that it holds.
--     A claim that finds one finished starts from the lower position kept for it.
--   * An express lease below it may lapse. A lease watch says where and when. Leased rows are left
--     alone, because their holders would otherwise wait for whoever moved them.
--
-- Raising the floor takes no lock, and rival rows do no harm.

-- A snapshot does not list subtransactions, so it alone would call them all finished.
create or replace function trunkline._has_finished(xid xid8, seen pg_snapshot) returns boolean
language sql as $$
    select pg_visible_in_snapshot(xid, seen) and pg_xact_status(xid) is distinct from 'in progress'
$$;

-- Returns whether the caller may see what a listed transaction wrote.
create or replace function trunkline._is_uncovered(xid xid8, seen pg_snapshot) returns boolean
language sql as $$
    select trunkline._has_finished(xid, seen) or (xid = pg_current_xact_id_if_assigned()) is true
$$;

-- Returns a floor lowered for each listed transaction that `seen` shows as finished, or that is
-- the caller's own. The oldest come first, so the first that counts is often as low as any.
create or replace function trunkline._lowered(inout f trunkline.floor, seen pg_snapshot)
language plpgsql as $$
declare
    xid xid8;
    i integer := 0;
begin
    foreach xid in array coalesce(f.open_xids, '{}') loop
        i := i + 1;
        continue when not trunkline._is_uncovered(xid, seen);
        if f.open_ids[i] < f.express_from then
            f.express_from := f.open_ids[i];
            f.reached := least(f.reached, f.express_from);
        end if;
        f.timed_from := least(f.timed_from, f.open_dues[i]);
        f.handovers_from := least(f.handovers_from, f.open_dues[i]);
        exit when f.express_from <= all(f.open_ids[i + 1:])
              and greatest(f.timed_from, f.handovers_from) <= all(f.open_dues[i + 1:]);
    end loop;
end $$;

-- Returns where a claim in this transaction starts. A row from before the server started is
-- ignored, because transaction ids do not survive a restore.
create or replace function trunkline._floor(q trunkline.queue) returns trunkline.floor
language plpgsql as $$
declare
    f trunkline.floor;
begin
    select * into f from trunkline.floor t where t.queue_id = q.id order by t.serial desc limit 1;
    return case
        when f.server_start is distinct from pg_postmaster_start_time()
            or f.marked_at > clock_timestamp()
            then trunkline._no_floor()
        when f.open_xids is null then f
        else trunkline._lowered(f, pg_current_snapshot()) end;
end $$;

create or replace function trunkline._no_floor() returns trunkline.floor
language plpgsql immutable as $$
begin
    return row(null, null, null, 0, '-infinity', 0, 0, '-infinity', null, '-infinity', 'infinity',
               '-infinity', null, null, null, null)::trunkline.floor;
end $$;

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

-- Returns a transaction id later than any given out so far. The caller's own may be old, so it
-- draws one for a subtransaction, and aborts that.
create or replace function trunkline._new_xid() returns bigint
language plpgsql as $$
declare
    own bigint := pg_current_xact_id()::text::bigint;
    drawn bigint;
begin
    insert into trunkline.lease_watch as w (queue_id, due, first_id, last_id)
    values (0, clock_timestamp(), 0, 0) returning w.xmin::text::bigint into drawn;
    raise exception using errcode = 'TL999';
exception when sqlstate 'TL999' then
    return own + ((drawn - own) & 4294967295);
end $$;

-- Drops the watches from `since` on that no longer cover a message, up to the first that does.
-- Returns when that one is due.
create or replace function trunkline._next_lapse(q trunkline.queue, since timestamptz)
returns timestamptz language plpgsql as $$
declare
    w record;
    next_lapse timestamptz := 'infinity';
    spent tid[];
begin
    for w in
        select t.ctid, t.* from trunkline.lease_watch t
        where t.queue_id = q.id and t.due >= since order by t.due
    loop
        if exists (select from trunkline.message m
                   where m.queue_id = q.id and m.track = 0 and m.store = q.store
                     and m.id between w.first_id and w.last_id and m.leased_until = w.due) then
            next_lapse := w.due;
            exit;
        end if;
        spent := spent || w.ctid;
    end loop;
    if spent is not null then
        delete from trunkline.lease_watch t where t.ctid = any(array(
            select s.ctid from trunkline.lease_watch s where s.ctid = any(spent)
            for update skip locked));
    end if;
    return next_lapse;
end $$;

-- Watches the leases from f's express floor up to raised's. The caller may have assumed that no
-- message in that stretch waits for its first lease; one that does stops the floor.
create or replace function trunkline._watch_leases(
    q trunkline.queue, f trunkline.floor, inout raised trunkline.floor, holders xid[]
) language plpgsql as $$
begin
    with passed as materialized (
        select m.leased_until as due, min(m.id) as first_id, max(m.id) as last_id
        from trunkline.message m
        where m.queue_id = q.id and m.track = 0 and m.store = q.store
          and m.id >= f.express_from and m.id < raised.express_from
          and (m.leased_until is not null or m.xmax <> all(holders))
        group by m.leased_until, m.id >> 10
    ), watched as (
        insert into trunkline.lease_watch (queue_id, due, first_id, last_id)
        select q.id, p.* from passed p where p.due is not null
    )
    select least(raised.express_from, min(p.first_id) filter (where p.due is null)),
           least(raised.next_lapse, min(p.due))
    into raised.express_from, raised.next_lapse from passed p;
end $$;

-- Returns the running transactions that have locked the entries at which `f` stopped. One that did
-- so after a savepoint is known only by its subtransaction. `own_id` is an entry that the caller
-- holds.
create or replace function trunkline._blockers(
    q trunkline.queue, f trunkline.floor, own_id bigint, bound bigint
) returns setof xid8 language sql as $$
    select w.xid from (
        select m.xmax from trunkline.message m
        where m.queue_id = q.id and m.track = 0 and m.store = q.store and m.id = f.express_from
          and m.leased_until is null and m.id is distinct from own_id
        union all
        select t.xmax from unnest(f.lanes_from) with ordinality l (due, lane), lateral (
            select m.xmax from trunkline.message m
            where m.lane = l.lane::smallint and m.queue_id = q.id and m.store = q.store
              and m.due = l.due
            order by m.id limit 1) t
    ) e, lateral (
        select greatest(bound - ((bound - e.xmax::text::bigint) & 4294967295), 0)::text::xid8
    ) w (xid)
    where e.xmax <> 0 and pg_xact_status(w.xid) = 'in progress'
$$;

-- Lists in `raised` the transactions that are open, each with the lowest position that it can
-- uncover. One that is new since `f` wrote nothing below f's marks. Those in `holders` also answer
-- for the rows that they have locked, which the floor has stepped over, and all of them for a row
-- that has changed hands since.
create or replace function trunkline._list_open(
    q trunkline.queue, f trunkline.floor, inout raised trunkline.floor, holders xid[]
) language plpgsql as $$
begin
    with held as materialized (
        select e.xmax as holder, min(e.id) as id, min(e.due) as due from (
            select m.xmax, m.id, null::timestamptz as due from trunkline.message m
            where m.queue_id = q.id and m.track = 0 and m.store = q.store
              and m.id >= f.express_from and m.id < raised.express_from and m.leased_until is null
            union all
            select t.xmax, null, t.due from unnest(trunkline._lanes()) l (lane), lateral (
                select m.xmax, m.due from trunkline.message m
                where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
                  and m.due >= least(f.lanes_from[l.lane], f.timed_from)
                  and m.due < least(raised.lanes_from[l.lane], raised.timed_from)
                order by m.due offset 0) t
        ) e where holders <> '{}' group by 1
    )
    select array_agg(o.xid),
           array_agg(least(coalesce(f.open_ids[o.was], f.marked_id), h.id)),
           array_agg(least(coalesce(f.open_dues[o.was], f.marked_at), h.due)),
           least(min(h.id), case when holders <> '{}' then f.held_from end)
    into raised.open_xids, raised.open_ids, raised.open_dues, raised.held_from
    from (select x as xid, array_position(f.open_xids, x) as was from unnest(raised.open_xids) x) o,
    lateral (select min(t.id) as id, min(t.due) as due from held t
             where o.xid::xid = any(holders)
               and (t.holder = o.xid::xid or t.holder <> all(holders))) h;
end $$;

-- Returns whether a claim that finds the floor too low should be the one to raise it. Its rivals
-- find the same until it commits, so where there may be many, one message in 64 is enough, unless the
-- floor has fallen far behind. A try-lock would let an open transaction hold the floor down.
create or replace function trunkline._volunteers(f trunkline.floor, wanted integer, at timestamptz)
returns boolean language sql as $$
    select coalesce(cardinality(f.open_xids), 0) <= 4 or f.next_sweep <= at
        or f.timed_from < at - interval '2 seconds' or random() * 64 < wanted
$$;

-- Appends a floor row that starts from `f`, and deletes f's own. `reached` is how far the caller
-- found the express lane drained, if it looked.
create or replace function trunkline._raise_floor(
    q trunkline.queue, f trunkline.floor, reached bigint
) returns void language plpgsql as $$
declare
    -- In this order: whoever wrote below the marks has an id below `bound`, and so is either
    -- visible to every statement here, or listed as open.
    seen pg_snapshot := pg_current_snapshot();
    marked_id bigint := trunkline._next_id(q);
    marked_at timestamptz := clock_timestamp();
    bound bigint := trunkline._new_xid();
    sweeping boolean := f.next_sweep <= marked_at;
    raised trunkline.floor := f;
    holders xid[];
begin
    if bound - pg_snapshot_xmax(seen)::text::bigint > 1000 then
        return;  -- This transaction's snapshot is too old to be of use to others.
    end if;
    f := trunkline._lowered(f, seen);  -- Some may have finished since the caller looked.
    if sweeping then
        -- A clock that was set back puts entries below the timed lanes' floors.
        f.timed_from := '-infinity';
        f.handovers_from := '-infinity';
        f.next_lapse := '-infinity';
    end if;

    -- The floor steps over rows that are locked by `holders`: those that were open last time too.
    select array_agg(distinct o.xid), coalesce(array_agg(o.xid::xid) filter (where o.old), '{}')
    into raised.open_xids, holders
    from (select x, false from trunkline._open_xids(seen, bound) x
          union all
          select x, true from unnest(f.open_xids) x where not trunkline._has_finished(x, seen)
          union all
          select x, true from trunkline._blockers(q, f, reached, bound) x
          where f.open_xids is not null
    ) o (xid, old)
    where o.xid <> pg_current_xact_id();

    raised.timed_from := marked_at;
    raised.open_ids := null;
    raised.open_dues := null;
    raised.held_from := null;
    select
        coalesce((
            select m.id from trunkline.message m
            where m.queue_id = q.id and m.track = 0 and m.store = q.store
              and m.id >= greatest(reached, f.express_from) and m.id < marked_id
              and m.leased_until is null and m.xmax <> all(holders)
            order by m.id limit 1), marked_id),
        (select case when count(e.due) > 0 then array_agg(e.due) end
         from unnest(trunkline._lanes()) l (lane) left join lateral (
            select m.due from trunkline.message m
            where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
              and m.due >= least(f.lanes_from[l.lane], f.timed_from) and m.due < marked_at
              and m.xmax <> all(holders)
            order by m.due limit 1) e on true),
        least(marked_at, (
            select h.due from trunkline.handover h
            where h.queue_id = q.id and h.due >= f.handovers_from order by h.due limit 1))
    into raised.express_from, raised.lanes_from, raised.handovers_from;

    -- Leases are watched last, so that one whose holder commits meanwhile is not missed by both.
    if raised.open_xids is not null then
        raised := trunkline._list_open(q, f, raised, holders);
    end if;
    if f.next_lapse < 'infinity' then
        raised.next_lapse := trunkline._next_lapse(q, f.next_lapse);
    end if;
    raised := trunkline._watch_leases(q, f, raised, holders);
    if sweeping then
        raised.next_sweep := marked_at
            + greatest(interval '1 minute', 100 * (clock_timestamp() - marked_at));
    end if;

    with superseded as (
        delete from trunkline.floor t where t.ctid = any(array(
            select o.ctid from trunkline.floor o
            where o.queue_id = q.id
              and o.serial between case when sweeping then 0 else f.serial end and f.serial
            for update skip locked))
    )
    insert into trunkline.floor (
        queue_id, server_start, marked_id, marked_at, reached, express_from, timed_from, lanes_from,
        handovers_from, next_lapse, next_sweep, open_xids, open_ids, open_dues, held_from)
    values (q.id, pg_postmaster_start_time(), marked_id, marked_at,
            greatest(reached, raised.express_from), raised.express_from, raised.timed_from,
            raised.lanes_from, raised.handovers_from, raised.next_lapse, raised.next_sweep,
            raised.open_xids, raised.open_ids, raised.open_dues, raised.held_from);
exception when serialization_failure then
    null;  -- A transaction with a newer snapshot has raised it.
end $$;
