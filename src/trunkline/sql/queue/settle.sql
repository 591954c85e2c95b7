-- Settling a delivery. Each function changes a message only if the receipt is its current one, and
-- says which it changed. Each locks those rows, and waits for a transaction that holds one.

create or replace function trunkline._check_receipts(ids bigint[], receipts bigint[]) returns void
language plpgsql immutable as $$
begin
    if trunkline._length('ids', ids) <> trunkline._length('receipts', receipts) then
        perform trunkline._check_parallel('receipts', receipts, cardinality(ids));
    end if;
end $$;

-- Returns true for most arrays that _check_receipts would accept, without the cost of a call.
create or replace function trunkline._are_receipts(ids bigint[], receipts bigint[]) returns boolean
language sql immutable as $$
    select (trunkline._is_batch(ids) and num_nulls(variadic receipts) = 0
            and array_dims(receipts) = array_dims(ids)) is true
$$;

-- Acknowledges checked ids and returns those that it removed.
create or replace function trunkline._ack(
    q trunkline.queue, ids bigint[], receipts bigint[], archiving boolean
) returns bigint[] language plpgsql as $$
declare
    acked bigint[] := trunkline._remove_ids(q, ids, receipts, archiving);
begin
    return case when cardinality(acked) = cardinality(ids) then acked
                else acked || trunkline._ack_dead(q, ids, receipts, archiving) end;
end $$;

