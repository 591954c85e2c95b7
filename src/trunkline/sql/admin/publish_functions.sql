-- What the functions are given at installation.

-- Sets up the functions that this transaction has loaded into a schema.
--
-- A function that runs as the owner gets a fixed search path and fixed planner settings, which the
-- functions that it calls inherit. Anyone may call the others, since the tables are closed to them.
--
-- A connection keeps the plans that it made while the tables were empty, so the plans must not
-- depend on statistics. The planner settings leave one choice for each statement: a row address if
-- it has one, or else the index that gives the order asked for.
create or replace function trunkline._publish_functions(schema regnamespace) returns void
language plpgsql as $$
declare
    f record;
begin
    for f in
        select p.oid::regprocedure as name, p.prosecdef as as_owner,
               p.prorettype = 'trigger'::regtype as is_trigger
        from pg_proc p
        where p.pronamespace = schema and age(p.xmin) <= 0
          and p.ctid <> all(current_setting('trunkline.earlier_functions')::tid[])
          and p.proowner = quote_ident(current_user)::regrole
          -- A facade's schema may also hold the user's own, and from the same migration.
          and (schema = 'trunkline'::regnamespace or p.oid::regprocedure::text in (
               select i.signature from trunkline.installed_function i))
    loop
        if f.as_owner and f.is_trigger then  -- It checks no rights, so nobody else may attach it.
            execute format('revoke all on function %s from public', f.name);
        else
            execute format('grant execute on function %s to public', f.name);
        end if;
        if f.as_owner then
            execute format(
                'alter function %s set search_path = pg_catalog, pg_temp
                 set plan_cache_mode = force_generic_plan set jit = off
                 set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
                 set cpu_index_tuple_cost = 10000', f.name);
        end if;
    end loop;
    perform trunkline._close(c.oid::regclass) from pg_class c
    where c.relnamespace = schema and age(c.xmin) <= 0
      and (c.relkind in ('r', 'p') or (c.relkind = 'S' and c.relname ~ '^clock_|_seq$'))
      and (schema = 'trunkline'::regnamespace or c.relname = '_registry');
    execute format('grant usage on schema %s to public', schema);
end $$;
