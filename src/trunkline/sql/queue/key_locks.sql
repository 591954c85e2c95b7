-- A key's row in trunkline.turn does two jobs. See keys.sql for whose turn it is.
--
--   * Whoever leases a key's first message locks and writes the row, or inserts it. That rules out
--     two holders, at any isolation level.
--   * It can hold the key's floor: an id below which the key has no message, which keeps lookups
--     off its dead index entries. The exceptions are what a transaction listed in the row may yet
--     commit, and what came to the key under an old id, which a revival row stands for.
--
-- A key that is seldom used has the row only while it is held. As about one message in 16 leaves,
-- its key gets a new floor and the row moves to a higher serial, away from its own dead versions.
-- It then stays until upkeep finds it idle.

-- Returns a key's lowest message, if it has one, and the range of ids that may hold the key.
create or replace function trunkline._head(q trunkline.queue, wanted text)
returns table (id bigint, place tid, parked boolean, first_id bigint, last_id bigint)
language sql stable as $$
    select h.id, h.ctid, h.lane is null, b.first_id, b.last_id
    from (select t.first_id, t.last_id,
                 case when t.server_start = pg_postmaster_start_time() then least(
                     t.from_id,
                     (select min(r.from_id) from trunkline.turn r
                      where r.queue_id = q.id and r.key = wanted collate "C" and r.serial < 0),
                     case when t.open_xids is not null then trunkline._uncovered(
                         t.open_xids, t.open_ids, pg_current_snapshot()) end
                 ) else 0 end as from_id
          from (select) always left join (
              select * from trunkline.turn n
              where n.queue_id = q.id and n.key = wanted collate "C" and n.serial >= 0
              order by n.serial desc limit 1) t on true
          offset 0) b,
    lateral (select m.id, m.ctid, m.lane from trunkline.message m
             where m.queue_id = q.id and m.store = q.store and m.key = wanted collate "C"
               and m.id >= b.from_id
             order by m.id limit 1) h
$$;

-- Returns the lowest of `ids` whose transaction `seen` shows as finished, or is the caller's own.
create or replace function trunkline._uncovered(
    xids xid8[], ids bigint[], seen pg_snapshot, out lowest bigint
) language plpgsql as $$
begin
    for i in 1..cardinality(xids) loop
        if trunkline._is_uncovered(xids[i], seen) then
            lowest := least(lowest, ids[i]);
        end if;
    end loop;
end $$;

-- Returns the messages that hold a key, or did until their leases lapsed, given its turn's range.
create or replace function trunkline._key_holders(
    q trunkline.queue, wanted text, first_id bigint, last_id bigint
) returns table (id bigint, leased_until timestamptz) language sql stable as $$
    select m.id, m.leased_until from trunkline.message m
    where first_id <= last_id and m.queue_id = q.id and m.store = q.store
      and m.key = wanted collate "C" and m.id between first_id and last_id and m.slot is not null
    order by m.id
$$;

-- Locks each key's row, and returns where it is, or null. Raises if another has locked one.
create or replace function trunkline._lock_turns(q trunkline.queue, keys text[]) returns tid[]
language plpgsql as $$
begin
    return array(
        select (select t.ctid from trunkline.turn t
                where t.queue_id = q.id and t.key = k collate "C" and t.serial >= 0
                order by t.serial desc limit 1 for update nowait)
        from unnest(keys) k);
end $$;

-- Takes the slots from the last holders of locked turns, and with them the right to extend their
-- lapsed leases. Raises a unique violation if one of those leases is running.
create or replace function trunkline._evict(q trunkline.queue, turns tid[], successors bigint[])
returns void language plpgsql as $$
declare
    stale tid[];
    running boolean;
begin
    select array_agg(h.ctid), bool_or(h.leased_until > clock_timestamp()) into stale, running
    from unnest(turns, successors) u (place, id), lateral (
        select t.key, t.first_id, t.last_id from trunkline.turn t where t.ctid = u.place offset 0
    ) t, lateral (
        select m.ctid, m.leased_until from trunkline.message m
        where m.queue_id = q.id and m.store = q.store and m.key = t.key
          and m.id between t.first_id and t.last_id and m.slot is not null and m.id <> u.id
        order by m.id for update) h;
    if running then
        raise unique_violation;
    elsif stale is not null then
        update trunkline.message m set slot = null where m.store = q.store and m.ctid = any(stale);
    end if;
