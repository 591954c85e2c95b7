-- What holds vacuum back, and sparing the server the vacuums that could remove nothing.

-- Returns the time of the first sample that was taken after a transaction id of this age.
create or replace function trunkline._sampled_after(xid_age integer) returns timestamptz
language sql as $$
    select min(s.at) from trunkline.sample s
    where s.queue_id = (select min(r.queue_id) from trunkline.reading r)
      and s.next_xid::text::bigint - pg_snapshot_xmax(pg_current_snapshot())::text::bigint
          between 1 - xid_age and 0
      and xid_age > 0
$$;

-- Returns whatever keeps vacuum from removing this database's dead rows. PostgreSQL hides the times
-- of other roles' sessions and keeps none for a slot, so those are dated from the first sample that
-- was taken after them.
create or replace function trunkline._holders()
returns table (kind text, name text, xid_age integer, age interval) language sql as $$
    select h.kind, h.name, h.xid_age,
           clock_timestamp() - coalesce(h.since, trunkline._sampled_after(h.xid_age))
    from (
        select case when a.datid is null then 'standby' else 'transaction' end, a.pid::text,
               greatest(age(a.backend_xmin), age(a.backend_xid)), a.xact_start
        from pg_stat_get_activity(null) a
        where a.pid <> pg_backend_pid() and coalesce(a.backend_xmin, a.backend_xid) is not null
          and coalesce(a.datid = (select d.oid from pg_database d
              where d.datname = current_database()), true)
          and a.usesysid is not null  -- Autovacuum has no role, and holds nothing back.
          and a.pid not in (select v.pid from pg_stat_get_progress_info('vacuum') v)
        union all
        select 'prepared transaction', p.gid, age(p.transaction), p.prepared
        from pg_prepared_xacts p where p.database = current_database()
        union all
        select 'replication slot', s.slot_name::text, age(s.xmin), null
        from pg_replication_slots s where s.xmin is not null
    ) h (kind, name, xid_age, since)
$$;

-- Returns what holds back vacuum, oldest first. `name` is a process id, or the name of a prepared
-- transaction or slot. A standby cannot see the primary's, and gives the age from the last reading.
create or replace function trunkline.vacuum_holders()
returns table (kind text, name text, xid_age integer, age interval) language plpgsql as $$
begin
    if not (trunkline._is_owner()
        or exists (select from trunkline.queue q where trunkline._may(q, 'monitor'))) then
        perform trunkline._deny('monitor', null);
    elsif pg_is_in_recovery() then
        return query
        select 'primary', null, null::integer, r.snapshot_age
        from (select * from trunkline.reading t order by t.at desc limit 1) r
        where r.at > clock_timestamp() - interval '1 minute';
    else
        return query
        select * from trunkline._holders() h order by h.xid_age desc, h.age desc nulls last;
    end if;
end $$;

-- Returns how many dead rows a store gathers before autovacuum runs, besides a share of the live.
create or replace function trunkline._vacuum_threshold() returns integer
language sql immutable as $$ select 10000 $$;

-- Autovacuum goes over pinned rows every minute, though it can remove none, and each pass is longer.
-- So while a store's last vacuum has met the snapshot that is still the oldest, this keeps the
-- store's threshold above its dead rows. Switching autovacuum off instead would be for good if upkeep
-- then stopped. Returns how many thresholds it changed, and passes over a store that is being vacuumed.
create or replace function trunkline._pace_vacuum(xid_age integer) returns bigint
language plpgsql set lock_timeout = '1ms' as $$
declare
    held_since timestamptz := trunkline._sampled_after(xid_age);
    store record;
    wanted integer;
    changed bigint := 0;
begin
    for store in
        select c.oid::regclass as name, pg_stat_get_dead_tuples(c.oid) as dead,
               greatest(pg_stat_get_last_autovacuum_time(c.oid),
                        pg_stat_get_last_vacuum_time(c.oid)) as vacuumed_at,
               (select o.option_value::integer from pg_options_to_table(c.reloptions) o
                where o.option_name = 'autovacuum_vacuum_threshold') as threshold
        from pg_inherits i join pg_class c on c.oid = i.inhrelid
        where i.inhparent = 'trunkline.message'::regclass
    loop
        wanted := trunkline._vacuum_threshold();
        if held_since < store.vacuumed_at and held_since < clock_timestamp() - interval '20 seconds'
           and store.dead > wanted then
            -- Each change makes every connection plan again, so it leaves room.
            wanted := case when 2 * store.dead < store.threshold then store.threshold
                           else least(4 * store.dead, 2147483647) end;
        end if;
        continue when wanted = store.threshold;
        begin
            execute format(
                'alter table %s set (autovacuum_vacuum_threshold = %s)', store.name, wanted);
            changed := changed + 1;
        exception when lock_not_available then
            null;
        end;
    end loop;
    return changed;
end $$;
