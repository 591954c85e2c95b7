-- Notifications on PGMQ's channels. Every sending transaction notifies: a throttle would leave a
-- consumer asleep beside a message, so its interval is only recorded.

create or replace view pgmq.notify_insert_throttle with (security_barrier) as
select q.name::varchar collate "default" as queue_name, r.throttle_interval_ms,
       to_timestamp(0) as last_notified_at
from pgmq._registry r join trunkline.queue q on q.id = r.queue_id
where r.throttle_interval_ms is not null and trunkline._may(q, 'any');
grant select on pgmq.notify_insert_throttle to public;

-- Returns the id of a queue that was created through the facade, or raises.
create or replace function pgmq._registered(queue_name text) returns integer
language plpgsql stable as $$
declare
    found_id integer := (select q.id from trunkline.queue q
                         join pgmq._registry r on r.queue_id = q.id
                         where q.name = queue_name collate "C");
begin
    if found_id is null then
        raise exception 'Queue "%" does not exist. Create it with pgmq.create()', queue_name;
    end if;
    return found_id;
end $$;

-- A null interval switches notifications off.
create or replace function pgmq._set_notify(wanted integer, interval_ms integer) returns void
language sql as $$
    with noted as (
        update pgmq._registry r set throttle_interval_ms = interval_ms
        where r.queue_id = wanted and trunkline._require_owner()
        returning r.queue_id, r.view_suffix
    )
    update trunkline.queue q
    set channel = case when interval_ms is not null
        then ('pgmq.q_' || n.view_suffix || '.INSERT')::name end
    from noted n where q.id = n.queue_id
$$;

create or replace function pgmq.enable_notify_insert(
    queue_name text, throttle_interval_ms integer default 250
) returns void language plpgsql as $$
begin
    if throttle_interval_ms < 0 then
        raise exception 'throttle_interval_ms must be non-negative, got: %', throttle_interval_ms;
    end if;
    perform pgmq._set_notify(pgmq._registered(queue_name),
                             pgmq._not_null('throttle_interval_ms', throttle_interval_ms));
end $$;

create or replace function pgmq.update_notify_insert(queue_name text, throttle_interval_ms integer)
returns void language plpgsql as $$
begin
    perform trunkline._require_owner(), pgmq._registered(queue_name);
    if not exists (select from pgmq.notify_insert_throttle t where t.queue_name = $1) then
        raise exception
            'Queue "%" does not have notify_insert enabled. Call pgmq.enable_notify_insert()',
            queue_name;
    end if;
    perform pgmq.enable_notify_insert(queue_name, throttle_interval_ms);
end $$;

create or replace function pgmq.disable_notify_insert(queue_name text) returns void
language plpgsql as $$
begin
    perform pgmq._view_suffix(queue_name);
    perform pgmq._set_notify(q.id, null) from trunkline.queue q
    where q.name = queue_name collate "C";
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
