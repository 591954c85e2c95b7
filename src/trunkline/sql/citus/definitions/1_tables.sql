-- The tables that Citus adds, and the distribution of the engine's.

if to_regclass('trunkline.home') is null then
    -- A copy of each queue's row, in the shard that holds its messages. `id` is that of the part.
    create table trunkline.home (like trunkline.queue including defaults, primary key (id));
    create index home_name on trunkline.home (name);

    -- A call that writes is an insert here, so that Citus treats it as a write: it waits for a
    -- shard that is moving, and joins two-phase commit. The call deletes its own row.
    create table trunkline.call (queue_id integer, ticket bigint, primary key (queue_id, ticket))
    with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000,
          vacuum_truncate = false);

    -- The parts of the queues that are spread. To its shard, each is a queue with that id. Any other
    -- queue is its own only part.
    create table trunkline.part (
        queue_id integer not null,
        position integer not null,  -- from 0: the remainder of its ids, divided by the parts
        id integer not null unique,
        primary key (queue_id, position)
    );

    -- The functions for a shard, the stamp that ends the name of their schema, and the one before.
    create table trunkline.shard_code (
        stamp text primary key, last_stamp text, script text not null
    );

    -- Always empty. See _before_commit.
    create table trunkline.two_phase (never boolean primary key);

    -- Before Citus copies what default privileges gave to the nodes.
    perform trunkline._close(t)
    from unnest('{trunkline.home,trunkline.call,trunkline.two_phase}'::text[]::regclass[]) t;
end if;

-- Returns the tables that are distributed. Those that refer to a queue's row stay beside it.
create or replace function trunkline._sharded() returns table (name text, column_name text)
language sql stable as $$
    select c.relname::text, a.attname::text from pg_class c join pg_attribute a on a.attrelid = c.oid
    where c.relnamespace = 'trunkline'::regnamespace and c.relkind in ('r', 'p')
      and not c.relispartition and c.relname <> 'part' and c.relname !~ '_\d+$'
      and a.attname = case when c.relname = 'home' then 'id' else 'queue_id' end
      and not exists (select from pg_constraint k where k.conrelid = c.oid and k.contype = 'f')
    order by c.relname <> 'home', c.relname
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
        if t.name = 'message' then
            delete from trunkline.message m where m.queue_id < 0;  -- the unlogged queues' witnesses
        end if;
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
