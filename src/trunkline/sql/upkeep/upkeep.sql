-- Upkeep: the work that no send or receive triggers. Delivery never depends on it.

-- Buries up to `batch` messages whose time to live has run out, within the budget of bytes. Returns
-- how many, and whether more may be left.
create or replace function trunkline._expire_messages(
    batch integer, out done bigint, out more boolean
) language plpgsql set lock_timeout = '50ms' as $$
declare
    at timestamptz := clock_timestamp();
    bytes_left bigint := trunkline._byte_budget();
    expired record;
    q trunkline.queue;
    places tid[];
begin
    done := 0;
    for expired in
        select e.queue_id, array_agg(e.ctid) as places
        from (select m.queue_id, m.ctid from trunkline.message m
              where m.expires_at <= at and coalesce(m.leased_until <= at, true)
              order by m.expires_at limit batch for update skip locked) e
        group by e.queue_id
    loop
        select * into q from trunkline.queue t where t.id = expired.queue_id;
        continue when not found or not trunkline._keep_queue(q);
        select * into places, bytes_left from trunkline._fit(q, expired.places, bytes_left, 1);
        done := done + trunkline._bury(q, places, 'expired');
        exit when bytes_left < 0;
    end loop;
    more := done >= batch or bytes_left < 0;
end $$;

-- Does one task, and returns how much it did and whether more is left. `cutoff` and `xid_age` say
-- what is older than every snapshot.
create or replace function trunkline._upkeep_task(
    task text, batch integer, cutoff timestamptz, xid_age integer, out done bigint, out more boolean
) language plpgsql as $$
begin
    case task
    when 'sampled queues' then select trunkline._sample_queues(batch), false into done, more;
    when 'scheduled messages' then select * into done, more from trunkline._run_schedules(batch);
    when 'vacuum thresholds' then done := trunkline._pace_vacuum(xid_age);
    when 'dropped queues' then done := trunkline._finish_drops(batch);
    when 'expired messages' then select * into done, more from trunkline._expire_messages(batch);
    when 'opened periods' then done := trunkline._rotate_archive();
    when 'trimmed archive' then select * into done, more from trunkline._trim_archive(batch);
    when 'dropped periods' then done := trunkline._drop_periods();
    when 'idle keys' then select * into done, more from trunkline._forget_keys(batch, cutoff);
    when 'forgotten dedupe keys' then done := trunkline._forget_dedupes(batch, cutoff, xid_age);
    end case;
    more := coalesce(more, done >= batch);
end $$;

-- Does a bounded round of upkeep for all queues. Returns a row for each task, with how much it did
-- and whether more is left; or no rows if another round is running. Call it in a transaction of its
-- own. The tasks whose locks matter to others come last, just before the commit.
--
-- A task that meets a lock is left to the next round. One that is cancelled or times out ends
-- this round, and what the earlier tasks did stays done.
create or replace function trunkline.upkeep(
    batch integer default 10000, caller trunkline.caller default trunkline._caller()
) returns table (task text, done bigint, more boolean) language plpgsql security definer as $$
declare
    idle record;
begin
    if not (trunkline._is_owner(caller)
            or exists (select from trunkline.queue q where trunkline._may(q, 'consume', caller))) then
        perform trunkline._deny('consume', null, caller);
    elsif trunkline._count('batch', batch) = 0 then
        perform trunkline._refuse('batch', '1 or more', '0');
    elsif not pg_try_advisory_xact_lock(hashtextextended('trunkline.upkeep', 0)) then
        return;
    end if;
    -- What was used since the oldest snapshot stays: vacuum could not remove its dead rows.
    select clock_timestamp() - interval '1 minute' - coalesce(max(h.age), '0') as cutoff,
           coalesce(max(h.xid_age), -1) as xid_age
    into idle from trunkline._holders() h;
    foreach task in array array[
        'sampled queues', 'scheduled messages', 'vacuum thresholds', 'dropped queues',
        'expired messages', 'opened periods', 'trimmed archive', 'dropped periods', 'idle keys',
        'forgotten dedupe keys'
    ] loop
        begin
            select * into done, more
            from trunkline._upkeep_task(task, batch, idle.cutoff, idle.xid_age);
            return next;
        exception
            when lock_not_available or deadlock_detected then
                return query select task, 0::bigint, false;
            when query_canceled then
                raise warning 'upkeep stopped at %: %', task, sqlerrm;
                return query select task, 0::bigint, true;
                return;
        end;
    end loop;
end $$;
