-- Checking arguments. Here and everywhere, a name that starts with an underscore is internal.

-- Raises TL002 for an argument.
create or replace function trunkline._refuse(argument text, rule text, got text) returns void
language plpgsql as $$
begin
    raise exception using errcode = 'TL002',
        message = format('%s must be %s, got %s', argument, rule, coalesce(got, 'null'));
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

create or replace function trunkline._is_serializable() returns boolean
language sql stable as $$ select current_setting('transaction_isolation') = 'serializable' $$;
