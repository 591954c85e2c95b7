-- Finding live messages by id, and removing them.

-- Returns the live message with this id, if there is one.
create or replace function trunkline._message(q trunkline.queue, wanted bigint)
returns setof trunkline.message language sql stable as $$
    select m.* from (values (0::smallint), (1::smallint)) t (timed), lateral (
        select * from trunkline.message m
        where m.queue_id = q.id and m.timed = t.timed and m.store = q.store and m.id = wanted
        offset 0) m
    limit 1
$$;

-- Locks the messages that these receipts are current for, in id order, and returns where each is,
-- or null, in input order. With no receipts, the ids alone count. Waits for a transaction that
-- holds one of the rows. Every call that waits for messages locks them in this order, so two single
-- calls cannot deadlock.
--
-- A message that leaves the express lane meanwhile is locked by the first pass, and found by the
-- second. Each id is its own index probe: before PostgreSQL 17, a plan made on an empty table may
-- apply `id = any(ids)` as a filter over the whole queue.
create or replace function trunkline._lock(q trunkline.queue, ids bigint[], receipts bigint[])
returns tid[] language plpgsql as $$
declare
    places tid[];
begin
    if array_dims(ids) = '[1:1]' then  -- Starting the sorts and aggregate costs more than this.
        for searched in 0..1 loop
            select array[m.ctid] into places from trunkline.message m
            where m.queue_id = q.id and m.timed = searched::smallint and m.store = q.store
              and m.id = ids[1]
              and (receipts is null or (m.receipt = any(receipts) and m.leased_until is not null))
            for update;
            exit when found;
        end loop;
        return coalesce(places, array[null::tid]);
    end if;
    for pass in 1..2 loop
        -- Each `offset 0` keeps the planner from putting the last sort before the locks.
        select array_agg(l.place order by l.n) into places from (
            select w.n, coalesce(w.place, (
                select m.ctid from trunkline.message m
                where pass = 1 and m.queue_id = q.id and m.timed = 0 and m.store = q.store
                  and m.id = w.id and (receipts is null or m.receipt = w.receipt)
                for update), (
                select m.ctid from trunkline.message m
                where m.queue_id = q.id and m.timed = 1 and m.store = q.store and m.id = w.id
                  and (receipts is null or (m.receipt = w.receipt and m.leased_until is not null))
                for update)) as place
            from (select * from unnest(ids, receipts, places)
                      with ordinality u (id, receipt, place, n)
                  order by u.id offset 0) w
            offset 0) l;
        exit when coalesce(num_nulls(variadic places), 0) = 0;
    end loop;
    return places;
end $$;

-- Deletes locked messages, or moves them to the archive, and returns their ids. Frees what they held:
-- their keys, dedupe keys and share of a limit.
--
-- Serializable transactions that read the keys' indexes would fail each other. So unless they must
-- be `passing_turns` at once, they leave the keys to the next receiver.
create or replace function trunkline._remove(
    q trunkline.queue, places tid[], archiving boolean, passing_turns boolean default false
) returns bigint[] language plpgsql as $$
declare
    ids bigint[];
    keys text[];
    dedupes text[];
begin
    if coalesce(num_nonnulls(variadic places), 0) = 0 then
        return '{}';
    elsif archiving then
        perform trunkline._archive(q, places);
    end if;
    with gone as (
        delete from trunkline.message m where m.store = q.store and m.ctid = any(places)
        returning m.id, m.key, m.dedupe
    )
    select coalesce(array_agg(g.id), '{}'), case when count(g.key) > 0 then array_agg(g.key) end,
           case when count(g.dedupe) > 0 then array_agg(g.dedupe) end
    into ids, keys, dedupes from (select * from gone order by id) g;

    if dedupes is not null then
        perform trunkline._free_dedupes(q, ids, dedupes);
    end if;
    if keys is not null and (passing_turns or not trunkline._is_serializable()) then
        perform trunkline._leave_keys(q, keys, ids);
    elsif keys is not null or q.max_leased is not null then
        perform trunkline._request_recheck(q, array_remove(keys, null)), trunkline._wake(q);
    end if;
    return ids;
end $$;

-- Returns whether ids lie so close that one pass over the index is cheaper than a probe for each. A
-- batch usually comes back as it went out.
create or replace function trunkline._are_dense(ids bigint[]) returns boolean
language sql immutable as $$
    select ids[array_upper(ids, 1)]::float8 - ids[array_lower(ids, 1)]
        between 1 and 4 * cardinality(ids) + 64
$$;

-- As _lock, but returns them in no order. Dense ids that are all express, or all timed, are locked
-- in one pass over the index.
create or replace function trunkline._lock_any(q trunkline.queue, ids bigint[], receipts bigint[])
returns tid[] language plpgsql as $$
declare
    low bigint := ids[array_lower(ids, 1)];
    high bigint := ids[array_upper(ids, 1)];
    places tid[];
