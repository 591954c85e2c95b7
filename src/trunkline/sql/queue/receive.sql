-- Receiving. A receiver locks only the rows that it takes, and waits for no other receiver.

-- Leases up to `max_messages` and returns them by priority, then id. Counts an attempt for each.
-- Past the first, it stops before the message that would take the batch over `max_bytes`.
create or replace function trunkline.receive(
    queue text,
    max_messages integer default 1,
    lease interval default trunkline._unset_interval(),
    per_key integer default 1,
    interleave boolean default false,
    body_contains jsonb default null,
    headers_contain jsonb default null,
    consumer text default null,
    max_bytes integer default null
) returns setof trunkline.delivery language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    held interval := trunkline._lease_or_default(q, lease);
    leased_by text := coalesce(left(consumer, 100), 'pid ' || pg_backend_pid());
    claim record;
    at timestamptz;
    stamp bigint;
begin
    if (max_messages between 0 and 10000 and per_key >= 1
        and (max_bytes is null or (max_bytes >= 0 and per_key = 1))) is not true then
        perform trunkline._count('max_messages', max_messages);
        if max_bytes < 0 then
            perform trunkline._refuse('max_bytes', 'zero or more', max_bytes::text);
        elsif per_key > 1 then
            perform trunkline._refuse('max_bytes', 'left out when per_key is over 1',
                                      max_bytes::text);
        end if;
        perform trunkline._refuse('per_key', '1 or more', per_key::text);
    end if;
    claim := trunkline._claim(q, max_messages, held, leased_by, per_key, interleave is true,
                              body_contains, headers_contain, max_bytes);
    if not claim.leased and claim.places is not null then
        at := clock_timestamp();
        stamp := trunkline._microseconds(at);
        at := at + held;
        -- Updating through a join with the array keeps its order, but costs more than this sort.
        return query
        with taken as (
            update trunkline.message m
            set leased_until = at, receipt = stamp, attempt = 1, consumer = leased_by
            where m.store = q.store and m.ctid = any(claim.places)
            returning m.id, m.receipt, m.attempt, trunkline._body(m.body, m.body_jsonb),
                      m.headers, null::text, m.priority, m.sent_at, m.leased_until, 0
        )
        select * from taken t order by t.id;
    elsif claim.places <> '{}' then
        return query
        select m.id, m.receipt, m.attempt, trunkline._body(m.body, m.body_jsonb),
               m.headers, m.key collate "default", m.priority,
               m.sent_at, m.leased_until, trunkline._lapses(m.errors)
        from trunkline.message m where m.store = q.store and m.ctid = any(claim.places)
        order by m.priority desc, m.id;
    end if;
end $$;

-- Removes up to `max_messages` and returns them: a receive and its ack in one step.
create or replace function trunkline.pop(queue text, max_messages integer default 1)
returns setof trunkline.delivery language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    claim record := trunkline._claim(
        q, trunkline._count('max_messages', max_messages), q.lease, null, 1, false, null, null);
begin
    if claim.places <> '{}' then
        if q.archive and not claim.leased then  -- so that the archive has its attempt
            claim.places := trunkline._lease_timed(q, claim.places, q.lease, null, null);
        end if;
        return query
        select m.id, null::bigint, greatest(m.attempt, 1), trunkline._body(m.body, m.body_jsonb),
               m.headers, m.key collate "default", m.priority, m.sent_at, null::timestamptz,
               trunkline._lapses(m.errors)
        from trunkline.message m where m.store = q.store and m.ctid = any(claim.places)
        order by m.priority desc, m.id;
        perform trunkline._remove(q, claim.places, q.archive);
    end if;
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
    max_bytes integer default null
) returns setof trunkline.delivery language plpgsql as $$
declare
    settled bigint[] := trunkline._settle(
        trunkline._queue(queue, 'consume'), ids, receipts, outcomes, delays, errors);
    stale trunkline.delivery;
begin
    if cardinality(settled) < cardinality(ids) then
        for stale.id in select unnest(ids) except select unnest(settled) loop
            return next stale;
        end loop;
    end if;
    return query select * from trunkline.receive(
        queue, max_messages, lease, consumer => consumer, max_bytes => max_bytes);
end $$;
