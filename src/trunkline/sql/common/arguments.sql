-- Argument checks and small conversions that the other files share.
-- A name that starts with an underscore is internal.

-- Returns the version of the installed tables.
create or replace function trunkline.schema_version() returns integer
language sql stable as $$
    select i.schema_version from trunkline.installation i
$$;

-- Raises TL002 for an argument.
create or replace function trunkline._refuse(argument text, rule text, got text) returns void
language plpgsql as $$
begin
    raise exception using errcode = 'TL002',
        message = format('%s must be %s, got %s', argument, rule, coalesce(got, 'null'));
end $$;

-- Returns a queue's row, or raises TL001, or 42501 if the caller lacks the right. Locks nothing.
create or replace function trunkline._queue(queue_name text, need text default 'manage')
returns trunkline.queue language plpgsql stable as $$
declare
    q trunkline.queue;
begin
    select * into q from trunkline.queue t where t.name = queue_name collate "C";
    if found and trunkline._may(q, need) then
        return q;
    elsif found and not trunkline._may(q, need) then  -- null for a queue that was just dropped
        perform trunkline._deny(need, queue_name);
    elsif queue_name is null then
        perform trunkline._refuse('queue', 'a name', null);
    end if;
    raise exception using errcode = 'TL001',
        message = format('queue %s does not exist', to_json(left(queue_name, 100))),
        hint = 'Create it with create_queue.';
end $$;

-- The defaults of arguments that may be left out, but for which null is an error or means "none".
create or replace function trunkline._unset_interval() returns interval
language sql immutable as $$ select interval '-178000000 years' $$;

create or replace function trunkline._unset_integer() returns integer
language sql immutable as $$ select -2147483647 $$;

create or replace function trunkline._unset_text() returns text
language sql immutable as $$ select chr(1) $$;

create or replace function trunkline._unset_ids() returns bigint[]
language sql immutable as $$ select '{-9223372036854775807}'::bigint[] $$;

-- Returns a duration as a plain number of seconds, or raises TL002. Days and months would
-- otherwise stretch and shrink with the caller's time zone.
create or replace function trunkline._duration(argument text, given interval) returns interval
language plpgsql immutable as $$
begin
    if given is null or date_part('epoch', given) not between 0 and 3155760000 then
        perform trunkline._refuse(argument, 'a duration from 0 to 100 years', given::text);
    end if;
    return make_interval(secs => date_part('epoch', given));
end $$;

-- Returns the lease that a call asked for, or else the queue's.
create or replace function trunkline._lease_or_default(q trunkline.queue, lease interval)
returns interval language sql immutable as $$
    select case when lease = trunkline._unset_interval() then q.lease
                else trunkline._duration('lease', lease) end
$$;

-- Returns a count of messages, or raises TL002 or TL005.
create or replace function trunkline._count(argument text, given integer) returns integer
language plpgsql immutable as $$
begin
    if given is null or given < 0 then
        perform trunkline._refuse(argument, 'zero or more', given::text);
    elsif given > 10000 then
        raise exception using errcode = 'TL005',
            message = format('%s: a call takes at most 10000 messages, got %s', argument, given);
    end if;
    return given;
end $$;

-- Returns the id that a page starts after, or raises TL002.
create or replace function trunkline._cursor(after_id bigint) returns bigint
language plpgsql immutable as $$
begin
    if after_id is null or after_id < 0 then
        perform trunkline._refuse('after_id', 'zero or more', after_id::text);
    end if;
    return after_id;
end $$;

-- Returns the length of an array with one value for each message, or raises TL002 or TL005.
create or replace function trunkline._length(argument text, given anyarray) returns integer
language plpgsql immutable as $$
begin
    if given is null or num_nulls(variadic given) > 0 then
        perform trunkline._refuse(argument, 'an array without nulls', null);
    elsif array_ndims(given) > 1 then
        perform trunkline._refuse(argument, 'an array of one dimension', array_dims(given));
    end if;
    return trunkline._count(argument, cardinality(given));
end $$;

-- Returns a single form's argument as a batch of one, or raises TL002 under its own name.
create or replace function trunkline._one(argument text, given bigint) returns bigint[]
language plpgsql immutable as $$
begin
    if given is null then
        perform trunkline._refuse(argument, 'a number', null);
    end if;
    return array[given];
