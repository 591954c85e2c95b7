-- Receiving. A receiver locks only the rows that it takes or tidies, and waits for no other receiver.

create or replace function trunkline._delivery(e trunkline.entry) returns trunkline.delivery
language sql stable as $$
    select row(e.id, e.receipt, e.attempt, trunkline._body(e.body, e.body_jsonb), e.headers,
               e.key collate "default", e.priority, e.sent_at, e.leased_until,
               e.lapses)::trunkline.delivery
$$;

-- Raises TL002 or TL005 for a receive's arguments. Returns null so that it can stand in for a value.
create or replace function trunkline._refuse_receive(
    max_messages integer, per_key integer, max_bytes integer
) returns integer language plpgsql as $$
begin
    perform trunkline._count('max_messages', max_messages);
    if max_bytes < 0 then
        perform trunkline._refuse('max_bytes', 'zero or more', max_bytes::text);
    end if;
    perform trunkline._refuse('per_key', '1 or more', per_key::text);
    return null;
end $$;

-- Returns `max_messages`, unless a receive's arguments are wrong.
create or replace function trunkline._wanted(max_messages integer, per_key integer, max_bytes integer)
returns integer language sql as $$
    select case when max_messages between 0 and 10000 and per_key >= 1 and max_bytes >= 0 is not false
                then max_messages
                else trunkline._refuse_receive(max_messages, per_key, max_bytes) end
$$;

-- Leases up to `max_messages` and returns them by priority, then id. Counts an attempt for each.
-- Past the first, it stops before the message that would take the batch over `max_bytes`, or 256 MiB.
create or replace function trunkline.receive(
    queue text,
    max_messages integer default 1,
    lease interval default trunkline._unset_interval(),
    per_key integer default 1,
    interleave boolean default false,
    body_contains jsonb default null,
    headers_contain jsonb default null,
    consumer text default null,
    max_bytes integer default null,
    caller trunkline.caller default trunkline._caller()
) returns setof trunkline.delivery language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    return query
    select d.* from (
        select (trunkline._delivery(e)).* from trunkline._claim(q, trunkline._claim_options(
            trunkline._wanted(max_messages, per_key, max_bytes), trunkline._lease_or_default(q, lease),
            consumer, max_bytes, per_key, interleave is true,
            body_contains => body_contains, headers_contain => headers_contain)) e) d
    order by d.priority desc, d.id;
end $$;

-- Removes up to `max_messages` and returns them: a receive and its ack in one step.
create or replace function trunkline.pop(
    queue text, max_messages integer default 1, caller trunkline.caller default trunkline._caller()
) returns setof trunkline.delivery language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    return query
    select e.id, null::bigint, greatest(e.attempt, 1), trunkline._body(e.body, e.body_jsonb),
           e.headers, e.key collate "default", e.priority, e.sent_at, null::timestamptz, e.lapses
    from trunkline._claim(q, trunkline._claim_options(
        trunkline._wanted(max_messages, 1, null), q.lease, remove => true)) e
    order by e.priority desc, e.id;
end $$;

-- Settles messages as `settle` does, and returns the ids whose receipts were stale.
create or replace function trunkline._settle_for_stale(
    q trunkline.queue, ids bigint[], receipts bigint[],
    outcomes text[], delays interval[], errors text[]
) returns bigint[] language plpgsql as $$
declare
    settled bigint[] := trunkline._settle(q, ids, receipts, outcomes, delays, errors);
begin
    if cardinality(settled) = cardinality(ids) then
        return '{}';
    end if;
    return array(select unnest(ids) except select unnest(settled));
end $$;

-- Settles one batch and receives the next, in one call. The arguments are those of settle and
-- receive. First come the ids whose receipts were stale, each in a row that is otherwise null.
create or replace function trunkline.exchange(
    queue text,
    ids bigint[],
    receipts bigint[],
    max_messages integer default 1,
    lease interval default trunkline._unset_interval(),
    outcomes text[] default null,
    delays interval[] default null,
    errors text[] default null,
    consumer text default null,
    max_bytes integer default null,
    caller trunkline.caller default trunkline._caller()
) returns setof trunkline.delivery language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
    stale trunkline.delivery;
begin
    foreach stale.id in array trunkline._settle_for_stale(q, ids, receipts, outcomes, delays, errors)
    loop
        return next stale;
    end loop;
    return query
    select d.* from (
        select (trunkline._delivery(e)).* from trunkline._claim(q, trunkline._claim_options(
            trunkline._wanted(max_messages, 1, max_bytes), trunkline._lease_or_default(q, lease),
            consumer, max_bytes)) e) d
    order by d.priority desc, d.id;
end $$;

-- Applies the rule for messages that crash their consumer to one that was just leased, and returns
-- its status. A crash leaves a lapse on every message that the process held, so one lapse proves
-- little. A message is a suspect after two, or after one if this is its last attempt.
create or replace function trunkline._guard(
    q trunkline.queue, id bigint, receipt bigint, attempt integer, lapses integer, alone boolean
) returns text language plpgsql as $$
begin
    if lapses > 1 or (lapses = 1 and attempt >= q.max_attempts) then
        if alone then
            return 'suspect';
        end if;
        -- Releasing it in a later call would let a crash in between spend its last attempt.
        perform trunkline._give_back(q, array[id], array[receipt], '{release}', null, null);
        return 'spared';
    elsif attempt >= q.max_attempts then
        -- Nothing warns of a first crash, so a last attempt that runs in company must outlive one.
        perform trunkline._excuse(q, id, receipt);
    end if;
    return null;
end $$;

-- As exchange, for a consumer that runs several messages in one process, so that a message that
-- crashes the process takes no other to the dead letters. `status` is null for an ordinary delivery.
--
--   stale    a receipt that was to be settled was stale. The row has only the id.
--   spared   the message is a suspect, and has been released. Receive it again when `alone`.
--   suspect  the message is a suspect, and is leased, because the caller said that it runs `alone`.
create or replace function trunkline.exchange_guarded(
    queue text,
    ids bigint[],
    receipts bigint[],
    max_messages integer default 1,
    lease interval default trunkline._unset_interval(),
    outcomes text[] default null,
    delays interval[] default null,
    errors text[] default null,
    consumer text default null,
    max_bytes integer default null,
    alone boolean default false,
    caller trunkline.caller default trunkline._caller()
) returns table (
    id bigint, receipt bigint, attempt integer, body json, headers jsonb, key text,
    priority smallint, sent_at timestamptz, leased_until timestamptz, lapses integer, status text
) language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    status := 'stale';
    foreach id in array trunkline._settle_for_stale(q, ids, receipts, outcomes, delays, errors) loop
        return next;
    end loop;
    -- A queue with a single attempt has asked that nothing run twice, so a first is never excused.
    return query
    select d.* from (
        select (trunkline._delivery(e)).*,
               case when e.lapses > 0 or (e.attempt > 1 and e.attempt >= q.max_attempts)
                    then trunkline._guard(q, e.id, e.receipt, e.attempt, e.lapses, alone) end
        from trunkline._claim(q, trunkline._claim_options(
            trunkline._wanted(max_messages, 1, max_bytes), trunkline._lease_or_default(q, lease),
            consumer, max_bytes)) e) d
    order by d.priority desc, d.id;
end $$;
