-- A connection keeps the plans that it made while the tables were empty, so the plans must not
-- depend on statistics. These settings leave the planner one choice for each statement: a row
-- address if it has one, or else the index that gives the order asked for.

-- Puts the settings on every public function of a schema. The internal ones inherit them.
create or replace function trunkline._pin_plans(schema regnamespace) returns void
language plpgsql as $$
declare
    public_function regprocedure;
begin
    for public_function in
        select p.oid from pg_proc p
        where p.pronamespace = schema and p.prokind = 'f' and pg_has_role(p.proowner, 'usage')
          and (p.proname not like '\_%' or p.prorettype = 'trigger'::regtype)
    loop
        execute format(
            'alter function %s
             set plan_cache_mode = force_generic_plan set jit = off
             set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
             set cpu_index_tuple_cost = 10000', public_function);
    end loop;
end $$;
