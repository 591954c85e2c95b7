-- pg_partman, which knows its tables by name.

create function pg_temp.part_config() returns regclass
language sql stable as $$
    select c.oid from pg_extension e join pg_class c on c.relnamespace = e.extnamespace
    where e.extname = 'pg_partman' and c.relname = 'part_config'
$$;

-- Returns the partitioned tables, each with the name under which pg_partman knows it.
create function pg_temp.partitioned_tables(schema text)
returns table (name text, is_archive boolean, parent_table text) language sql stable as $$
    select t.name, t.is_archive, 'pgmq.' || c.relname
    from pg_temp.old_tables(schema) t join pg_class c on c.oid = t.relation
    where c.relkind = 'p' and pg_temp.part_config() is not null
$$;

-- Returns the archives from which pg_partman drops messages.
create function pg_temp.old_retentions(schema text) returns table (name text, retention text)
language plpgsql stable as $$
begin
    if exists (select from pg_temp.partitioned_tables(schema)) then
        return query execute format(
            'select t.name, c.retention from pg_temp.partitioned_tables($1) t join %s c using (parent_table)
             where t.is_archive and c.retention is not null and not c.retention_keep_table',
            pg_temp.part_config()) using schema;
    end if;
end $$;

-- Takes over the retentions, and has pg_partman forget the names that now belong to views.
create function pg_temp.relieve_partman() returns void
language plpgsql as $$
begin
    perform pgmq._retain(r.name, r.retention) from pg_temp.old_retentions('pgmq_old') r;
    if exists (select from pg_temp.partitioned_tables('pgmq_old')) then
        execute format('delete from %s c using pg_temp.partitioned_tables($1) t
                        where c.parent_table = t.parent_table', pg_temp.part_config()) using 'pgmq_old';
    end if;
end $$;
