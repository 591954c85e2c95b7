-- There is no second engine. A shard runs the engine's own functions, with the names of tables and
-- functions changed to its own. On the coordinator, a function that serves one queue and needs only
-- that queue's shard is replaced by one that forwards the call.

-- Returns how a function's result travels: `rows` of a type, `one` value, the `items` of an array,
-- or `nothing`. For OUT parameters, `columns` is the definition of a type that it needs.
create or replace function trunkline._result_shape(
    p pg_proc, out shape text, out type text, out columns text
) language sql stable as $$
    select case when p.proretset then 'rows' when p.prorettype = 'void'::regtype then 'nothing'
                when p.prorettype = 'bigint[]'::regtype then 'items' else 'one' end,
           case when p.prorettype = 'record'::regtype
                then format('%s.%s_row%s', p.pronamespace::regnamespace, p.proname, p.pronargs)
                else format_type(p.prorettype, null) end,
           (select string_agg(format('%I %s', a.name, format_type(a.type, null)), ', ' order by a.n)
            from unnest(p.proargnames, p.proallargtypes, p.proargmodes)
                 with ordinality a (name, type, mode, n)
            where a.mode in ('o', 'b', 't') and p.prorettype = 'record'::regtype)
$$;

create or replace function trunkline._inputs(p pg_proc)
returns table (n bigint, name text, type regtype) language sql stable as $$
    select row_number() over (order by a.n), a.name, a.type::regtype
    from unnest(p.proargnames, coalesce(p.proallargtypes, p.proargtypes::oid[]), p.proargmodes)
         with ordinality a (name, type, mode, n)
    where coalesce(a.mode, 'i') in ('i', 'b')
$$;

-- Returns the definition of the shard's function `entry`, which calls `p` with arguments in text.
create or replace function trunkline._entry(p pg_proc, entry text, grouping_possible boolean)
returns text language sql stable as $$
    select coalesce('create type ' || r.type || ' as (' || r.columns || ');', '') || format($entry$
        create function trunkline_CODE.%I(part integer, place tid, context text[], given text[])
        returns text[] language plpgsql %s set datestyle = iso set intervalstyle = postgres as $body$
        declare
            since bigint := trunkline._enter(place, context);
            found_rows text[];
        begin
            %s;
            return trunkline._leave(part, place is not null, since, %L) || found_rows;
        end $body$;$entry$,
        entry,
        (select string_agg('set ' || c, ' ') from pg_proc s, unnest(s.proconfig) c
         where s.oid = 'trunkline.receive'::regproc),
        format(case when r.shape = 'nothing' then 'perform %s'
                    when r.shape = 'rows' then 'found_rows := array(select %s::text)'
                    when r.shape = 'items' then 'found_rows := %s'
                    else 'found_rows := array[%s::text]' end,
               format('%s.%I(%s)', p.pronamespace::regnamespace, p.proname, (
                   select string_agg(format(case
                       when i.type = 'trunkline.queue'::regtype then 'trunkline._here(given[%s]::%s)'
                       when i.type = 'anycompatible'::regtype then 'given[%s]::json'
                       else 'given[%s]::%s' end, i.n, i.type), ', ' order by i.n)
                   from trunkline._inputs(p) i))),
        grouping_possible)
    from trunkline._result_shape(p) r
$$;

-- Replaces a function with one that forwards its calls to `entry`.
create or replace function trunkline._make_forwarder(p pg_proc, entry text, writing boolean)
returns void language plpgsql as $$
declare
    result record := trunkline._result_shape(p);
    by_name boolean := p.proargtypes[0] = 'text'::regtype;
    call text;
begin
    select format('trunkline._forward(%s, %L, %L, %L, array[%s])',
                  case when by_name then 'found_queue' else '$1' end, writing, entry,
                  array_agg(i.name order by i.n),
                  string_agg(case when i.type = 'trunkline.queue'::regtype then 'null::text'
                                  when i.type = 'anycompatible'::regtype
                                      then format('trunkline._json(%I)::text', i.name)
                                  else format('%I::text', i.name) end, ', ' order by i.n))
    into call from trunkline._inputs(p) i;
    if result.columns is not null then
        execute format('drop type if exists %1$s; create type %1$s as (%2$s)',
                       result.type, result.columns);
    end if;
    execute format(
        'create or replace function %s.%I(%s) returns %s language plpgsql %s
         set datestyle = iso set intervalstyle = postgres as %L',
        p.pronamespace::regnamespace, p.proname, pg_get_function_arguments(p.oid),
        pg_get_function_result(p.oid), case when p.provolatile = 's' then 'stable' end,
        concat(
            case when by_name then format(
                'declare found_queue trunkline.queue := trunkline._find(%1$I);
                 begin if found_queue.id is null then found_queue := %2$s(%1$I, ''any''); end if; ',
                p.proargnames[1], case when p.pronamespace = 'trunkline'::regnamespace
                                       then 'trunkline._queue' else 'pgmq._trunkline_queue' end)
            else 'begin ' end,
            format(case
                when result.shape = 'nothing' then 'perform %s'
                when result.shape = 'rows' then 'return query select * from unnest(%s::%s[])'
                when result.shape = 'items' then 'return %s::%s'
                when p.proargmodes is null then 'return (%s)[1]::%s'
                when result.columns is null then '%3$s := (%1$s)[1]::%2$s'
                else 'select * into %3$s from unnest(%1$s::%2$s[])' end,
                call, result.type,
                (select string_agg(quote_ident(a.name), ', ')
                 from unnest(p.proargnames, p.proargmodes) a (name, mode) where a.mode in ('o', 'b'))),
            '; end'));
