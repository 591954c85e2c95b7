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

-- Deletes up to `batch` dedupe keys whose window has ended, and returns how many.
create or replace function trunkline._forget_dedupes(batch integer) returns bigint
language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    forgotten bigint;
begin
    delete from trunkline.dedupe t where t.ctid = any(array(
        select d.ctid from trunkline.dedupe d where d.until <= at
        order by d.until limit batch for update skip locked));
    get diagnostics forgotten = row_count;
    return forgotten;
end $$;

-- Does a bounded round of upkeep for all queues. Returns a row for each task, with how much it did
-- and whether more is left; or no rows if another round is running. Call it in a transaction of its
-- own. The tasks whose locks matter to others come last, just before the commit.
create or replace function trunkline.upkeep(batch integer default 10000)
returns table (task text, done bigint, more boolean) language plpgsql as $$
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
    foreach task in array array['expired messages', 'opened periods', 'trimmed archive',
                                'dropped periods', 'forgotten dedupe keys'] loop
        done := case task
            when 'expired messages' then trunkline._expire_messages(batch)
            when 'opened periods' then trunkline._rotate_archive()
            when 'trimmed archive' then trunkline._trim_archive(batch)
            when 'dropped periods' then trunkline._drop_periods()
            when 'forgotten dedupe keys' then trunkline._forget_dedupes(batch)
        end;
        more := done >= batch;
        return next;
    end loop;
end $$;
