-- Tests find these on their search path before PostgreSQL's own, and so see the whole cluster. A call
-- that waits for a lock on a node would otherwise look idle. The engine's search path is fixed.

set citus.enable_ddl_propagation = off;
create schema cluster_wide;

create function cluster_wide.waits() returns table (pid integer, blocker integer)
language sql security definer as $$
    select citus_pid_for_gpid(w.waiting_global_pid), citus_pid_for_gpid(w.blocking_global_pid)
    from citus_internal.global_blocked_processes() w
$$;

create function cluster_wide.pg_blocking_pids(waiter integer) returns integer[]
language sql as $$
    select pg_catalog.pg_blocking_pids(waiter)
        || array(select w.blocker from cluster_wide.waits() w where w.pid = waiter)
$$;

create view cluster_wide.pg_locks as
select locktype, database, relation, virtualtransaction, pid, mode, granted from pg_catalog.pg_locks
union
select 'node', null, null, null, w.pid, null, false from cluster_wide.waits() w
where pg_catalog.pg_blocking_pids(w.pid) = '{}';

create view cluster_wide.pg_stat_activity as
select datid, datname, pid, usesysid, usename, application_name, backend_start, xact_start,
       query_start, state_change, state, backend_xid, backend_xmin, query, backend_type, wait_event,
       case when state = 'active' and pid in (select w.pid from cluster_wide.waits() w)
            then 'Lock' else wait_event_type end as wait_event_type
from pg_catalog.pg_stat_activity where application_name !~ '^(citus_|Citus )';

-- Moves a test's clock on every node.
create function cluster_wide.setval(name regclass, value bigint) returns bigint
language sql as $$
    select pg_catalog.setval(name, value) from run_command_on_workers(format(
        'do $do$ begin create sequence if not exists %1$s; perform pg_catalog.setval(%1$L, %2$s); end $do$',
        name, value)) limit 1
$$;

grant usage on schema cluster_wide to public;
grant select on all tables in schema cluster_wide to public;
