-- Sending through SQS.

-- Returns what tells this queue's message ids from those of every other, past or future.
create or replace function trunkline._sqs_id_prefix(q trunkline.queue) returns text
language sql stable as $$
    select left(encode(sha256(int4send(q.id) || timestamptz_send(q.created_at)), 'hex'), 20)
$$;

-- Returns the time to live that a retention period stands for. Without one, messages stay.
create or replace function trunkline._sqs_ttl(settings jsonb) returns interval
language sql immutable as $$
    select make_interval(secs => (settings -> 'MessageRetentionPeriod')::integer)
$$;

-- Sends bodies, each with an entry {size, delay, headers, key, dedupe, digest}. Returns the id prefix,
-- and a list of [positions, fault, ids] that covers every entry.
create or replace function trunkline._sqs_send(q trunkline.queue, entries jsonb, bodies json[])
returns json language plpgsql as $$
declare
    settings jsonb := trunkline._sqs_settings(q);
    fifo boolean := trunkline._sqs_is_fifo(q);
    largest integer := settings -> 'MaximumMessageSize';
    usual_delay integer := coalesce(settings -> 'DelaySeconds', '0');
    part record;
    ids bigint[];
    results json[];
begin
    for part in
        select case when e.size > largest then 'too large'
                    when fifo and d.id is null then 'no dedupe id' end as fault,
               coalesce(e.delay, usual_delay) * interval '1 second' as delay,
               array_agg(e.n) as positions, array_agg(e.body) as bodies,
               array_agg(case when fifo then coalesce(e.headers, '{}')
                                             || jsonb_build_object('AWS.MessageDeduplicationId', d.id)
                              else e.headers end) as headers,
               array_agg(e.key) filter (where fifo) as keys,
               array_agg(case when settings ->> 'DeduplicationScope' = 'messageGroup'
                              then e.key || ' ' || d.id else d.id end) filter (where fifo) as dedupes
        from rows from (
                 jsonb_to_recordset(entries)
                     as (size integer, delay integer, headers jsonb, key text, dedupe text, digest text),
                 unnest(bodies)
             ) with ordinality e (size, delay, headers, key, dedupe, digest, body, n),
             lateral (select coalesce(e.dedupe, case when settings -> 'ContentBasedDeduplication' = 'true'
                                                     then e.digest end)) d (id)
        group by 1, 2  -- by hashing, as sorts are switched off, so each part keeps the input's order
    loop
        ids := null;
        if part.fault is null then
            if num_nonnulls(variadic part.headers) = 0 then
                part.headers := null;
            end if;
            perform trunkline._check_batch(part.bodies, null, part.headers, part.keys, part.dedupes);
            -- A deduplication id counts for five minutes, whatever becomes of its message.
            ids := trunkline._send(array[q], part.bodies, null, trunkline._send_options(
                headers_each => part.headers, delay => part.delay, ttl => trunkline._sqs_ttl(settings),
                keys => part.keys, dedupes => part.dedupes, dedupe_for => '5 minutes'));
        end if;
        results := results || json_build_array(part.positions, part.fault, ids);
    end loop;
    return json_build_array(trunkline._sqs_id_prefix(q), results);
end $$;
