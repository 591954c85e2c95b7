-- A function named _part_* always runs on the shard, so what it calls is the engine's own. These are
-- for the coordinator's stand-ins, whose originals serve several queues at once.

-- Returns how soon, if within this time, the queue may have a message. It travels as a read, since
-- all that it may write is a floor.
create or replace function trunkline._part_wait(q trunkline.queue, within interval)
returns setof interval language sql as $$
    select w.ready_in from trunkline.prepare_wait(array[q.name], greatest(within, '0')) w
$$;

create or replace function trunkline._part_clock(q trunkline.queue) returns setof timestamptz
language sql as $$ select clock_timestamp() $$;

create or replace function trunkline._part_has_report(q trunkline.queue) returns setof boolean
language sql as $$
    select true from trunkline.dead_letter d
    where d.queue_id = q.id and d.report_from <= statement_timestamp()
    order by d.report_from, d.id limit 1
$$;

create or replace function trunkline._part_report(q trunkline.queue, lease interval)
returns table (
    queue text, id bigint, body json, errors jsonb, reason text, attempt integer, headers jsonb,
    key text, priority smallint, sent_at timestamptz, died_at timestamptz
) language sql as $$ select * from trunkline.claim_dead_letter(array[q.name], lease) $$;

create or replace function trunkline._part_has_spent(q trunkline.queue) returns setof boolean
language sql as $$
    select true from trunkline.archive a
    where a.queue_id = q.id and a.archived_at > '-infinity'
      and a.archived_at < statement_timestamp() - q.retention
    order by a.archived_at limit 1
$$;

-- Passes over at least `count` ids, and returns the one that comes next.
create or replace function trunkline._part_skip(q trunkline.queue, count integer)
returns setof bigint language sql as $$
    select setval(q.ids, nextval(q.ids) + (count - 1) / s.seqincrement * s.seqincrement)
        + s.seqincrement
    from pg_sequence s where s.seqrelid = q.ids
$$;

-- Does up to `batch` of a task of upkeep, and returns how much. All but trimming serve the whole
-- shard.
create or replace function trunkline._part_upkeep(
    q trunkline.queue, task text, batch integer, cutoff timestamptz
) returns bigint language plpgsql as $$
declare
    trimmed bigint;
begin
    case task
    when 'expire' then return trunkline._expire_messages(batch);
    when 'dedupes' then
        -- The age of a transaction id is this node's own.
        return trunkline._forget_dedupes(batch, cutoff, greatest(
            -1, (select max(age(p.transaction)) from pg_prepared_xacts p
                 where p.database = current_database()),
            (select max(greatest(age(a.backend_xmin), age(a.backend_xid)))
             from pg_stat_get_activity(null) a where a.pid <> pg_backend_pid()
               and a.datid = (select d.oid from pg_database d where d.datname = current_database()))));
    when 'turns' then return trunkline._forget_turns(batch, cutoff);
    when 'trim' then
        cutoff := clock_timestamp() - q.retention;
        delete from trunkline.archive t using (
            select a.id, a.period from trunkline.archive a
            where a.queue_id = q.id and a.archived_at > '-infinity' and a.archived_at < cutoff
            order by a.archived_at limit batch for update skip locked) o
        where (t.queue_id, t.id, t.period) = (q.id, o.id, o.period);
        get diagnostics trimmed = row_count;
        return trimmed;
    end case;
end $$;

-- Returns the rows behind a facade's views.
create or replace function trunkline._part_messages(q trunkline.queue)
returns setof trunkline.message language sql stable as $$
    select * from trunkline.message m
    where m.queue_id = q.id and m.track in (0, 1) and m.store = q.store
$$;

create or replace function trunkline._part_archive(q trunkline.queue)
returns setof trunkline.archive language sql stable as $$
    select * from trunkline.archive a where a.queue_id = q.id
$$;

if to_regproc('pgmq._trunkline_queue') is not null then
    create or replace function pgmq._part_metrics(q trunkline.queue) returns pgmq.metrics_result
    language sql as $$ select pgmq.metrics(q.name) $$;
end if;
