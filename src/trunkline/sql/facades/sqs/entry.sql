-- The SQS endpoint's one way into the engine. The server checks what needs no queue to check.

-- Raises an error that the server passes on under one of SQS's codes.
create or replace function trunkline._sqs_refuse(code text, reason text) returns void
language plpgsql as $$
begin
    raise exception using errcode = 'TLSQS', message = reason, hint = code;
end $$;

create or replace function trunkline._sqs_is_fifo(q trunkline.queue) returns boolean
language sql immutable as $$ select q.name like '%.fifo' $$;

create or replace function trunkline._sqs_milliseconds(at timestamptz) returns bigint
language sql stable as $$ select floor(extract(epoch from at) * 1000)::bigint $$;

-- Does one action for the SQS server, if the caller has the right that it needs. `request` and the
-- result are the server's own formats, which each action's function describes.
create or replace function trunkline.sqs(
    action text, queue text, request jsonb default null, bodies json[] default null,
    caller trunkline.caller default trunkline._caller()
) returns json language plpgsql security definer as $$
declare
    q trunkline.queue;
begin
    case action
    when 'send' then
        return trunkline._sqs_send(trunkline._queue(queue, 'produce', caller), request, bodies);
    when 'receive' then
        return trunkline._sqs_receive(trunkline._queue(queue, 'consume', caller), request, caller);
    when 'delete' then
        return trunkline._sqs_delete(trunkline._queue(queue, 'consume', caller), request, caller);
    when 'wait' then return trunkline._sqs_wait(request, caller);
    when 'step' then return trunkline._sqs_step();
    when 'list' then return trunkline._sqs_list(null, request, caller);
    when 'create' then return trunkline._sqs_create(queue, request, caller);
    else
        q := trunkline._queue(queue, case
            when action in ('find', 'describe', 'tags', 'sources') then 'any'
            when action = 'moves' then 'monitor'
            when action in ('change', 'release', 'purge', 'start move', 'cancel move') then 'consume'
            else 'manage' end, caller, keeping => action <> 'drop');
    end case;

    case action
    when 'change' then return trunkline._sqs_change(q, request, caller);
    when 'describe' then return trunkline._sqs_describe(q, request::boolean, caller);
    when 'sources' then return trunkline._sqs_list(q.id, request, caller);
    when 'moves' then return trunkline._sqs_moves(q, request::integer);
    when 'start move' then return trunkline._sqs_start_move(q, request, caller);
    when 'cancel move' then return trunkline._sqs_cancel_move(q, (request #>> '{}')::uuid);
    when 'tags' then return (select s.tags from trunkline.sqs_queue s where s.queue_id = q.id);
    when 'find' then null;
    when 'release' then perform trunkline._sqs_release(q, request, caller);
    when 'configure' then perform trunkline._sqs_configure(q, request, caller);
    when 'tag' then perform trunkline._sqs_tag(q, request);
    when 'purge' then perform trunkline.purge(queue, caller => caller);
    when 'drop' then perform trunkline.drop_queue(queue, caller => caller);
    else perform trunkline._refuse('action', 'one that the SQS server uses', to_json(action)::text);
    end case;
    return null;
end $$;
