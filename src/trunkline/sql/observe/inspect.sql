-- Looking at live messages. Nothing here leases, locks or writes one.

-- Returns the store that this server cannot read, or -1. A standby refuses even to plan a query
-- that might reach the unlogged store, so there the caller's plans are made for their arguments.
-- Raises 55000 if that store holds `q`.
create or replace function trunkline._hidden_store(q trunkline.queue) returns smallint
language plpgsql as $$
begin
    if not pg_is_in_recovery() or to_regclass('trunkline.message_1') is null then
        return -1;
    elsif q.store = 1 then
        raise object_not_in_prerequisite_state using message = format(
            'queue %s is unlogged, so its messages are only on the primary', to_json(q.name));
    end if;
    perform set_config('plan_cache_mode', 'force_custom_plan', true);
    return 1;
end $$;

create or replace function trunkline._has_turn(
    q trunkline.queue, key text, id bigint, at timestamptz
) returns boolean language plpgsql stable as $$
begin
    return exists (select from trunkline._turn(q, key, at) t where t.id = _has_turn.id);
end $$;

-- Returns ready, delayed, leased, or blocked for one that waits for its key.
create or replace function trunkline._state(
    q trunkline.queue, id bigint, key text, due timestamptz, leased_until timestamptz,
    at timestamptz
) returns text language sql stable as $$
    select case when leased_until > at then 'leased'
                when due > at then 'delayed'
                when key is null or trunkline._has_turn(q, key, id, at) then 'ready'
                else 'blocked' end
$$;

-- Returns a page of live messages in any state, by id. Past the first, a page ends before 256 MiB.
create or replace function trunkline.peek(
    queue text, after_id bigint default 0, max_messages integer default 100,
    caller trunkline.caller default trunkline._caller()
) returns table (
    id bigint, state text, attempt integer, body json, headers jsonb, key text, priority smallint,
    sent_at timestamptz, available_at timestamptz, expires_at timestamptz, errors jsonb
) language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor', caller);
    reader boolean := trunkline._may(q, 'consume', caller);
    after bigint := trunkline._cursor(after_id);
    page integer := trunkline._count('max_messages', max_messages);
    at timestamptz := clock_timestamp();
    total bigint := 0;
    returned boolean := false;
begin
    perform trunkline._hidden_store(q);
    for id, state, attempt, body, headers, key, priority, sent_at, available_at, expires_at, errors
    in
        select m.id, trunkline._state(q, m.id, m.key, m.due, m.leased_until, at), m.attempt,
               case when reader then trunkline._body(m.body, m.body_jsonb) end,
               case when reader then m.headers end, m.key collate "default", m.priority, m.sent_at,
               coalesce(m.due, m.leased_until, m.sent_at), m.expires_at, coalesce(m.errors, '[]')
        from trunkline._page(q, after, page) m
    loop
        total := total + trunkline._size(body, null, headers);
        exit when total > trunkline._result_bytes() and returned;
        returned := true;
        return next;
    end loop;
end $$;

-- Returns a queue's counts, or the overview's for every queue. `oldest_age` is how long the message
-- that has been available longest has waited. `sent` is the last id given out.
create or replace function trunkline.stats(
    queue text default trunkline._unset_text(), exact boolean default false,
    caller trunkline.caller default trunkline._caller()
) returns table (
    name text, ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint,
    oldest_age interval, sent bigint, estimated boolean
) language plpgsql security definer as $$
declare
    q trunkline.queue;
begin
    if queue is distinct from trunkline._unset_text() then
        q := trunkline._queue(queue, 'monitor', caller);
        return query
        select q.name collate "default", c.ready, c.delayed, c.leased, c.blocked, c.dead,
               c.oldest_age, trunkline._next_id(q) - 1, c.estimated
        from trunkline._count_queue(q, case when not exact then 10000 end) c;
    elsif exact then
        return query
        select s.* from trunkline.queue a, trunkline.stats(a.name, true, caller) s
        where trunkline._may(a, 'monitor', caller) order by a.name;
    else
        return query
        select o.name, o.ready, o.delayed, o.leased, o.blocked, o.dead, o.oldest_age, o.sent,
               o.estimated or o.sampled
        from trunkline.overview(null, caller) o;
    end if;
end $$;
