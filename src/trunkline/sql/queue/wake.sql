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
    select pg_sequence_last_value(q.bell) > trunkline._microseconds(clock_timestamp())
$$;

-- Notifies channel "trunkline" with the queue's name if a consumer waits, and `channel` if given.
-- It is a function of its own so that a sender to a busy queue does not even prepare it.
create or replace function trunkline._notify(q trunkline.queue, channel text) returns boolean
language plpgsql as $$
begin
    return trunkline._may_notify() and num_nonnulls(
        case when channel is not null then pg_notify(channel, null) end,
        case when trunkline._is_awaited(q) then pg_notify('trunkline', q.name) end) > 0;
end $$;

-- Wakes the queue's waiting consumers, and returns whether there were any.
create or replace function trunkline._wake(q trunkline.queue) returns boolean
language sql as $$
    select case when trunkline._is_awaited(q) then trunkline._notify(q, null) else false end
$$;

-- Tells of new messages: as _wake does, and also on the queue's own channel if it has one.
create or replace function trunkline._announce(q trunkline.queue) returns boolean
language sql as $$
    select case when q.channel is not null or trunkline._is_awaited(q)
                then trunkline._notify(q, q.channel) else false end
$$;

-- Returns the first time, up to `horizon`, at which the queue may have a message to deliver.
create or replace function trunkline._next_available(
    q trunkline.queue, f trunkline.floor, horizon timestamptz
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
            where m.queue_id = q.id and m.track = 0 and m.store = q.store and m.id >= f.express_from
            order by m.id limit 1000) e),
        (select min(e.due) from unnest(trunkline._lanes()) l (lane), lateral (
            select m.due from trunkline.message m
            where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
              and m.due between least(f.lanes_from[l.lane], f.timed_from) and horizon
            order by m.due limit 1) e),
        (select h.due from trunkline.handover h
         where h.queue_id = q.id and h.due >= f.handovers_from order by h.due limit 1),
        f.next_lapse
    ) into soonest;
    if q.rate_limit is not null then
        soonest := greatest(soonest, trunkline._rate_opens(q, at));
    end if;
    return case when soonest <= horizon then soonest end;
end $$;

-- Asks for a notification on these queues for the next `within`, and returns those that may have a
-- message in that time, each with how soon. Takes no lease, and waits for no lock.
create or replace function trunkline.prepare_wait(
    queues text[], within interval default '1 second'
) returns table (queue text, ready_in interval) language plpgsql as $$
declare
    horizon timestamptz := clock_timestamp() + trunkline._duration('within', within);
    q trunkline.queue;
    f trunkline.floor;
    soonest timestamptz;
    -- The bell is set for longer than was asked, so that frequent polls seldom write. The more
    -- queues, the more that saves. Senders notify for as long after the consumer has found work.
    spare interval := least(0.45 + 0.05 * trunkline._length('queues', queues), 5) * interval '1 s';
    -- Each floor is due a sweep once a minute. A share of them to a call keeps every call short.
    sweeps integer := 2 + cardinality(queues) / 30;
begin
    foreach queue in array queues loop
        q := trunkline._queue(queue, 'consume');
        if coalesce(pg_sequence_last_value(q.bell), 0) < trunkline._microseconds(horizon) then
            perform setval(q.bell, trunkline._microseconds(horizon + spare));
        end if;
        f := trunkline._floor(q);
        soonest := trunkline._next_available(q, f, horizon);
        if f.next_sweep <= clock_timestamp() and sweeps > 0 and not q.paused
           and (soonest <= clock_timestamp()) is not true then
            -- No receive is coming to keep this floor current, and so to keep this call cheap.
            sweeps := sweeps - 1;
            perform trunkline._raise_floor(q, f, null);
            soonest := trunkline._next_available(q, trunkline._floor(q), horizon);
        end if;
        if soonest is not null then
            ready_in := greatest(soonest, clock_timestamp()) - clock_timestamp();
            ready_in := greatest(ready_in, interval '0');
            return next;
        end if;
    end loop;
end $$;
