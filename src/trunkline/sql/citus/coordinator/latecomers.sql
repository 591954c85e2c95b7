-- A call that waited for the tables to be distributed would finish in its code for one server. That
-- would draw ids from the reserve, and apply one shard's row addresses to all. It still runs under its
-- old settings, so one of those tells it apart, when it next checks its caller's rights.

create or replace function trunkline._start_again() returns name
language plpgsql stable as $$
begin
    raise serialization_failure using message = 'the queues were distributed during this call';
end $$;

create or replace function trunkline._caller() returns name
language sql stable as $$
    select case when current_setting('cpu_index_tuple_cost') = '10000' then trunkline._start_again()
                else coalesce(nullif(current_setting('role'), 'none')::name, session_user) end
$$;

-- Gives the public functions a cost that differs from _publish_functions's, by too little to matter.
create or replace function trunkline._mark_distributed() returns void
language plpgsql as $$
declare
    published regprocedure;
begin
    for published in
        select p.oid from pg_proc p join pg_namespace n on n.oid = p.pronamespace
        where n.nspname in ('trunkline', 'pgmq', 'mq')
          and 'cpu_index_tuple_cost=10000' = any(p.proconfig)
    loop
        execute format('alter function %s set cpu_index_tuple_cost = 10001', published);
    end loop;
end $$;
