-- Sending. Every new message goes through _send, or through one of its two fast paths. A sender
-- waits only for an uncommitted twin with its dedupe key.

create or replace function trunkline._send_options(
    headers jsonb default null, delay interval default '0', deliver_at timestamptz default null,
    priority integer default 0, ttl interval default null, keys text[] default null,
    dedupes text[] default null, headers_each jsonb[] default null,
    priorities smallint[] default null, replace boolean default false,
    dedupe_for interval default null
) returns trunkline.send_options language sql immutable as $$
    select row(delay, deliver_at, ttl, dedupe_for, priority, replace, headers, headers_each, keys,
               dedupes, priorities)::trunkline.send_options
$$;

-- Returns a single message's key or dedupe key as those of a batch.
create or replace function trunkline._if_given(value text) returns text[]
language sql immutable as $$ select case when value is not null then array[value] end $$;

-- Returns when new messages are sent, are due and expire, or raises TL002.
create or replace function trunkline._timing(
    o trunkline.send_options, out sent_at timestamptz, out due timestamptz,
    out expires_at timestamptz
) language plpgsql as $$
begin
    sent_at := trunkline._writer_clock();
    if o.priority is null or o.priority not between -2 and 2 then
        perform trunkline._refuse('priority', 'from -2 (last) to 2 (first)', o.priority::text);
    elsif o.deliver_at is not null and o.delay <> interval '0' then
        perform trunkline._refuse('delay', 'left out when deliver_at is given', o.delay::text);
    elsif not isfinite(o.deliver_at) or o.deliver_at > '9999-12-31 00:00 UTC' then
        -- A later one overflows many clients' dates, and would fail every peek that meets it.
        perform trunkline._refuse(
            'deliver_at', 'a finite time up to 9999-12-31', o.deliver_at::text);
    end if;
    due := greatest(sent_at + trunkline._duration('delay', o.delay), o.deliver_at);
    if o.ttl is not null then
        expires_at := sent_at + trunkline._duration('ttl', o.ttl);
        due := least(due, expires_at);  -- so that it dies on time, and frees its key
    end if;
end $$;

-- Returns a new message's lane, or null for the express lane.
create or replace function trunkline._first_lane(
    delayed boolean, priority integer, key text, dedupe text, expires_at timestamptz
) returns smallint language sql immutable as $$
    select case when delayed then trunkline._waiting_lane(priority)
                when priority <> 0 or num_nonnulls(key, dedupe, expires_at) > 0
                    then trunkline._fresh_lane(priority) end
$$;

-- Sends checked messages to each of the targets. Returns their ids or their twins', by target and
-- then in input order. The bodies are in one of the two arrays, and the other is null.
create or replace function trunkline._send(
    targets trunkline.queue[], bodies json[], bodies_jsonb jsonb[], o trunkline.send_options
) returns bigint[] language plpgsql as $$
declare
    size integer := coalesce(cardinality(bodies), cardinality(bodies_jsonb));
    timing record := trunkline._timing(o);
    q trunkline.queue;
    taken record;
    ids bigint[];
    drawn bigint[];  -- with dedupe keys: the id of each message that is to be inserted, else null
    followers boolean[];
    added_ids bigint[];
    announced bigint;
begin
    if o.dedupes is not null then
        foreach q in array targets loop
            taken := trunkline._deduplicate(q, o, timing.sent_at, timing.expires_at, bodies[1]);
            ids := ids || taken.ids;
            drawn := drawn || taken.drawn;
        end loop;
    elsif o.keys is not null and size > 1 then
        -- A key's later messages commit with its first, so they can be parked from the start.
        followers := array(
            select k.key is not null and row_number() over (partition by k.key order by k.n) > 1
            from (select u.key collate "C", u.n from unnest(o.keys) with ordinality u (key, n)) k
            order by k.n);
    end if;

    -- One insert for all targets, because starting it costs more than a row does.
    with added as (
        insert into trunkline.message as m (
            id, queue_id, store, timed, lane, due, sent_at, expires_at, priority,
            key, dedupe, headers, body, body_jsonb)
        select coalesce(s.id, nextval(t.ids)), t.id, t.store, (l.lane is not null)::integer,
               case when s.follower is not true then l.lane end,
               case when l.lane is not null then timing.due end, timing.sent_at, timing.expires_at,
               coalesce(s.priority, o.priority), s.key,
               case when o.dedupe_for is null then s.dedupe end,
               coalesce(o.headers || s.headers, s.headers, o.headers), s.body, s.body_jsonb
        from (select (u.q).id, (u.q).store, trunkline._ids(u.q) as ids, u.n * size as earlier
              from (select unnest(targets) as q,
                           generate_series(0, cardinality(targets) - 1) as n) u) t,
             lateral (select unnest(bodies) as body, unnest(bodies_jsonb) as body_jsonb,
                             unnest(o.headers_each) as headers, unnest(o.keys) as key,
                             unnest(followers) as follower, unnest(o.dedupes) as dedupe,
                             unnest(o.priorities) as priority,
                             unnest(drawn[t.earlier + 1:t.earlier + size]) as id) s,
             lateral (select trunkline._first_lane(
                 timing.due > timing.sent_at, coalesce(s.priority, o.priority), s.key, s.dedupe,
                 timing.expires_at)) l (lane)
        where drawn is null or s.id is not null
        returning m.id
    )
    select coalesce(array_agg(a.id), '{}'), (
        -- Asking whether a consumer waits takes a place in the server's lock table.
        select count(case when cardinality(targets) > 100 then trunkline._notify(u.q, (u.q).channel, true)
                          else trunkline._announce(u.q) end)
        from (select unnest(targets) as q) u)
    into added_ids, announced from added a;
    return coalesce(ids, added_ids);
