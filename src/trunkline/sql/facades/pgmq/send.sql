-- Sending. `available_at` is null for at once. Bodies stay jsonb, so neither way converts them.

create or replace function pgmq._delay(delay integer) returns timestamptz
language sql as $$
    select case when delay is distinct from 0 then pgmq._after('delay', delay) end
$$;

create or replace function pgmq._delay(delay timestamptz) returns timestamptz
language sql as $$
    select case when delay is not null then least(greatest(delay, '0001-01-01 Z'), '9999-12-31 Z')
                else trunkline._refuse('delay', 'a time', null)::text::timestamptz end
$$;

-- Sends one message to a queue that the caller may send to.
create or replace function pgmq._put(
    q trunkline.queue, msg jsonb, headers jsonb, available_at timestamptz
) returns bigint language plpgsql as $$
begin
    return trunkline._send_one(q, null, msg, headers, trunkline._send_options(
        deliver_at => available_at, keys => case when q.grouped then array[pgmq._group_key(headers)] end));
end $$;

create or replace function pgmq._check_batch(msgs jsonb[], headers jsonb[]) returns void
language plpgsql immutable as $$
begin
    if coalesce(cardinality(msgs), 0) = 0 then
        raise exception 'msgs cannot be NULL or empty';
    elsif cardinality(headers) <> cardinality(msgs) then
        raise exception 'headers array length (%) must match msgs array length (%)',
            cardinality(headers), cardinality(msgs);
    end if;
end $$;

-- The same for a batch.
create or replace function pgmq._put_batch(
    q trunkline.queue, msgs jsonb[], headers jsonb[], available_at timestamptz
) returns bigint[] language plpgsql as $$
declare
    keys text[];
begin
    if (cardinality(msgs) > 0 and headers is null) is not true then
        perform pgmq._check_batch(msgs, headers);
    end if;
    if q.grouped then
        keys := array(
            select pgmq._group_key(u.headers) from unnest(msgs, headers) u (msg, headers));
    end if;
    return trunkline._send(array[q], null, msgs, trunkline._send_options(
        deliver_at => available_at, keys => keys, headers_each => headers));
end $$;

create or replace function pgmq._send(
    queue_name text, msg jsonb, headers jsonb, delay integer, caller trunkline.caller
) returns bigint language plpgsql security definer as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'produce', caller);
begin
    if delay = 0 and not q.grouped then  -- The usual case, without the cost of another call.
        return trunkline._send_one(q, null, msg, headers, null);
    end if;
    return pgmq._put(q, msg, headers, pgmq._delay(delay));
end $$;

create or replace function pgmq._send(
    queue_name text, msg jsonb, headers jsonb, delay timestamptz, caller trunkline.caller
) returns bigint language plpgsql security definer as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'produce', caller);
begin
    return pgmq._put(q, msg, headers, pgmq._delay(delay));
end $$;

create or replace function pgmq._send_batch(
    queue_name text, msgs jsonb[], headers jsonb[], delay integer, caller trunkline.caller
) returns bigint[] language plpgsql security definer as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'produce', caller);
begin
    return pgmq._put_batch(q, msgs, headers, pgmq._delay(delay));
end $$;

create or replace function pgmq._send_batch(
    queue_name text, msgs jsonb[], headers jsonb[], delay timestamptz, caller trunkline.caller
) returns bigint[] language plpgsql security definer as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'produce', caller);
begin
    return pgmq._put_batch(q, msgs, headers, pgmq._delay(delay));
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(queue_name, msg, null, 0, trunkline._caller());
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb, headers jsonb)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(queue_name, msg, headers, 0, trunkline._caller());
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb, delay integer)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(queue_name, msg, null, delay, trunkline._caller());
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb, delay timestamptz)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(queue_name, msg, null, delay, trunkline._caller());
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb, headers jsonb, delay integer)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(queue_name, msg, headers, delay, trunkline._caller());
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb, headers jsonb, delay timestamptz)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(queue_name, msg, headers, delay, trunkline._caller());
end $$;

create or replace function pgmq.send_batch(queue_name text, msgs jsonb[])
returns setof bigint language plpgsql as $$ begin
    return query
    select unnest(pgmq._send_batch(queue_name, msgs, null, 0, trunkline._caller()));
end $$;

create or replace function pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[])
returns setof bigint language plpgsql as $$ begin
    return query
    select unnest(pgmq._send_batch(queue_name, msgs, headers, 0, trunkline._caller()));
end $$;

create or replace function pgmq.send_batch(queue_name text, msgs jsonb[], delay integer)
returns setof bigint language plpgsql as $$ begin
    return query
    select unnest(pgmq._send_batch(queue_name, msgs, null, delay, trunkline._caller()));
end $$;

create or replace function pgmq.send_batch(queue_name text, msgs jsonb[], delay timestamptz)
returns setof bigint language plpgsql as $$ begin
    return query
    select unnest(pgmq._send_batch(queue_name, msgs, null, delay, trunkline._caller()));
end $$;

create or replace function pgmq.send_batch(
    queue_name text, msgs jsonb[], headers jsonb[], delay integer
) returns setof bigint language plpgsql as $$ begin
    return query
    select unnest(pgmq._send_batch(queue_name, msgs, headers, delay, trunkline._caller()));
end $$;

create or replace function pgmq.send_batch(
    queue_name text, msgs jsonb[], headers jsonb[], delay timestamptz
) returns setof bigint language plpgsql as $$ begin
    return query
    select unnest(pgmq._send_batch(queue_name, msgs, headers, delay, trunkline._caller()));
end $$;
