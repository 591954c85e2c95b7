-- Readings of each queue, and their history. Upkeep takes them, so sends and acks count nothing:
-- what was sent is the id sequence, and what has finished is that less the live messages.

-- The steps of history, in seconds. Each has a ring of 90 slots: 15 minutes, an hour, a day, a
-- week.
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

-- Takes a queue's reading, and copies it to each ring whose current step has none yet.
create or replace function trunkline._sample_queue(
    q trunkline.queue, effort bigint, snapshot_age interval
) returns void language plpgsql as $$
declare
    -- Read next to the counts' snapshot, so that few sends fall between the two.
    last_id bigint := trunkline._next_id(q) - 1;
    taken_at timestamptz := clock_timestamp();
begin
    with taken as (
        insert into trunkline.reading as r (
            queue_id, at, ready, delayed, leased, blocked, dead, oldest_age, estimated, received_at,
            sent, snapshot_age)
        select q.id, taken_at, c.*, last_id, snapshot_age from trunkline._count_queue(q, effort) c
        on conflict (queue_id) do update
        set (at, ready, delayed, leased, blocked, dead, oldest_age, estimated, received_at, sent,
            snapshot_age)
                = (excluded.at, excluded.ready, excluded.delayed, excluded.leased, excluded.blocked,
                   excluded.dead, excluded.oldest_age, excluded.estimated, excluded.received_at,
                   excluded.sent, excluded.snapshot_age),
            send_rate = trunkline._rate(excluded.sent - r.sent, excluded.at - r.at),
            finish_rate = trunkline._rate(
                excluded.sent - excluded.ready - excluded.delayed - excluded.leased
                - excluded.blocked - (r.sent - r.ready - r.delayed - r.leased - r.blocked),
                excluded.at - r.at)
        returning r.*
    )
    insert into trunkline.sample as s (
        queue_id, step, slot, at, ready, delayed, leased, blocked, dead, oldest_age, sent, next_xid,
        estimated)
    select q.id, u.step, trunkline._step_number(t.at, u.step) % 90, t.at, t.ready, t.delayed,
           t.leased, t.blocked, t.dead, t.oldest_age, t.sent,
           pg_snapshot_xmax(pg_current_snapshot()), t.estimated
    from taken t, unnest(trunkline._steps()) u (step)
    on conflict (queue_id, step, slot) do update
    set (at, ready, delayed, leased, blocked, dead, oldest_age, sent, next_xid, estimated)
        = (excluded.at, excluded.ready, excluded.delayed, excluded.leased, excluded.blocked,
           excluded.dead, excluded.oldest_age, excluded.sent, excluded.next_xid, excluded.estimated)
    where trunkline._step_number(s.at, s.step) <> trunkline._step_number(excluded.at, s.step);
end $$;

-- Samples up to `batch` queues that are due, the most overdue first, for at most 200 ms, and
-- returns how many. Also forgets workers that have long been silent. Gives way to a queue that is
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
        select t.* from trunkline.queue t left join trunkline.reading r on r.queue_id = t.id
        where trunkline._step_number(r.at, period)
            is distinct from trunkline._step_number(started, period)
        order by r.at nulls first limit batch
    loop
        if done = 0 then
            snapshot_age := (select coalesce(max(h.age), '0') from trunkline._holders() h);
        end if;
        perform trunkline._move_lookout(q);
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
-- Reading the sequence of a queue that was just dropped is an internal error.
exception when lock_not_available or serialization_failure or foreign_key_violation
    or internal_error then
    return 0;
end $$;

-- Returns a queue's samples over the last `span`, oldest first, from the finest ring that reaches
-- so far back. Each rate is the mean since the sample before.
create or replace function trunkline.history(queue text, span interval default '1 hour')
returns table (
    at timestamptz, ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint,
    oldest_age interval, send_rate float8, finish_rate float8, estimated boolean
) language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor');
    since timestamptz := clock_timestamp() - trunkline._duration('span', span);
    ring smallint := (select coalesce(min(s) filter (where s * interval '90 s' >= span), max(s))
                      from unnest(trunkline._steps()) s);
begin
    return query
    select s.at, s.ready, s.delayed, s.leased, s.blocked, s.dead, s.oldest_age,
           trunkline._rate(s.sent - lag(s.sent) over w, s.at - lag(s.at) over w),
           trunkline._rate(s.finished - lag(s.finished) over w, s.at - lag(s.at) over w),
           s.estimated
    from (select t.*, t.sent - t.ready - t.delayed - t.leased - t.blocked as finished
          from trunkline.sample t where t.queue_id = q.id and t.step = ring and t.at >= since) s
    window w as (order by s.at) order by s.at;
end $$;