end $$;

-- The fast path for one message with no dedupe key, which saves a third of the server's time.
-- Returns its id. `o` may be null for a message with no options but its headers.
create or replace function trunkline._send_one(
    q trunkline.queue, body json, body_jsonb jsonb, headers jsonb, o trunkline.send_options,
    out id bigint
) language plpgsql as $$
#variable_conflict use_variable
declare
    sent_at timestamptz;
    due timestamptz;
    expires_at timestamptz;
    lane smallint;
    priority integer;
    key text;
    timing record;
begin
    if num_nulls(o) = 0 then
        timing := trunkline._timing(o);
        sent_at := timing.sent_at;
        expires_at := timing.expires_at;
        priority := o.priority;
        key := o.keys[1];
        lane := trunkline._first_lane(timing.due > sent_at, priority, key, null, expires_at);
        due := case when lane is not null then timing.due end;
    end if;
    insert into trunkline.message as m (
        id, queue_id, store, timed, lane, due, sent_at, expires_at, priority, key, headers, body,
        body_jsonb)
    values (trunkline._draw_id(q), q.id, q.store, (lane is not null)::integer, lane, due,
            coalesce(sent_at, clock_timestamp()), expires_at, coalesce(priority, 0), key, headers,
            body, body_jsonb)
    returning case when trunkline._announce(q) is not null then m.id end into id;
end $$;

-- Sends one message and returns its id. For a duplicate, returns the first message's id.
create or replace function trunkline.send(
    queue text,
    body anycompatible,
    headers jsonb default null,
    delay interval default '0',
    key text default null,
    dedupe text default null,
    priority integer default 0,
    ttl interval default null,
    deliver_at timestamptz default null,
    replace boolean default false,
    caller trunkline.caller default trunkline._caller()
) returns bigint language plpgsql security definer as $$
declare
    document json := trunkline._json(body);
    q trunkline.queue;
begin
    -- PL/pgSQL prepares each expression again in every transaction, so the plain case meets few.
    if octet_length(document::text) <= 8388608 and delay = interval '0' and priority = 0
       and num_nonnulls(headers, key, dedupe, ttl, deliver_at) = 0 and not replace then
        return trunkline._send_one(trunkline._queue(queue, 'produce', caller), document, null, null, null);
    end if;
    q := trunkline._queue(queue, 'produce', caller);
    if trunkline._is_odd_message(document, headers, key, dedupe) then
        perform trunkline._check_message(document, headers, key, dedupe);
    end if;
    if dedupe is not null then
        return (trunkline._send(array[q], array[document], null, trunkline._send_options(
            headers, delay, deliver_at, priority, ttl, trunkline._if_given(key), array[dedupe],
            replace => replace is true)))[1];
    elsif replace then
        perform trunkline._refuse('dedupe', 'given when replace is true', null);
    end if;
    return trunkline._send_one(q, document, null, headers, trunkline._send_options(
        null, delay, deliver_at, priority, ttl, array[key]));
end $$;

-- Sends many messages and returns their ids, in input order. `headers_each`, `keys` and `dedupes`
-- hold one value or null for each body; the other options apply to all.
create or replace function trunkline.send_batch(
    queue text,
    bodies json[],
    headers jsonb default null,
    delay interval default '0',
    key text default null,
    priority integer default 0,
    ttl interval default null,
    deliver_at timestamptz default null,
    headers_each jsonb[] default null,
    keys text[] default null,
    dedupes text[] default null,
    caller trunkline.caller default trunkline._caller()
) returns setof bigint language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'produce', caller);
    at timestamptz;
    announced boolean;
begin
    -- The fast path for a batch with no options, which saves about 100 µs on a batch of ten.
    if num_nonnulls(headers, key, ttl, deliver_at, headers_each, keys, dedupes) = 0
       and delay = interval '0' and priority = 0 and trunkline._is_batch(bodies)
       and pg_column_size(bodies) <= 8388608 then
        at := case when pg_current_xact_id() is not null then clock_timestamp() end;
        return query
        insert into trunkline.message as m (id, queue_id, store, timed, sent_at, priority, body)
        select nextval((select trunkline._ids(q))), q.id, q.store, 0, at, 0, b.body
        from (select unnest(bodies)) b (body)
        returning m.id;
        announced := trunkline._announce(q);
        return;
    end if;
    keys := trunkline._batch_keys(bodies, key, keys);
    perform trunkline._check_batch(bodies, headers, headers_each, keys, dedupes);
    return query select unnest(trunkline._send(array[q], bodies, null, trunkline._send_options(
        headers, delay, deliver_at, priority, ttl, keys, dedupes, headers_each)));
end $$;
