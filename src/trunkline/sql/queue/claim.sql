-- The claim: choosing, locking and leasing the next messages. Every receive and pop goes through
-- _claim, which skips the rows that others have locked.

create or replace function trunkline._default_consumer() returns text
language sql stable as $$ select 'pid ' || pg_backend_pid()::text $$;

create or replace function trunkline._claim_options(
    wanted integer, lease interval, consumer text default null, max_bytes bigint default null,
    per_key integer default 1, interleave boolean default false, remove boolean default false,
    body_contains jsonb default null, headers_contain jsonb default null
) returns trunkline.claim_options language sql stable as $$
    select row(lease, least(max_bytes, trunkline._result_bytes()), wanted, per_key, interleave,
               remove, coalesce(left(consumer, 100), trunkline._default_consumer()),
               body_contains, headers_contain)::trunkline.claim_options
$$;

-- Leases locked messages into the waiting lanes, and returns where they now are.
create or replace function trunkline._lease(
    q trunkline.queue, places tid[], o trunkline.claim_options, run_position integer
) returns tid[] language plpgsql as $$
#variable_conflict use_variable
declare
    at timestamptz := trunkline._writer_clock();
    stamp bigint := trunkline._microseconds(at);
    deadline timestamptz := at + o.lease;
begin
    if deadline is null then
        return places;
    end if;
    with leased as (
        update trunkline.message m
        set timed = 1, lane = trunkline._waiting_lane(m.priority), due = deadline,
            leased_until = deadline, receipt = greatest(m.receipt + 1, stamp),
            first_receipt = coalesce(m.first_receipt, m.receipt),
            attempt = trunkline._spent(m.attempt, m.excused) + 1, excused = null,
            consumer = o.consumer,
            run_position = case when m.key is not null then run_position end,
            errors = trunkline._with_lapse(m.errors, m.attempt, m.leased_until)
        where m.store = q.store and m.ctid = any(places)
        returning m.ctid
    )
    select coalesce(array_agg(l.ctid), '{}') into places from leased l;
    return places;
end $$;

-- Returns the messages at these addresses.
create or replace function trunkline._entries(q trunkline.queue, places tid[])
returns setof trunkline.entry language sql stable as $$
    select (trunkline._entry(m)).* from trunkline.message m
    where m.store = q.store and m.ctid = any(places)
$$;

-- Returns whether nothing has come due in a timed lane since the watermark, and no key awaits a recheck.
create or replace function trunkline._only_express(
    q trunkline.queue, w trunkline.watermark, at timestamptz
) returns table (yes boolean) language sql stable as $$
    select (select m.lane from trunkline.message m
            where m.lane = any(trunkline._lanes()) and m.queue_id = q.id and m.store = q.store
              and m.due between w.from_time and at
            order by m.lane, m.due limit 1) is null
       and not exists (select from trunkline.recheck r
                       where r.queue_id = q.id and r.due >= w.from_time)
    offset 0
$$;

-- Leases up to `o.wanted` messages, or removes them, and returns them in no order. On the way it does
-- the queue's housekeeping, within a budget, and raises the watermark.
--
-- The fast path takes fresh express messages with a HOT update. Through _claim_lanes and _lease, a
-- send, receive and ack take the server 1.5 to 1.7 times as long. Locking and leasing them in one
-- statement was 15% slower with two receivers, whose rows interleave.
create or replace function trunkline._claim(q trunkline.queue, o trunkline.claim_options)
returns setof trunkline.entry language plpgsql as $$
declare
    w trunkline.watermark;
    at timestamptz;
    stamp bigint;
    fast boolean;
    places tid[];
    reached bigint;
    rivals xid[];
    oversized boolean;
    cut_short boolean;
