-- What holds vacuum back, and sparing the server the vacuums that could remove nothing.

-- Returns the time of the first reading that was taken after a transaction id of this age.
create or replace function trunkline._sampled_after(xid_age integer) returns timestamptz
language sql as $$
    select min(s.at) from trunkline.reading s
    where s.queue_id = (select min(r.queue_id) from trunkline.reading r)
      and s.next_xid::text::bigint - pg_snapshot_xmax(pg_current_snapshot())::text::bigint
          between 1 - xid_age and 0
      and xid_age > 0
$$;

-- Returns whatever keeps vacuum from removing this database's dead rows. PostgreSQL hides the times
-- of other roles' sessions and keeps none for a slot, so those are dated from the first reading that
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
create or replace function trunkline.vacuum_holders(
    caller trunkline.caller default trunkline._caller()
) returns table (kind text, name text, xid_age integer, age interval) language plpgsql security definer as $$
begin
    if not (trunkline._is_owner(caller)
        or exists (select from trunkline.queue q where trunkline._may(q, 'monitor', caller))) then
        perform trunkline._deny('monitor', null, caller);
    elsif pg_is_in_recovery() then
        return query
        select 'primary', null, null::integer, r.snapshot_age
        from (select t.* from trunkline.queue q, trunkline._latest_reading(q) t
              order by t.at desc limit 1) r
        where r.at > clock_timestamp() - interval '1 minute';
    else
        return query
        select * from trunkline._holders() h order by h.xid_age desc, h.age desc nulls last;
    end if;
end $$;

-- Returns the options that have autovacuum wait for this many dead rows, besides a share of the
-- live, in a store or in its TOAST table.
create or replace function trunkline._thresholds(dead bigint, toast boolean) returns text
language sql immutable as $$
    select case when toast then 'toast.' else
               'autovacuum_analyze_threshold = ' || greatest(dead, 1000000)::text || ', ' end
        || 'autovacuum_vacuum_threshold = ' || dead::text
$$;

create or replace function trunkline._usual_threshold() returns bigint
language sql immutable as $$ select 10000::bigint $$;

-- Autovacuum goes over pinned rows every minute, though it can remove none, and each pass is longer.
-- So while a table's last vacuum has met the snapshot that is still the oldest, this keeps its
-- thresholds above its dead rows. Switching autovacuum off instead would be for good if upkeep then
-- stopped. Returns how many tables it changed, and passes over one that is being vacuumed.
create or replace function trunkline._pace_vacuum(xid_age integer) returns bigint
language plpgsql set lock_timeout = '1ms' as $$
declare
    held_since timestamptz := trunkline._sampled_after(xid_age);
    t record;
    wanted bigint;
    changed bigint := 0;
begin
    for t in
        select s.oid::regclass as store, c.oid <> s.oid as toast,
               pg_stat_get_dead_tuples(c.oid) as dead,
               greatest(pg_stat_get_last_autovacuum_time(c.oid),
                        pg_stat_get_last_vacuum_time(c.oid)) as vacuumed_at,
               (select o.option_value::numeric from pg_options_to_table(c.reloptions) o
                where o.option_name = 'autovacuum_vacuum_threshold') as threshold
        from pg_inherits i join pg_class s on s.oid = i.inhrelid
        join pg_class c on c.oid = any(array[s.oid, s.reltoastrelid])
        where i.inhparent = 'trunkline.message'::regclass
    loop
        wanted := trunkline._usual_threshold();
        if held_since < t.vacuumed_at and held_since < clock_timestamp() - interval '20 seconds'
           and t.dead > wanted then
            -- Each change makes every connection plan again, so it leaves room.
            wanted := case when 2 * t.dead < t.threshold then t.threshold
                           else least(4 * t.dead, 2147483647) end;
        end if;
        continue when wanted = t.threshold;
        begin
            execute format(
                'alter table %s set (%s)', t.store, trunkline._thresholds(wanted, t.toast));
            changed := changed + 1;
        exception when lock_not_available then
            null;
        end;
    end loop;
    return changed;
end $$;
