-- Functions that the coordinator's overrides call. The manifest routes each to a shard, so what it
-- calls there is the engine's own.

-- Runs _send for one queue. Each array stands apart, so that a spread queue can divide it.
create or replace function trunkline._send_to(
    q trunkline.queue, bodies json[], bodies_jsonb jsonb[], keys text[], dedupes text[],
    headers_each jsonb[], priorities smallint[], o trunkline.send_options
) returns bigint[] language plpgsql as $$
begin
    o.keys := keys;
    o.dedupes := dedupes;
    o.headers_each := headers_each;
    o.priorities := priorities;
    return trunkline._send(array[q], bodies, bodies_jsonb, o);
end $$;

-- Returns whether a dead letter waits to be reported.
create or replace function trunkline._has_report(q trunkline.queue) returns boolean
language sql as $$
    select count(*) > 0 from (
        select from trunkline.dead_letter d
        where d.queue_id = q.id and d.report_from <= statement_timestamp()
        order by d.report_from, d.id limit 1) r
$$;

-- Runs _claim_report.
create or replace function trunkline._take_report(q trunkline.queue, lease interval)
returns setof trunkline.dead_letter language sql as $$
    select * from trunkline._claim_report(q, lease)
$$;

create or replace function trunkline._has_overdue(q trunkline.queue) returns boolean
language sql as $$ select count(*) > 0 from trunkline._overdue_period(q) $$;

-- Does up to `batch` of a task of upkeep, for all the queues on q's shard. Returns how much, and
-- whether more is left.
create or replace function trunkline._shard_upkeep(
    q trunkline.queue, task text, batch integer, cutoff timestamptz, out done bigint, out more boolean
) language plpgsql as $$
begin
    case task
    when 'expire' then select * into done, more from trunkline._expire_messages(batch);
    when 'trim' then select * into done, more from trunkline._trim_archive(batch);
    when 'keys' then select * into done, more from trunkline._forget_keys(batch, cutoff);
    when 'dedupes' then
        -- The age of a transaction id is this node's own.
        done := trunkline._forget_dedupes(
            batch, cutoff, (select coalesce(max(h.xid_age), -1) from trunkline._holders() h));
        more := done >= batch;
    end case;
end $$;

-- These two return the rows behind a facade's views.
create or replace function trunkline._all_messages(q trunkline.queue)
returns setof trunkline.entry language sql stable as $$
    select (trunkline._entry(m)).* from trunkline.message m
    where m.queue_id = q.id and m.timed in (0, 1) and m.store = q.store
$$;

create or replace function trunkline._all_archived(q trunkline.queue)
returns setof trunkline.archive language sql stable as $$
    select * from trunkline.archive a where a.queue_id = q.id
$$;