end $$;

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
                order by c.reltype::regtype::text)
            from pg_class c where c.relkind = 'c' and c.relname !~ '_row\d+$'
              and c.relnamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq')))
    from pg_attribute a
    where a.attrelid = 'trunkline.queue'::regclass and a.attnum > 0 and not a.attisdropped
$$;

-- Changes the names in a script to a shard's.
create or replace function trunkline._rename(script text) returns text
language plpgsql stable as $$
declare
    change record;
    made text := (select string_agg(distinct m[1], '|') from regexp_matches(
        script, 'create (?:type|view) (?:trunkline|pgmq)\.(\w+)', 'g') m);
begin
    for change in
        values
        ('update trunkline\.queue\M', 'update trunkline.home'),
        ((select format('\m(trunkline\.(?:%s)\M(?!\()|constraint (?:%1$s)_pkey\M)',
                        string_agg(t.name, '|')) from trunkline._sharded() t), '\1_SHARD'),
        (format('\mtrunkline\.(\w+%s|(?:%s)\M)', trunkline._opens_call(), made),
         'trunkline_CODE.\1'),
        (format('\mpgmq\.(\w+%s|(?:%s)\M)', trunkline._opens_call(), made),
         'trunkline_CODE_pgmq.\1'),
        -- They take their caller's rights on trust, so they must not lend the owner's.
        ('\mSECURITY DEFINER\M', ''),
        ('pg_backend_pid\(\)', 'current_setting(''trunkline.pid'')::integer'),
        -- Transaction ids mean nothing after a move, as after a restart, even to a shard that
        -- comes back. A moved table has a new oid.
        ('pg_postmaster_start_time\(\)', '(pg_postmaster_start_time()
             + ''trunkline.home_SHARD''::regclass::oid::bigint * interval ''1 microsecond'')'),
        ('FIRST_PERIOD', (select to_char(min(p.opened_at) at time zone 'UTC',
                                         'YYYY-MM-DD HH24:MI:SS.US "UTC"')
                          from trunkline.archive_period p))
    loop
        script := regexp_replace(script, change.column1, change.column2, 'g');
    end loop;
    return script;
end $$;

-- Makes the forwarders, and returns the script that gives a shard its functions.
create or replace function trunkline._generate(stand_ins text) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    f record;
    copies text;
    entries text := '';
begin
    for f in
        with surveyed as materialized (
            select s.*, p, p.proname ~ '^_part_' or s.local and not s.central and (
                       p.proargtypes[0] = 'trunkline.queue'::regtype
                       or p.proname !~ '^_' and p.proargnames[1] in ('queue', 'queue_name')
                   ) is true as movable
            from trunkline._survey(stand_ins) s join pg_proc p on p.oid = s.id
        ), forwarded as materialized (
            select * from surveyed s
            where s.movable and (s.name !~ '\._(?!part_)' or s.name in (
                select unnest(c.calls) from surveyed c where not c.movable
                union all values ('trunkline._remove_ids'), ('trunkline._delete_archived')))
        )
        select w.p, w.writing, 'pgmq._group' = any(w.reach) as grouping_possible,
               replace(w.name, '.', ' ') || coalesce(' ' || nullif(row_number() over (
                   partition by w.name order by w.id::regprocedure::text), 1), '') as entry,
               -- A default may call a function, which must then come first.
               (select string_agg(pg_get_functiondef(s.id) || ';', ''
                                  order by (s.p).pronargdefaults > 0, s.id::regprocedure::text)
                from surveyed s
                where s.name in (select unnest(a.reach) from forwarded a)) as copies
        from forwarded w order by 4
    loop
        copies := f.copies;
        entries := entries || trunkline._entry(f.p, f.entry, f.grouping_possible);
        perform trunkline._make_forwarder(f.p, f.entry, f.writing);
    end loop;
    return trunkline._rename(trunkline._shard_types() || stand_ins || copies || entries);
end $$;
