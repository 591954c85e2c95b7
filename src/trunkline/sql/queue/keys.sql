-- Keys. It is a message's turn when it has its key's lowest id and no lease on the key is running.
--
-- Senders put keyed messages in the lanes without looking. A receiver that meets one whose turn it
-- is not parks it. Whoever may have changed a key's turn brings the next message back to a lane,
-- or else leaves a handover, because it cannot see its rivals' uncommitted work. A later receiver
-- looks at those keys again, so the last change to a key is always followed by a complete look.
--
-- What rules out two holders is in turns.sql.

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
    -- A key with a message back in a lane needs no handover: a receiver will meet that message.
    result := trunkline._promote(q, keys);
    if result.unmoved is not null then
        insert into trunkline.handover (queue_id, due, keys)
        values (q.id, trunkline._writer_clock(), result.unmoved);
    end if;
    perform trunkline._wake(q);
    return result.promoted;
end $$;

-- Returns the keys of a queue's dead letters.
create or replace function trunkline._dead_keys(q trunkline.queue) returns text[]
language sql stable as $$
    select array(select d.key from trunkline.dead_letter d
                 where d.queue_id = q.id and d.key is not null)
$$;

-- To be called when dead letters stop blocking their keys. More may die before that commits, so it
-- also leaves a handover with a null key, which stands for the keys of all dead letters.
create or replace function trunkline._unblock_keys(q trunkline.queue) returns void
language plpgsql as $$
begin
    perform trunkline._pass_turn(q, trunkline._dead_keys(q));
    insert into trunkline.handover (queue_id, due, keys)
    values (q.id, trunkline._writer_clock(), array[null]);
end $$;

-- Looks again at the keys in the queue's handovers, and deletes those. The caller's own must wait
-- until it has committed.
create or replace function trunkline._take_handovers(q trunkline.queue, since timestamptz)
returns void language plpgsql as $$
declare
    waiting text[];
begin
    with taken as (
        delete from trunkline.handover t where t.ctid = any(array(
            select h.ctid from trunkline.handover h where h.queue_id = q.id and h.due >= since
              and h.writer is distinct from pg_current_xact_id_if_assigned()
            for update skip locked))
        returning t.keys
    )
    select array_agg(k) into waiting from taken t, unnest(t.keys) k;
    if waiting is not null then
        if q.dead_letters_block_key or num_nulls(variadic waiting) > 0 then
            -- The option may have been lifted since the caller read it. See _unblock_keys.
            q.dead_letters_block_key := (
                select t.dead_letters_block_key from trunkline.queue t where t.id = q.id);
            if num_nulls(variadic waiting) > 0 then
                waiting := waiting || trunkline._dead_keys(q);
            end if;
        end if;
        waiting := (trunkline._promote(q, waiting)).missed;
    end if;
    if waiting is not null then
        insert into trunkline.handover (queue_id, due, keys)
        values (q.id, trunkline._writer_clock(), waiting);
    end if;
exception when serialization_failure then
    null;  -- A transaction with a newer snapshot has taken them.
end $$;

-- Takes messages out of the lanes until their turn. Returns how many others that brought back.
create or replace function trunkline._park(q trunkline.queue, places tid[], at timestamptz)
returns integer language plpgsql as $$
declare
    free tid[] := trunkline._lock_available(q, places, at, null);
    keys text[];
begin
    with parked as (
        update trunkline.message m set lane = null, slot = null
        where m.store = q.store and m.ctid = any(free) returning m.key
    )
    select array_agg(distinct p.key) into keys from parked p;
    return trunkline._pass_turn(q, keys);
end $$;
