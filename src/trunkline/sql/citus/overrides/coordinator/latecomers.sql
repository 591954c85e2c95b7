-- A latecomer is a call that waited for the tables to be distributed. It would finish in its code for
-- one server, which draws ids from the reserve and applies one shard's row addresses to all. So it is
-- stopped when it next checks its caller's rights.
--
-- All that tells it from a new call is the settings of the function that it entered by. Only a
-- superuser may give a function a custom setting, so the mark is one that _publish_functions gives
-- anyway: cpu_index_tuple_cost, at a value that no user would choose.

create or replace function trunkline._caller() returns name
language sql stable as $$  -- replaces cb4be786
    select case when current_setting('cpu_index_tuple_cost') = trunkline._one_server_mark()
                then trunkline._stop_latecomer()
                else coalesce(nullif(current_setting('role'), 'none')::name, session_user) end
$$;
