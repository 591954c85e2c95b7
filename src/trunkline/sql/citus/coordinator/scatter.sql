-- Taking a call to the parts of a spread queue, by the rule that the manifest gives it.

-- Returns one of a call's arguments, or null if it has none of that name.
create or replace function trunkline._argument(request trunkline.request, name text) returns text
language sql immutable as $$ select request.arguments[array_position(request.names, name)] $$;

-- Returns the position of the part for a message: by its key or dedupe key, or else `otherwise`.
create or replace function trunkline._position_for(
    q trunkline.queue, parts integer, key text, dedupe text, otherwise integer
) returns integer language sql as $$
    select case when key <> dedupe collate "C" then trunkline._refuse_spread(
                    q, 'a message with a key and a different dedupe key')::integer
                else coalesce((hashtext(coalesce(key, dedupe) collate "C") & 2147483647) % parts,
                              otherwise) end
$$;

-- Returns a call for only the messages at these places in its arrays.
create or replace function trunkline._slice(inout request trunkline.request, places bigint[])
language plpgsql immutable as $$
declare
    list integer;
begin
    foreach list in array request.lists loop
        continue when request.arguments[list] is null;
        request.arguments[list] := array(
            select u.item from unnest(request.arguments[list]::text[]) with ordinality u (item, n)
            where u.n in (select unnest(places)) order by u.n);
    end loop;
end $$;

-- Sends each message of a batch to its part, and returns their ids in input order.
create or replace function trunkline._scatter_bodies(
    q trunkline.queue, parts integer[], request trunkline.request, anywhere integer
) returns text[] language plpgsql as $$
declare
    key text := trunkline._argument(request, 'key');
    keys text[] := trunkline._argument(request, 'keys');
    dedupes text[] := trunkline._argument(request, 'dedupes');
    bodies json[];
begin
    if keys is null and dedupes is null or trunkline._argument(request, 'bodies') = '{}' then
        return trunkline._call_part(
            q, parts[1 + trunkline._position_for(q, cardinality(parts), key, null, anywhere)],
            request);
    end if;
    bodies := trunkline._argument(request, 'bodies');
    keys := trunkline._batch_keys(bodies, key, keys);
    perform trunkline._check_batch(
        bodies, null, trunkline._argument(request, 'headers_each')::jsonb[], keys, dedupes);
    return array(
        select r.id
        from (select trunkline._position_for(q, cardinality(parts), u.key, u.dedupe, anywhere) as at,
                     array_agg(u.n order by u.n) as places
              from unnest(keys, dedupes) with ordinality u (key, dedupe, n) group by 1 order by 1) g,
             unnest(g.places, trunkline._call_part(
                 q, parts[1 + g.at], trunkline._slice(request, g.places))) r (place, id)
        order by r.place);
end $$;

-- Returns each part that some of a call's `ids` belong to, with the call for those. With no ids, it
-- returns any one part, so that the other arguments are still checked.
create or replace function trunkline._split_ids(parts integer[], request trunkline.request)
returns table (part integer, share trunkline.request) language plpgsql as $$
declare
    ids bigint[] := trunkline._argument(request, 'ids');
    messages integer := trunkline._length('ids', ids);
begin
    perform trunkline._check_parallel(request.names[n], request.arguments[n]::text[], messages)
    from unnest(request.lists) n;
    return query
    select parts[1 + g.at], case when cardinality(g.places) = messages then request
                                 else trunkline._slice(request, g.places) end
    from (select abs(u.id % cardinality(parts)) as at, array_agg(u.n) as places
          from unnest(ids) with ordinality u (id, n) group by 1) g
    order by g.at;
    if not found then
        return query select parts[1 + floor(random() * cardinality(parts))::integer], request;
    end if;
end $$;

-- Asks the parts in turn, from the one at `start`, and returns the rows of the first that has any.
create or replace function trunkline._ask_in_turn(
    q trunkline.queue, parts integer[], request trunkline.request, start integer
) returns text[] language plpgsql as $$
declare
    part integer;
    result text[] := '{}';
begin
    foreach part in array parts[start + 1:] || parts[:start] loop
        result := trunkline._call_part(q, part, request);
        exit when result <> '{}';
    end loop;
    return result;
end $$;

-- Settles on the parts that have the ids, and receives. Three times in four it starts with the part
-- that it settled on, which saves a trip and a second phase. Always doing so would starve the rest.
create or replace function trunkline._scatter_exchange(
    q trunkline.queue, parts integer[], request trunkline.request, anywhere integer
) returns text[] language plpgsql as $$
declare
    wanted integer := array_position(request.names, 'max_messages');
    staying boolean := random() < 0.75;
    piece record;
    share trunkline.request;
    result text[] := '{}';
begin
    for piece in
        select s.*, lead(s.part) over () is null and staying as receiving
        from trunkline._split_ids(parts, request) s
    loop
        share := piece.share;
        if not piece.receiving then
            share.arguments[wanted] := '0';
        end if;
        result := result || trunkline._call_part(q, piece.part, share);
    end loop;
    -- A row's second column is its receipt, which only one that was received has.
    if staying and (request.arguments[wanted] = '0'
                    or split_part(result[cardinality(result)], ',', 2) <> '') then
        return result;
    end if;
    return result || trunkline._ask_in_turn(q, parts, trunkline._slice(request, '{}'), anywhere);
end $$;

-- Runs a function on the parts that it concerns, and returns its rows.
create or replace function trunkline._scatter(
    q trunkline.queue, parts integer[], request trunkline.request
) returns text[] language plpgsql as $$
declare
    anywhere integer := floor(random() * cardinality(parts));
begin
    if request.spread is null then
        perform trunkline._refuse_spread(q, 'PGMQ''s groups, metrics or writes to its views');
    elsif request.spread = 'by ids'
          and trunkline._argument(request, 'ids') = trunkline._unset_ids()::text then
        request.spread := 'all';
    end if;
    case request.spread
    when 'by key' then
        return trunkline._call_part(q, parts[1 + trunkline._position_for(
            q, cardinality(parts), (trunkline._argument(request, 'o')::trunkline.send_options).keys[1],
            null, anywhere)], request);
    when 'by keys' then
        return trunkline._scatter_bodies(q, parts, request, anywhere);
    when 'by id' then
        return trunkline._call_part(
            q, parts[1 + coalesce(abs(request.arguments[2]::bigint % cardinality(parts)), 0)],
            request);
    when 'by ids' then
        return trunkline._merge(request, array(
            select unnest(trunkline._call_part(q, s.part, s.share))
            from trunkline._split_ids(parts, request) s));
    when 'first' then
        return trunkline._ask_in_turn(q, parts, request, anywhere);
    when 'exchange' then
        return trunkline._scatter_exchange(q, parts, request, anywhere);
    when 'all' then
        return trunkline._merge(request, array(
            select unnest(trunkline._call_part(q, p, request)) from unnest(parts) p));
    end case;
end $$;
