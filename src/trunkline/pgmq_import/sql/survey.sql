-- Reading a PGMQ installation. Like all the import's functions these are temporary, so a dry run
-- leaves nothing behind. `schema` is pgmq until the switch renames it to pgmq_old.

create function pg_temp.has_function(schema text, name text) returns boolean
language sql stable as $$
    select exists (select from pg_proc p join pg_namespace n on n.oid = p.pronamespace
                   where n.nspname = schema and p.proname = name)
$$;

create function pg_temp.relation(schema text, name text) returns regclass
language sql stable as $$ select to_regclass(format('%I.%I', schema, name::name)) $$;

create function pg_temp.columns(relation regclass) returns text[]
language sql stable as $$
    select array(select a.attname::text from pg_attribute a
                 where a.attrelid = relation and a.attnum > 0 and not a.attisdropped order by a.attnum)
$$;

-- Returns a table and all its partitions, parents first. Takes no lock.
create function pg_temp.tree(relation regclass) returns setof regclass
language sql stable rows 2 as $$
    with recursive t (id) as (
        select relation::oid union all select i.inhrelid from t join pg_inherits i on i.inhparent = t.id)
    select t.id from t
$$;

-- Returns the queues that PGMQ lists, or one of them. `live` or `archive` is null if that table is gone.
create function pg_temp.old_queues(schema text, only_name text default null)
returns table (
    name text, partitioned boolean, unlogged boolean, created_at timestamptz, live regclass,
    archive regclass
) language plpgsql stable as $$
begin
    return query execute format($sql$
        select m.queue_name::text, m.is_partitioned, c.relpersistence = 'u', m.created_at,
               c.oid::regclass, pg_temp.relation($1, lower('a_' || m.queue_name))
        from %I.meta m
        left join pg_class c on c.oid = pg_temp.relation($1, lower('q_' || m.queue_name))
        where $2 is null or m.queue_name = $2
    $sql$, schema) using schema, only_name;
end $$;

-- Returns the tables whose rows are to be copied.
create function pg_temp.old_tables(schema text)
returns table (name text, is_archive boolean, relation regclass) language sql stable as $$
    select q.name, t.* from pg_temp.old_queues(schema) q,
         lateral (values (false, q.live), (true, q.archive)) t (is_archive, relation)
    where q.live is not null and t.relation is not null
$$;

create function pg_temp.settings_tables(schema text) returns setof regclass
language sql stable as $$
    select r from unnest('{meta,topic_bindings,notify_insert_throttle}'::text[]) name,
         pg_temp.relation(schema, name) r
    where r is not null
$$;

create function pg_temp.own_tables(schema text) returns setof regclass
language sql stable as $$
    select pg_temp.tree(t.relation) from pg_temp.old_tables(schema) t
    union select pg_temp.settings_tables(schema)
$$;

-- Returns PGMQ's own tables, types and functions. Whatever else is in its schema is the user's.
create function pg_temp.own_objects(schema text) returns table (classid oid, objid oid)
language sql stable as $$
    select 'pg_class'::regclass, t from pg_temp.own_tables(schema) t
    union all
    select 'pg_type'::regclass, unnest(array[t.oid, t.typarray]) from pg_type t
    where t.typrelid in (
        select pg_temp.own_tables(schema) union all
        select pg_temp.relation(schema, unnest('{message_record,queue_record,metrics_result}'::text[])))
    union all
    select 'pg_proc'::regclass, p.oid from pg_proc p
    where p.pronamespace = to_regnamespace(schema) and p.proname = any('{
        _belongs_to_pgmq, _create_fifo_index_if_not_exists, _ensure_pg_partman_installed,
        _extension_exists, _get_partition_col, _get_pg_partman_major_version,
        _get_pg_partman_schema, _send_batch, _validate_batch_params, acquire_queue_lock, archive,
        bind_topic, convert_archive_partitioned, create, create_fifo_index, create_fifo_indexes_all,
        create_non_partitioned, create_partitioned, create_unlogged, delete, detach_archive,
        disable_notify_insert, drop_queue, enable_notify_insert, format_table_name,
        list_notify_insert_throttles, list_queues, list_topic_bindings, metrics, metrics_all,
        notify_queue_listeners, pop, purge_queue, read, read_grouped, read_grouped_head,
        read_grouped_head_with_poll, read_grouped_rr, read_grouped_rr_with_poll,
        read_grouped_with_poll, read_with_poll, send, send_batch, send_batch_topic, send_topic,
        set_vt, test_routing, unbind_topic, update_notify_insert, validate_queue_name,
        validate_routing_key, validate_topic_pattern}')
$$;

-- Returns what the user has put in PGMQ's schema, but for sequences that go with a table.
create function pg_temp.guests(schema text) returns table (classid oid, objid oid)
language sql stable as $$
    select d.classid, d.objid from pg_depend d
    where d.refclassid = 'pg_namespace'::regclass and d.refobjid = to_regnamespace(schema)
      and d.deptype = 'n' and d.classid <> 'pg_extension'::regclass
      and not exists (select from pg_depend o join pg_sequence s on s.seqrelid = o.objid
                      where (o.classid, o.objid) = (d.classid, d.objid) and o.deptype in ('a', 'i'))
    except select * from pg_temp.own_objects(schema)
