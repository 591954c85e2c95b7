-- How an upgrade stops the traffic. Functions named _install_* exist only while install.sql runs.

create function trunkline._install_wait_at_most(wait interval) returns text
language sql as $$
    select set_config('lock_timeout', greatest(1, date_part('epoch', wait) * 1000)::bigint::text, true)
$$;

-- Returns Trunkline's tables and the owner's views of them, in the order in which a call meets
-- them: a view if it reads one, then the queue's row, then the rest.
create function trunkline._install_relations() returns table (name regclass, is_view boolean)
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
        select r.ev_class from tables t
        join pg_depend d on (d.refclassid, d.refobjid) = ('pg_class'::regclass, t.oid)
        join pg_rewrite r on (r.tableoid, r.oid) = (d.classid, d.objid)
    ) and c.relkind <> 'm'
    order by c.relkind <> 'v', c.oid <> 'trunkline.queue'::regclass, c.oid
$$;

-- Locks all of them, holding up the traffic for at most `one_try`, or raises 55P03.
create function trunkline._install_lock_tables(one_try interval) returns void
language plpgsql as $$
declare
    r record;
    deadline timestamptz;
begin
    -- Autovacuum gives way only after deadlock_timeout. No send or receive waits for this lock.
    perform trunkline._install_wait_at_most(current_setting('deadlock_timeout')::interval + one_try);
    for r in select * from trunkline._install_relations() where not is_view loop
        execute format('lock table %s in share update exclusive mode', r.name);
    end loop;

    deadline := clock_timestamp() + one_try;
    for r in select * from trunkline._install_relations() loop
        perform trunkline._install_wait_at_most(deadline - clock_timestamp());
        -- LOCK on a view would take its tables too, out of turn.
        execute format(case when r.is_view then 'alter view %s owner to current_user'
                            else 'lock table %s in access exclusive mode' end, r.name);
    end loop;
end $$;

-- Returns the other transactions that have locked one of them. Autovacuum does not count.
create function trunkline._install_holders() returns table (transaction text, holder text)
language sql as $$
    select distinct l.virtualtransaction, coalesce('process ' || l.pid, 'a prepared transaction')
    from pg_locks l join trunkline._install_relations() r on r.name = l.relation
    where l.database = (select d.oid from pg_database d where d.datname = current_database())
      and l.granted and l.mode <> 'ShareUpdateExclusiveLock'
      and l.pid is distinct from pg_backend_pid()
$$;

-- After a try that failed, lets the traffic catch up. An upgrade also outwaits whoever was in its
-- way, such as pg_dump, which holds up nobody. Raises 55P03 once it is time to give up.
create function trunkline._install_give_way(
    upgrading boolean, pause interval, give_up_at timestamptz
) returns void language plpgsql as $$
declare
    in_the_way text[] := array(select h.transaction from trunkline._install_holders() h);
    holders text;
begin
    loop
        perform pg_sleep_for(least(pause, give_up_at - clock_timestamp()));
        select string_agg(h.holder, ', ' order by h.holder) into holders
        from trunkline._install_holders() h where h.transaction = any(in_the_way);
        if clock_timestamp() >= give_up_at then
            raise lock_not_available using message = format(
                'Gave up waiting for %s, and changed nothing. Try again, or set a longer lock_timeout.',
                coalesce(holders, 'a lock'));
        end if;
        exit when holders is null or not upgrading;
    end loop;
end $$;
