-- Choosing and locking the next messages. A claim skips rows that others have locked.

create or replace function trunkline._matches(
    body json, body_jsonb jsonb, headers jsonb, body_filter jsonb, headers_filter jsonb
) returns boolean language sql stable as $$
    select case when headers_filter is not null and not coalesce(headers, '{}') @> headers_filter
                then false
                else body_filter is null
                     or trunkline._body_jsonb(body, body_jsonb) @> body_filter is true end
$$;

-- Returns the attempts that a message has spent, if its lease lapses or has.
create or replace function trunkline._spent(attempt integer, excused boolean) returns integer
language sql immutable as $$ select attempt - (excused is true)::integer $$;

-- Returns why an available message must become a dead letter, or null.
create or replace function trunkline._death(
    q trunkline.queue, attempt integer, expires_at timestamptz, at timestamptz
) returns text language sql immutable as $$
    select case when attempt >= q.max_attempts then 'exhausted'
                when expires_at <= at then 'expired' end
$$;

-- Returns the first `depth` available messages of each lane.
create or replace function trunkline._lane_heads(
    q trunkline.queue, f trunkline.floor, at timestamptz, depth integer,
    body_filter jsonb, headers_filter jsonb
) returns table (place tid, id bigint, priority smallint, key text, death text, since timestamptz)
language sql stable as $$
    select e.ctid, e.id, e.priority, e.key,
           trunkline._death(q, trunkline._spent(e.attempt, e.excused), e.expires_at, at),
           coalesce(e.due, e.leased_until, e.sent_at)
    from (
        (select m.ctid, m.* from trunkline.message m
         where m.queue_id = q.id and m.track = 0 and m.store = q.store and m.id >= f.express_from
           and coalesce(m.leased_until <= at, true)
           and trunkline._matches(m.body, m.body_jsonb, m.headers, body_filter, headers_filter)
         order by m.id limit depth)
        union all
        (select w.* from (
            select * from trunkline.lease_watch t
            where t.queue_id = q.id and t.due between f.next_lapse and at order by t.due offset 0
         ) t, lateral (
            select m.ctid, m.* from trunkline.message m
            where m.queue_id = q.id and m.track = 0 and m.store = q.store
              and m.id between t.first_id and t.last_id and m.leased_until = t.due
              and trunkline._matches(m.body, m.body_jsonb, m.headers, body_filter, headers_filter)
            order by m.id offset 0) w
         limit depth)
        union all
        select t.* from unnest(trunkline._lanes()) l (lane), lateral (
            select m.ctid, m.* from trunkline.message m
            where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
              and m.due between least(f.lanes_from[l.lane], f.timed_from) and at
              and trunkline._matches(m.body, m.body_jsonb, m.headers, body_filter, headers_filter)
            order by m.due, m.id limit depth) t
    ) e
$$;

-- Locks the first `wanted` of these messages that are still available and that nobody else holds.
create or replace function trunkline._lock_available(
    q trunkline.queue, places tid[], at timestamptz, wanted integer
) returns tid[] language plpgsql as $$
begin
    return array(
        select m.ctid from trunkline.message m
        where m.store = q.store and m.ctid = any(places)
          and coalesce(m.due, m.leased_until, at) <= at and (m.track = 0 or m.lane is not null)
        order by m.priority desc, m.id limit wanted for update skip locked);
end $$;

-- Returns a value's size, or 0 for null. One that is stored compressed is expanded to find out.
create or replace function trunkline._bytes(value anyelement) returns integer
language sql stable as $$
    select case when pg_column_compression(value) is null then coalesce(pg_column_size(value), 0)
                else octet_length(value::text) end
$$;

-- Returns at least a message's size, at next to no cost: its stored size unless that is compressed.
create or replace function trunkline._bytes_at_most(body json, body_jsonb jsonb, headers jsonb)
returns integer language sql stable as $$
    select case when body_jsonb is null and pg_column_compression(body) is null
                     and (headers is null or pg_column_compression(headers) is null)
                then pg_column_size(body) + coalesce(pg_column_size(headers), 0)
                else 2147483647 end
$$;

-- Cuts locked messages, given in order, to those that fit in `room` bytes, but to no fewer than
-- `fewest`. Returns the room that is left, which is negative once one did not fit.
create or replace function trunkline._fit(
    q trunkline.queue, inout places tid[], inout room bigint, fewest integer
) language plpgsql as $$
declare
    last integer;