end $$;

-- Leases locked messages whose turn it was, and returns where they now are. A rival may have seen
-- another first message for one of the keys, because a send committed late. Each is then tried
-- `alone`, and left out, after at most a moment's wait, if the rival still has it.
create or replace function trunkline._lease_turns(
    q trunkline.queue, places tid[], lease interval, consumer text, alone boolean default false
) returns tid[] language plpgsql set lock_timeout = '10ms' as $$
declare
    keys text[];
    ids bigint[];
    turns tid[];
begin
    select array_agg(m.key), array_agg(m.id) into keys, ids from trunkline.message m
    where m.store = q.store and m.ctid = any(places) and num_nonnulls(m.key) = 1;
    turns := trunkline._lock_turns(q, keys);
    if num_nonnulls(variadic turns) > 0 then
        perform trunkline._evict(q, turns, ids);
        update trunkline.turn t set first_id = u.id, last_id = u.id
        from unnest(turns, ids) u (place, id) where t.ctid = u.place;
    end if;
    if num_nulls(variadic turns) > 0 then
        insert into trunkline.turn (queue_id, key, serial, since, first_id, last_id)
        select q.id, u.key, 0, statement_timestamp(), u.id, u.id
        from unnest(turns, keys, ids) u (place, key, id) where u.place is null;
    end if;
    return trunkline._lease_timed(q, places, lease, consumer, 1);
exception when unique_violation or lock_not_available or serialization_failure then
    return array(
        select unnest(trunkline._lease_turns(q, array[p], lease, consumer, true))
        from unnest(places) p where not alone);
end $$;

-- Adds leased followers to the turns that the caller has just taken.
create or replace function trunkline._widen_turns(q trunkline.queue, followers tid[]) returns void
language plpgsql as $$
declare
    keys text[];
    ids bigint[];
begin
    select array_agg(r.key), array_agg(r.id) into keys, ids
    from (select m.key, max(m.id) as id from trunkline.message m
          where m.store = q.store and m.ctid = any(followers) group by m.key) r;
    update trunkline.turn t set last_id = u.id
    from unnest(trunkline._lock_turns(q, keys), ids) u (place, id) where t.ctid = u.place;
end $$;

-- Returns whether a message, as it leaves, moves its key's or dedupe key's row.
create or replace function trunkline._is_milestone(id bigint) returns boolean
language sql immutable as $$ select hashint8(id) & 15 = 0 $$;

-- Gives new floors to the keys of messages that have left. That locks a key until the commit, so it
-- is done only where others must wait anyway, since they still see the message at the key's head.
create or replace function trunkline._raise_key_floors(q trunkline.queue, keys text[], ids bigint[])
returns void language plpgsql set lock_timeout = '10ms' as $$
declare
    -- Whoever may yet commit an id below its mark is listed in the queue's floor.
    f trunkline.floor := trunkline._floor(q);
    at timestamptz := clock_timestamp();
    turns tid[];
begin
    keys := array(select u.key from unnest(keys, ids) u (key, id)
                  where coalesce(u.id < (select h.id from trunkline._head(q, u.key) h), true));
    turns := trunkline._lock_turns(q, keys);
    if num_nulls(variadic turns) > 0 then
        insert into trunkline.turn (queue_id, key, serial, since)
        select q.id, u.key, 0, at from unnest(turns, keys) u (place, key) where u.place is null;
        turns := trunkline._lock_turns(q, keys);
    end if;

    with open as materialized (
        select o.* from unnest(f.open_xids, f.open_ids) o (xid, id)
        where not trunkline._is_uncovered(o.xid, pg_current_snapshot())
    ), raised as materialized (
        select t.ctid, t.key, t.serial,
               least(f.marked_id, (select h.id from trunkline._head(q, t.key) h)) as from_id
        from trunkline.turn t where t.ctid = any(turns)
    ), moved as (
        update trunkline.turn t
        set serial = greatest(t.serial + 1, trunkline._microseconds(at)), since = at,
            from_id = r.from_id, server_start = pg_postmaster_start_time(),
            (open_xids, open_ids) = (
                select array_agg(o.xid), array_agg(o.id) from open o where o.id < r.from_id)
        from raised r where t.ctid = r.ctid returning r.key, r.serial
    ), covered as (
        delete from trunkline.turn t where t.ctid = any(array(
            select v.ctid from raised r, lateral (
                select n.ctid from trunkline.turn n
                where n.queue_id = q.id and n.key = r.key and n.serial < 0
                for update skip locked) v))
    )
    insert into trunkline.turn (queue_id, key, serial)
    select q.id, m.key, 0 from moved m where m.serial = 0;