begin
    if q.paused or o.wanted = 0 then
        return;
    end if;
    w := trunkline._watermark(q);
    if trunkline._is_behind(w) then
        w := trunkline._catch_up(q, w, num_nonnulls(o.body_contains, o.headers_contain) > 0);
    end if;
    at := clock_timestamp();
    if num_nonnulls(q.max_leased, q.rate_limit, w.lane_times, o.body_contains, o.headers_contain) > 0
       or w.next_lapse <= at then
        fast := false;
    elsif o.wanted = 1 then  -- Starting the aggregates below costs more than this does.
        select e.yes and l.leased_until is null, l.places, l.id into fast, places, reached
        from trunkline._only_express(q, w, at) e left join lateral (
            select array[m.ctid] as places, m.id, m.leased_until from trunkline.message m
            where e.yes and m.queue_id = q.id and m.timed = 0 and m.store = q.store
              and m.id >= w.from_id and m.id < w.from_id + trunkline._reach()
              and coalesce(m.leased_until <= at, true)
            order by m.id limit 1 for update skip locked) l on true;
    else
        if o.wanted >= 100 then
            -- Comparing xmax skips a rival's batch at a fifth of the cost of trying each lock.
            rivals := array(select x::xid from trunkline._open_xids(
                pg_current_snapshot(),
                pg_snapshot_xmax(pg_current_snapshot())::text::bigint + 8) x);
        end if;
        select e.yes and a.lapsed = 0, a.places, a.reached, a.bytes > o.max_bytes
        into fast, places, reached, oversized
        from trunkline._only_express(q, w, at) e, lateral (
            select array_agg(l.ctid), min(l.id), count(l.leased_until), sum(l.bytes::float8)
            from (select m.ctid, m.id, m.leased_until,
                         trunkline._size_at_most(m.body, m.body_jsonb, m.headers) as bytes
                  from trunkline.message m
                  where e.yes and m.queue_id = q.id and m.timed = 0 and m.store = q.store
                    and m.id >= w.from_id and m.id < w.from_id + trunkline._reach()
                    and coalesce(m.leased_until <= at, true)
                    and (m.xmax = 0 or m.xmax <> all(rivals) is not false)
                  order by m.id limit o.wanted for update skip locked) l
        ) a (places, reached, lapsed, bytes);
    end if;

    -- What lies past the fast path's reach may all be locked, and only the general path counts rows.
    if not fast or (coalesce(cardinality(places), 0) < o.wanted and trunkline._is_far(q, w)) then
        select * into places, cut_short from trunkline._claim_lanes(q, w, o);
        if cut_short or w.cut_short or (w.from_time < at - interval '10 milliseconds'
                                        and trunkline._volunteers(w, o.wanted, at)) then
            perform trunkline._raise_watermark(q, w, null, cut_short);
        end if;
    else
        if w.cut_short or trunkline._is_behind(w)
           or trunkline._is_low(q, w, cardinality(places), reached, at) then
            perform trunkline._after_express(q, w, o.wanted, cardinality(places), reached, at);
        end if;
        if places is null then
            return;
        elsif oversized then
            places := (trunkline._fit(q, places, o.max_bytes, 1)).places;
        end if;
        if not o.remove then
            at := clock_timestamp();
            stamp := trunkline._microseconds(at);
            at := at + o.lease;
            -- Updating through a join with the array keeps its order, but costs more than a sort.
            return query
            update trunkline.message m
            set leased_until = at, receipt = stamp, attempt = 1, consumer = o.consumer
            where m.store = q.store and m.ctid = any(places)
            returning (trunkline._entry(m)).*;
            return;
        elsif q.archive then  -- so that the archive has its attempt
            places := trunkline._lease(q, places, o, null);
        end if;
    end if;

    if places <> '{}' then
        return query select * from trunkline._entries(q, places);
        if o.remove then
            perform trunkline._remove(q, places, q.archive);
        end if;
    end if;
end $$;

-- Returns whether a claim may take ids that are further from the watermark than the fast path looks.
create or replace function trunkline._is_far(q trunkline.queue, w trunkline.watermark)
returns boolean language sql as $$
    select trunkline._next_id(q) - w.from_id > trunkline._reach() and not trunkline._is_behind(w)
$$;

-- Returns whether the watermark is worth raising, after the fast path has found `got` messages from
-- the id `reached` on. Both are null if it found none.
create or replace function trunkline._is_low(
    q trunkline.queue, w trunkline.watermark, got integer, reached bigint, at timestamptz
) returns boolean language sql as $$
    select coalesce(reached, trunkline._next_id(q)) - w.claimed_to > greatest(400, 3 * got)
        or w.from_time < at - case when reached is null then interval '10 s' else '1 s' end
$$;

-- Raises the watermark after the fast path, if it is low or must say whether this was cut short.
create or replace function trunkline._after_express(
    q trunkline.queue, w trunkline.watermark, wanted integer, got integer, reached bigint,
    at timestamptz
) returns void language plpgsql as $$
declare
    cut_short boolean := trunkline._is_behind(w) and coalesce(got, 0) < wanted;
begin
    if cut_short or w.cut_short
       or (trunkline._is_low(q, w, got, reached, at) and trunkline._volunteers(w, wanted, at)) then
        perform trunkline._raise_watermark(
            q, w, coalesce(reached, least(trunkline._next_id(q), trunkline._horizon(w))), cut_short);
    end if;
end $$;
