-- A spread queue has parts on several shards. Each is a whole queue to its shard, with every n-th
-- id. So a key's hash says where its messages are, and an id says where its message is.

-- Raises TL002. Returns boolean so that it can stand in a condition.
create or replace function trunkline._refuse_spread(q trunkline.queue, feature text) returns boolean
language plpgsql as $$
begin
    raise exception using errcode = 'TL002', message = format(
        'queue %s is spread over several shards, and so cannot have %s', to_json(q.name), feature);
end $$;

-- Spreads a new queue over that many shards, on as many nodes as it can. Returns false if it already
-- was. Waits for open transactions that have written to the queue.
create or replace function trunkline.spread_queue(queue text, shards integer) returns boolean
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue);
    chosen bigint[];
    part integer;
begin
    select * into q from trunkline.queue t where t.id = q.id for update;
    select array_agg(s.shardid order by s.rank, s.groupid) into chosen from (
        select p.shardid, p.groupid,
               row_number() over (partition by p.groupid order by random()) as rank
        from pg_dist_shard d join pg_dist_placement p using (shardid)
        where d.logicalrelid = 'trunkline.call'::regclass) s;
    if shards is null or shards not between 2 and cardinality(chosen) then
        perform trunkline._refuse('shards', 'from 2 to ' || cardinality(chosen), shards::text);
    elsif cardinality(trunkline._parts(q)) = shards then
        return false;
    elsif num_nonnulls(q.max_leased, q.rate_limit) > 0 then
        perform trunkline._refuse('queue', 'one without max_leased or rate_limit', queue);
    end if;
    perform trunkline._stop_writers(q);
    if trunkline._parts(q) <> '{}' or pg_sequence_last_value(q.ids) is not null then
        perform trunkline._refuse(
            'queue', 'a new one, which is not spread and has had no message', to_json(queue)::text);
    end if;

    perform trunkline._close_home(q, q.id);
    for n in 1..shards loop
        loop
            part := nextval(pg_get_serial_sequence('trunkline.queue', 'id'));
            exit when trunkline._shard(part) = chosen[n];
        end loop;
        insert into trunkline.part values (q.id, n - 1, part);
    end loop;
    perform trunkline._open_home(q, p) from unnest(trunkline._parts(q)) p;
    return true;
end $$;

-- Returns the position of the part for a message: by its key or dedupe key, or else `otherwise`.
create or replace function trunkline._position_for(
    q trunkline.queue, parts integer, key text, dedupe text, otherwise integer
) returns integer language sql as $$
    select case when key <> dedupe collate "C" then trunkline._refuse_spread(
                    q, 'a message with a key and a different dedupe key')::integer
                else coalesce((hashtext(coalesce(key, dedupe) collate "C") & 2147483647) % parts,
                              otherwise) end
$$;

-- Returns a call's arguments for the messages at these places in its arrays.
create or replace function trunkline._slice(names text[], arguments text[], places bigint[])
returns text[] language sql immutable as $$
    select array_agg(case
        when a.value is not null and a.name in (
            'bodies', 'headers_each', 'keys', 'dedupes', 'ids', 'receipts', 'outcomes', 'delays',
            'errors')
        then array(select u.item from unnest(a.value::text[]) with ordinality u (item, n)
                   where u.n in (select unnest(places)) order by u.n)::text
        else a.value end order by a.n)
    from unnest(names, arguments) with ordinality a (name, value, n)
$$;

-- Sends each message of a batch to its part, and returns their ids in input order.
create or replace function trunkline._scatter_bodies(
    q trunkline.queue, parts integer[], entry text, names text[], arguments text[], anywhere integer
) returns text[] language plpgsql as $$
declare
    key text := arguments[array_position(names, 'key')];
    keys text[] := arguments[array_position(names, 'keys')];
    dedupes text[] := arguments[array_position(names, 'dedupes')];
    bodies json[];