$$;

-- Returns the user's objects that are bound to one of PGMQ's, and so would not follow its name to
-- the facade. `view` is set for a plain view.
create function pg_temp.dependents()
returns table (description text, view regclass, refclassid oid, refobjid oid)
language sql stable as $$
    with own as materialized (select * from pg_temp.own_objects('pgmq')),
    parts as materialized (
        select * from own
        union select d.classid, d.objid from pg_depend d
        join own o on (o.classid, o.objid) = (d.refclassid, d.refobjid) where d.deptype in ('a', 'i'))
    select distinct
           coalesce(pg_describe_object('pg_class'::regclass, r.ev_class, 0),
                    pg_describe_object(d.classid, d.objid, d.objsubid)),
           (select c.oid from pg_class c where c.oid = r.ev_class and c.relkind = 'v'),
           d.refclassid, d.refobjid
    from pg_depend d join own o on (o.classid, o.objid) = (d.refclassid, d.refobjid)
    left join pg_rewrite r on d.classid = 'pg_rewrite'::regclass and r.oid = d.objid and r.rulename = '_RETURN'
    where d.deptype = 'n' and (d.classid, d.objid) not in (select * from parts)
$$;

-- Returns the names of the engine's queues, but for those that an import is filling.
create function pg_temp.native_queues() returns setof text
language plpgsql stable as $$
begin
    if pg_temp.relation('trunkline_import', 'source') is not null then
        return query select q.name from trunkline.queue q
                     where q.id not in (select s.queue_id from trunkline_import.source s);
    elsif pg_temp.relation('trunkline', 'queue') is not null then
        return query select q.name from trunkline.queue q;
    end if;
end $$;

-- Returns what the import must own, with each owner.
create function pg_temp.owners() returns table (description text, owner oid)
language sql stable as $$
    select 'schema ' || n.nspname, n.nspowner from pg_namespace n
    where n.nspname in ('pgmq', 'trunkline', 'trunkline_import')
    union all
    select 'extension pgmq', e.extowner from pg_extension e where e.extname = 'pgmq'
    union all
    select 'function ' || p.oid::regprocedure, p.proowner from pg_proc p
    where p.pronamespace = to_regnamespace('pgmq')
    union all
    select pg_describe_object(c.tableoid, c.oid, 0), c.relowner from pg_class c
    where (c.relnamespace = to_regnamespace('pgmq') and c.relkind <> 'i')
       or c.oid in (select d.view from pg_temp.dependents() d)
$$;

-- Becomes the owner of schema pgmq if that role can do the whole import. So an administrator's run
-- leaves the queues with the role that had them.
create function pg_temp.act_as_owner() returns void
language sql as $$
    select set_config('role', pg_get_userbyid(n.nspowner), false) from pg_namespace n
    where n.nspname = 'pgmq' and pg_has_role(n.nspowner, 'usage')
      and has_database_privilege(n.nspowner, current_database(), 'create')
      and has_database_privilege(n.nspowner, current_database(), 'temporary')
      and not exists (select from pg_temp.owners() o where not pg_has_role(n.nspowner, o.owner, 'usage'))
$$;

create function pg_temp.old_bindings(schema text)
returns table (name text, pattern text, bound_at timestamptz) language plpgsql stable as $$
begin
    if pg_temp.relation(schema, 'topic_bindings') is not null then
        return query execute format('select queue_name, pattern, bound_at from %I.topic_bindings', schema);
    end if;
end $$;

-- Returns a queue's throttle in milliseconds, or null if it does not notify. The trigger decides,
-- because early versions have no table of throttles, and a crash empties it.
create function pg_temp.old_throttle(schema text, name text, live regclass) returns integer
language plpgsql stable as $$
declare
    throttle integer;
begin
    if pg_temp.relation(schema, 'notify_insert_throttle') is not null then
        execute format('select throttle_interval_ms from %I.notify_insert_throttle where queue_name = $1', schema)
        into throttle using name;
    end if;
    return (select coalesce(throttle, 0) from pg_trigger t
            where t.tgrelid = live and t.tgname = 'trigger_notify_queue_insert_listeners');
end $$;

create function pg_temp.count_rows(relation regclass, out total bigint)
language plpgsql stable as $$
begin
    total := 0;
    if relation is not null then
        execute format('select count(*) from %s', relation) into total;
    end if;
end $$;

-- Returns the queues as a report lists them.
create function pg_temp.summary(schema text)
returns table (
    name text, messages bigint, archived bigint, bindings bigint, unlogged boolean,
    partitioned boolean, notifies boolean
) language sql stable as $$
    select q.name, pg_temp.count_rows(q.live), pg_temp.count_rows(q.archive),
           (select count(*) from pg_temp.old_bindings(schema) b where b.name = q.name),
           q.unlogged, q.partitioned, pg_temp.old_throttle(schema, q.name, q.live) is not null
    from pg_temp.old_queues(schema) q where q.live is not null order by q.name collate "C"
$$;
