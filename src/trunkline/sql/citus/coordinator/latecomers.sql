-- A latecomer is a call that waited for the tables to be distributed. It would finish in its code for
-- one server, which draws ids from the reserve and applies one shard's row addresses to all. So it is
-- stopped when it next checks its caller's rights.
--
-- All that tells it from a new call is the settings of the function that it entered by. Only a
-- superuser may give a function a custom setting, so the mark is one that _publish_functions gives
-- anyway: cpu_index_tuple_cost, at a value that no user would choose.

create or replace function trunkline._one_server_mark() returns text
language sql immutable as $$ select '10000' $$;

-- Takes the mark off the public functions, by a change that is too small to alter a plan.
create or replace function trunkline._unmark_functions() returns void
language plpgsql as $$
declare
    published regprocedure;
begin
    for published in
        select p.oid from pg_proc p join pg_namespace n on n.oid = p.pronamespace
        where n.nspname in ('trunkline', 'pgmq', 'mq')
          and 'cpu_index_tuple_cost=' || trunkline._one_server_mark() = any(p.proconfig)
    loop
        execute format('alter function %s set cpu_index_tuple_cost = %s',
                       published, trunkline._one_server_mark()::integer + 1);
    end loop;
    assert found, 'no public function has the mark';
end $$;

create or replace function trunkline._stop_latecomer() returns name
language plpgsql stable as $$
begin
    raise serialization_failure using message = 'the queues were distributed during this call';
end $$;

create or replace function trunkline._caller() returns name
language sql stable as $$
    select case when current_setting('cpu_index_tuple_cost') = trunkline._one_server_mark()
                then trunkline._stop_latecomer()
                else coalesce(nullif(current_setting('role'), 'none')::name, session_user) end
$$;
