-- The partitions of trunkline.message. Store 0 is shared, store 1 is shared and unlogged, and each
-- later one belongs to a single queue.

-- Attaches a new, empty table to `parent` as the partition for one value. Unlike `partition of`,
-- attaching takes no lock that a sender or receiver would wait for.
create or replace function trunkline._add_partition(
    parent regclass, name text, value text, unlogged boolean, options text
) returns regclass language plpgsql as $$
declare
    added text := format('trunkline.%I', name);
begin
    execute format('create %s table %s (like %s including defaults) with (%s)',
                   case when unlogged then 'unlogged' end, added, parent, options);
    begin
        execute format('alter table %s alter body set compression lz4,
                        alter body_jsonb set compression lz4', added);
    exception when feature_not_supported then
        -- The other method, pglz, costs more time than writing the bytes does.
        execute format('alter table %s alter body set storage external,
                        alter body_jsonb set storage external', added);
    end;
    perform trunkline._close(added::regclass);
    execute format('alter table %s attach partition %s for values in (%L)', parent, added, value);
    return added::regclass;
end $$;

-- Creates a store if it is missing.
--
-- Under half of each page is filled, so that every row on it can take a lease as a HOT update.
-- Vacuum runs by the number of dead rows, not by their share of a large backlog, and never
-- truncates, which would lock out senders.
create or replace function trunkline._ensure_store(store integer) returns void
language plpgsql as $$
begin
    if to_regclass('trunkline.message_' || store) is null then
        perform trunkline._add_partition(
            'trunkline.message', 'message_' || store, store::text, store = 1,
            concat_ws(', ',
                'fillfactor = 45, vacuum_truncate = false, toast.vacuum_truncate = false',
                'autovacuum_vacuum_scale_factor = 0.01, autovacuum_analyze_scale_factor = 0.5',
                'autovacuum_vacuum_cost_limit = 2000, autovacuum_vacuum_insert_threshold = -1',
                'toast.autovacuum_vacuum_insert_threshold = -1',
                trunkline._thresholds(trunkline._usual_threshold(), false),
                trunkline._thresholds(trunkline._usual_threshold(), true)));
    end if;
end $$;

-- Returns the store for a new queue. A dropped queue's table is used again, because dropping a
-- partition would lock every queue. Holds a lock that other creators of tables wait for.
create or replace function trunkline._choose_store(storage text) returns smallint
language plpgsql as $$
declare
    chosen smallint := 1;
begin
    if storage = 'shared' then
        return 0;
    end if;
    lock table only trunkline.message in share update exclusive mode;
    if storage = 'dedicated' then
        select min(n) into chosen from generate_series(2, 101) n
        where n not in (select q.store from trunkline.queue q where q.store > 1);
        if chosen is null then
            perform trunkline._refuse('storage', 'dedicated for at most 100 queues', 'one more');
        end if;
    end if;
    perform trunkline._ensure_store(chosen);
    return chosen;
end $$;

create or replace function trunkline._storage(store smallint) returns text
language sql immutable as $$
    select case store when 0 then 'shared' when 1 then 'unlogged' else 'dedicated' end
$$;

-- Returns an unlogged queue's sequence. A send to such a queue does not wait for the WAL, so a crash
-- can set the sequence back. The same crash takes the queue's canary. If that is gone, this first
-- moves the sequence past any id that can have been given out.
create or replace function trunkline._unlogged_ids(q trunkline.queue) returns regclass
language plpgsql as $$
declare
    jumped bigint;
begin
    if not exists (select from trunkline.canary c where c.queue_id = q.id) then
        begin
            perform pg_advisory_xact_lock(hashtextextended('trunkline.ids', q.id));
            -- What WAL has not reached the disk covers far fewer.
            jumped := setval(q.ids, trunkline._next_id(q) - 1 + 10000000);
            raise sqlstate 'TL999';  -- to let go of the lock at once
        exception when sqlstate 'TL999' then
            insert into trunkline.canary values (q.id, jumped, false);
        end;
    end if;
    return q.ids;
end $$;

-- Returns the sequence to draw a queue's message ids from.
create or replace function trunkline._ids(q trunkline.queue) returns regclass
language sql as $$ select case when q.store = 1 then trunkline._unlogged_ids(q) else q.ids end $$;
