-- Wake-ups. A commit that notifies takes a cluster-wide lock, so writers notify only while a
-- consumer has said that it waits. It says so in a sequence, which is read without a snapshot and
-- leaves no dead rows. A send that began before the consumer waited is found by its next poll.

-- A transaction that is to be prepared sets trunkline.notify to off.
create or replace function trunkline._may_notify() returns boolean
language sql stable as $$
    select coalesce(nullif(current_setting('trunkline.notify', true), '')::boolean, true)
$$;

create or replace function trunkline._is_awaited(q trunkline.queue) returns boolean
language sql as $$
    select pg_sequence_last_value(q.wakeup) > trunkline._microseconds(clock_timestamp())
$$;

-- Notifies channel "trunkline" with the queue's name if a consumer waits or `always`, and `channel` if
-- given. It is a function of its own so that a sender to a busy queue does not even prepare it.
create or replace function trunkline._notify(q trunkline.queue, channel text, always boolean)
returns boolean language plpgsql as $$
begin
    return trunkline._may_notify() and num_nonnulls(
        case when channel is not null then pg_notify(channel, null) end,
        case when always or trunkline._is_awaited(q) then pg_notify('trunkline', q.name) end) > 0;
end $$;

-- Wakes the queue's waiting consumers, and returns whether there were any.
create or replace function trunkline._wake(q trunkline.queue) returns boolean
language sql as $$
    select case when trunkline._is_awaited(q) then trunkline._notify(q, null, true) else false end
$$;

-- Tells of new messages: as _wake does, and also on the queue's own channel if it has one.
create or replace function trunkline._announce(q trunkline.queue) returns boolean
language sql as $$
    select case when q.channel is not null or trunkline._is_awaited(q)
                then trunkline._notify(q, q.channel, false) else false end
$$;

-- Returns the first time, up to `until`, at which the queue may have a message to deliver.
create or replace function trunkline._next_available(
    q trunkline.queue, w trunkline.watermark, until timestamptz
) returns timestamptz language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    soonest timestamptz;
begin
    if q.paused then
        return null;
    end if;
    select least(
        (select min(e.due) from (
            select coalesce(m.leased_until, at) as due from trunkline.message m
            where m.queue_id = q.id and m.timed = 0 and m.store = q.store and m.id >= w.from_id
            order by m.id limit 1000) e),
        (select min(e.due) from unnest(trunkline._lanes()) l (lane), lateral (
            select m.due from trunkline.message m
            where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
              and m.due between trunkline._lane_time(w, l.lane) and until
            order by m.due limit 1) e),
        (select r.due from trunkline.recheck r
         where r.queue_id = q.id and r.due >= trunkline._lane_time(w, trunkline._recheck_lane())
         order by r.due limit 1),
        w.next_lapse,
        case when w.cut_short or trunkline._is_behind(w) then at end
    ) into soonest;
    if q.rate_limit is not null then
        soonest := greatest(soonest, trunkline._rate_opens(q, at));
    end if;
    return case when soonest <= until then soonest end;
end $$;

-- Returns how soon, if `within` that time, the queue may have a message to deliver. If `may_raise`,
-- it also raises an idle queue's watermark, and returns whether it tried to.
create or replace function trunkline._ready_in(
    q trunkline.queue, within interval, may_raise boolean, out ready_in interval, out raised boolean
) language plpgsql as $$
declare
    until timestamptz := clock_timestamp() + greatest(within, interval '0');
    w trunkline.watermark := trunkline._watermark(q);
    soonest timestamptz := trunkline._next_available(q, w, until);
begin
    raised := may_raise and w.from_time < clock_timestamp() - interval '1 minute' and not q.paused
              and (soonest <= clock_timestamp()) is not true;
    if raised then
        -- No receive is coming to keep the watermark current, and so to keep this call cheap.
        soonest := trunkline._next_available(q, coalesce(trunkline._raise_watermark(q, w), w), until);
    end if;
    if soonest is not null then
        ready_in := greatest(soonest - clock_timestamp(), interval '0');
    end if;
end $$;

-- Asks for a notification on these queues for the next `within`, and returns those that may have a
-- message in that time, each with how soon. Takes no lease, and waits for no lock.
create or replace function trunkline.prepare_wait(
    queues text[], within interval default '1 second',
    caller trunkline.caller default trunkline._caller()
) returns table (queue text, ready_in interval) language plpgsql security definer as $$
declare
    until timestamptz := clock_timestamp() + trunkline._duration('within', within);
    q trunkline.queue;
    outlook record;
    -- It asks for longer than it was told to, so that frequent polls seldom write. The more queues,
    -- the more that saves. Senders notify for as long after the consumer has found work.
    spare interval := least(0.45 + 0.05 * trunkline._length('queues', queues), 5) * interval '1 s';
    -- An idle queue's watermark is raised once a minute. A share of them keeps every call short.
    raises integer := 2 + cardinality(queues) / 30;
begin
    foreach queue in array queues loop
        q := trunkline._queue(queue, 'consume', caller, keeping => false);
        if coalesce(pg_sequence_last_value(q.wakeup), 0) < trunkline._microseconds(until) then
            perform setval(q.wakeup, trunkline._microseconds(until + spare));
        end if;
        outlook := trunkline._ready_in(q, until - clock_timestamp(), raises > 0);
        raises := raises - outlook.raised::integer;
        ready_in := outlook.ready_in;
        if ready_in is not null then
            return next;
        end if;
    end loop;
-- That is what reading a sequence gives, after waiting for the drop of its queue.
exception when internal_error then
    perform trunkline._queue(queue, 'consume', caller, keeping => false);
    raise;
end $$;

-- Returns whether the queue's last receive ran out of budget for its housekeeping, and so may have
-- come back short. A consumer that waits then asks again at once.
create or replace function trunkline.cut_short(
    queue text, caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller, keeping => false);
begin
    -- A receiver with an old snapshot cannot clear the flag, and must not ask for ever.
    return not q.paused and exists (
        select from trunkline._newest_watermark(q, 'claim', '') w
        where w.cut_short and w.taken_at > clock_timestamp() - interval '10 seconds');
end $$;
