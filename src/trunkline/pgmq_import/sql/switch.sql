-- The switch is one transaction: vacate(), the facade's installation, furnish() and take_over().
-- Renaming a schema locks none of its tables, so traffic stops only for the last step.
--
-- PGMQ finds its tables by name, and PostgreSQL looks a name up again after waiting for its lock.
-- So a call that waited carries on against the facade's views.

create temporary table rebound (view regclass, definition text) on commit delete rows;
create temporary table staying (classid oid, objid oid) on commit delete rows;

-- Frees PGMQ's objects from its extension, and drops that. A dump would otherwise ask for the
-- extension in schema pgmq_old, where it cannot be created, and could not be restored.
create function pg_temp.dissolve_extension() returns void
language plpgsql as $$
declare
    member record;
begin
    loop
        -- One at a time, because a table or type takes others with it.
        select o.type, o.identity into member
        from pg_extension e join pg_depend d on (d.refclassid, d.refobjid) = (e.tableoid, e.oid),
             pg_identify_object(d.classid, d.objid, 0) o
        where e.extname = 'pgmq' and d.deptype = 'e' order by d.classid = 'pg_type'::regclass, o.identity limit 1;
        exit when not found;
        execute format('alter extension pgmq drop %s %s', member.type, member.identity);
    end loop;
    drop extension if exists pgmq;
end $$;

-- Moves the old installation out of the way.
create function pg_temp.vacate() returns void
language plpgsql as $$
begin
    perform pg_temp.start_over(p) from pg_temp.problems() p;
    perform pg_temp.start_over(format('queue %s came or went', to_json(q))) from pg_temp.unstaged('pgmq') q;
    -- A copy is a queue like any other, and someone may have purged it since it was checked.
    perform pg_temp.start_over(format('something else changed the copy of queue %s', to_json(s.name)))
    from trunkline_import.source s
    where not s.is_archive
      and s.copied <> (select count(*) from trunkline.message m where m.queue_id = s.queue_id);
    insert into pg_temp.staying select * from pg_temp.guests('pgmq');
    insert into pg_temp.rebound
    select c.oid, concat('with (' || array_to_string(c.reloptions, ', ') || ')', ' as ', pg_get_viewdef(c.oid))
    from pg_class c where c.oid in (select d.view from pg_temp.dependents() d);
    alter schema pgmq rename to pgmq_old;
end $$;

-- Gives the copies their names, views and grants, and moves the user's own objects back.
create function pg_temp.furnish() returns void
language plpgsql as $$
declare
    item record;
begin
    for item in
        select q.*, s.queue_id from pg_temp.old_queues('pgmq_old') q
        join trunkline_import.source s on s.name = q.name and not s.is_archive
    loop
        update trunkline.queue t set name = item.name, created_at = item.created_at, paused = false
        where t.id = item.queue_id;
        perform case when item.partitioned then pgmq.create_partitioned(item.name)
                     else pgmq.create(item.name) end;
    end loop;
    perform pg_temp.start_over(format('queue %s came or went', to_json(q))) from pg_temp.unstaged('pgmq_old') q;

    perform trunkline.grant(r.name, r.role, array_to_string(r.rights, ',')) from pg_temp.rights('pgmq_old') r;
    perform pg_temp.relieve_partman();
    perform pg_temp.keep_closed(s.classid, s.objid) from pg_temp.staying s;

    for item in select o.* from pg_temp.staying s, pg_identify_object(s.classid, s.objid, 0) o loop
        execute format('alter %s %s set schema pgmq',
                       replace(item.type, 'statistics object', 'statistics'), item.identity);
    end loop;
    for item in select * from pg_temp.rebound loop
        begin
            execute format('create or replace view %s %s', item.view, item.definition);
        exception when syntax_error_or_access_rule_violation then
            raise exception using errcode = 'TL991', message = format(
                'View %s does not work on the facade: %s. Change it or drop it.', item.view, sqlerrm);
        end;
    end loop;
