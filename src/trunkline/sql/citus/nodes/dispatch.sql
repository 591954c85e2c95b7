-- The functions that every node has. Citus gives them to a node that joins later, too.

-- Returns a serial that grows with the clock, and so still does after its shard has moved.
create or replace function trunkline._serial() returns bigint
language plpgsql as $$
begin
    return (date_part('epoch', "clock_timestamp"()) * 1e6)::bigint * 1024
        + nextval('trunkline.node_serial') % 1024;
end $$;

-- Runs statements on this node alone.
create or replace function trunkline._run_here(script text) returns boolean
language plpgsql set citus.enable_ddl_propagation = off set check_function_bodies = off
set client_min_messages = warning set search_path = pg_catalog, pg_temp as $$
begin
    execute script;
    return true;
end $$;

-- Runs one of a shard's functions, or with no `entry` the script in `arguments`. Returns null if the
-- shard has moved here, and this node lacks its functions or the queue's sequence. `place` is that
-- of the row in trunkline.call which brought the call. Finding it by its key would make SERIALIZABLE
-- callers conflict.
create or replace function trunkline._dispatch(
    part integer, place tid, shard bigint, code text, entry text, context text[],
    arguments text[]
) returns text[] language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    ids regclass;
    result text[];
begin
    for looks in 1..2 loop
        ids := case when to_regclass(code || '.queue') is not null
                    then to_regclass('trunkline.ids_' || part || '_' || shard) end;
        exit when ids is not null;
        -- A transaction learns of new relations only when it takes a lock, as this does.
        perform pg_relation_size('pg_catalog.pg_am');
    end loop;
    if entry is not null and ids is not null then
        -- A snapshot that is older than the sequence may show the shard half copied.
        if place is not null and current_setting('transaction_isolation') <> 'read committed' then
            if not exists (select from pg_class c where c.oid = ids) then
                raise serialization_failure
                    using message = 'the queue''s shard has moved since this transaction began';
            end if;
        end if;
        execute format('select %I.%I($1, $2, $3, $4)', code, entry)
        into result using part, place, context, arguments;
        return result;
    elsif place is not null then
        execute format('delete from trunkline.call_%s where ctid = $1', shard) using place;
    end if;
    return case when entry is null and trunkline._run_here(arguments[1]) then '{}'::text[] end;
end $$;

-- Citus takes nothing but an immutable function in RETURNING. Its first arguments are columns, so
-- it is still run exactly once, beside the row.
--
-- Citus passes an insert that waited for a split on to the new shard, while `shard` and `code` still
-- name the old one. Its tables linger, and what is written to them is lost.
create or replace function trunkline._on_shard(
    part integer, place tid, arrived_in oid, shard bigint, code text, entry text, context text[],
    arguments text[]
) returns text[] language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
    if arrived_in is distinct from to_regclass('trunkline.call_' || shard)::oid then
        raise serialization_failure using message = 'the queue''s shard was split during this call';
    end if;
    return trunkline._dispatch(part, place, shard, code, entry, context, arguments);
end $$;
