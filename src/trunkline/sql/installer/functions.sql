-- How functions are reloaded. One is replaced in place where PostgreSQL allows that. Otherwise the
-- old one is set aside under another name, and dropped once its grants and dependents have moved.
-- Functions named _install_* exist only while install.sql runs.

-- Users may keep functions of their own in these schemas, so ours are listed.
if to_regclass('trunkline.installed_function') is null then
    create table trunkline.installed_function (signature text collate "C" primary key);
end if;

-- A function that is loaded gets a new row. Its xmin cannot tell it from one that the user made
-- earlier in this transaction, or more than two billion transactions ago.
perform set_config('trunkline.earlier_functions', array(
    select p.ctid from pg_proc p where p.pronamespace = 'trunkline'::regnamespace)::text, true);

create function trunkline._install_functions() returns oid[]
language sql as $$
    select array(
        select p.oid from pg_proc p join pg_namespace n on n.oid = p.pronamespace
        where n.nspname in ('trunkline', 'pgmq', 'mq')
          and p.oid::regprocedure::text in (select f.signature from trunkline.installed_function f))
$$;

-- Renames the stale functions of a schema, or those of one name, so that no call can choose them.
create function trunkline._install_set_aside(stale oid[], schema regnamespace, only_name name)
returns void language plpgsql as $$
declare
    f record;
begin
    for f in
        select p.oid, p.proname from pg_proc p
        where p.oid = any(stale) and p.pronamespace = schema and p.proname !~ e'^_old\\d+_'
          and p.proname = coalesce(only_name, p.proname)
    loop
        execute format('alter function %s rename to %I',
                       f.oid::regprocedure, format('_old%s_%s', f.oid, f.proname));
    end loop;
end $$;

-- Runs a function's `create or replace`, and returns `stale` without that function.
create function trunkline._install_load(
    stale oid[], schema regnamespace, function_name name, definition text
) returns oid[] language plpgsql as $$
declare
    earlier tid[] := array(select p.ctid from pg_proc p where p.proname = function_name);
    loaded regprocedure;
begin
    begin
        execute definition;
    exception when invalid_function_definition then
        -- Its result has changed, or an argument has a new name or has lost its default.
        perform trunkline._install_set_aside(stale, schema, function_name);
        execute definition;
    end;
    select p.oid into strict loaded from pg_proc p
    where p.proname = function_name and p.pronamespace = schema and p.ctid <> all(earlier);
    insert into trunkline.installed_function values (loaded::text) on conflict do nothing;
    return array_remove(stale, loaded::oid);
end $$;

-- Drops the stale functions. Views and SQL functions that call one are first pointed at its
-- successor. Raises TL006 if that fails, or if anything else depends on one.
create function trunkline._install_drop(stale oid[]) returns void
language plpgsql as $$
declare
    dependent record;
begin
    for dependent in
        select distinct
            coalesce('view ' || v.oid::regclass,
                     pg_describe_object(d.classid, d.objid, d.objsubid)) as name,
            case when v.oid is not null then format(
                     'create or replace view %s %s as %s', v.oid::regclass,
                     'with (' || array_to_string(v.reloptions, ', ') || ')', pg_get_viewdef(v.oid))
                 when d.classid = 'pg_proc'::regclass then pg_get_functiondef(d.objid) end as definition
        from pg_depend d
        left join pg_rewrite r on (r.tableoid, r.oid, r.rulename) = (d.classid, d.objid, '_RETURN')
        left join pg_class v on v.oid = r.ev_class and v.relkind = 'v'
        where d.refclassid = 'pg_proc'::regclass and d.refobjid = any(stale)
    loop
        begin
            if dependent.definition is null then
                raise dependent_objects_still_exist using message = 'it cannot be redefined in place';
            end if;
            execute regexp_replace(
                dependent.definition, format(e'\\m_old(?:%s)_', array_to_string(stale, '|')), '', 'g');
        exception when syntax_error_or_access_rule_violation or dependent_objects_still_exist then
            raise exception using errcode = 'TL006', message = format(
                'This version changes a function that %s depends on, and %s. '
                'Drop it, install, and create it again.', dependent.name, sqlerrm);
        end;
    end loop;
    stale := array(select p.oid from pg_proc p where p.oid = any(stale));  -- An upgrade may drop some.
    if stale <> '{}' then
        execute 'drop function ' || array_to_string(stale::regprocedure[], ', ');
        delete from trunkline.installed_function f where f.signature <> all(
            trunkline._install_functions()::regprocedure[]::text[]);
    end if;
end $$;
