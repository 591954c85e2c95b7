-- Key locks. Whoever leases a key's first message locks and writes the key's row in
-- trunkline.key_lock, or inserts it. That rules out two holders, at any isolation level. See keys.sql
-- for whose turn it is.
--
-- A key that is seldom used has the row only while it is held. As about one message in 16 leaves, its
-- key gets a new watermark, and the row moves on to a new generation, away from its own dead
-- versions. Both then stay until upkeep finds the key empty.

-- Returns a key's lowest message, if it has one, and the range of ids that may hold the key.
create or replace function trunkline._head(q trunkline.queue, wanted text)
returns table (id bigint, place tid, parked boolean, first_id bigint, last_id bigint)
language sql stable as $$
    select h.id, h.ctid, h.lane is null, b.first_id, b.last_id
    from (select k.first_id, k.last_id, coalesce(case when k.generation > 0 then (
                     select s.from_id from trunkline._scan_start(q, 'key', wanted) s) end, 0) as from_id
          from (select) always left join (
              select * from trunkline.key_lock n
              where n.queue_id = q.id and n.key = wanted collate "C"
              order by n.generation desc limit 1) k on true
          offset 0) b,
    lateral (select m.id, m.ctid, m.lane from trunkline.message m
             where m.queue_id = q.id and m.store = q.store and m.key = wanted collate "C"
               and m.id >= b.from_id
             order by m.id limit 1) h
$$;

-- Returns the messages that hold a key, or did until their leases lapsed, given its lock's range.
create or replace function trunkline._key_holders(
    q trunkline.queue, wanted text, first_id bigint, last_id bigint
) returns table (id bigint, leased_until timestamptz) language sql stable as $$
    select m.id, m.leased_until from trunkline.message m
    where first_id <= last_id and m.queue_id = q.id and m.store = q.store
      and m.key = wanted collate "C" and m.id between first_id and last_id
      and m.run_position is not null
    order by m.id
$$;

-- Locks each key's row, and returns where it is, or null. Raises if another has locked one.
create or replace function trunkline._lock_keys(q trunkline.queue, keys text[]) returns tid[]
language plpgsql as $$
begin
    return array(
        select (select t.ctid from trunkline.key_lock t
                where t.queue_id = q.id and t.key = k collate "C"
                order by t.generation desc limit 1 for update nowait)
        from unnest(keys) k);
end $$;

-- Takes the run positions from the last holders of locked keys, and with them the right to extend
-- their lapsed leases. Raises a unique violation if one of those leases is running.
create or replace function trunkline._evict(q trunkline.queue, locks tid[], successors bigint[])
returns void language plpgsql as $$
declare
    stale tid[];
    running boolean;
begin
    select array_agg(h.ctid), bool_or(h.leased_until > clock_timestamp()) into stale, running
    from unnest(locks, successors) u (place, id), lateral (
        select t.key, t.first_id, t.last_id from trunkline.key_lock t where t.ctid = u.place offset 0
    ) t, lateral (
        select m.ctid, m.leased_until from trunkline.message m
        where m.queue_id = q.id and m.store = q.store and m.key = t.key
          and m.id between t.first_id and t.last_id and m.run_position is not null and m.id <> u.id
        order by m.id for update) h;
    if running then
        raise unique_violation;
    elsif stale is not null then
        update trunkline.message m set run_position = null
        where m.store = q.store and m.ctid = any(stale);
    end if;
end $$;

-- Takes the keys of locked messages whose turn it was, and returns the messages that may be leased.
-- A rival may have seen another first message for one of the keys, because a send committed late.
-- Each is then tried `alone`, and left out, after at most a moment's wait, if the rival still has it.
create or replace function trunkline._take_keys(
    q trunkline.queue, places tid[], alone boolean default false
) returns tid[] language plpgsql set lock_timeout = '10ms' as $$
declare
    keys text[];
    ids bigint[];
    locks tid[];
    worn text[];  -- keys that were taken often, though none of their messages moved the row on
begin
    select array_agg(m.key), array_agg(m.id) into keys, ids from trunkline.message m
    where m.store = q.store and m.ctid = any(places) and num_nonnulls(m.key) = 1;
    locks := trunkline._lock_keys(q, keys);
    if num_nonnulls(variadic locks) > 0 then
        perform trunkline._evict(q, locks, ids);
        with taken as (
            update trunkline.key_lock t set first_id = u.id, last_id = u.id, leases = t.leases + 1
            from unnest(locks, ids) u (place, id) where t.ctid = u.place
            returning t.key, t.leases
        )
        select array_agg(t.key) into worn from taken t where t.leases >= 64;
    end if;
    if num_nulls(variadic locks) > 0 then
        insert into trunkline.key_lock (queue_id, key, generation, since, first_id, last_id)
        select q.id, u.key, 0, statement_timestamp(), u.id, u.id
        from unnest(locks, keys, ids) u (place, key, id) where u.place is null;
    end if;
    if worn is not null then
        perform trunkline._renew_keys(q, worn);
    end if;
    return places;
