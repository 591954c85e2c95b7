-- What an import keeps in the database until its switch: a paused queue for each of PGMQ's, and a
-- trigger on each old table that notes the ids that change. PGMQ's tables remain the truth.

create function pg_temp.create_state() returns void
language plpgsql as $$
begin
    if pg_temp.relation('trunkline_import', 'source') is not null then
        return;
    end if;
    create schema trunkline_import;

    create table trunkline_import.source (
        id integer generated always as identity primary key,
        name text not null,
        is_archive boolean not null,
        relation regclass not null,
        queue_id integer not null,
        fingerprint text,  -- as of the last comparison
        expected bigint,   -- the old table's rows, but for the changes that wait
        copied bigint      -- the rows in the copy
    );

    create table trunkline_import.change (
        source_id integer not null,
        serial bigint generated always as identity,
        id bigint not null,
        stamp timestamptz,       -- finds the row in a table that is partitioned by time
        added integer not null,  -- 1, 0 or -1
        primary key (source_id, serial)
    );

    -- Its arguments are the source's id and is_archive. Writers need no rights on this schema.
    create function trunkline_import.note_change() returns trigger
    language plpgsql security definer set search_path = pg_catalog, pg_temp as $body$
    declare
        stamp timestamptz := new.enqueued_at;
        same boolean := new.msg_id is not distinct from old.msg_id;
    begin
        if tg_argv[1]::boolean then
            stamp := new.archived_at;
        end if;
        if tg_op <> 'INSERT' and not same then
            insert into trunkline_import.change (source_id, id, added)
            values (tg_argv[0]::integer, old.msg_id, -1);
        end if;
        if tg_op <> 'DELETE' then
            insert into trunkline_import.change (source_id, id, stamp, added)
            values (tg_argv[0]::integer, new.msg_id, stamp, (not same)::integer);
        end if;
        return null;
    end $body$;
end $$;

-- Returns the names of the queues that were created, dropped or replaced since they were staged.
create function pg_temp.unstaged(schema text) returns setof text
language sql stable as $$
    select distinct name
    from pg_temp.old_tables(schema) t full join trunkline_import.source s using (name, is_archive)
    where t.relation is distinct from s.relation
       or not exists (select from trunkline.queue q where q.id = s.queue_id)
$$;

-- Removes a queue's copy and its triggers.
create function pg_temp.unstage(queue_name text) returns void
language plpgsql as $$
declare
    s trunkline_import.source;
begin
    perform trunkline.drop_queue(q.name) from trunkline.queue q
    where q.id in (select t.queue_id from trunkline_import.source t where t.name = queue_name);
    for s in delete from trunkline_import.source t where t.name = queue_name returning * loop
        delete from trunkline_import.change c where c.source_id = s.id;
        if exists (select from pg_class c where c.oid = s.relation) then
            execute format('drop trigger if exists trunkline_import on %s', s.relation);
        end if;
    end loop;
end $$;

-- Starts a queue's copy afresh. Until the switch it is paused, and has a name that nobody uses.
create function pg_temp.stage(queue_name text) returns void
language plpgsql as $$
declare
    staged text := 'pgmq import: ' || queue_name;
    old record;
begin
    perform pg_temp.unstage(queue_name);
    select * into old from pg_temp.old_queues('pgmq', queue_name) q where q.live is not null;
    if not found then
        return;
    elsif not trunkline.create_queue(staged, max_attempts => null,
                                     storage => case when old.unlogged then 'unlogged' end) then
        raise exception using errcode = 'TL991',
            message = format('The import needs the name of queue %s. Drop that queue.', to_json(staged));
    end if;
    perform trunkline.pause(staged);
    insert into trunkline_import.source (name, is_archive, relation, queue_id)
    select queue_name, t.is_archive, t.relation, (select q.id from trunkline.queue q where q.name = staged)
    from (values (false, old.live), (true, old.archive)) t (is_archive, relation)
    where t.relation is not null;
end $$;

-- Has the importer look at the installation again.
create function pg_temp.start_over(why text) returns void
language plpgsql as $$ begin raise exception using errcode = 'TL990', message = why; end $$;

-- Returns a source's table, unless it has been dropped.
create function pg_temp.old_table(source_id integer) returns regclass
language plpgsql as $$
declare
    s trunkline_import.source := (select t from trunkline_import.source t where t.id = source_id);
begin
    if not exists (select from pg_class c where c.oid = s.relation) then
        perform pg_temp.start_over(format('queue %s was dropped', to_json(s.name)));
    end if;
    return s.relation;
end $$;

-- Puts the trigger on a source's table if it is not there. Waits for the table's open writers.
create function pg_temp.watch(source_id integer) returns void
language plpgsql as $$
declare
    relation regclass := pg_temp.old_table(source_id);
begin
    if not exists (select from pg_trigger t
                   where t.tgrelid = relation and t.tgname = 'trunkline_import' and t.tgenabled = 'A') then
        execute format(
            'create or replace trigger trunkline_import after insert or update or delete on %1$s
             for each row execute function trunkline_import.note_change(%2$L, %3$L);
             alter table %1$s enable always trigger trunkline_import',
            relation, source_id, (select s.is_archive from trunkline_import.source s where s.id = source_id));
    end if;
end $$;

-- Returns a text that differs after whatever the trigger cannot see: a TRUNCATE, a partition that
-- comes or goes, or the trigger itself being switched off.
create function pg_temp.fingerprint(relation regclass) returns text
language plpgsql stable set enable_nestloop = on as $$
begin
    return (select string_agg(concat_ws(
                ' ', r::oid, (select c.relfilenode from pg_class c where c.oid = r),
                (select t.xmin from pg_trigger t where t.tgrelid = r and t.tgname = 'trunkline_import')
            ), ',' order by r) from pg_temp.tree(relation) r);
end $$;
