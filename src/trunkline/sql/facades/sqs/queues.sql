-- SQS's queues, attributes and tags. Every queue of the engine is one.

-- Returns the attributes that were set through SQS and have no option in the engine.
create or replace function trunkline._sqs_settings(q trunkline.queue) returns jsonb
language plpgsql stable as $$
begin
    return coalesce((select s.attributes from trunkline.sqs_queue s where s.queue_id = q.id), '{}');
end $$;

-- Returns every attribute that can be set. Policies name their queues, and have no ARNs.
create or replace function trunkline._sqs_attributes(q trunkline.queue) returns jsonb
language sql stable as $$
    select '{"DelaySeconds": 0, "MaximumMessageSize": 1048576, "MessageRetentionPeriod": 345600,
             "ReceiveMessageWaitTimeSeconds": 0, "SqsManagedSseEnabled": false}'::jsonb
        || case when trunkline._sqs_is_fifo(q) then
               '{"FifoQueue": true, "ContentBasedDeduplication": false, "DeduplicationScope": "queue",
                 "FifoThroughputLimit": "perQueue"}'::jsonb else '{}' end
        || trunkline._sqs_settings(q)
        || jsonb_build_object(
               'VisibilityTimeout', ceil(date_part('epoch', q.lease))::bigint,
               'RedrivePolicy', (select jsonb_build_object('queue', t.name, 'count', q.max_attempts)
                                 from trunkline.queue t
                                 where t.id = q.dead_letter_queue_id and q.max_attempts is not null))
$$;

-- Returns all attributes, with the counts if they are wanted and the caller may monitor.
create or replace function trunkline._sqs_describe(
    q trunkline.queue, counting boolean, caller trunkline.caller
) returns json language sql as $$
    select (trunkline._sqs_attributes(q) || jsonb_build_object(
        'CreatedTimestamp', trunkline._sqs_milliseconds(q.created_at) / 1000,
        'LastModifiedTimestamp', trunkline._sqs_milliseconds(coalesce(
            (select s.modified_at from trunkline.sqs_queue s where s.queue_id = q.id), q.created_at)) / 1000
    ) || case when counting and trunkline._may(q, 'monitor', caller) then (
        select jsonb_build_object('ApproximateNumberOfMessages', s.ready + s.blocked,
                                  'ApproximateNumberOfMessagesNotVisible', s.leased,
                                  'ApproximateNumberOfMessagesDelayed', s.delayed)
        from trunkline.stats(q.name, caller => caller) s) else '{}' end)::json
$$;

-- Sets or, given null, removes a redrive policy, and with it the limit on attempts.
create or replace function trunkline._sqs_set_redrive(
    q trunkline.queue, policy jsonb, caller trunkline.caller
) returns void language plpgsql as $$
declare
    target trunkline.queue;
    allowed jsonb;
begin
    if policy <> 'null' then
        select * into target from trunkline.queue t where t.name = (policy ->> 'queue') collate "C";
        allowed := trunkline._sqs_settings(target) -> 'RedriveAllowPolicy';
        perform trunkline._sqs_refuse('InvalidParameterValue', 'RedrivePolicy is invalid: ' || r.reason)
        from (select case
            when target.id is null then 'the dead-letter queue does not exist.'
            when trunkline._sqs_is_fifo(target) <> trunkline._sqs_is_fifo(q)
                then 'both queues must be FIFO, or both standard.'
            when allowed ->> 'permission' <> 'allowAll' and not allowed -> 'queues' ? q.name
                then 'the dead-letter queue''s RedriveAllowPolicy excludes this queue.' end) r (reason)
        where r.reason is not null;
    end if;
    perform trunkline.configure_queue(
        q.name, dead_letter_queue => target.name, max_attempts => (policy ->> 'count')::integer,
        caller => caller);
end $$;

-- Sets the attributes given.
create or replace function trunkline._sqs_configure(
    q trunkline.queue, given jsonb, caller trunkline.caller
) returns void language plpgsql as $$
declare
    settings jsonb;
begin
    insert into trunkline.sqs_queue as s (queue_id, attributes, modified_at)
    values (q.id, given - 'VisibilityTimeout' - 'RedrivePolicy', now())
    on conflict (queue_id) do update set attributes = s.attributes || excluded.attributes, modified_at = now()
    returning s.attributes into settings;
    if settings ->> 'FifoThroughputLimit' = 'perMessageGroupId'
       and settings ->> 'DeduplicationScope' is distinct from 'messageGroup' then
        perform trunkline._sqs_refuse('InvalidAttributeValue',
            'FifoThroughputLimit can be perMessageGroupId only if DeduplicationScope is messageGroup.');
    end if;
    if given ? 'VisibilityTimeout' then
        perform trunkline.configure_queue(
            q.name, lease => make_interval(secs => (given -> 'VisibilityTimeout')::integer),
            caller => caller);
    end if;
    if given ? 'RedrivePolicy' then
        perform trunkline._sqs_set_redrive(q, given -> 'RedrivePolicy', caller);
    end if;
end $$;

-- Sets tags, and removes those whose value is null.
create or replace function trunkline._sqs_tag(q trunkline.queue, given jsonb) returns void
language plpgsql as $$
declare
    kept jsonb;
begin
    insert into trunkline.sqs_queue as s (queue_id, tags) values (q.id, jsonb_strip_nulls(given))
    on conflict (queue_id) do update set tags = jsonb_strip_nulls(s.tags || given)
    returning s.tags into kept;
    if (select count(*) from jsonb_object_keys(kept)) > 50 then
        perform trunkline._sqs_refuse('InvalidParameterValue', 'A queue takes at most 50 tags.');
    end if;
end $$;

-- Creates a queue from {attributes, tags}. One that exists must have those attributes already.
create or replace function trunkline._sqs_create(
    queue text, request jsonb, caller trunkline.caller
) returns json language plpgsql as $$
declare
    created boolean := trunkline.create_queue(queue, caller => caller);
    q trunkline.queue := trunkline._queue(queue, 'any', caller);
begin
    if created then
        perform trunkline.configure_queue(queue, max_attempts => null, caller => caller);
        perform trunkline._sqs_configure(q, request -> 'attributes', caller)
        where request -> 'attributes' <> '{}';
        perform trunkline._sqs_tag(q, request -> 'tags') where request -> 'tags' <> '{}';
    else
        perform trunkline._sqs_refuse('QueueNameExists', format(
            'A queue already exists with the same name and a different value for attribute %s.', a.key))
        from jsonb_each(request -> 'attributes') a
        where a.value <> coalesce(trunkline._sqs_attributes(q) -> a.key, 'null');
    end if;
    return null;
end $$;

-- Returns a page of names, from {prefix, after, count}: of all the queues that the caller has rights
-- on, or of those among them whose dead letters go to `target`.
create or replace function trunkline._sqs_list(
    target integer, request jsonb, caller trunkline.caller
) returns json language sql stable as $$
    select to_json(array(
        select t.name from trunkline.queue t
        where t.name > (request ->> 'after') collate "C" and starts_with(t.name, request ->> 'prefix')
          and (target is null or t.dead_letter_queue_id = target) and trunkline._may(t, 'any', caller)
        order by t.name limit (request -> 'count')::integer))
$$;
