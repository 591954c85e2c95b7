-- The two ends of a call to a shard. On the coordinator, a forwarder takes the place of each function
-- that the manifest routes there. On the shard, an entry takes the call and runs the real function.

-- Returns the functions that the manifest routes to a shard. `entry` names the entry of each, and
-- `row_type` the type that is made for its OUT parameters, if it has several.
create or replace function trunkline._forwarded()
returns table (p pg_proc, writing boolean, spread text, merge text, entry text, row_type text)
language sql stable as $$
    select p, m.route = 'write', m.spread, m.merge, 'entry_' || p.proname,
           case when p.prorettype = 'record'::regtype then 'trunkline.row_of_' || p.proname end
    from trunkline._function_manifest() m join pg_proc p on m.name = 'trunkline.' || p.proname
    where m.route <> 'coordinator' and p.pronamespace = 'trunkline'::regnamespace
      -- A user may have added an overload.
      and (starts_with(p.proname, '_') or p.oid::regprocedure::text in (
               select f.signature from trunkline.installed_function f))
$$;

-- Returns a function's arguments, without its OUT parameters.
create or replace function trunkline._inputs(p pg_proc)
returns table (n bigint, name text, type regtype) language sql stable as $$
    select row_number() over (order by a.n), a.name, a.type::regtype
    from unnest(p.proargnames, coalesce(p.proallargtypes, p.proargtypes::oid[]), p.proargmodes)
         with ordinality a (name, type, mode, n)
    where coalesce(a.mode, 'i') in ('i', 'b')
$$;

-- Returns how a function's result travels: as `rows`, `one` value, the `items` of an array of ids, or
-- `nothing`.
create or replace function trunkline._result_shape(p pg_proc) returns text
language sql stable as $$
    select case when p.proretset then 'rows' when p.prorettype = 'void'::regtype then 'nothing'
                when p.prorettype = 'bigint[]'::regtype then 'items' else 'one' end
$$;

-- Returns an expression for an array of the JSON that a variable holds, or null if its type has none.
create or replace function trunkline._documents_in(variable text, type regtype) returns text
language sql stable as $$
    select format(case
        when type in ('json'::regtype, 'jsonb'::regtype) then 'array[%s]'
        when type in ('json[]'::regtype, 'jsonb[]'::regtype) then '%s'
        when type = 'trunkline.send_options'::regtype then 'array[%s.headers]'
        when type = 'trunkline.entry'::regtype then 'array[%1$s.headers, %1$s.body_jsonb]' end, variable)
$$;

-- Returns the definition of the shard's function `entry`, which calls `p` with arguments in text.
create or replace function trunkline._entry_definition(p pg_proc, entry text) returns text
language sql stable as $$
    select format($entry$
        create function trunkline_CODE.%I(part integer, place tid, context text[], given text[])
        returns text[] language plpgsql %s
        set datestyle = iso set intervalstyle = postgres set array_nulls = on as $body$
        declare
            entered boolean := trunkline._enter(place, context);
            found_rows text[];
            %s
        begin
            %s
            %s;
            return trunkline._leave(part, place is not null) || found_rows;
        end $body$;$entry$,
        entry,
        (select string_agg('set ' || c, ' ') from pg_proc s, unnest(s.proconfig) c
         where s.oid = 'trunkline.receive'::regproc),
        string_agg(format(
            case when i.type = 'trunkline.queue'::regtype
                 then 'a%1$s %2$s := trunkline._here(given[%1$s]::%2$s);'
                 else 'a%1$s %2$s := given[%1$s]::%2$s;' end, i.n, i.type), ' ' order by i.n),
        string_agg('if octet_length(given[' || i.n || ']) > 8000 then perform trunkline._check_depth('
                   || trunkline._documents_in('a' || i.n, i.type) || '); end if;', ' ' order by i.n),
        format(case trunkline._result_shape(p)
                   when 'nothing' then 'perform %s'
                   when 'rows' then 'found_rows := array(select %s::text)'
                   when 'items' then 'found_rows := %s'
                   else 'found_rows := array[%s::text]' end,
               format('trunkline.%I(%s)', p.proname, string_agg('a' || i.n, ', ' order by i.n))))
    from trunkline._inputs(p) i