begin
    select s.n, room - s.total into last, room
    from (select p.n, sum((
                 select trunkline._bytes(m.body) + trunkline._bytes(m.body_jsonb)
                        + trunkline._bytes(m.headers)
                 from trunkline.message m where m.store = q.store and m.ctid = p.place
             )) over (rows unbounded preceding) as total
          from unnest(places) with ordinality p (place, n)) s
    where s.total > room or s.n = cardinality(places) limit 1;
    if room < 0 then
        places := places[1:greatest(last - 1, fewest)];
    end if;
end $$;

-- Leases locked messages into the waiting lanes, and returns where they now are. With no lease
-- they stay as they are, for a caller who is about to remove them.
create or replace function trunkline._lease_timed(
    q trunkline.queue, places tid[], lease interval, leased_by text, key_slot integer
) returns tid[] language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
    stamp bigint := trunkline._microseconds(at);
    moved tid[];
begin
    if lease is null then
        return places;
    end if;
    with leased as (
        update trunkline.message m
        set track = 1, lane = trunkline._waiting_lane(m.priority), due = at + lease,
            leased_until = at + lease, receipt = greatest(m.receipt + 1, stamp),
            first_receipt = coalesce(m.first_receipt, m.receipt),
            attempt = trunkline._spent(m.attempt, m.excused) + 1, excused = null,
            consumer = leased_by,
            slot = case when m.key is not null then key_slot end,
            errors = trunkline._with_lapse(m.errors, m.attempt, m.leased_until)
        where m.store = q.store and m.ctid = any(places)
        returning m.ctid
    )
    select coalesce(array_agg(l.ctid), '{}') into moved from leased l;
    return moved;
end $$;

-- Leases up to `wanted` messages from all lanes, and returns where they are. On the way it buries
-- the dying and parks those that wait for their key, so that neither uses up the batch. It stops
-- early once `bytes_left` is spent.
create or replace function trunkline._claim_lanes(
    q trunkline.queue, f trunkline.floor, wanted integer, lease interval, consumer text,
    per_key integer, interleave boolean, body_filter jsonb, headers_filter jsonb, bytes_left bigint
) returns tid[] language plpgsql as $$
declare
    leased tid[] := '{}';
    tried tid[] := '{}';
    depth integer := wanted;
    stride integer;
    at timestamptz;
    seen record;
    changed integer;
    picked tid[];
    got tid[];
begin
    perform trunkline._take_handovers(q, f.handovers_from);
    loop
        at := clock_timestamp();
        select count(*) as entries, bool_or(c.key is not null) as keyed,
               array_agg(c.place) filter (where c.state = 'dying') as dying,
               array_agg(c.place) filter (where c.state = 'behind') as behind,
               array_agg(c.place) filter (where c.state = 'free') as free
        into seen
        from (select h.place, h.key,
                     case when h.place in (select unnest(tried)) then 'tried'
                          when h.death is not null then 'dying'
                          when h.key is null then 'free'
                          when h.id = (select t.id from trunkline._turn(q, h.key, at) t) then 'free'
                          else 'behind' end as state
              from (select *
                    from trunkline._lane_heads(q, f, at, depth, body_filter, headers_filter) e
                    order by e.priority desc, e.id limit depth) h
              offset 0) c;

        changed := 0;
        picked := '{}';
        if seen.behind is not null then
            changed := trunkline._park(q, seen.behind, at);
        end if;
        if seen.dying is not null then
            changed := changed
                + trunkline._bury(q, trunkline._lock_available(q, seen.dying, at, null), null);
        end if;
        stride := wanted - cardinality(leased);
        if seen.free is not null and changed = 0 then
            if seen.keyed and per_key > 1 and not interleave then
                stride := trunkline._heads_to_fill(q, seen.free, stride, per_key);
            end if;
            picked := trunkline._lock_available(q, seen.free, at, stride);
            if bytes_left is not null and picked <> '{}' and wanted > 1 then
                select * into picked, bytes_left
                from trunkline._fit(q, picked, bytes_left, (leased = '{}')::integer);
            end if;
        end if;

        if picked <> '{}' then
            got := case when seen.keyed then trunkline._lease_turns(q, picked, lease, consumer)
                        else trunkline._lease_timed(q, picked, lease, consumer, null) end;
            if per_key > 1 and not interleave then
                got := got || trunkline._lease_runs(
                    q, got, wanted - cardinality(leased) - cardinality(got), per_key, false,
                    body_filter, headers_filter, lease, consumer);
            end if;
            leased := leased || got;
            tried := tried || picked || got;
        end if;
        exit when cardinality(leased) >= wanted or bytes_left < 0
               or (seen.entries < depth and changed = 0 and cardinality(picked) < stride);
        depth := case when seen.entries < depth then depth else least(depth, 500000000) * 2 end;
    end loop;

    if per_key > 1 and interleave then
        leased := leased || trunkline._lease_runs(
            q, leased, wanted - cardinality(leased), per_key, true,
            body_filter, headers_filter, lease, consumer);
    end if;
    return leased;
