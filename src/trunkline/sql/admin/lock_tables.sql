-- Stopping all traffic, for an upgrade or a move, without deadlocking it. The installer loads this
-- file first, so it must work on the tables of every release.

-- Returns how long one try may hold up the traffic. That is less than deadlock_timeout, so that in
-- a deadlock it is never the application that has to give way.
create or replace function trunkline._one_try() returns interval
language sql as $$
    select least(nullif(current_setting('lock_timeout'), '0')::interval, '0.5 s',
                 current_setting('deadlock_timeout')::interval / 2)
$$;

create or replace function trunkline._give_up_at() returns timestamptz
language sql as $$
    select clock_timestamp()
        + coalesce(nullif(current_setting('lock_timeout'), '0'), '1 minute')::interval
$$;

create or replace function trunkline._wait_at_most(wait interval) returns text
language sql as $$
    select set_config('lock_timeout', greatest(1, date_part('epoch', wait) * 1000)::bigint::text, true)
$$;

-- Returns Trunkline's tables and the owner's views of them, in the order in which a call meets
-- them: a view if it reads one, then the queue's row, then the rest.
create or replace function trunkline._relations() returns table (name regclass, is_view boolean)
language sql as $$
    with tables as (
        select c.oid from pg_class c
        where c.relkind in ('r', 'p') and not c.relispartition
          and (c.relnamespace = 'trunkline'::regnamespace
               or (c.relnamespace = to_regnamespace('pgmq') and c.relname = '_registry'))
    )
    select c.oid, c.relkind = 'v' from pg_class c
    where pg_get_userbyid(c.relowner) = current_user and c.oid in (
        select t.oid from tables t
        union all
        select r.ev_class from (
            select 'pg_class'::regclass, t.oid from tables t
            union all  -- On Citus, a facade's views read their tables through functions.
            select p.tableoid, p.oid from pg_proc p
            where p.proname in ('_require_reader', '_live_rows', '_archived_rows')
              and p.pronamespace = 'trunkline'::regnamespace
        ) used (catalog, id)
        join pg_depend d on (d.refclassid, d.refobjid) = (used.catalog, used.id)
        join pg_rewrite r on (r.tableoid, r.oid) = (d.classid, d.objid)
    ) and c.relkind <> 'm'
    order by c.relkind <> 'v', c.oid <> 'trunkline.queue'::regclass, c.oid
$$;

-- Locks all of them until the commit, or raises 55P03 and holds none.
create or replace function trunkline._lock_tables(give_up_at timestamptz) returns void
language plpgsql as $$
declare
    one_try interval := trunkline._one_try();
    callers_timeout text := current_setting('lock_timeout');
    r record;
    deadline timestamptz;
begin
    loop
        begin
            -- Autovacuum gives way only after deadlock_timeout. No send or receive waits for this.
            perform trunkline._wait_at_most(current_setting('deadlock_timeout')::interval + one_try);
            for r in select * from trunkline._relations() where not is_view loop
                execute format('lock table %s in share update exclusive mode', r.name);
            end loop;

            deadline := clock_timestamp() + one_try;
            for r in select * from trunkline._relations() loop
                perform trunkline._wait_at_most(deadline - clock_timestamp());
                -- LOCK on a view would take its tables too, out of turn.
                execute format(case when r.is_view then 'alter view %s owner to current_user'
                                    else 'lock table %s in access exclusive mode' end, r.name);
            end loop;
            perform set_config('lock_timeout', callers_timeout, true);
            return;
        exception when lock_not_available or deadlock_detected then
            perform trunkline._give_way(give_up_at, true);
        end;
    end loop;
end $$;

-- Returns the other transactions that have locked one of them. Autovacuum does not count.
create or replace function trunkline._table_holders() returns table (transaction text, holder text)
language sql as $$
    select distinct l.virtualtransaction, coalesce('process ' || l.pid, 'a prepared transaction')
    from pg_locks l join trunkline._relations() r on r.name = l.relation
    where l.database = (select d.oid from pg_database d where d.datname = current_database())
      and l.granted and l.mode <> 'ShareUpdateExclusiveLock'
      and l.pid is distinct from pg_backend_pid()
$$;

-- After a try that failed, lets the traffic catch up. With `outwait`, also waits for whoever was in
-- the way, such as pg_dump, which holds up nobody. Raises 55P03 once it is time to give up.
create or replace function trunkline._give_way(give_up_at timestamptz, outwait boolean)
returns void language plpgsql as $$
declare
    in_the_way text[] := array(select h.transaction from trunkline._table_holders() h);
    holders text;
begin
    loop
        perform pg_sleep_for(least(trunkline._one_try(), give_up_at - clock_timestamp()));
        select string_agg(h.holder, ', ' order by h.holder) into holders
        from trunkline._table_holders() h where h.transaction = any(in_the_way);
        if clock_timestamp() >= give_up_at then
            raise lock_not_available using message = format(
                'Gave up waiting for %s, and changed nothing. Try again, or set a longer lock_timeout.',
                coalesce(holders, 'a lock'));
        end if;
        exit when holders is null or not outwait;
    end loop;
end $$;
