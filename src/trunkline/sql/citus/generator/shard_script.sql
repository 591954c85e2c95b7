-- There is no second engine. A shard runs the engine's own functions, with the names of tables and
-- functions changed to its own. In its script, CODE and SHARD stand for what differs between shards.

-- Returns the functions of the engine and of PGMQ's facade, and those that the manifest adds to them.
create or replace function trunkline._own_functions() returns setof pg_proc
language sql stable as $$
    select p.* from pg_proc p
    where p.pronamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq'))
      and not starts_with(p.proname, '_old')
      and (p.oid::regprocedure::text in (select f.signature from trunkline.installed_function f)
           or p.pronamespace::regnamespace || '.' || p.proname in (
               select m.name from trunkline._function_manifest() m
               where starts_with(split_part(m.name, '.', 2), '_')))
$$;

-- Returns the definitions of the functions that a shard gets. That is all of them, but for those that
-- take or return a row of a table that only the coordinator has.
create or replace function trunkline._shard_functions() returns text
language sql stable as $$
    -- A default may call a function, which must then come first.
    select string_agg(pg_get_functiondef(p.oid) || ';', ''
                      order by p.pronargdefaults > 0, p.oid::regprocedure::text collate "C")
    from trunkline._own_functions() p
    where not (p.proargtypes::oid[] || p.proallargtypes || p.prorettype) && array(
        select unnest(array[t.oid, t.typarray])
        from trunkline._table_manifest() m join pg_type t on t.oid = to_regtype(m.name)
        where m.shard_by is null and m.name <> 'trunkline.queue')
$$;

-- Returns the composite types that a shard gets.
create or replace function trunkline._copied_types() returns setof pg_class
language sql stable as $$
    select * from pg_class c
    where c.relkind = 'c' and not starts_with(c.relname, 'row_of_')
      and c.relnamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq'))
$$;

-- Returns the start of a shard's script: its schemas, types, and views of the coordinator's tables.
create or replace function trunkline._shard_types() returns text
language sql stable as $$
    select format(
        'drop schema if exists trunkline_CODE, trunkline_CODE_pgmq cascade;
         create schema trunkline_CODE; create schema trunkline_CODE_pgmq;
         create sequence trunkline_CODE.letter_ids;
         create view trunkline.queue as select %s from trunkline.home h
         union all select %s from trunkline.home h where h.dead_letter_queue_id is not null;
         create view pgmq._registry as select 0 as queue_id, false as is_partitioned;',
        string_agg(case a.attname
            when 'ids' then $e$to_regclass('trunkline.ids_' || h.id || '_SHARD') as ids$e$
            when 'dead_letter_queue_id' then '-h.dead_letter_queue_id as dead_letter_queue_id'
            else format('h.%I', a.attname) end, ', ' order by a.attnum),
        string_agg(case a.attname
            when 'id' then '-h.dead_letter_queue_id'
            when 'ids' then $e$to_regclass('trunkline_CODE.letter_ids')$e$
            when 'name' then 'null::text collate "C"' when 'store' then '0::smallint'
            else format('h.%I', a.attname) end, ', ' order by a.attnum))
        || (select string_agg(format('create type %s as (%s);', c.reltype::regtype, (
                select string_agg(format('%I %s', f.attname, format_type(f.atttypid, f.atttypmod)),
                                  ', ' order by f.attnum)
                from pg_attribute f where f.attrelid = c.oid and not f.attisdropped)), ''
                order by c.oid)
            from trunkline._copied_types() c)
    from pg_attribute a
    where a.attrelid = 'trunkline.queue'::regclass and a.attnum > 0 and not a.attisdropped
$$;

-- Changes the names in a script to a shard's.
create or replace function trunkline._rename(script text) returns text
language plpgsql stable as $$
declare
    tables text := (select string_agg(t.name, '|') from trunkline._sharded() t);
    types text := (select string_agg(c.relname, '|') from trunkline._copied_types() c);
    -- A call, but not the advice to make one that ends an error's message.
    call constant text := e'"?\\w+"?\\((?!\\)[.''])';
    change record;
begin
    for change in
        values
        (e'update trunkline\\.queue\\M', 'update trunkline.home'),
        (format(e'\\m(trunkline\\.(?:%s)\\M(?!\\()|constraint (?:%1$s)_pkey\\M)', tables),
         e'\\1_SHARD'),
        (format(e'\\mtrunkline\\.(%s|(?:queue|%s)\\M)', call, types), e'trunkline_CODE.\\1'),
        (format(e'\\mpgmq\\.(%s|(?:_registry|%s)\\M)', call, types), e'trunkline_CODE_pgmq.\\1'),
        -- They take their caller's rights on trust, so they must not lend the owner's.
        (e'\\mSECURITY DEFINER\\M', ''),
        (e'pg_backend_pid\\(\\)', 'current_setting(''trunkline.pid'')::integer'),
        -- Transaction ids mean nothing after a move, as after a restart, even to a shard that
        -- comes back. A moved table has a new oid.
        (e'pg_postmaster_start_time\\(\\)', '(pg_postmaster_start_time()
             + ''trunkline.home_SHARD''::regclass::oid::bigint * interval ''1 microsecond'')'),
        ('FIRST_PERIOD', (select to_char(min(p.opened_at) at time zone 'UTC',
                                         'YYYY-MM-DD HH24:MI:SS.US "UTC"')
                          from trunkline.archive_period p))
    loop
        script := regexp_replace(script, change.column1, change.column2, 'g');
    end loop;
    return script;
end $$;

-- Returns the script that gives a shard its functions. `additions` comes after the engine's, and so
-- can replace some.
create or replace function trunkline._shard_script(additions text) returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
    select trunkline._rename(
        trunkline._shard_types() || trunkline._shard_functions() || additions
        || string_agg(trunkline._entry(f.p, f.entry), '' order by f.entry collate "C"))
    from trunkline._forwarded() f
$$;
