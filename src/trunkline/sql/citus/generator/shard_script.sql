-- There is no second engine. A shard runs the engine's own functions, with the names of tables and
-- functions changed to its own. In its script, CODE and SHARD stand for what differs between shards.

-- Returns the definitions of the functions that a shard gets: the engine's, and those that Citus adds
-- for the manifest to route. It leaves out those that the manifest keeps on the coordinator, and those
-- that take or return a row of a table that only the coordinator has.
create or replace function trunkline._shard_functions() returns text
language sql stable as $$
    -- They take their caller's rights on trust, so they must not lend the owner's.
    select string_agg(replace(pg_get_functiondef(p.oid), e' SECURITY DEFINER\n', e'\n') || ';', ''
                      -- A default or a bound body may call a function, which must then come first.
                      order by p.pronargdefaults > 0, p.prosqlbody is not null,
                               p.oid::regprocedure::text collate "C")
    from pg_proc p left join trunkline._function_manifest() m on m.name = 'trunkline.' || p.proname
    where p.pronamespace = 'trunkline'::regnamespace and not starts_with(p.proname, '_old')
      and coalesce(m.route <> 'coordinator', p.oid::regprocedure::text in (
              select f.signature from trunkline.installed_function f))
      and not (p.proargtypes::oid[] || p.proallargtypes || p.prorettype) && array(
              select unnest(array[t.oid, t.typarray])
              from trunkline._table_manifest() c join pg_type t on t.oid = to_regtype(c.name)
              where c.shard_by is null and c.name <> 'trunkline.queue')
$$;

-- Returns the composite types that a shard gets.
create or replace function trunkline._copied_types() returns setof pg_class
language sql stable as $$
    select * from pg_class c
    where c.relnamespace = 'trunkline'::regnamespace and c.relkind = 'c'
      and not starts_with(c.relname, 'row_of_')
$$;

-- Returns the start of a shard's script: its schema, its types, and a view of its own queues.
create or replace function trunkline._shard_types() returns text
language sql stable as $$
    select format(
        'drop schema if exists trunkline_CODE cascade; create schema trunkline_CODE;
         create domain trunkline.caller as text[];
         create view trunkline.queue as select %s from trunkline.home h;',
        (select string_agg(
                    case when a.attname = 'ids'
                         then $e$to_regclass('trunkline.ids_' || h.id || '_SHARD') as ids$e$
                         else format('h.%I', a.attname) end, ', ' order by a.attnum)
         from pg_attribute a
         where a.attrelid = 'trunkline.queue'::regclass and a.attnum > 0 and not a.attisdropped))
        || string_agg(format('create type %s as (%s);', c.reltype::regtype, (
               select string_agg(concat(
                          format('%I %s', a.attname, format_type(a.atttypid, a.atttypmod)),
                          ' collate ' || nullif(a.attcollation, 0)::regcollation),
                          ', ' order by a.attnum)
               from pg_attribute a where a.attrelid = c.oid and not a.attisdropped)),
           '' order by c.oid)
    from trunkline._copied_types() c
$$;

-- Changes the names of tables, types and functions in a script to a shard's.
create or replace function trunkline._rename(script text) returns text
language plpgsql stable as $$
declare
    tables text := (select string_agg(t.name, '|') from trunkline._sharded() t);
    types text := (select string_agg(c.relname, '|') from trunkline._copied_types() c);
    -- A call, but not the advice to make one that ends an error's message.
    call constant text := e'"?\\w+"?\\((?!\\)[.''])';
begin
    script := regexp_replace(
        script, format(e'\\m(trunkline\\.(?:%s)\\M(?!\\()|constraint (?:%1$s)_pkey\\M)', tables),
        e'\\1_SHARD', 'g');
    return regexp_replace(
        script, format(e'\\mtrunkline\\.(%s|(?:queue|caller|%s)\\M)', call, types),
        e'trunkline_CODE.\\1', 'g');
end $$;

-- Returns the script that gives a shard its functions. `additions` comes after the engine's, and so
-- can replace some.
create or replace function trunkline._shard_script(additions text) returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
    select trunkline._rename(
        trunkline._shard_types() || trunkline._shard_functions()
        || replace(additions, 'FIRST_PERIOD', (
               select to_char(min(p.opened_at) at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS.US "UTC"')
               from trunkline.archive_period p))
        || string_agg(trunkline._entry_definition(f.p, f.entry), '' order by f.entry collate "C"))
    from trunkline._forwarded() f
$$;
