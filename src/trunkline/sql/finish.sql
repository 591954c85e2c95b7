-- Runs after the functions are loaded.

-- A connection keeps the plans that it made while the tables were empty, so the plans must not
-- depend on statistics. These settings leave the planner one choice for each statement: a row
-- address if it has one, or else the index that gives the order asked for. They are set on every
-- public function, and the internal ones inherit them.
do $$
declare
    public_function regprocedure;
begin
    for public_function in
        select p.oid from pg_proc p
        where p.pronamespace = 'trunkline'::regnamespace and p.proname not like '\_%'
    loop
        execute format(
            'alter function %s
             set plan_cache_mode = force_generic_plan set jit = off
             set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
             set cpu_index_tuple_cost = 10000', public_function);
    end loop;
end $$;

do $$
begin
    perform trunkline._ensure_store(0);
    perform trunkline._open_period(null) where not exists (select from trunkline.archive_period);
end $$;