end $$;

-- Returns true for an array that _length would accept, without the cost of a call.
create or replace function trunkline._is_batch(given anyarray) returns boolean
language sql immutable as $$
    select array_ndims(given) = 1 and cardinality(given) <= 10000 and num_nulls(variadic given) = 0
$$;

-- Raises TL002 unless an optional array has one value for each message.
create or replace function trunkline._check_parallel(
    argument text, given anyarray, messages integer
) returns void language plpgsql immutable as $$
begin
    if cardinality(given) <> messages then
        perform trunkline._refuse(
            argument, format('an array of %s, one for each message', messages),
            cardinality(given)::text);
    end if;
end $$;

-- Returns the clock, having first given this transaction an id, as the floor requires of writers.
create or replace function trunkline._writer_clock() returns timestamptz
language sql as $$
    select case when pg_current_xact_id() is not null then clock_timestamp() end
$$;

-- Returns a new message id, having first given this transaction an id, likewise.
create or replace function trunkline._draw_id(q trunkline.queue) returns bigint
language sql as $$
    select case when pg_current_xact_id() is not null then nextval(trunkline._ids(q)) end
$$;

create or replace function trunkline._microseconds(at timestamptz) returns bigint
language sql stable as $$ select (date_part('epoch', at) * 1e6)::bigint $$;

-- Returns the time of the delivery that a receipt stands for.
create or replace function trunkline._received_at(receipt bigint) returns timestamptz
language sql stable as $$ select to_timestamp(receipt / 1e6::float8) $$;

-- The timed lanes are 1 to 5 for fresh messages and 6 to 10 for the rest, by priority.
create or replace function trunkline._lanes() returns smallint[]
language sql immutable as $$ select '{1,2,3,4,5,6,7,8,9,10}'::smallint[] $$;

create or replace function trunkline._fresh_lane(priority integer) returns smallint
language sql immutable as $$ select (3 + priority)::smallint $$;

create or replace function trunkline._waiting_lane(priority integer) returns smallint
language sql immutable as $$ select (8 + priority)::smallint $$;

-- Returns the id that the queue's next message will get.
create or replace function trunkline._next_id(q trunkline.queue) returns bigint
language sql as $$ select coalesce(pg_sequence_last_value(q.ids), 0) + 1 $$;

-- Returns a stored body as json, whichever column holds it.
create or replace function trunkline._body(body json, body_jsonb jsonb) returns json
language sql stable as $$ select coalesce(body, body_jsonb::json, 'null') $$;

-- Returns a body as jsonb. One that jsonb cannot hold, such as with \u0000, becomes a string of its
-- text.
create or replace function trunkline._to_jsonb(body json) returns jsonb
language plpgsql stable strict as $$
begin
    return body::jsonb;
exception when data_exception or program_limit_exceeded then
    return to_jsonb(body::text);
end $$;

create or replace function trunkline._body_jsonb(body json, body_jsonb jsonb) returns jsonb
language sql stable as $$ select coalesce(body_jsonb, trunkline._to_jsonb(body)) $$;

-- Returns an error history with one more entry. It keeps the first entry and the last 24.
create or replace function trunkline._with_error(
    errors jsonb, attempt integer, at timestamptz, error text
) returns jsonb language sql stable as $$
    select case when jsonb_array_length(errors) >= 25 then errors - 1
                else coalesce(errors, '[]') end
        || jsonb_build_object('attempt', attempt, 'at', at, 'error', left(error, 4000))
$$;

-- Returns a message's error history, counting a lease that has lapsed.
create or replace function trunkline._with_lapse(
    errors jsonb, attempt integer, leased_until timestamptz
) returns jsonb language sql stable as $$
    select case when leased_until is null then errors
                else trunkline._with_error(errors, attempt, leased_until, 'the lease lapsed') end
$$;

-- Returns how many of the attempts in an error history ended in a lapsed lease.
create or replace function trunkline._lapses(errors jsonb) returns integer
language sql immutable as $$
    select coalesce(jsonb_array_length(
        jsonb_path_query_array(errors, '$[*] ? (@.error == "the lease lapsed")')), 0)
$$;