exception when unique_violation or lock_not_available or serialization_failure then
    null;  -- A later message will do it.
end $$;

-- To be called when messages have left their keys. A null key is passed over. Waits for nothing.
create or replace function trunkline._end_turns(q trunkline.queue, keys text[], ids bigint[])
returns void language plpgsql as $$
declare
    due record;
begin
    with left_by as materialized (
        select u.key collate "C", min(u.id) as lowest,
               min(u.id) filter (where trunkline._is_milestone(u.id)) as milestone
        from unnest(keys, ids) u (key, id) where u.key is not null group by 1
    ), freed as (
        -- This too locks a key until the commit, so a follower that leaves must not do it.
        delete from trunkline.turn t where t.ctid = any(array(
            select s.ctid from left_by l, lateral (
                select n.ctid, n.* from trunkline.turn n
                where n.queue_id = q.id and n.key = l.key and n.serial >= 0
                order by n.serial desc limit 1) n, lateral (
                select u.ctid from trunkline.turn u
                where u.ctid = n.ctid and n.serial = 0 and l.lowest <= n.last_id and (
                    select m.id from trunkline.message m
                    where m.queue_id = q.id and m.store = q.store and m.key = l.key
                      and m.id between n.first_id and n.last_id
                    order by m.id limit 1) is null
                for update skip locked) s
            where l.milestone is null
              -- A stricter transaction would fail on a row that upkeep has touched since it began.
              and current_setting('transaction_isolation') = 'read committed'))
    )
    select array_agg(l.key) as keys, array_agg(l.milestone) as ids into due
    from left_by l where l.milestone is not null;
    if due.keys is not null then
        perform trunkline._raise_key_floors(q, due.keys, due.ids);
    end if;
    perform trunkline._pass_turn(q, array_remove(keys, null));
end $$;

-- To be called when messages have come to their keys under old ids, and so may lie below a floor.
create or replace function trunkline._note_revivals(q trunkline.queue, places tid[]) returns void
language plpgsql as $$
begin
    insert into trunkline.turn as t (queue_id, key, serial, since, from_id)
    select q.id, m.key collate "C", -pg_current_xact_id()::text::bigint, statement_timestamp(),
           min(m.id)
    from trunkline.message m
    where m.store = q.store and m.ctid = any(places) and num_nonnulls(m.key) = 1 group by 2
    on conflict (queue_id, key, serial) do update set from_id = least(t.from_id, excluded.from_id);
end $$;

-- Looks at up to `batch` rows from before `cutoff`, and returns how many. Deletes the turns that
-- nobody holds and the revivals of empty keys, and puts the rest off.
create or replace function trunkline._forget_turns(batch integer, cutoff timestamptz) returns bigint
language plpgsql as $$
begin
    with seen as materialized (
        select t.ctid, t.queue_id, t.key, t.serial, not exists (
            select from trunkline.queue q
            where q.id = t.queue_id and case
                when t.serial < 0 then exists (select from trunkline._head(q, t.key))
                else exists (select from trunkline._key_holders(q, t.key, t.first_id, t.last_id)
                             offset 0) end
            offset 0) as idle
        from trunkline.turn t where t.ctid = any(array(
            select s.ctid from trunkline.turn s where s.since < cutoff
            order by s.since limit batch for update skip locked))
    ), forgotten as (
        delete from trunkline.turn t where t.ctid = any(array(
            select s.ctid from seen s where s.idle
            union all
            select a.ctid from seen s, lateral (
                select n.ctid from trunkline.turn n
                where n.queue_id = s.queue_id and n.key = s.key and n.serial = 0 offset 0) a
            where s.idle and s.serial > 0))
    ), put_off as (
        update trunkline.turn t set since = clock_timestamp() + interval '10 minutes'
        where t.ctid = any(array(select s.ctid from seen s where not s.idle))
    )
    select count(*) into batch from seen;
    return batch;
end $$;
