-- Topics, on the engine's bindings. PGMQ allows fewer characters than the engine, and also
-- wildcards inside a word.

create or replace function pgmq._validate_words(argument text, given text, allowed text)
returns boolean language plpgsql immutable as $$
begin
    if coalesce(given, '') = '' then
        raise exception '% cannot be NULL or empty', argument;
    elsif length(given) > 255 then
        raise exception '% length cannot exceed 255 characters, got %', argument, length(given);
    elsif translate(given, 'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789'
                    || allowed, '') <> '' then
        raise exception '% contains invalid characters. Use letters, digits and %. Got: %',
            argument, allowed, to_json(given);
    elsif strpos('.' || given || '.', '..') > 0 then
        raise exception
            '% cannot start with a dot, end with a dot or contain consecutive dots. Got: %',
            argument, given;
    elsif strpos(translate(given, '#', '*'), '**') > 0 then
        raise exception '% cannot contain adjacent wildcards. Got: %', argument, given;
    end if;
    return true;
end $$;

create or replace function pgmq.validate_routing_key(routing_key text) returns boolean
language plpgsql immutable as $$ begin
    return pgmq._validate_words('routing_key', routing_key, '._-');
end $$;

create or replace function pgmq.validate_topic_pattern(pattern text) returns boolean
language plpgsql immutable as $$ begin
    return pgmq._validate_words('pattern', pattern, '._-*#');
end $$;

-- Returns a binding's regular expression, for a routing key as it is: with no dot put before it.
create or replace function pgmq._regex(pattern text, regex text) returns text
language sql immutable as $$
    select case when regex is null then '^' || replace(pattern, '.', e'\\.') || '$'
                when pattern ~ e'^#(\\.#)*$' then '^.*$'
                when pattern like '#.%' then regexp_replace(
                    regex, e'^\\^(\\(\\?:\\\\\\.\\[\\^\\.\\]\\+\\)\\*)+\\\\\\.', e'^(?:[^.]+\\\\.)*')
                else '^' || substr(regex, 4) end
$$;

create or replace view pgmq.topic_bindings with (security_barrier) as
select b.pattern collate "default" as pattern, q.name collate "default" as queue_name,
       b.created_at as bound_at, pgmq._regex(b.pattern, b.regex) collate "default" as compiled_regex
from trunkline.binding b join trunkline.queue q on q.id = b.queue_id
where trunkline._reader_may(q, 'monitor');
grant select on pgmq.topic_bindings to public;

create or replace function pgmq._require(argument text, given text) returns void
language plpgsql immutable as $$
begin
    if coalesce(given, '') = '' then
        raise exception '% cannot be NULL or empty', argument;
    end if;
end $$;

create or replace function pgmq._bind(pattern text, queue_name text, caller trunkline.caller)
returns void language plpgsql security definer as $$
begin
    perform pgmq.validate_topic_pattern(pattern), pgmq._require('queue_name', queue_name),
            pgmq._require_registered(queue_name);
    perform trunkline._bind(trunkline._queue(queue_name, 'manage', caller), pattern);
end $$;

create or replace function pgmq.bind_topic(pattern text, queue_name text) returns void
language plpgsql as $$ begin perform pgmq._bind(pattern, queue_name, trunkline._caller()); end $$;

create or replace function pgmq.unbind_topic(pattern text, queue_name text) returns boolean
language plpgsql as $$
begin
    perform pgmq._require('pattern', pattern), pgmq._require('queue_name', queue_name);
    return trunkline.unbind(queue_name, pattern);
exception when sqlstate 'TL001' then
    return false;
end $$;

create or replace function pgmq.list_topic_bindings()
returns table (pattern text, queue_name text, bound_at timestamptz, compiled_regex text)
language sql stable as $$
    select * from pgmq.topic_bindings b order by b.bound_at desc, b.pattern, b.queue_name
$$;

create or replace function pgmq._bindings(of_queue text, caller trunkline.caller)
returns table (pattern text, queue_name text, bound_at timestamptz, compiled_regex text)
language plpgsql stable security definer as $$
begin
    return query
    select b.pattern collate "default", of_queue, b.created_at, pgmq._regex(b.pattern, b.regex)
    from trunkline.binding b
    where b.queue_id = (select q.id from trunkline.queue q
                        where q.name = of_queue collate "C" and trunkline._may(q, 'monitor', caller))
    order by 3 desc, 1;
end $$;

create or replace function pgmq.list_topic_bindings(queue_name text)
returns table (pattern text, queue_name text, bound_at timestamptz, compiled_regex text)
language sql stable as $$ select * from pgmq._bindings($1, trunkline._caller()) $$;

