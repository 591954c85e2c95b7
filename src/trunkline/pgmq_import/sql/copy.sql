-- Copying. An id is always copied whole, from the old table as it is now, so doing it twice does no
-- harm. A source's batches go first, and then its changes in order: the last word on an id is then
-- the one whose stamp finds the row.

create temporary table batch (
    serial bigint generated always as identity,
    source_id integer not null,
    ids bigint[] not null,
    since timestamptz,
    until timestamptz,
    primary key (source_id, serial)
);

-- Compares a table with its copy, by id and read count, and lists as batches the ids that differ
-- though no change waits for them. Returns how many there are. The copy and the changes have no
-- statistics yet, so the planner would take them for tiny, and loop over them for each row.
create function pg_temp.compare(source_id integer, out differing bigint)
language plpgsql set enable_nestloop = off as $$
#variable_conflict use_variable
declare
    s trunkline_import.source := (select t from trunkline_import.source t where t.id = source_id);
begin
    s.fingerprint := pg_temp.fingerprint(pg_temp.old_table(source_id));
    delete from pg_temp.batch b where b.source_id = source_id;
    execute format($sql$
        with copy as not materialized (select id, attempt from trunkline.%3$I where queue_id = $2),
        waiting as not materialized (select * from trunkline_import.change where source_id = $1),
        listed as (
            insert into pg_temp.batch (source_id, ids, since, until)
            select $1, array_agg(d.id), min(d.stamp), max(d.stamp)
            from (select p.*, (row_number() over (order by p.id) - 1) / 5000 as n
                  from (select coalesce(o.msg_id, c.id) as id, o.%2$I as stamp
                        from %1$s o full join copy c on c.id = o.msg_id
                        where o.read_ct is distinct from c.attempt) p
                  where not exists (select from waiting w where w.id = p.id)) d
            group by d.n order by d.n
            returning cardinality(ids)
        )
        select (select coalesce(sum(cardinality), 0) from listed),
               (select count(*) from %1$s) - (select coalesce(sum(added), 0) from waiting),
               (select count(*) from copy)
    $sql$, s.relation, case when s.is_archive then 'archived_at' else 'enqueued_at' end,
           case when s.is_archive then 'archive' else 'message' end)
    into differing, s.expected, s.copied using s.id, s.queue_id;
    update trunkline_import.source t
    set fingerprint = s.fingerprint, expected = s.expected, copied = s.copied where t.id = source_id;
end $$;

-- Makes the copy of some ids equal to the old table. A message that is unread and available goes on
-- the express lane. Any other waits until its vt, under a lease if it has been read.
--
-- Each id is looked up by itself. With `id = any(ids)` and no statistics, the planner read the whole
-- copy for every batch, and a million messages took 26 s.
create function pg_temp.copy_ids(source_id integer, ids bigint[], since timestamptz, until timestamptz)
returns void language plpgsql set enable_seqscan = off set plan_cache_mode = force_custom_plan as $$
declare
    s trunkline_import.source := (select t from trunkline_import.source t where t.id = source_id);
    q trunkline.queue := (select t from trunkline.queue t where t.id = s.queue_id);
    present text[] := pg_temp.columns(pg_temp.old_table(source_id));
    old_rows text;
    removed bigint;
    added bigint;
begin
    -- The bounds serve partitioned tables, which may have no index on msg_id.
    select format(
        'select *, trunkline._microseconds(%s) as receipt, %s::jsonb as all_headers from %s
         where msg_id = any($2) and msg_id between %L and %L and %I between $3 and $4 order by msg_id',
        case when 'last_read_at' = any(present) then 'last_read_at' else 'null' end,
        case when 'headers' = any(present) then 'headers' else 'null' end,
        s.relation, min(i), max(i), case when s.is_archive then 'archived_at' else 'enqueued_at' end)
    into old_rows from unnest(ids) i;

    if s.is_archive then
        delete from trunkline.archive a
        where (a.queue_id = q.id and a.id = any(ids)) is true and a.ctid = any(array(
            select f.ctid from unnest(ids) i, lateral (
                select t.ctid from trunkline.archive t where t.queue_id = q.id and t.id = i offset 0) f));
        get diagnostics removed = row_count;
        execute format($sql$
            insert into trunkline.archive (
                id, period, sent_at, archived_at, receipt, available_at, queue_id, attempt, priority,
                headers, body_jsonb)
            select o.msg_id, $5, o.enqueued_at, o.archived_at, o.receipt, o.vt, ($1).id, o.read_ct, 0,
                   o.all_headers, o.message
            from (%s) o
        $sql$, old_rows) using q, ids, since, until, trunkline._period_for(q);
    else
        delete from trunkline.message m where m.store = q.store and m.ctid = any(array(
            select f.ctid from unnest(ids) i, unnest('{0,1}'::smallint[]) k, lateral (
                select t.ctid from trunkline.message t
                where t.queue_id = q.id and t.timed = k and t.store = q.store and t.id = i offset 0) f));
        get diagnostics removed = row_count;
        execute format($sql$
            insert into trunkline.message (
                id, queue_id, store, timed, lane, due, leased_until, receipt, sent_at, attempt,
                priority, headers, body_jsonb)
            select o.msg_id, ($1).id, ($1).store, (w.due is not null)::integer,
                   case when w.due is not null then trunkline._waiting_lane(0) end, w.due,
                   case when o.read_ct > 0 then w.due end, o.receipt, o.enqueued_at, o.read_ct, 0,
                   o.all_headers, o.message
            from (%s) o, lateral (
                select case when o.read_ct <> 0 or o.receipt is not null or o.vt > $5 or o.msg_id < 1
                            then least(greatest(o.vt, '0001-01-01 Z'), '9999-12-31 Z') end) w (due)
        $sql$, old_rows) using q, ids, since, until, clock_timestamp();
    end if;
    get diagnostics added = row_count;
    update trunkline_import.source t set copied = t.copied + added - removed where t.id = source_id;
exception when unique_violation then
    raise exception using errcode = 'TL991',
        message = format('Table %s has one msg_id twice. Delete or renumber one of the rows.', s.relation);
end $$;

-- Copies a source's next batch. Returns its size, or 0 if there was none.
create function pg_temp.copy_batch(source integer) returns integer
language plpgsql as $$
declare
    b pg_temp.batch;
begin
    delete from pg_temp.batch t
    where t.source_id = source
      and t.serial = (select min(n.serial) from pg_temp.batch n where n.source_id = source)
    returning * into b;
    perform pg_temp.copy_ids(source, b.ids, b.since, b.until) where b.ids is not null;
    return coalesce(cardinality(b.ids), 0);
end $$;

-- Applies a source's oldest changes: up to `wanted`, or all if that is null. Returns how many.
create function pg_temp.copy_changes(source integer, wanted integer) returns integer
language plpgsql set enable_seqscan = off as $$
declare
    taken record;
begin
    with gone as (
        delete from trunkline_import.change c
        where c.source_id = source and c.serial = any(array(
            select n.serial from trunkline_import.change n
            where n.source_id = source order by n.serial limit wanted))
        returning c.*
    )
    select count(*) as changes, array_agg(distinct g.id) as ids, sum(g.added) as added,
           min(g.stamp) as since, max(g.stamp) as until
    into taken from gone g;
    if taken.changes > 0 then
        perform pg_temp.copy_ids(source, taken.ids, taken.since, taken.until);
        update trunkline_import.source s set expected = s.expected + taken.added where s.id = source;
    end if;
    return taken.changes;
end $$;
