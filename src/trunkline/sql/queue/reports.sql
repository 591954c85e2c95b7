-- Reporting dead letters, as for an alert. Each is handed out until someone marks it as reported,
-- however it died and whoever was running then.

-- As claim_dead_letter, for one queue.
create or replace function trunkline._claim_report(q trunkline.queue, lease interval)
returns setof trunkline.dead_letter language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    place tid;
begin
    select d.ctid into place from trunkline.dead_letter d
    where d.queue_id = q.id and d.report_from <= at
    order by d.report_from, d.id limit 1 for update skip locked;
    if found then
        return query
        update trunkline.dead_letter d set report_from = at + lease where d.ctid = place returning d.*;
    end if;
end $$;

-- Returns at most one dead letter of these queues that is not yet reported, and hands it to nobody
-- else for `lease`. Locks that row, and skips those that others have locked.
create or replace function trunkline.claim_dead_letter(
    queues text[], lease interval default '1 minute',
    caller trunkline.caller default trunkline._caller()
) returns table (
    queue text, id bigint, body json, errors jsonb, reason text, attempt integer, headers jsonb,
    key text, priority smallint, sent_at timestamptz, died_at timestamptz
) language plpgsql security definer as $$
declare
    held interval := trunkline._duration('lease', lease);
    q trunkline.queue;
begin
    perform trunkline._length('queues', queues);
    foreach queue in array queues loop
        q := trunkline._queue(queue, 'consume', caller, keeping => false);
        return query
        select q.name collate "default", d.id, d.body, d.errors, d.reason, d.attempt, d.headers,
               d.key collate "default", d.priority, d.sent_at, d.died_at
        from trunkline._claim_report(q, held) d;
        exit when found;
    end loop;
end $$;

-- Marks a dead letter as reported. Returns false if it is gone, or was redriven and died again.
create or replace function trunkline.mark_reported(
    queue text, id bigint, died_at timestamptz, caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    update trunkline.dead_letter d set report_from = null
    where d.queue_id = q.id and d.id = mark_reported.id and d.died_at = mark_reported.died_at;
    return found;
end $$;
