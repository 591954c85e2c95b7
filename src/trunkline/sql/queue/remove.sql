-- Finding live messages by id, and removing them.

-- Returns the live message with this id, if there is one.
create or replace function trunkline._message(q trunkline.queue, wanted bigint)
returns setof trunkline.message language sql stable as $$
    select m.* from (values (0::smallint), (1::smallint)) t (track), lateral (
        select * from trunkline.message m
        where m.queue_id = q.id and m.track = t.track and m.store = q.store and m.id = wanted
        offset 0) m
    limit 1
$$;

-- Locks the messages that these receipts are current for, in id order, and returns where each is,
-- or null, in input order. With no receipts, the ids alone count. Waits for a transaction that
-- holds one of the rows.
--
-- The tracks are searched in separate statements, so a message that changes track meanwhile is
-- found by the second. Each id is its own index probe: before PostgreSQL 17, a plan made on an
-- empty table may apply `id = any(ids)` as a filter over the whole queue.
create or replace function trunkline._lock(q trunkline.queue, ids bigint[], receipts bigint[])
returns tid[] language plpgsql as $$
declare
    places tid[];
begin
    for searched in 0..1 loop
        if array_dims(ids) = '[1:1]' then  -- Starting the sort and aggregate costs more than this.
            select array[m.ctid] into places from trunkline.message m
            where m.queue_id = q.id and m.track = searched::smallint and m.store = q.store
              and m.id = ids[1]
              and (receipts is null or (m.receipt = any(receipts) and m.leased_until is not null))
            for update;
            exit when found;
            places := '{null}';
            continue;
        end if;
        select array_agg(coalesce(w.place, (
            select m.ctid from trunkline.message m
            where m.queue_id = q.id and m.track = searched::smallint and m.store = q.store
              and m.id = w.id
              and (receipts is null or (m.receipt = w.receipt and m.leased_until is not null))
            for update)) order by w.n)
        into places
        from (select * from unnest(ids, receipts, places) with ordinality u (id, receipt, place, n)
              order by u.id) w;
        exit when coalesce(num_nulls(variadic places), 0) = 0;
    end loop;
    return places;
end $$;

-- Frees what messages held when they left the queue: their keys, dedupe keys and share of a limit.
create or replace function trunkline._after_leaving(
    q trunkline.queue, ids bigint[], keys text[], dedupes text[]
) returns void language plpgsql as $$
begin
    if num_nonnulls(variadic dedupes) > 0 then
        perform trunkline._free_dedupes(q, ids, dedupes);
    end if;
    if keys is not null then
        perform trunkline._end_turns(q, keys, ids);
    elsif q.max_leased is not null then
        perform trunkline._wake(q);
    end if;
end $$;

-- Deletes locked messages, or moves them to the archive, and returns their ids.
create or replace function trunkline._remove(q trunkline.queue, places tid[], archiving boolean)
returns bigint[] language plpgsql as $$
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
    if num_nonnulls(keys, dedupes, q.max_leased) > 0 then
        perform trunkline._after_leaving(q, ids, keys, dedupes);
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

-- As _lock, in no order and quicker for dense ids.
create or replace function trunkline._lock_any(q trunkline.queue, ids bigint[], receipts bigint[])
returns tid[] language plpgsql as $$
declare
    places tid[] := '{}';
begin
    if trunkline._are_dense(ids) then
        for searched in 0..1 loop
            places := places || array(
                select m.ctid from trunkline.message m
                where m.queue_id = q.id and m.track = searched::smallint and m.store = q.store
                  and m.id between ids[array_lower(ids, 1)] and ids[array_upper(ids, 1)]
                  and (m.id, case when receipts is null then 0
                                  when m.leased_until is not null then m.receipt else -1 end) in (
                      select u.id, coalesce(u.receipt, 0)
                      from unnest(ids, receipts) u (id, receipt)) is true
                order by m.id for update);
            if cardinality(places) = cardinality(ids) then
                return places;
            end if;
        end loop;
        if ids[array_lower(ids, 1)] <= all(ids) and ids[array_upper(ids, 1)] >= all(ids) then
            return places;
        end if;
    end if;
    return trunkline._lock(q, ids, receipts);
end $$;

-- Removes messages by id, and returns the ids of those that it did. With receipts, only those that
-- they are current for.
create or replace function trunkline._remove_ids(
    q trunkline.queue, ids bigint[], receipts bigint[], archiving boolean
) returns bigint[] language plpgsql as $$
declare
    low bigint := ids[array_lower(ids, 1)];
    removed bigint[];
begin
    -- Express messages hold nothing that needs freeing, and so need no lock first. Where their ids
    -- are consecutive, each is found in the input by its position.
    if trunkline._are_dense(ids) and not archiving and q.max_leased is null then
        with gone as (
            delete from trunkline.message m
            where m.queue_id = q.id and m.track = 0 and m.store = q.store
              and m.id between low and ids[array_upper(ids, 1)]
              and ids[m.id - low + 1] = m.id
              and (receipts is null or receipts[m.id - low + 1] = m.receipt)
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
    removed := removed || trunkline._remove(q, trunkline._lock_any(q, ids, receipts), false);
    return array(select unnest(removed) order by 1);
end $$;

-- Removes one express message, with a receipt only if that is current. Returns whether it did.
create or replace function trunkline._remove_express(q trunkline.queue, wanted bigint, given bigint)
returns boolean language plpgsql as $$
begin
    delete from trunkline.message m
    where m.queue_id = q.id and m.track = 0 and m.store = q.store and m.id = wanted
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
                    q, array[wanted], nullif(array[given], '{null}')), archiving) <> '{}' end
$$;

-- Removes messages by id, leased or not, and returns the ids of those that were live. A holder's
-- receipt goes stale. Waits for a transaction that holds one of the rows.
create or replace function trunkline.cancel_batch(
    queue text, ids bigint[], archive boolean default false
) returns setof bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
begin
    perform trunkline._length('ids', ids);
    return query select unnest(trunkline._remove_ids(q, ids, null, archive));
end $$;

create or replace function trunkline.cancel(queue text, id bigint, archive boolean default false)
returns boolean language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
begin
    if id is null then
        perform trunkline._one('id', id);
    end if;
    return trunkline._remove_one(q, id, null, archive);
end $$;
