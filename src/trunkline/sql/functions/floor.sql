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

-- Returns where a claim in this transaction starts. A row from before the server started is
-- ignored, because transaction ids do not survive a restore.
create or replace function trunkline._floor(q trunkline.queue) returns trunkline.floor
language plpgsql as $$
declare
    f trunkline.floor;
    seen pg_snapshot;
begin
    select * into f from trunkline.floor t where t.queue_id = q.id order by t.serial desc limit 1;
    if not found or f.server_start <> pg_postmaster_start_time()
       or f.marked_at > clock_timestamp() then
        return row(q.id, null, null, 0, '-infinity', 0, 0, '-infinity', null, '-infinity',
                   'infinity', '-infinity', null, null, null)::trunkline.floor;
    elsif f.open_xids is not null then
        seen := pg_current_snapshot();
        for i in 1..cardinality(f.open_xids) loop
            if pg_visible_in_snapshot(f.open_xids[i], seen)
               or f.open_xids[i] = pg_current_xact_id_if_assigned() then
                if f.open_ids[i] < f.express_from then
                    f.express_from := f.open_ids[i];
                    f.reached := least(f.reached, f.express_from);
                end if;
                f.timed_from := least(f.timed_from, f.open_dues[i]);
                f.handovers_from := least(f.handovers_from, f.open_dues[i]);
            end if;
        end loop;
    end if;
    return f;
end $$;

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

-- Watches the express leases from `low` up to `high`, and drops the watches from `since` on that
-- no longer cover a message, up to the first that does. Returns when the next lease may lapse.
create or replace function trunkline._watch_leases(
    q trunkline.queue, low bigint, high bigint, since timestamptz
) returns timestamptz language plpgsql as $$
declare
    next_lapse timestamptz := 'infinity';
    added timestamptz;
begin
    if since < 'infinity' then
        next_lapse := coalesce((
            select w.due from trunkline.lease_watch w
            where w.queue_id = q.id and w.due >= since and exists (
                select from trunkline.message m
                where m.queue_id = q.id and m.track = 0 and m.store = q.store
                  and m.id between w.first_id and w.last_id and m.leased_until = w.due
                offset 0)
            order by w.due limit 1), 'infinity');
        -- Checked again, because a rival's watch may have appeared since that statement.
        delete from trunkline.lease_watch t where t.ctid = any(array(
            select w.ctid from trunkline.lease_watch w
            where w.queue_id = q.id and w.due >= since and w.due < next_lapse
              and not exists (
                select from trunkline.message m
                where m.queue_id = q.id and m.track = 0 and m.store = q.store
                  and m.id between w.first_id and w.last_id and m.leased_until = w.due
                offset 0)
            for update skip locked));
    end if;

    with watched as (
        insert into trunkline.lease_watch as w (queue_id, due, first_id, last_id)
        select q.id, m.leased_until, min(m.id), max(m.id) from trunkline.message m
        where m.queue_id = q.id and m.track = 0 and m.store = q.store
          and m.id >= low and m.id < high and m.leased_until is not null
        group by m.leased_until, m.id / 1024
        returning w.due
    )
    select min(w.due) into added from watched w;
    return least(next_lapse, added);
end $$;

-- Lists in `raised` the transactions that are open, each with the lowest position that it can
-- uncover. One that is new since `f` wrote nothing below f's marks. Those in `holders` also answer
-- for the rows that they have locked, which the floor has stepped over.
create or replace function trunkline._list_open(
    q trunkline.queue, f trunkline.floor, inout raised trunkline.floor, holders xid[]
) language plpgsql as $$
begin
    with held as materialized (
        select e.xmax::text as holder, min(e.id) as id, min(e.due) as due from (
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
           array_agg(least(coalesce(f.open_dues[o.was], f.marked_at), h.due))
    into raised.open_xids, raised.open_ids, raised.open_dues
    from (select x as xid, array_position(f.open_xids, x) as was from unnest(raised.open_xids) x) o
    left join held h on h.holder = o.xid::xid::text;
end $$;

-- Appends a floor row that starts from `f`, and deletes f's own. `reached` is how far the caller
-- found the express lane drained.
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
    unseen bigint := pg_snapshot_xmax(seen)::text::bigint;
    sweeping boolean := f.next_sweep <= marked_at;
    raised trunkline.floor := f;
    holders xid[];
begin
    if bound - unseen > 1000 then
        return;  -- This transaction's snapshot is too old to be of use to others.
    elsif sweeping then
        -- A clock that was set back puts entries below the timed lanes' floors.
        f.timed_from := '-infinity';
        f.handovers_from := '-infinity';
    end if;

    select array_agg(o.xid), coalesce(array_agg(o.xid::xid) filter (where o.xid = any(f.open_xids)), '{}')
    into raised.open_xids, holders
    from (select pg_snapshot_xip(seen) union all
          select generate_series(unseen, bound - 1)::text::xid8) o (xid)
    where o.xid <> pg_current_xact_id();

    select
        coalesce((
            select m.id from trunkline.message m
            where m.queue_id = q.id and m.track = 0 and m.store = q.store
              and m.id >= f.express_from and m.id < marked_id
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

    raised.timed_from := marked_at;
    raised.next_lapse := trunkline._watch_leases(
        q, f.express_from, raised.express_from,
        case when sweeping then '-infinity' else f.next_lapse end);
    if raised.open_xids is not null then
        raised := trunkline._list_open(q, f, raised, holders);
    end if;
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
        handovers_from, next_lapse, next_sweep, open_xids, open_ids, open_dues)
    values (q.id, pg_postmaster_start_time(), marked_id, marked_at,
            greatest(reached, raised.express_from), raised.express_from, raised.timed_from,
            raised.lanes_from, raised.handovers_from, raised.next_lapse, raised.next_sweep,
            raised.open_xids, raised.open_ids, raised.open_dues);
end $$;
