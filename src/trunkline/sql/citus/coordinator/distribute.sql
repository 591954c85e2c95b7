-- Distributing the tables that the manifest names.

-- Returns the distributed tables, by their names in the schema, with trunkline.home first.
create or replace function trunkline._sharded() returns table (name text, column_name text)
language sql stable as $$
    select split_part(t.name, '.', 2), t.shard_by from trunkline._table_manifest() t
    where t.shard_by is not null order by t.name <> 'trunkline.home', t.name collate "C"
$$;

-- Distributes each table that is not yet, with the rows that it has. Locks those until commit.
create or replace function trunkline._distribute() returns void
language plpgsql as $$
declare
    t record;
    command text;
    crowded text;
begin
    perform trunkline._ensure_store(1);
    for t in
        select ('trunkline.' || s.name)::regclass as id, s.* from trunkline._sharded() s
        where not exists (select from pg_dist_partition p
                          where p.logicalrelid = ('trunkline.' || s.name)::regclass)
    loop
        execute format('lock table trunkline.queue, %s in access exclusive mode', t.id);
        for command in
            -- Citus can move neither an unlogged shard under load, nor a shard's sequence.
            select format('alter table %s set logged', p.relid) from pg_partition_tree(t.id) p
            join pg_class c on c.oid = p.relid where c.relpersistence = 'u'
            union all
            select format('alter table %1$s alter %2$I drop identity,
                           alter %2$I set default trunkline._serial()', t.id, a.attname)
            from pg_attribute a where a.attrelid = t.id and a.attidentity <> ''
        loop
            execute command;
        end loop;
        if t.name = 'home' then
            -- Citus colocates new tables with any that have as many shards, and then refuses a
            -- transaction in which two roles, such as a caller and the owner, write to both.
            perform create_distributed_table(t.id, t.column_name, colocate_with => 'none',
                shard_count => current_setting('citus.shard_count')::integer + 1);
        else
            perform create_distributed_table(t.id, t.column_name, colocate_with => 'trunkline.home');
        end if;
        perform truncate_local_data_after_distributing_table(t.id);
    end loop;
    -- Only after a restore. A shard finds a part by its queue's name, and so can hold just one.
    select q.name into crowded from trunkline.part p join trunkline.queue q on q.id = p.queue_id
    group by q.name, trunkline._shard(p.id) having count(*) > 1;
    if found then
        raise exception using errcode = 'TL006', message = format(
            'Two parts of the spread queue %s would share a shard. Set citus.shard_count as it was '
            'where the dump was taken, or higher if shards had been split.', to_json(crowded));
    end if;
    perform citus_add_local_table_to_metadata('trunkline.two_phase') where not exists (
        select from pg_dist_partition p where p.logicalrelid = 'trunkline.two_phase'::regclass);
end $$;

-- Gives trunkline.home the columns that an upgrade has added to trunkline.queue. _publish_code
-- copies their values.
create or replace function trunkline._widen_homes() returns void
language plpgsql as $$
declare
    additions text;
begin
    select string_agg(concat(
               format('add %I %s', a.attname, format_type(a.atttypid, a.atttypmod)),
               ' collate ' || nullif(a.attcollation, t.typcollation)::regcollation,
               ' default ' || pg_get_expr(d.adbin, d.adrelid),
               case when a.attnotnull then ' not null' end), ', ' order by a.attnum)
    into additions
    from pg_attribute a join pg_type t on t.oid = a.atttypid
    left join pg_attrdef d on (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
    where a.attrelid = 'trunkline.queue'::regclass and a.attnum > 0 and not a.attisdropped
      and a.attname not in (
          select h.attname from pg_attribute h where h.attrelid = 'trunkline.home'::regclass);
    if additions is not null then
        execute 'alter table trunkline.home ' || additions;
    end if;
end $$;

-- Repairs what a crash did to the unlogged queues, since the shards never look at a canary. Waits for
-- every open transaction that has used a queue.
create or replace function trunkline._catch_up_after_crash() returns void
language plpgsql as $$
begin
    lock table trunkline.queue in access exclusive mode;
    perform trunkline._ids(q) from trunkline.queue q;
    perform trunkline._free_lost_dedupes(2147483647);
end $$;
