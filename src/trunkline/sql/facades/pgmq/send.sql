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

create or replace function pgmq._send(
    q trunkline.queue, msg jsonb, headers jsonb, available_at timestamptz
) returns bigint language plpgsql as $$
declare
    place record;
begin
    if available_at is null and not q.grouped then
        return trunkline._insert_one(q, null, null, null, null, 0, null, headers, null, msg);
    end if;
    place := trunkline._place('0', available_at, 0, null, q.grouped);
    return trunkline._insert_one(
        q, place.sent_at, place.due, place.lane, null, 0,
        case when q.grouped then pgmq._group_key(headers) end, headers, null, msg);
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

create or replace function pgmq._send_batch(
    q trunkline.queue, msgs jsonb[], headers jsonb[], available_at timestamptz
) returns bigint[] language plpgsql as $$
declare
    place record := trunkline._place('0', available_at, 0, null, q.grouped);
    keys text[];
begin
    if (cardinality(msgs) > 0 and headers is null) is not true then
        perform pgmq._check_batch(msgs, headers);
    end if;
    if q.grouped then
        keys := array(
            select pgmq._group_key(u.headers) from unnest(msgs, headers) u (msg, headers));
    end if;
    return trunkline._insert(q, place.sent_at, place.due, place.lane, null, 0, null, null, headers,
                             keys, null, null, msgs);
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(pgmq._trunkline_queue(queue_name, 'produce'), msg, null, null);
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb, headers jsonb)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(pgmq._trunkline_queue(queue_name, 'produce'), msg, headers, null);
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb, delay integer)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(
        pgmq._trunkline_queue(queue_name, 'produce'), msg, null, pgmq._delay(delay));
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb, delay timestamptz)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(
        pgmq._trunkline_queue(queue_name, 'produce'), msg, null, pgmq._delay(delay));
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb, headers jsonb, delay integer)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(
        pgmq._trunkline_queue(queue_name, 'produce'), msg, headers, pgmq._delay(delay));
end $$;

create or replace function pgmq.send(queue_name text, msg jsonb, headers jsonb, delay timestamptz)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(
        pgmq._trunkline_queue(queue_name, 'produce'), msg, headers, pgmq._delay(delay));
end $$;

create or replace function pgmq.send_batch(queue_name text, msgs jsonb[])
returns setof bigint language plpgsql as $$ begin
    return query select unnest(
        pgmq._send_batch(pgmq._trunkline_queue(queue_name, 'produce'), msgs, null, null));
end $$;

create or replace function pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[])
returns setof bigint language plpgsql as $$ begin
    return query select unnest(
        pgmq._send_batch(pgmq._trunkline_queue(queue_name, 'produce'), msgs, headers, null));
end $$;

create or replace function pgmq.send_batch(queue_name text, msgs jsonb[], delay integer)
returns setof bigint language plpgsql as $$ begin
    return query select unnest(pgmq._send_batch(
        pgmq._trunkline_queue(queue_name, 'produce'), msgs, null, pgmq._delay(delay)));
end $$;

create or replace function pgmq.send_batch(queue_name text, msgs jsonb[], delay timestamptz)
returns setof bigint language plpgsql as $$ begin
    return query select unnest(pgmq._send_batch(
        pgmq._trunkline_queue(queue_name, 'produce'), msgs, null, pgmq._delay(delay)));
end $$;

create or replace function pgmq.send_batch(
    queue_name text, msgs jsonb[], headers jsonb[], delay integer
) returns setof bigint language plpgsql as $$ begin
    return query select unnest(pgmq._send_batch(
        pgmq._trunkline_queue(queue_name, 'produce'), msgs, headers, pgmq._delay(delay)));
end $$;

create or replace function pgmq.send_batch(
    queue_name text, msgs jsonb[], headers jsonb[], delay timestamptz
) returns setof bigint language plpgsql as $$ begin
    return query select unnest(pgmq._send_batch(
        pgmq._trunkline_queue(queue_name, 'produce'), msgs, headers, pgmq._delay(delay)));
end $$;
