-- Upkeep: the work that no send or receive triggers. Delivery never depends on it.

-- Buries up to `batch` messages whose time to live has run out, and returns how many.
create or replace function trunkline._expire_messages(batch integer) returns bigint
language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
begin
    return (
        select coalesce(sum(trunkline._bury(q, g.places, 'expired')), 0)
        from (select e.queue_id, array_agg(e.ctid) as places
              from (select m.queue_id, m.ctid from trunkline.message m
                    where m.expires_at <= at and coalesce(m.leased_until <= at, true)
                    order by m.expires_at limit batch for update skip locked) e
              group by e.queue_id) g
        join trunkline.queue q on q.id = g.queue_id);
end $$;

-- Does a bounded round of upkeep for all queues. Returns a row for each task, with how much it did
-- and whether more is left; or no rows if another round is running. Call it in a transaction of its
-- own. The tasks whose locks matter to others come last, just before the commit.
create or replace function trunkline.upkeep(batch integer default 10000)
returns table (task text, done bigint, more boolean) language plpgsql as $$
declare
    idle record;
begin
    if not (trunkline._is_owner()
            or exists (select from trunkline.queue q where trunkline._may(q, 'consume'))) then
        perform trunkline._deny('consume', null);
    elsif trunkline._count('batch', batch) = 0 then
        perform trunkline._refuse('batch', '1 or more', '0');
    elsif not pg_try_advisory_xact_lock(hashtextextended('trunkline.upkeep', 0)) then
        return;
    end if;
    return query select 'sampled queues', trunkline._sample_queues(batch), false;
    return query select 'scheduled messages', r.done, r.more from trunkline._run_schedules(batch) r;
    -- What was used since the oldest snapshot stays: vacuum could not remove its dead rows.
    select clock_timestamp() - interval '1 minute' - coalesce(max(h.age), '0') as cutoff,
           coalesce(max(h.xid_age), -1) as xid_age
    into idle from trunkline._holders() h;
    foreach task in array array[
        'vacuum thresholds', 'expired messages', 'opened periods', 'trimmed archive',
        'dropped periods', 'idle keys', 'forgotten dedupe keys'
    ] loop
        done := case task
            when 'vacuum thresholds' then trunkline._pace_vacuum(idle.xid_age)
            when 'expired messages' then trunkline._expire_messages(batch)
            when 'opened periods' then trunkline._rotate_archive()
            when 'trimmed archive' then trunkline._trim_archive(batch)
            when 'dropped periods' then trunkline._drop_periods()
            when 'idle keys' then trunkline._forget_turns(batch, idle.cutoff)
            when 'forgotten dedupe keys' then
                trunkline._forget_dedupes(batch, idle.cutoff, idle.xid_age)
        end;
        more := done >= batch;
        return next;
    end loop;
end $$;
