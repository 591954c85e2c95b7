-- The PGMQ facade: PGMQ 1.13's names and shapes, translated to the engine.
--
-- Its public functions have PGMQ's exact signatures, and run as their caller. Each that needs the
-- engine's internals calls a helper that runs as the owner, with proof of who is calling.

if not exists (select from pg_proc p join pg_namespace n on n.oid = p.pronamespace
               where n.nspname = 'pgmq' and p.proname = '_trunkline_queue') then
    if exists (select from pg_class c join pg_namespace n on n.oid = c.relnamespace
               where n.nspname = 'pgmq') then
        raise exception using errcode = 'TL006', message =
            'This database has a real PGMQ. Move its queues with `trunkline import-pgmq`, '
            'which installs the facade in its place.';
    end if;
    if to_regnamespace('pgmq') is null then
        create schema pgmq;
    end if;

    -- The engine's queues that were created through the facade, and so have views.
    create table pgmq._registry (
        queue_id integer primary key references trunkline.queue on delete cascade,
        view_suffix text not null unique,
        is_partitioned boolean not null,
        throttle_interval_ms integer
    );

    create type pgmq.message_record as (
        msg_id bigint, read_ct integer, enqueued_at timestamptz, last_read_at timestamptz,
        vt timestamptz, message jsonb, headers jsonb
    );
    create type pgmq.queue_record as (
        queue_name varchar, is_partitioned boolean, is_unlogged boolean, created_at timestamptz
    );
    create type pgmq.metrics_result as (
        queue_name text, queue_length bigint, newest_msg_age_sec integer,
        oldest_msg_age_sec integer, total_messages bigint, scrape_time timestamptz,
        queue_visible_length bigint, default_partition_length bigint
    );
end if;

create or replace view pgmq.meta with (security_barrier) as
select q.name::varchar collate "default" as queue_name, r.is_partitioned,
       q.store = 1 as is_unlogged,
       q.created_at
from pgmq._registry r join trunkline.queue q on q.id = r.queue_id
where trunkline._reader_may(q, 'any');
grant select on pgmq.meta to public;

-- Raises the error that PGMQ's missing table would.
create or replace function pgmq._missing(queue_name text) returns trunkline.queue
language plpgsql stable as $$
begin
    raise undefined_table using
        message = format('relation "pgmq.q_%s" does not exist', pgmq._view_suffix(queue_name)),
        hint = 'Create the queue with pgmq.create(). Its name is case-sensitive.';
end $$;

create or replace function pgmq._trunkline_queue(queue_name text, need text, caller trunkline.caller)
returns trunkline.queue language sql stable as $$
    select coalesce(trunkline._queue(queue_name, need, caller, missing_ok => true),
                    pgmq._missing(queue_name))
$$;

-- Returns a count or a number of seconds, or raises TL002.
create or replace function pgmq._natural(argument text, given integer) returns integer
language sql as $$
    select case when given >= 0 then given
                else trunkline._refuse(argument, 'zero or more', given::text)::text::integer end
$$;

-- Returns a value, or raises as the column that PGMQ keeps it in would.
create or replace function pgmq._not_null(column_name text, given anyelement) returns anyelement
language plpgsql immutable as $$
begin
    if given is null then
        raise not_null_violation using message = format('%s cannot be NULL', column_name);
    end if;
    return given;
end $$;

-- Returns the time that many seconds from now.
create or replace function pgmq._after(argument text, seconds integer) returns timestamptz
language sql as $$
    select clock_timestamp() + pgmq._natural(argument, seconds) * interval '1 second'
$$;

-- Returns the key for a message's group. PGMQ takes all messages without one for a single group.
create or replace function pgmq._group_key(headers jsonb) returns text
language sql immutable as $$
    select case when octet_length(headers ->> 'x-pgmq-group') not between 1 and 1024
                then encode(
                    sha256(decode(replace(headers ->> 'x-pgmq-group', e'\\', e'\\\\'), 'escape')), 'hex')
                else coalesce(headers ->> 'x-pgmq-group', '_default_fifo_group') end
$$;

-- Returns a message in PGMQ's shape.
create or replace function pgmq._record(e trunkline.entry) returns pgmq.message_record
language sql stable as $$
    select row(e.id, e.attempt, e.sent_at, trunkline._received_at(e.receipt), e.available_at,
               trunkline._body_jsonb(e.body, e.body_jsonb), e.headers)::pgmq.message_record
$$;
