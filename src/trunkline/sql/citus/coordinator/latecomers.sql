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
