-- A latecomer is a call that waited for the tables to be distributed. It would finish in its code for
-- one server, which draws ids from the reserve and applies one shard's row addresses to all. So on
-- Citus a proof also names the distributed tables. A latecomer's does not, and it is stopped when it
-- checks its caller's rights, which is after it has waited for the queue's row.

create or replace function trunkline._backend() returns bigint
language sql stable as $$  -- replaces 349f9090
    select pg_catalog.int8or(
        pg_catalog.int8shl('trunkline.home'::pg_catalog.regclass::pg_catalog.oid::bigint, 32),
        pg_catalog.pg_backend_pid()::bigint)
$$;

create or replace function trunkline._refuse_proof(caller trunkline.caller) returns oid
language plpgsql stable as $$  -- replaces 3a38fdc1
begin
    if caller[2] = pg_backend_pid()
       and caller[3] = trunkline._microseconds(pg_catalog.statement_timestamp()) then
        raise serialization_failure using message = 'the queues were distributed during this call';
    end if;
    raise insufficient_privilege using
        message = 'the caller argument is not from this statement. Leave it out.';
end $$;
