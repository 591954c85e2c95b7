-- Limits on leases and on rate, across all consumers. Claims on a limited queue go one at a time,
-- under a lock that is held until they commit. A receiver that finds it taken gets nothing.

create or replace function trunkline._admission_lock(q trunkline.queue) returns bigint
language sql immutable as $$ select hashtextextended('trunkline.admission', q.id) $$;

create or replace function trunkline._last_admission(q trunkline.queue)
returns setof trunkline.admission language sql stable as $$
    select * from trunkline.admission a where a.queue_id = q.id order by a.at desc limit 1
$$;

-- Returns the oldest claim that still counts towards the rate, with the messages given since.
create or replace function trunkline._rate_window(q trunkline.queue, at timestamptz)
returns table (opened_at timestamptz, used bigint) language sql stable as $$
    select f.at, l.total_after - f.total_before
    from trunkline._last_admission(q) l, (
        select * from trunkline.admission a
        where a.queue_id = q.id and a.at > _rate_window.at - q.rate_period order by a.at limit 1) f
$$;

-- Returns when the rate limit next allows a message, or null if it does now.
create or replace function trunkline._rate_opens(q trunkline.queue, at timestamptz)
returns timestamptz language sql stable as $$
    select w.opened_at + q.rate_period from trunkline._rate_window(q, at) w
    where w.used >= q.rate_limit
$$;

-- Returns the admitted messages that are not settled, and whether each lease is still running.
create or replace function trunkline._admitted(q trunkline.queue, at timestamptz)
returns table (id bigint, running boolean) language sql stable as $$
    select m.id, m.leased_until > _admitted.at
    from trunkline._last_admission(q) a, unnest(a.leased_ids) i (id),
         lateral trunkline._message(q, i.id) m
    where m.leased_until is not null
$$;

-- Returns whether another transaction has locked a live message, as `hold` does. If none has, the
-- caller now has.
create or replace function trunkline._is_held(q trunkline.queue, wanted bigint) returns boolean
language plpgsql as $$
declare
    found_on smallint := (select m.timed from trunkline._message(q, wanted) m);
begin
    perform from trunkline.message m
    where m.queue_id = q.id and m.timed = found_on and m.store = q.store and m.id = wanted
    for update skip locked;
    return found_on is not null and not found;
end $$;

-- Returns how many of `wanted` messages the limits allow now. Takes the queue's admission lock.
create or replace function trunkline._allowance(q trunkline.queue, wanted integer) returns integer
language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
begin
    if not pg_try_advisory_xact_lock(trunkline._admission_lock(q)) then
        return 0;
    end if;
    return greatest(0, least(
        wanted,
        q.max_leased - (select count(*) from trunkline._admitted(q, at) a
                        where case when a.running then true else trunkline._is_held(q, a.id) end),
        q.rate_limit - coalesce((select w.used from trunkline._rate_window(q, at) w), 0)));
end $$;

-- Records that the holder of the admission lock leased `ids`, of which `delivered` just now.
create or replace function trunkline._admit(q trunkline.queue, ids bigint[], delivered integer)
returns void language plpgsql as $$
declare
    kept interval := case when q.rate_limit is null then interval '0' else q.rate_period end;
    last trunkline.admission;
    admitted_at timestamptz;
    leased bigint[];
begin
    select * into last from trunkline._last_admission(q);
    admitted_at := greatest(clock_timestamp(), last.at + interval '1 microsecond');
    if q.max_leased is not null then
        leased := array(
            select a.id from trunkline._admitted(q, admitted_at) a union select unnest(ids));
    end if;
    -- A caller whose snapshot misses a later claim fails to serialize on this row.
    update trunkline.admission a set leased_ids = null where a.queue_id = q.id and a.at = last.at;
    with pruned as (
        delete from trunkline.admission t where t.ctid = any(array(
            select a.ctid from trunkline.admission a
            where a.queue_id = q.id
              and a.at between coalesce(last.pruned_to, '-infinity') and admitted_at - kept
            order by a.at limit trunkline._row_budget()))
        returning t.at
    )
    insert into trunkline.admission
    select q.id, admitted_at, coalesce(last.total_after, 0),
           coalesce(last.total_after, 0) + delivered, leased, coalesce(max(p.at), last.pruned_to)
    from pruned p;
end $$;

-- The same for messages that it has just leased.
create or replace function trunkline._admit_leased(q trunkline.queue, places tid[]) returns void
language plpgsql as $$
begin
    perform trunkline._admit(q, array(
        select m.id from trunkline.message m where m.store = q.store and m.ctid = any(places)
    ), cardinality(places)) where places <> '{}';
end $$;

-- Starts a new limit's record, so that even its first claim has a row to conflict over. The leases
-- that are already out count towards a new max_leased, for which it reads the whole queue.
create or replace function trunkline._start_limit(q trunkline.queue, counting boolean) returns void
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(trunkline._admission_lock(q));
    perform trunkline._admit(q, array(
        select m.id from trunkline.message m
        where counting and m.queue_id = q.id and m.store = q.store and m.leased_until is not null), 0);
end $$;
