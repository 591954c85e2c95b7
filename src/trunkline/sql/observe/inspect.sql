-- Looking at live messages. Nothing here takes a lease or a lock, or writes.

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

-- Returns a floor to look from. No row is from a standby's own start, but one that is lowered for
-- all of its open transactions is true whatever became of them.
create or replace function trunkline._looking_floor(q trunkline.queue) returns trunkline.floor
language plpgsql as $$
declare
    f trunkline.floor;
begin
    if not pg_is_in_recovery() then
        return trunkline._floor(q);
    end if;
    select * into f from trunkline.floor t where t.queue_id = q.id order by t.serial desc limit 1;
    if not found then
        return trunkline._no_floor();
    elsif f.open_xids is not null then
        f.express_from := least(f.express_from, (select min(i) from unnest(f.open_ids) i));
        f.timed_from := least(f.timed_from, (select min(d) from unnest(f.open_dues) d));
    end if;
    return f;
end $$;

-- Returns the lowest id that an express message can have, given a floor.
create or replace function trunkline._express_start(q trunkline.queue, f trunkline.floor)
returns table (id bigint) language sql stable as $$
    select least(f.express_from, f.held_from,
                 (select min(w.first_id) from trunkline.lease_watch w
                  where f.next_lapse < 'infinity' and w.queue_id = q.id and w.due >= f.next_lapse))
    offset 0
$$;

create or replace function trunkline._lowest_express(q trunkline.queue) returns bigint
language plpgsql as $$
declare
    f trunkline.floor := trunkline._looking_floor(q);
begin
    perform trunkline._hidden_store(q);
    return (select s.id from trunkline._express_start(q, f) s);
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

-- Returns a page of live messages in any state, by id.
create or replace function trunkline.peek(
    queue text, after_id bigint default 0, max_messages integer default 100
) returns table (
    id bigint, state text, attempt integer, body json, headers jsonb, key text, priority smallint,
    sent_at timestamptz, available_at timestamptz, expires_at timestamptz, errors jsonb
) language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor');
    reader boolean := trunkline._may(q, 'consume');
    after bigint := trunkline._cursor(after_id);
    page integer := trunkline._count('max_messages', max_messages);
    at timestamptz := clock_timestamp();
begin
    perform trunkline._hidden_store(q);
    return query
    select m.id, trunkline._state(q, m.id, m.key, m.due, m.leased_until, at), m.attempt,
           case when reader then trunkline._body(m.body, m.body_jsonb) end,
           case when reader then m.headers end, m.key collate "default", m.priority, m.sent_at,
           coalesce(m.due, m.leased_until, m.sent_at), m.expires_at, coalesce(m.errors, '[]')
    from trunkline._spans(q) s, lateral (
        select * from trunkline.message e
        where e.queue_id = q.id and e.track = s.track and e.store = q.store
          and e.id > greatest(after, s.low - 1) and e.id <= s.high
        order by e.id limit page) m
    order by m.id limit page;
end $$;

-- Returns a queue's counts, or the overview's for every queue. `oldest_age` is how long the message
-- that has been available longest has waited. `sent` is the last id given out.
create or replace function trunkline.stats(
    queue text default trunkline._unset_text(), exact boolean default false
) returns table (
    name text, ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint,
    oldest_age interval, sent bigint, estimated boolean
) language plpgsql as $$
declare
    q trunkline.queue;
begin
    if queue is distinct from trunkline._unset_text() then
        q := trunkline._queue(queue, 'monitor');
        return query
        select q.name collate "default", c.ready, c.delayed, c.leased, c.blocked, c.dead,
               c.oldest_age, trunkline._next_id(q) - 1, c.estimated
        from trunkline._count_queue(q, case when not exact then 10000 end) c;
    elsif exact then
        return query
        select s.* from trunkline.queue a, trunkline.stats(a.name, true) s
        where trunkline._may(a, 'monitor') order by a.name;
    else
        return query
        select o.name, o.ready, o.delayed, o.leased, o.blocked, o.dead, o.oldest_age, o.sent,
               o.estimated or o.sampled
        from trunkline.overview() o;
    end if;
-- That is what reading a sequence gives, after waiting for the drop of its queue.
exception when internal_error then
    perform trunkline._queue(q.name, 'monitor') where q.name is not null;
    raise;
end $$;
