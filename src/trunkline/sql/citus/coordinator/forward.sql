-- Taking a call from the coordinator to the shard of its queue, in the caller's transaction.

-- Returns the id of a table's shard for a part. The shards of all tables for one part move together,
-- and are known by that of trunkline.call.
create or replace function trunkline._shard(part integer, whole regclass default 'trunkline.call')
returns bigint language sql stable as $$ select get_shard_id_for_distribution_column(whole, part) $$;

-- Returns the ids of a queue's parts if it is spread, or else an empty array.
create or replace function trunkline._parts(q trunkline.queue) returns integer[]
language plpgsql stable as $$
begin
    return array(select p.id from trunkline.part p where p.queue_id = q.id order by p.position);
end $$;

-- Returns the queue that a part belongs to, or nulls.
create or replace function trunkline._whole(part integer) returns trunkline.queue
language plpgsql stable as $$
begin
    return (select t from trunkline.queue t where t.id = coalesce(
        (select p.queue_id from trunkline.part p where p.id = part), part));
end $$;

-- Runs one of a shard's functions, and returns what _dispatch does. In its binary protocol, Citus
-- would read the node's text as if it were in the client's encoding. It writes strings by the
-- caller's standard_conforming_strings, and the node reads them by its own.
create or replace function trunkline._travel(
    part integer, writing boolean, entry text, context text[], arguments text[]
) returns text[] language plpgsql
set citus.enable_binary_protocol = off set standard_conforming_strings = on as $$
declare
    shard bigint := trunkline._shard(part);
    code text := 'trunkline_' || shard || '_' || trunkline._stamp();
    drawn bigint := random() * 9e15;
    result text[];
begin
    if writing then
        insert into trunkline.call as c values (part, drawn)
        returning trunkline._on_shard(
            c.queue_id, c.ctid, c.tableoid, shard, code, entry, context, arguments)
        into result;
        perform trunkline._watch_commit();
    else
        select trunkline._dispatch(h.id, null, shard, code, entry, context, arguments) into result
        from trunkline.home h where h.id = part;
    end if;
    return result;
end $$;

-- Runs a function on one part of a queue and returns its rows. Then does what only the coordinator
-- can: reserves the ids that were drawn, notifies, and delivers dead letters to other queues. The
-- shard's _leave reports those, ahead of the rows.
create or replace function trunkline._call_part(
    q trunkline.queue, part integer, request trunkline.request
) returns text[] language plpgsql as $$
declare
    -- This also takes the lock that makes drop_queue wait.
    reserved bigint := case when request.writing then coalesce(pg_sequence_last_value(q.ids), 0) end;
    arguments text[] := request.arguments;
    context text[] := array[
        trunkline._default_consumer(), current_setting('timezone'), current_setting('lock_timeout')];
    there trunkline.queue := q;
    result text[];
    notice trunkline.notice;
    letters trunkline.passage;
begin
    -- The shard cannot keep that queue from being dropped, so it is kept before any letter is buried.
    if request.writing and q.dead_letter_queue_id is not null then
        there.dead_letter_queue_id := (trunkline._letter_target(q)).id;
    end if;
    if arguments[1] is null then
        there.id := part;
        there.ids := null;
        there.wakeup := null;
        arguments[1] := there;
    end if;
    for tries in 1..4 loop
        result := trunkline._travel(part, request.writing, request.entry, context, arguments);
        exit when result is not null;
        perform trunkline._adopt(q, part, tries);
    end loop;

    -- Every id that was ever returned is below the reserve, from which a moved shard goes on.
    while reserved < result[1]::bigint + 512 loop
        reserved := nextval(q.ids);
    end loop;
    foreach notice in array result[2]::trunkline.notice[] loop
        there := case when notice.queue_id = part then q else trunkline._whole(notice.queue_id) end;
        case notice.kind
        when 'announce' then perform trunkline._announce(there);
        when 'wake' then perform trunkline._wake(there);
        when 'cancel' then perform trunkline._notify_cancel(there, notice.low, notice.high);
        end case;
    end loop;
    foreach letters in array result[3]::trunkline.passage[] loop
        perform trunkline._deliver(letters);
    end loop;
    return result[4:];
end $$;

-- Runs a function where its queue is, and returns its rows.
create or replace function trunkline._forward(q trunkline.queue, request trunkline.request)
returns text[] language plpgsql as $$
declare
    parts integer[] := trunkline._parts(q);
begin
    return case when parts = '{}' then trunkline._call_part(q, q.id, request)
                else trunkline._scatter(q, parts, request) end;
end $$;

-- Raises 40001, for a call that waited for an upgrade in a forwarder of schema version 1.
create or replace function trunkline._forward(
    q trunkline.queue, writing boolean, entry text, names text[], arguments text[]
) returns text[] language sql as $$ select trunkline._outdated_call()::text[] $$;

-- Returns the row of a queue and keeps it from being dropped, or raises TL001. The shard's function
-- knows which right it needs, so it is left to that to refuse the caller.
create or replace function trunkline._find(
    queue_name text, caller trunkline.caller default trunkline._outdated_call()
) returns trunkline.queue language plpgsql stable as $$
declare
    q trunkline.queue := (select t from trunkline.queue t where t.name = queue_name collate "C");
begin
    if trunkline._may(q, 'any', caller) is null or not trunkline._keep_queue(q) then
        perform trunkline._no_such_queue(queue_name);
    end if;
    return q;
end $$;

-- Returns what a shard gets in place of the proof, which holds only in this process: the role's name,
-- and then its rights on the queue. Raises 42501 for a proof that is not from this statement.
--
-- The shard takes that on trust. Its functions run with the rights of whoever calls them, and its
-- tables are closed, so only the owner gains anything by calling them.
create or replace function trunkline._vouch(q trunkline.queue, caller trunkline.caller) returns text[]
language plpgsql stable as $$
declare
    vouched text[] := array[trunkline._role_name(caller)];
    need text;
begin
    foreach need in array '{produce, consume, monitor, any}'::text[] loop
        if trunkline._may(q, need, caller) then
            vouched := vouched || need;
        end if;
    end loop;
    return vouched || case when trunkline._is_owner(caller) then array['manage'] end;
end $$;

-- Sends dead letters to the queue that receives them. Raises 40001 if that has just been dropped,
-- which only upkeep can meet, since it buries for all the queues of a shard.
create or replace function trunkline._deliver(letters trunkline.passage) returns void
language plpgsql as $$
declare
    target trunkline.queue := trunkline._whole(letters.queue_id);
begin
    if target.id is null or not trunkline._keep_queue(target) then
        raise serialization_failure using message = 'the dead-letter queue was dropped';
    end if;
    perform trunkline._pass_on(target, letters.bodies, letters.options);
end $$;
