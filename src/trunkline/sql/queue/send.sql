-- Sending. A sender locks no queue, and waits only for an uncommitted twin with its dedupe key.

-- Returns a body as json, whichever way it was given, or raises TL003.
create or replace function trunkline._json(body json) returns json
language sql immutable as $$ select body $$;

create or replace function trunkline._json(body jsonb) returns json
language sql stable as $$ select body::json $$;

create or replace function trunkline._json(body text) returns json
language plpgsql stable as $$
declare
    cause text;
begin
    return body::json;
exception when data_exception or statement_too_complex then
    get stacked diagnostics cause = pg_exception_detail;
    raise exception using errcode = 'TL003',
        message = 'body is not valid JSON: ' || left(coalesce(nullif(cause, ''), sqlerrm), 200);
end $$;

-- This also keeps a cast that a caller has defined from being chosen, and run as the owner.
create or replace function trunkline._json(body anyelement) returns json
language plpgsql stable as $$
begin
    raise exception using errcode = 'TL003',
        message = format('body must be json, jsonb or JSON text, got %s', pg_typeof(body)),
        hint = 'Convert it with to_json().';
end $$;

-- Raises unless these may be the parts of a message.
create or replace function trunkline._check_message(body json, headers jsonb, key text, dedupe text)
returns void language plpgsql stable as $$
begin
    if body is null then
        perform trunkline._refuse('body', 'JSON (write ''null'' for JSON''s null)', null);
    elsif octet_length(body::text) > 8388608 then
        raise exception using errcode = 'TL004',
            message = format('a body takes at most 8 MiB, got %s bytes', octet_length(body::text));
    elsif jsonb_typeof(headers) <> 'object' then
        perform trunkline._refuse('headers', 'a JSON object', jsonb_typeof(headers));
    elsif octet_length(headers::text) > 1048576 then
        raise exception using errcode = 'TL004',
            message = format(
                'headers take at most 1 MiB, got %s bytes', octet_length(headers::text));
    elsif octet_length(key) not between 1 and 1024 then
        perform trunkline._refuse('key', '1 to 1024 bytes long', octet_length(key)::text);
    elsif octet_length(dedupe) not between 1 and 1024 then
        perform trunkline._refuse('dedupe', '1 to 1024 bytes long', octet_length(dedupe)::text);
    end if;
end $$;

-- Where a new message goes, and when. `lane` is null for the express lane.
create or replace function trunkline._place(
    delay interval, deliver_at timestamptz, priority integer, ttl interval, tracked boolean,
    out sent_at timestamptz, out due timestamptz, out lane smallint, out expires_at timestamptz
) language plpgsql as $$
begin
    sent_at := trunkline._writer_clock();
    if priority is null or priority not between -2 and 2 then
        perform trunkline._refuse('priority', 'from -2 (last) to 2 (first)', priority::text);
    elsif deliver_at is not null and delay <> interval '0' then
        perform trunkline._refuse('delay', 'left out when deliver_at is given', delay::text);
    elsif not isfinite(deliver_at) or deliver_at > '9999-12-31 00:00 UTC' then
        -- A later one overflows many clients' dates, and would fail every peek that meets it.
        perform trunkline._refuse('deliver_at', 'a finite time up to 9999-12-31', deliver_at::text);
    end if;
    due := greatest(sent_at + trunkline._duration('delay', delay), deliver_at);
    if ttl is not null then
        expires_at := sent_at + trunkline._duration('ttl', ttl);
        due := least(due, expires_at);  -- so that it dies on time, and frees its key
    end if;
    if due > sent_at then
        lane := trunkline._waiting_lane(priority);
    elsif tracked or priority <> 0 or ttl is not null then
        lane := trunkline._fresh_lane(priority);
    else
        due := null;
    end if;
end $$;