-- Returns the words of a routing key, or raises.
create or replace function pgmq._words(routing_key text) returns text[]
language sql immutable as $$
    select case when pgmq._validate_words('routing_key', routing_key, '._-')
                then string_to_array(routing_key, '.') end
$$;

create or replace function pgmq._routes(routing_key text, caller trunkline.caller)
returns table (pattern text, queue_name text, compiled_regex text)
language plpgsql stable security definer as $$
declare
    words text[] := pgmq._words(routing_key);
begin
    return query
    select b.pattern collate "default",
           (select q.name collate "default" from trunkline.queue q where q.id = b.queue_id),
           pgmq._regex(b.pattern, b.regex) collate "default"
    from trunkline._routes(routing_key, words) b
    where exists (select from trunkline.queue q
                  where q.id = b.queue_id and trunkline._may(q, 'monitor', caller))
    order by 1, 2;
end $$;

create or replace function pgmq.test_routing(routing_key text)
returns table (pattern text, queue_name text, compiled_regex text) language plpgsql stable as $$
begin
    return query select * from pgmq._routes(routing_key, trunkline._caller());
end $$;

create or replace function pgmq._send_topic(
    routing_key text, msg jsonb, headers jsonb, delay integer, caller trunkline.caller
) returns integer language plpgsql security definer as $$
declare
    words text[] := pgmq._words(routing_key);
    available_at timestamptz;
begin
    if msg is null then
        raise exception 'msg cannot be NULL';
    elsif delay < 0 then
        raise exception 'delay cannot be negative, got: %', delay;
    end if;
    available_at := pgmq._delay(delay);
    return (select count(pgmq._put(q, msg, headers, available_at))
            from unnest(trunkline._subscribers(routing_key, words, caller)) q);
end $$;

create or replace function pgmq.send_topic(
    routing_key text, msg jsonb, headers jsonb, delay integer
) returns integer language plpgsql as $$ begin
    return pgmq._send_topic(routing_key, msg, headers, delay, trunkline._caller());
end $$;

create or replace function pgmq.send_topic(routing_key text, msg jsonb) returns integer
language plpgsql as $$ begin return pgmq.send_topic(routing_key, msg, null, 0); end $$;

create or replace function pgmq.send_topic(routing_key text, msg jsonb, delay integer)
returns integer language plpgsql as $$ begin
    return pgmq.send_topic(routing_key, msg, null, delay);
end $$;

-- The messages are delayed by `seconds` if `relative`, and else until `deliver_at`.
create or replace function pgmq._send_batch_topic(
    routing_key text, msgs jsonb[], headers jsonb[], relative boolean, seconds integer,
    deliver_at timestamptz, caller trunkline.caller
) returns table (queue_name text, msg_id bigint) language plpgsql security definer as $$
declare
    available_at timestamptz := case when relative then pgmq._delay(seconds)
                                     else pgmq._delay(deliver_at) end;
    words text[] := pgmq._words(routing_key);
begin
    perform pgmq._check_batch(msgs, headers);
    return query
    select q.name collate "default", unnest(pgmq._put_batch(q, msgs, headers, available_at))
    from unnest(trunkline._subscribers(routing_key, words, caller)) q;
end $$;

create or replace function pgmq.send_batch_topic(routing_key text, msgs jsonb[])
returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query select * from pgmq._send_batch_topic(
        routing_key, msgs, null, true, 0, null, trunkline._caller());
end $$;

create or replace function pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[])
returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query select * from pgmq._send_batch_topic(
        routing_key, msgs, headers, true, 0, null, trunkline._caller());
end $$;

create or replace function pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay integer)
returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query select * from pgmq._send_batch_topic(
        routing_key, msgs, null, true, delay, null, trunkline._caller());
end $$;

create or replace function pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay timestamptz)
returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query select * from pgmq._send_batch_topic(
        routing_key, msgs, null, false, null, delay, trunkline._caller());
end $$;

create or replace function pgmq.send_batch_topic(
    routing_key text, msgs jsonb[], headers jsonb[], delay integer
) returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query select * from pgmq._send_batch_topic(
        routing_key, msgs, headers, true, delay, null, trunkline._caller());
end $$;

create or replace function pgmq.send_batch_topic(
    routing_key text, msgs jsonb[], headers jsonb[], delay timestamptz
) returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query select * from pgmq._send_batch_topic(
        routing_key, msgs, headers, false, null, delay, trunkline._caller());
end $$;