-- Removes a message whose work is done. `archive` overrides the queue's option.
create or replace function trunkline.ack(
    queue text, id bigint, receipt bigint, archive boolean default null,
    caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    if num_nulls(id, receipt) > 0 then
        perform trunkline._one('id', id), trunkline._one('receipt', receipt);
    elsif trunkline._remove_one(q, id, receipt, coalesce(archive, q.archive)) then
        return true;
    end if;
    return trunkline._ack_dead(q, array[id], array[receipt], coalesce(archive, q.archive)) <> '{}';
end $$;

-- Raises TL998. A client that sends an ack and a commit together calls it to stop the commit.
create or replace function trunkline._stale_receipt() returns void
language plpgsql as $$
begin
    raise exception using errcode = 'TL998', message = 'the receipt is stale';
end $$;

create or replace function trunkline.ack_batch(
    queue text, ids bigint[], receipts bigint[], archive boolean default null,
    caller trunkline.caller default trunkline._caller()
) returns setof bigint language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    if not trunkline._are_receipts(ids, receipts) then
        perform trunkline._check_receipts(ids, receipts);
    end if;
    return query select unnest(trunkline._ack(q, ids, receipts, coalesce(archive, q.archive)));
end $$;

-- Returns the wait after a failed attempt: doubling up to the cap, then cut by up to half at
-- random.
create or replace function trunkline._backoff(q trunkline.queue, attempt integer) returns interval
language sql as $$
    select make_interval(secs => (1 - random() / 2) * least(
        date_part('epoch', q.max_backoff),
        date_part('epoch', q.backoff) * 2 ^ least(attempt - 1, 100)))
$$;

-- Ends leases without an ack, and returns the ids. Each outcome is retry, release or reject. A null
-- delay means the backoff for a retry, and none for a release.
create or replace function trunkline._give_back(
    q trunkline.queue, ids bigint[], receipts bigint[],
    outcomes text[], delays interval[], errors text[]
) returns bigint[] language plpgsql as $$
#variable_conflict use_variable
declare
    places tid[] := trunkline._lock(q, ids, receipts);
    at timestamptz := trunkline._writer_clock();
    ended record;
begin
    with changed as (
        update trunkline.message m
        set timed = 1, lane = trunkline._waiting_lane(m.priority), leased_until = null,
            run_position = null,
            due = greatest(at, least(m.expires_at, at + case
                when u.delay is not null then trunkline._duration('delay', u.delay)
                when u.outcome = 'retry' then trunkline._backoff(q, m.attempt)
                else interval '0' end)),
            attempt = m.attempt - (u.outcome = 'release')::integer, excused = null,
            errors = case when u.outcome = 'release' then m.errors
                          else trunkline._with_error(m.errors, m.attempt, at, u.error) end
        from unnest(places, outcomes, delays, errors) u (place, outcome, delay, error)
        where m.store = q.store and m.ctid = u.place
        returning m.id, m.ctid, m.key, m.attempt, u.outcome
    )
    select coalesce(array_agg(c.id), '{}') as ids,
           array_agg(c.key) filter (where c.key is not null) as keys,
           array_agg(c.ctid) filter (where c.outcome = 'reject') as rejected,
           array_agg(c.ctid) filter (
               where c.outcome = 'retry' and c.attempt >= q.max_attempts) as exhausted
    into ended from changed c;

    if num_nonnulls(ended.rejected, ended.exhausted, ended.keys) > 0 then
        perform trunkline._bury(q, ended.rejected, 'rejected'),
                trunkline._bury(q, ended.exhausted, 'exhausted'),
                trunkline._pass_turn(q, ended.keys);
    end if;
    return case when ended.ids = '{}' or trunkline._wake(q) is not null then ended.ids end;
end $$;

-- Applies to each message its own outcome, and returns the ids of those that it changed.
create or replace function trunkline._settle(
    q trunkline.queue, ids bigint[], receipts bigint[],
    outcomes text[], delays interval[], errors text[]
) returns bigint[] language plpgsql as $$
declare
    settled bigint[] := '{}';
    part record;
begin
    perform trunkline._check_receipts(ids, receipts);
    if ids = '{}' then
        return settled;
    elsif outcomes is null then
        return trunkline._ack(q, ids, receipts, q.archive);
    end if;
    perform trunkline._length('outcomes', outcomes),
            trunkline._check_parallel('outcomes', outcomes, cardinality(ids)),
            trunkline._check_parallel('delays', delays, cardinality(ids)),
            trunkline._check_parallel('errors', errors, cardinality(ids));
    perform trunkline._refuse('an outcome', 'ack, retry, release or reject', to_json(o)::text)
    from unnest(outcomes) o where o not in ('ack', 'retry', 'release', 'reject');

    -- Acks and the rest take different paths, which would each lock their own in a pass of its own.
    if 'ack' = any(outcomes) and 'ack' <> any(outcomes) then
        perform trunkline._lock_any(q, ids, receipts);
    end if;
    for part in
        select u.outcome = 'ack' as acking, array_agg(u.id) as ids,
               array_agg(u.receipt) as receipts, array_agg(u.outcome) as outcomes,
               array_agg(u.delay) as delays, array_agg(u.error) as errors
        from unnest(ids, receipts, outcomes, delays, errors) u (id, receipt, outcome, delay, error)
        group by 1
    loop
        settled := settled || case
            when part.acking then trunkline._ack(q, part.ids, part.receipts, q.archive)
            else trunkline._give_back(
                q, part.ids, part.receipts, part.outcomes, part.delays, part.errors)
        end;
    end loop;
    return settled;
end $$;

-- Settles messages, each with its own outcome (ack, retry, release or reject), delay and error.
create or replace function trunkline.settle(
    queue text, ids bigint[], receipts bigint[], outcomes text[] default null,
    delays interval[] default null, errors text[] default null,
    caller trunkline.caller default trunkline._caller()
) returns setof bigint language plpgsql security definer as $$
begin
    return query select unnest(trunkline._settle(
        trunkline._queue(queue, 'consume', caller), ids, receipts, outcomes, delays, errors));
end $$;

-- Gives every message the same outcome.
create or replace function trunkline._settle_alike(
    queue text, ids bigint[], receipts bigint[], outcome text, delay interval, error text,
    caller trunkline.caller
) returns bigint[] language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
    size integer[] := array[cardinality(ids)];
begin
    if not trunkline._are_receipts(ids, receipts) then
        perform trunkline._check_receipts(ids, receipts);
    end if;
    return trunkline._give_back(
        q, ids, receipts, array_fill(outcome, size),
        array_fill(trunkline._duration_option('delay', delay, null), size),
        array_fill(left(error, 4000), size));
end $$;

-- Records a failed attempt. The message returns after `delay`, by default the queue's backoff, or
-- becomes a dead letter if that was its last attempt.
create or replace function trunkline.retry_batch(
    queue text, ids bigint[], receipts bigint[],
    delay interval default trunkline._unset_interval(), error text default null,
    caller trunkline.caller default trunkline._caller()
) returns setof bigint language plpgsql security definer as $$
begin
    return query
    select unnest(trunkline._settle_alike(queue, ids, receipts, 'retry', delay, error, caller));
end $$;

create or replace function trunkline.retry(
    queue text, id bigint, receipt bigint,
    delay interval default trunkline._unset_interval(), error text default null,
    caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
begin
    return trunkline._settle_alike(
        queue, trunkline._one('id', id), trunkline._one('receipt', receipt), 'retry', delay, error,
        caller) <> '{}';
end $$;

-- Gives a message back, and its attempt with it.
create or replace function trunkline.release_batch(
    queue text, ids bigint[], receipts bigint[], delay interval default '0',
    caller trunkline.caller default trunkline._caller()
) returns setof bigint language plpgsql security definer as $$
begin
    return query
    select unnest(trunkline._settle_alike(queue, ids, receipts, 'release', delay, null, caller));
end $$;

create or replace function trunkline.release(
    queue text, id bigint, receipt bigint, delay interval default '0',
    caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
begin
    return trunkline._settle_alike(
        queue, trunkline._one('id', id), trunkline._one('receipt', receipt), 'release', delay, null,
        caller) <> '{}';
end $$;

-- Makes a message a dead letter at once.
create or replace function trunkline.reject_batch(
    queue text, ids bigint[], receipts bigint[], error text default null,
    caller trunkline.caller default trunkline._caller()
) returns setof bigint language plpgsql security definer as $$
begin
    return query
    select unnest(trunkline._settle_alike(queue, ids, receipts, 'reject', '0', error, caller));
end $$;

create or replace function trunkline.reject(
    queue text, id bigint, receipt bigint, error text default null,
    caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
begin
    return trunkline._settle_alike(
        queue, trunkline._one('id', id), trunkline._one('receipt', receipt), 'reject', '0', error,
        caller) <> '{}';
end $$;

-- Makes the leases of locked messages end `held` from now, and returns their ids. A lapsed lease is
-- refused if its key, or its share of max_leased, may have gone to another message.
create or replace function trunkline._extend(q trunkline.queue, places tid[], held interval)
returns setof bigint language plpgsql as $$
declare
    deadline timestamptz := trunkline._writer_clock() + held;
begin
    return query
    update trunkline.message m
    set timed = 1, lane = trunkline._waiting_lane(m.priority), due = deadline,
        leased_until = deadline
    where m.store = q.store and m.ctid = any(places)
      and (m.key is null or m.run_position is not null)
      and (q.max_leased is null or m.leased_until > deadline - held)
    returning m.id;
    -- A waiting consumer learns of later deadlines from its next poll.
    if found and held < interval '1 second' then
        perform trunkline._wake(q);
    end if;
end $$;

-- Makes leases end `lease` from now, by default the queue's. The receipts stay current.
--
-- With `skip_locked` it waits for nobody. A row that another transaction has locked is then left as
-- it is, but reported with the rest, since nobody can receive it meanwhile.
create or replace function trunkline.extend_batch(
    queue text, ids bigint[], receipts bigint[], lease interval default trunkline._unset_interval(),
    skip_locked boolean default false,
    caller trunkline.caller default trunkline._caller()
) returns setof bigint language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
    held interval := trunkline._lease_or_default(q, lease);
    places tid[];
    skipped bigint[];
begin
    perform trunkline._check_receipts(ids, receipts);
    if skip_locked then
        select array_agg(l.ctid), array_agg(m.id) filter (where l.ctid is null) into places, skipped
        from unnest(ids, receipts) u (id, receipt)
        join lateral trunkline._message(q, u.id) m
            on m.receipt = u.receipt and m.leased_until is not null
        left join lateral (
            select t.ctid from trunkline.message t
            where t.queue_id = q.id and t.timed = m.timed and t.store = q.store and t.id = m.id
              and t.receipt = m.receipt and t.leased_until is not null
            for update skip locked) l on true;
        return query select unnest(skipped);
    else
        places := trunkline._lock(q, ids, receipts);
    end if;
    return query select trunkline._extend(q, places, held);
end $$;

create or replace function trunkline.extend(
    queue text, id bigint, receipt bigint, lease interval default trunkline._unset_interval(),
    caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
    held interval := trunkline._lease_or_default(q, lease);
    places tid[] := trunkline._lock(
        q, trunkline._one('id', id), trunkline._one('receipt', receipt));
begin
    perform trunkline._extend(q, places, held);
    return found;
end $$;