begin
    if trunkline._are_dense(ids) and low <= all(ids) and high >= all(ids) then
        for searched in 0..1 loop
            places := array(
                select m.ctid from trunkline.message m
                where m.queue_id = q.id and m.timed = searched::smallint and m.store = q.store
                  and m.id between low and high
                  and (m.id, case when receipts is null then 0
                                  when m.leased_until is not null then m.receipt else -1 end) in (
                      select u.id, coalesce(u.receipt, 0)
                      from unnest(ids, receipts) u (id, receipt)) is true
                  and not exists (
                      select from trunkline.message n
                      where n.queue_id = q.id and n.timed = (1 - searched)::smallint
                        and n.store = q.store and n.id between low and high
                        and n.id in (select unnest(ids)) is true)
                order by m.id for update);
            if cardinality(places) = cardinality(ids) then
                return places;
            end if;
            exit when places <> '{}';
        end loop;
    end if;
    return trunkline._lock(q, ids, receipts);
end $$;

-- Removes messages by id, and returns the ids of those that it did. With receipts, only those that
-- they are current for.
create or replace function trunkline._remove_ids(
    q trunkline.queue, ids bigint[], receipts bigint[], archiving boolean
) returns bigint[] language plpgsql as $$
declare
    low bigint := ids[1];
    removed bigint[];
begin
    -- Express messages hold nothing that needs freeing, and so need no lock first. That saves about
    -- 60 µs on a batch of ten. Deleting them first keeps to id order only if the ids are sorted and
    -- none is timed.
    if trunkline._are_dense(ids) and not archiving and q.max_leased is null then
        with gone as (
            delete from trunkline.message m
            where m.queue_id = q.id and m.timed = 0 and m.store = q.store
              and m.id between low and ids[cardinality(ids)]
              and case when ids[m.id - low + 1] = m.id  -- They are mostly consecutive.
                  then receipts is null or receipts[m.id - low + 1] = m.receipt
                  else ids[width_bucket(m.id, ids)] = m.id
                       and (receipts is null or receipts[width_bucket(m.id, ids)] = m.receipt) end
              and (select ids = array(select unnest(ids) order by 1) and not exists (
                  select from trunkline.message n
                  where n.queue_id = q.id and n.timed = 1 and n.store = q.store
                    and n.id between low and ids[cardinality(ids)]
                    and ids[width_bucket(n.id, ids)] = n.id))
            returning m.id
        )
        select array_agg(g.id) into removed from gone g;
    end if;
    if cardinality(removed) = cardinality(ids) then
        return removed;
    elsif removed is null then
        return trunkline._remove(q, trunkline._lock_any(q, ids, receipts), archiving);
    end if;
    select array_agg(u.id), case when receipts is not null then array_agg(u.receipt) end
    into ids, receipts
    from unnest(ids, receipts) u (id, receipt) where u.id not in (select unnest(removed));
    removed := removed || trunkline._remove(q, trunkline._lock(q, ids, receipts), false);
    return array(select unnest(removed) order by 1);
end $$;

-- Removes one express message, with a receipt only if that is current. Returns whether it did.
create or replace function trunkline._remove_express(q trunkline.queue, wanted bigint, given bigint)
returns boolean language plpgsql as $$
begin
    delete from trunkline.message m
    where m.queue_id = q.id and m.timed = 0 and m.store = q.store and m.id = wanted
      and (given is null or m.receipt = given) and q.max_leased is null;
    return found;
end $$;

-- As _remove_ids for one message. Returns whether it removed it.
create or replace function trunkline._remove_one(
    q trunkline.queue, wanted bigint, given bigint, archiving boolean
) returns boolean language sql as $$
    select case when archiving is not true and not q.grouped
                     and trunkline._remove_express(q, wanted, given) then true
                else trunkline._remove(q, trunkline._lock(
                    q, array[wanted], case when given is not null then array[given] end), archiving
                ) <> '{}' end
$$;

-- Removes messages by id, leased or not, and returns the ids of those that were live. A holder's
-- receipt goes stale. Waits for a transaction that holds one of the rows.
create or replace function trunkline.cancel_batch(
    queue text, ids bigint[], archive boolean default false,
    caller trunkline.caller default trunkline._caller()
) returns setof bigint language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    perform trunkline._length('ids', ids);
    return query select unnest(trunkline._cancel(q, ids, archive));
end $$;

create or replace function trunkline.cancel(
    queue text, id bigint, archive boolean default false,
    caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    if id is null then
        perform trunkline._one('id', id);
    end if;
    return trunkline._cancel(q, array[id], archive) <> '{}';
end $$;

-- Removes every live message, leased or not, and returns how many. Dead letters and the archive
-- stay. Waits for open transactions that hold one of the messages; no sender waits for it.
create or replace function trunkline.purge(
    queue text, caller trunkline.caller default trunkline._caller()
) returns bigint language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
    ids bigint[];
    purged bigint := 0;
begin
    q.dedupe_window := '0';
    -- The keys' watermarks can rise no further than this one, and must keep up with the batches.
    perform trunkline._raise_watermark(q, trunkline._watermark(q));
    for ids in
        select array_agg(l.id) from (
            select m.id, (row_number() over (order by m.id) - 1) / 10000 as batch
            from trunkline.message m where m.queue_id = q.id and m.store = q.store) l
        group by l.batch order by l.batch
    loop
        purged := purged + cardinality(trunkline._remove_ids(q, ids, null, false));
    end loop;
    if purged > 0 then  -- Finding out whether one was leased would mean locking each one first.
        perform trunkline._notify_cancel(q, 0, 9223372036854775807);
        -- The next receive would otherwise step over every row that was removed.
        perform trunkline._raise_watermark(q, trunkline._watermark(q));
    end if;
    return purged;
end $$;
