-- Making a commit take two phases whenever it must be atomic.

-- Citus commits a transaction that wrote on one node in one phase, even if it also wrote to plain
-- tables here, and a crash could then keep one write without the other. A write to a Citus table on
-- the coordinator, even of nothing, makes it use two. In one phase, Citus would also hide the SQLSTATE
-- of a failure to serialize.
--
-- Citus also overlooks a write to a second node if it comes over a connection that a read has opened.
-- So the shards that were written to are counted here, by the lock that it holds on each: of class 8
-- for colocated shards, and 4 for others.
create or replace function trunkline._before_commit() returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if pg_current_xact_id_if_assigned() is not null
       or current_setting('transaction_isolation') = 'serializable'
       or (select count(*) > 1 from pg_locks l
           where l.pid = pg_backend_pid() and l.locktype = 'advisory' and l.objsubid in (4, 8)) then
        delete from trunkline.two_phase;
    end if;
    return true;
end $$;

-- Has _before_commit called when this transaction commits, which is when PostgreSQL runs the query
-- of a held cursor. A deferred trigger would itself be a write here, and so cost every call both
-- phases.
create or replace function trunkline._watch_commit() returns void
language plpgsql as $$
begin
    if exists (select from pg_cursor() c where c.name = 'trunkline_commit') then
        -- Only an earlier transaction's is closed, since no savepoint would bring it back.
        if current_setting('trunkline.watching', true) = 'on' then
            return;
        end if;
        execute 'close trunkline_commit';
    end if;
    perform set_config('trunkline.watching', 'on', true);
    execute 'declare trunkline_commit no scroll cursor with hold for
             select trunkline._before_commit()';
end $$;