exception when unique_violation or lock_not_available or serialization_failure then
    return array(
        select unnest(trunkline._take_keys(q, array[p], true)) from unnest(places) p where not alone);
end $$;

-- Adds leased followers to the key locks that the caller has just taken.
create or replace function trunkline._widen_key_locks(q trunkline.queue, followers tid[])
returns void language plpgsql as $$
declare
    keys text[];
    ids bigint[];
begin
    select array_agg(r.key), array_agg(r.id) into keys, ids
    from (select m.key, max(m.id) as id from trunkline.message m
          where m.store = q.store and m.ctid = any(followers) group by m.key) r;
    update trunkline.key_lock t set last_id = u.id
    from unnest(trunkline._lock_keys(q, keys), ids) u (place, id) where t.ctid = u.place;
end $$;

-- Returns whether a message, as it leaves, moves its key's or dedupe key's row.
create or replace function trunkline._is_milestone(id bigint) returns boolean
language sql immutable as $$ select hashint8(id) & 15 = 0 $$;

-- Gives keys new watermarks, and their locks a new generation. It locks the keys until the commit,
-- and does nothing if another has one of them.
create or replace function trunkline._renew_keys(q trunkline.queue, keys text[])
returns void language plpgsql set lock_timeout = '10ms' as $$
declare
    claims trunkline.watermark := trunkline._watermark(q);
    at timestamptz := clock_timestamp();
    locks tid[];
    raised trunkline.watermark[];
begin
    locks := trunkline._lock_keys(q, keys);
    if num_nulls(variadic locks) > 0 then
        insert into trunkline.key_lock (queue_id, key, generation, since)
        select q.id, u.key, 0, at from unnest(locks, keys) u (place, key) where u.place is null;
        locks := trunkline._lock_keys(q, keys);
    end if;
    raised := array(
        select trunkline._derive_watermark(q, claims, pg_current_snapshot(), 'key', k,
                                           (select h.id from trunkline._head(q, k) h))
        from unnest(keys) k);
    perform trunkline._save_watermarks(q, raised);

    with moved as (
        update trunkline.key_lock t
        set generation = greatest(t.generation + 1, trunkline._microseconds(at)), since = at,
            leases = 0
        from (select k.ctid, k.generation from trunkline.key_lock k where k.ctid = any(locks)) was
        where t.ctid = was.ctid returning t.key, was.generation
    )
    insert into trunkline.key_lock (queue_id, key, generation)
    select q.id, m.key, 0 from moved m where m.generation = 0;
exception when unique_violation or lock_not_available or serialization_failure then
    null;  -- A later message will do it.
end $$;

-- To be called when messages have left their keys. A null key is passed over. Waits for nothing.
--
-- Freeing or renewing a key locks it until the commit. So that is done only where others must wait
-- anyway, since they still see the message at the key's head.
create or replace function trunkline._leave_keys(q trunkline.queue, keys text[], ids bigint[])
returns void language plpgsql as $$
declare
    milestones record;
    renewing text[];
begin
    with left_by as materialized (
        select u.key collate "C", min(u.id) as lowest,
               min(u.id) filter (where trunkline._is_milestone(u.id)) as milestone
        from unnest(keys, ids) u (key, id) where u.key is not null group by 1
    ), freed as (
        delete from trunkline.key_lock t where t.ctid = any(array(
            select s.ctid from left_by l, lateral (
                select n.ctid, n.* from trunkline.key_lock n
                where n.queue_id = q.id and n.key = l.key
                order by n.generation desc limit 1) n, lateral (
                select u.ctid from trunkline.key_lock u
                where u.ctid = n.ctid and n.generation = 0 and l.lowest <= n.last_id and (
                    select m.id from trunkline.message m
                    where m.queue_id = q.id and m.store = q.store and m.key = l.key
                      and m.id between n.first_id and n.last_id
                    order by m.id limit 1) is null
                for update skip locked) s
            where l.milestone is null
              -- A stricter transaction would fail on a row that another has touched since it began.
              and current_setting('transaction_isolation') = 'read committed'))
    )
    select array_agg(l.key) as keys, array_agg(l.milestone) as ids into milestones
    from left_by l where l.milestone is not null;
    if milestones.keys is not null then
        select array_agg(u.key) into renewing from unnest(milestones.keys, milestones.ids) u (key, id)
        where coalesce(u.id < (select h.id from trunkline._head(q, u.key) h), true);
    end if;
    if renewing is not null then
        perform trunkline._renew_keys(q, renewing);
    end if;
    perform trunkline._pass_turn(q, array_remove(keys, null));
end $$;
