-- Notifications on PGMQ's channels. Every sending transaction notifies: a throttle would leave a
-- consumer asleep beside a message, so its interval is only recorded.

create or replace view pgmq.notify_insert_throttle with (security_barrier) as
select q.name::varchar collate "default" as queue_name, r.throttle_interval_ms,
       to_timestamp(0) as last_notified_at
from pgmq._registry r join trunkline.queue q on q.id = r.queue_id
where r.throttle_interval_ms is not null and trunkline._reader_may(q, 'any');
grant select on pgmq.notify_insert_throttle to public;

-- Raises unless a queue was created through the facade.
create or replace function pgmq._require_registered(queue_name text) returns void
language plpgsql stable as $$
begin
    if not exists (select from trunkline.queue q join pgmq._registry r on r.queue_id = q.id
                   where q.name = queue_name collate "C") then
        raise exception 'Queue "%" does not exist. Create it with pgmq.create()', queue_name;
    end if;
end $$;

-- A null interval switches notifications off. With `changing`, they must be on already.
create or replace function pgmq._set_notify(
    queue_name text, interval_ms integer, changing boolean, caller trunkline.caller
) returns void language plpgsql security definer as $$
declare
    r pgmq._registry := (select t from pgmq._registry t join trunkline.queue q on q.id = t.queue_id
                         where q.name = queue_name collate "C");
begin
    if r.queue_id is null and interval_ms is null and not changing then
        return;
    end if;
    perform pgmq._require_registered(queue_name), trunkline._require_owner(caller);
    if changing and r.throttle_interval_ms is null then
        raise exception
            'Queue "%" does not have notify_insert enabled. Call pgmq.enable_notify_insert()',
            queue_name;
    elsif changing then
        perform pgmq._check_throttle(interval_ms), pgmq._not_null('throttle_interval_ms', interval_ms);
    end if;
    update pgmq._registry t set throttle_interval_ms = interval_ms where t.queue_id = r.queue_id;
    update trunkline.queue q
    set channel = case when interval_ms is not null
        then ('pgmq.q_' || r.view_suffix || '.INSERT')::name end
    where q.id = r.queue_id;
end $$;

create or replace function pgmq._check_throttle(interval_ms integer) returns void
language plpgsql immutable as $$
begin
    if interval_ms < 0 then
        raise exception 'throttle_interval_ms must be non-negative, got: %', interval_ms;
    end if;
end $$;

create or replace function pgmq.enable_notify_insert(
    queue_name text, throttle_interval_ms integer default 250
) returns void language plpgsql as $$
begin
    perform pgmq._check_throttle(throttle_interval_ms);
    -- PGMQ names a missing queue before a missing interval.
    perform pgmq._set_notify(queue_name, coalesce(throttle_interval_ms, 0), false, trunkline._caller());
    perform pgmq._not_null('throttle_interval_ms', throttle_interval_ms);
end $$;

create or replace function pgmq.update_notify_insert(queue_name text, throttle_interval_ms integer)
returns void language plpgsql as $$ begin
    perform pgmq._set_notify(queue_name, throttle_interval_ms, true, trunkline._caller());
end $$;

create or replace function pgmq.disable_notify_insert(queue_name text) returns void
language plpgsql as $$
begin
    perform pgmq._view_suffix(queue_name);
    perform pgmq._set_notify(queue_name, null, false, trunkline._caller());
end $$;

create or replace function pgmq.list_notify_insert_throttles()
returns table (queue_name text, throttle_interval_ms integer, last_notified_at timestamptz)
language sql stable as $$ select * from pgmq.notify_insert_throttle t order by t.queue_name $$;

-- For a trigger of the user's own: notifies the channel named after its table and operation.
create or replace function pgmq.notify_queue_listeners() returns trigger
language plpgsql as $$
begin
    perform pg_notify(format('pgmq.%s.%s', tg_table_name, tg_op), null);
    return new;
end $$;
