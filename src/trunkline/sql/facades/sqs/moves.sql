-- SQS's message move tasks. A task is a row, which any server takes a step further each second.

-- Starts a task from {destination, rate}, and returns its id. The caller must be able to send to
-- every queue that it may reach.
create or replace function trunkline._sqs_start_move(
    q trunkline.queue, request jsonb, caller trunkline.caller
) returns json language plpgsql as $$
declare
    target_name text := request ->> 'destination';
    per_second integer := request ->> 'rate';
    sources text[] := array(select t.name from trunkline.queue t where t.dead_letter_queue_id = q.id);
    target trunkline.queue;
    target_ids integer[];
    task uuid;
begin
    if sources = '{}' then
        perform trunkline._sqs_refuse('InvalidParameterValue', 'The source must be a dead-letter queue.');
    elsif per_second not between 1 and 500 then  -- checked here, since everyone's steps run on it
        perform trunkline._sqs_refuse(
            'InvalidParameterValue', 'MaxNumberOfMessagesPerSecond must be from 1 to 500.');
    end if;
    for target in
        select t.* from unnest(case when target_name is null then sources else array[target_name] end) n,
                        trunkline._queue(n, 'produce', caller) t
    loop
        if target.id = q.id or trunkline._sqs_is_fifo(target) <> trunkline._sqs_is_fifo(q) then
            perform trunkline._sqs_refuse(
                'InvalidParameterValue', 'The destination must be another queue of the same type.');
        end if;
        target_ids := target_ids || target.id;
    end loop;

    insert into trunkline.sqs_move as t (source_id, destination, targets, started_by, rate, to_move)
    select q.id, target_name, target_ids, pg_get_userbyid(trunkline._role(caller)), per_second,
           s.ready + s.blocked
    from trunkline.stats(q.name, exact => true, caller => caller) s
    on conflict do nothing returning t.id into task;
    if task is null then
        perform trunkline._sqs_refuse('InvalidParameterValue', 'This queue already has a task running.');
    end if;
    delete from trunkline.sqs_move t where t.id = any(array(
        select o.id from trunkline.sqs_move o where o.source_id = q.id order by o.started_at desc offset 10));
    return to_json(task);
end $$;

-- Stops a task, and returns how many messages it moved. Waits for a step that is under way.
create or replace function trunkline._sqs_cancel_move(q trunkline.queue, task uuid) returns json
language plpgsql as $$
declare
    done bigint;
begin
    update trunkline.sqs_move t set status = 'CANCELLED'
    where t.id = task and t.source_id = q.id and t.status = 'RUNNING' returning t.moved into done;
    if not found then
        perform trunkline._sqs_refuse('ResourceNotFoundException', 'No running task has that handle.');
    end if;
    return to_json(done);
end $$;

-- Returns a queue's latest tasks, newest first.
create or replace function trunkline._sqs_moves(q trunkline.queue, wanted integer) returns json
language sql stable as $$
    select coalesce(json_agg(m), '[]') from (
        select t.id, t.status, t.destination, t.rate, t.moved, t.to_move, t.failure,
               trunkline._sqs_milliseconds(t.started_at) as started
        from trunkline.sqs_move t where t.source_id = q.id order by t.started_at desc limit wanted) m
$$;

-- Returns whether the role that started a task still exists, and has the rights that it needed.
create or replace function trunkline._sqs_may_move(task trunkline.sqs_move) returns boolean
language sql stable as $$
    select coalesce(bool_and(has_sequence_privilege(
        r.oid, t.wakeup, case when t.id = task.source_id then 'update' else 'usage' end)), false)
    from pg_roles r, trunkline.queue t
    where r.rolname = task.started_by and t.id = any(task.targets || task.source_id)
$$;

-- Moves a locked task's next messages, and returns the task as it then is. A message with nowhere to
-- go stays, and fails the task. The rights of its starter have been checked, so it acts as the owner.
create or replace function trunkline._sqs_move(task trunkline.sqs_move) returns trunkline.sqs_move
language plpgsql as $$
declare
    q trunkline.queue := (select t from trunkline.queue t where t.id = task.source_id);
    wanted integer := least(coalesce(task.rate, 500), task.to_move - task.moved);
    m trunkline.entry;
    target trunkline.queue;
    moved bigint[] := '{}';
begin
    for m in
        select * from trunkline._claim(q, trunkline._claim_options(
            wanted, '1 minute', 'sqs', 64 * 1024 * 1024, greatest(wanted, 1))) e
        order by e.id
    loop
        select * into target from trunkline.queue t
        where t.name = coalesce(task.destination, m.headers #>> '{dead_letter,queue}') collate "C"
          and t.id = any(task.targets);
        if found then
            perform trunkline._send(
                array[target], array[trunkline._body(m.body, m.body_jsonb)], null, trunkline._send_options(
                    nullif(m.headers - 'dead_letter', '{}'), priority => m.priority, keys => array[m.key],
                    ttl => trunkline._sqs_ttl(trunkline._sqs_settings(target))));
            moved := moved || m.id;
        else
            task.failure := case when task.destination is null then 'CouldNotDetermineMessageSource'
                                 else 'AWS.SimpleQueueService.NonExistentQueue' end;
            perform trunkline.release(q.name, m.id, m.receipt);
        end if;
    end loop;
    task.moved := task.moved + cardinality(trunkline._remove_ids(q, moved, null, false));
    task.status := case
        when task.failure is not null then 'FAILED'
        when task.moved >= task.to_move then 'COMPLETED'
        -- A queue that is paused, at a limit or cut short gives nothing either, though it is not empty.
        when moved = '{}' and not trunkline.cut_short(q.name)
             and (select s.ready = 0 from trunkline.stats(q.name) s) then 'COMPLETED'
        else 'RUNNING' end;
    task.next_step := clock_timestamp()
        + (task.rate is not null or moved = '{}')::integer * interval '1 second';
    return task;
end $$;

-- Takes one task a step further, forgets old receive attempts, and returns whether there was a task.
-- Anyone may call it, since a task runs on its starter's rights. Waits for nobody.
create or replace function trunkline._sqs_step() returns json
language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    task trunkline.sqs_move;
begin
    delete from trunkline.sqs_attempt t where t.ctid = any(array(
        select a.ctid from trunkline.sqs_attempt a where a.until <= at
        order by a.until limit 10000 for update skip locked));
    select * into task from trunkline.sqs_move t where t.status = 'RUNNING' and t.next_step <= at
    order by t.next_step limit 1 for update skip locked;
    if not found then
        return 'false';
    end if;
    if trunkline._sqs_may_move(task) then
        task := trunkline._sqs_move(task);
    else
        task.status := 'FAILED';
        task.failure := 'AccessDenied';
    end if;
    update trunkline.sqs_move t
    set status = task.status, failure = task.failure, moved = task.moved, next_step = task.next_step
    where t.id = task.id;
    return 'true';
end $$;