begin
    if keys is null and dedupes is null or arguments[array_position(names, 'bodies')] = '{}' then
        return trunkline._route(
            q, parts[1 + trunkline._position_for(q, cardinality(parts), key, null, anywhere)], true,
            entry, arguments);
    end if;
    perform trunkline._queue(q.name, 'produce') where names[1] = 'queue';
    bodies := arguments[array_position(names, 'bodies')];
    keys := trunkline._batch_keys(bodies, key, keys);
    perform trunkline._check_batch(
        bodies, null, arguments[array_position(names, 'headers_each')]::jsonb[], keys, dedupes);
    return array(
        select r.id
        from (select trunkline._position_for(q, cardinality(parts), u.key, u.dedupe, anywhere) as at,
                     array_agg(u.n order by u.n) as places
              from unnest(keys, dedupes) with ordinality u (key, dedupe, n) group by 1 order by 1) g,
             unnest(g.places, trunkline._route(
                 q, parts[1 + g.at], true, entry, trunkline._slice(names, arguments, g.places))
             ) r (place, id)
        order by r.place);
end $$;

-- Returns, for each part that some of a call's `ids` belong to, the arguments for those.
create or replace function trunkline._split_ids(parts integer[], names text[], arguments text[])
returns table (part integer, share text[]) language plpgsql as $$
declare
    ids bigint[] := arguments[array_position(names, 'ids')];
    messages integer := trunkline._length('ids', ids);
begin
    perform trunkline._check_parallel(a.name, a.value::text[], messages)
    from unnest(names, arguments) a (name, value)
    where a.name in ('receipts', 'outcomes', 'delays', 'errors');
    return query
    select parts[1 + g.at], case when cardinality(g.places) = messages then arguments
                                 else trunkline._slice(names, arguments, g.places) end
    from (select abs(u.id % cardinality(parts)) as at, array_agg(u.n) as places
          from unnest(ids) with ordinality u (id, n) group by 1) g
    order by g.at;
    if not found then
        return query select parts[1 + floor(random() * cardinality(parts))::integer], arguments;
    end if;
end $$;

-- Asks the parts in turn, from the one at `start`, and returns the rows of the first that has any.
create or replace function trunkline._ask_in_turn(
    q trunkline.queue, parts integer[], start integer, entry text, arguments text[]
) returns text[] language plpgsql as $$
declare
    part integer;
    result text[] := '{}';
begin
    foreach part in array parts[start + 1:] || parts[:start] loop
        result := trunkline._route(q, part, true, entry, arguments);
        exit when result <> '{}';
    end loop;
    return result;
end $$;

-- Settles on the parts that have the ids, and receives. Three times in four it starts with the part
-- that it settled on, which saves a trip and a second phase. Always doing so would starve the rest.
create or replace function trunkline._scatter_exchange(
    q trunkline.queue, parts integer[], entry text, names text[], arguments text[], anywhere integer
) returns text[] language plpgsql as $$
declare
    wanted integer := array_position(names, 'max_messages');
    staying boolean := random() < 0.75;
    piece record;
    result text[] := '{}';
begin
    for piece in
        select s.*, lead(s.part) over () is null and staying as receiving
        from trunkline._split_ids(parts, names, arguments) s
    loop
        piece.share[wanted] := case when piece.receiving then arguments[wanted] else '0' end;
        result := result || trunkline._route(q, piece.part, true, entry, piece.share);
    end loop;
    if staying and (arguments[wanted] = '0'
                    or (result[cardinality(result)]::trunkline.delivery).receipt is not null) then
        return result;
    end if;
    return result || trunkline._ask_in_turn(
        q, parts, anywhere, entry, trunkline._slice(names, arguments, '{}'));
end $$;

