-- Creating, configuring, listing and pausing queues.

-- Returns an option that is a limit: a positive number, or null for none.
create or replace function trunkline._limit_option(argument text, given integer, was integer)
returns integer language plpgsql immutable as $$
begin
    if given = trunkline._unset_integer() then
        return was;
    elsif given < 1 then
        perform trunkline._refuse(argument, '1 or more, or null for no limit', given::text);
    end if;
    return given;
end $$;

create or replace function trunkline._duration_option(argument text, given interval, was interval)
returns interval language sql immutable as $$
    select case when given = trunkline._unset_interval() then was
                else trunkline._duration(argument, given) end
$$;

-- Returns the id of the queue that will take q's dead letters, unless they would come back to q.
-- Waits for any open transaction that has named one, since the two could close a circle.
create or replace function trunkline._dead_letter_target(
    q trunkline.queue, target_name text, caller trunkline.caller
) returns integer language plpgsql as $$
declare
    target integer := (trunkline._queue(target_name, 'manage', caller)).id;
begin
    perform pg_advisory_xact_lock(hashtextextended('trunkline.dead_letter_queue', 0));
    if exists (
        with recursive chain (id) as (
            select target
            union
            select t.dead_letter_queue_id from chain c join trunkline.queue t on t.id = c.id
        )
        select from chain c where c.id = q.id
    ) then
        perform trunkline._refuse(
            'dead_letter_queue', 'a queue that does not lead back to this one',
            to_json(target_name)::text);
    end if;
    return target;
end $$;

-- Sets the options that are given, and leaves the rest. Locks the queue's row only if one changes;
-- senders and receivers never wait for that lock.
create or replace function trunkline.configure_queue(
    queue text,
    lease interval default trunkline._unset_interval(),
    max_attempts integer default trunkline._unset_integer(),
    backoff interval default trunkline._unset_interval(),
    max_backoff interval default trunkline._unset_interval(),
    dead_letter_queue text default trunkline._unset_text(),
    dead_letters_block_key boolean default null,
    dedupe_window interval default trunkline._unset_interval(),
    max_leased integer default trunkline._unset_integer(),
    rate_limit integer default trunkline._unset_integer(),
    rate_period interval default trunkline._unset_interval(),
    archive boolean default null,
    retention interval default trunkline._unset_interval(),
    caller trunkline.caller default trunkline._caller()
) returns void language plpgsql security definer as $$
declare
    was trunkline.queue := trunkline._queue(queue, 'any', caller, keeping => false);
    q trunkline.queue;
begin
    for locked in 0..1 loop
        q := was;
        q.lease := trunkline._duration_option('lease', lease, q.lease);
        q.max_attempts := trunkline._limit_option('max_attempts', max_attempts, q.max_attempts);
        q.backoff := trunkline._duration_option('backoff', backoff, q.backoff);
        q.max_backoff := trunkline._duration_option('max_backoff', max_backoff, q.max_backoff);
        q.dead_letter_queue_id := case
            when dead_letter_queue = trunkline._unset_text() then q.dead_letter_queue_id
            when dead_letter_queue = (select t.name from trunkline.queue t
                                      where t.id = q.dead_letter_queue_id)
                then q.dead_letter_queue_id
            when dead_letter_queue is not null
                then trunkline._dead_letter_target(q, dead_letter_queue, caller) end;
        q.dead_letters_block_key := coalesce(dead_letters_block_key, q.dead_letters_block_key);
        q.dedupe_window := trunkline._duration_option(
            'dedupe_window', dedupe_window, q.dedupe_window);
        q.max_leased := trunkline._limit_option('max_leased', max_leased, q.max_leased);
        q.rate_limit := trunkline._limit_option('rate_limit', rate_limit, q.rate_limit);
        q.rate_period := trunkline._duration_option('rate_period', rate_period, q.rate_period);
        q.archive := coalesce(archive, q.archive);
        q.retention := case when retention is not null
            then trunkline._duration_option('retention', retention, q.retention) end;
        if q is not distinct from was then
            return;
        end if;
        perform trunkline._require_owner(caller);
        -- Something changes, so work it out again from the row as it stands under a lock.
        select * into was from trunkline.queue t where t.id = q.id for no key update;
        if not found then
            perform trunkline._no_such_queue(queue);
        end if;
    end loop;

    if q.rate_period = interval '0' then
        perform trunkline._refuse('rate_period', 'longer than 0', '0');
    elsif q.dead_letters_block_key and q.dead_letter_queue_id is not null then
        perform trunkline._refuse('dead_letters_block_key',
                                  'false when dead letters go to another queue', 'true');
    end if;

    update trunkline.queue t
    set lease = q.lease, max_attempts = q.max_attempts, backoff = q.backoff,
        max_backoff = q.max_backoff, dead_letter_queue_id = q.dead_letter_queue_id,
        dead_letters_block_key = q.dead_letters_block_key, dedupe_window = q.dedupe_window,
        max_leased = q.max_leased, rate_limit = q.rate_limit, rate_period = q.rate_period,
        archive = q.archive, retention = q.retention
    where t.id = q.id;

    if was.dead_letters_block_key and not q.dead_letters_block_key then
        perform trunkline._unblock_keys(q);
    end if;
    if was.max_leased is null and q.max_leased is not null then
        perform trunkline._start_limit(q, counting => true);
    elsif was.rate_limit is null and q.rate_limit is not null then
        perform trunkline._start_limit(q, counting => false);
    end if;
    if q.retention is distinct from was.retention then
        perform trunkline._open_period(q.retention);
    end if;
    perform trunkline._wake(q);
