-- How much one call does. Housekeeping that would take more is left to the next call, so that no
-- timeout can undo it again and again.

-- The rows that a claim parks or buries, and the keys that it rechecks, besides those that it wants.
create or replace function trunkline._row_budget() returns integer
language sql immutable as $$ select 6000 $$;

-- The bytes that a claim or a round of upkeep copies to other tables, past its first message.
create or replace function trunkline._byte_budget() returns bigint
language sql immutable as $$ select 16777216::bigint $$;

-- The bytes that a receive or a page returns, past its first message.
create or replace function trunkline._result_bytes() returns bigint
language sql immutable as $$ select 268435456::bigint $$;

-- The rows that a claim or a new watermark steps over because others have leased or locked them.
create or replace function trunkline._reach() returns integer
language sql immutable as $$ select 50000 $$;

-- Returns a value's size, or 0 for null. One that is stored compressed is expanded to find out.
create or replace function trunkline._bytes(value anyelement) returns integer
language sql stable as $$
    select case when pg_column_compression(value) is null then coalesce(pg_column_size(value), 0)
                else octet_length(value::text) end
$$;

create or replace function trunkline._size(body json, body_jsonb jsonb, headers jsonb) returns bigint
language sql stable as $$
    select trunkline._bytes(body)::bigint + trunkline._bytes(body_jsonb) + trunkline._bytes(headers)
$$;

-- Returns at least a value's size, without expanding it. Neither lz4 nor pglz shrinks one further.
create or replace function trunkline._bytes_at_most(value anyelement) returns bigint
language sql stable as $$
    select case when value is null then 0
                when pg_column_compression(value) is null then pg_column_size(value)
                else pg_column_size(value) * 255::bigint end
$$;

create or replace function trunkline._size_at_most(body json, body_jsonb jsonb, headers jsonb)
returns bigint language sql stable as $$
    select trunkline._bytes_at_most(body) + trunkline._bytes_at_most(body_jsonb)
        + trunkline._bytes_at_most(headers)
$$;

-- Cuts locked messages, given in order, to those that fit in `room` bytes, but to no fewer than
-- `fewest`. Returns the room that is left, which is negative once one did not fit.
create or replace function trunkline._fit(
    q trunkline.queue, inout places tid[], inout room bigint, fewest integer
) language plpgsql as $$
declare
    last integer;
begin
    if coalesce(cardinality(places), 0) = 0 then
        return;
    end if;
    select s.n, room - s.total into last, room
    from (select p.n, sum((
                 select trunkline._size(m.body, m.body_jsonb, m.headers)
                 from trunkline.message m where m.store = q.store and m.ctid = p.place
             )) over (rows unbounded preceding) as total
          from unnest(places) with ordinality p (place, n)) s
    where s.total > room or s.n = cardinality(places) limit 1;
    if room < 0 then
        places := places[1:greatest(last - 1, fewest)];
    end if;
end $$;

-- As _fit, for messages that are to join those that a claim already has. Returns those that fit in
-- `max_bytes` with them, and whether one did not. Most batches are far from it, and go unmeasured.
create or replace function trunkline._fit_claim(
    q trunkline.queue, have tid[], inout more tid[], max_bytes bigint, out is_full boolean
) language plpgsql as $$
declare
    places tid[] := have || more;
begin
    is_full := false;
    if max_bytes < (select sum(trunkline._size_at_most(m.body, m.body_jsonb, m.headers)::float8)
                    from trunkline.message m where m.store = q.store and m.ctid = any(places)) then
        select f.places[cardinality(have) + 1:], f.room < 0 into more, is_full
        from trunkline._fit(q, places, max_bytes, greatest(cardinality(have), 1)) f;
    end if;
end $$;