-- Makes one result of the parts' results.
create or replace function trunkline._gather(name text, results text[], page integer)
returns text[] language plpgsql as $$
begin
    case
    when name in ('peek', 'dead_letters', 'archived') then
        return array(select r from unnest(results) r
                     order by substring(left(r, 22) from '\d+')::bigint limit page);
    when name in ('purge', 'redrive', 'redrive_cause', 'purge_dead_letters', '_part_upkeep') then
        return array(select sum(r::bigint)::text from unnest(results) r);
    when name in ('_next_id', '_sent') then
        -- What was sent is counted by these, so each part's last id stands for its share of them.
        return array(
            select (sum(ceil((r::bigint - n.ahead)::numeric / cardinality(results))) + n.ahead)::text
            from unnest(results) r, (values ((name = '_next_id')::integer)) n (ahead) group by n.ahead);
    when name = '_count_queue' then
        return array(
            select (sum(c.ready), sum(c.delayed), sum(c.leased), sum(c.blocked), sum(c.dead),
                    max(c.oldest_age), bool_or(c.estimated), max(c.received_at))::text
            from unnest(results::trunkline._count_queue_row2[]) c);
    when name = 'dead_letter_causes' then
        return array(
            with causes as (select * from unnest(results::trunkline.dead_letter_causes_row1[]))
            select (c.cause, sum(c.letters), (select bool_or(a.partial) from causes a),
                    min(c.first_died_at), max(c.last_died_at),
                    array(select unnest(a.examples) from causes a where a.cause = c.cause
                          order by 1 desc limit 5))::text
            from causes c group by c.cause order by sum(c.letters) desc, c.cause collate "C");
    else
        return results;
    end case;
end $$;

-- Runs a function on the parts of a spread queue that it concerns, and returns its rows. Refuses one
-- that it has no rule for.
create or replace function trunkline._scatter(
    q trunkline.queue, parts integer[], writing boolean, entry text, names text[], arguments text[]
) returns text[] language plpgsql as $$
declare
    name text := replace(entry, 'trunkline ', '');
    anywhere integer := floor(random() * cardinality(parts));
    results text[];
begin
    case
    when name = 'send' then
        return trunkline._route(q, parts[1 + trunkline._position_for(
            q, cardinality(parts), arguments[array_position(names, 'key')],
            arguments[array_position(names, 'dedupe')], anywhere)], writing, entry, arguments);
    when name in ('send_batch', '_send_batch') then
        return trunkline._scatter_bodies(q, parts, entry, names, arguments, anywhere);
    when name in ('receive', 'pop', '_part_report') then
        return trunkline._ask_in_turn(q, parts, anywhere, entry, arguments);
    when name = 'exchange' then
        return trunkline._scatter_exchange(q, parts, entry, names, arguments, anywhere);
    when names[2] in ('id', 'wanted') and name ~ '^([a-z_]+)$' and name <> '_claim' then
        return trunkline._route(
            q, parts[1 + coalesce(abs(arguments[2]::bigint % cardinality(parts)), 0)], writing,
            entry, arguments);
    when names[2] = 'ids' and name !~ '^(pgmq |_lock)'
         and arguments[2] is distinct from trunkline._unset_ids()::text then
        results := array(
            select unnest(trunkline._route(q, s.part, writing, entry, s.share))
            from trunkline._split_ids(parts, names, arguments) s);
    when name ~ '^_part_' or names in ('{q}', '{queue}') and name !~ '^pgmq ' or name in (
        'peek', 'dead_letters', 'archived', 'redrive', 'redrive_cause', 'purge_dead_letters',
        '_count_queue'
    ) then
        results := array(select unnest(trunkline._route(q, p, writing, entry, arguments))
                         from unnest(parts) p);
    else
        perform trunkline._refuse_spread(
            q, case when name ~ '^_sqs_send' then 'SQS''s FIFO rules'
                    when name ~ '^_claim' then 'an SQS move task' else 'PGMQ''s calls' end);
    end case;
    return trunkline._gather(name, results, arguments[array_position(names, 'max_messages')]::integer);
end $$;