end $$;

-- Creates a queue if it is missing, and sets the options that are given. Returns whether it
-- created one. Waits for an open transaction that creates the same queue.
create or replace function trunkline.create_queue(
    queue text,
    lease interval default trunkline._unset_interval(),
    max_attempts integer default trunkline._unset_integer(),
    backoff interval default trunkline._unset_interval(),
    max_backoff interval default trunkline._unset_interval(),
    dead_letter_queue text default trunkline._unset_text(),
    dead_letters_block_key boolean default null,
    dedupe_window interval default trunkline._unset_interval(),
    max_leased integer default trunkline._unset_integer(),
    rate_limit integer default trunkline._unset_integer(),
    rate_period interval default trunkline._unset_interval(),
    archive boolean default null,
    retention interval default trunkline._unset_interval(),
    storage text default null,
    caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    created integer;
    existing text;
begin
    if queue is null or length(queue) not between 1 and 80 or queue ~ e'[\\x01-\\x1f\\x7f-\\x9f]' then
        perform trunkline._refuse('queue', 'a name of 1 to 80 printable characters',
                                  to_json(left(queue, 100))::text);
    elsif storage not in ('shared', 'unlogged', 'dedicated') then
        perform trunkline._refuse(
            'storage', 'shared, unlogged or dedicated', to_json(storage)::text);
    end if;

    if not exists (select from trunkline.queue t where t.name = create_queue.queue collate "C") then
        perform trunkline._require_owner(caller);
        insert into trunkline.queue as t (name, store) values (queue, 0)
        on conflict (name) do nothing
        returning t.id into created;
    end if;

    if created is not null then
        execute format(
            'create sequence trunkline.ids_%1$s; create sequence trunkline.wakeup_%1$s', created);
        perform trunkline._close(('trunkline.ids_' || created)::regclass),
                trunkline._close(('trunkline.wakeup_' || created)::regclass);
        update trunkline.queue t
        set ids = ('trunkline.ids_' || created)::regclass,
            wakeup = ('trunkline.wakeup_' || created)::regclass,
            store = trunkline._choose_store(coalesce(storage, 'shared'))
        where t.id = created;
        insert into trunkline.canary select created, 0, true where storage = 'unlogged';
    end if;

    existing := trunkline._storage((trunkline._queue(queue, 'any', caller, keeping => false)).store);
    if storage <> existing then
        perform trunkline._refuse(
            'storage', existing || ', as when the queue was created', storage);
    end if;
    perform trunkline.configure_queue(
        queue, lease, max_attempts, backoff, max_backoff, dead_letter_queue, dead_letters_block_key,
        dedupe_window, max_leased, rate_limit, rate_period, archive, retention, caller);
    return created is not null;
end $$;

-- Returns every queue with its options, by name, or only the one that is named.
create or replace function trunkline.list_queues(
    queue text default null, caller trunkline.caller default trunkline._caller()
) returns table (
    name text, lease interval, max_attempts integer, backoff interval, max_backoff interval,
    dead_letter_queue text, dead_letters_block_key boolean, dedupe_window interval,
    max_leased integer, rate_limit integer, rate_period interval, archive boolean,
    retention interval, storage text, paused boolean, created_at timestamptz
) language plpgsql stable security definer as $$
begin
    return query
    select q.name collate "default", q.lease, q.max_attempts, q.backoff, q.max_backoff,
           (select t.name collate "default" from trunkline.queue t
            where t.id = q.dead_letter_queue_id),
           q.dead_letters_block_key, q.dedupe_window, q.max_leased, q.rate_limit, q.rate_period,
           q.archive, q.retention, trunkline._storage(q.store), q.paused, q.created_at
    from (select * from trunkline.queue a
          where list_queues.queue is null and trunkline._may(a, 'any', caller)
          union all
          select * from trunkline._queue(list_queues.queue, 'any', caller, keeping => false)
          where list_queues.queue is not null) q
    order by q.name collate "C";
end $$;

-- Returns whether the queue was in the other state.
create or replace function trunkline._set_paused(q trunkline.queue, pausing boolean)
returns boolean language plpgsql as $$
begin
    update trunkline.queue t set paused = pausing where t.id = q.id and t.paused <> pausing;
    return found and trunkline._wake(q) is not null;
end $$;

-- Stops deliveries. Sending and settling go on. Returns false if it was already paused.
create or replace function trunkline.pause(
    queue text, caller trunkline.caller default trunkline._caller()
) returns boolean language sql security definer as $$
    select trunkline._set_paused(trunkline._queue(queue, 'manage', caller), true)
$$;

-- Starts deliveries again. Returns false if it was not paused.
create or replace function trunkline.resume(
    queue text, caller trunkline.caller default trunkline._caller()
) returns boolean language sql security definer as $$
    select trunkline._set_paused(trunkline._queue(queue, 'manage', caller), false)
$$;
