-- Keys. It is a message's turn when it has its key's lowest id and no lease on the key is running.
--
-- Senders put keyed messages in the lanes without looking. A receiver that meets one whose turn it
-- is not parks it. Whoever may have changed a key's turn brings the next message back to a lane,
-- or else asks for a recheck, because it cannot see its rivals' uncommitted work. A later receiver
-- looks at those keys again, so the last change to a key is always followed by a complete look.
--
-- What rules out two holders is in key_locks.sql.

-- Returns the message whose turn it is, or no row if the key is empty, held or blocked.
create or replace function trunkline._turn(q trunkline.queue, wanted text, at timestamptz)
returns table (id bigint, place tid, parked boolean) language sql stable as $$
    select h.id, h.place, h.parked from trunkline._head(q, wanted) h
    where not exists (
           select from trunkline._key_holders(q, wanted, greatest(h.first_id, h.id), h.last_id) k
           where k.leased_until > at offset 0)
      and (not q.dead_letters_block_key or coalesce((
           select d.id > h.id from trunkline.dead_letter d
           where d.queue_id = q.id and d.key = wanted collate "C"
           order by d.key, d.id limit 1), true))
$$;

-- Moves to a lane each parked message whose turn it is. Returns how many it moved, the keys for
-- which it moved none, and among those the keys whose message another transaction has locked.
create or replace function trunkline._promote(
    q trunkline.queue, keys text[], out promoted integer, out unmoved text[], out missed text[]
) language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
    places tid[];
begin
    select array_agg(l.ctid) filter (where l.ctid is not null),
           array_agg(k.key) filter (where l.ctid is null),
           array_agg(k.key) filter (where l.ctid is null and t.parked)
    into places, unmoved, missed
    from (select distinct u collate "C" as key from unnest(keys) u) k
    left join lateral (
        select * from trunkline._turn(q, k.key, at) t where t.parked offset 0) t on true
    left join lateral (
        select m.ctid from trunkline.message m
        where m.store = q.store and m.ctid = t.place and m.lane is null
        for update skip locked) l on true;

    promoted := coalesce(cardinality(places), 0);
    if promoted > 0 then
        update trunkline.message m
        set lane = trunkline._waiting_lane(m.priority), due = greatest(m.due, at)
        where m.store = q.store and m.ctid = any(places);
    end if;
end $$;

-- Has a later receiver look at these keys again.
create or replace function trunkline._request_recheck(q trunkline.queue, keys text[]) returns void
language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
begin
    for i in 1..coalesce(cardinality(keys), 0) by 500 loop
        insert into trunkline.recheck (queue_id, due, keys) values (q.id, at, keys[i:i + 499]);
    end loop;
end $$;

-- To be called after any change that can move these keys' turns. Returns how many messages it
-- brought back to a lane. Waits for nothing.
create or replace function trunkline._pass_turn(q trunkline.queue, keys text[]) returns integer
language plpgsql as $$
declare
    result record;
begin
    if keys is null or keys = '{}' then
        return 0;
    end if;
    -- A key with a message back in a lane needs no recheck: a receiver will meet that message.
    result := trunkline._promote(q, keys);
    if result.unmoved is not null then
        perform trunkline._request_recheck(q, result.unmoved);
    end if;
    return case when trunkline._wake(q) is not null then result.promoted end;
end $$;

-- Takes locked messages out of the lanes until their turn. Returns how many others that brought back.
create or replace function trunkline._park(q trunkline.queue, places tid[])
returns integer language plpgsql as $$
declare
    keys text[];
begin
    with parked as (
        update trunkline.message m set lane = null, run_position = null
        where m.store = q.store and m.ctid = any(places) returning m.key
    )
    select array_agg(distinct p.key) into keys from parked p;
    return trunkline._pass_turn(q, keys);
end $$;
