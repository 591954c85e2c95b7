-- Retention for the archive. It reads each queue's retention as it is now, and nothing else
-- removes an archived message.

-- Returns, for each queue with rows in a period, its retention, and when its first and last row
-- there were archived.
create or replace function trunkline._period_contents(opened_at timestamptz)
returns table (queue_id integer, retention interval, first timestamptz, last timestamptz)
language sql stable as $$
    with recursive present (queue_id, first) as (
        (select a.queue_id, a.archived_at from trunkline.archive a
         where a.period = opened_at and a.archived_at > '-infinity'
         order by a.queue_id, a.archived_at limit 1)
        union all
        select n.* from present p, lateral (
            select a.queue_id, a.archived_at from trunkline.archive a
            where a.period = opened_at and a.queue_id > p.queue_id and a.archived_at > '-infinity'
            order by a.queue_id, a.archived_at limit 1) n
    )
    select p.queue_id, (select q.retention from trunkline.queue q where q.id = p.queue_id), p.first,
           (select a.archived_at from trunkline.archive a
            where a.period = opened_at and a.queue_id = p.queue_id and a.archived_at > '-infinity'
            order by a.archived_at desc limit 1)
    from present p
$$;

-- Returns whether a period takes no more rows, and every row in it is past its retention.
create or replace function trunkline._is_spent(p trunkline.archive_period) returns boolean
language plpgsql as $$
begin
    return p.opened_at > (select min(t.opened_at) from trunkline.archive_period t)
       and (exists (select from trunkline.archive_period n
                    where n.retention is not distinct from p.retention
                      and n.opened_at > p.opened_at)
            or (p.retention is not null
                and not exists (select from trunkline.queue q where q.retention = p.retention)))
       and not exists (select from trunkline._period_contents(p.opened_at) c
                       where c.retention is null or c.last >= clock_timestamp() - c.retention);
end $$;

-- Only in READ COMMITTED can a transaction see what was archived while it waited for the lock.
create or replace function trunkline._may_drop() returns boolean
language sql stable as $$ select current_setting('transaction_isolation') = 'read committed' $$;

-- Opens the periods that are due, and returns how many.
create or replace function trunkline._rotate_archive() returns bigint
language plpgsql set lock_timeout = '50ms' as $$
begin
    return (select count(*) filter (where trunkline._open_period(r.retention))
            from (select q.retention from trunkline.queue q union select null) r);
exception when lock_not_available then
    return 0;
end $$;

-- Drops spent periods, and returns how many. That locks the whole archive until commit, so it gives
-- way to a reader such as pg_dump and tries again next time.
create or replace function trunkline._drop_periods() returns bigint
language plpgsql set lock_timeout = '50ms' as $$
declare
    p trunkline.archive_period;
    dropped bigint := 0;
begin
    if not trunkline._may_drop() then
        return 0;
    end if;
    for p in select * from trunkline.archive_period t order by t.opened_at loop
        continue when not trunkline._is_spent(p);
        lock table only trunkline.archive in access exclusive mode;
        continue when not trunkline._is_spent(p);
        delete from trunkline.archive_period t where t.opened_at = p.opened_at;
        execute format('drop table %s', p.partition);
        dropped := dropped + 1;
    end loop;
    return dropped;
exception when lock_not_available then
    return 0;
end $$;

-- Returns each period and queue that has rows to trim, which are those archived before `cutoff`.
create or replace function trunkline._overdue_periods()
returns table (opened_at timestamptz, queue_id integer, cutoff timestamptz) language plpgsql as $$
begin
    return query
    select p.opened_at, c.queue_id, s.cutoff
    from trunkline.archive_period p, trunkline._period_contents(p.opened_at) c,
         lateral (
            select clock_timestamp() - c.retention - 2 * trunkline._period_span(c.retention)
         ) s (cutoff)
    where c.first < s.cutoff
      and not (trunkline._may_drop() and trunkline._is_spent(p))
      and p.opened_at < (select clock_timestamp() - min(q.retention) from trunkline.queue q);
end $$;

-- Deletes up to `batch` rows that are well past their retention, yet share a period with rows that
-- are not: after a retention was shortened, or upkeep was stopped. Returns how many, and whether more
-- may be left. A large body is many rows of a TOAST table, so those have a budget of bytes too.
create or replace function trunkline._trim_archive(batch integer, out done bigint, out more boolean)
language plpgsql as $$
declare
    overdue record;
    bytes_left bigint := 8 * trunkline._byte_budget();
    place tid;
    size bigint;
    places tid[];
begin
    done := 0;
    more := false;
    for overdue in select * from trunkline._overdue_periods() loop
        places := '{}';
        for place, size in
            select a.ctid, coalesce(pg_column_size(a.body), pg_column_size(a.body_jsonb), 0)
            from trunkline.archive a
            where a.period = overdue.opened_at and a.queue_id = overdue.queue_id
              and a.archived_at > '-infinity' and a.archived_at < overdue.cutoff
            order by a.archived_at limit batch - done for update skip locked
        loop
            places := places || place;
            bytes_left := bytes_left - size;
            exit when bytes_left < 0;
        end loop;
        delete from trunkline.archive t where t.period = overdue.opened_at and t.ctid = any(places);
        done := done + cardinality(places);
        more := done >= batch or bytes_left < 0;
        exit when more;
    end loop;
end $$;
