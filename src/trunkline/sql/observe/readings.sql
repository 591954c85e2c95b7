-- Readings of each queue, and their history. Upkeep takes them, so sends and acks count nothing:
-- what was sent is the id sequence, and what has finished is that less the live messages.

-- The steps of history, in seconds. Each keeps 90 readings: 15 minutes, an hour, a day, a week.
create or replace function trunkline._steps() returns smallint[]
language sql immutable as $$ select '{10,40,960,6720}'::smallint[] $$;

-- Returns the number of the step that a time falls in.
create or replace function trunkline._step_number(at timestamptz, step smallint) returns bigint
language sql stable as $$ select floor(date_part('epoch', at) / step)::bigint $$;

-- Returns a rate per second. A redrive or a corrected estimate can make the change negative.
create or replace function trunkline._rate(change bigint, took interval) returns float8
language sql immutable as $$
    select case when took > interval '0' then greatest(change, 0) / date_part('epoch', took) end
$$;

-- Returns the messages that had left the queue by a reading.
create or replace function trunkline._finished(r trunkline.reading) returns bigint
language sql immutable as $$ select r.sent - r.ready - r.delayed - r.leased - r.blocked $$;

-- Returns a queue's latest reading, or the one that is `skipped` readings older.
create or replace function trunkline._latest_reading(q trunkline.queue, skipped integer default 0)
returns setof trunkline.reading language sql stable as $$
    select * from trunkline.reading r where r.queue_id = q.id and r.step = (trunkline._steps())[1]
    order by r.at desc offset skipped limit 1
$$;

-- Takes a queue's reading, and keeps it for each length of step whose current step has none yet.
-- Deletes the readings that are too old, or are from before the clock was set back.
create or replace function trunkline._sample_queue(
    q trunkline.queue, effort bigint, snapshot_age interval
) returns void language plpgsql as $$
declare
    -- Read next to the counts' snapshot, so that few sends fall between the two.
    last_id bigint := trunkline._next_id(q) - 1;
    taken_at timestamptz := clock_timestamp();
begin
    with steps (step, began) as materialized (
        select s, to_timestamp(trunkline._step_number(taken_at, s) * s) from unnest(trunkline._steps()) s
    ), outdated as (
        delete from trunkline.reading t where t.ctid = any(array(
            select o.ctid from steps s, lateral (
                select r.ctid from trunkline.reading r where r.queue_id = q.id and r.step = s.step
                  and r.at < s.began - 89 * s.step * interval '1 second'
                union all
                select r.ctid from trunkline.reading r
                where r.queue_id = q.id and r.step = s.step and r.at > taken_at
                offset 0) o))
    )
    insert into trunkline.reading (
        queue_id, step, at, ready, delayed, leased, blocked, dead, oldest_age, estimated, received_at,
        sent, next_xid, snapshot_age)
    select q.id, s.step, taken_at, c.*, last_id, pg_snapshot_xmax(pg_current_snapshot()), snapshot_age
    from trunkline._count_queue(q, effort) c, steps s
    where not exists (select from trunkline.reading r
                      where r.queue_id = q.id and r.step = s.step and r.at between s.began and taken_at
                      offset 0)
    on conflict do nothing;
end $$;

-- Samples up to `batch` queues that are due, the most overdue first, for at most 200 ms, and
-- returns how many. Also forgets workers that have long been silent. Soon gives up if a queue is
-- being dropped.
create or replace function trunkline._sample_queues(batch integer) returns bigint
language plpgsql set lock_timeout = '50ms' as $$
declare
    started timestamptz := clock_timestamp();
    queues bigint := (select count(*) from trunkline.queue);
    period smallint := case when queues > 100 then 20 else 10 end;
    snapshot_age interval;
    q trunkline.queue;
    done bigint := 0;
begin
    for q in
        select t.* from trunkline.queue t left join trunkline._latest_reading(t) r on true
        where trunkline._step_number(r.at, period)
            is distinct from trunkline._step_number(started, period)
        order by r.at nulls first limit batch
    loop
        if done = 0 then
            snapshot_age := (select coalesce(max(h.age), '0') from trunkline._holders() h);
        end if;
        continue when not trunkline._keep_queue(q);
        perform trunkline._raise_inspect_watermark(q);
        perform trunkline._sample_queue(q, greatest(least(200000 / queues, 10000), 100),
            snapshot_age);
        delete from trunkline.worker t where t.ctid = any(array(
            select w.ctid from trunkline.worker w
            where w.queue_id = q.id and w.seen_at < started - interval '5 minutes'
                for update skip locked));
        done := done + 1;
        exit when clock_timestamp() > started + interval '200 milliseconds';
    end loop;
    return done;
exception when serialization_failure then
    return 0;  -- A round with a newer snapshot has sampled them.
end $$;

-- Returns a queue's readings over the last `span`, oldest first, at the shortest step that reaches
-- so far back. Each rate is the mean since the reading before.
create or replace function trunkline.history(
    queue text, span interval default '1 hour', caller trunkline.caller default trunkline._caller()
) returns table (
    at timestamptz, ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint,
    oldest_age interval, send_rate float8, finish_rate float8, estimated boolean
) language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor', caller);
    since timestamptz := clock_timestamp() - trunkline._duration('span', span);
    shortest smallint := (select coalesce(min(s) filter (where s * interval '90 s' >= span), max(s))
                          from unnest(trunkline._steps()) s);
begin
    return query
    select s.at, s.ready, s.delayed, s.leased, s.blocked, s.dead, s.oldest_age,
           trunkline._rate(s.sent - lag(s.sent) over w, s.at - lag(s.at) over w),
           trunkline._rate(s.finished - lag(s.finished) over w, s.at - lag(s.at) over w),
           s.estimated
    from (select t.*, trunkline._finished(t) as finished from trunkline.reading t
          where t.queue_id = q.id and t.step = shortest and t.at >= since) s
    window w as (order by s.at) order by s.at;
end $$;
