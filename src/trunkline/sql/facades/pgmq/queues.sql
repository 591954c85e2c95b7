-- Creating, listing, measuring and removing queues.

create or replace function pgmq.format_table_name(queue_name text, prefix text) returns text
language plpgsql as $$
begin
    if queue_name ~ '[$;'']|--' then
        raise exception 'queue name contains invalid characters: $, ;, -- or a quote';
    end if;
    return lower(prefix || '_' || queue_name);
end $$;

-- Returns what follows q_ and a_ in the names of a queue's views, or raises.
create or replace function pgmq._view_suffix(queue_name text) returns text
language plpgsql as $$
begin
    if queue_name is null then
        raise null_value_not_allowed using message = 'queue_name cannot be NULL';
    end if;
    return substr(pgmq.format_table_name(queue_name, 'q')::name, 3);
end $$;

create or replace function pgmq.validate_queue_name(queue_name text) returns void
language plpgsql as $$
begin
    if length(queue_name) > 47 then
        raise exception 'queue name is too long, maximum length is 47 characters';
    end if;
end $$;

-- Takes a lock on a queue's name until the transaction ends.
create or replace function pgmq.acquire_queue_lock(queue_name text) returns void
language plpgsql as $$ begin
    perform pg_advisory_xact_lock(hashtextextended('trunkline.pgmq ' || lower(queue_name), 0));
end $$;

-- Creates a queue with its views, unless it has them. An engine queue of that name is taken as it
-- is. A new one has no limit on attempts.
create or replace function pgmq._create(
    queue_name text, storage text, partitioned boolean, caller trunkline.caller
) returns void language plpgsql security definer as $$
declare
    suffix text := pgmq._view_suffix(queue_name);
    holder text;
    created trunkline.queue;
begin
    perform pgmq.validate_queue_name(queue_name), pgmq.acquire_queue_lock(queue_name);
    select q.name into holder from pgmq._registry r, trunkline.queue q
    where r.view_suffix = suffix and q.id = r.queue_id;
    if holder = queue_name then
        perform trunkline._queue(queue_name, 'any', caller, keeping => false);
        return;
    end if;
    perform trunkline._require_owner(caller);
    if holder is not null then
        raise duplicate_table using message = format(
            'queue %s would share its tables with queue %s', to_json(queue_name), to_json(holder));
    elsif not exists (select from trunkline.queue q where q.name = queue_name collate "C") then
        perform trunkline.create_queue(
            queue_name, max_attempts => null, storage => storage, caller => caller);
    end if;
    created := trunkline._queue(queue_name, 'manage', caller);
    insert into pgmq._registry values (created.id, suffix, partitioned);
    perform pgmq._create_views(created, suffix);
    -- The views and their triggers check the queue's own rights.
    execute format('grant select, insert, update, delete on pgmq.%I, pgmq.%I to public',
                   'q_' || suffix, 'a_' || suffix);
end $$;

create or replace function pgmq.create(queue_name text) returns void
language plpgsql as $$ begin
    perform pgmq._create(queue_name, 'shared', false, trunkline._caller());
end $$;

create or replace function pgmq.create_non_partitioned(queue_name text) returns void
language plpgsql as $$ begin
    perform pgmq._create(queue_name, 'shared', false, trunkline._caller());
end $$;

create or replace function pgmq.create_unlogged(queue_name text) returns void
language plpgsql as $$ begin
    perform pgmq._create(queue_name, 'unlogged', false, trunkline._caller());
end $$;

-- Gives the archive a retention if that is a time. A number of messages is no retention here.
create or replace function pgmq._retain(queue_name text, retention_interval text) returns void
language plpgsql as $$
begin
    if retention_interval !~ e'^\\s*\\d+\\s*$' then
        perform trunkline.configure_queue(queue_name, retention => retention_interval::interval);
    end if;
end $$;

-- The engine's cost is flat without partitions for live messages, and its archive always has them.
create or replace function pgmq.create_partitioned(
    queue_name text, partition_interval text default '10000',
    retention_interval text default '100000', premake integer default 4
) returns void language plpgsql as $$
begin
    if premake < 1 then
        raise exception 'premake must be at least 1, got %', premake;
    end if;
    perform pgmq._create(queue_name, 'shared', true, trunkline._caller());
    perform pgmq._retain(m.queue_name, retention_interval)
    from pgmq.meta m where m.queue_name = create_partitioned.queue_name and m.is_partitioned;
end $$;

create or replace function pgmq.convert_archive_partitioned(
    table_name text, partition_interval text default '10000',
    retention_interval text default '100000', leading_partition integer default 10
) returns void language plpgsql as $$ begin
    perform pgmq._retain(table_name, retention_interval) from pgmq.meta m
    where m.queue_name = table_name;
end $$;

create or replace function pgmq.detach_archive(queue_name text) returns void
language plpgsql as $$
begin
    perform pgmq.format_table_name(queue_name, 'a');
    raise warning 'detach_archive(queue_name) is deprecated, and does nothing';
end $$;

create or replace function pgmq.drop_queue(queue_name text) returns boolean
language plpgsql as $$
begin
    perform pgmq.format_table_name(queue_name, 'q'), pgmq.acquire_queue_lock(queue_name);
    if exists (select from pgmq.meta m where m.queue_name = drop_queue.queue_name) then
        return trunkline.drop_queue(queue_name);
    end if;
    raise notice 'pgmq queue `%` does not exist', queue_name;
    return false;
end $$;

create or replace function pgmq.drop_queue(queue_name text, partitioned boolean) returns boolean
language plpgsql as $$
begin
    raise warning 'drop_queue(queue_name, partitioned) is deprecated. Call drop_queue(queue_name)';
    perform pgmq.drop_queue(queue_name);
    return true;
end $$;

create or replace function pgmq.purge_queue(queue_name text) returns bigint
language plpgsql as $$
begin
    return trunkline.purge(queue_name);
exception when sqlstate 'TL001' or sqlstate 'TL002' then
    perform pgmq._missing(queue_name);
end $$;

create or replace function pgmq.list_queues() returns setof pgmq.queue_record
language plpgsql as $$
begin
    return query select * from pgmq.meta m order by m.created_at, m.queue_name;
end $$;

create or replace function pgmq._metrics(queue_name text, caller trunkline.caller)
returns pgmq.metrics_result language plpgsql security definer as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'monitor', caller);
    s record := trunkline._summary(q);
begin
    return row(
        queue_name, s.live,
        date_part('epoch', now() - least(s.newest, case when s.live > 0 then now() end))::integer,
        date_part('epoch', now() - least(s.oldest, case when s.live > 0 then now() end))::integer,
        s.last_id, now(), s.visible,
        (select 0::bigint from pgmq._registry r where r.queue_id = q.id and r.is_partitioned));
end $$;

-- Past 10,000 messages the lengths are the engine's estimates.
create or replace function pgmq.metrics(queue_name text) returns pgmq.metrics_result
language plpgsql as $$ begin return pgmq._metrics(queue_name, trunkline._caller()); end $$;

create or replace function pgmq._metrics_all(caller trunkline.caller)
returns setof pgmq.metrics_result language plpgsql security definer as $$
begin
    return query select m.* from (
        select q.name from pgmq._registry r join trunkline.queue q on q.id = r.queue_id
        where trunkline._may(q, 'monitor', caller)
        order by q.created_at, q.name collate "default" offset 0) l,
        pgmq._metrics(l.name, caller) m;
end $$;

create or replace function pgmq.metrics_all() returns setof pgmq.metrics_result
language plpgsql as $$ begin return query select * from pgmq._metrics_all(trunkline._caller()); end $$;