$$;

-- Returns the expression by which a forwarder makes its trunkline.request.
create or replace function trunkline._request_for(
    p pg_proc, entry text, writing boolean, spread text, merge text
) returns text language sql stable as $$
    select format('row(%L, %L, %L, %L, %L, %L, array[%s])::trunkline.request',
                  entry, writing, spread, merge, array_agg(i.name order by i.n),
                  coalesce(array_agg(i.n order by i.n)
                           filter (where t.typcategory = 'A' and t.typtype <> 'd'), '{}'),
                  string_agg(format(case
                      when i.type = 'trunkline.queue'::regtype then 'null::text'
                      when i.type = 'trunkline.caller'::regtype
                          then 'trunkline._vouch(found_queue, %I)::text'
                      else '%I::text' end, i.name), ', ' order by i.n))
    from trunkline._inputs(p) i join pg_type t on t.oid = i.type
$$;

-- Returns the body of a forwarder. It finds the queue, forwards `request`, and reads the result.
create or replace function trunkline._forwarder_body(p pg_proc, request text, row_type text)
returns text language sql stable as $$
    select format(
        case when p.proargtypes[0] = 'text'::regtype
             then 'declare found_queue trunkline.queue := trunkline._find(%I, caller); begin %s; end'
             else 'declare found_queue alias for %I; begin %s; end' end,
        p.proargnames[1],
        format(
            case when s.shape = 'nothing' then 'perform %s'
                 when s.shape = 'rows' then 'return query select * from unnest(%s::%s[])'
                 when s.shape = 'items' then 'return %s::%s'
                 when p.proargmodes is null then 'return (%s)[1]::%s'
                 when row_type is null then '%3$s := (%1$s)[1]::%2$s'
                 else 'select * into %3$s from unnest(%1$s::%2$s[])' end,
            format('trunkline._forward(found_queue, %s)', request),
            coalesce(row_type, p.prorettype::regtype::text),
            (select string_agg(quote_ident(a.name), ', ')
             from unnest(p.proargnames, p.proargmodes) a (name, mode) where a.mode in ('o', 'b'))))
    from trunkline._result_shape(p) s (shape)
$$;

-- Replaces each function that the manifest routes to a shard with its forwarder.
create or replace function trunkline._make_forwarders() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    old_type regtype;
    f record;
begin
    for old_type in
        select t.oid from pg_type t
        where t.typnamespace = 'trunkline'::regnamespace and starts_with(t.typname, 'row_of_')
    loop
        execute format('drop type %s', old_type);
    end loop;
    for f in select * from trunkline._forwarded() loop
        if f.row_type is not null then
            execute format('create type %s as (%s)', f.row_type, (
                select string_agg(format('%I %s', a.name, a.type::regtype), ', ' order by a.n)
                from unnest((f.p).proargnames, (f.p).proallargtypes, (f.p).proargmodes)
                     with ordinality a (name, type, mode, n)
                where a.mode in ('o', 'b', 't')));
        end if;
        execute format(
            'create or replace function %s.%I(%s) returns %s language plpgsql %s %s
             set datestyle = iso set intervalstyle = postgres set array_nulls = on as %L',
            (f.p).pronamespace::regnamespace, (f.p).proname, pg_get_function_arguments((f.p).oid),
            pg_get_function_result((f.p).oid), case when (f.p).provolatile = 's' then 'stable' end,
            case when (f.p).prosecdef then 'security definer' end,
            trunkline._forwarder_body(
                f.p, trunkline._request_for(f.p, f.entry, f.writing, f.spread, f.merge), f.row_type));
    end loop;
end $$;
