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
-- would read the node's text as if it were in the client's encoding.
create or replace function trunkline._travel(
    part integer, writing boolean, entry text, context text[], arguments text[]
) returns text[] language plpgsql set citus.enable_binary_protocol = off as $$
declare
    shard bigint := trunkline._shard(part);
    code text := 'trunkline_' || shard || '_' || trunkline._stamp();
    drawn bigint := random() * 9e15;
    result text[];
begin
    if writing then
        perform trunkline._watch_commit();
        insert into trunkline.call as c values (part, drawn)
        returning trunkline._on_shard(
            c.queue_id, c.ctid, c.tableoid, shard, code, entry, context, arguments)
        into result;
    else
        select trunkline._dispatch(h.id, null, shard, code, entry, context, arguments) into result
        from trunkline.home h where h.id = part;
    end if;
    return result;
end $$;

-- Runs a function on one part of a queue and returns its rows. Then does what only the coordinator
-- can: reserves the ids that were drawn, notifies, and delivers dead letters to other queues.
create or replace function trunkline._call_part(
    q trunkline.queue, part integer, request trunkline.request
) returns text[] language plpgsql as $$
declare
    -- This also takes the lock that makes drop_queue wait.
    reserved bigint := case when request.writing then coalesce(pg_sequence_last_value(q.ids), 0) end;
    arguments text[] := request.arguments;
    context text[] := array[
        trunkline._caller()::text,
        case when trunkline._is_owner() then 'produce consume monitor any manage' else concat(
            case when trunkline._may(q, 'produce') then 'any produce ' end,
            case when trunkline._may(q, 'consume') then 'any consume ' end,
            case when trunkline._may(q, 'monitor') then 'any monitor' end) end,
        pg_backend_pid()::text, current_setting('timezone'), current_setting('lock_timeout')];
    there trunkline.queue := q;
    result text[];
    effect integer;
begin
    if arguments[1] is null then
        there.id := part;
        there.ids := null;
        there.bell := null;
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
    foreach effect in array result[2]::integer[] loop
        there := case when abs(effect) = part then q else trunkline._whole(abs(effect)) end;
        perform case when effect > 0 then trunkline._announce(there) else trunkline._wake(there) end;
    end loop;
    if result[3] is not null then
        perform trunkline._deliver_letters(result[3]::trunkline.passage[]);
    end if;
    if result[4]::boolean and not q.grouped then
        update trunkline.queue t set grouped = true where t.id = q.id;
    end if;
    return result[5:];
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

-- Returns the row of a queue, or nulls. The shard checks the caller's rights.
create or replace function trunkline._find(queue_name text) returns trunkline.queue
language plpgsql stable as $$
begin
    return (select t from trunkline.queue t where t.name = queue_name collate "C");
end $$;

-- Sends each dead letter to the queue that receives it. Fails if that has just been dropped.
create or replace function trunkline._deliver_letters(letters trunkline.passage[]) returns void
language plpgsql as $$
declare
    bound record;
begin
    for bound in
        select trunkline._whole(l.queue_id) as target, array_agg(l) as letters
        from unnest(letters) l group by l.queue_id
    loop
        if bound.target is null then
            raise serialization_failure using message = 'the dead-letter queue was dropped';
        end if;
        perform trunkline._send_passages(bound.target, bound.letters);
    end loop;
end $$;

-- Sends messages that came from another queue, in order.
create or replace function trunkline._send_passages(
    q trunkline.queue, passages trunkline.passage[]
) returns void language sql as $$
    select count(trunkline._send_batch(
        q, r.bodies, null, r.headers, '0', null, r.keys, null, r.priority, null))
    from (select array_agg(p.body order by p.n) as bodies,
                 array_agg(p.headers order by p.n) as headers,
                 case when p.keyed then array_agg(p.key order by p.n) end as keys, p.priority
          from (select u.*, u.key is not null as keyed, u.n - row_number() over (
                           partition by u.priority, u.key is null order by u.n) as run
                from unnest(passages) with ordinality u (queue_id, priority, key, headers, body, n)
               ) p
          group by p.priority, p.keyed, p.run order by min(p.n) offset 0) r
$$;
