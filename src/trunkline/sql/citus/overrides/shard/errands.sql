-- What a shard leaves for the coordinator to do, when the call returns.

create or replace function trunkline._wake(q trunkline.queue) returns boolean
language sql as $$  -- replaces 823ce6c2
    select trunkline._leave_notice('wake', q)
$$;

create or replace function trunkline._announce(q trunkline.queue) returns boolean
language sql as $$  -- replaces a12df17b
    select trunkline._leave_notice('announce', q)
$$;

create or replace function trunkline._notify_cancel(q trunkline.queue, low bigint, high bigint)
returns boolean language sql as $$  -- replaces 19d0ae75
    select trunkline._leave_notice('cancel', q, low, high)
$$;

-- That queue may be on any node, so this returns only its id.
create or replace function trunkline._letter_target(q trunkline.queue) returns trunkline.queue
language plpgsql as $$  -- replaces b8602293
declare
    target trunkline.queue;
begin
    target.id := q.dead_letter_queue_id;
    return target;
end $$;

create or replace function trunkline._pass_on(
    target trunkline.queue, bodies json[], o trunkline.send_options
) returns void language plpgsql as $$  -- replaces ec58664a
begin
    perform set_config('trunkline.to_deliver', (
        current_setting('trunkline.to_deliver')::text[] || row(target.id, bodies, o)::text)::text, true);
end $$;
