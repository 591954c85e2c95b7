-- Receiving and settling through SQS. A receipt handle is an id, a receipt and their seal.

create or replace function trunkline._sqs_key(q trunkline.queue) returns bytea
language plpgsql stable as $$
begin
    return (select s.secret from trunkline.sqs_secret s order by s.secret limit 1) || int4send(q.id);
end $$;

-- The input has a fixed length and half the hash is dropped, so one seal leads to no other.
create or replace function trunkline._sqs_seal(key bytea, id bigint, receipt bigint) returns text
language sql immutable as $$
    select encode(substr(sha256(key || int8send(id) || int8send(receipt)), 1, 16), 'hex')
$$;

-- Returns the entries of a request, a list of {id, receipt, seal, timeout}, with their positions.
create or replace function trunkline._sqs_handles(key bytea, entries jsonb)
returns table (n bigint, id bigint, receipt bigint, timeout interval, genuine boolean)
language sql stable as $$
    select e.n, e.id, e.receipt, e.timeout * interval '1 second',
           e.seal = trunkline._sqs_seal(key, e.id, e.receipt) is true
    from rows from (jsonb_to_recordset(entries) as (id bigint, receipt bigint, seal text, timeout integer))
         with ordinality e (id, receipt, seal, timeout, n)
$$;

-- Waits for any rival that uses this name of an attempt, and holds it until the transaction ends.
create or replace function trunkline._sqs_lock_attempt(q trunkline.queue, attempt_name text) returns void
language sql as $$
    select pg_advisory_xact_lock(hashtextextended('trunkline.sqs ' || attempt_name, q.id))
$$;

-- Receives from a FIFO queue under the name of an attempt. If an earlier receive had that name, and its
-- leases are all as it left them, it renews and returns those. Waits for a rival with the same name.
create or replace function trunkline._sqs_receive_once(
    q trunkline.queue, o trunkline.claim_options, attempt_name text, caller trunkline.caller
) returns setof trunkline.entry language plpgsql as $$
declare
    earlier trunkline.sqs_attempt;
    taken trunkline.entry[];
    repeating boolean := false;
begin
    perform trunkline._sqs_lock_attempt(q, attempt_name);
    delete from trunkline.sqs_attempt a where a.queue_id = q.id and a.name = attempt_name collate "C"
    returning * into earlier;
    if earlier.until > clock_timestamp() and cardinality(earlier.ids) = (
        select count(*) from unnest(earlier.ids, earlier.receipts) u (id, receipt), trunkline._get(q, u.id) m
        where m.receipt = u.receipt and m.leased_until between clock_timestamp() and earlier.leased_until
    ) then
        repeating := true;
        earlier.ids := array(
            select trunkline.extend_batch(q.name, earlier.ids, earlier.receipts, o.lease, caller => caller));
        taken := array(select m from unnest(earlier.ids) u (id), trunkline._get(q, u.id) m);
    else
        earlier.until := clock_timestamp() + interval '5 minutes';
        taken := array(select e from trunkline._claim(q, o) e);
    end if;
    insert into trunkline.sqs_attempt
    select q.id, attempt_name, earlier.until, array_agg(t.id), array_agg(t.receipt), max(t.leased_until),
           repeating
    from unnest(taken) t having count(*) > 0;
    return query select * from unnest(taken);
end $$;

-- Receives by {count, timeout, attempt, max_bytes}. Returns the id prefix, the messages, the queue's
-- wait time and the size of the messages.
create or replace function trunkline._sqs_receive(
    q trunkline.queue, request jsonb, caller trunkline.caller
) returns json language plpgsql as $$
declare
    wanted integer := request -> 'count';
    o trunkline.claim_options := trunkline._claim_options(
        wanted, coalesce((request ->> 'timeout')::integer * interval '1 second', q.lease), 'sqs',
        (request -> 'max_bytes')::integer, case when trunkline._sqs_is_fifo(q) then wanted else 1 end);
    attempt_name text := left(request ->> 'attempt', 128);
    seal_key bytea := trunkline._sqs_key(q);
    messages json;
    size bigint;
