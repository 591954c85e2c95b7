-- Removing what an import has left.

-- Drops the state of an import that has switched, or whose queues are all unstaged.
create function pg_temp.drop_state(schema text) returns void
language plpgsql as $$
begin
    if pg_temp.relation('trunkline_import', 'source') is not null then
        perform pg_temp.remove_preludes(schema);
        drop schema trunkline_import cascade;
    end if;
end $$;

-- Drops the old installation. Nothing cascades, so an object of the user's stops it.
create function pg_temp.drop_old() returns void
language plpgsql as $$
declare
    statement text;
    obstacles text;
begin
    foreach statement in array array(
        select format('drop %s %s', i.type, string_agg(i.identity, ', '))
        from pg_temp.own_objects('pgmq_old') o, pg_identify_object(o.classid, o.objid, 0) i
        where o.classid <> 'pg_type'::regclass group by i.type order by i.type desc
    ) loop
        execute statement;
    end loop;
    drop function pgmq_old._trunkline_refuse();
    drop type if exists pgmq_old.message_record, pgmq_old.queue_record, pgmq_old.metrics_result;
    drop schema pgmq_old;
exception when dependent_objects_still_exist then
    get stacked diagnostics obstacles = pg_exception_detail;
    raise exception using errcode = 'TL991', message = format(
        'The old tables are kept, because %s. Drop that, or create it again so that it uses the facade.',
        replace(obstacles, E'\n', ', and '));
end $$;
