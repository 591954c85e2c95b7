-- Schedules. Upkeep sends a tick's message and moves the schedule past that tick in one
-- transaction, under the lock on the schedule's row. So no tick is sent twice.

-- Returns the headers of a tick's message.
create or replace function trunkline._tick_headers(headers jsonb, name text, tick timestamptz)
returns jsonb language sql stable as $$
    select coalesce(headers, '{}') || jsonb_build_object('schedule', jsonb_build_object(
        'name', name, 'tick', to_char(tick at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')))
$$;

-- Creates a schedule, or replaces the one with this name. Returns whether it created one. Writes
-- and locks nothing if nothing changes. A new expression or zone takes over from now, or from the
-- first tick that is still unsent, and never at or before a tick that was sent.
create or replace function trunkline.schedule(
    name text,
    queue text,
    cron text,
    body anycompatible,
    time_zone text default 'UTC',
    missed text default 'latest',
    headers jsonb default null,
    key text default null,
    priority integer default 0,
    ttl interval default null,
    caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
#variable_conflict use_variable
declare
    q trunkline.queue := trunkline._queue(queue, 'manage', caller);
    document json := trunkline._json(body);
    c trunkline.cron := trunkline._cron(cron, trunkline._time_zone(time_zone));
    at timestamptz := clock_timestamp();
    first_tick timestamptz := trunkline._next_tick(c, at);
    created boolean;
begin
    if name is null or name !~ e'^[^\\x01-\\x1f\\x7f-\\x9f]{1,200}$' then
        perform trunkline._refuse(
            'name', '1 to 200 printable characters', to_json(left(name, 100))::text);
    elsif missed is null or missed not in ('latest', 'all', 'none') then
        perform trunkline._refuse(
            'missed', 'latest, all or none', to_json(left(missed, 100))::text);
    end if;
    perform trunkline._check_message(document, headers, key, null),
            trunkline._check_message('0', trunkline._tick_headers(headers, name, at), null, null),
            trunkline._timing(trunkline._send_options(priority => priority, ttl => ttl));
    ttl := case when ttl is not null then trunkline._duration('ttl', ttl) end;

    if exists (
        select from trunkline.schedule s
        where s.name = name collate "C"
          and (s.queue_id, s.cron, s.time_zone, s.missed, s.body::text, s.headers, s.key,
               s.priority, s.ttl)
              is not distinct from
              (q.id, cron, c.time_zone, missed, document::text, headers, key, priority, ttl)
    ) then
        return false;
    end if;

    insert into trunkline.schedule as s (
        name, queue_id, cron, time_zone, missed, body, headers, key, priority, ttl, next_tick)
    values (name, q.id, cron, c.time_zone, missed, document, headers, key, priority, ttl,
            first_tick)
    on conflict on constraint schedule_pkey do update
    set queue_id = q.id, cron = cron, time_zone = c.time_zone, missed = missed, body = document,
        headers = headers, key = key, priority = priority, ttl = ttl, not_before = null,
        error = null,
        next_tick = case
            when (s.cron, s.time_zone) = (cron, c.time_zone) then s.next_tick
            else trunkline._next_tick(
                c, greatest(s.last_tick, least(at, s.next_tick - interval '1 microsecond'))) end
    returning s.xmax = 0 into created;
    return created;
end $$;

-- Removes a schedule. The messages that it has sent stay. Returns false if there was none.
create or replace function trunkline.unschedule(
    name text, caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
begin
    if name is null then
        perform trunkline._refuse('name', 'a name', null);
    end if;
    perform trunkline._require_owner(caller);
    delete from trunkline.schedule s where s.name = unschedule.name collate "C";
    return found;
end $$;

-- Returns all schedules, or those of one queue, by name.
create or replace function trunkline.list_schedules(
    queue text default null, caller trunkline.caller default trunkline._caller()
) returns table (
    name text, queue_name text, cron text, time_zone text, missed text, next_tick timestamptz,
    last_tick timestamptz, error text, body json, headers jsonb, key text, priority smallint,
    ttl interval, created_at timestamptz
) language plpgsql stable security definer as $$
declare
    wanted integer := case when queue is not null
                           then (trunkline._queue(queue, 'monitor', caller)).id end;
begin
    return query
    select s.name collate "default", q.name collate "default", s.cron, s.time_zone, s.missed,
           s.next_tick, s.last_tick, s.error,
           case when trunkline._may(q, 'consume', caller) then s.body end,
           case when trunkline._may(q, 'consume', caller) then s.headers end,
           s.key, s.priority, s.ttl, s.created_at
    from trunkline.schedule s join trunkline.queue q on q.id = s.queue_id
    where (wanted is null or s.queue_id = wanted) and trunkline._may(q, 'monitor', caller)
    order by s.name;
end $$;

-- Sends up to `most` messages for a locked schedule that is due at `at`, and moves it on. Returns
-- how many, and whether it is still behind.
create or replace function trunkline._run_schedule(
    s trunkline.schedule, at timestamptz, most integer, out sent integer, out behind boolean
) language plpgsql as $$
declare
    c trunkline.cron := trunkline._cron(s.cron, s.time_zone);
    q trunkline.queue := (select t from trunkline.queue t where t.id = s.queue_id);
    tick timestamptz := s.next_tick;
begin
    sent := 0;
    if s.missed <> 'all' then
        tick := trunkline._last_tick(c, tick, at);
    end if;
    while tick <= at and sent < most loop
        -- Upkeep that runs once a minute, as from pg_cron, must still count as on time.
        if s.missed <> 'none' or tick >= at - interval '2 minutes' then
            perform trunkline._send(array[q], array[s.body], null, trunkline._send_options(
                trunkline._tick_headers(s.headers, s.name, tick), priority => s.priority,
                ttl => s.ttl, keys => trunkline._if_given(s.key)));
            s.last_tick := tick;
            sent := sent + 1;
        end if;
        tick := trunkline._next_tick(c, tick);
    end loop;
    behind := tick <= at;
    update trunkline.schedule t
    set next_tick = tick, last_tick = s.last_tick, not_before = case when behind then at end,
        error = null
    where t.name = s.name;
end $$;

-- Runs the schedules that are due, up to `batch` schedules or messages and within the budget of
-- bytes. Returns how many messages it sent, and whether more may be due. Skips a schedule that another
-- transaction is changing. One that fails keeps its ticks, records why, and is tried again later.
create or replace function trunkline._run_schedules(batch integer, out done bigint, out more boolean)
language plpgsql set lock_timeout = '50ms' as $$
declare
    at timestamptz := clock_timestamp();
    s trunkline.schedule;
    sent integer;
    behind boolean;
    size bigint;
    bytes_left bigint := trunkline._byte_budget();
begin
    done := 0;
    more := false;
    for s in
        select * from trunkline.schedule t where greatest(t.next_tick, t.not_before) <= at
        order by greatest(t.next_tick, t.not_before) limit batch for update skip locked
    loop
        size := trunkline._size(s.body, null, s.headers);
        begin
            select * into sent, behind
            from trunkline._run_schedule(s, at, least(batch, 1000, 1 + bytes_left / size)::integer);
        exception when others then
            sent := 0;
            behind := false;
            raise warning 'schedule % failed: %', to_json(s.name), sqlerrm;
            update trunkline.schedule t set error = sqlerrm, not_before = at + interval '10 seconds'
            where t.name = s.name;
        end;
        done := done + sent;
        batch := batch - greatest(sent, 1);
        bytes_left := bytes_left - sent * size;
        more := more or behind or batch = 0 or bytes_left <= 0;
        exit when batch = 0 or bytes_left <= 0;
    end loop;
end $$;