begin
    if (wanted between 1 and 10000 and o.lease >= interval '0') is not true then
        perform trunkline._refuse('request', 'for 1 to 10000 messages and no negative time', request::text);
    end if;
    select json_agg(m), sum(octet_length(m.body) + coalesce(octet_length(m.headers), 0))
    into messages, size from (
        select r.id, r.receipt, trunkline._sqs_seal(seal_key, r.id, r.receipt) as seal, r.attempt,
               trunkline._body(r.body, r.body_jsonb)::text as body, r.headers::text, r.key,
               trunkline._sqs_milliseconds(r.sent_at) as sent, r.first_receipt / 1000 as first_received,
               case when r.headers ? 'dead_letter' then (
                   select trunkline._sqs_id_prefix(t) from trunkline.queue t
                   where t.name = (r.headers #>> '{dead_letter,queue}') collate "C"
                     and t.dead_letter_queue_id = q.id
               ) end as origin
        from (select * from trunkline._claim(q, o) where attempt_name is null
              union all
              select * from trunkline._sqs_receive_once(q, o, attempt_name, caller)
              where attempt_name is not null) r
        order by r.priority desc, r.id) m;
    return json_build_array(
        trunkline._sqs_id_prefix(q), coalesce(messages, '[]'),
        coalesce(trunkline._sqs_settings(q) -> 'ReceiveMessageWaitTimeSeconds', '0'), coalesce(size, 0));
end $$;

-- Acks the messages of genuine handles, and returns each other entry's fault by its position. As in
-- SQS, a stale handle is no fault.
create or replace function trunkline._sqs_delete(
    q trunkline.queue, entries jsonb, caller trunkline.caller
) returns json language plpgsql as $$
declare
    seal_key bytea := trunkline._sqs_key(q);
    ids bigint[];
    receipts bigint[];
    faults json;
begin
    select array_agg(h.id) filter (where h.genuine), array_agg(h.receipt) filter (where h.genuine),
           json_object_agg(h.n, 'forged') filter (where not h.genuine)
    into ids, receipts, faults
    from (select * from trunkline._sqs_handles(seal_key, entries) e order by e.id) h;
    if ids is not null then
        perform trunkline.ack_batch(q.name, ids, receipts, caller => caller);
    end if;
    return faults;
end $$;

-- Makes each lease end after its entry's timeout, and returns the faults likewise. Locks by id, so
-- only neighbours with one timeout share a call.
create or replace function trunkline._sqs_change(
    q trunkline.queue, entries jsonb, caller trunkline.caller
) returns json language plpgsql as $$
declare
    seal_key bytea := trunkline._sqs_key(q);
    at timestamptz := clock_timestamp();
    entry record;
    fault text;
    faults jsonb := '{}';
    positions bigint[];
    ids bigint[];
    receipts bigint[];
    extended bigint[];
begin
    for entry in
        select h.*, m.leased_until, lead(h.timeout) over (order by h.id, h.n) as next_timeout
        from trunkline._sqs_handles(seal_key, entries) h
        left join lateral trunkline._get(q, h.id) m on m.receipt = h.receipt
        order by h.id, h.n
    loop
        fault := case
            when not entry.genuine then 'forged'
            when entry.leased_until > at is not true then 'not in flight'
            when at + entry.timeout > trunkline._received_at(entry.receipt) + interval '12 hours'
                then 'too long' end;
        if fault is null then
            positions := positions || entry.n;
            ids := ids || entry.id;
            receipts := receipts || entry.receipt;
        else
            faults := faults || jsonb_build_object(entry.n, fault);
        end if;
        continue when ids is null or entry.next_timeout = entry.timeout;

        extended := array(
            select trunkline.extend_batch(q.name, ids, receipts, entry.timeout, caller => caller));
        for i in 1..cardinality(ids) loop
            if ids[i] <> all(extended) then
                faults := faults || jsonb_build_object(positions[i], 'not in flight');
            end if;
        end loop;
        positions := null;
        ids := null;
        receipts := null;
    end loop;
    return faults;
end $$;

-- Gives back messages, and their attempts, that were received for a client who has hung up, from
-- {attempt, held}. Those that two requests got under one attempt's name stay, for the other.
create or replace function trunkline._sqs_release(
    q trunkline.queue, request jsonb, caller trunkline.caller
) returns void language plpgsql as $$
declare
    attempt_name text := request ->> 'attempt';
begin
    if attempt_name is not null then
        perform trunkline._sqs_lock_attempt(q, attempt_name);
        if (select a.repeated from trunkline.sqs_attempt a
            where a.queue_id = q.id and a.name = attempt_name collate "C") then
            return;
        end if;
    end if;
    perform trunkline.release_batch(q.name, h.ids, h.receipts, caller => caller)
    from (select array_agg(e.id), array_agg(e.receipt)
          from jsonb_to_recordset(request -> 'held') e (id bigint, receipt bigint)) h (ids, receipts)
    where h.ids is not null;
end $$;

-- As prepare_wait, in seconds by name. A queue that is gone or closed is ready at once, so that
-- those who wait for it find out. One whose last receive was cut short has -1.
create or replace function trunkline._sqs_wait(
    names jsonb, caller trunkline.caller
) returns json language sql as $$
    select json_object_agg(n.name, case
        when exists (select from trunkline.queue t
                     where t.name = n.name collate "C" and trunkline._may(t, 'consume', caller))
        then (select case when trunkline.cut_short(n.name, caller) then -1
                          else date_part('epoch', w.ready_in) end
              from trunkline.prepare_wait(array[n.name], caller => caller) w)
        else 0 end)
    from jsonb_array_elements_text(names) n (name)
$$;
