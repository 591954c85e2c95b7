-- Changing and claiming messages by the looser rules of the facades: by id, with no receipt.

-- Leases up to `wanted` messages in id order whatever their keys, and returns where they are. It
-- buries the dying, and steps over the delayed and leased ones, so unlike _claim its cost follows
-- their number.
create or replace function trunkline._claim_ignoring_keys(
    q trunkline.queue, wanted integer, lease interval, consumer text, body_filter jsonb
) returns tid[] language plpgsql as $$
declare
    limited boolean := q.max_leased is not null or q.rate_limit is not null;
    at timestamptz := clock_timestamp();
    places tid[];
    dying tid[];
begin
    if q.paused then
        return '{}';
    elsif limited then
        wanted := trunkline._allowance(q, wanted);
    end if;
    loop
        select coalesce(array_agg(c.ctid), '{}'),
               array_agg(c.ctid) filter (where c.death is not null)
        into places, dying
        from (select m.ctid, trunkline._death(
                  q, trunkline._spent(m.attempt, m.excused), m.expires_at, at) as death
              from trunkline.message m
              where m.queue_id = q.id and m.track = 1 and m.store = q.store and m.due <= at
                and trunkline._matches(m.body, m.body_jsonb, m.headers, body_filter, null)
              order by m.id limit wanted for update skip locked) c;
        exit when dying is null;
        perform trunkline._bury(q, dying, null);
        at := clock_timestamp();  -- A burial makes its key's next message due as of now.
    end loop;
    places := trunkline._lease_timed(q, places, lease, consumer, null);
    if limited and places <> '{}' then
        perform trunkline._admit(q, array(
            select m.id from trunkline.message m where m.store = q.store and m.ctid = any(places)
        ), cardinality(places));
    end if;
    return places;
end $$;

-- Gives keys to locked messages that have none. A leased one then keeps its key's younger messages
-- waiting until it is settled.
create or replace function trunkline._assign_keys(q trunkline.queue, places tid[], keys text[])
returns void language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
begin
    with keyed as (
        update trunkline.message m
        set key = u.key, track = 1, due = greatest(at, m.due, m.leased_until),
            -- Each key's first stays in a lane, and brings the others back after its turn.
            lane = case when u.first or m.leased_until is not null
                        then trunkline._waiting_lane(m.priority) end
        from (select k.place, k.key,
                     row_number() over (partition by k.key collate "C" order by k.n) = 1 as first
              from unnest(places, keys) with ordinality k (place, key, n)) u
        where m.store = q.store and m.ctid = u.place
        returning m.ctid
    )
    select array_agg(k.ctid) into places from keyed k;
    perform trunkline._note_revivals(q, places);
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

-- Overwrites a locked message. A body that is the same as jsonb keeps its text. With `new_key` it
-- leaves the key that it had, and gives up its hold on that one.
create or replace function trunkline._rewrite(
    q trunkline.queue, place tid, available_at timestamptz, attempt integer, sent_at timestamptz,
    received_at timestamptz, headers jsonb, body jsonb, new_key text
) returns void language plpgsql as $$
#variable_conflict use_variable
declare
    -- Only a first lease may stay on the express lane, so the row moves before it changes.
    moved tid := (trunkline._reschedule(q, array[place], available_at))[1];
    was trunkline.message;
    same_body boolean;
begin
    select * into was from trunkline.message m where m.store = q.store and m.ctid = moved;
    same_body := trunkline._body_jsonb(was.body, was.body_jsonb) is not distinct from body;
    update trunkline.message m
    set attempt = attempt, sent_at = sent_at, headers = headers,
        receipt = case when received_at = trunkline._received_at(m.receipt) then m.receipt
                       else trunkline._microseconds(received_at) end,
        body = case when same_body then m.body end,
        body_jsonb = case when same_body then m.body_jsonb else body end,
        key = coalesce(new_key, m.key), slot = case when new_key is null then m.slot end
    where m.store = q.store and m.ctid = moved
    returning m.ctid into moved;
    if new_key is not null then
        perform trunkline._note_revivals(q, array[moved]);
        perform trunkline._end_turns(q, array[was.key], array[was.id]);
    end if;
end $$;

-- Adds a row to the archive, or overwrites the one with the id `replacing`, which is locked. Raises
-- a unique violation if another has its id.
create or replace function trunkline._put_archived(
    q trunkline.queue, a trunkline.archive, replacing bigint
) returns void language plpgsql as $$
begin
    if a.id is distinct from replacing
       and exists (select from trunkline.archive t where t.queue_id = q.id and t.id = a.id) then
        raise unique_violation using message = format('message %s is already archived', a.id);
    elsif replacing is null then
        a.queue_id := q.id;
        a.period := trunkline._period_for(q);
        a.priority := 0;
        insert into trunkline.archive select a.*;
    else
        update trunkline.archive t
        set id = a.id, attempt = a.attempt, sent_at = a.sent_at, receipt = a.receipt,
            archived_at = a.archived_at, available_at = a.available_at, headers = a.headers,
            body = a.body, body_jsonb = a.body_jsonb
        where t.queue_id = q.id and t.id = replacing;
    end if;
end $$;