end $$;

-- Finds up to `wanted` messages, within `max_bytes`. When only fresh express messages are
-- available, it locks them and leaves the lease to the caller, who then has the rows to return in
-- one statement. Otherwise `leased` is true.
--
-- Locking and leasing in one statement was 15% slower with two receivers, whose rows interleave.
create or replace function trunkline._claim(
    q trunkline.queue, wanted integer, lease interval, consumer text,
    per_key integer, interleave boolean, body_filter jsonb, headers_filter jsonb,
    max_bytes integer default null, out places tid[], out leased boolean
) language plpgsql as $$
declare
    limited boolean := q.max_leased is not null or q.rate_limit is not null;
    f trunkline.floor;
    at timestamptz;
    reached bigint;
    rivals xid[];
    oversized boolean;
begin
    if limited and not q.paused then
        wanted := trunkline._allowance(q, wanted);
    end if;
    if q.paused or wanted = 0 then
        return;
    end if;

    f := trunkline._floor(q);
    at := clock_timestamp();
    leased := limited or f.lanes_from is not null or f.next_lapse <= at
              or body_filter is not null or headers_filter is not null;
    if not leased then
        leased := (select m.lane from trunkline.message m
                   where m.lane = any(trunkline._lanes()) and m.queue_id = q.id
                     and m.store = q.store and m.due between f.timed_from and at
                   order by m.lane, m.due limit 1) is not null
            or exists (select from trunkline.handover h
                       where h.queue_id = q.id and h.due >= f.handovers_from);
    end if;
    if not leased and wanted = 1 then  -- Starting the aggregates below costs more than this does.
        select array[m.ctid], m.id, m.leased_until is not null into places, reached, leased
        from trunkline.message m
        where m.queue_id = q.id and m.track = 0 and m.store = q.store
          and m.id >= f.express_from and coalesce(m.leased_until <= at, true)
        order by m.id limit 1 for update skip locked;
        leased := leased is true;
    elsif not leased then
        if wanted >= 100 then
            -- Comparing xmax skips a rival's batch at a fifth of the cost of trying each lock.
            rivals := array(select x::xid from trunkline._open_xids(
                pg_current_snapshot(),
                pg_snapshot_xmax(pg_current_snapshot())::text::bigint + 8) x);
        end if;
        select array_agg(l.ctid), min(l.id), count(l.leased_until) > 0, sum(l.bytes) > max_bytes
        into places, reached, leased, oversized
        from (select m.ctid, m.id, m.leased_until,
                     case when max_bytes is not null then trunkline._bytes_at_most(
                         m.body, m.body_jsonb, m.headers) end as bytes
              from trunkline.message m
              where m.queue_id = q.id and m.track = 0 and m.store = q.store
                and m.id >= f.express_from and coalesce(m.leased_until <= at, true)
                and (m.xmax = 0 or m.xmax <> all(rivals) is not false)
              order by m.id limit wanted for update skip locked) l;
    end if;

    if leased then
        places := trunkline._claim_lanes(
            q, f, wanted, lease, consumer, per_key, interleave, body_filter, headers_filter,
            max_bytes);
        if limited and places <> '{}' then
            perform trunkline._admit(q, array(
                select m.id from trunkline.message m
                where m.store = q.store and m.ctid = any(places)
            ), cardinality(places));
        end if;
        if f.timed_from < at - interval '10 milliseconds'
           and trunkline._volunteers(f, wanted, at) then
            perform trunkline._raise_floor(q, f, null);
        end if;
    elsif coalesce(reached, trunkline._next_id(q)) - f.reached
          > greatest(400, 3 * cardinality(places)) or f.next_sweep <= at
          or f.timed_from < at - (case when places is null then 10 else 1 end) * interval '1 s' then
        if trunkline._volunteers(f, wanted, at) then
            perform trunkline._raise_floor(q, f, coalesce(reached, trunkline._next_id(q)));
        end if;
    end if;
    if oversized and not leased then
        places := (trunkline._fit(q, places, max_bytes, 1)).places;
    end if;
end $$;
