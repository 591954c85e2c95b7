-- The parts of a message: its id, lane, receipt, body and errors.

-- Returns a new message id, having first given this transaction an id, as the watermarks require.
create or replace function trunkline._draw_id(q trunkline.queue) returns bigint
language sql as $$
    select case when pg_current_xact_id() is not null then nextval(trunkline._ids(q)) end
$$;

-- Returns the id that the queue's next message will get.
create or replace function trunkline._next_id(q trunkline.queue) returns bigint
language sql as $$ select coalesce(pg_sequence_last_value(q.ids), 0) + 1 $$;

-- The timed lanes are 1 to 5 for fresh messages and 6 to 10 for the rest, by priority.
create or replace function trunkline._lanes() returns smallint[]
language sql immutable as $$ select '{1,2,3,4,5,6,7,8,9,10}'::smallint[] $$;

create or replace function trunkline._fresh_lane(priority integer) returns smallint
language sql immutable as $$ select (3 + priority)::smallint $$;

create or replace function trunkline._waiting_lane(priority integer) returns smallint
language sql immutable as $$ select (8 + priority)::smallint $$;

create or replace function trunkline._microseconds(at timestamptz) returns bigint
language sql stable as $$ select (date_part('epoch', at) * 1e6)::bigint $$;

-- Returns the time of the delivery that a receipt stands for.
create or replace function trunkline._received_at(receipt bigint) returns timestamptz
language sql stable as $$ select to_timestamp(receipt / 1e6::float8) $$;

-- Returns a stored body as json, whichever column holds it. A cast would parse a jsonb
-- body again, and run out of stack on a deep one.
create or replace function trunkline._body(body json, body_jsonb jsonb) returns json
language sql stable as $$ select coalesce(body, to_json(body_jsonb), 'null') $$;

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

-- Returns whether a message passes a claim's filters.
create or replace function trunkline._matches(m trunkline.message, o trunkline.claim_options)
returns boolean language sql stable as $$
    select case when o.headers_contain is not null
                     and not coalesce(m.headers, '{}') @> o.headers_contain then false
                else o.body_contains is null
                     or trunkline._body_jsonb(m.body, m.body_jsonb) @> o.body_contains is true end
$$;

-- Returns the attempts that a message has spent, if its lease lapses or has.
create or replace function trunkline._spent(attempt integer, excused boolean) returns integer
language sql immutable as $$ select attempt - (excused is true)::integer $$;

-- Returns why an available message must become a dead letter, or null.
create or replace function trunkline._death(
    q trunkline.queue, attempt integer, expires_at timestamptz, at timestamptz
) returns text language sql immutable as $$
    select case when attempt >= q.max_attempts then 'exhausted'
                when expires_at <= at then 'expired' end
$$;

-- Returns a message's entry. Take its fields as `(trunkline._entry(m)).*`, which costs nothing.
create or replace function trunkline._entry(m trunkline.message) returns trunkline.entry
language sql immutable as $$
    select row(m.id, m.receipt, coalesce(m.first_receipt, m.receipt), m.sent_at,
               coalesce(m.due, m.leased_until, m.sent_at), m.leased_until, m.attempt,
               trunkline._lapses(m.errors), m.priority, m.run_position, m.body, m.body_jsonb,
               m.headers, m.key)::trunkline.entry
$$;
