-- Checking the parts of a message before it is sent.

-- Returns a body as json, whichever way it was given, or raises TL003.
create or replace function trunkline._json(body json) returns json
language sql immutable as $$ select body $$;

create or replace function trunkline._json(body jsonb) returns json
language sql stable as $$ select to_json(body) $$;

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

-- Returns false for most messages that _check_message would accept, without the cost of a call.
create or replace function trunkline._is_odd_message(body json, headers jsonb, key text, dedupe text)
returns boolean language sql stable as $$
    select (octet_length(body::text) <= 8388608 and headers is null
            and coalesce(octet_length(key), 1) between 1 and 1024
            and coalesce(octet_length(dedupe), 1) between 1 and 1024) is not true
$$;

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