end $$;

-- Has a queue's ids go on from the old sequence, or from its highest id if that is more, as it is
-- after a crash has reset an unlogged one.
create function pg_temp.continue_ids(queue_id integer, live regclass) returns void
language plpgsql set enable_seqscan = off as $$
declare
    q trunkline.queue := (select t from trunkline.queue t where t.id = queue_id);
    old_sequence text := pg_get_serial_sequence(live::text, 'msg_id');
    last_id bigint;
begin
    if old_sequence is not null then
        execute format('select last_value - (not is_called)::integer from %s', old_sequence) into last_id;
    end if;
    select greatest(
        last_id, (select max(a.id) from trunkline.archive a where a.queue_id = q.id),
        max((select max(m.id) from trunkline.message m
             where m.queue_id = q.id and m.timed = t.timed and m.store = q.store)))
    into last_id from (values (0::smallint), (1::smallint)) t (timed);
    -- The restart makes setval part of this transaction.
    execute format('alter sequence %s restart', q.ids);
    perform setval(q.ids, last_id) where last_id > 0;
    delete from trunkline.watermark f where f.queue_id = q.id;
    -- Rates come from the sequence, so earlier readings would show its jump as a burst of sends.
    delete from trunkline.reading r where r.queue_id = q.id;
end $$;

-- Stops the traffic, copies the last changes, and checks the counts. Returns the seconds that it took.
create function pg_temp.take_over() returns double precision
language plpgsql as $$
declare
    began timestamptz := clock_timestamp();
    budget text := current_setting('lock_timeout');
    s trunkline_import.source;
    binding record;
begin
    perform pg_temp.stop_traffic();
    perform set_config('lock_timeout', budget, true);
    perform pg_temp.start_over(format('queue %s came or went', to_json(q))) from pg_temp.unstaged('pgmq_old') q;

    perform pg_temp.copy_changes(t.id, null) from trunkline_import.source t;
    for s in select * from trunkline_import.source loop
        if s.fingerprint is distinct from pg_temp.fingerprint(s.relation) then
            perform pg_temp.start_over(format('queue %s was purged or repartitioned', to_json(s.name)));
        elsif s.copied is distinct from s.expected then
            perform pg_temp.start_over(format('queue %s has %s rows in a table, and %s in its copy',
                                              to_json(s.name), s.expected, s.copied));
        elsif not s.is_archive then
            perform pg_temp.continue_ids(s.queue_id, s.relation);
            perform pgmq._set_notify(
                s.name, pg_temp.old_throttle('pgmq_old', s.name, s.relation), false, trunkline._caller());
            perform trunkline._announce(q) from trunkline.queue q where q.id = s.queue_id and s.copied > 0;
        end if;
    end loop;

    for binding in
        select b.*, t.queue_id from pg_temp.old_bindings('pgmq_old') b
        join trunkline_import.source t on t.name = b.name and not t.is_archive
    loop
        perform trunkline._bind(q, binding.pattern) from trunkline.queue q where q.id = binding.queue_id;
        update trunkline.binding b set created_at = binding.bound_at
        where b.queue_id = binding.queue_id and b.pattern = binding.pattern;
    end loop;
    perform pg_temp.dissolve_extension();

    -- The triggers stay on the old tables, and from now on refuse every write.
    alter function trunkline_import.note_change() set schema pgmq_old;
    alter function pgmq_old.note_change() rename to _trunkline_refuse;
    create or replace function pgmq_old._trunkline_refuse() returns trigger language plpgsql as $body$
    begin
        raise object_not_in_prerequisite_state using
            message = format('%I.%I is a frozen copy from before the import', tg_table_schema, tg_table_name),
            hint = 'The queue is in schema pgmq.';
    end $body$;
    return extract(epoch from clock_timestamp() - began);
end $$;
