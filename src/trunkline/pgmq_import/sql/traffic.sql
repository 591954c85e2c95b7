-- Finding a gap in live traffic. PGMQ's functions get a prelude for the time of the import, and
-- keep their own text after it, between two marks.

-- Replaces the source of a function, and keeps all else about it.
create function pg_temp.set_source(target oid, source text) returns void
language plpgsql as $$
begin
    execute (select replace(pg_get_functiondef(p.oid), p.prosrc, source) from pg_proc p where p.oid = target);
end $$;

-- Returns the columns of a call `r` that a function returns. The facade's have more than an old one's.
create function pg_temp.result_columns(p pg_proc) returns text
language sql stable as $$
    select concat_ws('.', 'r', nullif(array_to_string(pg_temp.columns(t.typrelid), ', r.'), ''))
    from pg_type t where t.oid = p.prorettype
$$;

-- Returns statements that hand a call on to whichever function has its name by then.
create function pg_temp.forward(p pg_proc) returns text
language sql stable as $$
    select format(case when p.prorettype = 'void'::regtype then 'perform %2$s; return;'
                       when p.proretset then 'return query select %1$s from %2$s r; return;'
                       when p.proname = 'metrics' then 'return (select row(%1$s) from %2$s r);'
                       else 'return %2$s;' end,
                  pg_temp.result_columns(p),
                  format('pgmq.%I(%s)', p.proname, string_agg('$' || n, ', ' order by n)))
    from generate_series(1, p.pronargs) n
$$;

-- The gate is an advisory lock that each call shares until its transaction ends. Closing it stops
-- new transactions in one place while open ones finish, where locking table after table would trap
-- those that use two queues. A call that had to wait starts again by name, and so in the facade.
-- It first locks some table, because that is when a backend learns of changes to the catalog.
create function pg_temp.gate_prelude(p pg_proc) returns text
language sql stable as $$
    select format($prelude$
        if not pg_try_advisory_xact_lock_shared(1953655150, 1) then
            perform pg_advisory_xact_lock_shared(1953655150, 1);
            perform from pg_catalog.pg_am;
            %s
        end if;$prelude$,
        case when p.proname <> '_send_batch' then pg_temp.forward(p) end)
$$;

-- A polling read keeps its table locked while it sleeps, so with a few of them there is never a gap.
-- This makes each try in a subtransaction, and rolls back an empty one to let go.
create function pg_temp.poll_prelude(p pg_proc) returns text
language sql stable as $$
    select format($prelude$
        declare
            stop_at timestamptz := clock_timestamp() + make_interval(secs => max_poll_seconds);
        begin
            while clock_timestamp() < stop_at loop
                begin
                    return query select %s from pgmq.%I(queue_name, vt, qty%s) r;
                    exit when found;
                    raise sqlstate 'TL999';
                exception when sqlstate 'TL999' then
                    perform pg_sleep(poll_interval_ms / 1000.0);
                end;
            end loop;
            return;
        end;$prelude$,
        pg_temp.result_columns(p), replace(p.proname, '_with_poll', ''),
        case when 'conditional' = any(p.proargnames) then ', conditional' end)
$$;

-- The functions in SQL only call those in PL/pgSQL, and need no prelude.
create function pg_temp.add_preludes() returns void
language sql as $$
    select pg_temp.set_source(p.oid, format(
        E'begin %s\n/* PGMQ */%s/* PGMQ */%s end',
        case when p.proname like e'%\\_with\\_poll' then pg_temp.poll_prelude(p) else pg_temp.gate_prelude(p) end,
        p.prosrc, case when p.prosrc !~ e';\\s*$' then ';' end))
    from pg_temp.own_objects('pgmq') o join pg_proc p on (p.tableoid, p.oid) = (o.classid, o.objid)
    where p.proargnames[1] = 'queue_name'
      and p.proname ~ '^(_?send|read|pop|set_vt|delete|archive|purge|metrics|create|drop)'
      and p.prolang = (select l.oid from pg_language l where l.lanname = 'plpgsql')
      and strpos(p.prosrc, '/* PGMQ */') = 0
$$;

create function pg_temp.remove_preludes(schema text) returns void
language sql as $$
    select pg_temp.set_source(p.oid, split_part(p.prosrc, '/* PGMQ */', 2)) from pg_proc p
    where p.pronamespace = to_regnamespace(schema) and strpos(p.prosrc, '/* PGMQ */') > 0
$$;

-- Closes the gate and locks the old tables. All the waits together get one lock_timeout.
create function pg_temp.stop_traffic() returns void
language plpgsql as $$
declare
    deadline timestamptz := clock_timestamp() + current_setting('lock_timeout')::interval;
    statement text;
begin
    -- For writers that do not pass the gate, another order may succeed where this one failed.
    foreach statement in array 'select pg_advisory_xact_lock(1953655150, 1)'::text || array(
        select format('lock table only %s in access exclusive mode', t.relation)
        from trunkline_import.source s,
             pg_temp.tree(pg_temp.old_table(s.id)) with ordinality t (relation, n)
        order by md5(s.name || now()), s.is_archive, t.n
    ) || array(
        select format('lock table %s in exclusive mode', t) from pg_temp.settings_tables('pgmq_old') t
    ) loop
        perform set_config('lock_timeout', greatest(
            1, 1000 * extract(epoch from deadline - clock_timestamp()))::integer::text, true);
        execute statement;
    end loop;
end $$;

-- Returns the other transactions that are past the gate, or have a lock on a table of PGMQ.
create function pg_temp.holders() returns table (transaction text, pid integer)
language sql as $$
    select distinct l.virtualtransaction, l.pid from pg_locks l
    where l.granted and l.pid is distinct from pg_backend_pid()
      and l.database = (select d.oid from pg_database d where d.datname = current_database())
      and ((l.locktype, l.classid, l.objid, l.objsubid) = ('advisory', 1953655150, 1, 2)
           or l.relation in (
               select c.oid from pg_class c
               where c.relnamespace = coalesce(to_regnamespace('pgmq_old'), to_regnamespace('pgmq'))))
$$;
