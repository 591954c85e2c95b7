-- Changing and claiming messages by the looser rules of the facades: by id, with no receipt.

-- Leases up to `wanted` messages in id order whatever their keys, and returns where they are. It
-- steps over the delayed and leased ones, so unlike _claim its cost follows their number.
create or replace function trunkline._claim_ignoring_keys(
    q trunkline.queue, wanted integer, lease interval, consumer text, body_filter jsonb
) returns tid[] language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
begin
    if q.paused then
        return '{}';
    end if;
    return trunkline._lease_timed(q, array(
        select m.ctid from trunkline.message m
        where m.queue_id = q.id and m.track = 1 and m.store = q.store and m.due <= at
          and trunkline._death(q, m.attempt, m.expires_at, at) is null
          and trunkline._matches(m.body, m.body_jsonb, m.headers, body_filter, null)
        order by m.id limit wanted for update skip locked), lease, consumer, null);
end $$;

-- Gives keys to locked messages that have none. A leased one then holds its key until it is settled.
create or replace function trunkline._assign_keys(q trunkline.queue, places tid[], keys text[])
returns void language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
begin
    update trunkline.message m
    set key = u.key, track = 1, due = greatest(at, m.due, m.leased_until),
        -- Each key's first stays in a lane, and brings the others back when its turn has passed.
        lane = case when u.first or m.leased_until is not null
                    then trunkline._waiting_lane(m.priority) end
    from (select k.place, k.key, row_number() over (partition by k.key collate "C" order by k.n) = 1 as first
          from unnest(places, keys) with ordinality k (place, key, n)) u
    where m.store = q.store and m.ctid = u.place;
end $$;

-- Makes locked messages available at a given time, or now if that has passed. For one that has a
-- lease, that is when the lease ends. Returns where they now are.
create or replace function trunkline._reschedule(
    q trunkline.queue, places tid[], available_at timestamptz
) returns tid[] language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
    moved tid[];
begin
    with changed as (
        update trunkline.message m
        set track = 1, lane = trunkline._waiting_lane(m.priority), due = greatest(at, available_at),
            leased_until = case when m.leased_until is not null then greatest(at, available_at) end
        where m.store = q.store and m.ctid = any(places)
        returning m.ctid
    )
    select array_agg(c.ctid) into moved from changed c;
    if moved is not null and available_at <= at then
        perform trunkline._announce(q);
    end if;
    return moved;
end $$;