-- Inserts messages and returns their ids, in input order. If `drawn` is given, it has the ids, and
-- null for each message to leave out.
create or replace function trunkline._insert(
    q trunkline.queue, sent_at timestamptz, due timestamptz, lane smallint, expires_at timestamptz,
    priority integer, bodies json[], headers jsonb, headers_each jsonb[], keys text[],
    dedupes text[], drawn bigint[], bodies_jsonb jsonb[] default null
) returns bigint[] language plpgsql as $$
#variable_conflict use_variable
declare
    followers boolean[];
    ids bigint[];
begin
    if keys is not null and drawn is null then
        -- A key's later messages commit with its first, so they can be parked from the start.
        followers := array(
            select k.key is not null and row_number() over (partition by k.key order by k.n) > 1
            from (select u.key collate "C", u.n from unnest(keys) with ordinality u (key, n)) k
            order by k.n);
    end if;

    with added as (
        insert into trunkline.message as m (
            id, queue_id, store, track, lane, due, sent_at, expires_at, priority,
            key, dedupe, headers, body, body_jsonb)
        select coalesce(s.id, nextval((select trunkline._ids(q)))), q.id, q.store,
               (lane is not null)::integer,
               case when s.follower is not true then lane end, due, sent_at, expires_at, priority,
               s.key, s.dedupe, coalesce(headers || s.headers, s.headers, headers), s.body,
               s.body_jsonb
        from (select unnest(bodies) as body, unnest(headers_each) as headers, unnest(keys) as key,
                     unnest(followers) as follower, unnest(dedupes) as dedupe,
                     unnest(drawn) as id, unnest(bodies_jsonb) as body_jsonb) s
        where drawn is null or s.id is not null
        returning m.id
    )
    select coalesce(array_agg(a.id), '{}') into ids from added a;
    return case when trunkline._announce(q) is not null then ids end;
end $$;

-- Inserts one message and returns its id, in half the time that an array of one takes.
create or replace function trunkline._insert_one(
    q trunkline.queue, sent_at timestamptz, due timestamptz, lane smallint, expires_at timestamptz,
    priority integer, key text, headers jsonb, body json, body_jsonb jsonb, out id bigint
) language plpgsql as $$
#variable_conflict use_variable
begin
    insert into trunkline.message as m (
        id, queue_id, store, track, lane, due, sent_at, expires_at, priority, key, headers, body,
        body_jsonb)
    values (trunkline._draw_id(q), q.id, q.store, (lane is not null)::integer, lane, due,
            coalesce(sent_at, clock_timestamp()), expires_at, priority, key, headers, body,
            body_jsonb)
    returning case when trunkline._announce(q) is not null then m.id end into id;
end $$;

-- Sends a checked batch to one queue, and returns its ids or their twins', in input order.
create or replace function trunkline._send_batch(
    q trunkline.queue, bodies json[], headers jsonb, headers_each jsonb[], delay interval,
    deliver_at timestamptz, keys text[], dedupes text[], priority integer, ttl interval
) returns bigint[] language plpgsql as $$
declare
    place record := trunkline._place(delay, deliver_at, priority, ttl,
                                     keys is not null or dedupes is not null);
    ids bigint[];
    drawn bigint[];
    inserted bigint[];
begin
    if dedupes is not null then
        select * into ids, drawn from trunkline._deduplicate(q, dedupes, place.expires_at);
    end if;
    inserted := trunkline._insert(
        q, place.sent_at, place.due, place.lane, place.expires_at, priority, bodies, headers,
        headers_each, keys, dedupes, drawn);
    return coalesce(ids, inserted);
end $$;

-- Sends one message and returns its id. For a duplicate, returns the first message's id.
create or replace function trunkline.send(
    queue text,
    body anycompatible,
    headers jsonb default null,
    delay interval default '0',
    key text default null,
    dedupe text default null,
    priority integer default 0,
    ttl interval default null,
    deliver_at timestamptz default null,
    replace boolean default false
) returns bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'produce');
    document json := trunkline._json(body);
    place record;
begin
    -- PL/pgSQL prepares each expression again in every transaction, so the plain case meets few.
    if octet_length(document::text) <= 8388608 and delay = interval '0' and priority = 0
       and num_nonnulls(headers, key, dedupe, ttl, deliver_at) = 0 and not replace then
        return trunkline._insert_one(q, null, null, null, null, 0, null, null, document, null);
    end if;
    perform trunkline._check_message(document, headers, key, dedupe);
    if dedupe is not null or replace then
        return trunkline._send_once(
            q, document, headers, delay, deliver_at, key, dedupe, priority, ttl, replace is true);
    end if;
    place := trunkline._place(delay, deliver_at, priority, ttl, key is not null);
    return trunkline._insert_one(
        q, place.sent_at, place.due, place.lane, place.expires_at, priority, key, headers, document,
        null);
end $$;

-- Raises unless these may be the parts of a batch.
create or replace function trunkline._check_batch(
    bodies json[], headers jsonb, headers_each jsonb[], keys text[], dedupes text[]
) returns void language plpgsql stable as $$
declare
    messages integer := trunkline._length('bodies', bodies);
    bytes integer := pg_column_size(bodies);
begin
    if bytes > 268435456 then
        raise exception using errcode = 'TL005',
            message = format('a batch takes at most 256 MiB, got %s bytes', bytes);
    elsif bytes > 8388608 then
        perform trunkline._check_message(b.body, null, null, null)
        from (select unnest(bodies) as body) b where pg_column_size(b.body) > 8388608;
    end if;
    if num_nonnulls(headers, headers_each, keys, dedupes) > 0 then
        perform trunkline._check_message('0', headers, null, null),
                trunkline._check_parallel('headers_each', headers_each, messages),
                trunkline._check_parallel('keys', keys, messages),
                trunkline._check_parallel('dedupes', dedupes, messages);
        perform trunkline._check_message('0', u.headers, u.key, u.dedupe)
        from unnest(headers_each, keys, dedupes) u (headers, key, dedupe)
        where u.headers is not null or octet_length(u.key) not between 1 and 1024
           or octet_length(u.dedupe) not between 1 and 1024;
    end if;
end $$;

-- Returns each message's key, given one for all or one for each.
create or replace function trunkline._batch_keys(bodies json[], key text, keys text[])
returns text[] language plpgsql immutable as $$
begin
    if key is null then
        return keys;
    elsif keys is not null then
        perform trunkline._refuse('key', 'left out when keys is given', 'both');
    end if;
    return array_fill(key, array[trunkline._length('bodies', bodies)]);
end $$;

-- Sends many messages and returns their ids, in input order. `headers_each`, `keys` and `dedupes`
-- hold one value or null for each body; the other options apply to all.
create or replace function trunkline.send_batch(
    queue text,
    bodies json[],
    headers jsonb default null,
    delay interval default '0',
    key text default null,
    priority integer default 0,
    ttl interval default null,
    deliver_at timestamptz default null,
    headers_each jsonb[] default null,
    keys text[] default null,
    dedupes text[] default null
) returns setof bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'produce');
    at timestamptz;
    announced boolean;
begin
    -- The plain case skips five calls and six empty arrays, a fifth of a small batch's time.
    if num_nonnulls(headers, key, ttl, deliver_at, headers_each, keys, dedupes) = 0
       and delay = interval '0' and priority = 0 and trunkline._is_batch(bodies)
       and pg_column_size(bodies) <= 8388608 then
        at := trunkline._writer_clock();
        return query
        insert into trunkline.message as m (id, queue_id, store, track, sent_at, priority, body)
        select nextval((select trunkline._ids(q))), q.id, q.store, 0, at, 0, b.body
        from (select unnest(bodies)) b (body)
        returning m.id;
        announced := trunkline._announce(q);
        return;
    end if;
    keys := trunkline._batch_keys(bodies, key, keys);
    perform trunkline._check_batch(bodies, headers, headers_each, keys, dedupes);
    return query select unnest(trunkline._send_batch(
        q, bodies, headers, headers_each, delay, deliver_at, keys, dedupes, priority, ttl));
end $$;
