-- Installs Trunkline, schema version 1, or upgrades to it. Run it as the owner of the database.
-- It is one statement, so it is atomic, and it may be run again or by several at once.
do $install$
declare
    installed integer;
    inherited oid[];  -- the functions of the last installation,
    stale oid[];      -- and those of them that this one has not loaded
    grants jsonb;
    acting text := current_setting('role');
    settings jsonb := (select jsonb_object_agg(s, current_setting(s))
                       from unnest(array['check_function_bodies', 'lock_timeout', 'search_path']) s);
    give_up_at timestamptz;
    propagation text := current_setting('citus.enable_ddl_propagation', true);
begin
if current_setting('server_version_num')::integer < 140000 then
    raise exception using errcode = 'TL006', message = 'Trunkline needs PostgreSQL 14 or later';
end if;
perform pg_advisory_xact_lock(hashtextextended('trunkline.install', 0));
-- The functions call each other, in no order.
perform set_config('check_function_bodies', 'off', true),
        set_config('search_path', 'pg_catalog, pg_temp', true);
-- Citus would copy every object to its other nodes, which need only the changes to their tables.
perform set_config('citus.enable_ddl_propagation', 'off', true) where propagation is not null;

if not exists (select from pg_tables t
               where t.schemaname = 'trunkline' and t.tablename = 'installation') then
-- Today's tables and their invariants. docs/design.md says how they work together.

create schema if not exists trunkline;

create table trunkline.installation (
    schema_version integer primary key
);

-- Senders and receivers only read this row, so it is never a point of contention.
create table trunkline.queue (
    id integer generated always as identity primary key,
    name text collate "C" not null unique,
    created_at timestamptz not null default now(),
    store smallint not null,  -- the partition of trunkline.message that holds its messages
    ids regclass,             -- the sequence of its message ids
    bell regclass,            -- a sequence that holds the time until which a consumer waits
    lease interval not null default '30 seconds',
    max_attempts integer default 10,
    backoff interval not null default '1 second',
    max_backoff interval not null default '1 hour',
    dead_letter_queue_id integer references trunkline.queue on delete set null,
    dead_letters_block_key boolean not null default false,
    dedupe_window interval not null default '0',
    max_leased integer,
    rate_limit integer,
    rate_period interval not null default '1 second',
    archive boolean not null default false,
    retention interval,
    paused boolean not null default false,
    channel text,             -- for a facade: a channel that every send notifies
    grouped boolean not null default false  -- for a facade: whether it gives every message a key
);

create index queue_dead_letter_queue on trunkline.queue (dead_letter_queue_id)
    where dead_letter_queue_id is not null;

-- A live message is in exactly one of three places.
--
--   express  track 0. Sent with no delay, key, dedupe key, priority or ttl. The primary key is its
--            only index entry, and its first lease is a HOT update. Any later change moves it to
--            a timed lane, and nothing moves back.
--   timed    track 1, with a lane: for each priority, one lane for fresh messages and one for
--            those that wait or come back. It is available from `due`, which under a lease equals
--            `leased_until`.
--   parked   track 1, with no lane. It waits behind an earlier message of its key.
--
-- A row with a negative queue_id is no message: see _add_witness.
--
-- A writer takes its transaction id before it draws an id or reads the clock for `due`, and never
-- writes a `due` earlier than that reading. The floor depends on both.
create table trunkline.message (
    id bigint not null,
    queue_id integer not null,
    store smallint not null,
    track smallint not null,
    leased_until timestamptz,  -- set from a delivery until it is settled, even once it has lapsed
    receipt bigint,            -- the time of the last delivery in microseconds; it only grows
    first_receipt bigint,      -- that of the first delivery, once there has been a second
    due timestamptz,
    expires_at timestamptz,
    lane smallint,
    slot smallint,             -- its place, from 1, among the messages that hold its key
    key text collate "C",
    sent_at timestamptz not null,
    attempt integer not null default 0,
    priority smallint not null,
    excused boolean,           -- whether a lapse of this lease gives its attempt back
    consumer text,
    dedupe text collate "C",
    errors jsonb,
    headers jsonb,
    body json,
    body_jsonb jsonb,          -- in place of `body` when it came as jsonb and will leave as jsonb
    primary key (queue_id, track, store, id)
) partition by list (store);

-- These are partial, so that an express message pays for none and no lookup by id can choose one.
create index message_timed on trunkline.message (lane, queue_id, due, id)
    where lane is not null;
create index message_key on trunkline.message (queue_id, key, id)
    where key is not null;
create index message_expiry on trunkline.message (expires_at)
    where expires_at is not null;

-- Where claims start, so that they never walk over dead index entries. Rows are appended and read
-- newest first. Each is true by itself, and all may be deleted at any time. See floor.sql.
create table trunkline.floor (
    queue_id integer not null,
    serial bigint generated always as identity,
    server_start timestamptz not null,
    marked_id bigint not null,          -- the next id when the row was written
    marked_at timestamptz not null,     -- the clock when the row was written
    reached bigint not null,            -- how far claims had come on the express lane
    express_from bigint not null,
    timed_from timestamptz not null,    -- no timed lane starts later than this
    lanes_from timestamptz[],           -- each timed lane's start; null if all were drained
    handovers_from timestamptz not null,
    next_lapse timestamptz not null,    -- the first lease watch that may still cover a message
    next_sweep timestamptz not null,
    open_xids xid8[],                   -- transactions that may yet uncover entries below,
    open_ids bigint[],                  -- each with the lowest express id
    open_dues timestamptz[],            -- and the earliest due time that it can uncover
    held_from bigint,                   -- the lowest express id that one of them has locked
    primary key (queue_id, serial)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false, toast_tuple_target = 8160);  -- Every claim would decompress it.

-- Express leases that the floor has passed: those from first_id to last_id that lapse at `due`.
create table trunkline.lease_watch (
    queue_id integer not null,
    due timestamptz not null,
    serial bigint generated always as identity,
    first_id bigint not null,
    last_id bigint not null,
    primary key (queue_id, due, serial)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);

-- Where peek and stats start outside the express lane. See lookout.sql. The row with writer 0 is a
-- cache. Each other row stands for dead letters that its writer revived, and has only `from_id`.
create table trunkline.lookout (
    queue_id integer not null,
    writer xid8 not null,
    from_id bigint not null,
    server_start timestamptz,  -- as in trunkline.floor, and so are the next two
    open_xids xid8[],
    open_ids bigint[],
    stragglers bigint[],       -- the messages below from_id
    primary key (queue_id, writer)
) with (fillfactor = 50, vacuum_truncate = false);

-- Who holds each key, and where its messages start. See turns.sql. The row that counts has the
-- highest serial. One that has moved from serial 0 leaves an empty row there, so that a receiver
-- whose snapshot shows neither still meets a conflict. A negative serial is a revival, and has only
-- `from_id`.
create table trunkline.turn (
    queue_id integer not null,
    serial bigint not null,
    since timestamptz,         -- when it was inserted or moved; null for the empty row
    first_id bigint,           -- the key's messages that have a slot
    last_id bigint,            -- are all between these two
    from_id bigint,            -- the key's floor
    server_start timestamptz,  -- as in trunkline.floor, and so are the next two
    open_xids xid8[],
    open_ids bigint[],
    key text collate "C" not null,
    primary key (queue_id, key, serial)
) with (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);

create index turn_since on trunkline.turn (since) where since is not null;

-- Keys whose turn may have passed to a parked message. See keys.sql.
create table trunkline.handover (
    queue_id integer not null,
    due timestamptz not null,
    serial bigint generated always as identity,
    keys text[] not null,
    writer xid8 not null default pg_current_xact_id(),
    primary key (queue_id, due, serial)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);

-- One row for each claim on a queue that has a limit, kept for the rate period. See limits.sql.
create table trunkline.admission (
    queue_id integer not null,
    at timestamptz not null,
    total_before bigint not null,
    total_after bigint not null,
    leased_ids bigint[],  -- on the newest row: the messages that may still be leased
    primary key (queue_id, at)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);

-- One row for each time that a dedupe key was taken. The highest serial counts. See dedupe.sql.
create table trunkline.dedupe (
    queue_id integer not null,
    live boolean not null default true,
    serial bigint not null,
    id bigint not null,
    until timestamptz,  -- null while the message is live and cannot expire
    key text collate "C" not null,
    constraint dedupe_pkey primary key (queue_id, key, serial)
) with (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

create index dedupe_until on trunkline.dedupe (until) where until is not null;

create table trunkline.dead_letter (
    queue_id integer not null,
    id bigint not null,
    sent_at timestamptz not null,
    died_at timestamptz not null,
    receipt bigint,
    leased_until timestamptz,  -- set if it died unsettled, so that a late ack still counts
    attempt integer not null,
    priority smallint not null,
    reason text not null check (reason in ('exhausted', 'rejected', 'expired')),
    key text collate "C",
    errors jsonb not null,
    headers jsonb,
    body json not null,
    report_from timestamptz default '-infinity',  -- null once it is reported. See reports.sql.
    primary key (queue_id, id)
);

create index dead_letter_key on trunkline.dead_letter (queue_id, key, id) where key is not null;
create index dead_letter_report on trunkline.dead_letter (queue_id, report_from, id)
    where report_from is not null;

-- A period is one partition of the archive: what the queues with one retention archived from
-- opened_at until the next period for that retention opened. The newest has no end, so
-- archiving never depends on upkeep.
create table trunkline.archive_period (
    opened_at timestamptz primary key,
    retention interval,
    partition regclass not null
);

create table trunkline.archive (
    id bigint not null,
    period timestamptz not null,
    sent_at timestamptz not null,
    archived_at timestamptz not null,
    receipt bigint,
    available_at timestamptz,
    queue_id integer not null,
    attempt integer not null,
    priority smallint not null,
    key text collate "C",
    errors jsonb,
    headers jsonb,
    body json,
    body_jsonb jsonb,
    primary key (queue_id, id, period)
) partition by list (period);

create index archive_time on trunkline.archive (queue_id, archived_at)
    where archived_at > '-infinity';  -- always true, but only a query on time can tell

-- `prefix` is the pattern's words before its first wildcard, and `words` all that are not wildcards.
create table trunkline.binding (
    prefix text collate "C" not null,
    pattern text collate "C" not null,
    queue_id integer not null references trunkline.queue on delete cascade,
    words text[] not null,
    regex text,  -- null if the pattern has no wildcard
    created_at timestamptz not null default now(),
    constraint binding_pkey primary key (queue_id, pattern)
);

create index binding_prefix on trunkline.binding (prefix);

-- Every tick before next_tick has been sent or passed over. It moves in the transaction that sends.
create table trunkline.schedule (
    name text collate "C" not null,
    queue_id integer not null references trunkline.queue on delete cascade,
    cron text not null,
    time_zone text not null,
    missed text not null check (missed in ('latest', 'all', 'none')),
    body json not null,
    headers jsonb,
    key text,
    priority smallint not null,
    ttl interval,
    next_tick timestamptz not null,
    last_tick timestamptz,   -- the last one that was sent
    not_before timestamptz,  -- puts it behind the others while it fails or catches up
    error text,              -- why the last try failed
    created_at timestamptz not null default now(),
    constraint schedule_pkey primary key (name)
);

create index schedule_due on trunkline.schedule (greatest(next_tick, not_before));
create index schedule_queue on trunkline.schedule (queue_id);

-- A queue's latest counts, as upkeep took them. The rates are since the reading before.
create table trunkline.reading (
    queue_id integer primary key references trunkline.queue on delete cascade,
    at timestamptz not null,
    ready bigint not null,
    delayed bigint not null,
    leased bigint not null,
    blocked bigint not null,
    dead bigint not null,
    oldest_age interval,
    sent bigint not null,
    estimated boolean not null,
    send_rate float8,
    finish_rate float8,
    received_at timestamptz,  -- roughly when a consumer last asked for messages
    snapshot_age interval     -- of the oldest on the primary, which a standby cannot see
) with (fillfactor = 50, vacuum_truncate = false);

-- Past readings: for each queue and length of step, a ring of slots that are written over in turn.
create table trunkline.sample (
    queue_id integer not null references trunkline.queue on delete cascade,
    step smallint not null,  -- in seconds
    slot smallint not null,
    at timestamptz not null,
    ready bigint not null,
    delayed bigint not null,
    leased bigint not null,
    blocked bigint not null,
    dead bigint not null,
    oldest_age interval,
    sent bigint not null,
    next_xid xid8 not null,  -- dates a snapshot whose session is hidden or that has none
    estimated boolean not null,
    primary key (queue_id, step, slot)
) with (fillfactor = 85, vacuum_truncate = false);

-- What each worker last said of itself, for each of its queues.
create table trunkline.worker (
    queue_id integer not null references trunkline.queue on delete cascade,
    name text collate "C" not null,
    concurrency integer not null,
    started_at timestamptz not null,
    seen_at timestamptz not null,
    constraint worker_pkey primary key (queue_id, name)
) with (fillfactor = 50, vacuum_truncate = false);

-- A parsed cron expression. Each array is sorted.
create type trunkline.cron as (
    expression text,
    time_zone text,
    minutes integer[],
    hours integer[],
    days integer[],
    months integer[],
    weekdays integer[],  -- Sunday is 0, 7 or both
    either_day boolean,  -- a date may match `days` or `weekdays`, and need not match both
    fixed_time boolean   -- neither the minute nor the hour starts with *
);

create type trunkline.delivery as (
    id bigint,
    receipt bigint,
    attempt integer,
    body json,
    headers jsonb,
    key text,
    priority smallint,
    sent_at timestamptz,
    leased_until timestamptz,
    lapses integer
);

    insert into trunkline.installation values (1);
end if;

-- Everything belongs to whoever installed first, since the functions run as their owner.
perform set_config('role', t.tableowner, true) from pg_tables t
where t.schemaname = 'trunkline' and t.tablename = 'installation' and t.tableowner <> current_user;

select i.schema_version into installed from trunkline.installation i;
if installed is null then
    raise exception using errcode = 'TL006', message =
        'The database has Trunkline''s tables without their rows, as after a schema-only restore. '
        'Restore the data, or drop the schema trunkline and install again.';
elsif installed not between 1 and 1 then
    raise exception using errcode = 'TL006', message = format(
        'The database has Trunkline schema version %s, and this package knows none but 1 to '
        '1. Upgrade the package.', installed);
elsif installed < 1 and current_setting('transaction_isolation') <> 'read committed' then
    -- An older snapshot would miss the rows that were written while it waited for its locks.
    raise exception using errcode = 'TL006', message =
        'An upgrade of Trunkline''s tables needs a READ COMMITTED transaction.';
end if;

-- Sets lock_timeout on the Citus nodes, until the commit, if this installation is distributed.
create function trunkline._install_nodes_wait(timeout text) returns void
language plpgsql as $$
declare
    here text := current_setting('lock_timeout');
    passing text := current_setting('citus.propagate_set_commands', true);
begin
    if to_regclass('trunkline.home') is not null then
        set local citus.propagate_set_commands = 'local';
        execute format('set local lock_timeout = %L', timeout);  -- Citus passes on only its text.
        perform set_config('lock_timeout', here, true),
                set_config('citus.propagate_set_commands', passing, true);
    end if;
end $$;

-- How functions are reloaded. One is replaced in place where PostgreSQL allows that. Otherwise the
-- old one is set aside under another name, and dropped once its grants and dependents have moved.
-- Functions named _install_* exist only while install.sql runs.

-- Users may keep functions of their own in these schemas, so ours are listed.
if to_regclass('trunkline.installed_function') is null then
    create table trunkline.installed_function (signature text collate "C" primary key);
end if;

-- A function that is loaded gets a new row. Its xmin cannot tell it from one that the user made
-- earlier in this transaction, or more than two billion transactions ago.
perform set_config('trunkline.earlier_functions', array(
    select p.ctid from pg_proc p where p.pronamespace = 'trunkline'::regnamespace)::text, true);

create function trunkline._install_functions() returns oid[]
language sql as $$
    select array(
        select p.oid from pg_proc p join pg_namespace n on n.oid = p.pronamespace
        where n.nspname in ('trunkline', 'pgmq', 'mq')
          and p.oid::regprocedure::text in (select f.signature from trunkline.installed_function f))
$$;

-- Renames the stale functions of a schema, or those of one name, so that no call can choose them.
create function trunkline._install_set_aside(stale oid[], schema regnamespace, only_name name)
returns void language plpgsql as $$
declare
    f record;
begin
    for f in
        select p.oid, p.proname from pg_proc p
        where p.oid = any(stale) and p.pronamespace = schema and p.proname !~ '^_old\d+_'
          and p.proname = coalesce(only_name, p.proname)
    loop
        execute format('alter function %s rename to %I',
                       f.oid::regprocedure, format('_old%s_%s', f.oid, f.proname));
    end loop;
end $$;

-- Runs a function's `create or replace`, and returns `stale` without that function.
create function trunkline._install_load(
    stale oid[], schema regnamespace, function_name name, definition text
) returns oid[] language plpgsql as $$
declare
    earlier tid[] := array(select p.ctid from pg_proc p where p.proname = function_name);
    loaded regprocedure;
begin
    begin
        execute definition;
    exception when invalid_function_definition then
        -- Its result has changed, or an argument has a new name or has lost its default.
        perform trunkline._install_set_aside(stale, schema, function_name);
        execute definition;
    end;
    select p.oid into strict loaded from pg_proc p
    where p.proname = function_name and p.pronamespace = schema and p.ctid <> all(earlier);
    insert into trunkline.installed_function values (loaded::text) on conflict do nothing;
    return array_remove(stale, loaded::oid);
end $$;

-- Drops the stale functions. Views and SQL functions that call one are first pointed at its
-- successor. Raises TL006 if that fails, or if anything else depends on one.
create function trunkline._install_drop(stale oid[]) returns void
language plpgsql as $$
declare
    dependent record;
begin
    for dependent in
        select distinct
            coalesce('view ' || v.oid::regclass,
                     pg_describe_object(d.classid, d.objid, d.objsubid)) as name,
            case when v.oid is not null then format(
                     'create or replace view %s %s as %s', v.oid::regclass,
                     'with (' || array_to_string(v.reloptions, ', ') || ')', pg_get_viewdef(v.oid))
                 when d.classid = 'pg_proc'::regclass then pg_get_functiondef(d.objid) end as definition
        from pg_depend d
        left join pg_rewrite r on (r.tableoid, r.oid, r.rulename) = (d.classid, d.objid, '_RETURN')
        left join pg_class v on v.oid = r.ev_class and v.relkind = 'v'
        where d.refclassid = 'pg_proc'::regclass and d.refobjid = any(stale)
    loop
        begin
            if dependent.definition is null then
                raise dependent_objects_still_exist using message = 'it cannot be redefined in place';
            end if;
            execute regexp_replace(
                dependent.definition, format('\m_old(?:%s)_', array_to_string(stale, '|')), '', 'g');
        exception when syntax_error_or_access_rule_violation or dependent_objects_still_exist then
            raise exception using errcode = 'TL006', message = format(
                'This version changes a function that %s depends on, and %s. '
                'Drop it, install, and create it again.', dependent.name, sqlerrm);
        end;
    end loop;
    if stale <> '{}' then
        execute 'drop function ' || array_to_string(stale::regprocedure[], ', ');
        delete from trunkline.installed_function f where f.signature <> all(
            trunkline._install_functions()::regprocedure[]::text[]);
    end if;
end $$;

-- Publishing gives functions and tables their default privileges. These put the user's back.

-- Returns the privileges of Trunkline's functions and tables, as they are now.
create function trunkline._install_grants()
returns table (kind text, id oid, name text, signature text, acl aclitem[]) language sql as $$
    select 'function', p.oid, p.pronamespace || '.' || p.proname, p.oid::regprocedure::text, p.proacl
    from unnest(trunkline._install_functions()) f (id) join pg_proc p on p.oid = f.id
    union all
    select 'table', c.oid, c.oid::text, c.oid::regclass::text, c.relacl from pg_class c
    where c.relkind in ('r', 'p') and c.relowner = quote_ident(current_user)::regrole
      and c.relnamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq'))
$$;

-- Gives each what it had in `earlier`. A new function takes after one that had its name.
create function trunkline._install_restore_grants(earlier jsonb) returns void
language plpgsql as $$
declare
    command text;
begin
    for command in
        with pairs as (
            select distinct on (n.kind, n.id) n.kind, n.signature, n.acl as has, o.acl as had
            from trunkline._install_grants() n join jsonb_to_recordset(earlier)
                o (kind text, id oid, name text, signature text, acl aclitem[]) using (kind, name)
            order by n.kind, n.id, o.id <> n.id, o.signature <> n.signature, o.id
        )
        select format(s.command, p.kind, p.signature,
                      case when a.grantee = 0 then 'public' else a.grantee::regrole::text end,
                      a.privilege_type, case when a.is_grantable then 'with grant option' end)
        from pairs p, lateral (
            values (1, 'revoke %4$s on %1$s %2$s from %3$s', p.has, p.had),
                   (2, 'grant %4$s on %1$s %2$s to %3$s %5$s', p.had, p.has)
        ) s (step, command, these, less), aclexplode(s.these) a
        where p.had <> p.has and a not in (select l from aclexplode(s.less) l)
        order by s.step
    loop
        execute command;
    end loop;
end $$;

-- A restore without privileges closes the views of PGMQ's queues, which check rights themselves.
create function trunkline._install_reopen_views() returns void
language plpgsql as $$
declare
    closed regclass;
begin
    for closed in
        select c.oid from pg_trigger t join pg_class c on c.oid = t.tgrelid
        where c.relkind = 'v' and c.relacl is null
          and t.tgfoid in (select unnest(trunkline._install_functions()))
    loop
        execute format('grant select, insert, update, delete on %s to public', closed);
    end loop;
end $$;

inherited := trunkline._install_functions();
grants := (select jsonb_agg(g) from trunkline._install_grants() g where inherited <> '{}');
stale := inherited;
-- Stopping all traffic, for an upgrade or a move, without deadlocking it. The installer loads this
-- file first, so it must work on the tables of every release.

-- Returns how long one try may hold up the traffic. That is less than deadlock_timeout, so that in
-- a deadlock it is never the application that has to give way.
stale := trunkline._install_load(stale, 'trunkline', '_one_try', $load$
create or replace function trunkline._one_try() returns interval
language sql as $$
    select least(nullif(current_setting('lock_timeout'), '0')::interval, '0.5 s',
                 current_setting('deadlock_timeout')::interval / 2)
$$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_give_up_at', $load$
create or replace function trunkline._give_up_at() returns timestamptz
language sql as $$
    select clock_timestamp()
        + coalesce(nullif(current_setting('lock_timeout'), '0'), '1 minute')::interval
$$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_wait_at_most', $load$
create or replace function trunkline._wait_at_most(wait interval) returns text
language sql as $$
    select set_config('lock_timeout', greatest(1, date_part('epoch', wait) * 1000)::bigint::text, true)
$$; $load$);

-- Returns Trunkline's tables and the owner's views of them, in the order in which a call meets
-- them: a view if it reads one, then the queue's row, then the rest.
stale := trunkline._install_load(stale, 'trunkline', '_relations', $load$
create or replace function trunkline._relations() returns table (name regclass, is_view boolean)
language sql as $$
    with tables as (
        select c.oid from pg_class c
        where c.relkind in ('r', 'p') and not c.relispartition
          and (c.relnamespace = 'trunkline'::regnamespace
               or (c.relnamespace = to_regnamespace('pgmq') and c.relname = '_registry'))
    )
    select c.oid, c.relkind = 'v' from pg_class c
    where pg_get_userbyid(c.relowner) = current_user and c.oid in (
        select t.oid from tables t
        union all
        select r.ev_class from (
            select 'pg_class'::regclass, t.oid from tables t
            union all  -- On Citus, a facade's views read their tables through functions.
            select p.tableoid, p.oid from pg_proc p
            where p.proname = '_require_reader' and p.pronamespace = 'trunkline'::regnamespace
        ) used (catalog, id)
        join pg_depend d on (d.refclassid, d.refobjid) = (used.catalog, used.id)
        join pg_rewrite r on (r.tableoid, r.oid) = (d.classid, d.objid)
    ) and c.relkind <> 'm'
    order by c.relkind <> 'v', c.oid <> 'trunkline.queue'::regclass, c.oid
$$; $load$);

-- Locks all of them until the commit, or raises 55P03 and holds none.
stale := trunkline._install_load(stale, 'trunkline', '_lock_tables', $load$
create or replace function trunkline._lock_tables(give_up_at timestamptz) returns void
language plpgsql as $$
declare
    one_try interval := trunkline._one_try();
    callers_timeout text := current_setting('lock_timeout');
    r record;
    deadline timestamptz;
begin
    loop
        begin
            -- Autovacuum gives way only after deadlock_timeout. No send or receive waits for this.
            perform trunkline._wait_at_most(current_setting('deadlock_timeout')::interval + one_try);
            for r in select * from trunkline._relations() where not is_view loop
                execute format('lock table %s in share update exclusive mode', r.name);
            end loop;

            deadline := clock_timestamp() + one_try;
            for r in select * from trunkline._relations() loop
                perform trunkline._wait_at_most(deadline - clock_timestamp());
                -- LOCK on a view would take its tables too, out of turn.
                execute format(case when r.is_view then 'alter view %s owner to current_user'
                                    else 'lock table %s in access exclusive mode' end, r.name);
            end loop;
            perform set_config('lock_timeout', callers_timeout, true);
            return;
        exception when lock_not_available or deadlock_detected then
            perform trunkline._give_way(give_up_at, true);
        end;
    end loop;
end $$; $load$);

-- Returns the other transactions that have locked one of them. Autovacuum does not count.
stale := trunkline._install_load(stale, 'trunkline', '_table_holders', $load$
create or replace function trunkline._table_holders() returns table (transaction text, holder text)
language sql as $$
    select distinct l.virtualtransaction, coalesce('process ' || l.pid, 'a prepared transaction')
    from pg_locks l join trunkline._relations() r on r.name = l.relation
    where l.database = (select d.oid from pg_database d where d.datname = current_database())
      and l.granted and l.mode <> 'ShareUpdateExclusiveLock'
      and l.pid is distinct from pg_backend_pid()
$$; $load$);

-- After a try that failed, lets the traffic catch up. With `outwait`, also waits for whoever was in
-- the way, such as pg_dump, which holds up nobody. Raises 55P03 once it is time to give up.
stale := trunkline._install_load(stale, 'trunkline', '_give_way', $load$
create or replace function trunkline._give_way(give_up_at timestamptz, outwait boolean)
returns void language plpgsql as $$
declare
    in_the_way text[] := array(select h.transaction from trunkline._table_holders() h);
    holders text;
begin
    loop
        perform pg_sleep_for(least(trunkline._one_try(), give_up_at - clock_timestamp()));
        select string_agg(h.holder, ', ' order by h.holder) into holders
        from trunkline._table_holders() h where h.transaction = any(in_the_way);
        if clock_timestamp() >= give_up_at then
            raise lock_not_available using message = format(
                'Gave up waiting for %s, and changed nothing. Try again, or set a longer lock_timeout.',
                coalesce(holders, 'a lock'));
        end if;
        exit when holders is null or not outwait;
    end loop;
end $$; $load$);

give_up_at := trunkline._give_up_at();
loop
begin
    stale := inherited;
    perform trunkline._lock_tables(give_up_at) where installed < 1;
    -- A shard is locked only when it is altered, and its autovacuum must have time to give way.
    perform trunkline._install_nodes_wait(trunkline._wait_at_most(
        current_setting('deadlock_timeout')::interval + trunkline._one_try()))
    where installed < 1;
    perform trunkline._wait_at_most(trunkline._one_try());
    perform set_config('citus.enable_ddl_propagation', 'on', true),
            set_config('citus.multi_shard_modify_mode', 'sequential', true)
    where to_regclass('trunkline.home') is not null;

    perform set_config('citus.enable_ddl_propagation', 'off', true) where propagation is not null;
    update trunkline.installation set schema_version = 1 where installed < 1;

-- Access control. Public functions run as the schema's owner, so each checks its caller's rights,
-- and the tables are closed to everyone else.
--
-- A role's rights on a queue are kept as privileges on the queue's bell, a sequence that holds
-- nothing but a hint. That gives them membership, dumps and `drop owned` as PostgreSQL has them,
-- and a check that reads no table.

-- Returns the role that the session acts as. In a public function, current_user is the owner.
stale := trunkline._install_load(stale, 'trunkline', '_caller', $load$
create or replace function trunkline._caller() returns name
language sql stable as $$
    select coalesce(nullif(current_setting('role'), 'none')::name, session_user)
$$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_is_owner', $load$
create or replace function trunkline._is_owner() returns boolean
language sql stable as $$ select pg_has_role(trunkline._caller(), current_user, 'usage') $$; $load$);

-- Returns whether the caller has a right: produce, consume, monitor (which a consumer has too), any
-- of those, or manage (which only the owner has).
stale := trunkline._install_load(stale, 'trunkline', '_may', $load$
create or replace function trunkline._may(q trunkline.queue, need text) returns boolean
language sql stable as $$
    select case when need = 'manage' then trunkline._is_owner()
        else has_sequence_privilege(trunkline._caller(), q.bell, case need
            when 'produce' then 'usage' when 'consume' then 'update'
            when 'monitor' then 'select, update' when 'any' then 'usage, select, update' end) end
$$; $load$);

-- Raises 42501. Returns boolean so that it can stand in a condition.
stale := trunkline._install_load(stale, 'trunkline', '_deny', $load$
create or replace function trunkline._deny(need text, queue_name text) returns boolean
language plpgsql stable as $$
begin
    raise insufficient_privilege using message = case need
        when 'manage' then format('role %s may not manage queues: only the schema''s owner may',
                                  to_json(trunkline._caller()))
        else format('role %s has no %s on %s. The owner gives rights with trunkline.grant().',
                    to_json(trunkline._caller()),
                    case when need = 'any' then 'rights' else need || ' right' end,
                    coalesce('queue ' || to_json(queue_name), 'any queue')) end;
end $$; $load$);

-- Returns true, or raises 42501.
stale := trunkline._install_load(stale, 'trunkline', '_require', $load$
create or replace function trunkline._require(q trunkline.queue, need text) returns boolean
language sql stable as $$
    select case when trunkline._may(q, need) then true else trunkline._deny(need, q.name) end
$$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_require_owner', $load$
create or replace function trunkline._require_owner() returns boolean
language sql stable as $$
    select case when trunkline._is_owner() then true else trunkline._deny('manage', null) end
$$; $load$);

-- The same for a view of a queue's bodies, where current_user is still whoever reads it.
stale := trunkline._install_load(stale, 'trunkline', '_require_reader', $load$
create or replace function trunkline._require_reader(bell regclass, queue_name text) returns boolean
language sql stable as $$
    select case when has_sequence_privilege(bell, 'update') then true
                else trunkline._deny('consume', queue_name) end
$$; $load$);

-- Runs `command`, a grant or revoke with places for the privileges, the sequence and the role.
stale := trunkline._install_load(stale, 'trunkline', '_change_rights', $load$
create or replace function trunkline._change_rights(
    command text, queue text, role text, listed text
) returns void language plpgsql as $$
declare
    rights text[] := regexp_split_to_array(trim(listed), '\s*,\s*');
    q trunkline.queue := trunkline._queue(queue);
    known constant jsonb := '{"produce": "usage", "consume": "update", "monitor": "select"}';
begin
    if rights is null or not known ?& rights then
        perform trunkline._refuse(
            'rights', 'some of produce, consume and monitor', to_json(listed)::text);
    elsif role is null
          or (role <> 'public' and not exists (select from pg_roles r where r.rolname = role)) then
        perform trunkline._refuse('role', 'a role that exists, or public', to_json(role)::text);
    elsif role = current_user then
        perform trunkline._refuse(
            'role', 'another than the owner, who has every right', to_json(role)::text);
    end if;
    if trunkline._move_state() in ('sealed', 'target') then  -- The change would not carry over.
        raise read_only_sql_transaction using
            message = 'the queues are moving. Change rights on the target, once it has finished.';
    end if;
    -- Two changes to one sequence's privileges at once would fail, so they queue up here.
    perform from trunkline.queue t where t.id = q.id for no key update;
    execute format(
        command, (select string_agg(known ->> r, ', ') from unnest(rights) r), q.bell, role);
end $$; $load$);

-- Gives a role, and its members, rights on a queue: produce, consume or monitor, or several with
-- commas between.
stale := trunkline._install_load(stale, 'trunkline', 'grant', $load$
create or replace function trunkline.grant(queue text, role text, rights text) returns void
language sql as $$
    select trunkline._change_rights('grant %s on sequence %s to %I', queue, role, rights)
$$; $load$);

-- Takes rights away, by default all.
stale := trunkline._install_load(stale, 'trunkline', 'revoke', $load$
create or replace function trunkline.revoke(
    queue text, role text, rights text default 'produce, consume, monitor'
) returns void language sql as $$
    select trunkline._change_rights('revoke %s on sequence %s from %I', queue, role, rights)
$$; $load$);

-- Returns who has been given which rights on a queue.
stale := trunkline._install_load(stale, 'trunkline', 'list_grants', $load$
create or replace function trunkline.list_grants(queue text)
returns table (role text, rights text[]) language sql stable as $$
    select case when a.grantee = 0 then 'public'
                else pg_get_userbyid(a.grantee)::text end collate "default",
           array_agg(k.name order by k.n)
    from trunkline._queue(queue) q, pg_class c, aclexplode(c.relacl) a,
         unnest('{USAGE,UPDATE,SELECT}'::text[], '{produce,consume,monitor}'::text[])
             with ordinality k (privilege, name, n)
    where c.oid = q.bell and a.grantee <> c.relowner and k.privilege = a.privilege_type
    group by 1 order by 1
$$; $load$);

-- Takes away what default privileges gave on a new relation, since that would count as rights.
stale := trunkline._install_load(stale, 'trunkline', '_close', $load$
create or replace function trunkline._close(relation regclass) returns void
language plpgsql as $$
declare
    grantee text;
begin
    for grantee in
        select distinct case when a.grantee = 0 then 'public' else a.grantee::regrole::text end
        from pg_class c, aclexplode(c.relacl) a where c.oid = relation and a.grantee <> c.relowner
    loop
        execute format('revoke all on table %s from %s', relation, grantee);
    end loop;
end $$; $load$);

-- The archive: finished messages, kept for history and replay.

-- Returns how long a period stays open, which is also how long a message may outlast its retention.
stale := trunkline._install_load(stale, 'trunkline', '_period_span', $load$
create or replace function trunkline._period_span(retention interval) returns interval
language sql immutable as $$ select least(retention / 8, interval '720 hours') $$; $load$);

-- Opens a new period for a retention if it has none, or if its newest is past its span and has
-- rows. Returns whether it did. Makes no sender or receiver wait.
stale := trunkline._install_load(stale, 'trunkline', '_open_period', $load$
create or replace function trunkline._open_period(kept_for interval) returns boolean
language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    newest timestamptz := (select max(p.opened_at) from trunkline.archive_period p
                           where p.retention is not distinct from kept_for);
begin
    if newest > at - trunkline._period_span(kept_for) or (newest is not null and not exists (
        select from trunkline.archive a where a.period = newest order by a.queue_id, a.id
    )) then
        return false;
    end if;
    insert into trunkline.archive_period values (at, kept_for, trunkline._add_partition(
        'trunkline.archive', to_char(at at time zone 'UTC', '"archive_"YYYYMMDD_HH24MISS_US'),
        to_json(at) #>> '{}', false, 'vacuum_truncate = false'));
    return true;
end $$; $load$);

-- Returns the period that takes a queue's messages now. No period is dropped under the lock that it
-- takes. An old snapshot may list one that already was, and then falls back on the first, which
-- never is.
stale := trunkline._install_load(stale, 'trunkline', '_period_for', $load$
create or replace function trunkline._period_for(q trunkline.queue) returns timestamptz
language plpgsql as $$
begin
    lock table only trunkline.archive in row exclusive mode;
    return (select p.opened_at from trunkline.archive_period p
            where (p.retention = q.retention or p.retention is null)
              and pg_relation_filenode(p.partition) is not null
            order by p.retention nulls last, p.opened_at desc limit 1);
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_delete_archived', $load$
create or replace function trunkline._delete_archived(q trunkline.queue, ids bigint[]) returns void
language plpgsql as $$
declare
    wanted bigint;
begin
    foreach wanted in array ids loop
        delete from trunkline.archive a where a.queue_id = q.id and a.id = wanted;
    end loop;
end $$; $load$);

-- Copies locked messages to the archive.
stale := trunkline._install_load(stale, 'trunkline', '_archive', $load$
create or replace function trunkline._archive(q trunkline.queue, places tid[]) returns void
language plpgsql as $$
declare
    open_period timestamptz := trunkline._period_for(q);
    at timestamptz := clock_timestamp();
begin
    insert into trunkline.archive (
        id, period, sent_at, archived_at, receipt, available_at, queue_id, attempt, priority, key,
        errors, headers, body, body_jsonb)
    select m.id, open_period, m.sent_at, at, m.receipt, coalesce(m.due, m.leased_until, m.sent_at),
           q.id, m.attempt, m.priority, m.key, m.errors, m.headers, m.body, m.body_jsonb
    from trunkline.message m where m.store = q.store and m.ctid = any(places);
end $$; $load$);

-- Returns a page of archived messages, by id. `since` and `until` bound the time of archiving, and
-- include their first instant but not their last. `up_to_id` is included.
stale := trunkline._install_load(stale, 'trunkline', 'archived', $load$
create or replace function trunkline.archived(
    queue text, after_id bigint default 0, max_messages integer default 100,
    since timestamptz default null, until timestamptz default null, up_to_id bigint default null
) returns table (
    id bigint, body json, headers jsonb, key text, priority smallint, attempt integer, errors jsonb,
    sent_at timestamptz, archived_at timestamptz
) language plpgsql stable as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    after bigint := trunkline._cursor(after_id);
begin
    if after = 0 and since is not null then
        select min(a.id + 0) - 1 into after from (
            select t.id from trunkline.archive t
            where t.queue_id = q.id and t.archived_at >= since and t.archived_at > '-infinity'
              and t.archived_at < coalesce(until, 'infinity')
            order by t.archived_at) a;
    end if;
    return query
    select a.id, trunkline._body(a.body, a.body_jsonb), a.headers, a.key collate "default",
           a.priority, a.attempt, coalesce(a.errors, '[]'), a.sent_at, a.archived_at
    from trunkline.archive a
    where a.queue_id = q.id and a.id > after and a.id <= coalesce(up_to_id, 9223372036854775807)
      and (a.archived_at >= since and a.archived_at < until) is not false
    order by a.id limit trunkline._count('max_messages', max_messages);
end $$; $load$);

-- Sends one page of the archive again, as new messages with the same bodies, headers, keys and
-- priorities, to `target` or else the same queue. To go on, pass `after_id => last_id` with
-- the `until` that it returns, which keeps a replay from meeting its own copies.
stale := trunkline._install_load(stale, 'trunkline', 'replay', $load$
create or replace function trunkline.replay(
    queue text, target text default null, after_id bigint default 0,
    max_messages integer default 1000, since timestamptz default null,
    inout until timestamptz default null, up_to_id bigint default null,
    out replayed integer, out last_id bigint
) language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(coalesce(target, queue), 'produce');
    at timestamptz := trunkline._writer_clock();
begin
    until := least(until, at);
    with page as materialized (
        select * from trunkline.archived(queue, after_id, max_messages, since, until, up_to_id)
    ), sent as (
        insert into trunkline.message (
            id, queue_id, store, track, lane, due, sent_at, priority, key, headers, body)
        select nextval((select trunkline._ids(q))), q.id, q.store, t.timed::integer,
               case when t.timed then trunkline._fresh_lane(p.priority) end,
               case when t.timed then at end, at, p.priority, p.key, p.headers, p.body
        from page p, lateral (select p.key is not null or p.priority <> 0) t (timed)
    )
    select count(*), coalesce(max(p.id), after_id) into replayed, last_id from page p;
    perform trunkline._announce(q) where replayed > 0;
end $$; $load$);

-- Changing and claiming messages by the looser rules of the facades: by id, with no receipt.

-- Leases up to `wanted` messages in id order whatever their keys, and returns where they are. It
-- buries the dying, and steps over the delayed and leased ones, so unlike _claim its cost follows
-- their number.
stale := trunkline._install_load(stale, 'trunkline', '_claim_ignoring_keys', $load$
create or replace function trunkline._claim_ignoring_keys(
    q trunkline.queue, wanted integer, lease interval, consumer text, body_filter jsonb
) returns tid[] language plpgsql as $$
declare
    limited boolean := q.max_leased is not null or q.rate_limit is not null;
    at timestamptz := clock_timestamp();
    places tid[];
    dying tid[];
begin
    if q.paused then
        return '{}';
    elsif limited then
        wanted := trunkline._allowance(q, wanted);
    end if;
    loop
        select coalesce(array_agg(c.ctid), '{}'),
               array_agg(c.ctid) filter (where c.death is not null)
        into places, dying
        from (select m.ctid, trunkline._death(
                  q, trunkline._spent(m.attempt, m.excused), m.expires_at, at) as death
              from trunkline.message m
              where m.queue_id = q.id and m.track = 1 and m.store = q.store and m.due <= at
                and trunkline._matches(m.body, m.body_jsonb, m.headers, body_filter, null)
              order by m.id limit wanted for update skip locked) c;
        exit when dying is null;
        perform trunkline._bury(q, dying, null);
        at := clock_timestamp();  -- A burial makes its key's next message due as of now.
    end loop;
    places := trunkline._lease_timed(q, places, lease, consumer, null);
    if limited and places <> '{}' then
        perform trunkline._admit(q, array(
            select m.id from trunkline.message m where m.store = q.store and m.ctid = any(places)
        ), cardinality(places));
    end if;
    return places;
end $$; $load$);

-- Gives keys to locked messages that have none. A leased one then keeps its key's younger messages
-- waiting until it is settled.
stale := trunkline._install_load(stale, 'trunkline', '_assign_keys', $load$
create or replace function trunkline._assign_keys(q trunkline.queue, places tid[], keys text[])
returns void language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
begin
    with keyed as (
        update trunkline.message m
        set key = u.key, track = 1, due = greatest(at, m.due, m.leased_until),
            -- Each key's first stays in a lane, and brings the others back after its turn.
            lane = case when u.first or m.leased_until is not null
                        then trunkline._waiting_lane(m.priority) end
        from (select k.place, k.key,
                     row_number() over (partition by k.key collate "C" order by k.n) = 1 as first
              from unnest(places, keys) with ordinality k (place, key, n)) u
        where m.store = q.store and m.ctid = u.place
        returning m.ctid
    )
    select array_agg(k.ctid) into places from keyed k;
    perform trunkline._note_revivals(q, places);
end $$; $load$);

-- Makes locked messages available at a given time, or now if that has passed. For one that has a
-- lease, that is when the lease ends. Returns where they now are.
stale := trunkline._install_load(stale, 'trunkline', '_reschedule', $load$
create or replace function trunkline._reschedule(
    q trunkline.queue, places tid[], available_at timestamptz
) returns tid[] language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
    moved tid[];
begin
    with changed as (
        update trunkline.message m
        set track = 1, lane = trunkline._waiting_lane(m.priority), due = greatest(at, available_at),
            leased_until = case when m.leased_until is not null then greatest(at, available_at) end
        where m.store = q.store and m.ctid = any(places)
        returning m.ctid
    )
    select array_agg(c.ctid) into moved from changed c;
    if moved is not null and available_at <= at then
        perform trunkline._announce(q);
    end if;
    return moved;
end $$; $load$);

-- Overwrites a locked message. A body that is the same as jsonb keeps its text. With `new_key` it
-- leaves the key that it had, and gives up its hold on that one.
stale := trunkline._install_load(stale, 'trunkline', '_rewrite', $load$
create or replace function trunkline._rewrite(
    q trunkline.queue, place tid, available_at timestamptz, attempt integer, sent_at timestamptz,
    received_at timestamptz, headers jsonb, body jsonb, new_key text
) returns void language plpgsql as $$
#variable_conflict use_variable
declare
    -- Only a first lease may stay on the express lane, so the row moves before it changes.
    moved tid := (trunkline._reschedule(q, array[place], available_at))[1];
    was trunkline.message;
    same_body boolean;
begin
    select * into was from trunkline.message m where m.store = q.store and m.ctid = moved;
    same_body := trunkline._body_jsonb(was.body, was.body_jsonb) is not distinct from body;
    update trunkline.message m
    set attempt = attempt, sent_at = sent_at, headers = headers,
        receipt = case when received_at = trunkline._received_at(m.receipt) then m.receipt
                       else trunkline._microseconds(received_at) end,
        body = case when same_body then m.body end,
        body_jsonb = case when same_body then m.body_jsonb else body end,
        key = coalesce(new_key, m.key), slot = case when new_key is null then m.slot end
    where m.store = q.store and m.ctid = moved
    returning m.ctid into moved;
    if new_key is not null then
        perform trunkline._note_revivals(q, array[moved]);
        perform trunkline._end_turns(q, array[was.key], array[was.id]);
    end if;
end $$; $load$);

-- Adds a row to the archive, or overwrites the one with the id `replacing`, which is locked. Raises
-- a unique violation if another has its id.
stale := trunkline._install_load(stale, 'trunkline', '_put_archived', $load$
create or replace function trunkline._put_archived(
    q trunkline.queue, a trunkline.archive, replacing bigint
) returns void language plpgsql as $$
begin
    if a.id is distinct from replacing
       and exists (select from trunkline.archive t where t.queue_id = q.id and t.id = a.id) then
        raise unique_violation using message = format('message %s is already archived', a.id);
    elsif replacing is null then
        a.queue_id := q.id;
        a.period := trunkline._period_for(q);
        a.priority := 0;
        insert into trunkline.archive select a.*;
    else
        update trunkline.archive t
        set id = a.id, attempt = a.attempt, sent_at = a.sent_at, receipt = a.receipt,
            archived_at = a.archived_at, available_at = a.available_at, headers = a.headers,
            body = a.body, body_jsonb = a.body_jsonb
        where t.queue_id = q.id and t.id = replacing;
    end if;
end $$; $load$);

-- Counting messages with bounded work. `effort` is how many rows are counted one by one before the
-- rest are estimated, and null counts them all. A `source` is a track, or null for the dead
-- letters.
--
-- The SQL functions here are inlined into their callers. As calls they cost over 200 µs a queue,
-- which is too slow for an overview of a thousand.

-- Returns the first `size` rows of a source between two ids, or the last if `backwards`.
stale := trunkline._install_load(stale, 'trunkline', '_stretch', $load$
create or replace function trunkline._stretch(
    q trunkline.queue, source smallint, low bigint, high bigint, size bigint, backwards boolean,
    hidden smallint
) returns table (id bigint, key text, due timestamptz, leased_until timestamptz, lane smallint)
language sql stable as $$
    with live as not materialized (
        select m.id, m.key, m.due, m.leased_until, m.lane from trunkline.message m
        where source is not null and m.queue_id = q.id and m.track = source and m.store = q.store
          and m.store <> hidden and m.id between low and high
    ), dead as not materialized (
        select d.id, null::text collate "C", null::timestamptz, null::timestamptz, null::smallint
        from trunkline.dead_letter d
        where source is null and d.queue_id = q.id and d.id between low and high
    )
    (select * from live r where not backwards order by r.id limit size) union all
    (select * from live r where backwards order by r.id desc limit size) union all
    (select * from dead r where not backwards order by r.id limit size) union all
    (select * from dead r where backwards order by r.id desc limit size)
$$; $load$);

-- Counts a stretch by state. Without `turns`, a keyed message is blocked only once it is parked,
-- and `guessed` says whether that mattered.
stale := trunkline._install_load(stale, 'trunkline', '_count_stretch', $load$
create or replace function trunkline._count_stretch(
    q trunkline.queue, source smallint, low bigint, high bigint, size bigint, backwards boolean,
    hidden smallint, turns boolean, at timestamptz
) returns table (
    n bigint, first bigint, last bigint, delayed bigint, leased bigint, blocked bigint,
    guessed boolean
) language sql stable as $$
    select count(*), min(s.id), max(s.id), count(*) filter (where s.state = 'delayed'),
           count(*) filter (where s.state = 'leased'), count(*) filter (where s.state = 'blocked'),
           not turns and count(s.key) > 1
    from (select r.id, r.key,
                 case when not turns and r.key is not null and r.lane is null then 'blocked'
                      else trunkline._state(
                          q, r.id, case when turns then r.key end, r.due, r.leased_until, at) end
          from trunkline._stretch(q, source, low, high, size, backwards, hidden) r offset 0
    ) s (id, key, state)
$$; $load$);

-- Counts a source between two ids. Those past the first `effort` rows are cut into stripes, and
-- each is taken to be like its last few rows. Its first rows would mislead, because leases gather
-- there.
stale := trunkline._install_load(stale, 'trunkline', '_count_source', $load$
create or replace function trunkline._count_source(
    q trunkline.queue, source smallint, low bigint, high bigint, effort bigint, hidden smallint,
    turns boolean, at timestamptz
) returns table (n bigint, delayed bigint, leased bigint, blocked bigint, estimated boolean)
language sql stable as $$
    select h.n + coalesce(r.n, 0), h.delayed + coalesce(r.delayed, 0),
           h.leased + coalesce(r.leased, 0), h.blocked + coalesce(r.blocked, 0),
           h.guessed or r.estimated is true
    from trunkline._count_stretch(q, source, low, high, effort, false, hidden, turns, at) h,
    lateral (
        select sum(s.n * w.weight)::bigint, floor(sum(s.delayed * w.weight) + 1e-6)::bigint,
               floor(sum(s.leased * w.weight) + 1e-6)::bigint,
               floor(sum(s.blocked * w.weight) + 1e-6)::bigint,
               bool_or(w.weight > 1 or s.guessed)
        from (select least(1 + effort / 50, 20), 4 + effort / 41) p (stripes, size),
             trunkline._stretch(q, source, h.last + 1, _count_source.high, 1, true, hidden) top,
             generate_series(1, p.stripes) i,
             lateral (select h.last + (top.id - h.last) * (i - 1) / p.stripes + 1,
                             h.last + (top.id - h.last) * i / p.stripes) b (low, high),
             trunkline._count_stretch(q, source, b.low, b.high, p.size, true, hidden, turns, at) s,
             lateral (select case when s.n < p.size then 1 else (
                 select (1 + (s.n - 1)::float8 * (s.last - e.id) / (s.last - s.first)) / s.n
                 from trunkline._stretch(q, source, b.low, b.high, 1, false, hidden) e) end
                     offset 0) w (weight)
        where h.n = effort
    ) r (n, delayed, leased, blocked, estimated)
$$; $load$);

-- Counts a queue, and finds how long its oldest available message has waited. Asking whether it is
-- a keyed message's turn costs as much as counting twenty rows, and dead letters come from their
-- index.
stale := trunkline._install_load(stale, 'trunkline', '_gauge', $load$
create or replace function trunkline._gauge(
    q trunkline.queue, f trunkline.floor, effort bigint, hidden smallint, at timestamptz
) returns table (
    ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint, oldest_age interval,
    estimated boolean
) language sql stable as $$
    select greatest(e.n - e.leased + t.n - t.delayed - t.leased - t.blocked, 0), t.delayed,
           e.leased + t.leased, t.blocked, d.n,
           at - least(
               (select coalesce(m.leased_until, m.sent_at) from trunkline.message m
                where e.n > 0 and m.queue_id = q.id and m.track = 0 and m.store = q.store
                  and m.store <> hidden and m.id >= f.express_from
                  and coalesce(m.leased_until, m.sent_at) <= at
                order by m.id limit 1),
               (select w.due from trunkline.lease_watch w
                where f.next_lapse <= at and w.queue_id = q.id and w.due between f.next_lapse and at
                  and exists (select from trunkline.message m
                              where m.queue_id = q.id and m.track = 0 and m.store = q.store
                                and m.store <> hidden and m.id between w.first_id and w.last_id
                                and m.leased_until = w.due offset 0)
                order by w.due limit 1),
               (select min(h.due) from unnest(trunkline._lanes()) l (lane), lateral (
                    select c.due from (
                        select m.id, m.key, m.due from trunkline.message m
                        where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
                            and m.store <> hidden
                          and m.due between least(f.lanes_from[l.lane], f.timed_from) and at
                        order by m.due, m.id limit 10) c
                    where c.key is null or not o.turns or trunkline._has_turn(q, c.key, c.id, at)
                    limit 1) h
                where t.estimated or t.n > t.delayed + t.leased)),
           e.estimated or t.estimated or d.estimated
    from (select coalesce(effort >= 100 and hidden < 0, true)) o (turns),
         trunkline._express_start(q, f) s,
         trunkline._count_source(
             q, 0::smallint, s.id, 9223372036854775807, effort, hidden, true, at) e,
         lateral (
             select sum(c.n)::bigint, sum(c.delayed)::bigint, sum(c.leased)::bigint,
                    sum(c.blocked)::bigint, bool_or(c.estimated)
             from trunkline._timed_spans(q) p, lateral (
                 select case when o.turns and effort is not null and exists (
                     select from (
                         select m.key from trunkline.message m
                         where m.queue_id = q.id and m.track = 1 and m.store = q.store
                           and m.store <> hidden and m.id between p.low and p.high
                         order by m.id limit effort) r
                     where r.key is not null) then effort / 10 else effort end
                 offset 0) k (effort),
             trunkline._count_source(q, 1::smallint, p.low, p.high, k.effort, hidden, o.turns, at) c
         ) t (n, delayed, leased, blocked, estimated),
         trunkline._count_source(
             q, null, 0, 9223372036854775807,
             case when effort < 1000 then 10 * effort else effort end, hidden, true, at) d
$$; $load$);

-- Counts one queue now. `received_at` is when a consumer last raised its floor.
stale := trunkline._install_load(stale, 'trunkline', '_count_queue', $load$
create or replace function trunkline._count_queue(q trunkline.queue, effort bigint)
returns table (
    ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint, oldest_age interval,
    estimated boolean, received_at timestamptz
) language plpgsql as $$
declare
    hidden smallint := trunkline._hidden_store(q);
    f trunkline.floor := trunkline._looking_floor(q);
    at timestamptz := clock_timestamp();
begin
    return query select g.*, f.marked_at from trunkline._gauge(q, f, effort, hidden, at) g;
end $$; $load$);

-- Choosing and locking the next messages. A claim skips rows that others have locked.

stale := trunkline._install_load(stale, 'trunkline', '_matches', $load$
create or replace function trunkline._matches(
    body json, body_jsonb jsonb, headers jsonb, body_filter jsonb, headers_filter jsonb
) returns boolean language sql stable as $$
    select case when headers_filter is not null and not coalesce(headers, '{}') @> headers_filter
                then false
                else body_filter is null
                     or trunkline._body_jsonb(body, body_jsonb) @> body_filter is true end
$$; $load$);

-- Returns the attempts that a message has spent, if its lease lapses or has.
stale := trunkline._install_load(stale, 'trunkline', '_spent', $load$
create or replace function trunkline._spent(attempt integer, excused boolean) returns integer
language sql immutable as $$ select attempt - (excused is true)::integer $$; $load$);

-- Returns why an available message must become a dead letter, or null.
stale := trunkline._install_load(stale, 'trunkline', '_death', $load$
create or replace function trunkline._death(
    q trunkline.queue, attempt integer, expires_at timestamptz, at timestamptz
) returns text language sql immutable as $$
    select case when attempt >= q.max_attempts then 'exhausted'
                when expires_at <= at then 'expired' end
$$; $load$);

-- Returns the first `depth` available messages of each lane.
stale := trunkline._install_load(stale, 'trunkline', '_lane_heads', $load$
create or replace function trunkline._lane_heads(
    q trunkline.queue, f trunkline.floor, at timestamptz, depth integer,
    body_filter jsonb, headers_filter jsonb
) returns table (place tid, id bigint, priority smallint, key text, death text, since timestamptz)
language sql stable as $$
    select e.ctid, e.id, e.priority, e.key,
           trunkline._death(q, trunkline._spent(e.attempt, e.excused), e.expires_at, at),
           coalesce(e.due, e.leased_until, e.sent_at)
    from (
        (select m.ctid, m.* from trunkline.message m
         where m.queue_id = q.id and m.track = 0 and m.store = q.store and m.id >= f.express_from
           and coalesce(m.leased_until <= at, true)
           and trunkline._matches(m.body, m.body_jsonb, m.headers, body_filter, headers_filter)
         order by m.id limit depth)
        union all
        (select w.* from (
            select * from trunkline.lease_watch t
            where t.queue_id = q.id and t.due between f.next_lapse and at order by t.due offset 0
         ) t, lateral (
            select m.ctid, m.* from trunkline.message m
            where m.queue_id = q.id and m.track = 0 and m.store = q.store
              and m.id between t.first_id and t.last_id and m.leased_until = t.due
              and trunkline._matches(m.body, m.body_jsonb, m.headers, body_filter, headers_filter)
            order by m.id offset 0) w
         limit depth)
        union all
        select t.* from unnest(trunkline._lanes()) l (lane), lateral (
            select m.ctid, m.* from trunkline.message m
            where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
              and m.due between least(f.lanes_from[l.lane], f.timed_from) and at
              and trunkline._matches(m.body, m.body_jsonb, m.headers, body_filter, headers_filter)
            order by m.due, m.id limit depth) t
    ) e
$$; $load$);

-- Locks the first `wanted` of these messages that are still available and that nobody else holds.
stale := trunkline._install_load(stale, 'trunkline', '_lock_available', $load$
create or replace function trunkline._lock_available(
    q trunkline.queue, places tid[], at timestamptz, wanted integer
) returns tid[] language plpgsql as $$
begin
    return array(
        select m.ctid from trunkline.message m
        where m.store = q.store and m.ctid = any(places)
          and coalesce(m.due, m.leased_until, at) <= at and (m.track = 0 or m.lane is not null)
        order by m.priority desc, m.id limit wanted for update skip locked);
end $$; $load$);

-- Returns a value's size, or 0 for null. One that is stored compressed is expanded to find out.
stale := trunkline._install_load(stale, 'trunkline', '_bytes', $load$
create or replace function trunkline._bytes(value anyelement) returns integer
language sql stable as $$
    select case when pg_column_compression(value) is null then coalesce(pg_column_size(value), 0)
                else octet_length(value::text) end
$$; $load$);

-- Returns at least a message's size, at next to no cost: its stored size unless that is compressed.
stale := trunkline._install_load(stale, 'trunkline', '_bytes_at_most', $load$
create or replace function trunkline._bytes_at_most(body json, body_jsonb jsonb, headers jsonb)
returns integer language sql stable as $$
    select case when body_jsonb is null and pg_column_compression(body) is null
                     and (headers is null or pg_column_compression(headers) is null)
                then pg_column_size(body) + coalesce(pg_column_size(headers), 0)
                else 2147483647 end
$$; $load$);

-- Cuts locked messages, given in order, to those that fit in `room` bytes, but to no fewer than
-- `fewest`. Returns the room that is left, which is negative once one did not fit.
stale := trunkline._install_load(stale, 'trunkline', '_fit', $load$
create or replace function trunkline._fit(
    q trunkline.queue, inout places tid[], inout room bigint, fewest integer
) language plpgsql as $$
declare
    last integer;
begin
    select s.n, room - s.total into last, room
    from (select p.n, sum((
                 select trunkline._bytes(m.body) + trunkline._bytes(m.body_jsonb)
                        + trunkline._bytes(m.headers)
                 from trunkline.message m where m.store = q.store and m.ctid = p.place
             )) over (rows unbounded preceding) as total
          from unnest(places) with ordinality p (place, n)) s
    where s.total > room or s.n = cardinality(places) limit 1;
    if room < 0 then
        places := places[1:greatest(last - 1, fewest)];
    end if;
end $$; $load$);

-- Leases locked messages into the waiting lanes, and returns where they now are. With no lease
-- they stay as they are, for a caller who is about to remove them.
stale := trunkline._install_load(stale, 'trunkline', '_lease_timed', $load$
create or replace function trunkline._lease_timed(
    q trunkline.queue, places tid[], lease interval, leased_by text, key_slot integer
) returns tid[] language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
    stamp bigint := trunkline._microseconds(at);
    moved tid[];
begin
    if lease is null then
        return places;
    end if;
    with leased as (
        update trunkline.message m
        set track = 1, lane = trunkline._waiting_lane(m.priority), due = at + lease,
            leased_until = at + lease, receipt = greatest(m.receipt + 1, stamp),
            first_receipt = coalesce(m.first_receipt, m.receipt),
            attempt = trunkline._spent(m.attempt, m.excused) + 1, excused = null,
            consumer = leased_by,
            slot = case when m.key is not null then key_slot end,
            errors = trunkline._with_lapse(m.errors, m.attempt, m.leased_until)
        where m.store = q.store and m.ctid = any(places)
        returning m.ctid
    )
    select coalesce(array_agg(l.ctid), '{}') into moved from leased l;
    return moved;
end $$; $load$);

-- Leases up to `wanted` messages from all lanes, and returns where they are. On the way it buries
-- the dying and parks those that wait for their key, so that neither uses up the batch. It stops
-- early once `bytes_left` is spent.
stale := trunkline._install_load(stale, 'trunkline', '_claim_lanes', $load$
create or replace function trunkline._claim_lanes(
    q trunkline.queue, f trunkline.floor, wanted integer, lease interval, consumer text,
    per_key integer, interleave boolean, body_filter jsonb, headers_filter jsonb, bytes_left bigint
) returns tid[] language plpgsql as $$
declare
    leased tid[] := '{}';
    tried tid[] := '{}';
    depth integer := wanted;
    stride integer;
    at timestamptz;
    seen record;
    changed integer;
    picked tid[];
    got tid[];
begin
    perform trunkline._take_handovers(q, f.handovers_from);
    loop
        at := clock_timestamp();
        select count(*) as entries, bool_or(c.key is not null) as keyed,
               array_agg(c.place) filter (where c.state = 'dying') as dying,
               array_agg(c.place) filter (where c.state = 'behind') as behind,
               array_agg(c.place) filter (where c.state = 'free') as free
        into seen
        from (select h.place, h.key,
                     case when h.place in (select unnest(tried)) then 'tried'
                          when h.death is not null then 'dying'
                          when h.key is null then 'free'
                          when h.id = (select t.id from trunkline._turn(q, h.key, at) t) then 'free'
                          else 'behind' end as state
              from (select *
                    from trunkline._lane_heads(q, f, at, depth, body_filter, headers_filter) e
                    order by e.priority desc, e.id limit depth) h
              offset 0) c;

        changed := 0;
        picked := '{}';
        if seen.behind is not null then
            changed := trunkline._park(q, seen.behind, at);
        end if;
        if seen.dying is not null then
            changed := changed
                + trunkline._bury(q, trunkline._lock_available(q, seen.dying, at, null), null);
        end if;
        stride := wanted - cardinality(leased);
        if seen.free is not null and changed = 0 then
            if seen.keyed and per_key > 1 and not interleave then
                stride := trunkline._heads_to_fill(q, seen.free, stride, per_key);
            end if;
            picked := trunkline._lock_available(q, seen.free, at, stride);
            if bytes_left is not null and picked <> '{}' and wanted > 1 then
                select * into picked, bytes_left
                from trunkline._fit(q, picked, bytes_left, (leased = '{}')::integer);
            end if;
        end if;

        if picked <> '{}' then
            got := case when seen.keyed then trunkline._lease_turns(q, picked, lease, consumer)
                        else trunkline._lease_timed(q, picked, lease, consumer, null) end;
            if per_key > 1 and not interleave then
                got := got || trunkline._lease_runs(
                    q, got, wanted - cardinality(leased) - cardinality(got), per_key, false,
                    body_filter, headers_filter, lease, consumer);
            end if;
            leased := leased || got;
            tried := tried || picked || got;
        end if;
        exit when cardinality(leased) >= wanted or bytes_left < 0
               or (seen.entries < depth and changed = 0 and cardinality(picked) < stride);
        depth := case when seen.entries < depth then depth else least(depth, 500000000) * 2 end;
    end loop;

    if per_key > 1 and interleave then
        leased := leased || trunkline._lease_runs(
            q, leased, wanted - cardinality(leased), per_key, true,
            body_filter, headers_filter, lease, consumer);
    end if;
    return leased;
end $$; $load$);

-- Finds up to `wanted` messages, within `max_bytes`. When only fresh express messages are
-- available, it locks them and leaves the lease to the caller, who then has the rows to return in
-- one statement. Otherwise `leased` is true.
--
-- Locking and leasing in one statement was 15% slower with two receivers, whose rows interleave.
stale := trunkline._install_load(stale, 'trunkline', '_claim', $load$
create or replace function trunkline._claim(
    q trunkline.queue, wanted integer, lease interval, consumer text,
    per_key integer, interleave boolean, body_filter jsonb, headers_filter jsonb,
    max_bytes integer default null, out places tid[], out leased boolean
) language plpgsql as $$
declare
    limited boolean := q.max_leased is not null or q.rate_limit is not null;
    f trunkline.floor;
    at timestamptz;
    reached bigint;
    rivals xid[];
    oversized boolean;
begin
    if limited and not q.paused then
        wanted := trunkline._allowance(q, wanted);
    end if;
    if q.paused or wanted = 0 then
        return;
    end if;

    f := trunkline._floor(q);
    at := clock_timestamp();
    leased := limited or f.lanes_from is not null or f.next_lapse <= at
              or body_filter is not null or headers_filter is not null;
    if not leased then
        leased := (select m.lane from trunkline.message m
                   where m.lane = any(trunkline._lanes()) and m.queue_id = q.id
                     and m.store = q.store and m.due between f.timed_from and at
                   order by m.lane, m.due limit 1) is not null
            or exists (select from trunkline.handover h
                       where h.queue_id = q.id and h.due >= f.handovers_from);
    end if;
    if not leased and wanted = 1 then  -- Starting the aggregates below costs more than this does.
        select array[m.ctid], m.id, m.leased_until is not null into places, reached, leased
        from trunkline.message m
        where m.queue_id = q.id and m.track = 0 and m.store = q.store
          and m.id >= f.express_from and coalesce(m.leased_until <= at, true)
        order by m.id limit 1 for update skip locked;
        leased := leased is true;
    elsif not leased then
        if wanted >= 100 then
            -- Comparing xmax skips a rival's batch at a fifth of the cost of trying each lock.
            rivals := array(select x::xid from trunkline._open_xids(
                pg_current_snapshot(),
                pg_snapshot_xmax(pg_current_snapshot())::text::bigint + 8) x);
        end if;
        select array_agg(l.ctid), min(l.id), count(l.leased_until) > 0, sum(l.bytes) > max_bytes
        into places, reached, leased, oversized
        from (select m.ctid, m.id, m.leased_until,
                     case when max_bytes is not null then trunkline._bytes_at_most(
                         m.body, m.body_jsonb, m.headers) end as bytes
              from trunkline.message m
              where m.queue_id = q.id and m.track = 0 and m.store = q.store
                and m.id >= f.express_from and coalesce(m.leased_until <= at, true)
                and (m.xmax = 0 or m.xmax <> all(rivals) is not false)
              order by m.id limit wanted for update skip locked) l;
    end if;

    if leased then
        places := trunkline._claim_lanes(
            q, f, wanted, lease, consumer, per_key, interleave, body_filter, headers_filter,
            max_bytes);
        if limited and places <> '{}' then
            perform trunkline._admit(q, array(
                select m.id from trunkline.message m
                where m.store = q.store and m.ctid = any(places)
            ), cardinality(places));
        end if;
        if f.timed_from < at - interval '10 milliseconds'
           and trunkline._volunteers(f, wanted, at) then
            perform trunkline._raise_floor(q, f, null);
        end if;
    elsif coalesce(reached, trunkline._next_id(q)) - f.reached
          > greatest(400, 3 * cardinality(places)) or f.next_sweep <= at
          or f.timed_from < at - (case when places is null then 10 else 1 end) * interval '1 s' then
        if trunkline._volunteers(f, wanted, at) then
            perform trunkline._raise_floor(q, f, coalesce(reached, trunkline._next_id(q)));
        end if;
    end if;
    if oversized and not leased then
        places := (trunkline._fit(q, places, max_bytes, 1)).places;
    end if;
end $$; $load$);

-- Argument checks and small conversions that the other files share.
-- A name that starts with an underscore is internal.

-- Returns the version of the installed tables.
stale := trunkline._install_load(stale, 'trunkline', 'schema_version', $load$
create or replace function trunkline.schema_version() returns integer
language sql stable as $$
    select i.schema_version from trunkline.installation i
$$; $load$);

-- Raises TL002 for an argument.
stale := trunkline._install_load(stale, 'trunkline', '_refuse', $load$
create or replace function trunkline._refuse(argument text, rule text, got text) returns void
language plpgsql as $$
begin
    raise exception using errcode = 'TL002',
        message = format('%s must be %s, got %s', argument, rule, coalesce(got, 'null'));
end $$; $load$);

-- Returns a queue's row, or raises TL001, or 42501 if the caller lacks the right. Locks nothing.
stale := trunkline._install_load(stale, 'trunkline', '_queue', $load$
create or replace function trunkline._queue(queue_name text, need text default 'manage')
returns trunkline.queue language plpgsql stable as $$
declare
    q trunkline.queue;
begin
    select * into q from trunkline.queue t where t.name = queue_name collate "C";
    if found and trunkline._may(q, need) then
        return q;
    elsif found and not trunkline._may(q, need) then  -- null for a queue that was just dropped
        perform trunkline._deny(need, queue_name);
    elsif queue_name is null then
        perform trunkline._refuse('queue', 'a name', null);
    end if;
    raise exception using errcode = 'TL001',
        message = format('queue %s does not exist', to_json(left(queue_name, 100))),
        hint = 'Create it with create_queue.';
end $$; $load$);

-- The defaults of arguments that may be left out, but for which null is an error or means "none".
stale := trunkline._install_load(stale, 'trunkline', '_unset_interval', $load$
create or replace function trunkline._unset_interval() returns interval
language sql immutable as $$ select interval '-178000000 years' $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_unset_integer', $load$
create or replace function trunkline._unset_integer() returns integer
language sql immutable as $$ select -2147483647 $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_unset_text', $load$
create or replace function trunkline._unset_text() returns text
language sql immutable as $$ select chr(1) $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_unset_ids', $load$
create or replace function trunkline._unset_ids() returns bigint[]
language sql immutable as $$ select '{-9223372036854775807}'::bigint[] $$; $load$);

-- Returns a duration as a plain number of seconds, or raises TL002. Days and months would
-- otherwise stretch and shrink with the caller's time zone.
stale := trunkline._install_load(stale, 'trunkline', '_duration', $load$
create or replace function trunkline._duration(argument text, given interval) returns interval
language plpgsql immutable as $$
begin
    if given is null or date_part('epoch', given) not between 0 and 3155760000 then
        perform trunkline._refuse(argument, 'a duration from 0 to 100 years', given::text);
    end if;
    return make_interval(secs => date_part('epoch', given));
end $$; $load$);

-- Returns the lease that a call asked for, or else the queue's.
stale := trunkline._install_load(stale, 'trunkline', '_lease_or_default', $load$
create or replace function trunkline._lease_or_default(q trunkline.queue, lease interval)
returns interval language sql immutable as $$
    select case when lease = trunkline._unset_interval() then q.lease
                else trunkline._duration('lease', lease) end
$$; $load$);

-- Returns a count of messages, or raises TL002 or TL005.
stale := trunkline._install_load(stale, 'trunkline', '_count', $load$
create or replace function trunkline._count(argument text, given integer) returns integer
language plpgsql immutable as $$
begin
    if given is null or given < 0 then
        perform trunkline._refuse(argument, 'zero or more', given::text);
    elsif given > 10000 then
        raise exception using errcode = 'TL005',
            message = format('%s: a call takes at most 10000 messages, got %s', argument, given);
    end if;
    return given;
end $$; $load$);

-- Returns the id that a page starts after, or raises TL002.
stale := trunkline._install_load(stale, 'trunkline', '_cursor', $load$
create or replace function trunkline._cursor(after_id bigint) returns bigint
language plpgsql immutable as $$
begin
    if after_id is null or after_id < 0 then
        perform trunkline._refuse('after_id', 'zero or more', after_id::text);
    end if;
    return after_id;
end $$; $load$);

-- Returns the length of an array with one value for each message, or raises TL002 or TL005.
stale := trunkline._install_load(stale, 'trunkline', '_length', $load$
create or replace function trunkline._length(argument text, given anyarray) returns integer
language plpgsql immutable as $$
begin
    if given is null or num_nulls(variadic given) > 0 then
        perform trunkline._refuse(argument, 'an array without nulls', null);
    elsif array_ndims(given) > 1 then
        perform trunkline._refuse(argument, 'an array of one dimension', array_dims(given));
    end if;
    return trunkline._count(argument, cardinality(given));
end $$; $load$);

-- Returns a single form's argument as a batch of one, or raises TL002 under its own name.
stale := trunkline._install_load(stale, 'trunkline', '_one', $load$
create or replace function trunkline._one(argument text, given bigint) returns bigint[]
language plpgsql immutable as $$
begin
    if given is null then
        perform trunkline._refuse(argument, 'a number', null);
    end if;
    return array[given];
end $$; $load$);

-- Returns true for an array that _length would accept, without the cost of a call.
stale := trunkline._install_load(stale, 'trunkline', '_is_batch', $load$
create or replace function trunkline._is_batch(given anyarray) returns boolean
language sql immutable as $$
    select array_ndims(given) = 1 and cardinality(given) <= 10000 and num_nulls(variadic given) = 0
$$; $load$);

-- Raises TL002 unless an optional array has one value for each message.
stale := trunkline._install_load(stale, 'trunkline', '_check_parallel', $load$
create or replace function trunkline._check_parallel(
    argument text, given anyarray, messages integer
) returns void language plpgsql immutable as $$
begin
    if cardinality(given) <> messages then
        perform trunkline._refuse(
            argument, format('an array of %s, one for each message', messages),
            cardinality(given)::text);
    end if;
end $$; $load$);

-- Returns the clock, having first given this transaction an id, as the floor requires of writers.
stale := trunkline._install_load(stale, 'trunkline', '_writer_clock', $load$
create or replace function trunkline._writer_clock() returns timestamptz
language sql as $$
    select case when pg_current_xact_id() is not null then clock_timestamp() end
$$; $load$);

-- Returns a new message id, having first given this transaction an id, likewise.
stale := trunkline._install_load(stale, 'trunkline', '_draw_id', $load$
create or replace function trunkline._draw_id(q trunkline.queue) returns bigint
language sql as $$
    select case when pg_current_xact_id() is not null then nextval(trunkline._ids(q)) end
$$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_microseconds', $load$
create or replace function trunkline._microseconds(at timestamptz) returns bigint
language sql stable as $$ select (date_part('epoch', at) * 1e6)::bigint $$; $load$);

-- Returns the time of the delivery that a receipt stands for.
stale := trunkline._install_load(stale, 'trunkline', '_received_at', $load$
create or replace function trunkline._received_at(receipt bigint) returns timestamptz
language sql stable as $$ select to_timestamp(receipt / 1e6::float8) $$; $load$);

-- The timed lanes are 1 to 5 for fresh messages and 6 to 10 for the rest, by priority.
stale := trunkline._install_load(stale, 'trunkline', '_lanes', $load$
create or replace function trunkline._lanes() returns smallint[]
language sql immutable as $$ select '{1,2,3,4,5,6,7,8,9,10}'::smallint[] $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_fresh_lane', $load$
create or replace function trunkline._fresh_lane(priority integer) returns smallint
language sql immutable as $$ select (3 + priority)::smallint $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_waiting_lane', $load$
create or replace function trunkline._waiting_lane(priority integer) returns smallint
language sql immutable as $$ select (8 + priority)::smallint $$; $load$);

-- Returns the id that the queue's next message will get.
stale := trunkline._install_load(stale, 'trunkline', '_next_id', $load$
create or replace function trunkline._next_id(q trunkline.queue) returns bigint
language sql as $$ select coalesce(pg_sequence_last_value(q.ids), 0) + 1 $$; $load$);

-- Returns a stored body as json, whichever column holds it.
stale := trunkline._install_load(stale, 'trunkline', '_body', $load$
create or replace function trunkline._body(body json, body_jsonb jsonb) returns json
language sql stable as $$ select coalesce(body, body_jsonb::json, 'null') $$; $load$);

-- Returns a body as jsonb. One that jsonb cannot hold, such as with \u0000, becomes a string of its
-- text.
stale := trunkline._install_load(stale, 'trunkline', '_to_jsonb', $load$
create or replace function trunkline._to_jsonb(body json) returns jsonb
language plpgsql stable strict as $$
begin
    return body::jsonb;
exception when data_exception or program_limit_exceeded then
    return to_jsonb(body::text);
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_body_jsonb', $load$
create or replace function trunkline._body_jsonb(body json, body_jsonb jsonb) returns jsonb
language sql stable as $$ select coalesce(body_jsonb, trunkline._to_jsonb(body)) $$; $load$);

-- Returns an error history with one more entry. It keeps the first entry and the last 24.
stale := trunkline._install_load(stale, 'trunkline', '_with_error', $load$
create or replace function trunkline._with_error(
    errors jsonb, attempt integer, at timestamptz, error text
) returns jsonb language sql stable as $$
    select case when jsonb_array_length(errors) >= 25 then errors - 1
                else coalesce(errors, '[]') end
        || jsonb_build_object('attempt', attempt, 'at', at, 'error', left(error, 4000))
$$; $load$);

-- Returns a message's error history, counting a lease that has lapsed.
stale := trunkline._install_load(stale, 'trunkline', '_with_lapse', $load$
create or replace function trunkline._with_lapse(
    errors jsonb, attempt integer, leased_until timestamptz
) returns jsonb language sql stable as $$
    select case when leased_until is null then errors
                else trunkline._with_error(errors, attempt, leased_until, 'the lease lapsed') end
$$; $load$);

-- Returns how many of the attempts in an error history ended in a lapsed lease.
stale := trunkline._install_load(stale, 'trunkline', '_lapses', $load$
create or replace function trunkline._lapses(errors jsonb) returns integer
language sql immutable as $$
    select coalesce(jsonb_array_length(
        jsonb_path_query_array(errors, '$[*] ? (@.error == "the lease lapsed")')), 0)
$$; $load$);

-- Cron expressions: parsing them, and finding their ticks. Nothing here reads or locks a table.
-- A "wall" time is what a clock in the zone shows. When that clock is changed, some wall times
-- never occur and others occur twice.

-- Returns the number that a value in a field stands for, or raises TL002. `names` count from `low`.
stale := trunkline._install_load(stale, 'trunkline', '_cron_value', $load$
create or replace function trunkline._cron_value(
    field text, given text, low integer, high integer, names text[]
) returns integer language plpgsql immutable as $$
declare
    value integer := case when given ~ '^[0-9]{1,9}$' then given::integer
                          else low - 1 + array_position(names, lower(given collate "C")) end;
begin
    if value is null or value not between low and high then
        perform trunkline._refuse(
            'cron''s ' || field,
            format('from %s to %s%s', low, high,
                   ' or ' || names[1] || ' to ' || names[cardinality(names)]),
            to_json(given)::text);
    end if;
    return value;
end $$; $load$);

-- Returns the values that one field allows, in order, or raises TL002.
stale := trunkline._install_load(stale, 'trunkline', '_cron_field', $load$
create or replace function trunkline._cron_field(
    field text, given text, low integer, high integer, names text[] default null
) returns integer[] language plpgsql immutable as $$
declare
    term text;
    parts text[];
    first integer;
    last integer;
    step integer;
    allowed integer[];
begin
    foreach term in array string_to_array(given, ',') loop
        parts := regexp_match(term, '^(?:\*|([^-*/]+)(?:-([^-*/]+))?)(?:/([^/]+))?$');
        if parts is null then
            perform trunkline._refuse('cron''s ' || field,
                'a list of *, values and ranges, each with an optional /step',
                to_json(given)::text);
        end if;
        first := trunkline._cron_value(field, coalesce(parts[1], low::text), low, high, names);
        last := case when parts[2] is not null
                         then trunkline._cron_value(field, parts[2], low, high, names)
                     when parts[1] is null or parts[3] is not null then high
                     else first end;
        step := trunkline._cron_value(
            field || ' step', coalesce(parts[3], '1'), 1, high - low + 1, null);
        if field = 'day of week' and last = 0 and first > 0 then
            last := 7;  -- as in sat-sun
        elsif last < first then
            perform trunkline._refuse(
                'cron''s ' || field, 'a range from low to high', to_json(term)::text);
        end if;
        allowed := allowed || array(select generate_series(first, last, step));
    end loop;
    return array(select v from generate_series(low, high) v where v = any(allowed));
end $$; $load$);

-- Returns a time zone's name as the server spells it, or raises TL002. The setting also takes
-- offsets such as UTC+3, and reads their sign backwards. They all have a digit, so only such names
-- pay for pg_timezone_names, which opens every zone's file.
stale := trunkline._install_load(stale, 'trunkline', '_time_zone', $load$
create or replace function trunkline._time_zone(given text) returns text
language plpgsql set timezone = 'UTC' as $$
begin
    if given !~ '[0-9]'
       or exists (select from pg_timezone_names z where lower(z.name) = lower(given)) then
        return set_config('timezone', given, true);
    end if;
    raise invalid_parameter_value;
exception when invalid_parameter_value then
    perform trunkline._refuse('time_zone', 'a zone that the server knows, such as Europe/Paris',
                              to_json(left(given, 100))::text);
end $$; $load$);

-- Returns an expression parsed, or raises TL002. The zone is one that _time_zone returned.
stale := trunkline._install_load(stale, 'trunkline', '_cron', $load$
create or replace function trunkline._cron(expression text, time_zone text) returns trunkline.cron
language plpgsql immutable as $$
declare
    fields text[] := array(select (regexp_matches(expression, '\S+', 'g'))[1]);
begin
    if length(expression) > 1000 then
        perform trunkline._refuse('cron', 'at most 1000 characters long', length(expression)::text);
    elsif cardinality(fields) = 1 then
        fields := string_to_array(case lower(fields[1] collate "C")
            when '@hourly' then '0 * * * *'
            when '@daily' then '0 0 * * *'
            when '@midnight' then '0 0 * * *'
            when '@weekly' then '0 0 * * 0'
            when '@monthly' then '0 0 1 * *'
            when '@yearly' then '0 0 1 1 *'
            when '@annually' then '0 0 1 1 *'
        end, ' ');
    end if;
    if cardinality(fields) is distinct from 5 then
        perform trunkline._refuse('cron',
            'five fields (minute, hour, day of month, month, day of week) or one of @hourly, '
            '@daily, @midnight, @weekly, @monthly, @yearly and @annually',
            to_json(expression)::text);
    end if;
    return row(
        expression, time_zone,
        trunkline._cron_field('minute', fields[1], 0, 59),
        trunkline._cron_field('hour', fields[2], 0, 23),
        trunkline._cron_field('day of month', fields[3], 1, 31),
        trunkline._cron_field('month', fields[4], 1, 12,
                              '{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}'),
        trunkline._cron_field('day of week', fields[5], 0, 7, '{sun,mon,tue,wed,thu,fri,sat}'),
        fields[3] not like '*%' and fields[5] not like '*%',
        fields[1] not like '*%' and fields[2] not like '*%')::trunkline.cron;
end $$; $load$);

-- Returns the first wall time later than `after` that matches, or null if none does by `horizon`.
stale := trunkline._install_load(stale, 'trunkline', '_next_wall', $load$
create or replace function trunkline._next_wall(
    c trunkline.cron, after timestamp, horizon timestamp
) returns timestamp language plpgsql immutable as $$
declare
    day timestamp := date_trunc('day', after);
    hour integer;
    minute integer;
begin
    while day <= horizon loop
        if date_part('month', day) <> all(c.months) then
            day := date_trunc('month', day) + interval '1 month';
            continue;
        end if;
        if (date_part('day', day) = any(c.days))::integer
           + (array[date_part('dow', day), date_part('isodow', day)]::integer[]
              && c.weekdays)::integer
           >= (case when c.either_day then 1 else 2 end) then
            foreach hour in array c.hours loop
                continue when day + make_time(hour, 59, 0) <= after;
                foreach minute in array c.minutes loop
                    if day + make_time(hour, minute, 0) > after then
                        return day + make_time(hour, minute, 0);
                    end if;
                end loop;
            end loop;
        end if;
        day := day + interval '1 day';
    end loop;
    return null;
end $$; $load$);

-- Returns how far the current zone's clock is set back in the 24 hours from `since`.
stale := trunkline._install_load(stale, 'trunkline', '_set_back', $load$
create or replace function trunkline._set_back(since timestamptz) returns interval
language sql stable as $$
    select make_interval(secs => greatest(
        0, date_part('timezone', since) - date_part('timezone', since + interval '24 hours')))
$$; $load$);

-- Returns the first tick later than `after`, or raises TL002 if there is none. A fixed time ticks
-- when the clock first reaches or passes it. Any other ticks whenever the clock shows a match.
-- The zone is set for this call, because AT TIME ZONE takes a name such as CET for a fixed offset.
stale := trunkline._install_load(stale, 'trunkline', '_next_tick', $load$
create or replace function trunkline._next_tick(c trunkline.cron, after timestamptz)
returns timestamptz language plpgsql set timezone = 'UTC' as $$
declare
    wall timestamp;
    horizon timestamp;
    earlier timestamptz;
    later timestamptz;
    repeat timestamptz;
begin
    perform set_config('timezone', c.time_zone, true);
    wall := after::timestamp - trunkline._set_back(after);
    horizon := wall + interval '50 years';  -- 29 February is a Sunday at least once in 40
    loop
        wall := trunkline._next_wall(c, wall, horizon);
        exit when wall is null;
        while c.fixed_time and wall::timestamptz::timestamp <> wall loop
            wall := wall + interval '1 minute';
        end loop;
        later := wall::timestamptz;  -- of two readings, PostgreSQL takes the later
        continue when later::timestamp <> wall;
        earlier := later - trunkline._set_back(later - interval '24 hours');
        if earlier::timestamp <> wall then
            earlier := later;
        end if;
        if earlier > after then
            return least(earlier, repeat);
        elsif later > after and not c.fixed_time then
            repeat := least(repeat, later);
        end if;
    end loop;
    perform trunkline._refuse('cron', 'a date and time that occurs in ' || c.time_zone,
                              to_json(c.expression) || ', which never fires');
end $$; $load$);

-- Returns the last tick up to `until`, given one that is no later. It bisects, so a gap of years
-- takes a few dozen steps.
stale := trunkline._install_load(stale, 'trunkline', '_last_tick', $load$
create or replace function trunkline._last_tick(
    c trunkline.cron, tick timestamptz, until timestamptz
) returns timestamptz language plpgsql as $$
declare
    middle timestamptz;
    following timestamptz;
begin
    while trunkline._next_tick(c, tick) <= until loop
        middle := to_timestamp((date_part('epoch', tick) + date_part('epoch', until)) / 2);
        following := trunkline._next_tick(c, middle);
        if following <= until then
            tick := following;
        else
            until := middle;
        end if;
    end loop;
    return tick;
end $$; $load$);

-- Returns the first `count` ticks of an expression that are later than `after`.
stale := trunkline._install_load(stale, 'trunkline', 'next_ticks', $load$
create or replace function trunkline.next_ticks(
    cron text,
    time_zone text default 'UTC',
    count integer default 5,
    after timestamptz default clock_timestamp()
) returns setof timestamptz language plpgsql as $$
declare
    c trunkline.cron := trunkline._cron(cron, trunkline._time_zone(time_zone));
begin
    if count is null or count not between 1 and 10000 then
        perform trunkline._refuse('count', 'from 1 to 10000', count::text);
    elsif after is null or after not between '1900-01-01 UTC' and '9000-01-01 UTC' then
        perform trunkline._refuse('after', 'a time from the year 1900 to 9000', after::text);
    end if;
    for n in 1..count loop
        after := trunkline._next_tick(c, after);
        return next after;
    end loop;
end $$; $load$);

-- Dead letters: messages that ran out of attempts or time, or were rejected. They stay until a user
-- redrives or purges them.

-- Moves locked messages to the dead letters, or to the queue that receives them, and returns how
-- many. With no reason given, each message's own is worked out.
stale := trunkline._install_load(stale, 'trunkline', '_bury', $load$
create or replace function trunkline._bury(q trunkline.queue, places tid[], given_reason text)
returns integer language plpgsql as $$
declare
    at timestamptz;
    target trunkline.queue;
    gone record;
begin
    if places is null or places = '{}' then
        return 0;
    end if;
    at := trunkline._writer_clock();
    select * into target from trunkline.queue t where t.id = q.dead_letter_queue_id;

    with removed as (
        delete from trunkline.message m where m.store = q.store and m.ctid = any(places)
        returning m.*, trunkline._with_lapse(m.errors, m.attempt, m.leased_until) as history,
            coalesce(given_reason, trunkline._death(
                q, trunkline._spent(m.attempt, m.excused), m.expires_at, at), 'expired') as reason
    ), dead as (
        select r.*, case when r.reason = 'expired'
            then trunkline._with_error(
                r.history, r.attempt, r.expires_at, 'its time to live ran out')
            else coalesce(r.history, '[]') end as final_errors
        from removed r order by r.id
    ), kept as (
        insert into trunkline.dead_letter (
            queue_id, id, sent_at, died_at, receipt, leased_until, attempt, priority, reason, key,
            errors, headers, body)
        select q.id, d.id, d.sent_at, at, d.receipt, d.leased_until, d.attempt, d.priority,
               d.reason, d.key, d.final_errors, d.headers, trunkline._body(d.body, d.body_jsonb)
        from dead d where target.id is null
    ), forwarded as (
        insert into trunkline.message (
            id, queue_id, store, track, lane, due, sent_at, priority, key, headers, body)
        select nextval((select trunkline._ids(target))), target.id, target.store, 1,
               trunkline._fresh_lane(d.priority), at, at, d.priority, d.key,
               coalesce(d.headers, '{}') || jsonb_build_object('dead_letter', jsonb_build_object(
                   'queue', q.name, 'id', d.id, 'reason', d.reason, 'attempt', d.attempt,
                   'sent_at', d.sent_at, 'errors', d.final_errors)),
               trunkline._body(d.body, d.body_jsonb)
        from dead d where target.id is not null
    )
    select array_agg(d.id) as ids, case when count(d.key) > 0 then array_agg(d.key) end as keys,
           array_agg(d.dedupe) as dedupes
    into gone from dead d;

    perform trunkline._after_leaving(q, gone.ids, gone.keys, gone.dedupes);
    perform trunkline._announce(target) where target.id is not null;
    return coalesce(cardinality(gone.ids), 0);
end $$; $load$);

-- Makes dead letters live again under their own ids, and returns where they are.
stale := trunkline._install_load(stale, 'trunkline', '_revive', $load$
create or replace function trunkline._revive(q trunkline.queue, letters tid[], reset boolean)
returns tid[] language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
    places tid[];
    lowest bigint;
begin
    with removed as (
        delete from trunkline.dead_letter d where d.ctid = any(letters) returning d.*
    ), revived as (
        insert into trunkline.message as m (
            id, queue_id, store, track, lane, due, sent_at, receipt, attempt, priority, key,
            errors, headers, body)
        select r.id, q.id, q.store, 1, trunkline._waiting_lane(r.priority), at, r.sent_at,
               r.receipt, case when reset then 0 else r.attempt end, r.priority, r.key, r.errors,
               r.headers, r.body
        from removed r
        returning m.ctid, m.id
    )
    select coalesce(array_agg(r.ctid), '{}'), min(r.id) into places, lowest from revived r;
    perform trunkline._note_revivals(q, places), trunkline._lower_lookout(q, lowest);
    return places;
end $$; $load$);

-- Acknowledges messages that died while their lease had lapsed. Nobody received them since, so the
-- late ack holds. Returns their ids.
stale := trunkline._install_load(stale, 'trunkline', '_ack_dead', $load$
create or replace function trunkline._ack_dead(
    q trunkline.queue, ids bigint[], receipts bigint[], archiving boolean
) returns bigint[] language plpgsql as $$
declare
    letters tid[] := array(
        select l.ctid from unnest(ids, receipts) u (id, receipt), lateral (
            select d.ctid from trunkline.dead_letter d
            where d.queue_id = q.id and d.id = u.id and d.receipt = u.receipt
              and d.leased_until is not null
            for update) l);
begin
    return case when letters = '{}' then '{}'
                else trunkline._remove(q, trunkline._revive(q, letters, false), archiving) end;
end $$; $load$);

-- Returns whether any error in a history holds this text. Null matches every history.
stale := trunkline._install_load(stale, 'trunkline', '_mentions', $load$
create or replace function trunkline._mentions(errors jsonb, wanted text) returns boolean
language sql immutable as $$
    select wanted is null
        or exists (select from jsonb_array_elements(errors) e
                   where strpos(e ->> 'error', wanted) > 0)
$$; $load$);

-- Locks the dead letters that match, and returns where they are.
stale := trunkline._install_load(stale, 'trunkline', '_choose_letters', $load$
create or replace function trunkline._choose_letters(
    q trunkline.queue, ids bigint[], error_contains text
) returns tid[] language plpgsql as $$
begin
    if ids = trunkline._unset_ids() then
        return array(
            select d.ctid from trunkline.dead_letter d
            where d.queue_id = q.id and trunkline._mentions(d.errors, error_contains)
            order by d.id for update);
    end if;
    perform trunkline._length('ids', ids);
    return array(
        select l.ctid from (select distinct unnest(ids) as id order by 1) u, lateral (
            select d.ctid from trunkline.dead_letter d
            where d.queue_id = q.id and d.id = u.id
              and trunkline._mentions(d.errors, error_contains)
            for update) l);
end $$; $load$);

-- Returns a page of dead letters, by id.
stale := trunkline._install_load(stale, 'trunkline', 'dead_letters', $load$
create or replace function trunkline.dead_letters(
    queue text, after_id bigint default 0, max_messages integer default 100,
    error_contains text default null
) returns table (
    id bigint, body json, errors jsonb, reason text, attempt integer, headers jsonb, key text,
    priority smallint, sent_at timestamptz, died_at timestamptz
) language plpgsql stable as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor');
    reader boolean := trunkline._may(q, 'consume');
    after bigint := trunkline._cursor(after_id);
begin
    return query
    select d.id, case when reader then d.body end, d.errors, d.reason, d.attempt,
           case when reader then d.headers end, d.key collate "default",
           d.priority, d.sent_at, d.died_at
    from trunkline.dead_letter d
    where d.queue_id = q.id and d.id > after and trunkline._mentions(d.errors, error_contains)
    order by d.id limit trunkline._count('max_messages', max_messages);
end $$; $load$);

-- Puts dead letters back in their queue, by default all, and returns how many. Each keeps its id
-- and errors, gets all its attempts again, and has no time to live or dedupe key.
stale := trunkline._install_load(stale, 'trunkline', 'redrive', $load$
create or replace function trunkline.redrive(
    queue text, ids bigint[] default trunkline._unset_ids(), error_contains text default null
) returns bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    places tid[] := trunkline._revive(q, trunkline._choose_letters(q, ids, error_contains), true);
begin
    perform trunkline._announce(q) where places <> '{}';
    return cardinality(places);
end $$; $load$);

-- Deletes dead letters, by default all, and returns how many.
stale := trunkline._install_load(stale, 'trunkline', 'purge_dead_letters', $load$
create or replace function trunkline.purge_dead_letters(
    queue text, ids bigint[] default trunkline._unset_ids(), error_contains text default null
) returns bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    letters tid[] := trunkline._choose_letters(q, ids, error_contains);
    keys text[];
begin
    with gone as (delete from trunkline.dead_letter d where d.ctid = any(letters) returning d.key)
    select array_agg(distinct g.key) into keys from gone g where g.key is not null;
    perform trunkline._pass_turn(q, keys);
    return cardinality(letters);
end $$; $load$);

-- Deduplication. A key is taken from its message's send until that message leaves the queue, and
-- then for the queue's dedupe window.
--
-- A sender takes a free key by inserting the row after its last, so twins meet in the primary key,
-- at any isolation level. It never inserts where it sees a row, and so waits neither for a consumer
-- who is freeing the key nor for upkeep deleting it. A key in steady use keeps its last row, which
-- is read first, ahead of all the dead ones.

-- Returns a key's last row, if it has one, and whether that makes it taken.
stale := trunkline._install_load(stale, 'trunkline', '_dedupe_row', $load$
create or replace function trunkline._dedupe_row(q trunkline.queue, wanted text)
returns table (place tid, serial bigint, id bigint, live boolean, taken boolean)
language sql stable as $$
    select d.ctid, d.serial, d.id, d.live, coalesce(d.until > clock_timestamp(), true)
           -- A row outlasts its message if a crash emptied the unlogged store.
           and (not d.live or exists (select from trunkline._message(q, d.id)))
    from trunkline.dedupe d where d.queue_id = q.id and d.key = wanted collate "C" and d.serial >= 0
    order by d.serial desc limit 1
$$; $load$);

-- Takes a key for a new message, unless another has it than the live message `ousted`. Returns
-- the id that the key now stands for, and the new message's, which it draws if it must.
stale := trunkline._install_load(stale, 'trunkline', '_take_dedupe', $load$
create or replace function trunkline._take_dedupe(
    q trunkline.queue, wanted text, expires_at timestamptz, ousted bigint,
    inout new_id bigint, out holder bigint
) language plpgsql as $$
declare
    last record;
    doomed boolean;    -- whether that row is being deleted
    serials bigint[];  -- where the row goes, and then where a twin who sees otherwise would look
    added tid[];
begin
    loop
        select * into last from trunkline._dedupe_row(q, wanted);
        if last.taken and (last.live and last.id = ousted) is not true then
            holder := last.id;
            return;
        elsif not found then
            serials := '{0,1}';
        else
            perform from trunkline.dedupe d where d.ctid = last.place for key share skip locked;
            doomed := not found;
            serials := case when doomed and last.serial > 0 then array[last.serial + 1, 0]
                            else array[last.serial + 1] end;
            if last.live and not last.taken then
                update trunkline.dedupe t set live = false, until = clock_timestamp()
                where t.ctid = (select d.ctid from trunkline.dedupe d
                                where d.ctid = last.place and d.until is null
                                for no key update skip locked);
            end if;
        end if;

        holder := coalesce(new_id, trunkline._draw_id(q));
        new_id := holder;
        -- The second follows from the first, so that a twin who loses is left holding no lock.
        with first as (
            insert into trunkline.dedupe as d (queue_id, key, serial, id, until)
            values (q.id, wanted, serials[1], holder, expires_at + q.dedupe_window)
            on conflict do nothing returning d.ctid
        ), second as (
            insert into trunkline.dedupe as d (queue_id, key, serial, id, live, until)
            select q.id, wanted, serials[2], holder, false, clock_timestamp()
            from first where serials[2] is not null
            on conflict do nothing returning d.ctid
        )
        select array(select * from first union all select * from second) into added;

        if doomed and current_setting('transaction_isolation') <> 'read committed' then
            -- If the row has gone by now, a twin that this snapshot hides may have started afresh.
            -- Locking it then raises a serialization failure.
            perform from trunkline.dedupe d where d.ctid = last.place for key share skip locked;
        end if;
        if cardinality(added) = cardinality(serials) and not exists (
            select from (select d.id from trunkline.dedupe d
                         where d.queue_id = q.id and d.key = wanted collate "C" and d.serial >= 0
                           and d.id <> holder
                         order by d.serial desc limit 1) other
            where other.id is distinct from last.id
        ) then
            if last.id is null then
                delete from trunkline.dedupe d where d.ctid = added[2];
            end if;
            return;
        end if;
        delete from trunkline.dedupe d where d.ctid = any(added);
    end loop;
end $$; $load$);

-- Takes the free keys of a batch. `ids` has each message's id, or its first twin's. `drawn` has the
-- id only where the message is to be inserted. Keys are taken in order, so batches cannot deadlock.
stale := trunkline._install_load(stale, 'trunkline', '_deduplicate', $load$
create or replace function trunkline._deduplicate(
    q trunkline.queue, dedupes text[], expires_at timestamptz, out ids bigint[], out drawn bigint[]
) language plpgsql as $$
begin
    with looked as materialized (
        select o.*, case when o.key is null or (o.first and o.holder is null)
                         then nextval((select trunkline._ids(q))) end as drawn
        from (select k.n, k.key collate "C", h.id as holder,
                     row_number() over (partition by k.key collate "C" order by k.n) = 1 as first
              from unnest(dedupes) with ordinality k (key, n)
              left join lateral (
                  select r.id from trunkline._dedupe_row(q, k.key) r where r.taken) h on true
              order by k.n) o
    ), settled as materialized (
        select l.n, l.key, l.drawn,
               case when l.key is null or l.drawn is null then l.holder
                    else (trunkline._take_dedupe(q, l.key, expires_at, null, l.drawn)).holder
               end as holder
        from (select * from looked order by key) l
    )
    select array_agg(r.id order by r.n),
           array_agg(case when r.drawn = r.id then r.id end order by r.n)
    into ids, drawn
    from (select s.n, s.drawn, coalesce(max(s.holder) over (partition by s.key), s.drawn) as id
          from settled s) r;
end $$; $load$);

-- Gives a new body to a message that waits, and returns whether it could.
stale := trunkline._install_load(stale, 'trunkline', '_replace', $load$
create or replace function trunkline._replace(
    q trunkline.queue, waiting bigint, new_body json, new_headers jsonb
) returns boolean language plpgsql as $$
begin
    update trunkline.message t set body = new_body, body_jsonb = null, headers = new_headers
    where t.store = q.store and t.ctid = (
        select m.ctid from trunkline.message m
        where m.queue_id = q.id and m.track = 1 and m.store = q.store and m.id = waiting
          and m.leased_until is null and coalesce(m.expires_at > clock_timestamp(), true)
        for update skip locked);
    return found;
end $$; $load$);

-- Waits for any open transaction that has called it for the same twin. The lock is an index entry
-- for a row that nobody will ever see. Advisory locks would run out after some thousands of keys.
stale := trunkline._install_load(stale, 'trunkline', '_lock_replacements', $load$
create or replace function trunkline._lock_replacements(
    q trunkline.queue, dedupe_key text, twin bigint
) returns void language plpgsql as $$
declare
    place tid;
begin
    insert into trunkline.dedupe as d (queue_id, key, serial, id)
    values (q.id, dedupe_key, -twin, 0) returning d.ctid into place;
    delete from trunkline.dedupe d where d.ctid = place;
end $$; $load$);

-- Sends one message with a dedupe key, and returns its id or its twin's. When `replacing`, a twin
-- that waits gets the new body. If a consumer has the twin, the new body must still be seen, so it
-- goes out as a new message that takes the key over.
stale := trunkline._install_load(stale, 'trunkline', '_send_once', $load$
create or replace function trunkline._send_once(
    q trunkline.queue, body json, headers jsonb, delay interval, deliver_at timestamptz, key text,
    dedupe_key text, priority integer, ttl interval, replacing boolean
) returns bigint language plpgsql as $$
declare
    place record := trunkline._place(delay, deliver_at, priority, ttl, true);
    take record;
    locked bigint;
    ousted bigint;
begin
    if dedupe_key is null then
        perform trunkline._refuse('dedupe', 'given when replace is true', null);
    end if;
    loop
        take := trunkline._take_dedupe(q, dedupe_key, place.expires_at, ousted, null);
        exit when take.holder = take.new_id;
        if not replacing or take.holder = ousted then
            return take.holder;
        elsif take.holder is distinct from locked then
            -- Replacements wait for each other here, so a locked row below is a consumer's.
            locked := take.holder;
            perform trunkline._lock_replacements(q, dedupe_key, locked);
        elsif trunkline._replace(q, locked, body, headers) then
            return locked;
        else
            ousted := locked;
        end if;
    end loop;
    return (trunkline._insert(
        q, place.sent_at, place.due, place.lane, place.expires_at, priority, array[body], headers,
        null, array[key], array[dedupe_key], array[take.holder]))[1];
end $$; $load$);

-- Frees the keys of messages that have left the queue, or starts their window. A key's first row
-- is deleted, but for about one in 16, which shows the next sender where to go on.
stale := trunkline._install_load(stale, 'trunkline', '_free_dedupes', $load$
create or replace function trunkline._free_dedupes(q trunkline.queue, ids bigint[], dedupes text[])
returns void language plpgsql as $$
declare
    held tid[] := array(
        select l.ctid from unnest(ids, dedupes) g (id, key), lateral (
            select d.ctid from trunkline.dedupe d
            where d.queue_id = q.id and d.key = g.key collate "C" and d.serial >= 0 and d.id = g.id
            order by d.serial desc limit 1) r, lateral (
            select d.ctid from trunkline.dedupe d
            where d.ctid = r.ctid and coalesce(d.until > clock_timestamp(), true)
            for no key update skip locked) l);
    deleted integer := 0;
begin
    if q.dedupe_window = interval '0' then
        delete from trunkline.dedupe t where t.ctid = any(array(
            select d.ctid from trunkline.dedupe d
            where d.ctid = any(held) and d.serial = 0 and not trunkline._is_milestone(d.id)
            for update skip locked));
        get diagnostics deleted = row_count;
    end if;
    if deleted < cardinality(held) then
        update trunkline.dedupe d set live = false, until = clock_timestamp() + q.dedupe_window
        where d.ctid = any(held);
    end if;
end $$; $load$);

-- Frees up to `batch` keys whose messages a crash took from the unlogged store, and returns how
-- many. A witness with an id tells of the crash, and gets an attempt once none is left.
stale := trunkline._install_load(stale, 'trunkline', '_free_lost_dedupes', $load$
create or replace function trunkline._free_lost_dedupes(batch integer) returns integer
language plpgsql as $$
declare
    witness record;
    freed integer := 0;
begin
    for witness in
        select m.ctid, -m.queue_id as queue_id from trunkline.message m
        where m.store = 1 and -m.queue_id > 0 and m.id > 0 and m.attempt = 0
        order by -m.queue_id for no key update skip locked
    loop
        with lost as (
            update trunkline.dedupe t set live = false, until = clock_timestamp()
            where t.ctid = any(array(
                select d.ctid from trunkline.dedupe d
                where d.queue_id = witness.queue_id and d.until is null and not exists (
                    select from trunkline.message m
                    where m.queue_id = d.queue_id and m.track = 1 and m.store = 1 and m.id = d.id
                    offset 0)
                limit batch - freed for no key update skip locked))
            returning 1
        )
        select freed + count(*) into freed from lost;
        exit when freed = batch;
        update trunkline.message m set attempt = 1 where m.store = 1 and m.ctid = witness.ctid;
    end loop;
    return freed;
end $$; $load$);

-- Frees lost keys, and deletes rows that were spent before `cutoff` and that every snapshot has
-- seen. Returns how many in all, up to `batch`. A key's last row goes only once it is alone, so a
-- sender finds 0 or 1 free.
stale := trunkline._install_load(stale, 'trunkline', '_forget_dedupes', $load$
create or replace function trunkline._forget_dedupes(
    batch integer, cutoff timestamptz, xid_age integer
) returns bigint language plpgsql as $$
declare
    freed integer := trunkline._free_lost_dedupes(batch);
begin
    delete from trunkline.dedupe t where t.ctid = any(array(
        select d.ctid from trunkline.dedupe d
        where d.until < cutoff and age(d.xmin) not between 0 and xid_age and (
            exists (select from trunkline.dedupe n where n.queue_id = d.queue_id and n.key = d.key
                      and n.serial > d.serial offset 0)
            or not exists (select from trunkline.dedupe n where n.queue_id = d.queue_id
                             and n.key = d.key and n.serial between 0 and d.serial - 1 offset 0))
        order by d.until limit batch - freed for update skip locked));
    get diagnostics batch = row_count;
    return freed + batch;
end $$; $load$);

-- Why a message is where it is. Takes no lease or lock, and writes nothing.

-- Returns the message or dead letter that a keyed message waits behind, and how.
stale := trunkline._install_load(stale, 'trunkline', '_blocker', $load$
create or replace function trunkline._blocker(
    q trunkline.queue, m trunkline.message, at timestamptz
) returns table (id bigint, how text) language sql stable as $$
    select b.id, b.how from (
        select 1, k.id, 'is leased' from trunkline._head(q, m.key) h,
            trunkline._key_holders(q, m.key, h.first_id, h.last_id) k
        where k.leased_until > at and k.id <> m.id
        union all
        (select 2, d.id, 'is a dead letter' from trunkline.dead_letter d
         where q.dead_letters_block_key and d.queue_id = q.id and d.key = m.key and d.id < m.id
         order by d.key, d.id limit 1)
        union all
        select 3, h.id, case when n.due > at then 'is delayed' else 'goes first' end
        from trunkline._head(q, m.key) h, trunkline._message(q, h.id) n where h.id < m.id
    ) b (rank, id, how)
    order by b.rank, b.id limit 1
$$; $load$);

-- Returns what keeps a queue from delivering any message now, or null.
stale := trunkline._install_load(stale, 'trunkline', '_obstacle', $load$
create or replace function trunkline._obstacle(q trunkline.queue, at timestamptz) returns text
language plpgsql stable as $$
begin
    return case
        when q.paused then 'the queue is paused'
        when q.max_leased <= (select count(*) from trunkline._admitted(q, at) a where a.running)
            then format('the queue has reached its limit of %s leases', q.max_leased)
        when trunkline._rate_opens(q, at) is not null
            then format('the queue has reached its rate of %s in %s', q.rate_limit, q.rate_period)
    end;
end $$; $load$);

-- Returns one row. `state` is that of peek, or dead, archived, gone, or unknown for an id not yet
-- given out. `next_run_at` is the earliest that it can be delivered, if that is known.
stale := trunkline._install_load(stale, 'trunkline', 'explain', $load$
create or replace function trunkline.explain(
    queue text, id bigint,
    out state text, out summary text, out attempt integer, out max_attempts integer,
    out consumer text, out leased_until timestamptz, out behind bigint,
    out next_run_at timestamptz, out expires_at timestamptz, out errors jsonb
) language plpgsql as $$
#variable_conflict use_variable
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor');
    at timestamptz := clock_timestamp();
    m trunkline.message;
    how text;
    spent integer;
begin
    if id is null then
        perform trunkline._refuse('id', 'a message id', null);
    end if;
    perform trunkline._hidden_store(q);
    max_attempts := q.max_attempts;
    select * into m from trunkline._message(q, id);
    if not found then
        select o.* into state, summary, attempt, errors from (
            select 'dead', format('It became a dead letter at %s: %s. Redrive it to run it again.',
                                  d.died_at, d.reason), d.attempt, d.errors
            from trunkline.dead_letter d where d.queue_id = q.id and d.id = id
            union all
            select 'archived', format('It was archived at %s.', a.archived_at), a.attempt,
                   coalesce(a.errors, '[]')
            from trunkline.archive a where a.queue_id = q.id and a.id = id
            union all
            select 'gone',
                   'It was acknowledged, removed or forwarded as a dead letter, or its send '
                           'has not committed.', null, '[]'
            where id between 1 and trunkline._next_id(q) - 1
            union all
            select 'unknown', 'No message has had this id.', null, '[]'
        ) o limit 1;
        return;
    end if;

    state := trunkline._state(q, m.id, m.key, m.due, m.leased_until, at);
    attempt := m.attempt;
    spent := trunkline._spent(m.attempt, m.excused);
    expires_at := m.expires_at;
    errors := coalesce(m.errors, '[]');
    if state = 'leased' then
        consumer := m.consumer;
        leased_until := m.leased_until;
        next_run_at := case when trunkline._death(q, spent, expires_at, leased_until) is null
                            then leased_until end;
        summary := format('%s holds it until %s, on attempt %s.', consumer, leased_until, attempt);
        return;
    end if;

    errors := coalesce(trunkline._with_lapse(m.errors, m.attempt, m.leased_until), '[]');
    select b.id, b.how into behind, how from trunkline._blocker(q, m, at) b;
    if trunkline._death(q, spent, expires_at, greatest(at, m.due)) is not null then
        summary := format('It will become a dead letter: %s.',
                          trunkline._death(q, spent, expires_at, greatest(at, m.due)));
    elsif behind is not null then
        summary := format('It waits behind message %s of its key, which %s.', behind, how);
    else
        next_run_at := case when not q.paused
                            then greatest(at, m.due, trunkline._rate_opens(q, at)) end;
        summary := case when state = 'ready' then 'It is ready for the next consumer'
                        when attempt > 0 then format('It will be tried again at %s', m.due)
                        else format('It is delayed until %s', m.due) end
            || coalesce(', but ' || trunkline._obstacle(q, at), '') || '.';
    end if;
end $$; $load$);

-- The floor keeps claims off the dead index entries that acknowledged messages leave, whether or
-- not vacuum may remove them yet. A floor row promises that nothing below it needs delivering,
-- with two exceptions that it lists:
--
--   * A transaction that was open may commit entries below it, or let go of rows that it holds.
--     A claim that finds one finished starts from the lower position kept for it.
--   * An express lease below it may lapse. A lease watch says where and when. Leased rows are left
--     alone, because their holders would otherwise wait for whoever moved them.
--
-- Raising the floor takes no lock, and rival rows do no harm.

-- A snapshot does not list subtransactions, so it alone would call them all finished.
stale := trunkline._install_load(stale, 'trunkline', '_has_finished', $load$
create or replace function trunkline._has_finished(xid xid8, seen pg_snapshot) returns boolean
language sql as $$
    select pg_visible_in_snapshot(xid, seen) and pg_xact_status(xid) is distinct from 'in progress'
$$; $load$);

-- Returns whether the caller may see what a listed transaction wrote.
stale := trunkline._install_load(stale, 'trunkline', '_is_uncovered', $load$
create or replace function trunkline._is_uncovered(xid xid8, seen pg_snapshot) returns boolean
language sql as $$
    select trunkline._has_finished(xid, seen) or (xid = pg_current_xact_id_if_assigned()) is true
$$; $load$);

-- Returns a floor lowered for each listed transaction that `seen` shows as finished, or that is
-- the caller's own. The oldest come first, so the first that counts is often as low as any.
stale := trunkline._install_load(stale, 'trunkline', '_lowered', $load$
create or replace function trunkline._lowered(inout f trunkline.floor, seen pg_snapshot)
language plpgsql as $$
declare
    xid xid8;
    i integer := 0;
begin
    foreach xid in array coalesce(f.open_xids, '{}') loop
        i := i + 1;
        continue when not trunkline._is_uncovered(xid, seen);
        if f.open_ids[i] < f.express_from then
            f.express_from := f.open_ids[i];
            f.reached := least(f.reached, f.express_from);
        end if;
        f.timed_from := least(f.timed_from, f.open_dues[i]);
        f.handovers_from := least(f.handovers_from, f.open_dues[i]);
        exit when f.express_from <= all(f.open_ids[i + 1:])
              and greatest(f.timed_from, f.handovers_from) <= all(f.open_dues[i + 1:]);
    end loop;
end $$; $load$);

-- Returns where a claim in this transaction starts. A row from before the server started is
-- ignored, because transaction ids do not survive a restore.
stale := trunkline._install_load(stale, 'trunkline', '_floor', $load$
create or replace function trunkline._floor(q trunkline.queue) returns trunkline.floor
language plpgsql as $$
declare
    f trunkline.floor;
begin
    select * into f from trunkline.floor t where t.queue_id = q.id order by t.serial desc limit 1;
    return case
        when f.server_start is distinct from pg_postmaster_start_time()
            or f.marked_at > clock_timestamp()
            then trunkline._no_floor()
        when f.open_xids is null then f
        else trunkline._lowered(f, pg_current_snapshot()) end;
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_no_floor', $load$
create or replace function trunkline._no_floor() returns trunkline.floor
language plpgsql immutable as $$
begin
    return row(null, null, null, 0, '-infinity', 0, 0, '-infinity', null, '-infinity', 'infinity',
               '-infinity', null, null, null, null)::trunkline.floor;
end $$; $load$);

-- Returns the transactions, other than the caller's, that have ids below `bound` and that `seen`
-- does not show as finished.
stale := trunkline._install_load(stale, 'trunkline', '_open_xids', $load$
create or replace function trunkline._open_xids(seen pg_snapshot, bound bigint) returns setof xid8
language sql stable as $$
    select o.xid
    from (select pg_snapshot_xip(seen) union all
          select generate_series(pg_snapshot_xmax(seen)::text::bigint, bound - 1)::text::xid8
    ) o (xid)
    where o.xid is distinct from pg_current_xact_id_if_assigned()
$$; $load$);

-- Returns a transaction id later than any given out so far. The caller's own may be old, so it
-- draws one for a subtransaction, and aborts that.
stale := trunkline._install_load(stale, 'trunkline', '_new_xid', $load$
create or replace function trunkline._new_xid() returns bigint
language plpgsql as $$
declare
    own bigint := pg_current_xact_id()::text::bigint;
    drawn bigint;
begin
    insert into trunkline.lease_watch as w (queue_id, due, first_id, last_id)
    values (0, clock_timestamp(), 0, 0) returning w.xmin::text::bigint into drawn;
    raise exception using errcode = 'TL999';
exception when sqlstate 'TL999' then
    return own + ((drawn - own) & 4294967295);
end $$; $load$);

-- Drops the watches from `since` on that no longer cover a message, up to the first that does.
-- Returns when that one is due.
stale := trunkline._install_load(stale, 'trunkline', '_next_lapse', $load$
create or replace function trunkline._next_lapse(q trunkline.queue, since timestamptz)
returns timestamptz language plpgsql as $$
declare
    w record;
    next_lapse timestamptz := 'infinity';
    spent tid[];
begin
    for w in
        select t.ctid, t.* from trunkline.lease_watch t
        where t.queue_id = q.id and t.due >= since order by t.due
    loop
        if exists (select from trunkline.message m
                   where m.queue_id = q.id and m.track = 0 and m.store = q.store
                     and m.id between w.first_id and w.last_id and m.leased_until = w.due) then
            next_lapse := w.due;
            exit;
        end if;
        spent := spent || w.ctid;
    end loop;
    if spent is not null then
        delete from trunkline.lease_watch t where t.ctid = any(array(
            select s.ctid from trunkline.lease_watch s where s.ctid = any(spent)
            for update skip locked));
    end if;
    return next_lapse;
end $$; $load$);

-- Watches the leases from f's express floor up to raised's. The caller may have assumed that no
-- message in that stretch waits for its first lease; one that does stops the floor.
stale := trunkline._install_load(stale, 'trunkline', '_watch_leases', $load$
create or replace function trunkline._watch_leases(
    q trunkline.queue, f trunkline.floor, inout raised trunkline.floor, holders xid[]
) language plpgsql as $$
begin
    with passed as materialized (
        select m.leased_until as due, min(m.id) as first_id, max(m.id) as last_id
        from trunkline.message m
        where m.queue_id = q.id and m.track = 0 and m.store = q.store
          and m.id >= f.express_from and m.id < raised.express_from
          and (m.leased_until is not null or m.xmax <> all(holders))
        group by m.leased_until, m.id >> 10
    ), watched as (
        insert into trunkline.lease_watch (queue_id, due, first_id, last_id)
        select q.id, p.* from passed p where p.due is not null
    )
    select least(raised.express_from, min(p.first_id) filter (where p.due is null)),
           least(raised.next_lapse, min(p.due))
    into raised.express_from, raised.next_lapse from passed p;
end $$; $load$);

-- Returns the running transactions that have locked the entries at which `f` stopped. One that did
-- so after a savepoint is known only by its subtransaction. `own_id` is an entry that the caller
-- holds.
stale := trunkline._install_load(stale, 'trunkline', '_blockers', $load$
create or replace function trunkline._blockers(
    q trunkline.queue, f trunkline.floor, own_id bigint, bound bigint
) returns setof xid8 language sql as $$
    select w.xid from (
        select m.xmax from trunkline.message m
        where m.queue_id = q.id and m.track = 0 and m.store = q.store and m.id = f.express_from
          and m.leased_until is null and m.id is distinct from own_id
        union all
        select t.xmax from unnest(f.lanes_from) with ordinality l (due, lane), lateral (
            select m.xmax from trunkline.message m
            where m.lane = l.lane::smallint and m.queue_id = q.id and m.store = q.store
              and m.due = l.due
            order by m.id limit 1) t
    ) e, lateral (
        select greatest(bound - ((bound - e.xmax::text::bigint) & 4294967295), 0)::text::xid8
    ) w (xid)
    where e.xmax <> 0 and pg_xact_status(w.xid) = 'in progress'
$$; $load$);

-- Lists in `raised` the transactions that are open, each with the lowest position that it can
-- uncover. One that is new since `f` wrote nothing below f's marks. Those in `holders` also answer
-- for the rows that they have locked, which the floor has stepped over, and all of them for a row
-- that has changed hands since.
stale := trunkline._install_load(stale, 'trunkline', '_list_open', $load$
create or replace function trunkline._list_open(
    q trunkline.queue, f trunkline.floor, inout raised trunkline.floor, holders xid[]
) language plpgsql as $$
begin
    with held as materialized (
        select e.xmax as holder, min(e.id) as id, min(e.due) as due from (
            select m.xmax, m.id, null::timestamptz as due from trunkline.message m
            where m.queue_id = q.id and m.track = 0 and m.store = q.store
              and m.id >= f.express_from and m.id < raised.express_from and m.leased_until is null
            union all
            select t.xmax, null, t.due from unnest(trunkline._lanes()) l (lane), lateral (
                select m.xmax, m.due from trunkline.message m
                where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
                  and m.due >= least(f.lanes_from[l.lane], f.timed_from)
                  and m.due < least(raised.lanes_from[l.lane], raised.timed_from)
                order by m.due offset 0) t
        ) e where holders <> '{}' group by 1
    )
    select array_agg(o.xid),
           array_agg(least(coalesce(f.open_ids[o.was], f.marked_id), h.id)),
           array_agg(least(coalesce(f.open_dues[o.was], f.marked_at), h.due)),
           least(min(h.id), case when holders <> '{}' then f.held_from end)
    into raised.open_xids, raised.open_ids, raised.open_dues, raised.held_from
    from (select x as xid, array_position(f.open_xids, x) as was from unnest(raised.open_xids) x) o,
    lateral (select min(t.id) as id, min(t.due) as due from held t
             where o.xid::xid = any(holders)
               and (t.holder = o.xid::xid or t.holder <> all(holders))) h;
end $$; $load$);

-- Returns whether a claim that finds the floor too low should be the one to raise it. Its rivals
-- find the same until it commits, so where there may be many, one message in 64 is enough, unless the
-- floor has fallen far behind. A try-lock would let an open transaction hold the floor down.
stale := trunkline._install_load(stale, 'trunkline', '_volunteers', $load$
create or replace function trunkline._volunteers(f trunkline.floor, wanted integer, at timestamptz)
returns boolean language sql as $$
    select coalesce(cardinality(f.open_xids), 0) <= 4 or f.next_sweep <= at
        or f.timed_from < at - interval '2 seconds' or random() * 64 < wanted
$$; $load$);

-- Appends a floor row that starts from `f`, and deletes f's own. `reached` is how far the caller
-- found the express lane drained, if it looked.
stale := trunkline._install_load(stale, 'trunkline', '_raise_floor', $load$
create or replace function trunkline._raise_floor(
    q trunkline.queue, f trunkline.floor, reached bigint
) returns void language plpgsql as $$
declare
    -- In this order: whoever wrote below the marks has an id below `bound`, and so is either
    -- visible to every statement here, or listed as open.
    seen pg_snapshot := pg_current_snapshot();
    marked_id bigint := trunkline._next_id(q);
    marked_at timestamptz := clock_timestamp();
    bound bigint := trunkline._new_xid();
    sweeping boolean := f.next_sweep <= marked_at;
    raised trunkline.floor := f;
    holders xid[];
begin
    if bound - pg_snapshot_xmax(seen)::text::bigint > 1000 then
        return;  -- This transaction's snapshot is too old to be of use to others.
    end if;
    f := trunkline._lowered(f, seen);  -- Some may have finished since the caller looked.
    if sweeping then
        -- A clock that was set back puts entries below the timed lanes' floors.
        f.timed_from := '-infinity';
        f.handovers_from := '-infinity';
        f.next_lapse := '-infinity';
    end if;

    -- The floor steps over rows that are locked by `holders`: those that were open last time too.
    select array_agg(distinct o.xid), coalesce(array_agg(o.xid::xid) filter (where o.old), '{}')
    into raised.open_xids, holders
    from (select x, false from trunkline._open_xids(seen, bound) x
          union all
          select x, true from unnest(f.open_xids) x where not trunkline._has_finished(x, seen)
          union all
          select x, true from trunkline._blockers(q, f, reached, bound) x
          where f.open_xids is not null
    ) o (xid, old)
    where o.xid <> pg_current_xact_id();

    raised.timed_from := marked_at;
    raised.open_ids := null;
    raised.open_dues := null;
    raised.held_from := null;
    select
        coalesce((
            select m.id from trunkline.message m
            where m.queue_id = q.id and m.track = 0 and m.store = q.store
              and m.id >= greatest(reached, f.express_from) and m.id < marked_id
              and m.leased_until is null and m.xmax <> all(holders)
            order by m.id limit 1), marked_id),
        (select case when count(e.due) > 0 then array_agg(e.due) end
         from unnest(trunkline._lanes()) l (lane) left join lateral (
            select m.due from trunkline.message m
            where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
              and m.due >= least(f.lanes_from[l.lane], f.timed_from) and m.due < marked_at
              and m.xmax <> all(holders)
            order by m.due limit 1) e on true),
        least(marked_at, (
            select h.due from trunkline.handover h
            where h.queue_id = q.id and h.due >= f.handovers_from order by h.due limit 1))
    into raised.express_from, raised.lanes_from, raised.handovers_from;

    -- Leases are watched last, so that one whose holder commits meanwhile is not missed by both.
    if raised.open_xids is not null then
        raised := trunkline._list_open(q, f, raised, holders);
    end if;
    if f.next_lapse < 'infinity' then
        raised.next_lapse := trunkline._next_lapse(q, f.next_lapse);
    end if;
    raised := trunkline._watch_leases(q, f, raised, holders);
    if sweeping then
        raised.next_sweep := marked_at
            + greatest(interval '1 minute', 100 * (clock_timestamp() - marked_at));
    end if;

    with superseded as (
        delete from trunkline.floor t where t.ctid = any(array(
            select o.ctid from trunkline.floor o
            where o.queue_id = q.id
              and o.serial between case when sweeping then 0 else f.serial end and f.serial
            for update skip locked))
    )
    insert into trunkline.floor (
        queue_id, server_start, marked_id, marked_at, reached, express_from, timed_from, lanes_from,
        handovers_from, next_lapse, next_sweep, open_xids, open_ids, open_dues, held_from)
    values (q.id, pg_postmaster_start_time(), marked_id, marked_at,
            greatest(reached, raised.express_from), raised.express_from, raised.timed_from,
            raised.lanes_from, raised.handovers_from, raised.next_lapse, raised.next_sweep,
            raised.open_xids, raised.open_ids, raised.open_dues, raised.held_from);
exception when serialization_failure then
    null;  -- A transaction with a newer snapshot has raised it.
end $$; $load$);

-- Returns whether a package that speaks a schema version can use this one. A release that keeps
-- the calls of earlier ones counts them in `earlier`, so that their programs outlast the upgrade.
stale := trunkline._install_load(stale, 'trunkline', '_serves', $load$
create or replace function trunkline._serves(package integer) returns boolean
language sql stable as $$
    select trunkline.schema_version() - package between 0 and s.earlier from (values (0)) s (earlier)
$$; $load$);

-- What the holder of a lease can do for its message, besides extending or settling it. Each function
-- returns false if the receipt is stale, and waits for a transaction that has the row.

-- Keeps a message and its key from other receivers until this transaction ends, even past its lease.
-- It locks the row and writes nothing, so serializable callers do not conflict over index pages.
stale := trunkline._install_load(stale, 'trunkline', 'hold', $load$
create or replace function trunkline.hold(queue text, id bigint, receipt bigint)
returns boolean language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
begin
    perform trunkline._check_receipts(array[id], array[receipt]);
    return (trunkline._lock(q, array[id], array[receipt]))[1] is not null;
end $$; $load$);

-- Has this delivery's attempt given back if its lease lapses. The lapse is still recorded.
stale := trunkline._install_load(stale, 'trunkline', 'excuse', $load$
create or replace function trunkline.excuse(queue text, id bigint, receipt bigint)
returns boolean language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    places tid[];
begin
    perform trunkline._check_receipts(array[id], array[receipt]);
    places := trunkline._lock(q, array[id], array[receipt]);
    update trunkline.message m set excused = true where m.store = q.store and m.ctid = any(places);
    return found;
end $$; $load$);

-- Looking at live messages. Nothing here takes a lease or a lock, or writes.

-- Returns the store that this server cannot read, or -1. A standby refuses even to plan a query
-- that might reach the unlogged store, so there the caller's plans are made for their arguments.
-- Raises 55000 if that store holds `q`.
stale := trunkline._install_load(stale, 'trunkline', '_hidden_store', $load$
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
end $$; $load$);

-- Returns a floor to look from. No row is from a standby's own start, but one that is lowered for
-- all of its open transactions is true whatever became of them.
stale := trunkline._install_load(stale, 'trunkline', '_looking_floor', $load$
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
end $$; $load$);

-- Returns the lowest id that an express message can have, given a floor.
stale := trunkline._install_load(stale, 'trunkline', '_express_start', $load$
create or replace function trunkline._express_start(q trunkline.queue, f trunkline.floor)
returns table (id bigint) language sql stable as $$
    select least(f.express_from, f.held_from,
                 (select min(w.first_id) from trunkline.lease_watch w
                  where f.next_lapse < 'infinity' and w.queue_id = q.id and w.due >= f.next_lapse))
    offset 0
$$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_lowest_express', $load$
create or replace function trunkline._lowest_express(q trunkline.queue) returns bigint
language plpgsql as $$
declare
    f trunkline.floor := trunkline._looking_floor(q);
begin
    perform trunkline._hidden_store(q);
    return (select s.id from trunkline._express_start(q, f) s);
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_has_turn', $load$
create or replace function trunkline._has_turn(
    q trunkline.queue, key text, id bigint, at timestamptz
) returns boolean language plpgsql stable as $$
begin
    return exists (select from trunkline._turn(q, key, at) t where t.id = _has_turn.id);
end $$; $load$);

-- Returns ready, delayed, leased, or blocked for one that waits for its key.
stale := trunkline._install_load(stale, 'trunkline', '_state', $load$
create or replace function trunkline._state(
    q trunkline.queue, id bigint, key text, due timestamptz, leased_until timestamptz,
    at timestamptz
) returns text language sql stable as $$
    select case when leased_until > at then 'leased'
                when due > at then 'delayed'
                when key is null or trunkline._has_turn(q, key, id, at) then 'ready'
                else 'blocked' end
$$; $load$);

-- Returns a page of live messages in any state, by id.
stale := trunkline._install_load(stale, 'trunkline', 'peek', $load$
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
end $$; $load$);

-- Returns a queue's counts, or the overview's for every queue. `oldest_age` is how long the message
-- that has been available longest has waited. `sent` is the last id given out.
stale := trunkline._install_load(stale, 'trunkline', 'stats', $load$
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
end $$; $load$);

-- Keys. It is a message's turn when it has its key's lowest id and no lease on the key is running.
--
-- Senders put keyed messages in the lanes without looking. A receiver that meets one whose turn it
-- is not parks it. Whoever may have changed a key's turn brings the next message back to a lane,
-- or else leaves a handover, because it cannot see its rivals' uncommitted work. A later receiver
-- looks at those keys again, so the last change to a key is always followed by a complete look.
--
-- What rules out two holders is in turns.sql.

-- Returns the message whose turn it is, or no row if the key is empty, held or blocked.
stale := trunkline._install_load(stale, 'trunkline', '_turn', $load$
create or replace function trunkline._turn(q trunkline.queue, wanted text, at timestamptz)
returns table (id bigint, place tid, parked boolean) language sql stable as $$
    select h.id, h.place, h.parked from trunkline._head(q, wanted) h
    where not exists (
           select from trunkline._key_holders(q, wanted, greatest(h.first_id, h.id), h.last_id) k
           where k.leased_until > at offset 0)
      and (not q.dead_letters_block_key or coalesce((
           select d.id > h.id from trunkline.dead_letter d
           where d.queue_id = q.id and d.key = wanted collate "C"
           order by d.key, d.id limit 1), true))
$$; $load$);

-- Moves to a lane each parked message whose turn it is. Returns how many it moved, the keys for
-- which it moved none, and among those the keys whose message another transaction has locked.
stale := trunkline._install_load(stale, 'trunkline', '_promote', $load$
create or replace function trunkline._promote(
    q trunkline.queue, keys text[], out promoted integer, out unmoved text[], out missed text[]
) language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
    places tid[];
begin
    select array_agg(l.ctid) filter (where l.ctid is not null),
           array_agg(k.key) filter (where l.ctid is null),
           array_agg(k.key) filter (where l.ctid is null and t.parked)
    into places, unmoved, missed
    from (select distinct u collate "C" as key from unnest(keys) u) k
    left join lateral (
        select * from trunkline._turn(q, k.key, at) t where t.parked offset 0) t on true
    left join lateral (
        select m.ctid from trunkline.message m
        where m.store = q.store and m.ctid = t.place and m.lane is null
        for update skip locked) l on true;

    promoted := coalesce(cardinality(places), 0);
    if promoted > 0 then
        update trunkline.message m
        set lane = trunkline._waiting_lane(m.priority), due = greatest(m.due, at)
        where m.store = q.store and m.ctid = any(places);
    end if;
end $$; $load$);

-- To be called after any change that can move these keys' turns. Returns how many messages it
-- brought back to a lane. Waits for nothing.
stale := trunkline._install_load(stale, 'trunkline', '_pass_turn', $load$
create or replace function trunkline._pass_turn(q trunkline.queue, keys text[]) returns integer
language plpgsql as $$
declare
    result record;
begin
    if keys is null or keys = '{}' then
        return 0;
    end if;
    -- A key with a message back in a lane needs no handover: a receiver will meet that message.
    result := trunkline._promote(q, keys);
    if result.unmoved is not null then
        insert into trunkline.handover (queue_id, due, keys)
        values (q.id, trunkline._writer_clock(), result.unmoved);
    end if;
    perform trunkline._wake(q);
    return result.promoted;
end $$; $load$);

-- Returns the keys of a queue's dead letters.
stale := trunkline._install_load(stale, 'trunkline', '_dead_keys', $load$
create or replace function trunkline._dead_keys(q trunkline.queue) returns text[]
language sql stable as $$
    select array(select d.key from trunkline.dead_letter d
                 where d.queue_id = q.id and d.key is not null)
$$; $load$);

-- To be called when dead letters stop blocking their keys. More may die before that commits, so it
-- also leaves a handover with a null key, which stands for the keys of all dead letters.
stale := trunkline._install_load(stale, 'trunkline', '_unblock_keys', $load$
create or replace function trunkline._unblock_keys(q trunkline.queue) returns void
language plpgsql as $$
begin
    perform trunkline._pass_turn(q, trunkline._dead_keys(q));
    insert into trunkline.handover (queue_id, due, keys)
    values (q.id, trunkline._writer_clock(), array[null]);
end $$; $load$);

-- Looks again at the keys in the queue's handovers, and deletes those. The caller's own must wait
-- until it has committed.
stale := trunkline._install_load(stale, 'trunkline', '_take_handovers', $load$
create or replace function trunkline._take_handovers(q trunkline.queue, since timestamptz)
returns void language plpgsql as $$
declare
    waiting text[];
begin
    with taken as (
        delete from trunkline.handover t where t.ctid = any(array(
            select h.ctid from trunkline.handover h where h.queue_id = q.id and h.due >= since
              and h.writer is distinct from pg_current_xact_id_if_assigned()
            for update skip locked))
        returning t.keys
    )
    select array_agg(k) into waiting from taken t, unnest(t.keys) k;
    if waiting is not null then
        if q.dead_letters_block_key or num_nulls(variadic waiting) > 0 then
            -- The option may have been lifted since the caller read it. See _unblock_keys.
            q.dead_letters_block_key := (
                select t.dead_letters_block_key from trunkline.queue t where t.id = q.id);
            if num_nulls(variadic waiting) > 0 then
                waiting := waiting || trunkline._dead_keys(q);
            end if;
        end if;
        waiting := (trunkline._promote(q, waiting)).missed;
    end if;
    if waiting is not null then
        insert into trunkline.handover (queue_id, due, keys)
        values (q.id, trunkline._writer_clock(), waiting);
    end if;
exception when serialization_failure then
    null;  -- A transaction with a newer snapshot has taken them.
end $$; $load$);

-- Takes messages out of the lanes until their turn. Returns how many others that brought back.
stale := trunkline._install_load(stale, 'trunkline', '_park', $load$
create or replace function trunkline._park(q trunkline.queue, places tid[], at timestamptz)
returns integer language plpgsql as $$
declare
    free tid[] := trunkline._lock_available(q, places, at, null);
    keys text[];
begin
    with parked as (
        update trunkline.message m set lane = null, slot = null
        where m.store = q.store and m.ctid = any(free) returning m.key
    )
    select array_agg(distinct p.key) into keys from parked p;
    return trunkline._pass_turn(q, keys);
end $$; $load$);

-- Limits on leases and on rate, across all consumers. Claims on a limited queue go one at a time,
-- under a lock that is held until they commit. A receiver that finds it taken gets nothing.

stale := trunkline._install_load(stale, 'trunkline', '_admission_lock', $load$
create or replace function trunkline._admission_lock(q trunkline.queue) returns bigint
language sql immutable as $$ select hashtextextended('trunkline.admission', q.id) $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_last_admission', $load$
create or replace function trunkline._last_admission(q trunkline.queue)
returns setof trunkline.admission language sql stable as $$
    select * from trunkline.admission a where a.queue_id = q.id order by a.at desc limit 1
$$; $load$);

-- Returns the oldest claim that still counts towards the rate, with the messages given since.
stale := trunkline._install_load(stale, 'trunkline', '_rate_window', $load$
create or replace function trunkline._rate_window(q trunkline.queue, at timestamptz)
returns table (opened_at timestamptz, used bigint) language sql stable as $$
    select f.at, l.total_after - f.total_before
    from trunkline._last_admission(q) l, (
        select * from trunkline.admission a
        where a.queue_id = q.id and a.at > _rate_window.at - q.rate_period order by a.at limit 1) f
$$; $load$);

-- Returns when the rate limit next allows a message, or null if it does now.
stale := trunkline._install_load(stale, 'trunkline', '_rate_opens', $load$
create or replace function trunkline._rate_opens(q trunkline.queue, at timestamptz)
returns timestamptz language sql stable as $$
    select w.opened_at + q.rate_period from trunkline._rate_window(q, at) w
    where w.used >= q.rate_limit
$$; $load$);

-- Returns the admitted messages that are not settled, and whether each lease is still running.
stale := trunkline._install_load(stale, 'trunkline', '_admitted', $load$
create or replace function trunkline._admitted(q trunkline.queue, at timestamptz)
returns table (id bigint, running boolean) language sql stable as $$
    select m.id, m.leased_until > _admitted.at
    from trunkline._last_admission(q) a, unnest(a.leased_ids) i (id),
         lateral trunkline._message(q, i.id) m
    where m.leased_until is not null
$$; $load$);

-- Returns whether another transaction has locked a live message, as `hold` does. If none has, the
-- caller now has.
stale := trunkline._install_load(stale, 'trunkline', '_is_held', $load$
create or replace function trunkline._is_held(q trunkline.queue, wanted bigint) returns boolean
language plpgsql as $$
declare
    found_on smallint := (select m.track from trunkline._message(q, wanted) m);
begin
    perform from trunkline.message m
    where m.queue_id = q.id and m.track = found_on and m.store = q.store and m.id = wanted
    for update skip locked;
    return found_on is not null and not found;
end $$; $load$);

-- Returns how many of `wanted` messages the limits allow now. Takes the queue's admission lock.
stale := trunkline._install_load(stale, 'trunkline', '_allowance', $load$
create or replace function trunkline._allowance(q trunkline.queue, wanted integer) returns integer
language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
begin
    if not pg_try_advisory_xact_lock(trunkline._admission_lock(q)) then
        return 0;
    end if;
    return greatest(0, least(
        wanted,
        q.max_leased - (select count(*) from trunkline._admitted(q, at) a
                        where case when a.running then true else trunkline._is_held(q, a.id) end),
        q.rate_limit - coalesce((select w.used from trunkline._rate_window(q, at) w), 0)));
end $$; $load$);

-- Records that the holder of the admission lock leased `ids`, of which `delivered` just now.
stale := trunkline._install_load(stale, 'trunkline', '_admit', $load$
create or replace function trunkline._admit(q trunkline.queue, ids bigint[], delivered integer)
returns void language plpgsql as $$
declare
    kept interval := case when q.rate_limit is null then interval '0' else q.rate_period end;
    last trunkline.admission;
    admitted_at timestamptz;
    leased bigint[];
begin
    select * into last from trunkline._last_admission(q);
    admitted_at := greatest(clock_timestamp(), last.at + interval '1 microsecond');
    if q.max_leased is not null then
        leased := array(
            select a.id from trunkline._admitted(q, admitted_at) a union select unnest(ids));
    end if;
    -- A caller whose snapshot misses a later claim fails to serialize on this row.
    update trunkline.admission a set leased_ids = null where a.queue_id = q.id and a.at = last.at;
    delete from trunkline.admission a
    where a.queue_id = q.id and a.at between last.at - kept and admitted_at - kept
      and a.total_after > 0;
    insert into trunkline.admission
    values (q.id, admitted_at, coalesce(last.total_after, 0),
            coalesce(last.total_after, 0) + delivered, leased);
end $$; $load$);

-- Counts towards a new limit the leases that are already out. Reads the whole queue.
stale := trunkline._install_load(stale, 'trunkline', '_count_leases', $load$
create or replace function trunkline._count_leases(q trunkline.queue) returns void
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(trunkline._admission_lock(q));
    perform trunkline._admit(q, array(
        select m.id from trunkline.message m
        where m.queue_id = q.id and m.store = q.store and m.leased_until is not null), 0);
end $$; $load$);

-- Stopping all traffic, for an upgrade or a move, without deadlocking it. The installer loads this
-- file first, so it must work on the tables of every release.

-- Returns how long one try may hold up the traffic. That is less than deadlock_timeout, so that in
-- a deadlock it is never the application that has to give way.
stale := trunkline._install_load(stale, 'trunkline', '_one_try', $load$
create or replace function trunkline._one_try() returns interval
language sql as $$
    select least(nullif(current_setting('lock_timeout'), '0')::interval, '0.5 s',
                 current_setting('deadlock_timeout')::interval / 2)
$$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_give_up_at', $load$
create or replace function trunkline._give_up_at() returns timestamptz
language sql as $$
    select clock_timestamp()
        + coalesce(nullif(current_setting('lock_timeout'), '0'), '1 minute')::interval
$$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_wait_at_most', $load$
create or replace function trunkline._wait_at_most(wait interval) returns text
language sql as $$
    select set_config('lock_timeout', greatest(1, date_part('epoch', wait) * 1000)::bigint::text, true)
$$; $load$);

-- Returns Trunkline's tables and the owner's views of them, in the order in which a call meets
-- them: a view if it reads one, then the queue's row, then the rest.
stale := trunkline._install_load(stale, 'trunkline', '_relations', $load$
create or replace function trunkline._relations() returns table (name regclass, is_view boolean)
language sql as $$
    with tables as (
        select c.oid from pg_class c
        where c.relkind in ('r', 'p') and not c.relispartition
          and (c.relnamespace = 'trunkline'::regnamespace
               or (c.relnamespace = to_regnamespace('pgmq') and c.relname = '_registry'))
    )
    select c.oid, c.relkind = 'v' from pg_class c
    where pg_get_userbyid(c.relowner) = current_user and c.oid in (
        select t.oid from tables t
        union all
        select r.ev_class from (
            select 'pg_class'::regclass, t.oid from tables t
            union all  -- On Citus, a facade's views read their tables through functions.
            select p.tableoid, p.oid from pg_proc p
            where p.proname = '_require_reader' and p.pronamespace = 'trunkline'::regnamespace
        ) used (catalog, id)
        join pg_depend d on (d.refclassid, d.refobjid) = (used.catalog, used.id)
        join pg_rewrite r on (r.tableoid, r.oid) = (d.classid, d.objid)
    ) and c.relkind <> 'm'
    order by c.relkind <> 'v', c.oid <> 'trunkline.queue'::regclass, c.oid
$$; $load$);

-- Locks all of them until the commit, or raises 55P03 and holds none.
stale := trunkline._install_load(stale, 'trunkline', '_lock_tables', $load$
create or replace function trunkline._lock_tables(give_up_at timestamptz) returns void
language plpgsql as $$
declare
    one_try interval := trunkline._one_try();
    callers_timeout text := current_setting('lock_timeout');
    r record;
    deadline timestamptz;
begin
    loop
        begin
            -- Autovacuum gives way only after deadlock_timeout. No send or receive waits for this.
            perform trunkline._wait_at_most(current_setting('deadlock_timeout')::interval + one_try);
            for r in select * from trunkline._relations() where not is_view loop
                execute format('lock table %s in share update exclusive mode', r.name);
            end loop;

            deadline := clock_timestamp() + one_try;
            for r in select * from trunkline._relations() loop
                perform trunkline._wait_at_most(deadline - clock_timestamp());
                -- LOCK on a view would take its tables too, out of turn.
                execute format(case when r.is_view then 'alter view %s owner to current_user'
                                    else 'lock table %s in access exclusive mode' end, r.name);
            end loop;
            perform set_config('lock_timeout', callers_timeout, true);
            return;
        exception when lock_not_available or deadlock_detected then
            perform trunkline._give_way(give_up_at, true);
        end;
    end loop;
end $$; $load$);

-- Returns the other transactions that have locked one of them. Autovacuum does not count.
stale := trunkline._install_load(stale, 'trunkline', '_table_holders', $load$
create or replace function trunkline._table_holders() returns table (transaction text, holder text)
language sql as $$
    select distinct l.virtualtransaction, coalesce('process ' || l.pid, 'a prepared transaction')
    from pg_locks l join trunkline._relations() r on r.name = l.relation
    where l.database = (select d.oid from pg_database d where d.datname = current_database())
      and l.granted and l.mode <> 'ShareUpdateExclusiveLock'
      and l.pid is distinct from pg_backend_pid()
$$; $load$);

-- After a try that failed, lets the traffic catch up. With `outwait`, also waits for whoever was in
-- the way, such as pg_dump, which holds up nobody. Raises 55P03 once it is time to give up.
stale := trunkline._install_load(stale, 'trunkline', '_give_way', $load$
create or replace function trunkline._give_way(give_up_at timestamptz, outwait boolean)
returns void language plpgsql as $$
declare
    in_the_way text[] := array(select h.transaction from trunkline._table_holders() h);
    holders text;
begin
    loop
        perform pg_sleep_for(least(trunkline._one_try(), give_up_at - clock_timestamp()));
        select string_agg(h.holder, ', ' order by h.holder) into holders
        from trunkline._table_holders() h where h.transaction = any(in_the_way);
        if clock_timestamp() >= give_up_at then
            raise lock_not_available using message = format(
                'Gave up waiting for %s, and changed nothing. Try again, or set a longer lock_timeout.',
                coalesce(holders, 'a lock'));
        end if;
        exit when holders is null or not outwait;
    end loop;
end $$; $load$);

-- Where to look for a queue's messages by id. The express lane has its floor. For the rest, upkeep
-- keeps a lookout: an id below which there are only the few that it lists. As with the floor, a
-- transaction that was open may commit more below it.

-- Returns the stretches of ids, in order, that may hold a queue's messages on track 1.
stale := trunkline._install_load(stale, 'trunkline', '_timed_spans', $load$
create or replace function trunkline._timed_spans(q trunkline.queue)
returns table (low bigint, high bigint) language sql stable as $$
    select s.* from (
        select case when bool_or(l.sound) then min(least(l.from_id, case when l.sound
                   then trunkline._uncovered(l.open_xids, l.open_ids, pg_current_snapshot()) end))
               else 0 end, max(l.stragglers)
        from (select t.*, t.server_start = pg_postmaster_start_time() as sound
              from trunkline.lookout t where t.queue_id = q.id) l
    ) b (from_id, stragglers), lateral (
        select i, i from unnest(b.stragglers) i where i < b.from_id
        union all
        select b.from_id, 9223372036854775807) s
$$; $load$);

-- Returns the stretches of ids that may hold a queue's messages, on both tracks.
stale := trunkline._install_load(stale, 'trunkline', '_spans', $load$
create or replace function trunkline._spans(q trunkline.queue)
returns table (track smallint, low bigint, high bigint) language plpgsql as $$
declare
    express bigint := trunkline._lowest_express(q);
begin
    return query
    select 0::smallint, express, 9223372036854775807
    union all
    select 1::smallint, s.* from trunkline._timed_spans(q) s;
end $$; $load$);

-- Moves a queue's lookout past the last wide gap among its first thousand messages. Only upkeep
-- calls it, so it has no rival.
stale := trunkline._install_load(stale, 'trunkline', '_move_lookout', $load$
create or replace function trunkline._move_lookout(q trunkline.queue) returns void
language plpgsql as $$
declare
    f trunkline.floor := trunkline._floor(q);
    -- An express message can come to track 1 at any time.
    top bigint := least(f.marked_id, (select s.id from trunkline._express_start(q, f) s));
begin
    if top <= (select max(s.low) from trunkline._timed_spans(q) s) then
        return;
    end if;
    with live as materialized (
        select e.id, lag(e.id, 1, -100::bigint) over (order by e.id) as previous from (
            select m.id from trunkline._timed_spans(q) s, lateral (
                select m.id from trunkline.message m
                where m.queue_id = q.id and m.track = 1 and m.store = q.store
                  and m.id between s.low and least(s.high, top - 1)
                order by m.id limit 1000) m
            union all
            select top
            order by 1 limit 1000) e
    ), covered as (
        delete from trunkline.lookout l where l.queue_id = q.id and l.writer <> '0'
    )
    insert into trunkline.lookout as l (
        queue_id, writer, from_id, server_start, stragglers, open_xids, open_ids)
    select q.id, '0', g.id, pg_postmaster_start_time(),
           array(select v.id from live v where v.id < g.id order by v.id), o.xids, o.ids
    from (select max(v.id) from live v where v.id - v.previous >= 100) g (id),
         lateral (select coalesce(array_agg(u.xid), '{}'), array_agg(u.id)
                  from unnest(f.open_xids, f.open_ids) u (xid, id)
                  where u.id < g.id and not trunkline._is_uncovered(u.xid, pg_current_snapshot())
         ) o (xids, ids)
    on conflict (queue_id, writer) do update
    set (from_id, server_start, stragglers, open_xids, open_ids) = (
        excluded.from_id, excluded.server_start, excluded.stragglers, excluded.open_xids,
        excluded.open_ids);
end $$; $load$);

-- To be called when messages are live again under their old ids.
stale := trunkline._install_load(stale, 'trunkline', '_lower_lookout', $load$
create or replace function trunkline._lower_lookout(q trunkline.queue, lowest bigint) returns void
language sql as $$
    insert into trunkline.lookout as l (queue_id, writer, from_id)
    select q.id, pg_current_xact_id(), lowest where lowest is not null
    on conflict (queue_id, writer) do update set from_id = least(l.from_id, excluded.from_id)
$$; $load$);

-- What an operator looks at. Only heartbeat, sign_off and redrive_cause write, so the rest work
-- on a standby.

-- Returns whether a worker that was last seen then counts as running. It beats every 5 seconds.
stale := trunkline._install_load(stale, 'trunkline', '_alive', $load$
create or replace function trunkline._alive(seen_at timestamptz, at timestamptz) returns boolean
language sql stable as $$ select seen_at > at - interval '20 seconds' $$; $load$);

-- Returns the last id given out, or null for a queue that is being dropped. The drop locks the
-- sequence until it commits, and reading the sequence after that is an internal error.
stale := trunkline._install_load(stale, 'trunkline', '_sent', $load$
create or replace function trunkline._sent(q trunkline.queue) returns bigint
language plpgsql set lock_timeout = '10ms' as $$
begin
    return trunkline._next_id(q) - 1;
exception when lock_not_available or internal_error then
    return null;
end $$; $load$);

-- Returns a row for one queue, or for each that the caller may monitor, by name.
--
-- The queues share a budget of rows to count. One that is too large for its share, or one of many,
-- is answered from upkeep's reading while that is fresh, and is then `sampled`. With no fresh
-- reading it is `stale`: it is counted now, as far as its share goes, and has no rates.
stale := trunkline._install_load(stale, 'trunkline', 'overview', $load$
create or replace function trunkline.overview(queue text default null)
returns table (
    name text, paused boolean, ready bigint, delayed bigint, leased bigint, blocked bigint,
    dead bigint, oldest_age interval, sent bigint, estimated boolean, send_rate float8,
    finish_rate float8, workers integer, has_consumer boolean, sampled boolean,
    sampled_at timestamptz, stale boolean, access text
) language plpgsql set enable_memoize = off as $$
declare
    hidden smallint := trunkline._hidden_store(null);
    chosen trunkline.queue[] := case when queue is null
        then array(select q from trunkline.queue q where trunkline._may(q, 'monitor')
            order by q.name)
        else array[trunkline._queue(queue, 'monitor')] end;
    owner boolean := trunkline._is_owner();
    queues integer := greatest(cardinality(chosen), 1);
    effort bigint := greatest(least(10000 / queues, 5000000 / queues / queues), 4);
    now timestamptz := clock_timestamp();
begin
    return query
    select q.name collate "default", q.paused, c.ready, c.delayed, c.leased, c.blocked, c.dead,
           c.oldest_age, c.sent, c.estimated,
           case when u.fresh then r.send_rate end, case when u.fresh then r.finish_rate end, w.n,
           w.n > 0
               or coalesce(c.leased > 0 or c.received_at > now - interval '90 seconds', false),
           u.sampled, r.at, not u.fresh,
           case when owner then 'manage' when trunkline._may(q, 'consume') then 'consume'
                else 'monitor' end
    from unnest(chosen) q
    left join lateral (
        select * from trunkline.reading t where t.queue_id = q.id offset 0) r on true,
    lateral (
        select t.fresh, q.store = hidden or t.fresh and (
            queues > 50 or queues > 1
                and r.ready + r.delayed + r.leased + r.blocked + r.dead > effort)
        from (select coalesce(
            r.at between now - interval '1 minute' and now + interval '1 minute', false)) t (fresh)
    ) u (fresh, sampled),
    lateral (
        select coalesce(r.ready, 0), coalesce(r.delayed, 0), coalesce(r.leased, 0),
               coalesce(r.blocked, 0), coalesce(r.dead, 0), r.oldest_age,
               coalesce(r.estimated, true), r.received_at, r.sent
        where u.sampled
        union all
        -- Each sequence that is read takes a place in the server's lock table.
        select g.*, f.marked_at, case when queues <= 2000 then trunkline._sent(q) end
        from trunkline._looking_floor(q) f, trunkline._gauge(q, f, effort, hidden, now) g
        where not u.sampled
    ) c (ready, delayed, leased, blocked, dead, oldest_age, estimated, received_at, sent),
    lateral (select count(*)::integer from trunkline.worker t
             where t.queue_id = q.id and trunkline._alive(t.seen_at, now)) w (n);
end $$; $load$);

-- Notes that a worker handles these queues, each with that many handlers at once. Returns the
-- queues, so that a query about them can carry it. Writes only the worker's own rows.
stale := trunkline._install_load(stale, 'trunkline', 'heartbeat', $load$
create or replace function trunkline.heartbeat(worker text, queues text[], concurrency integer[])
returns setof text language plpgsql as $$
declare
    now timestamptz := clock_timestamp();
    handled trunkline.queue[];
begin
    if worker is null or length(worker) not between 1 and 200 then
        perform trunkline._refuse('worker', 'a name of 1 to 200 characters',
            to_json(left(worker, 200))::text);
    end if;
    perform trunkline._length('concurrency', concurrency),
            trunkline._check_parallel('concurrency', concurrency,
                trunkline._length('queues', queues));
    if 0 > any(concurrency) then
        perform trunkline._refuse('concurrency', 'counts of zero or more', 'a negative one');
    end if;
    handled := array(select trunkline._queue(n, 'consume') from unnest(queues) n);

    insert into trunkline.worker as w (queue_id, name, concurrency, started_at, seen_at)
    select u.id, worker, max(u.slots), now, now
    from unnest(array(select q.id from unnest(handled) q), concurrency) u (id, slots) group by u.id
    order by u.id
    on conflict on constraint worker_pkey do update
    set concurrency = excluded.concurrency, seen_at = now,
        started_at = case when trunkline._alive(w.seen_at, now) then w.started_at else now end;
    return query select unnest(queues);
end $$; $load$);

-- Forgets that a worker handles these queues. Locks its rows in the order that heartbeat does.
stale := trunkline._install_load(stale, 'trunkline', 'sign_off', $load$
create or replace function trunkline.sign_off(worker text, queues text[]) returns void
language plpgsql as $$
declare
    handled integer;
begin
    perform trunkline._length('queues', queues);
    for handled in
        select q.id from unnest(queues) n, trunkline._queue(n, 'consume') q order by q.id
    loop
        delete from trunkline.worker w where w.queue_id = handled and w.name = worker collate "C";
    end loop;
end $$; $load$);

-- Returns a row for each worker and queue that it has named in the last five minutes.
stale := trunkline._install_load(stale, 'trunkline', 'list_workers', $load$
create or replace function trunkline.list_workers(queue text default null)
returns table (
    name text, queue_name text, concurrency integer, started_at timestamptz, seen_at timestamptz,
    alive boolean
) language sql as $$
    select w.name collate "default", q.name collate "default", w.concurrency, w.started_at,
           w.seen_at, trunkline._alive(w.seen_at, clock_timestamp())
    from (select * from trunkline.queue a
          where list_workers.queue is null and trunkline._may(a, 'monitor')
          union all
          select * from trunkline._queue(list_workers.queue, 'monitor')
          where list_workers.queue is not null) q
    join trunkline.worker w on w.queue_id = q.id
    where w.seen_at > clock_timestamp() - interval '5 minutes'
    order by w.name, q.name
$$; $load$);

-- Returns the start of the first line of a dead letter's last error, or else why it died.
stale := trunkline._install_load(stale, 'trunkline', '_last_error', $load$
create or replace function trunkline._last_error(errors jsonb, reason text) returns text
language sql immutable as $$
    select coalesce(nullif(left(split_part(errors -> -1 ->> 'error', e'\n', 1), 200), ''), reason)
$$; $load$);

-- Returns an error with # for each word that looks like an id, so that like errors group together.
-- Short numbers, such as status codes, stay.
stale := trunkline._install_load(stale, 'trunkline', '_cause', $load$
create or replace function trunkline._cause(error text) returns text
language sql immutable as $$
    select regexp_replace(
        error collate "C", '\m([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|0x[0-9a-f]+|[0-9]{4,})\M',
        '#', 'g')
$$; $load$);

-- Returns a queue's dead letters grouped by cause, commonest first, with the highest ids of each.
-- It reads the 2,000 with the highest ids, and `partial` says that there are more.
stale := trunkline._install_load(stale, 'trunkline', 'dead_letter_causes', $load$
create or replace function trunkline.dead_letter_causes(queue text)
returns table (
    cause text, letters bigint, partial boolean, first_died_at timestamptz,
    last_died_at timestamptz, examples bigint[]
) language plpgsql stable as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor');
    unread bigint := (select d.id from trunkline.dead_letter d where d.queue_id = q.id
                      order by d.id desc offset 2000 limit 1);
begin
    return query
    select l.cause collate "default", count(*), unread is not null, min(l.died_at), max(l.died_at),
           (array_agg(l.id order by l.id desc))[:5]
    from (select d.id, d.died_at,
           trunkline._cause(trunkline._last_error(d.errors, d.reason)) as cause
          from trunkline.dead_letter d where d.queue_id = q.id and d.id > coalesce(unread, 0)
              offset 0) l
    group by l.cause order by count(*) desc, l.cause;
end $$; $load$);

-- Redrives every dead letter that has this cause, and returns how many.
stale := trunkline._install_load(stale, 'trunkline', 'redrive_cause', $load$
create or replace function trunkline.redrive_cause(queue text, cause text) returns bigint
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
begin
    if cause is null then
        perform trunkline._refuse('cause', 'one that dead_letter_causes gives', null);
    end if;
    return (
        select coalesce(sum(trunkline.redrive(queue, b.ids)), 0) from (
            select array_agg(l.id) as ids from (
                select d.id, (row_number() over (order by d.id) - 1) / 10000 as batch
                from trunkline.dead_letter d
                where d.queue_id = q.id
                    and trunkline._cause(trunkline._last_error(d.errors, d.reason)) = cause) l
            group by l.batch order by l.batch) b);
end $$; $load$);

-- Moving to another server by logical replication, which copies no DDL, sequence or unlogged row.
--
-- begin_move() puts a gate on every table. The gate's state is a sequence, because that is read
-- without a snapshot and is not replicated: 1 is open, 2 is sealed, and a copy of the schema has no
-- value and so is closed. Replication itself fires no trigger. seal_move() writes what replication
-- leaves out to trunkline.move_cargo, in the source's last commit, and finish_move() unpacks that.

stale := trunkline._install_load(stale, 'trunkline', '_move_state', $load$
create or replace function trunkline._move_state() returns text
language sql as $$
    select case when g.gate is null then 'none'
                when pg_sequence_last_value(g.gate) = 1 then 'source'
                when pg_sequence_last_value(g.gate) = 2 then 'sealed'
                else 'target' end
    from to_regclass('trunkline.move_gate') g (gate)
$$; $load$);

-- Raises 55000 unless this database is in one of the states.
stale := trunkline._install_load(stale, 'trunkline', '_require_move', $load$
create or replace function trunkline._require_move(states text[]) returns void
language plpgsql as $$
declare
    state text;
begin
    perform trunkline._require_owner();
    perform pg_advisory_xact_lock(hashtextextended('trunkline.install', 0));
    state := trunkline._move_state();
    if current_setting('transaction_isolation') <> 'read committed' then
        raise object_not_in_prerequisite_state using
            message = 'the steps of a move need a READ COMMITTED transaction';
    elsif state <> all(states) then
        raise object_not_in_prerequisite_state using message = case state
            when 'none' then 'no move is under way in this database'
            when 'target' then 'this database is the target of a move, and that is for the source'
            else 'this database is the source of a move that is under way' end;
    end if;
end $$; $load$);

-- The same, and then locks every table until the commit.
stale := trunkline._install_load(stale, 'trunkline', '_stop_for_move', $load$
create or replace function trunkline._stop_for_move(states text[]) returns void
language sql as $$
    select trunkline._require_move(states);
    select trunkline._lock_tables(trunkline._give_up_at());
$$; $load$);

-- The error is a standby's, so that a worker looks for another host and tries again.
stale := trunkline._install_load(stale, 'trunkline', '_refuse_write', $load$
create or replace function trunkline._refuse_write() returns trigger
language plpgsql as $$
begin
    raise read_only_sql_transaction using message = case trunkline._move_state()
        when 'sealed' then 'the queues have moved to another database'
        else 'the queues are still moving here. Run trunkline.finish_move() first.' end;
end $$; $load$);

-- Its argument is the SQLSTATE.
stale := trunkline._install_load(stale, 'trunkline', '_refuse_ddl', $load$
create or replace function trunkline._refuse_ddl() returns trigger
language plpgsql as $$
begin
    raise exception using errcode = tg_argv[0], message =
        'during a move no queue can be created, dropped or given a new retention, nor the schema '
        'upgraded. Finish the move, or run trunkline.cancel_move().';
end $$; $load$);

-- On the source, before its schema is copied. Stops the traffic for a moment.
stale := trunkline._install_load(stale, 'trunkline', 'begin_move', $load$
create or replace function trunkline.begin_move() returns void
language plpgsql as $$
declare
    t record;
begin
    perform trunkline._stop_for_move('{none}');
    create sequence trunkline.move_gate;
    perform setval('trunkline.move_gate', 1);
    for t in select r.name from trunkline._relations() r where not r.is_view loop
        execute format(
            'create trigger move_gate before insert or update or delete on %s for each statement
             when (pg_sequence_last_value(%L) is distinct from 1)
             execute function trunkline._refuse_write()', t.name, 'trunkline.move_gate');
    end loop;
    -- These changes come with DDL. Upkeep takes 55P03 to mean that its periods must wait.
    for t in
        select * from (values
            ('trunkline.queue', 'insert or delete', '55000'),
            ('pgmq._registry', 'insert or delete', '55000'),
            ('trunkline.installation', 'update', '55000'),
            ('trunkline.archive_period', 'insert or delete', '55P03')) v (name, events, code)
        where to_regclass(v.name) is not null
    loop
        execute format('create trigger move_ddl after %s on %s for each row
                        execute function trunkline._refuse_ddl(%L)', t.events, t.name, t.code);
    end loop;
    create table trunkline.move_cargo (
        kind text check (kind in ('sequence', 'grant', 'row')),
        relation text,
        n bigint,
        content text,
        primary key (kind, relation, n)
    );
    perform trunkline._close('trunkline.move_gate'), trunkline._close('trunkline.move_cargo');
end $$; $load$);

-- Returns the sequences and the unlogged tables.
stale := trunkline._install_load(stale, 'trunkline', '_unreplicated', $load$
create or replace function trunkline._unreplicated() returns table (name regclass, is_table boolean)
language sql as $$
    select c.oid, c.relkind = 'r' from pg_class c
    where c.relnamespace = 'trunkline'::regnamespace and c.relname <> 'move_gate'
      and (c.relkind = 'S' or (c.relkind = 'r' and c.relpersistence = 'u'))
$$; $load$);

-- Returns a row in a form that any session reads back exactly.
stale := trunkline._install_load(stale, 'trunkline', '_row_text', $load$
create or replace function trunkline._row_text(given anyelement) returns text
language sql stable set datestyle = iso set intervalstyle = iso_8601 as $$ select given::text $$; $load$);

-- On the source. Waits for open transactions, and refuses every write from then on.
stale := trunkline._install_load(stale, 'trunkline', 'seal_move', $load$
create or replace function trunkline.seal_move() returns void
language plpgsql as $$
declare
    unlogged regclass;
begin
    perform trunkline._stop_for_move('{source}');
    -- The restart makes setval part of this transaction.
    alter sequence trunkline.move_gate restart;
    perform setval('trunkline.move_gate', 2);
    insert into trunkline.move_cargo
    select 'sequence', u.name::text, 0, pg_sequence_last_value(u.name)::text
    from trunkline._unreplicated() u where not u.is_table
    union all
    select 'grant', q.name, row_number() over (), to_json(g)::text
    from trunkline.queue q, trunkline.list_grants(q.name) g;
    for unlogged in select u.name from trunkline._unreplicated() u where u.is_table loop
        execute format($sql$
            insert into trunkline.move_cargo
            select 'row', %1$L, row_number() over (), trunkline._row_text(t.*) from %1$s t
        $sql$, unlogged);
    end loop;
end $$; $load$);

-- Removes all that begin_move() added. The caller has locked the tables.
stale := trunkline._install_load(stale, 'trunkline', '_remove_gates', $load$
create or replace function trunkline._remove_gates() returns void
language plpgsql as $$
declare
    t record;
begin
    for t in
        select g.tgname, r.name from trunkline._relations() r join pg_trigger g on g.tgrelid = r.name
        where g.tgname in ('move_gate', 'move_ddl')
    loop
        execute format('drop trigger %I on %s', t.tgname, t.name);
    end loop;
    drop sequence trunkline.move_gate;
end $$; $load$);

-- On the source, sealed or not. Opens it as it was before the move.
stale := trunkline._install_load(stale, 'trunkline', 'cancel_move', $load$
create or replace function trunkline.cancel_move() returns void
language plpgsql as $$
begin
    perform trunkline._stop_for_move('{source, sealed}');
    perform trunkline._remove_gates();
    -- Unlike the drop, this reaches the target, which could otherwise finish with old sequences.
    delete from trunkline.move_cargo;
    drop table trunkline.move_cargo;
end $$; $load$);

-- Returns whether the source's last commit has arrived, with all before it. Raises 55000 if some
-- table will never be copied.
stale := trunkline._install_load(stale, 'trunkline', '_has_arrived', $load$
create or replace function trunkline._has_arrived() returns boolean
language plpgsql as $$
declare
    missing text;
    ready boolean;
begin
    select string_agg(c.oid::regclass::text, ', ') filter (where s.srrelid is null),
           bool_and(s.srsubstate = 'r')
    into missing, ready
    from trunkline._relations() r
    left join pg_inherits i on i.inhparent = r.name
    join pg_class c on c.oid = coalesce(i.inhrelid, r.name)
    left join pg_subscription_rel s on s.srrelid in (c.oid, r.name)
    where not r.is_view and c.relpersistence = 'p';
    if missing is not null then
        raise object_not_in_prerequisite_state using
            message = format('no subscription in this database copies %s', missing);
    end if;
    return ready and exists (select from trunkline.move_cargo);
end $$; $load$);

-- On the target. Returns false, and changes nothing, until the source is sealed and replication has
-- caught up. Then sets the sequences, rights and unlogged rows, opens the queues, and returns true.
stale := trunkline._install_load(stale, 'trunkline', 'finish_move', $load$
create or replace function trunkline.finish_move() returns boolean
language plpgsql as $$
declare
    unlogged regclass;
begin
    perform trunkline._require_move('{target}');
    if not trunkline._has_arrived() then
        return false;
    end if;
    perform trunkline._stop_for_move('{target}');
    perform trunkline._remove_gates();
    perform setval(c.relation, c.content::bigint) from trunkline.move_cargo c
    where c.kind = 'sequence';
    for unlogged in select u.name from trunkline._unreplicated() u where u.is_table loop
        -- A publication through the partition root copies them once, and then no change.
        execute format($sql$
            delete from %1$s;
            insert into %1$s
            select r.* from trunkline.move_cargo c, unnest(array[c.content::%1$s]) r
            where c.kind = 'row' and c.relation = %1$L
        $sql$, unlogged);
    end loop;

    perform trunkline._close(q.bell) from trunkline.queue q;
    perform trunkline.grant(c.relation, g.role, array_to_string(g.rights, ','))
    from trunkline.move_cargo c, json_to_record(
        case when c.kind = 'grant' then c.content::json end) g (role text, rights text[])
    where g.role <> current_user
      and (g.role = 'public' or g.role in (select r.rolname from pg_roles r));
    drop table trunkline.move_cargo;
    return true;
end $$; $load$);

-- What every public function is given at installation.

-- Sets up the functions that this transaction has loaded into a schema. The internal ones inherit
-- all this from the public function that calls them.
--
-- A public function runs as the owner, on a fixed search path, and checks its caller's rights.
--
-- A connection keeps the plans that it made while the tables were empty, so the plans must not
-- depend on statistics. The planner settings leave one choice for each statement: a row address if
-- it has one, or else the index that gives the order asked for.
stale := trunkline._install_load(stale, 'trunkline', '_publish_functions', $load$
create or replace function trunkline._publish_functions(schema regnamespace) returns void
language plpgsql as $$
declare
    f record;
begin
    for f in
        select p.oid::regprocedure as name, p.proname like '\_%' as internal,
               p.prorettype = 'trigger'::regtype as is_trigger
        from pg_proc p
        where p.pronamespace = schema and age(p.xmin) <= 0
          and p.ctid <> all(current_setting('trunkline.earlier_functions')::tid[])
          and p.proowner = quote_ident(current_user)::regrole
          -- A facade's schema may also hold the user's own, and from the same migration.
          and (schema = 'trunkline'::regnamespace or p.oid::regprocedure::text in (
               select i.signature from trunkline.installed_function i))
    loop
        if f.internal and f.is_trigger then
            execute format('revoke all on function %s from public', f.name);
        else
            execute format('grant execute on function %s to public', f.name);
        end if;
        if f.internal = f.is_trigger then
            execute format(
                'alter function %s security definer set search_path = pg_catalog, pg_temp
                 set plan_cache_mode = force_generic_plan set jit = off
                 set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
                 set cpu_index_tuple_cost = 10000', f.name);
        end if;
    end loop;
    perform trunkline._close(c.oid::regclass) from pg_class c
    where c.relnamespace = schema and c.relkind in ('r', 'p') and age(c.xmin) <= 0
      and (schema = 'trunkline'::regnamespace or c.relname = '_registry');
    execute format('grant usage on schema %s to public', schema);
end $$; $load$);

-- Creating, configuring, listing and removing queues.

-- Returns an option that is a limit: a positive number, or null for none.
stale := trunkline._install_load(stale, 'trunkline', '_limit_option', $load$
create or replace function trunkline._limit_option(argument text, given integer, was integer)
returns integer language plpgsql immutable as $$
begin
    if given = trunkline._unset_integer() then
        return was;
    elsif given < 1 then
        perform trunkline._refuse(argument, '1 or more, or null for no limit', given::text);
    end if;
    return given;
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_duration_option', $load$
create or replace function trunkline._duration_option(argument text, given interval, was interval)
returns interval language sql immutable as $$
    select case when given = trunkline._unset_interval() then was
                else trunkline._duration(argument, given) end
$$; $load$);

-- Returns the id of the queue that will take q's dead letters, unless they would come back to q.
-- Waits for any open transaction that has named one, since the two could close a circle.
stale := trunkline._install_load(stale, 'trunkline', '_dead_letter_target', $load$
create or replace function trunkline._dead_letter_target(q trunkline.queue, target_name text)
returns integer language plpgsql as $$
declare
    target integer := (trunkline._queue(target_name)).id;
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
end $$; $load$);

-- Sets the options that are given, and leaves the rest. Locks the queue's row only if one changes;
-- senders and receivers never wait for that lock.
stale := trunkline._install_load(stale, 'trunkline', 'configure_queue', $load$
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
    retention interval default trunkline._unset_interval()
) returns void language plpgsql as $$
declare
    was trunkline.queue := trunkline._queue(queue, 'any');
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
                then trunkline._dead_letter_target(q, dead_letter_queue) end;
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
        perform trunkline._require_owner();
        -- Something changes, so work it out again from the row as it stands under a lock.
        select * into was from trunkline.queue t where t.id = q.id for no key update;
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
        perform trunkline._count_leases(q);
    end if;
    if q.retention is distinct from was.retention then
        perform trunkline._open_period(q.retention);
    end if;
    perform trunkline._wake(q);
end $$; $load$);

-- Creates a queue if it is missing, and sets the options that are given. Returns whether it
-- created one. Waits for an open transaction that creates the same queue.
stale := trunkline._install_load(stale, 'trunkline', 'create_queue', $load$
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
    storage text default null
) returns boolean language plpgsql as $$
declare
    created integer;
    existing text;
begin
    if queue is null or length(queue) not between 1 and 80 or queue ~ '[\x01-\x1f\x7f-\x9f]' then
        perform trunkline._refuse('queue', 'a name of 1 to 80 printable characters',
                                  to_json(left(queue, 100))::text);
    elsif storage not in ('shared', 'unlogged', 'dedicated') then
        perform trunkline._refuse(
            'storage', 'shared, unlogged or dedicated', to_json(storage)::text);
    end if;

    if not exists (select from trunkline.queue t where t.name = create_queue.queue collate "C") then
        perform trunkline._require_owner();
        insert into trunkline.queue as t (name, store) values (queue, 0)
        on conflict (name) do nothing
        returning t.id into created;
    end if;

    if created is not null then
        execute format(
            'create sequence trunkline.ids_%1$s; create sequence trunkline.bell_%1$s', created);
        perform trunkline._close(('trunkline.ids_' || created)::regclass),
                trunkline._close(('trunkline.bell_' || created)::regclass);
        update trunkline.queue t
        set ids = ('trunkline.ids_' || created)::regclass,
            bell = ('trunkline.bell_' || created)::regclass,
            store = trunkline._choose_store(coalesce(storage, 'shared'))
        where t.id = created;
        perform trunkline._add_witness(t, 0) from trunkline.queue t
        where t.id = created and t.store = 1;
    end if;

    existing := trunkline._storage((trunkline._queue(queue, 'any')).store);
    if storage <> existing then
        perform trunkline._refuse(
            'storage', existing || ', as when the queue was created', storage);
    end if;
    perform trunkline.configure_queue(
        queue, lease, max_attempts, backoff, max_backoff, dead_letter_queue, dead_letters_block_key,
        dedupe_window, max_leased, rate_limit, rate_period, archive, retention);
    return created is not null;
end $$; $load$);

-- Returns every queue with its options, by name, or only the one that is named.
stale := trunkline._install_load(stale, 'trunkline', 'list_queues', $load$
create or replace function trunkline.list_queues(queue text default null)
returns table (
    name text, lease interval, max_attempts integer, backoff interval, max_backoff interval,
    dead_letter_queue text, dead_letters_block_key boolean, dedupe_window interval,
    max_leased integer, rate_limit integer, rate_period interval, archive boolean,
    retention interval, storage text, paused boolean, created_at timestamptz
) language sql stable as $$
    select q.name, q.lease, q.max_attempts, q.backoff, q.max_backoff,
           (select t.name from trunkline.queue t where t.id = q.dead_letter_queue_id),
           q.dead_letters_block_key, q.dedupe_window, q.max_leased, q.rate_limit, q.rate_period,
           q.archive, q.retention, trunkline._storage(q.store), q.paused, q.created_at
    from (select * from trunkline.queue a
          where list_queues.queue is null and trunkline._may(a, 'any')
          union all
          select * from trunkline._queue(list_queues.queue, 'any')
          where list_queues.queue is not null) q
    order by q.name collate "C"
$$; $load$);

-- Returns whether the queue was in the other state.
stale := trunkline._install_load(stale, 'trunkline', '_set_paused', $load$
create or replace function trunkline._set_paused(q trunkline.queue, pausing boolean)
returns boolean language plpgsql as $$
begin
    update trunkline.queue t set paused = pausing where t.id = q.id and t.paused <> pausing;
    return found and trunkline._wake(q) is not null;
end $$; $load$);

-- Stops deliveries. Sending and settling go on. Returns false if it was already paused.
stale := trunkline._install_load(stale, 'trunkline', 'pause', $load$
create or replace function trunkline.pause(queue text) returns boolean
language sql as $$ select trunkline._set_paused(trunkline._queue(queue), true) $$; $load$);

-- Starts deliveries again. Returns false if it was not paused.
stale := trunkline._install_load(stale, 'trunkline', 'resume', $load$
create or replace function trunkline.resume(queue text) returns boolean
language sql as $$ select trunkline._set_paused(trunkline._queue(queue), false) $$; $load$);

-- Removes every live message, leased or not, and returns how many. Dead letters and the archive
-- stay. Waits for open transactions that hold one of the messages; no sender waits for it.
stale := trunkline._install_load(stale, 'trunkline', 'purge', $load$
create or replace function trunkline.purge(queue text) returns bigint
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    purged bigint;
    keys text[];
    ids bigint[];
begin
    with gone as (
        delete from trunkline.message m where m.queue_id = q.id and m.store = q.store
        returning m.id, m.key, m.dedupe
    ), forgotten as (
        update trunkline.dedupe d set live = false, until = clock_timestamp()
        where d.queue_id = q.id and d.live
          and d.id in (select g.id from gone g where g.dedupe is not null) is true
    )
    select coalesce(sum(k.n), 0), array_agg(k.key), array_agg(k.id) into purged, keys, ids
    from (select g.key, count(*) as n,
                 coalesce(min(g.id) filter (where trunkline._is_milestone(g.id)), min(g.id)) as id
          from gone g group by g.key) k;
    perform trunkline._end_turns(q, keys, ids);
    return purged;
end $$; $load$);

-- Removes all that a dropped queue held.
stale := trunkline._install_load(stale, 'trunkline', '_drop_contents', $load$
create or replace function trunkline._drop_contents(q trunkline.queue) returns void
language plpgsql as $$
begin
    delete from trunkline.message t where t.queue_id in (q.id, -q.id) and t.store = q.store;
    delete from trunkline.dead_letter t where t.queue_id = q.id;
    delete from trunkline.archive t where t.queue_id = q.id;
    delete from trunkline.dedupe t where t.queue_id = q.id;
    delete from trunkline.admission t where t.queue_id = q.id;
    delete from trunkline.turn t where t.queue_id = q.id;
    delete from trunkline.lookout t where t.queue_id = q.id;
    delete from trunkline.handover t where t.queue_id = q.id;
    delete from trunkline.lease_watch t where t.queue_id = q.id;
    delete from trunkline.floor t where t.queue_id = q.id;
end $$; $load$);

-- Removes a queue with its messages, dead letters and archive. Returns false if there was none.
-- Waits for open transactions that have sent to it, so that none of their messages is left behind.
stale := trunkline._install_load(stale, 'trunkline', 'drop_queue', $load$
create or replace function trunkline.drop_queue(queue text) returns boolean
language plpgsql as $$
declare
    q trunkline.queue;
begin
    if queue is null then
        perform trunkline._refuse('queue', 'a name', null);
    end if;
    perform trunkline._require_owner();
    delete from trunkline.queue t where t.name = drop_queue.queue collate "C" returning * into q;
    if not found then
        return false;
    end if;
    execute format('drop sequence %s, %s', q.ids, q.bell);
    perform trunkline._drop_contents(q);
    return true;
end $$; $load$);

-- Receiving. A receiver locks only the rows that it takes, and waits for no other receiver.

-- Leases up to `max_messages` and returns them by priority, then id. Counts an attempt for each.
-- Past the first, it stops before the message that would take the batch over `max_bytes`.
stale := trunkline._install_load(stale, 'trunkline', 'receive', $load$
create or replace function trunkline.receive(
    queue text,
    max_messages integer default 1,
    lease interval default trunkline._unset_interval(),
    per_key integer default 1,
    interleave boolean default false,
    body_contains jsonb default null,
    headers_contain jsonb default null,
    consumer text default null,
    max_bytes integer default null
) returns setof trunkline.delivery language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    held interval := trunkline._lease_or_default(q, lease);
    leased_by text := coalesce(left(consumer, 100), 'pid ' || pg_backend_pid());
    claim record;
    at timestamptz;
    stamp bigint;
begin
    if (max_messages between 0 and 10000 and per_key >= 1
        and (max_bytes is null or (max_bytes >= 0 and per_key = 1))) is not true then
        perform trunkline._count('max_messages', max_messages);
        if max_bytes < 0 then
            perform trunkline._refuse('max_bytes', 'zero or more', max_bytes::text);
        elsif per_key > 1 then
            perform trunkline._refuse('max_bytes', 'left out when per_key is over 1',
                                      max_bytes::text);
        end if;
        perform trunkline._refuse('per_key', '1 or more', per_key::text);
    end if;
    claim := trunkline._claim(q, max_messages, held, leased_by, per_key, interleave is true,
                              body_contains, headers_contain, max_bytes);
    if not claim.leased and claim.places is not null then
        at := clock_timestamp();
        stamp := trunkline._microseconds(at);
        at := at + held;
        -- Updating through a join with the array keeps its order, but costs more than this sort.
        return query
        with taken as (
            update trunkline.message m
            set leased_until = at, receipt = stamp, attempt = 1, consumer = leased_by
            where m.store = q.store and m.ctid = any(claim.places)
            returning m.id, m.receipt, m.attempt, trunkline._body(m.body, m.body_jsonb),
                      m.headers, null::text, m.priority, m.sent_at, m.leased_until, 0
        )
        select * from taken t order by t.id;
    elsif claim.places <> '{}' then
        return query
        select m.id, m.receipt, m.attempt, trunkline._body(m.body, m.body_jsonb),
               m.headers, m.key collate "default", m.priority,
               m.sent_at, m.leased_until, trunkline._lapses(m.errors)
        from trunkline.message m where m.store = q.store and m.ctid = any(claim.places)
        order by m.priority desc, m.id;
    end if;
end $$; $load$);

-- Removes up to `max_messages` and returns them: a receive and its ack in one step.
stale := trunkline._install_load(stale, 'trunkline', 'pop', $load$
create or replace function trunkline.pop(queue text, max_messages integer default 1)
returns setof trunkline.delivery language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    claim record := trunkline._claim(
        q, trunkline._count('max_messages', max_messages), q.lease, null, 1, false, null, null);
begin
    if claim.places <> '{}' then
        if q.archive and not claim.leased then  -- so that the archive has its attempt
            claim.places := trunkline._lease_timed(q, claim.places, q.lease, null, null);
        end if;
        return query
        select m.id, null::bigint, greatest(m.attempt, 1), trunkline._body(m.body, m.body_jsonb),
               m.headers, m.key collate "default", m.priority, m.sent_at, null::timestamptz,
               trunkline._lapses(m.errors)
        from trunkline.message m where m.store = q.store and m.ctid = any(claim.places)
        order by m.priority desc, m.id;
        perform trunkline._remove(q, claim.places, q.archive);
    end if;
end $$; $load$);

-- Settles one batch and receives the next, in one call. The arguments are those of settle and
-- receive. First come the ids whose receipts were stale, each in a row that is otherwise null.
stale := trunkline._install_load(stale, 'trunkline', 'exchange', $load$
create or replace function trunkline.exchange(
    queue text,
    ids bigint[],
    receipts bigint[],
    max_messages integer default 1,
    lease interval default trunkline._unset_interval(),
    outcomes text[] default null,
    delays interval[] default null,
    errors text[] default null,
    consumer text default null,
    max_bytes integer default null
) returns setof trunkline.delivery language plpgsql as $$
declare
    settled bigint[] := trunkline._settle(
        trunkline._queue(queue, 'consume'), ids, receipts, outcomes, delays, errors);
    stale trunkline.delivery;
begin
    if cardinality(settled) < cardinality(ids) then
        for stale.id in select unnest(ids) except select unnest(settled) loop
            return next stale;
        end loop;
    end if;
    return query select * from trunkline.receive(
        queue, max_messages, lease, consumer => consumer, max_bytes => max_bytes);
end $$; $load$);

-- Finding live messages by id, and removing them.

-- Returns the live message with this id, if there is one.
stale := trunkline._install_load(stale, 'trunkline', '_message', $load$
create or replace function trunkline._message(q trunkline.queue, wanted bigint)
returns setof trunkline.message language sql stable as $$
    select m.* from (values (0::smallint), (1::smallint)) t (track), lateral (
        select * from trunkline.message m
        where m.queue_id = q.id and m.track = t.track and m.store = q.store and m.id = wanted
        offset 0) m
    limit 1
$$; $load$);

-- Locks the messages that these receipts are current for, in id order, and returns where each is,
-- or null, in input order. With no receipts, the ids alone count. Waits for a transaction that
-- holds one of the rows.
--
-- The tracks are searched in separate statements, so a message that changes track meanwhile is
-- found by the second. Each id is its own index probe: before PostgreSQL 17, a plan made on an
-- empty table may apply `id = any(ids)` as a filter over the whole queue.
stale := trunkline._install_load(stale, 'trunkline', '_lock', $load$
create or replace function trunkline._lock(q trunkline.queue, ids bigint[], receipts bigint[])
returns tid[] language plpgsql as $$
declare
    places tid[];
begin
    for searched in 0..1 loop
        if array_dims(ids) = '[1:1]' then  -- Starting the sort and aggregate costs more than this.
            select array[m.ctid] into places from trunkline.message m
            where m.queue_id = q.id and m.track = searched::smallint and m.store = q.store
              and m.id = ids[1]
              and (receipts is null or (m.receipt = any(receipts) and m.leased_until is not null))
            for update;
            exit when found;
            places := '{null}';
            continue;
        end if;
        select array_agg(coalesce(w.place, (
            select m.ctid from trunkline.message m
            where m.queue_id = q.id and m.track = searched::smallint and m.store = q.store
              and m.id = w.id
              and (receipts is null or (m.receipt = w.receipt and m.leased_until is not null))
            for update)) order by w.n)
        into places
        from (select * from unnest(ids, receipts, places) with ordinality u (id, receipt, place, n)
              order by u.id) w;
        exit when coalesce(num_nulls(variadic places), 0) = 0;
    end loop;
    return places;
end $$; $load$);

-- Frees what messages held when they left the queue: their keys, dedupe keys and share of a limit.
stale := trunkline._install_load(stale, 'trunkline', '_after_leaving', $load$
create or replace function trunkline._after_leaving(
    q trunkline.queue, ids bigint[], keys text[], dedupes text[]
) returns void language plpgsql as $$
begin
    if num_nonnulls(variadic dedupes) > 0 then
        perform trunkline._free_dedupes(q, ids, dedupes);
    end if;
    if keys is not null then
        perform trunkline._end_turns(q, keys, ids);
    elsif q.max_leased is not null then
        perform trunkline._wake(q);
    end if;
end $$; $load$);

-- Deletes locked messages, or moves them to the archive, and returns their ids.
stale := trunkline._install_load(stale, 'trunkline', '_remove', $load$
create or replace function trunkline._remove(q trunkline.queue, places tid[], archiving boolean)
returns bigint[] language plpgsql as $$
declare
    ids bigint[];
    keys text[];
    dedupes text[];
begin
    if coalesce(num_nonnulls(variadic places), 0) = 0 then
        return '{}';
    elsif archiving then
        perform trunkline._archive(q, places);
    end if;
    with gone as (
        delete from trunkline.message m where m.store = q.store and m.ctid = any(places)
        returning m.id, m.key, m.dedupe
    )
    select coalesce(array_agg(g.id), '{}'), case when count(g.key) > 0 then array_agg(g.key) end,
           case when count(g.dedupe) > 0 then array_agg(g.dedupe) end
    into ids, keys, dedupes from (select * from gone order by id) g;
    if num_nonnulls(keys, dedupes, q.max_leased) > 0 then
        perform trunkline._after_leaving(q, ids, keys, dedupes);
    end if;
    return ids;
end $$; $load$);

-- Returns whether ids lie so close that one pass over the index is cheaper than a probe for each. A
-- batch usually comes back as it went out.
stale := trunkline._install_load(stale, 'trunkline', '_are_dense', $load$
create or replace function trunkline._are_dense(ids bigint[]) returns boolean
language sql immutable as $$
    select ids[array_upper(ids, 1)]::float8 - ids[array_lower(ids, 1)]
        between 1 and 4 * cardinality(ids) + 64
$$; $load$);

-- As _lock, in no order and quicker for dense ids.
stale := trunkline._install_load(stale, 'trunkline', '_lock_any', $load$
create or replace function trunkline._lock_any(q trunkline.queue, ids bigint[], receipts bigint[])
returns tid[] language plpgsql as $$
declare
    places tid[] := '{}';
begin
    if trunkline._are_dense(ids) then
        for searched in 0..1 loop
            places := places || array(
                select m.ctid from trunkline.message m
                where m.queue_id = q.id and m.track = searched::smallint and m.store = q.store
                  and m.id between ids[array_lower(ids, 1)] and ids[array_upper(ids, 1)]
                  and (m.id, case when receipts is null then 0
                                  when m.leased_until is not null then m.receipt else -1 end) in (
                      select u.id, coalesce(u.receipt, 0)
                      from unnest(ids, receipts) u (id, receipt)) is true
                order by m.id for update);
            if cardinality(places) = cardinality(ids) then
                return places;
            end if;
        end loop;
        if ids[array_lower(ids, 1)] <= all(ids) and ids[array_upper(ids, 1)] >= all(ids) then
            return places;
        end if;
    end if;
    return trunkline._lock(q, ids, receipts);
end $$; $load$);

-- Removes messages by id, and returns the ids of those that it did. With receipts, only those that
-- they are current for.
stale := trunkline._install_load(stale, 'trunkline', '_remove_ids', $load$
create or replace function trunkline._remove_ids(
    q trunkline.queue, ids bigint[], receipts bigint[], archiving boolean
) returns bigint[] language plpgsql as $$
declare
    low bigint := ids[array_lower(ids, 1)];
    removed bigint[];
begin
    -- Express messages hold nothing that needs freeing, and so need no lock first. Where their ids
    -- are consecutive, each is found in the input by its position.
    if trunkline._are_dense(ids) and not archiving and q.max_leased is null then
        with gone as (
            delete from trunkline.message m
            where m.queue_id = q.id and m.track = 0 and m.store = q.store
              and m.id between low and ids[array_upper(ids, 1)]
              and ids[m.id - low + 1] = m.id
              and (receipts is null or receipts[m.id - low + 1] = m.receipt)
            returning m.id
        )
        select array_agg(g.id) into removed from gone g;
    end if;
    if cardinality(removed) = cardinality(ids) then
        return removed;
    elsif removed is null then
        return trunkline._remove(q, trunkline._lock_any(q, ids, receipts), archiving);
    end if;
    select array_agg(u.id), case when receipts is not null then array_agg(u.receipt) end
    into ids, receipts
    from unnest(ids, receipts) u (id, receipt) where u.id not in (select unnest(removed));
    removed := removed || trunkline._remove(q, trunkline._lock_any(q, ids, receipts), false);
    return array(select unnest(removed) order by 1);
end $$; $load$);

-- Removes one express message, with a receipt only if that is current. Returns whether it did.
stale := trunkline._install_load(stale, 'trunkline', '_remove_express', $load$
create or replace function trunkline._remove_express(q trunkline.queue, wanted bigint, given bigint)
returns boolean language plpgsql as $$
begin
    delete from trunkline.message m
    where m.queue_id = q.id and m.track = 0 and m.store = q.store and m.id = wanted
      and (given is null or m.receipt = given) and q.max_leased is null;
    return found;
end $$; $load$);

-- As _remove_ids for one message. Returns whether it removed it.
stale := trunkline._install_load(stale, 'trunkline', '_remove_one', $load$
create or replace function trunkline._remove_one(
    q trunkline.queue, wanted bigint, given bigint, archiving boolean
) returns boolean language sql as $$
    select case when archiving is not true and not q.grouped
                     and trunkline._remove_express(q, wanted, given) then true
                else trunkline._remove(q, trunkline._lock(
                    q, array[wanted], nullif(array[given], '{null}')), archiving) <> '{}' end
$$; $load$);

-- Removes messages by id, leased or not, and returns the ids of those that were live. A holder's
-- receipt goes stale. Waits for a transaction that holds one of the rows.
stale := trunkline._install_load(stale, 'trunkline', 'cancel_batch', $load$
create or replace function trunkline.cancel_batch(
    queue text, ids bigint[], archive boolean default false
) returns setof bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
begin
    perform trunkline._length('ids', ids);
    return query select unnest(trunkline._remove_ids(q, ids, null, archive));
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', 'cancel', $load$
create or replace function trunkline.cancel(queue text, id bigint, archive boolean default false)
returns boolean language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
begin
    if id is null then
        perform trunkline._one('id', id);
    end if;
    return trunkline._remove_one(q, id, null, archive);
end $$; $load$);

-- Reporting dead letters, as for an alert. Each is handed out until someone marks it as reported,
-- however it died and whoever was running then.

-- Returns at most one dead letter of these queues that is not yet reported, and hands it to nobody
-- else for `lease`. Locks that row, and skips those that others have locked.
stale := trunkline._install_load(stale, 'trunkline', 'claim_dead_letter', $load$
create or replace function trunkline.claim_dead_letter(
    queues text[], lease interval default '1 minute'
) returns table (
    queue text, id bigint, body json, errors jsonb, reason text, attempt integer, headers jsonb,
    key text, priority smallint, sent_at timestamptz, died_at timestamptz
) language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    held interval := trunkline._duration('lease', lease);
    q trunkline.queue;
    place tid;
begin
    perform trunkline._length('queues', queues);
    foreach queue in array queues loop
        q := trunkline._queue(queue, 'consume');
        select d.ctid into place from trunkline.dead_letter d
        where d.queue_id = q.id and d.report_from <= at
        order by d.report_from, d.id limit 1 for update skip locked;
        if found then
            return query
            update trunkline.dead_letter d set report_from = at + held where d.ctid = place
            returning q.name collate "default", d.id, d.body, d.errors, d.reason, d.attempt,
                      d.headers, d.key collate "default", d.priority, d.sent_at, d.died_at;
            return;
        end if;
    end loop;
end $$; $load$);

-- Marks a dead letter as reported. Returns false if it is gone, or was redriven and died again.
stale := trunkline._install_load(stale, 'trunkline', 'mark_reported', $load$
create or replace function trunkline.mark_reported(queue text, id bigint, died_at timestamptz)
returns boolean language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
begin
    update trunkline.dead_letter d set report_from = null
    where d.queue_id = q.id and d.id = mark_reported.id and d.died_at = mark_reported.died_at;
    return found;
end $$; $load$);

-- Retention for the archive. It reads each queue's retention as it is now, and nothing else
-- removes an archived message.

-- Returns, for each queue with rows in a period, its retention, and when its first and last row
-- there were archived.
stale := trunkline._install_load(stale, 'trunkline', '_period_contents', $load$
create or replace function trunkline._period_contents(opened_at timestamptz)
returns table (queue_id integer, retention interval, first timestamptz, last timestamptz)
language sql stable as $$
    with recursive present (queue_id, first) as (
        (select a.queue_id, a.archived_at from trunkline.archive a
         where a.period = opened_at and a.archived_at > '-infinity'
         order by a.queue_id, a.archived_at limit 1)
        union all
        select n.* from present p, lateral (
            select a.queue_id, a.archived_at from trunkline.archive a
            where a.period = opened_at and a.queue_id > p.queue_id and a.archived_at > '-infinity'
            order by a.queue_id, a.archived_at limit 1) n
    )
    select p.queue_id, (select q.retention from trunkline.queue q where q.id = p.queue_id), p.first,
           (select a.archived_at from trunkline.archive a
            where a.period = opened_at and a.queue_id = p.queue_id and a.archived_at > '-infinity'
            order by a.archived_at desc limit 1)
    from present p
$$; $load$);

-- Returns whether a period takes no more rows, and every row in it is past its retention.
stale := trunkline._install_load(stale, 'trunkline', '_is_spent', $load$
create or replace function trunkline._is_spent(p trunkline.archive_period) returns boolean
language plpgsql as $$
begin
    return p.opened_at > (select min(t.opened_at) from trunkline.archive_period t)
       and (exists (select from trunkline.archive_period n
                    where n.retention is not distinct from p.retention
                      and n.opened_at > p.opened_at)
            or (p.retention is not null
                and not exists (select from trunkline.queue q where q.retention = p.retention)))
       and not exists (select from trunkline._period_contents(p.opened_at) c
                       where c.retention is null or c.last >= clock_timestamp() - c.retention);
end $$; $load$);

-- Only in READ COMMITTED can a transaction see what was archived while it waited for the lock.
stale := trunkline._install_load(stale, 'trunkline', '_may_drop', $load$
create or replace function trunkline._may_drop() returns boolean
language sql stable as $$ select current_setting('transaction_isolation') = 'read committed' $$; $load$);

-- Opens the periods that are due, and returns how many.
stale := trunkline._install_load(stale, 'trunkline', '_rotate_archive', $load$
create or replace function trunkline._rotate_archive() returns bigint
language plpgsql set lock_timeout = '50ms' as $$
begin
    return (select count(*) filter (where trunkline._open_period(r.retention))
            from (select q.retention from trunkline.queue q union select null) r);
exception when lock_not_available then
    return 0;
end $$; $load$);

-- Drops spent periods, and returns how many. That locks the whole archive until commit, so it gives
-- way to a reader such as pg_dump and tries again next time.
stale := trunkline._install_load(stale, 'trunkline', '_drop_periods', $load$
create or replace function trunkline._drop_periods() returns bigint
language plpgsql set lock_timeout = '50ms' as $$
declare
    p trunkline.archive_period;
    dropped bigint := 0;
begin
    if not trunkline._may_drop() then
        return 0;
    end if;
    for p in select * from trunkline.archive_period t order by t.opened_at loop
        continue when not trunkline._is_spent(p);
        lock table only trunkline.archive in access exclusive mode;
        continue when not trunkline._is_spent(p);
        delete from trunkline.archive_period t where t.opened_at = p.opened_at;
        execute format('drop table %s', p.partition);
        dropped := dropped + 1;
    end loop;
    return dropped;
exception when lock_not_available then
    return 0;
end $$; $load$);

-- Deletes up to `batch` rows that are well past their retention, yet share a period with rows that
-- are not: after a retention was shortened, or upkeep was stopped. Returns how many.
stale := trunkline._install_load(stale, 'trunkline', '_trim_archive', $load$
create or replace function trunkline._trim_archive(batch integer) returns bigint
language plpgsql as $$
declare
    overdue record;
    trimmed bigint := 0;
    deleted bigint;
begin
    for overdue in
        select p.opened_at, c.queue_id, s.cutoff
        from trunkline.archive_period p, trunkline._period_contents(p.opened_at) c,
             lateral (
                select clock_timestamp() - c.retention - 2 * trunkline._period_span(c.retention)
             ) s (cutoff)
        where c.first < s.cutoff
          and not (trunkline._may_drop() and trunkline._is_spent(p))
          and p.opened_at < (select clock_timestamp() - min(q.retention) from trunkline.queue q)
    loop
        delete from trunkline.archive t where t.period = overdue.opened_at and t.ctid = any(array(
            select a.ctid from trunkline.archive a
            where a.period = overdue.opened_at and a.queue_id = overdue.queue_id
              and a.archived_at > '-infinity' and a.archived_at < overdue.cutoff
            order by a.archived_at limit batch - trimmed for update skip locked));
        get diagnostics deleted = row_count;
        trimmed := trimmed + deleted;
        exit when trimmed >= batch;
    end loop;
    return trimmed;
end $$; $load$);

-- Runs: several consecutive messages of one key, leased together. See keys.sql for turns.

-- Returns how many of these messages it takes to fill `room`, if each brings its key's run, or one
-- more than there are if they cannot. Reads no run past the one that fills it.
stale := trunkline._install_load(stale, 'trunkline', '_heads_to_fill', $load$
create or replace function trunkline._heads_to_fill(
    q trunkline.queue, heads tid[], room integer, per_key integer
) returns integer language plpgsql as $$
begin
    return coalesce((
        select s.n from (
            select row_number() over so_far as n,
                   sum(greatest(1, (
                       select count(*) from (
                           select from trunkline.message m
                           where m.queue_id = q.id and m.store = q.store and m.key = h.key
                             and m.id >= h.id
                           order by m.id limit least(per_key, room)) r
                   ))) over so_far as filled
            from (select c.id, c.key from trunkline.message c
                  where c.store = q.store and c.ctid = any(heads)
                  order by c.priority desc, c.id limit room - 1) h
            window so_far as (rows unbounded preceding)) s
        where s.filled >= room limit 1), least(cardinality(heads) + 1, room));
end $$; $load$);

-- Returns up to `depth` messages that directly follow each of `heads` in its key, with their slots.
-- A run ends before a message that is not due, is dying, fails the filter or has another priority.
stale := trunkline._install_load(stale, 'trunkline', '_followers', $load$
create or replace function trunkline._followers(
    q trunkline.queue, heads tid[], depth integer, at timestamptz,
    body_filter jsonb, headers_filter jsonb
) returns table (head bigint, priority smallint, place tid, slot bigint) language sql stable as $$
    select c.id, c.priority, r.ctid, r.slot
    from trunkline.message c, lateral (
        select n.ctid, 1 + row_number() over run as slot, bool_and(n.fit) over run as fit
        from (select m.id, m.ctid,
                     m.due <= at and m.priority = c.priority
                     and trunkline._death(
                         q, trunkline._spent(m.attempt, m.excused), m.expires_at, at) is null
                     and trunkline._matches(
                         m.body, m.body_jsonb, m.headers, body_filter, headers_filter) as fit
              from trunkline.message m
              where m.queue_id = q.id and m.store = q.store and m.key = c.key and m.id > c.id
                and (not q.dead_letters_block_key or m.id < coalesce((
                    select d.id from trunkline.dead_letter d
                    where d.queue_id = q.id and d.key = c.key order by d.key, d.id limit 1),
                    m.id + 1))
              order by m.id limit depth) n
        window run as (order by n.id)) r
    where c.store = q.store and c.ctid = any(heads) and r.fit
$$; $load$);

-- Leases up to `room` followers of the leased `heads`, and returns where they now are. A run also
-- ends before a message that is locked. Runs fill one after another, or all in step if
-- `interleave`.
stale := trunkline._install_load(stale, 'trunkline', '_lease_runs', $load$
create or replace function trunkline._lease_runs(
    q trunkline.queue, heads tid[], room integer, per_key integer, interleave boolean,
    body_filter jsonb, headers_filter jsonb, lease interval, consumer text
) returns tid[] language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    longest integer := least(per_key - 1, room);
    depth integer := longest;
    runs record;
    leased tid[] := '{}';
begin
    if interleave and cardinality(heads) > 1 then
        -- Start from an even share, and look further only while short runs leave room.
        depth := least(longest, ceil(room::numeric / cardinality(heads)));
        while depth < longest and (
            select count(*) < room and max(f.slot) > depth
            from trunkline._followers(q, heads, depth, at, body_filter, headers_filter) f
        ) loop
            depth := least(longest, 2 * depth);
        end loop;
    end if;

    for runs in
        with wanted as (
            select * from trunkline._followers(q, heads, depth, at, body_filter, headers_filter) f
            order by case when interleave then f.slot end, f.priority desc, f.head, f.slot
            limit room
        ), locked as (
            select w.place, w.slot,
                   bool_and(l.ctid is not null)
                       over (partition by w.head order by w.slot) as unbroken
            from wanted w left join lateral (
                select m.ctid from trunkline.message m
                where m.store = q.store and m.ctid = w.place
                for update skip locked) l on l.ctid = w.place
        )
        select l.slot::integer, array_agg(l.place) as places
        from locked l where l.unbroken group by 1
    loop
        leased := leased || trunkline._lease_timed(q, runs.places, lease, consumer, runs.slot);
    end loop;
    if leased <> '{}' then
        perform trunkline._widen_turns(q, leased);
    end if;
    return leased;
end $$; $load$);

-- Readings of each queue, and their history. Upkeep takes them, so sends and acks count nothing:
-- what was sent is the id sequence, and what has finished is that less the live messages.

-- The steps of history, in seconds. Each has a ring of 90 slots: 15 minutes, an hour, a day, a
-- week.
stale := trunkline._install_load(stale, 'trunkline', '_steps', $load$
create or replace function trunkline._steps() returns smallint[]
language sql immutable as $$ select '{10,40,960,6720}'::smallint[] $$; $load$);

-- Returns the number of the step that a time falls in.
stale := trunkline._install_load(stale, 'trunkline', '_step_number', $load$
create or replace function trunkline._step_number(at timestamptz, step smallint) returns bigint
language sql stable as $$ select floor(date_part('epoch', at) / step)::bigint $$; $load$);

-- Returns a rate per second. A redrive or a corrected estimate can make the change negative.
stale := trunkline._install_load(stale, 'trunkline', '_rate', $load$
create or replace function trunkline._rate(change bigint, took interval) returns float8
language sql immutable as $$
    select case when took > interval '0' then greatest(change, 0) / date_part('epoch', took) end
$$; $load$);

-- Takes a queue's reading, and copies it to each ring whose current step has none yet.
stale := trunkline._install_load(stale, 'trunkline', '_sample_queue', $load$
create or replace function trunkline._sample_queue(
    q trunkline.queue, effort bigint, snapshot_age interval
) returns void language plpgsql as $$
declare
    -- Read next to the counts' snapshot, so that few sends fall between the two.
    last_id bigint := trunkline._next_id(q) - 1;
    taken_at timestamptz := clock_timestamp();
begin
    with taken as (
        insert into trunkline.reading as r (
            queue_id, at, ready, delayed, leased, blocked, dead, oldest_age, estimated, received_at,
            sent, snapshot_age)
        select q.id, taken_at, c.*, last_id, snapshot_age from trunkline._count_queue(q, effort) c
        on conflict (queue_id) do update
        set (at, ready, delayed, leased, blocked, dead, oldest_age, estimated, received_at, sent,
            snapshot_age)
                = (excluded.at, excluded.ready, excluded.delayed, excluded.leased, excluded.blocked,
                   excluded.dead, excluded.oldest_age, excluded.estimated, excluded.received_at,
                   excluded.sent, excluded.snapshot_age),
            send_rate = trunkline._rate(excluded.sent - r.sent, excluded.at - r.at),
            finish_rate = trunkline._rate(
                excluded.sent - excluded.ready - excluded.delayed - excluded.leased
                - excluded.blocked - (r.sent - r.ready - r.delayed - r.leased - r.blocked),
                excluded.at - r.at)
        returning r.*
    )
    insert into trunkline.sample as s (
        queue_id, step, slot, at, ready, delayed, leased, blocked, dead, oldest_age, sent, next_xid,
        estimated)
    select q.id, u.step, trunkline._step_number(t.at, u.step) % 90, t.at, t.ready, t.delayed,
           t.leased, t.blocked, t.dead, t.oldest_age, t.sent,
           pg_snapshot_xmax(pg_current_snapshot()), t.estimated
    from taken t, unnest(trunkline._steps()) u (step)
    on conflict (queue_id, step, slot) do update
    set (at, ready, delayed, leased, blocked, dead, oldest_age, sent, next_xid, estimated)
        = (excluded.at, excluded.ready, excluded.delayed, excluded.leased, excluded.blocked,
           excluded.dead, excluded.oldest_age, excluded.sent, excluded.next_xid, excluded.estimated)
    where trunkline._step_number(s.at, s.step) <> trunkline._step_number(excluded.at, s.step);
end $$; $load$);

-- Samples up to `batch` queues that are due, the most overdue first, for at most 200 ms, and
-- returns how many. Also forgets workers that have long been silent. Gives way to a queue that is
-- being dropped.
stale := trunkline._install_load(stale, 'trunkline', '_sample_queues', $load$
create or replace function trunkline._sample_queues(batch integer) returns bigint
language plpgsql set lock_timeout = '50ms' as $$
declare
    started timestamptz := clock_timestamp();
    queues bigint := (select count(*) from trunkline.queue);
    period smallint := case when queues > 100 then 20 else 10 end;
    snapshot_age interval;
    q trunkline.queue;
    done bigint := 0;
begin
    for q in
        select t.* from trunkline.queue t left join trunkline.reading r on r.queue_id = t.id
        where trunkline._step_number(r.at, period)
            is distinct from trunkline._step_number(started, period)
        order by r.at nulls first limit batch
    loop
        if done = 0 then
            snapshot_age := (select coalesce(max(h.age), '0') from trunkline._holders() h);
        end if;
        perform trunkline._move_lookout(q);
        perform trunkline._sample_queue(q, greatest(least(200000 / queues, 10000), 100),
            snapshot_age);
        delete from trunkline.worker t where t.ctid = any(array(
            select w.ctid from trunkline.worker w
            where w.queue_id = q.id and w.seen_at < started - interval '5 minutes'
                for update skip locked));
        done := done + 1;
        exit when clock_timestamp() > started + interval '200 milliseconds';
    end loop;
    return done;
-- Reading the sequence of a queue that was just dropped is an internal error.
exception when lock_not_available or serialization_failure or foreign_key_violation
    or internal_error then
    return 0;
end $$; $load$);

-- Returns a queue's samples over the last `span`, oldest first, from the finest ring that reaches
-- so far back. Each rate is the mean since the sample before.
stale := trunkline._install_load(stale, 'trunkline', 'history', $load$
create or replace function trunkline.history(queue text, span interval default '1 hour')
returns table (
    at timestamptz, ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint,
    oldest_age interval, send_rate float8, finish_rate float8, estimated boolean
) language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor');
    since timestamptz := clock_timestamp() - trunkline._duration('span', span);
    ring smallint := (select coalesce(min(s) filter (where s * interval '90 s' >= span), max(s))
                      from unnest(trunkline._steps()) s);
begin
    return query
    select s.at, s.ready, s.delayed, s.leased, s.blocked, s.dead, s.oldest_age,
           trunkline._rate(s.sent - lag(s.sent) over w, s.at - lag(s.at) over w),
           trunkline._rate(s.finished - lag(s.finished) over w, s.at - lag(s.at) over w),
           s.estimated
    from (select t.*, t.sent - t.ready - t.delayed - t.leased - t.blocked as finished
          from trunkline.sample t where t.queue_id = q.id and t.step = ring and t.at >= since) s
    window w as (order by s.at) order by s.at;
end $$; $load$);

-- Schedules. Upkeep sends a tick's message and moves the schedule past that tick in one
-- transaction, under the lock on the schedule's row. So no tick is sent twice.

-- Returns the headers of a tick's message.
stale := trunkline._install_load(stale, 'trunkline', '_tick_headers', $load$
create or replace function trunkline._tick_headers(headers jsonb, name text, tick timestamptz)
returns jsonb language sql stable as $$
    select coalesce(headers, '{}') || jsonb_build_object('schedule', jsonb_build_object(
        'name', name, 'tick', to_char(tick at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')))
$$; $load$);

-- Creates a schedule, or replaces the one with this name. Returns whether it created one. Writes
-- and locks nothing if nothing changes. A new expression or zone takes over from now, or from the
-- first tick that is still unsent, and never at or before a tick that was sent.
stale := trunkline._install_load(stale, 'trunkline', 'schedule', $load$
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
    ttl interval default null
) returns boolean language plpgsql as $$
#variable_conflict use_variable
declare
    q trunkline.queue := trunkline._queue(queue);
    document json := trunkline._json(body);
    c trunkline.cron := trunkline._cron(cron, trunkline._time_zone(time_zone));
    at timestamptz := clock_timestamp();
    first_tick timestamptz := trunkline._next_tick(c, at);
    created boolean;
begin
    if name is null or name !~ '^[^\x01-\x1f\x7f-\x9f]{1,200}$' then
        perform trunkline._refuse(
            'name', '1 to 200 printable characters', to_json(left(name, 100))::text);
    elsif missed is null or missed not in ('latest', 'all', 'none') then
        perform trunkline._refuse(
            'missed', 'latest, all or none', to_json(left(missed, 100))::text);
    end if;
    perform trunkline._check_message(document, headers, key, null),
            trunkline._check_message('0', trunkline._tick_headers(headers, name, at), null, null),
            trunkline._place('0', null, priority, ttl, false);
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
end $$; $load$);

-- Removes a schedule. The messages that it has sent stay. Returns false if there was none.
stale := trunkline._install_load(stale, 'trunkline', 'unschedule', $load$
create or replace function trunkline.unschedule(name text) returns boolean
language plpgsql as $$
begin
    if name is null then
        perform trunkline._refuse('name', 'a name', null);
    end if;
    perform trunkline._require_owner();
    delete from trunkline.schedule s where s.name = unschedule.name collate "C";
    return found;
end $$; $load$);

-- Returns all schedules, or those of one queue, by name.
stale := trunkline._install_load(stale, 'trunkline', 'list_schedules', $load$
create or replace function trunkline.list_schedules(queue text default null)
returns table (
    name text, queue_name text, cron text, time_zone text, missed text, next_tick timestamptz,
    last_tick timestamptz, error text, body json, headers jsonb, key text, priority smallint,
    ttl interval, created_at timestamptz
) language plpgsql stable as $$
declare
    wanted integer := case when queue is not null then (trunkline._queue(queue, 'monitor')).id end;
begin
    return query
    select s.name collate "default", q.name collate "default", s.cron, s.time_zone, s.missed,
           s.next_tick, s.last_tick, s.error,
           case when trunkline._may(q, 'consume') then s.body end,
           case when trunkline._may(q, 'consume') then s.headers end,
           s.key, s.priority, s.ttl, s.created_at
    from trunkline.schedule s join trunkline.queue q on q.id = s.queue_id
    where (wanted is null or s.queue_id = wanted) and trunkline._may(q, 'monitor')
    order by s.name;
end $$; $load$);

-- Sends up to `most` messages for a locked schedule that is due at `at`, and moves it on. Returns
-- how many, and whether it is still behind.
stale := trunkline._install_load(stale, 'trunkline', '_run_schedule', $load$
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
            perform trunkline._send_batch(
                q, array[s.body], trunkline._tick_headers(s.headers, s.name, tick), null, '0', null,
                case when s.key is not null then array[s.key] end, null, s.priority, s.ttl);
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
end $$; $load$);

-- Runs the schedules that are due, up to `batch` schedules or messages. Returns how many messages
-- it sent, and whether more may be due. Skips a schedule that another transaction is changing. One
-- that fails keeps its ticks, records why, and is tried again later.
stale := trunkline._install_load(stale, 'trunkline', '_run_schedules', $load$
create or replace function trunkline._run_schedules(
    batch integer, out done bigint, out more boolean
)
language plpgsql set lock_timeout = '50ms' as $$
declare
    at timestamptz := clock_timestamp();
    s trunkline.schedule;
    sent integer;
    behind boolean;
begin
    done := 0;
    more := false;
    for s in
        select * from trunkline.schedule t where greatest(t.next_tick, t.not_before) <= at
        order by greatest(t.next_tick, t.not_before) limit batch for update skip locked
    loop
        begin
            select * into sent, behind from trunkline._run_schedule(s, at, least(batch, 1000));
        exception when others then
            sent := 0;
            behind := false;
            raise warning 'schedule % failed: %', to_json(s.name), sqlerrm;
            update trunkline.schedule t set error = sqlerrm, not_before = at + interval '10 seconds'
            where t.name = s.name;
        end;
        done := done + sent;
        batch := batch - greatest(sent, 1);
        more := more or behind or batch = 0;
        exit when batch = 0;
    end loop;
end $$; $load$);

-- Sending. A sender locks no queue, and waits only for an uncommitted twin with its dedupe key.

-- Returns a body as json, whichever way it was given, or raises TL003.
stale := trunkline._install_load(stale, 'trunkline', '_json', $load$
create or replace function trunkline._json(body json) returns json
language sql immutable as $$ select body $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_json', $load$
create or replace function trunkline._json(body jsonb) returns json
language sql stable as $$ select body::json $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_json', $load$
create or replace function trunkline._json(body text) returns json
language plpgsql stable as $$
declare
    cause text;
begin
    return body::json;
exception when data_exception or statement_too_complex then
    get stacked diagnostics cause = pg_exception_detail;
    raise exception using errcode = 'TL003',
        message = 'body is not valid JSON: ' || left(coalesce(nullif(cause, ''), sqlerrm), 200);
end $$; $load$);

-- This also keeps a cast that a caller has defined from being chosen, and run as the owner.
stale := trunkline._install_load(stale, 'trunkline', '_json', $load$
create or replace function trunkline._json(body anyelement) returns json
language plpgsql stable as $$
begin
    raise exception using errcode = 'TL003',
        message = format('body must be json, jsonb or JSON text, got %s', pg_typeof(body)),
        hint = 'Convert it with to_json().';
end $$; $load$);

-- Raises unless these may be the parts of a message.
stale := trunkline._install_load(stale, 'trunkline', '_check_message', $load$
create or replace function trunkline._check_message(body json, headers jsonb, key text, dedupe text)
returns void language plpgsql stable as $$
begin
    if body is null then
        perform trunkline._refuse('body', 'JSON (write ''null'' for JSON''s null)', null);
    elsif octet_length(body::text) > 8388608 then
        raise exception using errcode = 'TL004',
            message = format('a body takes at most 8 MiB, got %s bytes', octet_length(body::text));
    elsif jsonb_typeof(headers) <> 'object' then
        perform trunkline._refuse('headers', 'a JSON object', jsonb_typeof(headers));
    elsif octet_length(headers::text) > 1048576 then
        raise exception using errcode = 'TL004',
            message = format(
                'headers take at most 1 MiB, got %s bytes', octet_length(headers::text));
    elsif octet_length(key) not between 1 and 1024 then
        perform trunkline._refuse('key', '1 to 1024 bytes long', octet_length(key)::text);
    elsif octet_length(dedupe) not between 1 and 1024 then
        perform trunkline._refuse('dedupe', '1 to 1024 bytes long', octet_length(dedupe)::text);
    end if;
end $$; $load$);

-- Where a new message goes, and when. `lane` is null for the express lane.
stale := trunkline._install_load(stale, 'trunkline', '_place', $load$
create or replace function trunkline._place(
    delay interval, deliver_at timestamptz, priority integer, ttl interval, tracked boolean,
    out sent_at timestamptz, out due timestamptz, out lane smallint, out expires_at timestamptz
) language plpgsql as $$
begin
    sent_at := trunkline._writer_clock();
    if priority is null or priority not between -2 and 2 then
        perform trunkline._refuse('priority', 'from -2 (last) to 2 (first)', priority::text);
    elsif deliver_at is not null and delay <> interval '0' then
        perform trunkline._refuse('delay', 'left out when deliver_at is given', delay::text);
    elsif not isfinite(deliver_at) or deliver_at > '9999-12-31 00:00 UTC' then
        -- A later one overflows many clients' dates, and would fail every peek that meets it.
        perform trunkline._refuse('deliver_at', 'a finite time up to 9999-12-31', deliver_at::text);
    end if;
    due := greatest(sent_at + trunkline._duration('delay', delay), deliver_at);
    if ttl is not null then
        expires_at := sent_at + trunkline._duration('ttl', ttl);
        due := least(due, expires_at);  -- so that it dies on time, and frees its key
    end if;
    if due > sent_at then
        lane := trunkline._waiting_lane(priority);
    elsif tracked or priority <> 0 or ttl is not null then
        lane := trunkline._fresh_lane(priority);
    else
        due := null;
    end if;
end $$; $load$);

-- Inserts messages and returns their ids, in input order. If `drawn` is given, it has the ids, and
-- null for each message to leave out.
stale := trunkline._install_load(stale, 'trunkline', '_insert', $load$
create or replace function trunkline._insert(
    q trunkline.queue, sent_at timestamptz, due timestamptz, lane smallint, expires_at timestamptz,
    priority integer, bodies json[], headers jsonb, headers_each jsonb[], keys text[],
    dedupes text[], drawn bigint[], bodies_jsonb jsonb[] default null
) returns bigint[] language plpgsql as $$
#variable_conflict use_variable
declare
    followers boolean[];
    ids bigint[];
begin
    if keys is not null and drawn is null then
        -- A key's later messages commit with its first, so they can be parked from the start.
        followers := array(
            select k.key is not null and row_number() over (partition by k.key order by k.n) > 1
            from (select u.key collate "C", u.n from unnest(keys) with ordinality u (key, n)) k
            order by k.n);
    end if;

    with added as (
        insert into trunkline.message as m (
            id, queue_id, store, track, lane, due, sent_at, expires_at, priority,
            key, dedupe, headers, body, body_jsonb)
        select coalesce(s.id, nextval((select trunkline._ids(q)))), q.id, q.store,
               (lane is not null)::integer,
               case when s.follower is not true then lane end, due, sent_at, expires_at, priority,
               s.key, s.dedupe, coalesce(headers || s.headers, s.headers, headers), s.body,
               s.body_jsonb
        from (select unnest(bodies) as body, unnest(headers_each) as headers, unnest(keys) as key,
                     unnest(followers) as follower, unnest(dedupes) as dedupe,
                     unnest(drawn) as id, unnest(bodies_jsonb) as body_jsonb) s
        where drawn is null or s.id is not null
        returning m.id
    )
    select coalesce(array_agg(a.id), '{}') into ids from added a;
    return case when trunkline._announce(q) is not null then ids end;
end $$; $load$);

-- Inserts one message and returns its id, in half the time that an array of one takes.
stale := trunkline._install_load(stale, 'trunkline', '_insert_one', $load$
create or replace function trunkline._insert_one(
    q trunkline.queue, sent_at timestamptz, due timestamptz, lane smallint, expires_at timestamptz,
    priority integer, key text, headers jsonb, body json, body_jsonb jsonb, out id bigint
) language plpgsql as $$
#variable_conflict use_variable
begin
    insert into trunkline.message as m (
        id, queue_id, store, track, lane, due, sent_at, expires_at, priority, key, headers, body,
        body_jsonb)
    values (trunkline._draw_id(q), q.id, q.store, (lane is not null)::integer, lane, due,
            coalesce(sent_at, clock_timestamp()), expires_at, priority, key, headers, body,
            body_jsonb)
    returning case when trunkline._announce(q) is not null then m.id end into id;
end $$; $load$);

-- Sends a checked batch to one queue, and returns its ids or their twins', in input order.
stale := trunkline._install_load(stale, 'trunkline', '_send_batch', $load$
create or replace function trunkline._send_batch(
    q trunkline.queue, bodies json[], headers jsonb, headers_each jsonb[], delay interval,
    deliver_at timestamptz, keys text[], dedupes text[], priority integer, ttl interval
) returns bigint[] language plpgsql as $$
declare
    place record := trunkline._place(delay, deliver_at, priority, ttl,
                                     keys is not null or dedupes is not null);
    ids bigint[];
    drawn bigint[];
    inserted bigint[];
begin
    if dedupes is not null then
        select * into ids, drawn from trunkline._deduplicate(q, dedupes, place.expires_at);
    end if;
    inserted := trunkline._insert(
        q, place.sent_at, place.due, place.lane, place.expires_at, priority, bodies, headers,
        headers_each, keys, dedupes, drawn);
    return coalesce(ids, inserted);
end $$; $load$);

-- Sends one message and returns its id. For a duplicate, returns the first message's id.
stale := trunkline._install_load(stale, 'trunkline', 'send', $load$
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
    replace boolean default false
) returns bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'produce');
    document json := trunkline._json(body);
    place record;
begin
    -- PL/pgSQL prepares each expression again in every transaction, so the plain case meets few.
    if octet_length(document::text) <= 8388608 and delay = interval '0' and priority = 0
       and num_nonnulls(headers, key, dedupe, ttl, deliver_at) = 0 and not replace then
        return trunkline._insert_one(q, null, null, null, null, 0, null, null, document, null);
    end if;
    perform trunkline._check_message(document, headers, key, dedupe);
    if dedupe is not null or replace then
        return trunkline._send_once(
            q, document, headers, delay, deliver_at, key, dedupe, priority, ttl, replace is true);
    end if;
    place := trunkline._place(delay, deliver_at, priority, ttl, key is not null);
    return trunkline._insert_one(
        q, place.sent_at, place.due, place.lane, place.expires_at, priority, key, headers, document,
        null);
end $$; $load$);

-- Raises unless these may be the parts of a batch.
stale := trunkline._install_load(stale, 'trunkline', '_check_batch', $load$
create or replace function trunkline._check_batch(
    bodies json[], headers jsonb, headers_each jsonb[], keys text[], dedupes text[]
) returns void language plpgsql stable as $$
declare
    messages integer := trunkline._length('bodies', bodies);
    bytes integer := pg_column_size(bodies);
begin
    if bytes > 268435456 then
        raise exception using errcode = 'TL005',
            message = format('a batch takes at most 256 MiB, got %s bytes', bytes);
    elsif bytes > 8388608 then
        perform trunkline._check_message(b.body, null, null, null)
        from (select unnest(bodies) as body) b where pg_column_size(b.body) > 8388608;
    end if;
    if num_nonnulls(headers, headers_each, keys, dedupes) > 0 then
        perform trunkline._check_message('0', headers, null, null),
                trunkline._check_parallel('headers_each', headers_each, messages),
                trunkline._check_parallel('keys', keys, messages),
                trunkline._check_parallel('dedupes', dedupes, messages);
        perform trunkline._check_message('0', u.headers, u.key, u.dedupe)
        from unnest(headers_each, keys, dedupes) u (headers, key, dedupe)
        where u.headers is not null or octet_length(u.key) not between 1 and 1024
           or octet_length(u.dedupe) not between 1 and 1024;
    end if;
end $$; $load$);

-- Returns each message's key, given one for all or one for each.
stale := trunkline._install_load(stale, 'trunkline', '_batch_keys', $load$
create or replace function trunkline._batch_keys(bodies json[], key text, keys text[])
returns text[] language plpgsql immutable as $$
begin
    if key is null then
        return keys;
    elsif keys is not null then
        perform trunkline._refuse('key', 'left out when keys is given', 'both');
    end if;
    return array_fill(key, array[trunkline._length('bodies', bodies)]);
end $$; $load$);

-- Sends many messages and returns their ids, in input order. `headers_each`, `keys` and `dedupes`
-- hold one value or null for each body; the other options apply to all.
stale := trunkline._install_load(stale, 'trunkline', 'send_batch', $load$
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
    dedupes text[] default null
) returns setof bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'produce');
    at timestamptz;
    announced boolean;
begin
    -- The plain case skips five calls and six empty arrays, a fifth of a small batch's time.
    if num_nonnulls(headers, key, ttl, deliver_at, headers_each, keys, dedupes) = 0
       and delay = interval '0' and priority = 0 and trunkline._is_batch(bodies)
       and pg_column_size(bodies) <= 8388608 then
        at := trunkline._writer_clock();
        return query
        insert into trunkline.message as m (id, queue_id, store, track, sent_at, priority, body)
        select nextval((select trunkline._ids(q))), q.id, q.store, 0, at, 0, b.body
        from (select unnest(bodies)) b (body)
        returning m.id;
        announced := trunkline._announce(q);
        return;
    end if;
    keys := trunkline._batch_keys(bodies, key, keys);
    perform trunkline._check_batch(bodies, headers, headers_each, keys, dedupes);
    return query select unnest(trunkline._send_batch(
        q, bodies, headers, headers_each, delay, deliver_at, keys, dedupes, priority, ttl));
end $$; $load$);

-- Settling a delivery. Each function changes a message only if the receipt is its current one, and
-- says which it changed. Each locks those rows, and waits for a transaction that holds one.

stale := trunkline._install_load(stale, 'trunkline', '_check_receipts', $load$
create or replace function trunkline._check_receipts(ids bigint[], receipts bigint[]) returns void
language plpgsql immutable as $$
begin
    if trunkline._length('ids', ids) <> trunkline._length('receipts', receipts) then
        perform trunkline._check_parallel('receipts', receipts, cardinality(ids));
    end if;
end $$; $load$);

-- Returns true for most arrays that _check_receipts would accept, without the cost of a call.
stale := trunkline._install_load(stale, 'trunkline', '_are_receipts', $load$
create or replace function trunkline._are_receipts(ids bigint[], receipts bigint[]) returns boolean
language sql immutable as $$
    select (trunkline._is_batch(ids) and num_nulls(variadic receipts) = 0
            and array_dims(receipts) = array_dims(ids)) is true
$$; $load$);

-- Acknowledges checked ids and returns those that it removed.
stale := trunkline._install_load(stale, 'trunkline', '_ack', $load$
create or replace function trunkline._ack(
    q trunkline.queue, ids bigint[], receipts bigint[], archiving boolean
) returns bigint[] language plpgsql as $$
declare
    acked bigint[] := trunkline._remove_ids(q, ids, receipts, archiving);
begin
    return case when cardinality(acked) = cardinality(ids) then acked
                else acked || trunkline._ack_dead(q, ids, receipts, archiving) end;
end $$; $load$);

-- Removes a message whose work is done. `archive` overrides the queue's option.
stale := trunkline._install_load(stale, 'trunkline', 'ack', $load$
create or replace function trunkline.ack(
    queue text, id bigint, receipt bigint, archive boolean default null
) returns boolean language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
begin
    if num_nulls(id, receipt) > 0 then
        perform trunkline._one('id', id), trunkline._one('receipt', receipt);
    elsif trunkline._remove_one(q, id, receipt, coalesce(archive, q.archive)) then
        return true;
    end if;
    return trunkline._ack_dead(q, array[id], array[receipt], coalesce(archive, q.archive)) <> '{}';
end $$; $load$);

-- Raises TL998. A client that sends an ack and a commit together calls it to stop the commit.
stale := trunkline._install_load(stale, 'trunkline', '_stale_receipt', $load$
create or replace function trunkline._stale_receipt() returns void
language plpgsql as $$
begin
    raise exception using errcode = 'TL998', message = 'the receipt is stale';
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', 'ack_batch', $load$
create or replace function trunkline.ack_batch(
    queue text, ids bigint[], receipts bigint[], archive boolean default null
) returns setof bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
begin
    if not trunkline._are_receipts(ids, receipts) then
        perform trunkline._check_receipts(ids, receipts);
    end if;
    return query select unnest(trunkline._ack(q, ids, receipts, coalesce(archive, q.archive)));
end $$; $load$);

-- Returns the wait after a failed attempt: doubling up to the cap, then cut by up to half at
-- random.
stale := trunkline._install_load(stale, 'trunkline', '_backoff', $load$
create or replace function trunkline._backoff(q trunkline.queue, attempt integer) returns interval
language sql as $$
    select make_interval(secs => (1 - random() / 2) * least(
        date_part('epoch', q.max_backoff),
        date_part('epoch', q.backoff) * 2 ^ least(attempt - 1, 100)))
$$; $load$);

-- Ends leases without an ack, and returns the ids. Each outcome is retry, release or reject. A null
-- delay means the backoff for a retry, and none for a release.
stale := trunkline._install_load(stale, 'trunkline', '_give_back', $load$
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
        set track = 1, lane = trunkline._waiting_lane(m.priority), leased_until = null, slot = null,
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
end $$; $load$);

-- Applies to each message its own outcome, and returns the ids of those that it changed.
stale := trunkline._install_load(stale, 'trunkline', '_settle', $load$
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
end $$; $load$);

-- Settles messages, each with its own outcome (ack, retry, release or reject), delay and error.
stale := trunkline._install_load(stale, 'trunkline', 'settle', $load$
create or replace function trunkline.settle(
    queue text, ids bigint[], receipts bigint[], outcomes text[] default null,
    delays interval[] default null, errors text[] default null
) returns setof bigint language plpgsql as $$
begin
    return query select unnest(trunkline._settle(
        trunkline._queue(queue, 'consume'), ids, receipts, outcomes, delays, errors));
end $$; $load$);

-- Gives every message the same outcome.
stale := trunkline._install_load(stale, 'trunkline', '_settle_alike', $load$
create or replace function trunkline._settle_alike(
    queue text, ids bigint[], receipts bigint[], outcome text, delay interval, error text
) returns bigint[] language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    size integer[] := array[cardinality(ids)];
begin
    if not trunkline._are_receipts(ids, receipts) then
        perform trunkline._check_receipts(ids, receipts);
    end if;
    return trunkline._give_back(
        q, ids, receipts, array_fill(outcome, size),
        array_fill(trunkline._duration_option('delay', delay, null), size),
        array_fill(left(error, 4000), size));
end $$; $load$);

-- Records a failed attempt. The message returns after `delay`, by default the queue's backoff, or
-- becomes a dead letter if that was its last attempt.
stale := trunkline._install_load(stale, 'trunkline', 'retry_batch', $load$
create or replace function trunkline.retry_batch(
    queue text, ids bigint[], receipts bigint[],
    delay interval default trunkline._unset_interval(), error text default null
) returns setof bigint language plpgsql as $$
begin
    return query
    select unnest(trunkline._settle_alike(queue, ids, receipts, 'retry', delay, error));
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', 'retry', $load$
create or replace function trunkline.retry(
    queue text, id bigint, receipt bigint,
    delay interval default trunkline._unset_interval(), error text default null
) returns boolean language plpgsql as $$
begin
    return trunkline._settle_alike(
        queue, trunkline._one('id', id), trunkline._one('receipt', receipt), 'retry', delay, error
    ) <> '{}';
end $$; $load$);

-- Gives a message back, and its attempt with it.
stale := trunkline._install_load(stale, 'trunkline', 'release_batch', $load$
create or replace function trunkline.release_batch(
    queue text, ids bigint[], receipts bigint[], delay interval default '0'
) returns setof bigint language plpgsql as $$
begin
    return query
    select unnest(trunkline._settle_alike(queue, ids, receipts, 'release', delay, null));
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', 'release', $load$
create or replace function trunkline.release(
    queue text, id bigint, receipt bigint, delay interval default '0'
) returns boolean language plpgsql as $$
begin
    return trunkline._settle_alike(
        queue, trunkline._one('id', id), trunkline._one('receipt', receipt), 'release', delay, null
    ) <> '{}';
end $$; $load$);

-- Makes a message a dead letter at once.
stale := trunkline._install_load(stale, 'trunkline', 'reject_batch', $load$
create or replace function trunkline.reject_batch(
    queue text, ids bigint[], receipts bigint[], error text default null
) returns setof bigint language plpgsql as $$
begin
    return query
    select unnest(trunkline._settle_alike(queue, ids, receipts, 'reject', '0', error));
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', 'reject', $load$
create or replace function trunkline.reject(
    queue text, id bigint, receipt bigint, error text default null
) returns boolean language plpgsql as $$
begin
    return trunkline._settle_alike(
        queue, trunkline._one('id', id), trunkline._one('receipt', receipt), 'reject', '0', error
    ) <> '{}';
end $$; $load$);

-- Makes the leases of locked messages end `held` from now, and returns their ids. A lapsed lease is
-- refused if its key, or its share of max_leased, may have gone to another message.
stale := trunkline._install_load(stale, 'trunkline', '_extend', $load$
create or replace function trunkline._extend(q trunkline.queue, places tid[], held interval)
returns setof bigint language plpgsql as $$
declare
    deadline timestamptz := trunkline._writer_clock() + held;
begin
    return query
    update trunkline.message m
    set track = 1, lane = trunkline._waiting_lane(m.priority), due = deadline,
        leased_until = deadline
    where m.store = q.store and m.ctid = any(places) and (m.key is null or m.slot is not null)
      and (q.max_leased is null or m.leased_until > deadline - held)
    returning m.id;
    -- A waiting consumer learns of later deadlines from its next poll.
    if found and held < interval '1 second' then
        perform trunkline._wake(q);
    end if;
end $$; $load$);

-- Makes leases end `lease` from now, by default the queue's. The receipts stay current.
--
-- With `skip_locked` it waits for nobody. A row that another transaction has locked is then left as
-- it is, but reported with the rest, since nobody can receive it meanwhile.
stale := trunkline._install_load(stale, 'trunkline', 'extend_batch', $load$
create or replace function trunkline.extend_batch(
    queue text, ids bigint[], receipts bigint[], lease interval default trunkline._unset_interval(),
    skip_locked boolean default false
) returns setof bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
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
            where t.queue_id = q.id and t.track = m.track and t.store = q.store and t.id = m.id
              and t.receipt = m.receipt and t.leased_until is not null
            for update skip locked) l on true;
        return query select unnest(skipped);
    else
        places := trunkline._lock(q, ids, receipts);
    end if;
    return query select trunkline._extend(q, places, held);
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', 'extend', $load$
create or replace function trunkline.extend(
    queue text, id bigint, receipt bigint, lease interval default trunkline._unset_interval()
) returns boolean language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    held interval := trunkline._lease_or_default(q, lease);
    places tid[] := trunkline._lock(
        q, trunkline._one('id', id), trunkline._one('receipt', receipt));
begin
    perform trunkline._extend(q, places, held);
    return found;
end $$; $load$);

-- Moves a queue's sequence on by `count`, and returns the id that comes next.
stale := trunkline._install_load(stale, 'trunkline', '_skip', $load$
create or replace function trunkline._skip(q trunkline.queue, count integer) returns bigint
language sql as $$ select setval(q.ids, trunkline._next_id(q) - 1 + count) + 1 $$; $load$);

-- Passes over the next `count` ids of a queue, and returns the id that comes next. After a restore,
-- that keeps new messages from taking the ids of lost ones. Waits for the queue's open senders, and
-- new ones wait until the commit. Like a drawn id, the skip is not undone by a rollback.
stale := trunkline._install_load(stale, 'trunkline', 'skip_ids', $load$
create or replace function trunkline.skip_ids(queue text, count integer) returns bigint
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue);
begin
    if count is null or count < 1 then
        perform trunkline._refuse('count', '1 or more', count::text);
    end if;
    -- A sequence cannot be locked by name. This changes nothing, but takes the lock.
    execute format('alter sequence %s owner to current_user', q.ids);
    -- Rates come from the sequence, and would show its jump as a burst of sends.
    update trunkline.reading r set sent = r.sent + count where r.queue_id = q.id;
    update trunkline.sample s set sent = s.sent + count where s.queue_id = q.id;
    return trunkline._skip(q, count);
end $$; $load$);

-- The partitions of trunkline.message. Store 0 is shared, store 1 is shared and unlogged, and each
-- later one belongs to a single queue.

-- Attaches a new, empty table to `parent` as the partition for one value. Unlike `partition of`,
-- attaching takes no lock that a sender or receiver would wait for.
stale := trunkline._install_load(stale, 'trunkline', '_add_partition', $load$
create or replace function trunkline._add_partition(
    parent regclass, name text, value text, unlogged boolean, options text
) returns regclass language plpgsql as $$
declare
    added text := format('trunkline.%I', name);
begin
    execute format('create %s table %s (like %s including defaults) with (%s)',
                   case when unlogged then 'unlogged' end, added, parent, options);
    begin
        execute format('alter table %s alter body set compression lz4,
                        alter body_jsonb set compression lz4', added);
    exception when feature_not_supported then
        -- The other method, pglz, costs more time than writing the bytes does.
        execute format('alter table %s alter body set storage external,
                        alter body_jsonb set storage external', added);
    end;
    perform trunkline._close(added::regclass);
    execute format('alter table %s attach partition %s for values in (%L)', parent, added, value);
    return added::regclass;
end $$; $load$);

-- Creates a store if it is missing.
--
-- Under half of each page is filled, so that every row on it can take a lease as a HOT update.
-- Vacuum runs by the number of dead rows, not by their share of a large backlog, and never
-- truncates, which would lock out senders.
stale := trunkline._install_load(stale, 'trunkline', '_ensure_store', $load$
create or replace function trunkline._ensure_store(store integer) returns void
language plpgsql as $$
begin
    if to_regclass('trunkline.message_' || store) is null then
        perform trunkline._add_partition(
            'trunkline.message', 'message_' || store, store::text, store = 1,
            concat_ws(', ',
                'fillfactor = 45, vacuum_truncate = false, toast.vacuum_truncate = false',
                'autovacuum_vacuum_scale_factor = 0.01, autovacuum_analyze_scale_factor = 0.5',
                'autovacuum_vacuum_cost_limit = 2000, autovacuum_vacuum_insert_threshold = -1',
                'toast.autovacuum_vacuum_insert_threshold = -1',
                trunkline._thresholds(trunkline._usual_threshold(), false),
                trunkline._thresholds(trunkline._usual_threshold(), true)));
        if store = 1 then
            -- Serializable senders would fail each other if they read an index that they write.
            create index message_witness on trunkline.message_1 ((-queue_id)) where -queue_id > 0;
        end if;
    end if;
end $$; $load$);

-- Returns the store for a new queue. A dropped queue's table is used again, because dropping a
-- partition would lock every queue. Holds a lock that other creators of tables wait for.
stale := trunkline._install_load(stale, 'trunkline', '_choose_store', $load$
create or replace function trunkline._choose_store(storage text) returns smallint
language plpgsql as $$
declare
    chosen smallint := 1;
begin
    if storage = 'shared' then
        return 0;
    end if;
    lock table only trunkline.message in share update exclusive mode;
    if storage = 'dedicated' then
        select min(n) into chosen from generate_series(2, 101) n
        where n not in (select q.store from trunkline.queue q where q.store > 1);
        if chosen is null then
            perform trunkline._refuse('storage', 'dedicated for at most 100 queues', 'one more');
        end if;
    end if;
    perform trunkline._ensure_store(chosen);
    return chosen;
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_storage', $load$
create or replace function trunkline._storage(store smallint) returns text
language sql immutable as $$
    select case store when 0 then 'shared' when 1 then 'unlogged' else 'dedicated' end
$$; $load$);

-- A send to the unlogged store does not wait for the WAL, so a crash can set its sequence back. The
-- same crash takes the queue's witness: a row under the negative of its id.
stale := trunkline._install_load(stale, 'trunkline', '_add_witness', $load$
create or replace function trunkline._add_witness(q trunkline.queue, id bigint) returns void
language sql as $$
    insert into trunkline.message (id, queue_id, store, track, sent_at, priority)
    values (id, -q.id, q.store, 0, now(), 0)
$$; $load$);

-- Returns an unlogged queue's sequence. If the witness is gone, it first moves that past any id
-- that can have been given out. What WAL has not reached the disk covers far fewer.
stale := trunkline._install_load(stale, 'trunkline', '_unlogged_ids', $load$
create or replace function trunkline._unlogged_ids(q trunkline.queue) returns regclass
language plpgsql as $$
declare
    jumped bigint;
begin
    if (select -m.queue_id from trunkline.message m
        where m.store = 1 and -m.queue_id > 0 and -m.queue_id >= q.id
        order by -m.queue_id limit 1) is distinct from q.id then
        begin
            perform pg_advisory_xact_lock(hashtextextended('trunkline.ids', q.id));
            jumped := setval(q.ids, trunkline._next_id(q) - 1 + 10000000);
            raise sqlstate 'TL999';  -- to let go of the lock at once
        exception when sqlstate 'TL999' then
            perform trunkline._add_witness(q, jumped);
        end;
    end if;
    return q.ids;
end $$; $load$);

-- Returns the sequence to draw a queue's message ids from.
stale := trunkline._install_load(stale, 'trunkline', '_ids', $load$
create or replace function trunkline._ids(q trunkline.queue) returns regclass
language sql as $$ select case when q.store = 1 then trunkline._unlogged_ids(q) else q.ids end $$; $load$);

-- Topics. A topic is words joined by dots. In a pattern, * stands for one word and # for any
-- number of words, none included.

-- Returns the words of a topic or pattern, or raises TL002.
stale := trunkline._install_load(stale, 'trunkline', '_words', $load$
create or replace function trunkline._words(argument text, given text) returns text[]
language plpgsql immutable as $$
begin
    if given is null or length(given) not between 1 and 255 then
        perform trunkline._refuse(argument, '1 to 255 characters long', length(given)::text);
    elsif strpos('.' || given || '.', '..') > 0 then
        perform trunkline._refuse(argument, 'words joined by single dots', to_json(given)::text);
    elsif given ~ '[\x01-\x20\x7f]' then
        perform trunkline._refuse(
            argument, 'free of spaces and control characters', to_json(given)::text);
    elsif argument = 'topic' and given ~ '[*#]' then
        perform trunkline._refuse(argument, 'free of the wildcards * and #', to_json(given)::text);
    elsif argument = 'pattern' and given ~ '[^.][*#]|[*#][^.]' then
        perform trunkline._refuse(
            argument, 'written with * and # as whole words', to_json(given)::text);
    end if;
    return string_to_array(given, '.');
end $$; $load$);

-- Adds a binding for a checked pattern, and returns false if it was there. The regular expression
-- is for a topic with a dot put before it.
stale := trunkline._install_load(stale, 'trunkline', '_bind', $load$
create or replace function trunkline._bind(q trunkline.queue, pattern text) returns boolean
language plpgsql as $$
begin
    insert into trunkline.binding (queue_id, pattern, prefix, words, regex)
    select q.id, pattern, regexp_replace(pattern || '.', '[^.]*[*#].*', ''),
           coalesce(array_agg(w.word) filter (where w.word !~ '[*#]'), '{}'),
           case when pattern ~ '[*#]' then '^' || string_agg(
               case when w.word = '#' then '(?:\.[^.]+)*'
                    else '\.' || replace(replace(
                        regexp_replace(w.word, '[][\\^$+?(){}|]', '\\\&', 'g'),
                        '*', '[^.]+'), '#', '.*')
               end, '' order by w.n) || '$' end
    from unnest(string_to_array(pattern, '.')) with ordinality w (word, n)
    on conflict on constraint binding_pkey do nothing;
    return found;
end $$; $load$);

-- Has a queue receive what is published to the topics that match. Returns false if it already did.
stale := trunkline._install_load(stale, 'trunkline', 'bind', $load$
create or replace function trunkline.bind(queue text, pattern text) returns boolean
language plpgsql as $$
begin
    perform trunkline._words('pattern', pattern);
    return trunkline._bind(trunkline._queue(queue), pattern);
end $$; $load$);

-- Removes a binding. Returns false if there was none.
stale := trunkline._install_load(stale, 'trunkline', 'unbind', $load$
create or replace function trunkline.unbind(queue text, pattern text) returns boolean
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue);
begin
    if pattern is null then
        perform trunkline._refuse('pattern', 'a pattern', null);
    end if;
    delete from trunkline.binding b
    where b.queue_id = q.id and b.pattern = unbind.pattern collate "C";
    return found;
end $$; $load$);

-- Returns the bindings that match a checked topic. It reads only those whose pattern begins as the
-- topic does, and runs a regular expression only when all its fixed words are there.
stale := trunkline._install_load(stale, 'trunkline', '_routes', $load$
create or replace function trunkline._routes(topic text, words text[])
returns setof trunkline.binding language sql stable as $$
    select b.* from trunkline.binding b
    where b.prefix = any(array(
              select array_to_string(_routes.words[1:n] || ''::text, '.') collate "C"
              from generate_series(0, cardinality(_routes.words)) n))
      and case when b.regex is null then b.pattern = topic collate "C"
               when b.words <@ _routes.words then '.' || topic ~ b.regex collate "C" end
$$; $load$);

-- Returns each queue that a checked topic reaches, by name. The caller must be allowed to
-- produce on all of them: leaving one out would lose its copy.
stale := trunkline._install_load(stale, 'trunkline', '_subscribers', $load$
create or replace function trunkline._subscribers(topic text, words text[])
returns setof trunkline.queue language sql stable as $$
    select q.* from trunkline.queue q
    where q.id = any(array(select r.queue_id from trunkline._routes(topic, words) r))
    order by case when trunkline._require(q, 'produce') then q.name end
$$; $load$);

-- Returns all bindings, or those of one queue, or those that a topic matches.
stale := trunkline._install_load(stale, 'trunkline', 'list_bindings', $load$
create or replace function trunkline.list_bindings(queue text default null, topic text default null)
returns table (queue_name text, pattern text, created_at timestamptz) language plpgsql stable as $$
declare
    wanted integer := case when queue is not null then (trunkline._queue(queue, 'monitor')).id end;
    words text[] := case when topic is not null then trunkline._words('topic', topic) end;
begin
    return query
    select q.name collate "default", b.pattern collate "default", b.created_at
    from (select * from trunkline.binding where topic is null and wanted is null
          union all
          select * from trunkline.binding t where topic is null and t.queue_id = wanted
          union all
          select * from trunkline._routes(topic, words) where topic is not null) b
    join trunkline.queue q on q.id = b.queue_id
    where (wanted is null or b.queue_id = wanted) and trunkline._may(q, 'monitor')
    order by q.name, b.pattern;
end $$; $load$);

-- Sends many messages to each queue with a binding that matches, once however many match. Returns
-- the queue and id of every copy, by queue and then in input order. The options are send_batch's.
stale := trunkline._install_load(stale, 'trunkline', 'publish_batch', $load$
create or replace function trunkline.publish_batch(
    topic text,
    bodies json[],
    headers jsonb default null,
    delay interval default '0',
    key text default null,
    priority integer default 0,
    ttl interval default null,
    deliver_at timestamptz default null,
    headers_each jsonb[] default null,
    keys text[] default null,
    dedupes text[] default null
) returns table (queue text, id bigint) language plpgsql as $$
declare
    words text[] := trunkline._words('topic', topic);
begin
    keys := trunkline._batch_keys(bodies, key, keys);
    perform trunkline._check_batch(bodies, headers, headers_each, keys, dedupes);
    return query
    select q.name collate "default", unnest(trunkline._send_batch(
        q, bodies, headers, headers_each, delay, deliver_at, keys, dedupes, priority, ttl))
    from trunkline._subscribers(topic, words) q;
    if not found then
        perform trunkline._place(delay, deliver_at, priority, ttl, false);
    end if;
end $$; $load$);

-- Sends one message to each queue with a binding that matches. The options are send's.
stale := trunkline._install_load(stale, 'trunkline', 'publish', $load$
create or replace function trunkline.publish(
    topic text,
    body anycompatible,
    headers jsonb default null,
    delay interval default '0',
    key text default null,
    dedupe text default null,
    priority integer default 0,
    ttl interval default null,
    deliver_at timestamptz default null
) returns table (queue text, id bigint) language plpgsql as $$
#variable_conflict use_variable
declare
    words text[] := trunkline._words('topic', topic);
    document json := trunkline._json(body);
    place record := trunkline._place(delay, deliver_at, priority, ttl, key is not null);
begin
    perform trunkline._check_message(document, headers, key, dedupe);
    if dedupe is not null then
        return query
        select q.name collate "default", trunkline._send_once(
            q, document, headers, delay, deliver_at, key, dedupe, priority, ttl, false)
        from trunkline._subscribers(topic, words) q;
        return;
    end if;
    -- One insert for all queues, because starting it costs more than a row does.
    return query
    with copies as materialized (
        select q.id as queue_id, q.store, q.name, nextval(trunkline._ids(q)) as id,
               trunkline._announce(q)
        from trunkline._subscribers(topic, words) q
    ), added as (
        insert into trunkline.message (
            id, queue_id, store, track, lane, due, sent_at, expires_at, priority, key, headers,
            body)
        select c.id, c.queue_id, c.store, (place.lane is not null)::integer, place.lane, place.due,
               place.sent_at, place.expires_at, priority, key, headers, document
        from copies c
    )
    select c.name collate "default", c.id from copies c;
end $$; $load$);

-- A key's row in trunkline.turn does two jobs. See keys.sql for whose turn it is.
--
--   * Whoever leases a key's first message locks and writes the row, or inserts it. That rules out
--     two holders, at any isolation level.
--   * It can hold the key's floor: an id below which the key has no message, which keeps lookups
--     off its dead index entries. The exceptions are what a transaction listed in the row may yet
--     commit, and what came to the key under an old id, which a revival row stands for.
--
-- A key that is seldom used has the row only while it is held. As about one message in 16 leaves,
-- its key gets a new floor and the row moves to a higher serial, away from its own dead versions.
-- It then stays until upkeep finds it idle.

-- Returns a key's lowest message, if it has one, and the range of ids that may hold the key.
stale := trunkline._install_load(stale, 'trunkline', '_head', $load$
create or replace function trunkline._head(q trunkline.queue, wanted text)
returns table (id bigint, place tid, parked boolean, first_id bigint, last_id bigint)
language sql stable as $$
    select h.id, h.ctid, h.lane is null, b.first_id, b.last_id
    from (select t.first_id, t.last_id,
                 case when t.server_start = pg_postmaster_start_time() then least(
                     t.from_id,
                     (select min(r.from_id) from trunkline.turn r
                      where r.queue_id = q.id and r.key = wanted collate "C" and r.serial < 0),
                     case when t.open_xids is not null then trunkline._uncovered(
                         t.open_xids, t.open_ids, pg_current_snapshot()) end
                 ) else 0 end as from_id
          from (select) always left join (
              select * from trunkline.turn n
              where n.queue_id = q.id and n.key = wanted collate "C" and n.serial >= 0
              order by n.serial desc limit 1) t on true
          offset 0) b,
    lateral (select m.id, m.ctid, m.lane from trunkline.message m
             where m.queue_id = q.id and m.store = q.store and m.key = wanted collate "C"
               and m.id >= b.from_id
             order by m.id limit 1) h
$$; $load$);

-- Returns the lowest of `ids` whose transaction `seen` shows as finished, or is the caller's own.
stale := trunkline._install_load(stale, 'trunkline', '_uncovered', $load$
create or replace function trunkline._uncovered(
    xids xid8[], ids bigint[], seen pg_snapshot, out lowest bigint
) language plpgsql as $$
begin
    for i in 1..cardinality(xids) loop
        if trunkline._is_uncovered(xids[i], seen) then
            lowest := least(lowest, ids[i]);
        end if;
    end loop;
end $$; $load$);

-- Returns the messages that hold a key, or did until their leases lapsed, given its turn's range.
stale := trunkline._install_load(stale, 'trunkline', '_key_holders', $load$
create or replace function trunkline._key_holders(
    q trunkline.queue, wanted text, first_id bigint, last_id bigint
) returns table (id bigint, leased_until timestamptz) language sql stable as $$
    select m.id, m.leased_until from trunkline.message m
    where first_id <= last_id and m.queue_id = q.id and m.store = q.store
      and m.key = wanted collate "C" and m.id between first_id and last_id and m.slot is not null
    order by m.id
$$; $load$);

-- Locks each key's row, and returns where it is, or null. Raises if another has locked one.
stale := trunkline._install_load(stale, 'trunkline', '_lock_turns', $load$
create or replace function trunkline._lock_turns(q trunkline.queue, keys text[]) returns tid[]
language plpgsql as $$
begin
    return array(
        select (select t.ctid from trunkline.turn t
                where t.queue_id = q.id and t.key = k collate "C" and t.serial >= 0
                order by t.serial desc limit 1 for update nowait)
        from unnest(keys) k);
end $$; $load$);

-- Takes the slots from the last holders of locked turns, and with them the right to extend their
-- lapsed leases. Raises a unique violation if one of those leases is running.
stale := trunkline._install_load(stale, 'trunkline', '_evict', $load$
create or replace function trunkline._evict(q trunkline.queue, turns tid[], successors bigint[])
returns void language plpgsql as $$
declare
    stale tid[];
    running boolean;
begin
    select array_agg(h.ctid), bool_or(h.leased_until > clock_timestamp()) into stale, running
    from unnest(turns, successors) u (place, id), lateral (
        select t.key, t.first_id, t.last_id from trunkline.turn t where t.ctid = u.place offset 0
    ) t, lateral (
        select m.ctid, m.leased_until from trunkline.message m
        where m.queue_id = q.id and m.store = q.store and m.key = t.key
          and m.id between t.first_id and t.last_id and m.slot is not null and m.id <> u.id
        order by m.id for update) h;
    if running then
        raise unique_violation;
    elsif stale is not null then
        update trunkline.message m set slot = null where m.store = q.store and m.ctid = any(stale);
    end if;
end $$; $load$);

-- Leases locked messages whose turn it was, and returns where they now are. A rival may have seen
-- another first message for one of the keys, because a send committed late. Each is then tried
-- `alone`, and left out, after at most a moment's wait, if the rival still has it.
stale := trunkline._install_load(stale, 'trunkline', '_lease_turns', $load$
create or replace function trunkline._lease_turns(
    q trunkline.queue, places tid[], lease interval, consumer text, alone boolean default false
) returns tid[] language plpgsql set lock_timeout = '10ms' as $$
declare
    keys text[];
    ids bigint[];
    turns tid[];
begin
    select array_agg(m.key), array_agg(m.id) into keys, ids from trunkline.message m
    where m.store = q.store and m.ctid = any(places) and num_nonnulls(m.key) = 1;
    turns := trunkline._lock_turns(q, keys);
    if num_nonnulls(variadic turns) > 0 then
        perform trunkline._evict(q, turns, ids);
        update trunkline.turn t set first_id = u.id, last_id = u.id
        from unnest(turns, ids) u (place, id) where t.ctid = u.place;
    end if;
    if num_nulls(variadic turns) > 0 then
        insert into trunkline.turn (queue_id, key, serial, since, first_id, last_id)
        select q.id, u.key, 0, statement_timestamp(), u.id, u.id
        from unnest(turns, keys, ids) u (place, key, id) where u.place is null;
    end if;
    return trunkline._lease_timed(q, places, lease, consumer, 1);
exception when unique_violation or lock_not_available or serialization_failure then
    return array(
        select unnest(trunkline._lease_turns(q, array[p], lease, consumer, true))
        from unnest(places) p where not alone);
end $$; $load$);

-- Adds leased followers to the turns that the caller has just taken.
stale := trunkline._install_load(stale, 'trunkline', '_widen_turns', $load$
create or replace function trunkline._widen_turns(q trunkline.queue, followers tid[]) returns void
language plpgsql as $$
declare
    keys text[];
    ids bigint[];
begin
    select array_agg(r.key), array_agg(r.id) into keys, ids
    from (select m.key, max(m.id) as id from trunkline.message m
          where m.store = q.store and m.ctid = any(followers) group by m.key) r;
    update trunkline.turn t set last_id = u.id
    from unnest(trunkline._lock_turns(q, keys), ids) u (place, id) where t.ctid = u.place;
end $$; $load$);

-- Returns whether a message, as it leaves, moves its key's or dedupe key's row.
stale := trunkline._install_load(stale, 'trunkline', '_is_milestone', $load$
create or replace function trunkline._is_milestone(id bigint) returns boolean
language sql immutable as $$ select hashint8(id) & 15 = 0 $$; $load$);

-- Gives new floors to the keys of messages that have left. That locks a key until the commit, so it
-- is done only where others must wait anyway, since they still see the message at the key's head.
stale := trunkline._install_load(stale, 'trunkline', '_raise_key_floors', $load$
create or replace function trunkline._raise_key_floors(q trunkline.queue, keys text[], ids bigint[])
returns void language plpgsql set lock_timeout = '10ms' as $$
declare
    -- Whoever may yet commit an id below its mark is listed in the queue's floor.
    f trunkline.floor := trunkline._floor(q);
    at timestamptz := clock_timestamp();
    turns tid[];
begin
    keys := array(select u.key from unnest(keys, ids) u (key, id)
                  where coalesce(u.id < (select h.id from trunkline._head(q, u.key) h), true));
    turns := trunkline._lock_turns(q, keys);
    if num_nulls(variadic turns) > 0 then
        insert into trunkline.turn (queue_id, key, serial, since)
        select q.id, u.key, 0, at from unnest(turns, keys) u (place, key) where u.place is null;
        turns := trunkline._lock_turns(q, keys);
    end if;

    with open as materialized (
        select o.* from unnest(f.open_xids, f.open_ids) o (xid, id)
        where not trunkline._is_uncovered(o.xid, pg_current_snapshot())
    ), raised as materialized (
        select t.ctid, t.key, t.serial,
               least(f.marked_id, (select h.id from trunkline._head(q, t.key) h)) as from_id
        from trunkline.turn t where t.ctid = any(turns)
    ), moved as (
        update trunkline.turn t
        set serial = greatest(t.serial + 1, trunkline._microseconds(at)), since = at,
            from_id = r.from_id, server_start = pg_postmaster_start_time(),
            (open_xids, open_ids) = (
                select array_agg(o.xid), array_agg(o.id) from open o where o.id < r.from_id)
        from raised r where t.ctid = r.ctid returning r.key, r.serial
    ), covered as (
        delete from trunkline.turn t where t.ctid = any(array(
            select v.ctid from raised r, lateral (
                select n.ctid from trunkline.turn n
                where n.queue_id = q.id and n.key = r.key and n.serial < 0
                for update skip locked) v))
    )
    insert into trunkline.turn (queue_id, key, serial)
    select q.id, m.key, 0 from moved m where m.serial = 0;
exception when unique_violation or lock_not_available or serialization_failure then
    null;  -- A later message will do it.
end $$; $load$);

-- To be called when messages have left their keys. A null key is passed over. Waits for nothing.
stale := trunkline._install_load(stale, 'trunkline', '_end_turns', $load$
create or replace function trunkline._end_turns(q trunkline.queue, keys text[], ids bigint[])
returns void language plpgsql as $$
declare
    due record;
begin
    with left_by as materialized (
        select u.key collate "C", min(u.id) as lowest,
               min(u.id) filter (where trunkline._is_milestone(u.id)) as milestone
        from unnest(keys, ids) u (key, id) where u.key is not null group by 1
    ), freed as (
        -- This too locks a key until the commit, so a follower that leaves must not do it.
        delete from trunkline.turn t where t.ctid = any(array(
            select s.ctid from left_by l, lateral (
                select n.ctid, n.* from trunkline.turn n
                where n.queue_id = q.id and n.key = l.key and n.serial >= 0
                order by n.serial desc limit 1) n, lateral (
                select u.ctid from trunkline.turn u
                where u.ctid = n.ctid and n.serial = 0 and l.lowest <= n.last_id and (
                    select m.id from trunkline.message m
                    where m.queue_id = q.id and m.store = q.store and m.key = l.key
                      and m.id between n.first_id and n.last_id
                    order by m.id limit 1) is null
                for update skip locked) s
            where l.milestone is null
              -- A stricter transaction would fail on a row that upkeep has touched since it began.
              and current_setting('transaction_isolation') = 'read committed'))
    )
    select array_agg(l.key) as keys, array_agg(l.milestone) as ids into due
    from left_by l where l.milestone is not null;
    if due.keys is not null then
        perform trunkline._raise_key_floors(q, due.keys, due.ids);
    end if;
    perform trunkline._pass_turn(q, array_remove(keys, null));
end $$; $load$);

-- To be called when messages have come to their keys under old ids, and so may lie below a floor.
stale := trunkline._install_load(stale, 'trunkline', '_note_revivals', $load$
create or replace function trunkline._note_revivals(q trunkline.queue, places tid[]) returns void
language plpgsql as $$
begin
    insert into trunkline.turn as t (queue_id, key, serial, since, from_id)
    select q.id, m.key collate "C", -pg_current_xact_id()::text::bigint, statement_timestamp(),
           min(m.id)
    from trunkline.message m
    where m.store = q.store and m.ctid = any(places) and num_nonnulls(m.key) = 1 group by 2
    on conflict (queue_id, key, serial) do update set from_id = least(t.from_id, excluded.from_id);
end $$; $load$);

-- Looks at up to `batch` rows from before `cutoff`, and returns how many. Deletes the turns that
-- nobody holds and the revivals of empty keys, and puts the rest off.
stale := trunkline._install_load(stale, 'trunkline', '_forget_turns', $load$
create or replace function trunkline._forget_turns(batch integer, cutoff timestamptz) returns bigint
language plpgsql as $$
begin
    with seen as materialized (
        select t.ctid, t.queue_id, t.key, t.serial, not exists (
            select from trunkline.queue q
            where q.id = t.queue_id and case
                when t.serial < 0 then exists (select from trunkline._head(q, t.key))
                else exists (select from trunkline._key_holders(q, t.key, t.first_id, t.last_id)
                             offset 0) end
            offset 0) as idle
        from trunkline.turn t where t.ctid = any(array(
            select s.ctid from trunkline.turn s where s.since < cutoff
            order by s.since limit batch for update skip locked))
    ), forgotten as (
        delete from trunkline.turn t where t.ctid = any(array(
            select s.ctid from seen s where s.idle
            union all
            select a.ctid from seen s, lateral (
                select n.ctid from trunkline.turn n
                where n.queue_id = s.queue_id and n.key = s.key and n.serial = 0 offset 0) a
            where s.idle and s.serial > 0))
    ), put_off as (
        update trunkline.turn t set since = clock_timestamp() + interval '10 minutes'
        where t.ctid = any(array(select s.ctid from seen s where not s.idle))
    )
    select count(*) into batch from seen;
    return batch;
end $$; $load$);

-- Upkeep: the work that no send or receive triggers. Delivery never depends on it.

-- Buries up to `batch` messages whose time to live has run out, and returns how many.
stale := trunkline._install_load(stale, 'trunkline', '_expire_messages', $load$
create or replace function trunkline._expire_messages(batch integer) returns bigint
language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
begin
    return (
        select coalesce(sum(trunkline._bury(q, g.places, 'expired')), 0)
        from (select e.queue_id, array_agg(e.ctid) as places
              from (select m.queue_id, m.ctid from trunkline.message m
                    where m.expires_at <= at and coalesce(m.leased_until <= at, true)
                    order by m.expires_at limit batch for update skip locked) e
              group by e.queue_id) g
        join trunkline.queue q on q.id = g.queue_id);
end $$; $load$);

-- Does a bounded round of upkeep for all queues. Returns a row for each task, with how much it did
-- and whether more is left; or no rows if another round is running. Call it in a transaction of its
-- own. The tasks whose locks matter to others come last, just before the commit.
stale := trunkline._install_load(stale, 'trunkline', 'upkeep', $load$
create or replace function trunkline.upkeep(batch integer default 10000)
returns table (task text, done bigint, more boolean) language plpgsql as $$
declare
    idle record;
begin
    if not (trunkline._is_owner()
            or exists (select from trunkline.queue q where trunkline._may(q, 'consume'))) then
        perform trunkline._deny('consume', null);
    elsif trunkline._count('batch', batch) = 0 then
        perform trunkline._refuse('batch', '1 or more', '0');
    elsif not pg_try_advisory_xact_lock(hashtextextended('trunkline.upkeep', 0)) then
        return;
    end if;
    return query select 'sampled queues', trunkline._sample_queues(batch), false;
    return query select 'scheduled messages', r.done, r.more from trunkline._run_schedules(batch) r;
    -- What was used since the oldest snapshot stays: vacuum could not remove its dead rows.
    select clock_timestamp() - interval '1 minute' - coalesce(max(h.age), '0') as cutoff,
           coalesce(max(h.xid_age), -1) as xid_age
    into idle from trunkline._holders() h;
    foreach task in array array[
        'vacuum thresholds', 'expired messages', 'opened periods', 'trimmed archive',
        'dropped periods', 'idle keys', 'forgotten dedupe keys'
    ] loop
        done := case task
            when 'vacuum thresholds' then trunkline._pace_vacuum(idle.xid_age)
            when 'expired messages' then trunkline._expire_messages(batch)
            when 'opened periods' then trunkline._rotate_archive()
            when 'trimmed archive' then trunkline._trim_archive(batch)
            when 'dropped periods' then trunkline._drop_periods()
            when 'idle keys' then trunkline._forget_turns(batch, idle.cutoff)
            when 'forgotten dedupe keys' then
                trunkline._forget_dedupes(batch, idle.cutoff, idle.xid_age)
        end;
        more := done >= batch;
        return next;
    end loop;
end $$; $load$);

-- What holds vacuum back, and sparing the server the vacuums that could remove nothing.

-- Returns the time of the first sample that was taken after a transaction id of this age.
stale := trunkline._install_load(stale, 'trunkline', '_sampled_after', $load$
create or replace function trunkline._sampled_after(xid_age integer) returns timestamptz
language sql as $$
    select min(s.at) from trunkline.sample s
    where s.queue_id = (select min(r.queue_id) from trunkline.reading r)
      and s.next_xid::text::bigint - pg_snapshot_xmax(pg_current_snapshot())::text::bigint
          between 1 - xid_age and 0
      and xid_age > 0
$$; $load$);

-- Returns whatever keeps vacuum from removing this database's dead rows. PostgreSQL hides the times
-- of other roles' sessions and keeps none for a slot, so those are dated from the first sample that
-- was taken after them.
stale := trunkline._install_load(stale, 'trunkline', '_holders', $load$
create or replace function trunkline._holders()
returns table (kind text, name text, xid_age integer, age interval) language sql as $$
    select h.kind, h.name, h.xid_age,
           clock_timestamp() - coalesce(h.since, trunkline._sampled_after(h.xid_age))
    from (
        select case when a.datid is null then 'standby' else 'transaction' end, a.pid::text,
               greatest(age(a.backend_xmin), age(a.backend_xid)), a.xact_start
        from pg_stat_get_activity(null) a
        where a.pid <> pg_backend_pid() and coalesce(a.backend_xmin, a.backend_xid) is not null
          and coalesce(a.datid = (select d.oid from pg_database d
              where d.datname = current_database()), true)
          and a.usesysid is not null  -- Autovacuum has no role, and holds nothing back.
          and a.pid not in (select v.pid from pg_stat_get_progress_info('vacuum') v)
        union all
        select 'prepared transaction', p.gid, age(p.transaction), p.prepared
        from pg_prepared_xacts p where p.database = current_database()
        union all
        select 'replication slot', s.slot_name::text, age(s.xmin), null
        from pg_replication_slots s where s.xmin is not null
    ) h (kind, name, xid_age, since)
$$; $load$);

-- Returns what holds back vacuum, oldest first. `name` is a process id, or the name of a prepared
-- transaction or slot. A standby cannot see the primary's, and gives the age from the last reading.
stale := trunkline._install_load(stale, 'trunkline', 'vacuum_holders', $load$
create or replace function trunkline.vacuum_holders()
returns table (kind text, name text, xid_age integer, age interval) language plpgsql as $$
begin
    if not (trunkline._is_owner()
        or exists (select from trunkline.queue q where trunkline._may(q, 'monitor'))) then
        perform trunkline._deny('monitor', null);
    elsif pg_is_in_recovery() then
        return query
        select 'primary', null, null::integer, r.snapshot_age
        from (select * from trunkline.reading t order by t.at desc limit 1) r
        where r.at > clock_timestamp() - interval '1 minute';
    else
        return query
        select * from trunkline._holders() h order by h.xid_age desc, h.age desc nulls last;
    end if;
end $$; $load$);

-- Returns the options that have autovacuum wait for this many dead rows, besides a share of the
-- live, in a store or in its TOAST table.
stale := trunkline._install_load(stale, 'trunkline', '_thresholds', $load$
create or replace function trunkline._thresholds(dead bigint, toast boolean) returns text
language sql immutable as $$
    select case when toast then 'toast.' else
               'autovacuum_analyze_threshold = ' || greatest(dead, 1000000)::text || ', ' end
        || 'autovacuum_vacuum_threshold = ' || dead::text
$$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_usual_threshold', $load$
create or replace function trunkline._usual_threshold() returns bigint
language sql immutable as $$ select 10000::bigint $$; $load$);

-- Autovacuum goes over pinned rows every minute, though it can remove none, and each pass is longer.
-- So while a table's last vacuum has met the snapshot that is still the oldest, this keeps its
-- thresholds above its dead rows. Switching autovacuum off instead would be for good if upkeep then
-- stopped. Returns how many tables it changed, and passes over one that is being vacuumed.
stale := trunkline._install_load(stale, 'trunkline', '_pace_vacuum', $load$
create or replace function trunkline._pace_vacuum(xid_age integer) returns bigint
language plpgsql set lock_timeout = '1ms' as $$
declare
    held_since timestamptz := trunkline._sampled_after(xid_age);
    t record;
    wanted bigint;
    changed bigint := 0;
begin
    for t in
        select s.oid::regclass as store, c.oid <> s.oid as toast,
               pg_stat_get_dead_tuples(c.oid) as dead,
               greatest(pg_stat_get_last_autovacuum_time(c.oid),
                        pg_stat_get_last_vacuum_time(c.oid)) as vacuumed_at,
               (select o.option_value::numeric from pg_options_to_table(c.reloptions) o
                where o.option_name = 'autovacuum_vacuum_threshold') as threshold
        from pg_inherits i join pg_class s on s.oid = i.inhrelid
        join pg_class c on c.oid = any(array[s.oid, s.reltoastrelid])
        where i.inhparent = 'trunkline.message'::regclass
    loop
        wanted := trunkline._usual_threshold();
        if held_since < t.vacuumed_at and held_since < clock_timestamp() - interval '20 seconds'
           and t.dead > wanted then
            -- Each change makes every connection plan again, so it leaves room.
            wanted := case when 2 * t.dead < t.threshold then t.threshold
                           else least(4 * t.dead, 2147483647) end;
        end if;
        continue when wanted = t.threshold;
        begin
            execute format(
                'alter table %s set (%s)', t.store, trunkline._thresholds(wanted, t.toast));
            changed := changed + 1;
        exception when lock_not_available then
            null;
        end;
    end loop;
    return changed;
end $$; $load$);

-- Wake-ups. A commit that notifies takes a cluster-wide lock, so writers notify only while a
-- consumer has said that it waits. It says so in a sequence, which is read without a snapshot and
-- leaves no dead rows. A send that began before the consumer waited is found by its next poll.

-- A transaction that is to be prepared sets trunkline.notify to off.
stale := trunkline._install_load(stale, 'trunkline', '_may_notify', $load$
create or replace function trunkline._may_notify() returns boolean
language sql stable as $$
    select coalesce(nullif(current_setting('trunkline.notify', true), '')::boolean, true)
$$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_is_awaited', $load$
create or replace function trunkline._is_awaited(q trunkline.queue) returns boolean
language sql as $$
    select pg_sequence_last_value(q.bell) > trunkline._microseconds(clock_timestamp())
$$; $load$);

-- Notifies channel "trunkline" with the queue's name if a consumer waits, and `channel` if given.
-- It is a function of its own so that a sender to a busy queue does not even prepare it.
stale := trunkline._install_load(stale, 'trunkline', '_notify', $load$
create or replace function trunkline._notify(q trunkline.queue, channel text) returns boolean
language plpgsql as $$
begin
    return trunkline._may_notify() and num_nonnulls(
        case when channel is not null then pg_notify(channel, null) end,
        case when trunkline._is_awaited(q) then pg_notify('trunkline', q.name) end) > 0;
end $$; $load$);

-- Wakes the queue's waiting consumers, and returns whether there were any.
stale := trunkline._install_load(stale, 'trunkline', '_wake', $load$
create or replace function trunkline._wake(q trunkline.queue) returns boolean
language sql as $$
    select case when trunkline._is_awaited(q) then trunkline._notify(q, null) else false end
$$; $load$);

-- Tells of new messages: as _wake does, and also on the queue's own channel if it has one.
stale := trunkline._install_load(stale, 'trunkline', '_announce', $load$
create or replace function trunkline._announce(q trunkline.queue) returns boolean
language sql as $$
    select case when q.channel is not null or trunkline._is_awaited(q)
                then trunkline._notify(q, q.channel) else false end
$$; $load$);

-- Returns the first time, up to `horizon`, at which the queue may have a message to deliver.
stale := trunkline._install_load(stale, 'trunkline', '_next_available', $load$
create or replace function trunkline._next_available(
    q trunkline.queue, f trunkline.floor, horizon timestamptz
) returns timestamptz language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    soonest timestamptz;
begin
    if q.paused then
        return null;
    end if;
    select least(
        (select min(e.due) from (
            select coalesce(m.leased_until, at) as due from trunkline.message m
            where m.queue_id = q.id and m.track = 0 and m.store = q.store and m.id >= f.express_from
            order by m.id limit 1000) e),
        (select min(e.due) from unnest(trunkline._lanes()) l (lane), lateral (
            select m.due from trunkline.message m
            where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
              and m.due between least(f.lanes_from[l.lane], f.timed_from) and horizon
            order by m.due limit 1) e),
        (select h.due from trunkline.handover h
         where h.queue_id = q.id and h.due >= f.handovers_from order by h.due limit 1),
        f.next_lapse
    ) into soonest;
    if q.rate_limit is not null then
        soonest := greatest(soonest, trunkline._rate_opens(q, at));
    end if;
    return case when soonest <= horizon then soonest end;
end $$; $load$);

-- Asks for a notification on these queues for the next `within`, and returns those that may have a
-- message in that time, each with how soon. Takes no lease, and waits for no lock.
stale := trunkline._install_load(stale, 'trunkline', 'prepare_wait', $load$
create or replace function trunkline.prepare_wait(
    queues text[], within interval default '1 second'
) returns table (queue text, ready_in interval) language plpgsql as $$
declare
    horizon timestamptz := clock_timestamp() + trunkline._duration('within', within);
    q trunkline.queue;
    f trunkline.floor;
    soonest timestamptz;
    -- The bell is set for longer than was asked, so that frequent polls seldom write. The more
    -- queues, the more that saves. Senders notify for as long after the consumer has found work.
    spare interval := least(0.45 + 0.05 * trunkline._length('queues', queues), 5) * interval '1 s';
    -- Each floor is due a sweep once a minute. A share of them to a call keeps every call short.
    sweeps integer := 2 + cardinality(queues) / 30;
begin
    foreach queue in array queues loop
        q := trunkline._queue(queue, 'consume');
        if coalesce(pg_sequence_last_value(q.bell), 0) < trunkline._microseconds(horizon) then
            perform setval(q.bell, trunkline._microseconds(horizon + spare));
        end if;
        f := trunkline._floor(q);
        soonest := trunkline._next_available(q, f, horizon);
        if f.next_sweep <= clock_timestamp() and sweeps > 0 and not q.paused
           and (soonest <= clock_timestamp()) is not true then
            -- No receive is coming to keep this floor current, and so to keep this call cheap.
            sweeps := sweeps - 1;
            perform trunkline._raise_floor(q, f, null);
            soonest := trunkline._next_available(q, trunkline._floor(q), horizon);
        end if;
        if soonest is not null then
            ready_in := greatest(soonest, clock_timestamp()) - clock_timestamp();
            ready_in := greatest(ready_in, interval '0');
            return next;
        end if;
    end loop;
end $$; $load$);

-- What the SQS endpoint keeps, since its server keeps nothing.

if to_regclass('trunkline.sqs_secret') is null then
    -- One row. It seals receipt handles, and never leaves the database.
    create table trunkline.sqs_secret (secret bytea primary key);
    insert into trunkline.sqs_secret values (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

    -- Tags, and the attributes that no option of the engine stands for. A queue needs no row here.
    create table trunkline.sqs_queue (
        queue_id integer primary key references trunkline.queue on delete cascade,
        attributes jsonb not null default '{}',
        tags jsonb not null default '{}',
        modified_at timestamptz
    );

    -- What a FIFO receive returned, for a retry with the same ReceiveRequestAttemptId.
    create table trunkline.sqs_attempt (
        queue_id integer not null references trunkline.queue on delete cascade,
        name text collate "C" not null,
        until timestamptz not null,
        ids bigint[] not null,
        receipts bigint[] not null,
        leased_until timestamptz not null,  -- the latest of their deadlines
        repeated boolean not null,          -- whether a retry has been given them too
        primary key (queue_id, name)
    );
    create index sqs_attempt_until on trunkline.sqs_attempt (until);

    create table trunkline.sqs_move (
        id uuid primary key default gen_random_uuid(),
        source_id integer not null references trunkline.queue on delete cascade,
        destination text,            -- null sends each message back where it came from
        targets integer[] not null,  -- the queues that it may reach
        started_by name not null,    -- the role whose rights it runs on
        rate integer,
        status text not null default 'RUNNING',
        failure text,
        moved bigint not null default 0,
        to_move bigint not null,
        started_at timestamptz not null default clock_timestamp(),
        next_step timestamptz not null default clock_timestamp()
    );
    create index sqs_move_source on trunkline.sqs_move (source_id, started_at);
    create unique index sqs_move_running on trunkline.sqs_move (source_id) where status = 'RUNNING';
end if;

-- The SQS endpoint's one way into the engine. The server checks what needs no queue to check.

-- Raises an error that the server passes on under one of SQS's codes.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_refuse', $load$
create or replace function trunkline._sqs_refuse(code text, reason text) returns void
language plpgsql as $$
begin
    raise exception using errcode = 'TLSQS', message = reason, hint = code;
end $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_sqs_is_fifo', $load$
create or replace function trunkline._sqs_is_fifo(q trunkline.queue) returns boolean
language sql immutable as $$ select q.name like '%.fifo' $$; $load$);

stale := trunkline._install_load(stale, 'trunkline', '_sqs_milliseconds', $load$
create or replace function trunkline._sqs_milliseconds(at timestamptz) returns bigint
language sql stable as $$ select trunkline._microseconds(at) / 1000 $$; $load$);

-- Does one action for the SQS server, if the caller has the right that it needs. `request` and the
-- result are the server's own formats, which each action's function describes.
stale := trunkline._install_load(stale, 'trunkline', 'sqs', $load$
create or replace function trunkline.sqs(
    action text, queue text, request jsonb default null, bodies json[] default null
) returns json language plpgsql as $$
declare
    q trunkline.queue;
begin
    case action
    when 'send' then return trunkline._sqs_send(trunkline._queue(queue, 'produce'), request, bodies);
    when 'receive' then return trunkline._sqs_receive(trunkline._queue(queue, 'consume'), request);
    when 'delete' then return trunkline._sqs_delete(trunkline._queue(queue, 'consume'), request);
    when 'wait' then return trunkline._sqs_wait(request);
    when 'step' then return trunkline._sqs_step();
    when 'list' then return trunkline._sqs_list(null, request);
    when 'create' then return trunkline._sqs_create(queue, request);
    else
        q := trunkline._queue(queue, case
            when action in ('find', 'describe', 'tags', 'sources') then 'any'
            when action = 'moves' then 'monitor'
            when action in ('change', 'release', 'purge', 'start move', 'cancel move') then 'consume'
            else 'manage' end);
    end case;

    case action
    when 'change' then return trunkline._sqs_change(q, request);
    when 'describe' then return trunkline._sqs_describe(q, request::boolean);
    when 'sources' then return trunkline._sqs_list(q.id, request);
    when 'moves' then return trunkline._sqs_moves(q, request::integer);
    when 'start move' then return trunkline._sqs_start_move(q, request);
    when 'cancel move' then return trunkline._sqs_cancel_move(q, (request #>> '{}')::uuid);
    when 'tags' then return (select s.tags from trunkline.sqs_queue s where s.queue_id = q.id);
    when 'find' then null;
    when 'release' then perform trunkline._sqs_release(q, request);
    when 'configure' then perform trunkline._sqs_configure(q, request);
    when 'tag' then perform trunkline._sqs_tag(q, request);
    when 'purge' then perform trunkline.purge(queue);
    when 'drop' then perform trunkline.drop_queue(queue);
    else perform trunkline._refuse('action', 'one that the SQS server uses', to_json(action)::text);
    end case;
    return null;
end $$; $load$);

-- SQS's message move tasks. A task is a row, which any server takes a step further each second.

-- Starts a task from {destination, rate}, and returns its id. The caller must be able to send to
-- every queue that it may reach.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_start_move', $load$
create or replace function trunkline._sqs_start_move(q trunkline.queue, request jsonb) returns json
language plpgsql as $$
declare
    target_name text := request ->> 'destination';
    per_second integer := request ->> 'rate';
    sources text[] := array(select t.name from trunkline.queue t where t.dead_letter_queue_id = q.id);
    target trunkline.queue;
    target_ids integer[];
    task uuid;
begin
    if sources = '{}' then
        perform trunkline._sqs_refuse('InvalidParameterValue', 'The source must be a dead-letter queue.');
    elsif per_second not between 1 and 500 then  -- checked here, since everyone's steps run on it
        perform trunkline._sqs_refuse(
            'InvalidParameterValue', 'MaxNumberOfMessagesPerSecond must be from 1 to 500.');
    end if;
    for target in
        select t.* from unnest(case when target_name is null then sources else array[target_name] end) n,
                        trunkline._queue(n, 'produce') t
    loop
        if target.id = q.id or trunkline._sqs_is_fifo(target) <> trunkline._sqs_is_fifo(q) then
            perform trunkline._sqs_refuse(
                'InvalidParameterValue', 'The destination must be another queue of the same type.');
        end if;
        target_ids := target_ids || target.id;
    end loop;

    insert into trunkline.sqs_move as t (source_id, destination, targets, started_by, rate, to_move)
    select q.id, target_name, target_ids, trunkline._caller(), per_second, s.ready + s.blocked
    from trunkline.stats(q.name, exact => true) s
    on conflict do nothing returning t.id into task;
    if task is null then
        perform trunkline._sqs_refuse('InvalidParameterValue', 'This queue already has a task running.');
    end if;
    delete from trunkline.sqs_move t where t.id = any(array(
        select o.id from trunkline.sqs_move o where o.source_id = q.id order by o.started_at desc offset 10));
    return to_json(task);
end $$; $load$);

-- Stops a task, and returns how many messages it moved. Waits for a step that is under way.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_cancel_move', $load$
create or replace function trunkline._sqs_cancel_move(q trunkline.queue, task uuid) returns json
language plpgsql as $$
declare
    done bigint;
begin
    update trunkline.sqs_move t set status = 'CANCELLED'
    where t.id = task and t.source_id = q.id and t.status = 'RUNNING' returning t.moved into done;
    if not found then
        perform trunkline._sqs_refuse('ResourceNotFoundException', 'No running task has that handle.');
    end if;
    return to_json(done);
end $$; $load$);

-- Returns a queue's latest tasks, newest first.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_moves', $load$
create or replace function trunkline._sqs_moves(q trunkline.queue, wanted integer) returns json
language sql stable as $$
    select coalesce(json_agg(m), '[]') from (
        select t.id, t.status, t.destination, t.rate, t.moved, t.to_move, t.failure,
               trunkline._sqs_milliseconds(t.started_at) as started
        from trunkline.sqs_move t where t.source_id = q.id order by t.started_at desc limit wanted) m
$$; $load$);

-- Returns whether the role that started a task still exists, and has the rights that it needed.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_may_move', $load$
create or replace function trunkline._sqs_may_move(task trunkline.sqs_move) returns boolean
language sql stable as $$
    select coalesce(bool_and(has_sequence_privilege(
        r.oid, t.bell, case when t.id = task.source_id then 'update' else 'usage' end)), false)
    from pg_roles r, trunkline.queue t
    where r.rolname = task.started_by and t.id = any(task.targets || task.source_id)
$$; $load$);

-- Returns locked messages, by id. It stands apart so that Citus can run it on the queue's shard.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_held', $load$
create or replace function trunkline._sqs_held(q trunkline.queue, places tid[]) returns table (
    place tid, id bigint, receipt bigint, key text, priority smallint, headers jsonb, body json
) language sql as $$
    select m.ctid, m.id, m.receipt, m.key, m.priority, m.headers, trunkline._body(m.body, m.body_jsonb)
    from trunkline.message m where m.store = q.store and m.ctid = any(places) order by m.id
$$; $load$);

-- Moves a locked task's next messages, and returns the task as it then is. A message with nowhere to
-- go stays, and fails the task.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_move', $load$
create or replace function trunkline._sqs_move(task trunkline.sqs_move) returns trunkline.sqs_move
language plpgsql as $$
declare
    q trunkline.queue := (select t from trunkline.queue t where t.id = task.source_id);
    wanted integer := least(coalesce(task.rate, 500), task.to_move - task.moved);
    claim record := trunkline._claim(
        q, wanted, interval '1 minute', 'sqs', greatest(wanted, 1), false, null, null,
        max_bytes => 64 * 1024 * 1024);
    m record;
    target trunkline.queue;
    moved tid[] := '{}';
begin
    for m in select * from trunkline._sqs_held(q, claim.places) loop
        select * into target from trunkline.queue t
        where t.name = coalesce(task.destination, m.headers #>> '{dead_letter,queue}') collate "C"
          and t.id = any(task.targets);
        if found then
            perform trunkline._send_batch(
                target, array[m.body], nullif(m.headers - 'dead_letter', '{}'),
                null, interval '0', null, case when m.key is not null then array[m.key] end, null,
                m.priority, trunkline._sqs_ttl(trunkline._sqs_settings(target)));
            moved := moved || m.place;
        else
            task.failure := case when task.destination is null then 'CouldNotDetermineMessageSource'
                                 else 'AWS.SimpleQueueService.NonExistentQueue' end;
            perform trunkline._give_back(q, array[m.id], array[m.receipt], '{release}', null, null)
            where claim.leased;
        end if;
    end loop;
    task.moved := task.moved + cardinality(trunkline._remove(q, moved, false));
    task.status := case
        when task.failure is not null then 'FAILED'
        when task.moved >= task.to_move then 'COMPLETED'
        -- A null `leased` means that the queue is paused or at a limit, and not that it is empty.
        when moved = '{}' and claim.leased is not null then 'COMPLETED'
        else 'RUNNING' end;
    task.next_step := clock_timestamp() + (task.rate is not null or moved = '{}')::integer * interval '1 second';
    return task;
end $$; $load$);

-- Takes one task a step further, forgets old receive attempts, and returns whether there was a task.
-- Anyone may call it, since a task runs on its starter's rights. Waits for nobody.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_step', $load$
create or replace function trunkline._sqs_step() returns json
language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    task trunkline.sqs_move;
begin
    delete from trunkline.sqs_attempt t where t.ctid = any(array(
        select a.ctid from trunkline.sqs_attempt a where a.until <= at
        order by a.until limit 10000 for update skip locked));
    select * into task from trunkline.sqs_move t where t.status = 'RUNNING' and t.next_step <= at
    order by t.next_step limit 1 for update skip locked;
    if not found then
        return 'false';
    end if;
    if trunkline._sqs_may_move(task) then
        task := trunkline._sqs_move(task);
    else
        task.status := 'FAILED';
        task.failure := 'AccessDenied';
    end if;
    update trunkline.sqs_move t
    set status = task.status, failure = task.failure, moved = task.moved, next_step = task.next_step
    where t.id = task.id;
    return 'true';
end $$; $load$);

-- SQS's queues, attributes and tags. Every queue of the engine is one.

-- Returns the attributes that were set through SQS and have no option in the engine.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_settings', $load$
create or replace function trunkline._sqs_settings(q trunkline.queue) returns jsonb
language plpgsql stable as $$
begin
    return coalesce((select s.attributes from trunkline.sqs_queue s where s.queue_id = q.id), '{}');
end $$; $load$);

-- Returns every attribute that can be set. Policies name their queues, and have no ARNs.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_attributes', $load$
create or replace function trunkline._sqs_attributes(q trunkline.queue) returns jsonb
language sql stable as $$
    select '{"DelaySeconds": 0, "MaximumMessageSize": 1048576, "MessageRetentionPeriod": 345600,
             "ReceiveMessageWaitTimeSeconds": 0, "SqsManagedSseEnabled": false}'::jsonb
        || case when trunkline._sqs_is_fifo(q) then
               '{"FifoQueue": true, "ContentBasedDeduplication": false, "DeduplicationScope": "queue",
                 "FifoThroughputLimit": "perQueue"}'::jsonb else '{}' end
        || trunkline._sqs_settings(q)
        || jsonb_build_object(
               'VisibilityTimeout', ceil(date_part('epoch', q.lease))::bigint,
               'RedrivePolicy', (select jsonb_build_object('queue', t.name, 'count', q.max_attempts)
                                 from trunkline.queue t
                                 where t.id = q.dead_letter_queue_id and q.max_attempts is not null))
$$; $load$);

-- Returns all attributes, with the counts if they are wanted and the caller may monitor.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_describe', $load$
create or replace function trunkline._sqs_describe(q trunkline.queue, counting boolean) returns json
language sql as $$
    select (trunkline._sqs_attributes(q) || jsonb_build_object(
        'CreatedTimestamp', trunkline._sqs_milliseconds(q.created_at) / 1000,
        'LastModifiedTimestamp', trunkline._sqs_milliseconds(coalesce(
            (select s.modified_at from trunkline.sqs_queue s where s.queue_id = q.id), q.created_at)) / 1000
    ) || case when counting and trunkline._may(q, 'monitor') then (
        select jsonb_build_object('ApproximateNumberOfMessages', s.ready + s.blocked,
                                  'ApproximateNumberOfMessagesNotVisible', s.leased,
                                  'ApproximateNumberOfMessagesDelayed', s.delayed)
        from trunkline.stats(q.name) s) else '{}' end)::json
$$; $load$);

-- Sets or, given null, removes a redrive policy, and with it the limit on attempts.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_set_redrive', $load$
create or replace function trunkline._sqs_set_redrive(q trunkline.queue, policy jsonb) returns void
language plpgsql as $$
declare
    target trunkline.queue;
    allowed jsonb;
begin
    if policy <> 'null' then
        select * into target from trunkline.queue t where t.name = (policy ->> 'queue') collate "C";
        allowed := trunkline._sqs_settings(target) -> 'RedriveAllowPolicy';
        perform trunkline._sqs_refuse('InvalidParameterValue', 'RedrivePolicy is invalid: ' || r.reason)
        from (select case
            when target.id is null then 'the dead-letter queue does not exist.'
            when trunkline._sqs_is_fifo(target) <> trunkline._sqs_is_fifo(q)
                then 'both queues must be FIFO, or both standard.'
            when allowed ->> 'permission' <> 'allowAll' and not allowed -> 'queues' ? q.name
                then 'the dead-letter queue''s RedriveAllowPolicy excludes this queue.' end) r (reason)
        where r.reason is not null;
    end if;
    perform trunkline.configure_queue(
        q.name, dead_letter_queue => target.name, max_attempts => (policy ->> 'count')::integer);
end $$; $load$);

-- Sets the attributes given.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_configure', $load$
create or replace function trunkline._sqs_configure(q trunkline.queue, given jsonb) returns void
language plpgsql as $$
declare
    settings jsonb;
begin
    insert into trunkline.sqs_queue as s (queue_id, attributes, modified_at)
    values (q.id, given - 'VisibilityTimeout' - 'RedrivePolicy', now())
    on conflict (queue_id) do update set attributes = s.attributes || excluded.attributes, modified_at = now()
    returning s.attributes into settings;
    if settings ->> 'FifoThroughputLimit' = 'perMessageGroupId'
       and settings ->> 'DeduplicationScope' is distinct from 'messageGroup' then
        perform trunkline._sqs_refuse('InvalidAttributeValue',
            'FifoThroughputLimit can be perMessageGroupId only if DeduplicationScope is messageGroup.');
    end if;
    if given ? 'VisibilityTimeout' then
        perform trunkline.configure_queue(
            q.name, lease => make_interval(secs => (given -> 'VisibilityTimeout')::integer));
    end if;
    if given ? 'RedrivePolicy' then
        perform trunkline._sqs_set_redrive(q, given -> 'RedrivePolicy');
    end if;
end $$; $load$);

-- Sets tags, and removes those whose value is null.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_tag', $load$
create or replace function trunkline._sqs_tag(q trunkline.queue, given jsonb) returns void
language plpgsql as $$
declare
    kept jsonb;
begin
    insert into trunkline.sqs_queue as s (queue_id, tags) values (q.id, jsonb_strip_nulls(given))
    on conflict (queue_id) do update set tags = jsonb_strip_nulls(s.tags || given)
    returning s.tags into kept;
    if (select count(*) from jsonb_object_keys(kept)) > 50 then
        perform trunkline._sqs_refuse('InvalidParameterValue', 'A queue takes at most 50 tags.');
    end if;
end $$; $load$);

-- Creates a queue from {attributes, tags}. One that exists must have those attributes already.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_create', $load$
create or replace function trunkline._sqs_create(queue text, request jsonb) returns json
language plpgsql as $$
declare
    created boolean := trunkline.create_queue(queue);
    q trunkline.queue := trunkline._queue(queue, 'any');
begin
    if created then
        perform trunkline.configure_queue(queue, max_attempts => null);
        perform trunkline._sqs_configure(q, request -> 'attributes') where request -> 'attributes' <> '{}';
        perform trunkline._sqs_tag(q, request -> 'tags') where request -> 'tags' <> '{}';
    else
        perform trunkline._sqs_refuse('QueueNameExists', format(
            'A queue already exists with the same name and a different value for attribute %s.', a.key))
        from jsonb_each(request -> 'attributes') a
        where a.value <> coalesce(trunkline._sqs_attributes(q) -> a.key, 'null');
    end if;
    return null;
end $$; $load$);

-- Returns a page of names, from {prefix, after, count}: of all the queues that the caller has rights
-- on, or of those among them whose dead letters go to `target`.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_list', $load$
create or replace function trunkline._sqs_list(target integer, request jsonb) returns json
language sql stable as $$
    select to_json(array(
        select t.name from trunkline.queue t
        where t.name > (request ->> 'after') collate "C" and starts_with(t.name, request ->> 'prefix')
          and (target is null or t.dead_letter_queue_id = target) and trunkline._may(t, 'any')
        order by t.name limit (request -> 'count')::integer))
$$; $load$);

-- Receiving and settling through SQS. A receipt handle is an id, a receipt and their seal.

stale := trunkline._install_load(stale, 'trunkline', '_sqs_key', $load$
create or replace function trunkline._sqs_key(q trunkline.queue) returns bytea
language plpgsql stable as $$
begin
    return (select s.secret from trunkline.sqs_secret s order by s.secret limit 1) || int4send(q.id);
end $$; $load$);

-- The input has a fixed length and half the hash is dropped, so one seal leads to no other.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_seal', $load$
create or replace function trunkline._sqs_seal(key bytea, id bigint, receipt bigint) returns text
language sql immutable as $$
    select encode(substr(sha256(key || int8send(id) || int8send(receipt)), 1, 16), 'hex')
$$; $load$);

-- Returns the entries of a request, a list of {id, receipt, seal, timeout}, with their positions.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_handles', $load$
create or replace function trunkline._sqs_handles(key bytea, entries jsonb)
returns table (n bigint, id bigint, receipt bigint, timeout interval, genuine boolean)
language sql stable as $$
    select e.n, e.id, e.receipt, e.timeout * interval '1 second',
           e.seal = trunkline._sqs_seal(key, e.id, e.receipt) is true
    from rows from (jsonb_to_recordset(entries) as (id bigint, receipt bigint, seal text, timeout integer))
         with ordinality e (id, receipt, seal, timeout, n)
$$; $load$);

-- Waits for any rival that uses this name of an attempt, and holds it until the transaction ends.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_lock_attempt', $load$
create or replace function trunkline._sqs_lock_attempt(q trunkline.queue, attempt_name text) returns void
language sql as $$
    select pg_advisory_xact_lock(hashtextextended('trunkline.sqs ' || attempt_name, q.id))
$$; $load$);

-- Receives from a FIFO queue under the name of an attempt. If an earlier receive had that name, and its
-- leases are all as it left them, it renews and returns those. Waits for a rival with the same name.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_receive_once', $load$
create or replace function trunkline._sqs_receive_once(
    q trunkline.queue, wanted integer, lease interval, attempt_name text
) returns setof trunkline.delivery language plpgsql as $$
declare
    earlier trunkline.sqs_attempt;
    taken trunkline.delivery[];
    repeating boolean := false;
begin
    perform trunkline._sqs_lock_attempt(q, attempt_name);
    delete from trunkline.sqs_attempt a where a.queue_id = q.id and a.name = attempt_name collate "C"
    returning * into earlier;
    if earlier.until > clock_timestamp() and cardinality(earlier.ids) = (
        select count(*) from unnest(earlier.ids, earlier.receipts) u (id, receipt), trunkline._message(q, u.id) m
        where m.receipt = u.receipt and m.leased_until between clock_timestamp() and earlier.leased_until
    ) then
        repeating := true;
        earlier.ids := array(select trunkline.extend_batch(q.name, earlier.ids, earlier.receipts, lease));
        taken := array(
            select (m.id, m.receipt, m.attempt, trunkline._body(m.body, m.body_jsonb), m.headers, m.key,
                    m.priority, m.sent_at, m.leased_until, 0)::trunkline.delivery
            from unnest(earlier.ids) u (id), trunkline._message(q, u.id) m order by m.priority desc, m.id);
    else
        earlier.until := clock_timestamp() + interval '5 minutes';
        taken := array(select r from trunkline.receive(q.name, wanted, lease, wanted, consumer => 'sqs') r);
    end if;
    insert into trunkline.sqs_attempt
    select q.id, attempt_name, earlier.until, array_agg(t.id), array_agg(t.receipt), max(t.leased_until),
           repeating
    from unnest(taken) t having count(*) > 0;
    return query select * from unnest(taken);
end $$; $load$);

-- Receives by {count, timeout, attempt, max_bytes}. Returns the id prefix, the messages, the queue's
-- wait time and the size of the messages.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_receive', $load$
create or replace function trunkline._sqs_receive(q trunkline.queue, request jsonb) returns json
language plpgsql as $$
declare
    wanted integer := request -> 'count';
    lease interval := coalesce((request ->> 'timeout')::integer * interval '1 second', q.lease);
    attempt_name text := left(request ->> 'attempt', 128);
    seal_key bytea := trunkline._sqs_key(q);
    messages json;
    size bigint;
begin
    select json_agg(m), sum(octet_length(m.body) + coalesce(octet_length(m.headers), 0))
    into messages, size from (
        select r.id, r.receipt, trunkline._sqs_seal(seal_key, r.id, r.receipt) as seal, r.attempt,
               r.body::text, r.headers::text, r.key, trunkline._sqs_milliseconds(r.sent_at) as sent,
               -- The statement's snapshot has the message as it was before this delivery.
               coalesce(case when r.attempt > 1 then (
                   select coalesce(e.first_receipt, e.receipt) from trunkline._message(q, r.id) e
               ) end, r.receipt) / 1000 as first_received,
               case when r.headers ? 'dead_letter' then (
                   select trunkline._sqs_id_prefix(t) from trunkline.queue t
                   where t.name = (r.headers #>> '{dead_letter,queue}') collate "C"
                     and t.dead_letter_queue_id = q.id
               ) end as origin
        from (select * from trunkline.receive(
                  q.name, wanted, lease, case when trunkline._sqs_is_fifo(q) then wanted else 1 end,
                  consumer => 'sqs', max_bytes => (request -> 'max_bytes')::integer)
              where attempt_name is null
              union all
              select * from trunkline._sqs_receive_once(q, wanted, lease, attempt_name)
              where attempt_name is not null) r) m;
    return json_build_array(
        trunkline._sqs_id_prefix(q), coalesce(messages, '[]'),
        coalesce(trunkline._sqs_settings(q) -> 'ReceiveMessageWaitTimeSeconds', '0'), coalesce(size, 0));
end $$; $load$);

-- Acks the messages of genuine handles, and returns each other entry's fault by its position. As in
-- SQS, a stale handle is no fault.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_delete', $load$
create or replace function trunkline._sqs_delete(q trunkline.queue, entries jsonb) returns json
language plpgsql as $$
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
        perform trunkline._ack(q, ids, receipts, q.archive);
    end if;
    return faults;
end $$; $load$);

-- Makes each lease end after its entry's timeout, and returns the faults likewise. Locks by id, so
-- only neighbours with one timeout share a call.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_change', $load$
create or replace function trunkline._sqs_change(q trunkline.queue, entries jsonb) returns json
language plpgsql as $$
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
        left join lateral trunkline._message(q, h.id) m on m.receipt = h.receipt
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

        extended := array(select trunkline.extend_batch(q.name, ids, receipts, entry.timeout));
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
end $$; $load$);

-- Gives back messages, and their attempts, that were received for a client who has hung up, from
-- {attempt, held}. Those that two requests got under one attempt's name stay, for the other.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_release', $load$
create or replace function trunkline._sqs_release(q trunkline.queue, request jsonb) returns void
language plpgsql as $$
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
    perform trunkline.release(q.name, e.id, e.receipt)
    from jsonb_to_recordset(request -> 'held') e (id bigint, receipt bigint);
end $$; $load$);

-- As prepare_wait, in seconds by name. A queue that is gone or closed is ready at once, so that
-- those who wait for it find out.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_wait', $load$
create or replace function trunkline._sqs_wait(names jsonb) returns json
language sql as $$
    select json_object_agg(n.name, case
        when exists (select from trunkline.queue t
                     where t.name = n.name collate "C" and trunkline._may(t, 'consume'))
        then (select date_part('epoch', w.ready_in) from trunkline.prepare_wait(array[n.name]) w)
        else 0 end)
    from jsonb_array_elements_text(names) n (name)
$$; $load$);

-- Sending through SQS.

-- Returns what tells this queue's message ids from those of every other, past or future.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_id_prefix', $load$
create or replace function trunkline._sqs_id_prefix(q trunkline.queue) returns text
language sql stable as $$
    select left(encode(sha256(int4send(q.id) || timestamptz_send(q.created_at)), 'hex'), 20)
$$; $load$);

-- Returns the time to live that a retention period stands for. Without one, messages stay.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_ttl', $load$
create or replace function trunkline._sqs_ttl(settings jsonb) returns interval
language sql immutable as $$
    select make_interval(secs => (settings -> 'MessageRetentionPeriod')::integer)
$$; $load$);

-- As _send_batch, but each dedupe key is taken for five minutes from now, whatever becomes of its
-- message. So the messages themselves carry no dedupe key.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_send_once', $load$
create or replace function trunkline._sqs_send_once(
    q trunkline.queue, bodies json[], headers jsonb[], delay interval, keys text[], dedupes text[],
    ttl interval
) returns bigint[] language plpgsql as $$
declare
    place record := trunkline._place(delay, null, 0, ttl, true);
    ids bigint[];
    drawn bigint[];
begin
    q.dedupe_window := interval '5 minutes';
    select * into ids, drawn from trunkline._deduplicate(q, dedupes, place.sent_at);
    perform trunkline._insert(q, place.sent_at, place.due, place.lane, place.expires_at, 0, bodies,
                              null, headers, keys, null, drawn);
    perform trunkline._free_dedupes(q, drawn, dedupes);
    return ids;
end $$; $load$);

-- Sends bodies, each with an entry {size, delay, headers, key, dedupe, digest}. Returns the id prefix,
-- and a list of [positions, fault, ids] that covers every entry.
stale := trunkline._install_load(stale, 'trunkline', '_sqs_send', $load$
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
            ids := case when fifo
                then trunkline._sqs_send_once(q, part.bodies, part.headers, part.delay, part.keys,
                                              part.dedupes, trunkline._sqs_ttl(settings))
                else trunkline._send_batch(q, part.bodies, null, part.headers, part.delay, null, null,
                                           null, 0, trunkline._sqs_ttl(settings)) end;
        end if;
        results := results || json_build_array(part.positions, part.fault, ids);
    end loop;
    return json_build_array(trunkline._sqs_id_prefix(q), results);
end $$; $load$);
perform trunkline._install_set_aside(stale, 'trunkline', null);
perform trunkline._publish_functions('trunkline');

    perform trunkline._ensure_store(0);
    perform trunkline._open_period(null) where not exists (select from trunkline.archive_period);
if true then
-- The PGMQ facade: PGMQ 1.13's names and shapes, translated to the engine.

if not exists (select from pg_proc p join pg_namespace n on n.oid = p.pronamespace
               where n.nspname = 'pgmq' and p.proname = '_trunkline_queue') then
    if exists (select from pg_class c join pg_namespace n on n.oid = c.relnamespace
               where n.nspname = 'pgmq') then
        raise exception using errcode = 'TL006', message =
            'This database has a real PGMQ. Move its queues with `trunkline import-pgmq`, '
            'which installs the facade in its place.';
    end if;
    create schema if not exists pgmq;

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
where trunkline._may(q, 'any');
grant select on pgmq.meta to public;

-- Returns a queue's row, or raises the error that PGMQ's missing table would.
stale := trunkline._install_load(stale, 'pgmq', '_trunkline_queue', $load$
create or replace function pgmq._trunkline_queue(queue_name text, need text) returns trunkline.queue
language plpgsql stable as $$
declare
    q trunkline.queue;
begin
    select * into q from trunkline.queue t where t.name = queue_name collate "C";
    if found and trunkline._require(q, need) then
        return q;
    end if;
    raise undefined_table using
        message = format('relation "pgmq.q_%s" does not exist', pgmq._view_suffix(queue_name)),
        hint = 'Create the queue with pgmq.create(). Its name is case-sensitive.';
end $$; $load$);

-- Returns a count or a number of seconds, or raises TL002.
stale := trunkline._install_load(stale, 'pgmq', '_natural', $load$
create or replace function pgmq._natural(argument text, given integer) returns integer
language sql as $$
    select case when given >= 0 then given
                else trunkline._refuse(argument, 'zero or more', given::text)::text::integer end
$$; $load$);

-- Returns a value, or raises as the column that PGMQ keeps it in would.
stale := trunkline._install_load(stale, 'pgmq', '_not_null', $load$
create or replace function pgmq._not_null(column_name text, given anyelement) returns anyelement
language plpgsql immutable as $$
begin
    if given is null then
        raise not_null_violation using message = format('%s cannot be NULL', column_name);
    end if;
    return given;
end $$; $load$);

-- Returns the time that many seconds from now.
stale := trunkline._install_load(stale, 'pgmq', '_after', $load$
create or replace function pgmq._after(argument text, seconds integer) returns timestamptz
language sql as $$
    select clock_timestamp() + pgmq._natural(argument, seconds) * interval '1 second'
$$; $load$);

-- Returns the key for a message's group. PGMQ takes all messages without one for a single group.
stale := trunkline._install_load(stale, 'pgmq', '_group_key', $load$
create or replace function pgmq._group_key(headers jsonb) returns text
language sql immutable as $$
    select case when octet_length(headers ->> 'x-pgmq-group') not between 1 and 1024
                then encode(
                    sha256(decode(replace(headers ->> 'x-pgmq-group', '\', '\\'), 'escape')), 'hex')
                else coalesce(headers ->> 'x-pgmq-group', '_default_fifo_group') end
$$; $load$);

-- Returns messages in PGMQ's shape.
stale := trunkline._install_load(stale, 'pgmq', '_records', $load$
create or replace function pgmq._records(q trunkline.queue, places tid[])
returns table (
    msg_id bigint, read_ct integer, enqueued_at timestamptz, last_read_at timestamptz,
    vt timestamptz, message jsonb, headers jsonb
) language sql stable as $$
    select m.id, m.attempt, m.sent_at, trunkline._received_at(m.receipt),
           coalesce(m.due, m.leased_until, m.sent_at), trunkline._body_jsonb(m.body, m.body_jsonb),
           m.headers
    from trunkline.message m where m.store = q.store and m.ctid = any(places)
$$; $load$);

-- Notifications on PGMQ's channels. Every sending transaction notifies: a throttle would leave a
-- consumer asleep beside a message, so its interval is only recorded.

create or replace view pgmq.notify_insert_throttle with (security_barrier) as
select q.name::varchar collate "default" as queue_name, r.throttle_interval_ms,
       to_timestamp(0) as last_notified_at
from pgmq._registry r join trunkline.queue q on q.id = r.queue_id
where r.throttle_interval_ms is not null and trunkline._may(q, 'any');
grant select on pgmq.notify_insert_throttle to public;

-- Returns the id of a queue that was created through the facade, or raises.
stale := trunkline._install_load(stale, 'pgmq', '_registered', $load$
create or replace function pgmq._registered(queue_name text) returns integer
language plpgsql stable as $$
declare
    found_id integer := (select q.id from trunkline.queue q
                         join pgmq._registry r on r.queue_id = q.id
                         where q.name = queue_name collate "C");
begin
    if found_id is null then
        raise exception 'Queue "%" does not exist. Create it with pgmq.create()', queue_name;
    end if;
    return found_id;
end $$; $load$);

-- A null interval switches notifications off.
stale := trunkline._install_load(stale, 'pgmq', '_set_notify', $load$
create or replace function pgmq._set_notify(wanted integer, interval_ms integer) returns void
language sql as $$
    with noted as (
        update pgmq._registry r set throttle_interval_ms = interval_ms
        where r.queue_id = wanted and trunkline._require_owner()
        returning r.queue_id, r.view_suffix
    )
    update trunkline.queue q
    set channel = case when interval_ms is not null
        then ('pgmq.q_' || n.view_suffix || '.INSERT')::name end
    from noted n where q.id = n.queue_id
$$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'enable_notify_insert', $load$
create or replace function pgmq.enable_notify_insert(
    queue_name text, throttle_interval_ms integer default 250
) returns void language plpgsql as $$
begin
    if throttle_interval_ms < 0 then
        raise exception 'throttle_interval_ms must be non-negative, got: %', throttle_interval_ms;
    end if;
    perform pgmq._set_notify(pgmq._registered(queue_name),
                             pgmq._not_null('throttle_interval_ms', throttle_interval_ms));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'update_notify_insert', $load$
create or replace function pgmq.update_notify_insert(queue_name text, throttle_interval_ms integer)
returns void language plpgsql as $$
begin
    perform trunkline._require_owner(), pgmq._registered(queue_name);
    if not exists (select from pgmq.notify_insert_throttle t where t.queue_name = $1) then
        raise exception
            'Queue "%" does not have notify_insert enabled. Call pgmq.enable_notify_insert()',
            queue_name;
    end if;
    perform pgmq.enable_notify_insert(queue_name, throttle_interval_ms);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'disable_notify_insert', $load$
create or replace function pgmq.disable_notify_insert(queue_name text) returns void
language plpgsql as $$
begin
    perform pgmq._view_suffix(queue_name);
    perform pgmq._set_notify(q.id, null) from trunkline.queue q
    where q.name = queue_name collate "C";
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'list_notify_insert_throttles', $load$
create or replace function pgmq.list_notify_insert_throttles()
returns table (queue_name text, throttle_interval_ms integer, last_notified_at timestamptz)
language sql stable as $$ select * from pgmq.notify_insert_throttle t order by t.queue_name $$; $load$);

-- For a trigger of the user's own: notifies the channel named after its table and operation.
stale := trunkline._install_load(stale, 'pgmq', 'notify_queue_listeners', $load$
create or replace function pgmq.notify_queue_listeners() returns trigger
language plpgsql as $$
begin
    perform pg_notify(format('pgmq.%s.%s', tg_table_name, tg_op), null);
    return new;
end $$; $load$);

-- Creating, listing, measuring and removing queues.

stale := trunkline._install_load(stale, 'pgmq', 'format_table_name', $load$
create or replace function pgmq.format_table_name(queue_name text, prefix text) returns text
language plpgsql as $$
begin
    if queue_name ~ '[$;'']|--' then
        raise exception 'queue name contains invalid characters: $, ;, -- or a quote';
    end if;
    return lower(prefix || '_' || queue_name);
end $$; $load$);

-- Returns what follows q_ and a_ in the names of a queue's views, or raises.
stale := trunkline._install_load(stale, 'pgmq', '_view_suffix', $load$
create or replace function pgmq._view_suffix(queue_name text) returns text
language plpgsql as $$
begin
    if queue_name is null then
        raise null_value_not_allowed using message = 'queue_name cannot be NULL';
    end if;
    return substr(pgmq.format_table_name(queue_name, 'q')::name, 3);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'validate_queue_name', $load$
create or replace function pgmq.validate_queue_name(queue_name text) returns void
language plpgsql as $$
begin
    if length(queue_name) > 47 then
        raise exception 'queue name is too long, maximum length is 47 characters';
    end if;
end $$; $load$);

-- Takes a lock on a queue's name until the transaction ends.
stale := trunkline._install_load(stale, 'pgmq', 'acquire_queue_lock', $load$
create or replace function pgmq.acquire_queue_lock(queue_name text) returns void
language plpgsql as $$ begin
    perform pg_advisory_xact_lock(hashtextextended('trunkline.pgmq ' || lower(queue_name), 0));
end $$; $load$);

-- Creates a queue with its views, unless it has them. An engine queue of that name is taken as it
-- is. A new one has no limit on attempts.
stale := trunkline._install_load(stale, 'pgmq', '_create', $load$
create or replace function pgmq._create(queue_name text, storage text, partitioned boolean)
returns void language plpgsql as $$
declare
    suffix text := pgmq._view_suffix(queue_name);
    holder text;
begin
    perform pgmq.validate_queue_name(queue_name), pgmq.acquire_queue_lock(queue_name);
    select q.name into holder from pgmq._registry r, trunkline.queue q
    where r.view_suffix = suffix and q.id = r.queue_id;
    if holder = queue_name then
        perform trunkline._queue(queue_name, 'any');
        return;
    end if;
    perform trunkline._require_owner();
    if holder is not null then
        raise duplicate_table using message = format(
            'queue %s would share its tables with queue %s', to_json(queue_name), to_json(holder));
    elsif not exists (select from trunkline.queue q where q.name = queue_name collate "C") then
        perform trunkline.create_queue(queue_name, max_attempts => null, storage => storage);
    end if;
    insert into pgmq._registry values ((trunkline._queue(queue_name)).id, suffix, partitioned);
    perform pgmq._create_views(trunkline._queue(queue_name), suffix);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'create', $load$
create or replace function pgmq.create(queue_name text) returns void
language plpgsql as $$ begin perform pgmq._create(queue_name, 'shared', false); end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'create_non_partitioned', $load$
create or replace function pgmq.create_non_partitioned(queue_name text) returns void
language plpgsql as $$ begin perform pgmq._create(queue_name, 'shared', false); end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'create_unlogged', $load$
create or replace function pgmq.create_unlogged(queue_name text) returns void
language plpgsql as $$ begin perform pgmq._create(queue_name, 'unlogged', false); end $$; $load$);

-- Gives the archive a retention if that is a time. A number of messages is no retention here.
stale := trunkline._install_load(stale, 'pgmq', '_retain', $load$
create or replace function pgmq._retain(queue_name text, retention_interval text) returns void
language plpgsql as $$
begin
    if retention_interval !~ '^\s*\d+\s*$' then
        perform trunkline.configure_queue(queue_name, retention => retention_interval::interval);
    end if;
end $$; $load$);

-- The engine's cost is flat without partitions for live messages, and its archive always has them.
stale := trunkline._install_load(stale, 'pgmq', 'create_partitioned', $load$
create or replace function pgmq.create_partitioned(
    queue_name text, partition_interval text default '10000',
    retention_interval text default '100000', premake integer default 4
) returns void language plpgsql as $$
begin
    if premake < 1 then
        raise exception 'premake must be at least 1, got %', premake;
    end if;
    perform pgmq._create(queue_name, 'shared', true);
    perform pgmq._retain(m.queue_name, retention_interval)
    from pgmq.meta m where m.queue_name = create_partitioned.queue_name and m.is_partitioned;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'convert_archive_partitioned', $load$
create or replace function pgmq.convert_archive_partitioned(
    table_name text, partition_interval text default '10000',
    retention_interval text default '100000', leading_partition integer default 10
) returns void language plpgsql as $$ begin
    perform pgmq._retain(table_name, retention_interval) from pgmq.meta m
    where m.queue_name = table_name;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'detach_archive', $load$
create or replace function pgmq.detach_archive(queue_name text) returns void
language plpgsql as $$
begin
    perform pgmq.format_table_name(queue_name, 'a');
    raise warning 'detach_archive(queue_name) is deprecated, and does nothing';
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'drop_queue', $load$
create or replace function pgmq.drop_queue(queue_name text) returns boolean
language plpgsql as $$
begin
    perform pgmq.format_table_name(queue_name, 'q'), pgmq.acquire_queue_lock(queue_name);
    if exists (select from pgmq.meta m where m.queue_name = drop_queue.queue_name) then
        return trunkline.drop_queue(queue_name);
    end if;
    raise notice 'pgmq queue `%` does not exist', queue_name;
    return false;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'drop_queue', $load$
create or replace function pgmq.drop_queue(queue_name text, partitioned boolean) returns boolean
language plpgsql as $$
begin
    raise warning 'drop_queue(queue_name, partitioned) is deprecated. Call drop_queue(queue_name)';
    perform pgmq.drop_queue(queue_name);
    return true;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'purge_queue', $load$
create or replace function pgmq.purge_queue(queue_name text) returns bigint
language plpgsql as $$
begin
    return trunkline.purge((pgmq._trunkline_queue(queue_name, 'consume')).name);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'list_queues', $load$
create or replace function pgmq.list_queues() returns setof pgmq.queue_record
language plpgsql as $$
begin
    return query select * from pgmq.meta m order by m.created_at, m.queue_name;
end $$; $load$);

-- Past 10,000 messages the lengths are the engine's estimates.
stale := trunkline._install_load(stale, 'pgmq', 'metrics', $load$
create or replace function pgmq.metrics(queue_name text) returns pgmq.metrics_result
language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'monitor');
    hidden smallint := trunkline._hidden_store(q);
    at timestamptz := clock_timestamp();
    result pgmq.metrics_result := row(
        queue_name, 0, null, null, trunkline._next_id(q) - 1, now(), 0,
        (select 0 from pgmq._registry r where r.queue_id = q.id and r.is_partitioned));
begin
    select greatest(date_part('epoch', now() - max(e.newest)), max(0))::integer,
           greatest(date_part('epoch', now() - min(e.oldest)), max(0))::integer
    into result.newest_msg_age_sec, result.oldest_msg_age_sec
    from trunkline._spans(q) t, lateral (
        select (select m.sent_at from trunkline.message m
                where m.queue_id = q.id and m.track = t.track and m.store = q.store
                  and m.id between t.low and t.high
                order by m.id limit 1) as oldest,
               (select m.sent_at from trunkline.message m
                where m.queue_id = q.id and m.track = t.track and m.store = q.store
                  and m.id between t.low and t.high
                order by m.id desc limit 1) as newest
        offset 0) e
    where e.oldest is not null;

    if result.oldest_msg_age_sec is not null then
        select sum(c.n), sum(c.n - c.delayed - c.leased)
        into result.queue_length, result.queue_visible_length
        from trunkline._spans(q) t,
             trunkline._count_source(q, t.track, t.low, t.high, 10000, hidden, true, at) c;
    end if;
    return result;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'metrics_all', $load$
create or replace function pgmq.metrics_all() returns setof pgmq.metrics_result
language plpgsql as $$
begin
    return query select m.* from (
        select l.queue_name from pgmq.list_queues() l
        where trunkline._may(trunkline._queue(l.queue_name, 'any'), 'monitor') offset 0) l,
        pgmq.metrics(l.queue_name) m;
end $$; $load$);

-- Reading. A plain read pays no heed to groups, and a grouped read gives each to one reader.

stale := trunkline._install_load(stale, 'pgmq', '_reader', $load$
create or replace function pgmq._reader() returns text
language sql stable as $$ select 'pid ' || pg_backend_pid()::text $$; $load$);

-- Has a queue give every message its group as a key, from now on. The first call rewrites the
-- messages that are there. Later ones find the few that came without a key, as from a sender whose
-- transaction was already open.
stale := trunkline._install_load(stale, 'pgmq', '_group', $load$
create or replace function pgmq._group(inout q trunkline.queue) language plpgsql as $$
declare
    found_places tid[];
    keys text[];
    low bigint;
begin
    if not q.grouped then
        update trunkline.queue t set grouped = true where t.id = q.id;
        q.grouped := true;
        select array_agg(u.ctid), array_agg(pgmq._group_key(u.headers)) into found_places, keys
        from (select m.ctid, m.headers from trunkline.message m
              where m.queue_id = q.id and m.store = q.store and m.key is null
              order by m.id for update) u;
    else
        low := trunkline._lowest_express(q);
        select array_agg(u.ctid), array_agg(pgmq._group_key(u.headers)) into found_places, keys
        from (select m.ctid, m.headers from trunkline.message m
              where m.queue_id = q.id and m.track = 0 and m.store = q.store and m.id >= low
              order by m.id for update skip locked) u;
    end if;
    if found_places is not null then
        perform trunkline._assign_keys(q, found_places, keys);
    end if;
end $$; $load$);

-- Finds the messages for a plain read of a queue that has keys, as trunkline._claim would.
stale := trunkline._install_load(stale, 'pgmq', '_claim_grouped', $load$
create or replace function pgmq._claim_grouped(
    q trunkline.queue, qty integer, lease interval, conditional jsonb,
    out places tid[], out leased boolean
) language plpgsql as $$
begin
    places := trunkline._claim_ignoring_keys(
        pgmq._group(q), qty, lease, pgmq._reader(), conditional);
    leased := true;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'read', $load$
create or replace function pgmq.read(
    queue_name text, vt integer, qty integer, conditional jsonb default '{}'
) returns setof pgmq.message_record language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
    held interval := pgmq._natural('vt', vt) * interval '1 second';
    wanted integer := pgmq._natural('qty', qty);
    claim record;
    at timestamptz;
begin
    if q.grouped then
        claim := pgmq._claim_grouped(q, wanted, held, nullif(conditional, '{}'));
    else
        claim := trunkline._claim(
            q, wanted, held, pgmq._reader(), 1, false, nullif(conditional, '{}'), null);
    end if;
    if claim.leased then
        return query select * from pgmq._records(q, claim.places) r order by r.msg_id;
    elsif claim.places is not null then
        -- The lease that trunkline.receive writes. Calling that would convert each body twice.
        at := clock_timestamp();
        return query
        with taken as (
            update trunkline.message m
            set leased_until = at + held, receipt = trunkline._microseconds(at), attempt = 1,
                consumer = pgmq._reader()
            where m.store = q.store and m.ctid = any(claim.places)
            returning m.id, m.attempt, m.sent_at, at, m.leased_until,
                      trunkline._body_jsonb(m.body, m.body_jsonb), m.headers
        )
        select * from taken t order by t.id;
    end if;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'pop', $load$
create or replace function pgmq.pop(queue_name text, qty integer default 1)
returns setof pgmq.message_record language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
    wanted integer := pgmq._natural('qty', qty);
    claim record;
begin
    if q.grouped then
        claim := pgmq._claim_grouped(q, wanted, null, null);
    else
        claim := trunkline._claim(q, wanted, null, null, 1, false, null, null);
    end if;
    if claim.places <> '{}' then
        return query select * from pgmq._records(q, claim.places) r order by r.msg_id;
        perform trunkline._remove(q, claim.places, q.archive);
    end if;
end $$; $load$);

-- Gives their groups to those of these messages that have no key, and that nobody else has locked.
stale := trunkline._install_load(stale, 'pgmq', '_adopt', $load$
create or replace function pgmq._adopt(q trunkline.queue, ids bigint[]) returns void
language sql as $$
    select trunkline._assign_keys(q, array_agg(u.ctid), array_agg(pgmq._group_key(u.headers)))
    from (select s.* from unnest(ids) i, unnest('{0,1}'::smallint[]) t, lateral (
              select m.ctid, m.headers from trunkline.message m
              where m.queue_id = q.id and m.track = t and m.store = q.store and m.id = i
                and m.key is null
              for update skip locked) s
          order by i) u
$$; $load$);

-- Leases the messages for a grouped read, and returns where they are. Finding the keyless ones in
-- the timed lanes beforehand would take an index that every queue pays for. So a claim that meets
-- one is undone, and made again once that has its key.
stale := trunkline._install_load(stale, 'pgmq', '_claim_turns', $load$
create or replace function pgmq._claim_turns(
    q trunkline.queue, qty integer, lease interval, per_key integer, interleave boolean,
    out places tid[]
) language plpgsql as $$
declare
    keyless bigint[];
begin
    loop
        begin
            places := (trunkline._claim(
                q, qty, lease, pgmq._reader(), per_key, interleave, null, null)).places;
            select array_agg(m.id) into keyless from trunkline.message m
            where m.store = q.store and m.ctid = any(places) and m.key is null;
            exit when keyless is null;
            raise sqlstate 'TL999';
        exception when sqlstate 'TL999' then
            perform pgmq._adopt(q, keyless);
        end;
    end loop;
end $$; $load$);

-- Runs come out one after another, or in step if `interleave`, the oldest group first.
stale := trunkline._install_load(stale, 'pgmq', '_read_groups', $load$
create or replace function pgmq._read_groups(
    queue_name text, vt integer, qty integer, per_key integer, interleave boolean
) returns setof pgmq.message_record language plpgsql as $$
declare
    held interval := pgmq._natural('vt', vt) * interval '1 second';
    wanted integer := pgmq._natural('qty', qty);
    q trunkline.queue := pgmq._group(pgmq._trunkline_queue(queue_name, 'consume'));
    places tid[] := pgmq._claim_turns(q, wanted, held, per_key, interleave);
begin
    if places <> '{}' then
        return query
        select m.id, m.attempt, m.sent_at, trunkline._received_at(m.receipt), m.leased_until,
               trunkline._body_jsonb(m.body, m.body_jsonb), m.headers
        from trunkline.message m where m.store = q.store and m.ctid = any(places)
        order by case when interleave then m.slot end, min(m.id) over (partition by m.key), m.id;
    end if;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'read_grouped', $load$
create or replace function pgmq.read_grouped(queue_name text, vt integer, qty integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._read_groups(queue_name, vt, qty, least(qty, 10000), false);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'read_grouped_rr', $load$
create or replace function pgmq.read_grouped_rr(queue_name text, vt integer, qty integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._read_groups(queue_name, vt, qty, least(qty, 10000), true);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'read_grouped_head', $load$
create or replace function pgmq.read_grouped_head(queue_name text, vt integer, qty integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._read_groups(queue_name, vt, qty, 1, false);
end $$; $load$);

-- Repeats one of the reads until it has rows or the time is up.
stale := trunkline._install_load(stale, 'pgmq', '_poll', $load$
create or replace function pgmq._poll(
    kind text, queue_name text, vt integer, qty integer, max_poll_seconds integer,
    poll_interval_ms integer, conditional jsonb default null
) returns setof pgmq.message_record language plpgsql as $$
declare
    stop_at timestamptz := pgmq._after('max_poll_seconds', max_poll_seconds);
    pause float8 := pgmq._natural('poll_interval_ms', poll_interval_ms) / 1000.0;
begin
    while clock_timestamp() < stop_at loop
        case kind
            when 'plain' then
                return query select * from pgmq.read(queue_name, vt, qty, conditional);
            when 'runs' then return query select * from pgmq.read_grouped(queue_name, vt, qty);
            when 'rr' then return query select * from pgmq.read_grouped_rr(queue_name, vt, qty);
            when 'head' then return query select * from pgmq.read_grouped_head(queue_name, vt, qty);
        end case;
        exit when found;
        perform pg_sleep(pause);
    end loop;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'read_with_poll', $load$
create or replace function pgmq.read_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100, conditional jsonb default '{}'
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._poll(
        'plain', queue_name, vt, qty, max_poll_seconds, poll_interval_ms, conditional);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'read_grouped_with_poll', $load$
create or replace function pgmq.read_grouped_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._poll('runs', queue_name, vt, qty, max_poll_seconds, poll_interval_ms);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'read_grouped_rr_with_poll', $load$
create or replace function pgmq.read_grouped_rr_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._poll('rr', queue_name, vt, qty, max_poll_seconds, poll_interval_ms);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'read_grouped_head_with_poll', $load$
create or replace function pgmq.read_grouped_head_with_poll(
    queue_name text, vt integer, qty integer, max_poll_seconds integer default 5,
    poll_interval_ms integer default 100
) returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._poll('head', queue_name, vt, qty, max_poll_seconds, poll_interval_ms);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'create_fifo_index', $load$
create or replace function pgmq.create_fifo_index(queue_name text) returns void
language plpgsql as $$ begin
    perform pgmq._group(pgmq._trunkline_queue(queue_name, 'consume'));
end $$; $load$);

-- Does nothing: it would make every queue a grouped one, and each becomes one at its first need.
stale := trunkline._install_load(stale, 'pgmq', 'create_fifo_indexes_all', $load$
create or replace function pgmq.create_fifo_indexes_all() returns void
language plpgsql as $$ begin end $$; $load$);

-- Sending. `available_at` is null for at once. Bodies stay jsonb, so neither way converts them.

stale := trunkline._install_load(stale, 'pgmq', '_delay', $load$
create or replace function pgmq._delay(delay integer) returns timestamptz
language sql as $$
    select case when delay is distinct from 0 then pgmq._after('delay', delay) end
$$; $load$);

stale := trunkline._install_load(stale, 'pgmq', '_delay', $load$
create or replace function pgmq._delay(delay timestamptz) returns timestamptz
language sql as $$
    select case when delay is not null then least(greatest(delay, '0001-01-01 Z'), '9999-12-31 Z')
                else trunkline._refuse('delay', 'a time', null)::text::timestamptz end
$$; $load$);

stale := trunkline._install_load(stale, 'pgmq', '_send', $load$
create or replace function pgmq._send(
    q trunkline.queue, msg jsonb, headers jsonb, available_at timestamptz
) returns bigint language plpgsql as $$
declare
    place record;
begin
    if available_at is null and not q.grouped then
        return trunkline._insert_one(q, null, null, null, null, 0, null, headers, null, msg);
    end if;
    place := trunkline._place('0', available_at, 0, null, q.grouped);
    return trunkline._insert_one(
        q, place.sent_at, place.due, place.lane, null, 0,
        case when q.grouped then pgmq._group_key(headers) end, headers, null, msg);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', '_check_batch', $load$
create or replace function pgmq._check_batch(msgs jsonb[], headers jsonb[]) returns void
language plpgsql immutable as $$
begin
    if coalesce(cardinality(msgs), 0) = 0 then
        raise exception 'msgs cannot be NULL or empty';
    elsif cardinality(headers) <> cardinality(msgs) then
        raise exception 'headers array length (%) must match msgs array length (%)',
            cardinality(headers), cardinality(msgs);
    end if;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', '_send_batch', $load$
create or replace function pgmq._send_batch(
    q trunkline.queue, msgs jsonb[], headers jsonb[], available_at timestamptz
) returns bigint[] language plpgsql as $$
declare
    place record := trunkline._place('0', available_at, 0, null, q.grouped);
    keys text[];
begin
    if (cardinality(msgs) > 0 and headers is null) is not true then
        perform pgmq._check_batch(msgs, headers);
    end if;
    if q.grouped then
        keys := array(
            select pgmq._group_key(u.headers) from unnest(msgs, headers) u (msg, headers));
    end if;
    return trunkline._insert(q, place.sent_at, place.due, place.lane, null, 0, null, null, headers,
                             keys, null, null, msgs);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send', $load$
create or replace function pgmq.send(queue_name text, msg jsonb)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(pgmq._trunkline_queue(queue_name, 'produce'), msg, null, null);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send', $load$
create or replace function pgmq.send(queue_name text, msg jsonb, headers jsonb)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(pgmq._trunkline_queue(queue_name, 'produce'), msg, headers, null);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send', $load$
create or replace function pgmq.send(queue_name text, msg jsonb, delay integer)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(
        pgmq._trunkline_queue(queue_name, 'produce'), msg, null, pgmq._delay(delay));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send', $load$
create or replace function pgmq.send(queue_name text, msg jsonb, delay timestamptz)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(
        pgmq._trunkline_queue(queue_name, 'produce'), msg, null, pgmq._delay(delay));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send', $load$
create or replace function pgmq.send(queue_name text, msg jsonb, headers jsonb, delay integer)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(
        pgmq._trunkline_queue(queue_name, 'produce'), msg, headers, pgmq._delay(delay));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send', $load$
create or replace function pgmq.send(queue_name text, msg jsonb, headers jsonb, delay timestamptz)
returns setof bigint language plpgsql as $$ begin
    return next pgmq._send(
        pgmq._trunkline_queue(queue_name, 'produce'), msg, headers, pgmq._delay(delay));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch', $load$
create or replace function pgmq.send_batch(queue_name text, msgs jsonb[])
returns setof bigint language plpgsql as $$ begin
    return query select unnest(
        pgmq._send_batch(pgmq._trunkline_queue(queue_name, 'produce'), msgs, null, null));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch', $load$
create or replace function pgmq.send_batch(queue_name text, msgs jsonb[], headers jsonb[])
returns setof bigint language plpgsql as $$ begin
    return query select unnest(
        pgmq._send_batch(pgmq._trunkline_queue(queue_name, 'produce'), msgs, headers, null));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch', $load$
create or replace function pgmq.send_batch(queue_name text, msgs jsonb[], delay integer)
returns setof bigint language plpgsql as $$ begin
    return query select unnest(pgmq._send_batch(
        pgmq._trunkline_queue(queue_name, 'produce'), msgs, null, pgmq._delay(delay)));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch', $load$
create or replace function pgmq.send_batch(queue_name text, msgs jsonb[], delay timestamptz)
returns setof bigint language plpgsql as $$ begin
    return query select unnest(pgmq._send_batch(
        pgmq._trunkline_queue(queue_name, 'produce'), msgs, null, pgmq._delay(delay)));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch', $load$
create or replace function pgmq.send_batch(
    queue_name text, msgs jsonb[], headers jsonb[], delay integer
) returns setof bigint language plpgsql as $$ begin
    return query select unnest(pgmq._send_batch(
        pgmq._trunkline_queue(queue_name, 'produce'), msgs, headers, pgmq._delay(delay)));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch', $load$
create or replace function pgmq.send_batch(
    queue_name text, msgs jsonb[], headers jsonb[], delay timestamptz
) returns setof bigint language plpgsql as $$ begin
    return query select unnest(pgmq._send_batch(
        pgmq._trunkline_queue(queue_name, 'produce'), msgs, headers, pgmq._delay(delay)));
end $$; $load$);

-- Deleting, archiving and rescheduling, by id alone.

stale := trunkline._install_load(stale, 'pgmq', 'delete', $load$
create or replace function pgmq.delete(queue_name text, msg_id bigint) returns boolean
language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
begin
    return trunkline._remove_one(q, msg_id, null, q.archive);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'delete', $load$
create or replace function pgmq.delete(queue_name text, msg_ids bigint[]) returns setof bigint
language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
begin
    return query select unnest(trunkline._remove_ids(q, msg_ids, null, q.archive));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'archive', $load$
create or replace function pgmq.archive(queue_name text, msg_id bigint) returns boolean
language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
begin
    return trunkline._remove_one(q, msg_id, null, true);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'archive', $load$
create or replace function pgmq.archive(queue_name text, msg_ids bigint[]) returns setof bigint
language plpgsql as $$ begin
    return query select unnest(
        trunkline._remove_ids(pgmq._trunkline_queue(queue_name, 'consume'), msg_ids, null, true));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', '_set_vt', $load$
create or replace function pgmq._set_vt(queue_name text, msg_ids bigint[], available_at timestamptz)
returns setof pgmq.message_record language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
    places tid[] := trunkline._lock(q, msg_ids, null);
begin
    if available_at is null then
        perform trunkline._refuse('vt', 'a time', null);
    elsif num_nonnulls(variadic places) > 0 then
        places := trunkline._reschedule(q, places, pgmq._delay(available_at));
        return query
        select r.msg_id, r.read_ct, r.enqueued_at, r.last_read_at, available_at, r.message,
               r.headers
        from pgmq._records(q, places) r order by r.msg_id;
    end if;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'set_vt', $load$
create or replace function pgmq.set_vt(queue_name text, msg_id bigint, vt integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._set_vt(queue_name, array[msg_id], pgmq._after('vt', vt));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'set_vt', $load$
create or replace function pgmq.set_vt(queue_name text, msg_id bigint, vt timestamptz)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._set_vt(queue_name, array[msg_id], vt);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'set_vt', $load$
create or replace function pgmq.set_vt(queue_name text, msg_ids bigint[], vt integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._set_vt(queue_name, msg_ids, pgmq._after('vt', vt));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'set_vt', $load$
create or replace function pgmq.set_vt(queue_name text, msg_ids bigint[], vt timestamptz)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._set_vt(queue_name, msg_ids, vt);
end $$; $load$);

-- Topics, on the engine's bindings. PGMQ allows fewer characters than the engine, and also
-- wildcards inside a word.

stale := trunkline._install_load(stale, 'pgmq', '_validate_words', $load$
create or replace function pgmq._validate_words(argument text, given text, allowed text)
returns boolean language plpgsql immutable as $$
begin
    if coalesce(given, '') = '' then
        raise exception '% cannot be NULL or empty', argument;
    elsif length(given) > 255 then
        raise exception '% length cannot exceed 255 characters, got %', argument, length(given);
    elsif translate(given, 'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789'
                    || allowed, '') <> '' then
        raise exception '% contains invalid characters. Use letters, digits and %. Got: %',
            argument, allowed, to_json(given);
    elsif strpos('.' || given || '.', '..') > 0 then
        raise exception
            '% cannot start with a dot, end with a dot or contain consecutive dots. Got: %',
            argument, given;
    elsif strpos(translate(given, '#', '*'), '**') > 0 then
        raise exception '% cannot contain adjacent wildcards. Got: %', argument, given;
    end if;
    return true;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'validate_routing_key', $load$
create or replace function pgmq.validate_routing_key(routing_key text) returns boolean
language plpgsql immutable as $$ begin
    return pgmq._validate_words('routing_key', routing_key, '._-');
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'validate_topic_pattern', $load$
create or replace function pgmq.validate_topic_pattern(pattern text) returns boolean
language plpgsql immutable as $$ begin
    return pgmq._validate_words('pattern', pattern, '._-*#');
end $$; $load$);

-- Returns a binding's regular expression, for a routing key as it is: with no dot put before it.
stale := trunkline._install_load(stale, 'pgmq', '_regex', $load$
create or replace function pgmq._regex(pattern text, regex text) returns text
language sql immutable as $$
    select case when regex is null then '^' || replace(pattern, '.', '\.') || '$'
                when pattern ~ '^#(\.#)*$' then '^.*$'
                when pattern like '#.%' then regexp_replace(
                    regex, '^\^(\(\?:\\\.\[\^\.\]\+\)\*)+\\\.', '^(?:[^.]+\\.)*')
                else '^' || substr(regex, 4) end
$$; $load$);

create or replace view pgmq.topic_bindings with (security_barrier) as
select b.pattern collate "default" as pattern, q.name collate "default" as queue_name,
       b.created_at as bound_at, pgmq._regex(b.pattern, b.regex) collate "default" as compiled_regex
from trunkline.binding b join trunkline.queue q on q.id = b.queue_id
where trunkline._may(q, 'monitor');
grant select on pgmq.topic_bindings to public;

stale := trunkline._install_load(stale, 'pgmq', '_require', $load$
create or replace function pgmq._require(argument text, given text) returns void
language plpgsql immutable as $$
begin
    if coalesce(given, '') = '' then
        raise exception '% cannot be NULL or empty', argument;
    end if;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'bind_topic', $load$
create or replace function pgmq.bind_topic(pattern text, queue_name text) returns void
language plpgsql as $$
begin
    perform pgmq.validate_topic_pattern(pattern), pgmq._require('queue_name', queue_name),
            pgmq._registered(queue_name);
    perform trunkline._bind(trunkline._queue(queue_name), pattern);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'unbind_topic', $load$
create or replace function pgmq.unbind_topic(pattern text, queue_name text) returns boolean
language plpgsql as $$
begin
    perform pgmq._require('pattern', pattern), pgmq._require('queue_name', queue_name);
    return exists (select from trunkline.queue q
                   where q.name = queue_name collate "C" and trunkline.unbind(q.name, pattern));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'list_topic_bindings', $load$
create or replace function pgmq.list_topic_bindings()
returns table (pattern text, queue_name text, bound_at timestamptz, compiled_regex text)
language sql stable as $$
    select * from pgmq.topic_bindings b order by b.bound_at desc, b.pattern, b.queue_name
$$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'list_topic_bindings', $load$
create or replace function pgmq.list_topic_bindings(queue_name text)
returns table (pattern text, queue_name text, bound_at timestamptz, compiled_regex text)
language sql stable as $$
    select b.pattern collate "default", $1, b.created_at, pgmq._regex(b.pattern, b.regex)
    from trunkline.binding b
    where b.queue_id = (select q.id from trunkline.queue q
                        where q.name = $1 collate "C" and trunkline._may(q, 'monitor'))
    order by 3 desc, 1
$$; $load$);

-- Returns the words of a routing key, or raises.
stale := trunkline._install_load(stale, 'pgmq', '_words', $load$
create or replace function pgmq._words(routing_key text) returns text[]
language sql immutable as $$
    select case when pgmq._validate_words('routing_key', routing_key, '._-')
                then string_to_array(routing_key, '.') end
$$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'test_routing', $load$
create or replace function pgmq.test_routing(routing_key text)
returns table (pattern text, queue_name text, compiled_regex text) language plpgsql stable as $$
declare
    words text[] := pgmq._words(routing_key);
begin
    return query
    select b.pattern collate "default",
           (select q.name collate "default" from trunkline.queue q where q.id = b.queue_id),
           pgmq._regex(b.pattern, b.regex) collate "default"
    from trunkline._routes(routing_key, words) b
    where exists (select from trunkline.queue q
                  where q.id = b.queue_id and trunkline._may(q, 'monitor'))
    order by 1, 2;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_topic', $load$
create or replace function pgmq.send_topic(
    routing_key text, msg jsonb, headers jsonb, delay integer
) returns integer language plpgsql as $$
declare
    words text[] := pgmq._words(routing_key);
    available_at timestamptz;
begin
    if msg is null then
        raise exception 'msg cannot be NULL';
    elsif delay < 0 then
        raise exception 'delay cannot be negative, got: %', delay;
    end if;
    available_at := pgmq._delay(delay);
    return (select count(pgmq._send(q, msg, headers, available_at))
            from trunkline._subscribers(routing_key, words) q);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_topic', $load$
create or replace function pgmq.send_topic(routing_key text, msg jsonb) returns integer
language plpgsql as $$ begin return pgmq.send_topic(routing_key, msg, null, 0); end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_topic', $load$
create or replace function pgmq.send_topic(routing_key text, msg jsonb, delay integer)
returns integer language plpgsql as $$ begin
    return pgmq.send_topic(routing_key, msg, null, delay);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', '_send_batch_topic', $load$
create or replace function pgmq._send_batch_topic(
    routing_key text, msgs jsonb[], headers jsonb[], available_at timestamptz
) returns table (queue_name text, msg_id bigint) language plpgsql as $$
declare
    words text[] := pgmq._words(routing_key);
begin
    perform pgmq._check_batch(msgs, headers);
    return query
    select q.name collate "default", unnest(pgmq._send_batch(q, msgs, headers, available_at))
    from trunkline._subscribers(routing_key, words) q;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch_topic', $load$
create or replace function pgmq.send_batch_topic(routing_key text, msgs jsonb[])
returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query select * from pgmq._send_batch_topic(routing_key, msgs, null, null);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch_topic', $load$
create or replace function pgmq.send_batch_topic(routing_key text, msgs jsonb[], headers jsonb[])
returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query select * from pgmq._send_batch_topic(routing_key, msgs, headers, null);
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch_topic', $load$
create or replace function pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay integer)
returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query select * from pgmq._send_batch_topic(routing_key, msgs, null, pgmq._delay(delay));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch_topic', $load$
create or replace function pgmq.send_batch_topic(routing_key text, msgs jsonb[], delay timestamptz)
returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query select * from pgmq._send_batch_topic(routing_key, msgs, null, pgmq._delay(delay));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch_topic', $load$
create or replace function pgmq.send_batch_topic(
    routing_key text, msgs jsonb[], headers jsonb[], delay integer
) returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query
    select * from pgmq._send_batch_topic(routing_key, msgs, headers, pgmq._delay(delay));
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', 'send_batch_topic', $load$
create or replace function pgmq.send_batch_topic(
    routing_key text, msgs jsonb[], headers jsonb[], delay timestamptz
) returns table (queue_name text, msg_id bigint) language plpgsql as $$ begin
    return query
    select * from pgmq._send_batch_topic(routing_key, msgs, headers, pgmq._delay(delay));
end $$; $load$);

-- pgmq.q_<queue> and pgmq.a_<queue>: views of the engine's tables, whose triggers turn writes into
-- the engine's operations.

stale := trunkline._install_load(stale, 'pgmq', '_create_views', $load$
create or replace function pgmq._create_views(q trunkline.queue, suffix text) returns void
language plpgsql as $$
begin
    execute format($sql$
        create view pgmq.%1$I with (security_barrier) as
        select m.id as msg_id, m.attempt as read_ct, m.sent_at as enqueued_at,
               trunkline._received_at(m.receipt) as last_read_at,
               coalesce(m.due, m.leased_until, m.sent_at) as vt,
               trunkline._body_jsonb(m.body, m.body_jsonb) as message, m.headers
        from trunkline.message m
        where m.queue_id = %3$s and m.track in (0, 1) and m.store = %4$s
          and trunkline._require_reader(%6$L, %5$L);
        alter view pgmq.%1$I alter read_ct set default 0;
        alter view pgmq.%1$I alter enqueued_at set default now();
        create trigger write instead of insert or update or delete on pgmq.%1$I
        for each row execute function pgmq._write_queue(%5$L);

        create view pgmq.%2$I with (security_barrier) as
        select a.id as msg_id, a.attempt as read_ct, a.sent_at as enqueued_at,
               trunkline._received_at(a.receipt) as last_read_at, a.archived_at,
               a.available_at as vt,
               trunkline._body_jsonb(a.body, a.body_jsonb) as message, a.headers
        from trunkline.archive a where a.queue_id = %3$s and trunkline._require_reader(%6$L, %5$L);
        alter view pgmq.%2$I alter read_ct set default 0;
        alter view pgmq.%2$I alter enqueued_at set default now();
        alter view pgmq.%2$I alter archived_at set default now();
        create trigger write instead of insert or update or delete on pgmq.%2$I
        for each row execute function pgmq._write_archive(%5$L);

        -- The views and their triggers check the queue's own rights.
        grant select, insert, update, delete on pgmq.%1$I, pgmq.%2$I to public
    $sql$, 'q_' || suffix, 'a_' || suffix, q.id, q.store, q.name, q.bell);
end $$; $load$);

-- However a queue is dropped, its views go with it.
stale := trunkline._install_load(stale, 'pgmq', '_drop_views', $load$
create or replace function pgmq._drop_views() returns trigger
language plpgsql as $$
begin
    execute format(
        'drop view if exists pgmq.%I, pgmq.%I', 'q_' || old.view_suffix, 'a_' || old.view_suffix);
    return null;
end $$; $load$);

create or replace trigger drop_views after delete on pgmq._registry
for each row execute function pgmq._drop_views();

-- Raises if a row, now locked, is not as the statement saw it. A table would try the statement's
-- WHERE and SET again on the newer row. A view cannot.
stale := trunkline._install_load(stale, 'pgmq', '_check_unchanged', $load$
create or replace function pgmq._check_unchanged(msg_id bigint, unchanged boolean) returns void
language plpgsql as $$
begin
    if not unchanged then
        raise serialization_failure using
            message = format('message %s was changed by another transaction', msg_id),
            hint = 'Try again, or choose the rows with FOR UPDATE SKIP LOCKED.';
    end if;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', '_write_queue', $load$
create or replace function pgmq._write_queue() returns trigger
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(
        tg_argv[0], case when tg_op = 'INSERT' then 'produce' else 'consume' end);
    places tid[];
    stored pgmq.message_record;
    at timestamptz;
begin
    if tg_op <> 'DELETE' then
        if new.msg_id is distinct from old.msg_id then
            raise generated_always
                using message = 'msg_id is given by the queue, and cannot be written';
        end if;
        perform pgmq._not_null('read_ct', new.read_ct),
                pgmq._not_null('enqueued_at', new.enqueued_at),
                pgmq._not_null('vt', new.vt);
    end if;
    if tg_op = 'INSERT' then
        new.msg_id := pgmq._send(q, new.message, new.headers, pgmq._delay(new.vt));
        if new.read_ct = 0 and new.enqueued_at = now() and new.last_read_at is null then
            return new;
        end if;
    end if;

    places := trunkline._lock(q, array[coalesce(old.msg_id, new.msg_id)], null);
    select * into stored from pgmq._records(q, places);
    if not found then
        return null;
    elsif tg_op <> 'INSERT' then
        -- A vt that has passed moves when the message's turn comes, as this statement may have
        -- caused.
        at := clock_timestamp();
        perform pgmq._check_unchanged(old.msg_id,
            (stored.read_ct, stored.enqueued_at, stored.last_read_at, greatest(stored.vt, at),
             stored.message, stored.headers) is not distinct from
            (old.read_ct, old.enqueued_at, old.last_read_at, greatest(old.vt, at), old.message,
             old.headers));
    end if;

    if tg_op = 'DELETE' then
        perform trunkline._remove(q, places, false);
        return old;
    elsif new is distinct from old then
        perform trunkline._rewrite(
            q, places[1], pgmq._delay(new.vt), new.read_ct, new.enqueued_at, new.last_read_at,
            new.headers, new.message,
            case when q.grouped
                then nullif(pgmq._group_key(new.headers), pgmq._group_key(stored.headers)) end);
    end if;
    return new;
end $$; $load$);

stale := trunkline._install_load(stale, 'pgmq', '_write_archive', $load$
create or replace function pgmq._write_archive() returns trigger
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(tg_argv[0], 'consume');
    a trunkline.archive;
begin
    if tg_op <> 'INSERT' then
        select * into a from trunkline.archive t
        where t.queue_id = q.id and t.id = old.msg_id for update;
        if not found then
            return null;
        end if;
        perform pgmq._check_unchanged(old.msg_id,
            (a.attempt, a.sent_at, trunkline._received_at(a.receipt), a.archived_at, a.available_at,
             trunkline._body_jsonb(a.body, a.body_jsonb), a.headers) is not distinct from
            (old.read_ct, old.enqueued_at, old.last_read_at, old.archived_at, old.vt, old.message,
             old.headers));
    end if;
    if tg_op = 'DELETE' then
        perform trunkline._delete_archived(q, array[old.msg_id]);
        return old;
    end if;

    if tg_op = 'INSERT' or new.vt is distinct from old.vt then
        a.available_at := pgmq._not_null('vt', new.vt);
    end if;
    if new.message is distinct from old.message then
        a.body := null;
        a.body_jsonb := new.message;
    end if;
    a.id := pgmq._not_null('msg_id', new.msg_id);
    a.attempt := pgmq._not_null('read_ct', new.read_ct);
    a.sent_at := pgmq._not_null('enqueued_at', new.enqueued_at);
    a.receipt := trunkline._microseconds(new.last_read_at);
    a.archived_at := pgmq._not_null('archived_at', new.archived_at);
    a.headers := new.headers;
    perform trunkline._put_archived(q, a, old.msg_id);
    return new;
end $$; $load$);
perform trunkline._install_set_aside(stale, 'pgmq', null);
perform trunkline._publish_functions('pgmq');
end if;
if true then
-- The classic three-function queue, as the engine's queue "mq". Its lease is the time after which
-- a message left processing is new again, and its archive holds the completed ones.

if not exists (select from pg_proc p join pg_namespace n on n.oid = p.pronamespace
               where n.nspname = 'mq' and p.proname = '_trunkline_queue') then
    if exists (select from pg_class c join pg_namespace n on n.oid = c.relnamespace
               where n.nspname = 'mq' and c.relname = 'queue') then
        raise exception using errcode = 'TL006', message =
            'This database already has an mq.queue of its own. Rename its schema, install, '
            'and pass its unfinished messages to mq.enqueue().';
    end if;
    create schema if not exists mq;
end if;

if not exists (select from trunkline.queue q where q.name = 'mq') then
    perform trunkline.create_queue(
        'mq', lease => '5 minutes', max_attempts => null, archive => true);
end if;
update trunkline.queue q set channel = 'queue_new_message'
where q.name = 'mq' and q.channel is null;

stale := trunkline._install_load(stale, 'mq', '_trunkline_queue', $load$
create or replace function mq._trunkline_queue() returns trunkline.queue
language plpgsql stable as $$ begin
    return trunkline._queue('mq', 'consume');
end $$; $load$);

-- Sends a message, with its text kept exactly, and returns its id.
stale := trunkline._install_load(stale, 'mq', 'enqueue', $load$
create or replace function mq.enqueue(new_message json) returns bigint
language plpgsql as $$ begin
    return trunkline.send('mq', new_message);
end $$; $load$);

-- Returns the oldest new messages, and marks them processing.
stale := trunkline._install_load(stale, 'mq', 'dequeue', $load$
create or replace function mq.dequeue(messages_cnt integer)
returns table (id bigint, message json, created_at timestamptz) language plpgsql as $$ begin
    return query select r.id, r.body, r.sent_at from trunkline.receive('mq', messages_cnt) r;
end $$; $load$);

-- Marks messages completed, or deletes them whatever their status.
stale := trunkline._install_load(stale, 'mq', 'mark_completed', $load$
create or replace function mq.mark_completed(message_ids bigint[], to_delete boolean default false)
returns void language plpgsql as $$
declare
    q trunkline.queue := mq._trunkline_queue();
    -- array_agg over a dequeue that found nothing gives null.
    ids bigint[] := coalesce(message_ids, '{}');
begin
    perform trunkline._remove_ids(q, ids, null, to_delete is not true);
    if to_delete then
        perform trunkline._delete_archived(q, ids);
    end if;
end $$; $load$);

create or replace view mq.queue with (security_barrier) as
select m.id, trunkline._body(m.body, m.body_jsonb) as message, m.sent_at as created_at,
       case when m.leased_until > statement_timestamp() then 'processing' else 'new' end as status
from trunkline.queue q
join trunkline.message m on m.queue_id = q.id and m.track in (0, 1) and m.store = q.store
where q.name = 'mq' and trunkline._require_reader(q.bell, 'mq')
union all
select a.id, trunkline._body(a.body, a.body_jsonb), a.sent_at, 'completed'
from trunkline.queue q join trunkline.archive a on a.queue_id = q.id
where q.name = 'mq' and trunkline._require_reader(q.bell, 'mq');
grant select on mq.queue to public;
perform trunkline._install_set_aside(stale, 'mq', null);
perform trunkline._publish_functions('mq');
end if;
if to_regclass('trunkline.home') is not null then
-- Runs the engine on Citus. docs/citus-design.md says how. This follows the engine's own installation,
-- which has just put every function back as it is written.

if not exists (select from pg_extension e where e.extname = 'citus') then
    raise exception using errcode = 'TL006', message =
        'This database does not have the citus extension. Create it on every node first.';
elsif not exists (select from pg_dist_node n where n.groupid = 0) or not citus_is_coordinator() then
    raise exception using errcode = 'TL006', message =
        'Trunkline is installed on the Citus coordinator, which must know its own address. '
        'Connect to it, and call citus_set_coordinator_host() first.';
end if;

declare
    script text;
    first boolean := to_regclass('trunkline.home') is null;
    noise text := current_setting('client_min_messages');
begin
perform set_config('client_min_messages', 'warning', true),
        set_config('citus.multi_shard_modify_mode', 'sequential', true);
-- A message on its way to the queue `queue_id`, from one that may be on another node.
if to_regtype('trunkline.passage') is null then
    create type trunkline.passage as (
        queue_id integer, priority smallint, key text, headers jsonb, body json
    );
end if;

-- The tables that Citus adds, and the distribution of the engine's.

if to_regclass('trunkline.home') is null then
    -- A copy of each queue's row, in the shard that holds its messages. `id` is that of the part.
    create table trunkline.home (like trunkline.queue including defaults, primary key (id));
    create index home_name on trunkline.home (name);

    -- A call that writes is an insert here, so that Citus treats it as a write: it waits for a
    -- shard that is moving, and joins two-phase commit. The call deletes its own row.
    create table trunkline.call (queue_id integer, ticket bigint, primary key (queue_id, ticket))
    with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000,
          vacuum_truncate = false);

    -- The parts of the queues that are spread. To its shard, each is a queue with that id. Any other
    -- queue is its own only part.
    create table trunkline.part (
        queue_id integer not null,
        position integer not null,  -- from 0: the remainder of its ids, divided by the parts
        id integer not null unique,
        primary key (queue_id, position)
    );

    -- The functions for a shard, the stamp that ends the name of their schema, and the one before.
    create table trunkline.shard_code (
        stamp text primary key, last_stamp text, script text not null
    );

    -- Always empty. See _before_commit.
    create table trunkline.two_phase (never boolean primary key);

    -- Before Citus copies what default privileges gave to the nodes.
    perform trunkline._close(t)
    from unnest('{trunkline.home,trunkline.call,trunkline.two_phase}'::text[]::regclass[]) t;
end if;

-- Returns the tables that are distributed. Those that refer to a queue's row stay beside it.
create or replace function trunkline._sharded() returns table (name text, column_name text)
language sql stable as $$
    select c.relname::text, a.attname::text from pg_class c join pg_attribute a on a.attrelid = c.oid
    where c.relnamespace = 'trunkline'::regnamespace and c.relkind in ('r', 'p')
      and not c.relispartition and c.relname <> 'part' and c.relname !~ '_\d+$'
      and a.attname = case when c.relname = 'home' then 'id' else 'queue_id' end
      and not exists (select from pg_constraint k where k.conrelid = c.oid and k.contype = 'f')
    order by c.relname <> 'home', c.relname
$$;

-- Distributes each table that is not yet, with the rows that it has. Locks those until commit.
create or replace function trunkline._distribute() returns void
language plpgsql as $$
declare
    t record;
    command text;
    crowded text;
begin
    perform trunkline._ensure_store(1);
    for t in
        select ('trunkline.' || s.name)::regclass as id, s.* from trunkline._sharded() s
        where not exists (select from pg_dist_partition p
                          where p.logicalrelid = ('trunkline.' || s.name)::regclass)
    loop
        execute format('lock table trunkline.queue, %s in access exclusive mode', t.id);
        if t.name = 'message' then
            delete from trunkline.message m where m.queue_id < 0;  -- the unlogged queues' witnesses
        end if;
        for command in
            -- Citus can move neither an unlogged shard under load, nor a shard's sequence.
            select format('alter table %s set logged', p.relid) from pg_partition_tree(t.id) p
            join pg_class c on c.oid = p.relid where c.relpersistence = 'u'
            union all
            select format('alter table %1$s alter %2$I drop identity,
                           alter %2$I set default trunkline._serial()', t.id, a.attname)
            from pg_attribute a where a.attrelid = t.id and a.attidentity <> ''
        loop
            execute command;
        end loop;
        if t.name = 'home' then
            -- Citus colocates new tables with any that have as many shards, and then refuses a
            -- transaction in which two roles, such as a caller and the owner, write to both.
            perform create_distributed_table(t.id, t.column_name, colocate_with => 'none',
                shard_count => current_setting('citus.shard_count')::integer + 1);
        else
            perform create_distributed_table(t.id, t.column_name, colocate_with => 'trunkline.home');
        end if;
        perform truncate_local_data_after_distributing_table(t.id);
    end loop;
    -- Only after a restore. A shard finds a part by its queue's name, and so can hold just one.
    select q.name into crowded from trunkline.part p join trunkline.queue q on q.id = p.queue_id
    group by q.name, trunkline._shard(p.id) having count(*) > 1;
    if found then
        raise exception using errcode = 'TL006', message = format(
            'Two parts of the spread queue %s would share a shard. Set citus.shard_count as it was '
            'where the dump was taken, or higher if shards had been split.', to_json(crowded));
    end if;
    perform citus_add_local_table_to_metadata('trunkline.two_phase') where not exists (
        select from pg_dist_partition p where p.logicalrelid = 'trunkline.two_phase'::regclass);
end $$;

-- There is no second engine. A shard runs the engine's own functions, with the names of tables and
-- functions changed to its own. On the coordinator, a function that serves one queue and needs only
-- that queue's shard is replaced by one that forwards the call.

-- Returns how a function's result travels: `rows` of a type, `one` value, the `items` of an array,
-- or `nothing`. For OUT parameters, `columns` is the definition of a type that it needs.
create or replace function trunkline._result_shape(
    p pg_proc, out shape text, out type text, out columns text
) language sql stable as $$
    select case when p.proretset then 'rows' when p.prorettype = 'void'::regtype then 'nothing'
                when p.prorettype = 'bigint[]'::regtype then 'items' else 'one' end,
           case when p.prorettype = 'record'::regtype
                then format('%s.%s_row%s', p.pronamespace::regnamespace, p.proname, p.pronargs)
                else format_type(p.prorettype, null) end,
           (select string_agg(format('%I %s', a.name, format_type(a.type, null)), ', ' order by a.n)
            from unnest(p.proargnames, p.proallargtypes, p.proargmodes)
                 with ordinality a (name, type, mode, n)
            where a.mode in ('o', 'b', 't') and p.prorettype = 'record'::regtype)
$$;

create or replace function trunkline._inputs(p pg_proc)
returns table (n bigint, name text, type regtype) language sql stable as $$
    select row_number() over (order by a.n), a.name, a.type::regtype
    from unnest(p.proargnames, coalesce(p.proallargtypes, p.proargtypes::oid[]), p.proargmodes)
         with ordinality a (name, type, mode, n)
    where coalesce(a.mode, 'i') in ('i', 'b')
$$;

-- Returns the definition of the shard's function `entry`, which calls `p` with arguments in text.
create or replace function trunkline._entry(p pg_proc, entry text, grouping_possible boolean)
returns text language sql stable as $$
    select coalesce('create type ' || r.type || ' as (' || r.columns || ');', '') || format($entry$
        create function trunkline_CODE.%I(part integer, place tid, context text[], given text[])
        returns text[] language plpgsql %s set datestyle = iso set intervalstyle = postgres as $body$
        declare
            since bigint := trunkline._enter(place, context);
            found_rows text[];
        begin
            %s;
            return trunkline._leave(part, place is not null, since, %L) || found_rows;
        end $body$;$entry$,
        entry,
        (select string_agg('set ' || c, ' ') from pg_proc s, unnest(s.proconfig) c
         where s.oid = 'trunkline.receive'::regproc),
        format(case when r.shape = 'nothing' then 'perform %s'
                    when r.shape = 'rows' then 'found_rows := array(select %s::text)'
                    when r.shape = 'items' then 'found_rows := %s'
                    else 'found_rows := array[%s::text]' end,
               format('%s.%I(%s)', p.pronamespace::regnamespace, p.proname, (
                   select string_agg(format(case
                       when i.type = 'trunkline.queue'::regtype then 'trunkline._here(given[%s]::%s)'
                       when i.type = 'anycompatible'::regtype then 'given[%s]::json'
                       else 'given[%s]::%s' end, i.n, i.type), ', ' order by i.n)
                   from trunkline._inputs(p) i))),
        grouping_possible)
    from trunkline._result_shape(p) r
$$;

-- Replaces a function with one that forwards its calls to `entry`.
create or replace function trunkline._make_forwarder(p pg_proc, entry text, writing boolean)
returns void language plpgsql as $$
declare
    result record := trunkline._result_shape(p);
    by_name boolean := p.proargtypes[0] = 'text'::regtype;
    call text;
begin
    select format('trunkline._forward(%s, %L, %L, %L, array[%s])',
                  case when by_name then 'found_queue' else '$1' end, writing, entry,
                  array_agg(i.name order by i.n),
                  string_agg(case when i.type = 'trunkline.queue'::regtype then 'null::text'
                                  when i.type = 'anycompatible'::regtype
                                      then format('trunkline._json(%I)::text', i.name)
                                  else format('%I::text', i.name) end, ', ' order by i.n))
    into call from trunkline._inputs(p) i;
    if result.columns is not null then
        execute format('drop type if exists %1$s; create type %1$s as (%2$s)',
                       result.type, result.columns);
    end if;
    execute format(
        'create or replace function %s.%I(%s) returns %s language plpgsql %s
         set datestyle = iso set intervalstyle = postgres as %L',
        p.pronamespace::regnamespace, p.proname, pg_get_function_arguments(p.oid),
        pg_get_function_result(p.oid), case when p.provolatile = 's' then 'stable' end,
        concat(
            case when by_name then format(
                'declare found_queue trunkline.queue := trunkline._find(%1$I);
                 begin if found_queue.id is null then found_queue := %2$s(%1$I, ''any''); end if; ',
                p.proargnames[1], case when p.pronamespace = 'trunkline'::regnamespace
                                       then 'trunkline._queue' else 'pgmq._trunkline_queue' end)
            else 'begin ' end,
            format(case
                when result.shape = 'nothing' then 'perform %s'
                when result.shape = 'rows' then 'return query select * from unnest(%s::%s[])'
                when result.shape = 'items' then 'return %s::%s'
                when p.proargmodes is null then 'return (%s)[1]::%s'
                when result.columns is null then '%3$s := (%1$s)[1]::%2$s'
                else 'select * into %3$s from unnest(%1$s::%2$s[])' end,
                call, result.type,
                (select string_agg(quote_ident(a.name), ', ')
                 from unnest(p.proargnames, p.proargmodes) a (name, mode) where a.mode in ('o', 'b'))),
            '; end'));
end $$;

-- Returns the start of a shard's script: its schemas, types, and views of the coordinator's tables.
create or replace function trunkline._shard_types() returns text
language sql stable as $$
    select format(
        'drop schema if exists trunkline_CODE, trunkline_CODE_pgmq cascade;
         create schema trunkline_CODE; create schema trunkline_CODE_pgmq;
         create sequence trunkline_CODE.letter_ids;
         create view trunkline.queue as select %s from trunkline.home h
         union all select %s from trunkline.home h where h.dead_letter_queue_id is not null;
         create view pgmq._registry as select 0 as queue_id, false as is_partitioned;',
        string_agg(case a.attname
            when 'ids' then $e$to_regclass('trunkline.ids_' || h.id || '_SHARD') as ids$e$
            when 'dead_letter_queue_id' then '-h.dead_letter_queue_id as dead_letter_queue_id'
            else format('h.%I', a.attname) end, ', ' order by a.attnum),
        string_agg(case a.attname
            when 'id' then '-h.dead_letter_queue_id'
            when 'ids' then $e$to_regclass('trunkline_CODE.letter_ids')$e$
            when 'name' then 'null::text collate "C"' when 'store' then '0::smallint'
            else format('h.%I', a.attname) end, ', ' order by a.attnum))
        || (select string_agg(format('create type %s as (%s);', c.reltype::regtype, (
                select string_agg(format('%I %s', f.attname, format_type(f.atttypid, f.atttypmod)),
                                  ', ' order by f.attnum)
                from pg_attribute f where f.attrelid = c.oid and not f.attisdropped)), ''
                order by c.reltype::regtype::text)
            from pg_class c where c.relkind = 'c' and c.relname !~ '_row\d+$'
              and c.relnamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq')))
    from pg_attribute a
    where a.attrelid = 'trunkline.queue'::regclass and a.attnum > 0 and not a.attisdropped
$$;

-- Changes the names in a script to a shard's.
create or replace function trunkline._rename(script text) returns text
language plpgsql stable as $$
declare
    change record;
    made text := (select string_agg(distinct m[1], '|') from regexp_matches(
        script, 'create (?:type|view) (?:trunkline|pgmq)\.(\w+)', 'g') m);
begin
    for change in
        values
        ('update trunkline\.queue\M', 'update trunkline.home'),
        ((select format('\m(trunkline\.(?:%s)\M(?!\()|constraint (?:%1$s)_pkey\M)',
                        string_agg(t.name, '|')) from trunkline._sharded() t), '\1_SHARD'),
        (format('\mtrunkline\.(\w+%s|(?:%s)\M)', trunkline._opens_call(), made),
         'trunkline_CODE.\1'),
        (format('\mpgmq\.(\w+%s|(?:%s)\M)', trunkline._opens_call(), made),
         'trunkline_CODE_pgmq.\1'),
        -- They take their caller's rights on trust, so they must not lend the owner's.
        ('\mSECURITY DEFINER\M', ''),
        ('pg_backend_pid\(\)', 'current_setting(''trunkline.pid'')::integer'),
        -- Transaction ids mean nothing after a move, as after a restart, even to a shard that
        -- comes back. A moved table has a new oid.
        ('pg_postmaster_start_time\(\)', '(pg_postmaster_start_time()
             + ''trunkline.home_SHARD''::regclass::oid::bigint * interval ''1 microsecond'')'),
        ('FIRST_PERIOD', (select to_char(min(p.opened_at) at time zone 'UTC',
                                         'YYYY-MM-DD HH24:MI:SS.US "UTC"')
                          from trunkline.archive_period p))
    loop
        script := regexp_replace(script, change.column1, change.column2, 'g');
    end loop;
    return script;
end $$;

-- Makes the forwarders, and returns the script that gives a shard its functions.
create or replace function trunkline._generate(stand_ins text) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    f record;
    copies text;
    entries text := '';
begin
    for f in
        with surveyed as materialized (
            select s.*, p, p.proname ~ '^_part_' or s.local and not s.central and (
                       p.proargtypes[0] = 'trunkline.queue'::regtype
                       or p.proname !~ '^_' and p.proargnames[1] in ('queue', 'queue_name')
                   ) is true as movable
            from trunkline._survey(stand_ins) s join pg_proc p on p.oid = s.id
        ), forwarded as materialized (
            select * from surveyed s
            where s.movable and (s.name !~ '\._(?!part_)' or s.name in (
                select unnest(c.calls) from surveyed c where not c.movable
                union all values ('trunkline._remove_ids'), ('trunkline._delete_archived')))
        )
        select w.p, w.writing, 'pgmq._group' = any(w.reach) as grouping_possible,
               replace(w.name, '.', ' ') || coalesce(' ' || nullif(row_number() over (
                   partition by w.name order by w.id::regprocedure::text), 1), '') as entry,
               -- A default may call a function, which must then come first.
               (select string_agg(pg_get_functiondef(s.id) || ';', ''
                                  order by (s.p).pronargdefaults > 0, s.id::regprocedure::text)
                from surveyed s
                where s.name in (select unnest(a.reach) from forwarded a)) as copies
        from forwarded w order by 4
    loop
        copies := f.copies;
        entries := entries || trunkline._entry(f.p, f.entry, f.grouping_possible);
        perform trunkline._make_forwarder(f.p, f.entry, f.writing);
    end loop;
    return trunkline._rename(trunkline._shard_types() || stand_ins || copies || entries);
end $$;

-- What a node needs beside a shard's tables: the shard's copy of the functions, and a sequence for
-- each of its queues. Both depend on the shard's tables, and so are dropped when it moves away. The
-- first call that misses them on the new node has them made there.

-- Returns a script that gives a part its sequence, starting above `reserved`, unless it has one.
create or replace function trunkline._sequence_script(
    q trunkline.queue, part integer, reserved bigint
) returns text language sql stable as $$
    select format('select trunkline._run_here(%L) where to_regclass(%L) is null', format(
        'create sequence %1$s increment %2$s start %3$s owned by trunkline.call_%4$s.queue_id;
         select setval(%1$L, %3$s - %2$s) where %3$s > %2$s',
        n.name, s.step, reserved + 1 + (s.remainder + s.step - (reserved + 1) % s.step) % s.step,
        trunkline._shard(part)), n.name)
    from format('trunkline.ids_%s_%s', part, trunkline._shard(part)) n (name),
         trunkline._parts(q) p, lateral (
        select greatest(cardinality(p), 1), coalesce(array_position(p, part) - 1, 0)
    ) s (step, remainder)
$$;

-- Returns a script that loads the functions of a part's shard, unless it has them. Rivals wait for
-- each other. It drops older ones, but for the last, which calls may still be using.
create or replace function trunkline._code_script(part integer) returns text
language plpgsql stable as $$
declare
    code text := format('trunkline_%s_%s', trunkline._shard(part), trunkline._stamp());
    script text := (select replace(c.script, 'trunkline_CODE', code) from trunkline.shard_code c);
    name text;
begin
    for name in select s.name from trunkline._sharded() s loop
        script := regexp_replace(
            script, format('\m(%s(_pkey)?)_SHARD', name),
            '\1_' || trunkline._shard(part, ('trunkline.' || name)::regclass), 'g');
    end loop;
    return format(
        'select pg_advisory_xact_lock(hashtextextended(''trunkline.shard'', 0));
         create sequence if not exists trunkline.node_serial cycle;
         select trunkline._run_here(%L) where to_regclass(%L) is null;
         select trunkline._run_here(''drop schema '' || n.nspname || '' cascade'')
         from pg_namespace n where n.nspname ~ %L;',
        replace(script, '_SHARD', '_' || trunkline._shard(part)), code || '.queue',
        (select format('^trunkline_%s_(?!%s)[0-9a-f]{12}(_pgmq)?$', trunkline._shard(part),
                       concat_ws('|', c.stamp, c.last_stamp)) from trunkline.shard_code c));
end $$;

-- Runs a script on the node that has a part, in the caller's transaction.
create or replace function trunkline._run_beside(part integer, script text) returns void
language sql as $$ select null from trunkline._travel(part, true, null, null, array[script]) $$;

-- Makes a part ready on the node that it has moved to. That commits by itself, so nobody waits for
-- the caller's transaction. No deadlock detector sees that connection, so its waits have a limit. An
-- old snapshot leads to the node that the shard has left, where it must not touch the remains.
create or replace function trunkline._adopt(q trunkline.queue, part integer, tries integer)
returns void language plpgsql as $$
declare
    shard bigint := trunkline._shard(part);
    home text := 'trunkline.home_' || trunkline._shard(part, 'trunkline.home');
    node record;
    outcome record;
begin
    if tries > 3 then
        raise serialization_failure using message = format(
            'queue %s was created, dropped or moved during this transaction', to_json(q.name));
    end if;
    select n.nodename, n.nodeport into node
    from pg_dist_placement p join pg_dist_node n on n.groupid = p.groupid
    where p.shardid = shard and n.noderole = 'primary';
    -- The reserve is read second, so that it covers whatever was drawn before the shard came here.
    select * into outcome from master_run_on_worker(
        array[node.nodename], array[node.nodeport], array[format(
            'select count(trunkline._run_here(%L)) where to_regclass(%L) is not null',
            format('set local lock_timeout = ''30s''; lock table %s in access share mode;', home)
            || trunkline._code_script(part) || format(
                'select trunkline._run_here(%L) from %s h where h.id = %s',
                trunkline._sequence_script(q, part, coalesce(pg_sequence_last_value(q.ids), 0)),
                home, part),
            home)], false);
    if not outcome.success then
        raise connection_failure using message = format(
            'could not set up queue %s on node %s:%s: %s', to_json(q.name), node.nodename,
            node.nodeport, outcome.result);
    end if;
end $$;

-- Writes a queue's row to one of its parts.
create or replace function trunkline._copy_home(q trunkline.queue, part integer) returns void
language plpgsql set datestyle = iso set intervalstyle = iso_8601 as $$
begin
    q.id := part;
    q.ids := null;
    q.bell := null;
    perform trunkline._run_beside(part, format(
        'delete from %1$s where id = %2$s; insert into %1$s select (%3$L::%1$s).*',
        'trunkline.home_' || trunkline._shard(part, 'trunkline.home'), part, q));
end $$;

-- Waits for open transactions that have written to a queue, and holds off others until commit. The
-- queue's own sequence becomes the reserve of its ids, which grows in long steps.
create or replace function trunkline._stop_writers(q trunkline.queue) returns void
language plpgsql as $$
begin
    execute format('alter sequence %s increment 1024', q.ids);
end $$;

-- Gives a part its row and its sequence.
create or replace function trunkline._open_home(q trunkline.queue, part integer) returns void
language plpgsql as $$
begin
    perform trunkline._stop_writers(q);
    perform trunkline._copy_home(q, part);
    perform trunkline._run_beside(
        part, trunkline._sequence_script(q, part, coalesce(pg_sequence_last_value(q.ids), 0)));
end $$;

-- Removes a part with all that it holds. Waits for open transactions that have written to the queue.
create or replace function trunkline._close_home(q trunkline.queue, part integer) returns void
language plpgsql as $$
begin
    perform trunkline._stop_writers(q);
    perform trunkline._run_beside(part, string_agg(format(
        'delete from trunkline.%s_%s where %s = %s;',
        s.name, trunkline._shard(part, ('trunkline.' || s.name)::regclass), s.column_name, part), '')
        || format('drop sequence if exists trunkline.ids_%s_%s', part, trunkline._shard(part)))
    from trunkline._sharded() s where s.name <> 'call';
end $$;

-- Keeps the shards' copies of a queue's row the same as the coordinator's.
create or replace function trunkline._follow_queue() returns trigger
language plpgsql as $$
declare
    parts integer[] := trunkline._parts(old);
    part integer;
begin
    if parts <> '{}' and num_nonnulls(new.max_leased, new.rate_limit) > 0 then
        perform trunkline._refuse_spread(new, 'max_leased or rate_limit');
    end if;
    foreach part in array coalesce(nullif(parts, '{}'), array[old.id]) loop
        if tg_op = 'DELETE' then
            perform trunkline._close_home(old, part);
            delete from trunkline.part p where p.id = part;
        elsif old.ids is null then
            perform trunkline._open_home(new, part);
        else
            perform trunkline._copy_home(new, part);
        end if;
    end loop;
    return null;
end $$;

create or replace trigger follow_queue after update or delete on trunkline.queue
for each row execute function trunkline._follow_queue();

-- Makes these the shards' functions, and gives a home to each queue that has none. A shard loads them
-- at its next call, or `now` if this transaction has changed its tables.
create or replace function trunkline._publish_code(new_script text, now boolean) returns void
language plpgsql as $$
declare
    new_stamp text := left(md5(new_script), 12);
    homes integer[] := array(select h.id from trunkline.home h);
begin
    with last as (delete from trunkline.shard_code c where c.stamp <> new_stamp returning c.stamp)
    insert into trunkline.shard_code select new_stamp, max(l.stamp), new_script from last l
    on conflict do nothing;
    execute format('create or replace function trunkline._stamp() returns text
                    language sql stable as %L', format('select %L', new_stamp));
    perform trunkline._run_beside(s.part, trunkline._code_script(s.part))
    from (select min(n) from generate_series(1, 10000) n where now group by trunkline._shard(n)
         ) s (part);
    perform trunkline._open_home(q, q.id) from trunkline.queue q
    where q.id <> all(homes) and trunkline._parts(q) = '{}';
end $$;

-- A function named _part_* always runs on the shard, so what it calls is the engine's own. These are
-- for the coordinator's stand-ins, whose originals serve several queues at once.

-- Returns how soon, if within this time, the queue may have a message. It travels as a read, since
-- all that it may write is a floor.
create or replace function trunkline._part_wait(q trunkline.queue, within interval)
returns setof interval language sql as $$
    select w.ready_in from trunkline.prepare_wait(array[q.name], greatest(within, '0')) w
$$;

create or replace function trunkline._part_clock(q trunkline.queue) returns setof timestamptz
language sql as $$ select clock_timestamp() $$;

create or replace function trunkline._part_has_report(q trunkline.queue) returns setof boolean
language sql as $$
    select true from trunkline.dead_letter d
    where d.queue_id = q.id and d.report_from <= statement_timestamp()
    order by d.report_from, d.id limit 1
$$;

create or replace function trunkline._part_report(q trunkline.queue, lease interval)
returns table (
    queue text, id bigint, body json, errors jsonb, reason text, attempt integer, headers jsonb,
    key text, priority smallint, sent_at timestamptz, died_at timestamptz
) language sql as $$ select * from trunkline.claim_dead_letter(array[q.name], lease) $$;

create or replace function trunkline._part_has_spent(q trunkline.queue) returns setof boolean
language sql as $$
    select true from trunkline.archive a
    where a.queue_id = q.id and a.archived_at > '-infinity'
      and a.archived_at < statement_timestamp() - q.retention
    order by a.archived_at limit 1
$$;

-- Passes over at least `count` ids, and returns the one that comes next.
create or replace function trunkline._part_skip(q trunkline.queue, count integer)
returns setof bigint language sql as $$
    select setval(q.ids, nextval(q.ids) + (count - 1) / s.seqincrement * s.seqincrement)
        + s.seqincrement
    from pg_sequence s where s.seqrelid = q.ids
$$;

-- Does up to `batch` of a task of upkeep, and returns how much. All but trimming serve the whole
-- shard.
create or replace function trunkline._part_upkeep(
    q trunkline.queue, task text, batch integer, cutoff timestamptz
) returns bigint language plpgsql as $$
declare
    trimmed bigint;
begin
    case task
    when 'expire' then return trunkline._expire_messages(batch);
    when 'dedupes' then
        -- The age of a transaction id is this node's own.
        return trunkline._forget_dedupes(batch, cutoff, greatest(
            -1, (select max(age(p.transaction)) from pg_prepared_xacts p
                 where p.database = current_database()),
            (select max(greatest(age(a.backend_xmin), age(a.backend_xid)))
             from pg_stat_get_activity(null) a where a.pid <> pg_backend_pid()
               and a.datid = (select d.oid from pg_database d where d.datname = current_database()))));
    when 'turns' then return trunkline._forget_turns(batch, cutoff);
    when 'trim' then
        cutoff := clock_timestamp() - q.retention;
        delete from trunkline.archive t using (
            select a.id, a.period from trunkline.archive a
            where a.queue_id = q.id and a.archived_at > '-infinity' and a.archived_at < cutoff
            order by a.archived_at limit batch for update skip locked) o
        where (t.queue_id, t.id, t.period) = (q.id, o.id, o.period);
        get diagnostics trimmed = row_count;
        return trimmed;
    end case;
end $$;

-- Returns the rows behind a facade's views.
create or replace function trunkline._part_messages(q trunkline.queue)
returns setof trunkline.message language sql stable as $$
    select * from trunkline.message m
    where m.queue_id = q.id and m.track in (0, 1) and m.store = q.store
$$;

create or replace function trunkline._part_archive(q trunkline.queue)
returns setof trunkline.archive language sql stable as $$
    select * from trunkline.archive a where a.queue_id = q.id
$$;

if to_regproc('pgmq._trunkline_queue') is not null then
    create or replace function pgmq._part_metrics(q trunkline.queue) returns pgmq.metrics_result
    language sql as $$ select pgmq.metrics(q.name) $$;
end if;

-- Taking a call from the coordinator to the shard of its queue, in the caller's transaction.
-- Arguments and results travel as text.

-- Citus commits a transaction that wrote on one node in one phase, even if it also wrote to plain
-- tables here, and a crash could then keep one write without the other. A write to a Citus table on
-- the coordinator, even of nothing, makes it use two. In one phase, Citus would also hide the SQLSTATE
-- of a failure to serialize.
--
-- Citus also overlooks a write to a second node if it comes over a connection that a read has opened.
-- So the shards that were written to are counted here, by the lock that it holds on each: of class 8
-- for colocated shards, and 4 for others.
create or replace function trunkline._before_commit() returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if pg_current_xact_id_if_assigned() is not null
       or current_setting('transaction_isolation') = 'serializable'
       or (select count(*) > 1 from pg_locks l
           where l.pid = pg_backend_pid() and l.locktype = 'advisory' and l.objsubid in (4, 8)) then
        delete from trunkline.two_phase;
    end if;
    return true;
end $$;

-- Has _before_commit called when this transaction commits, which is when PostgreSQL runs the query
-- of a held cursor. A deferred trigger would itself be a write here, and so cost every call both
-- phases.
create or replace function trunkline._watch_commit() returns void
language plpgsql as $$
begin
    if exists (select from pg_cursor() c where c.name = 'trunkline_commit') then
        -- Only an earlier transaction's is closed, since no savepoint would bring it back.
        if current_setting('trunkline.watching', true) = 'on' then
            return;
        end if;
        execute 'close trunkline_commit';
    end if;
    perform set_config('trunkline.watching', 'on', true);
    execute 'declare trunkline_commit no scroll cursor with hold for
             select trunkline._before_commit()';
end $$;

-- Returns the id of a table's shard for a part. The shards of all tables for one part move together,
-- and are known by that of trunkline.call.
create or replace function trunkline._shard(part integer, whole regclass default 'trunkline.call')
returns bigint language sql stable as $$ select get_shard_id_for_distribution_column(whole, part) $$;

-- Returns the ids of a queue's parts if it is spread, or else an empty array.
create or replace function trunkline._parts(q trunkline.queue) returns integer[]
language plpgsql stable as $$
begin
    return array(select p.id from trunkline.part p where p.queue_id = q.id order by p.position);
end $$;

-- Returns the queue that a part belongs to, or nulls.
create or replace function trunkline._whole(part integer) returns trunkline.queue
language plpgsql stable as $$
begin
    return (select t from trunkline.queue t where t.id = coalesce(
        (select p.queue_id from trunkline.part p where p.id = part), part));
end $$;

-- Runs one of a shard's functions, and returns what _dispatch does. In its binary protocol, Citus
-- would read the node's text as if it were in the client's encoding.
create or replace function trunkline._travel(
    part integer, writing boolean, entry text, context text[], arguments text[]
) returns text[] language plpgsql set citus.enable_binary_protocol = off as $$
declare
    shard bigint := trunkline._shard(part);
    code text := 'trunkline_' || shard || '_' || trunkline._stamp();
    drawn bigint := random() * 9e15;
    result text[];
begin
    if writing then
        perform trunkline._watch_commit();
        insert into trunkline.call as c values (part, drawn)
        returning trunkline._on_shard(
            c.queue_id, c.ctid, c.tableoid, shard, code, entry, context, arguments)
        into result;
    else
        select trunkline._dispatch(h.id, null, shard, code, entry, context, arguments) into result
        from trunkline.home h where h.id = part;
    end if;
    return result;
end $$;

-- Runs a function on one part of a queue and returns its rows. Then does what only the coordinator
-- can: reserves the ids that were drawn, notifies, and delivers dead letters to other queues. A null
-- first argument stands for the queue's row.
create or replace function trunkline._route(
    q trunkline.queue, part integer, writing boolean, entry text, arguments text[]
) returns text[] language plpgsql as $$
declare
    -- This also takes the lock that makes drop_queue wait.
    reserved bigint := case when writing then coalesce(pg_sequence_last_value(q.ids), 0) end;
    context text[] := array[
        trunkline._caller()::text,
        case when trunkline._is_owner() then 'produce consume monitor any manage' else concat(
            case when trunkline._may(q, 'produce') then 'any produce ' end,
            case when trunkline._may(q, 'consume') then 'any consume ' end,
            case when trunkline._may(q, 'monitor') then 'any monitor' end) end,
        pg_backend_pid()::text, current_setting('timezone'), current_setting('lock_timeout')];
    there trunkline.queue := q;
    result text[];
    effect integer;
begin
    if arguments[1] is null then
        there.id := part;
        there.ids := null;
        there.bell := null;
        arguments[1] := there;
    end if;
    for tries in 1..4 loop
        result := trunkline._travel(part, writing, entry, context, arguments);
        exit when result is not null;
        perform trunkline._adopt(q, part, tries);
    end loop;

    -- Every id that was ever returned is below the reserve, from which a moved shard goes on.
    while reserved < result[1]::bigint + 512 loop
        reserved := nextval(q.ids);
    end loop;
    foreach effect in array result[2]::integer[] loop
        there := case when abs(effect) = part then q else trunkline._whole(abs(effect)) end;
        perform case when effect > 0 then trunkline._announce(there) else trunkline._wake(there) end;
    end loop;
    if result[3] is not null then
        perform trunkline._deliver_letters(result[3]::trunkline.passage[]);
    end if;
    if result[4]::boolean and not q.grouped then
        update trunkline.queue t set grouped = true where t.id = q.id;
    end if;
    return result[5:];
end $$;

-- Runs a function where its queue is, and returns its rows.
create or replace function trunkline._forward(
    q trunkline.queue, writing boolean, entry text, names text[], arguments text[]
) returns text[] language plpgsql as $$
declare
    parts integer[] := trunkline._parts(q);
begin
    return case when parts = '{}' then trunkline._route(q, q.id, writing, entry, arguments)
                else trunkline._scatter(q, parts, writing, entry, names, arguments) end;
end $$;

-- Returns the row of a queue, or nulls. The shard checks the caller's rights.
create or replace function trunkline._find(queue_name text) returns trunkline.queue
language plpgsql stable as $$
begin
    return (select t from trunkline.queue t where t.name = queue_name collate "C");
end $$;

-- Sends each dead letter to the queue that receives it. Fails if that has just been dropped.
create or replace function trunkline._deliver_letters(letters trunkline.passage[]) returns void
language plpgsql as $$
declare
    bound record;
begin
    for bound in
        select trunkline._whole(l.queue_id) as target, array_agg(l) as letters
        from unnest(letters) l group by l.queue_id
    loop
        if bound.target is null then
            raise serialization_failure using message = 'the dead-letter queue was dropped';
        end if;
        perform trunkline._send_passages(bound.target, bound.letters);
    end loop;
end $$;

-- Sends messages that came from another queue, in order.
create or replace function trunkline._send_passages(
    q trunkline.queue, passages trunkline.passage[]
) returns void language sql as $$
    select count(trunkline._send_batch(
        q, r.bodies, null, r.headers, '0', null, r.keys, null, r.priority, null))
    from (select array_agg(p.body order by p.n) as bodies,
                 array_agg(p.headers order by p.n) as headers,
                 case when p.keyed then array_agg(p.key order by p.n) end as keys, p.priority
          from (select u.*, u.key is not null as keyed, u.n - row_number() over (
                           partition by u.priority, u.key is null order by u.n) as run
                from unnest(passages) with ordinality u (queue_id, priority, key, headers, body, n)
               ) p
          group by p.priority, p.keyed, p.run order by min(p.n) offset 0) r
$$;

-- A spread queue has parts on several shards. Each is a whole queue to its shard, with every n-th
-- id. So a key's hash says where its messages are, and an id says where its message is.

-- Raises TL002. Returns boolean so that it can stand in a condition.
create or replace function trunkline._refuse_spread(q trunkline.queue, feature text) returns boolean
language plpgsql as $$
begin
    raise exception using errcode = 'TL002', message = format(
        'queue %s is spread over several shards, and so cannot have %s', to_json(q.name), feature);
end $$;

-- Spreads a new queue over that many shards, on as many nodes as it can. Returns false if it already
-- was. Waits for open transactions that have written to the queue.
create or replace function trunkline.spread_queue(queue text, shards integer) returns boolean
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue);
    chosen bigint[];
    part integer;
begin
    select * into q from trunkline.queue t where t.id = q.id for update;
    select array_agg(s.shardid order by s.rank, s.groupid) into chosen from (
        select p.shardid, p.groupid,
               row_number() over (partition by p.groupid order by random()) as rank
        from pg_dist_shard d join pg_dist_placement p using (shardid)
        where d.logicalrelid = 'trunkline.call'::regclass) s;
    if shards is null or shards not between 2 and cardinality(chosen) then
        perform trunkline._refuse('shards', 'from 2 to ' || cardinality(chosen), shards::text);
    elsif cardinality(trunkline._parts(q)) = shards then
        return false;
    elsif num_nonnulls(q.max_leased, q.rate_limit) > 0 then
        perform trunkline._refuse('queue', 'one without max_leased or rate_limit', queue);
    end if;
    perform trunkline._stop_writers(q);
    if trunkline._parts(q) <> '{}' or pg_sequence_last_value(q.ids) is not null then
        perform trunkline._refuse(
            'queue', 'a new one, which is not spread and has had no message', to_json(queue)::text);
    end if;

    perform trunkline._close_home(q, q.id);
    for n in 1..shards loop
        loop
            part := nextval(pg_get_serial_sequence('trunkline.queue', 'id'));
            exit when trunkline._shard(part) = chosen[n];
        end loop;
        insert into trunkline.part values (q.id, n - 1, part);
    end loop;
    perform trunkline._open_home(q, p) from unnest(trunkline._parts(q)) p;
    return true;
end $$;

-- Returns the position of the part for a message: by its key or dedupe key, or else `otherwise`.
create or replace function trunkline._position_for(
    q trunkline.queue, parts integer, key text, dedupe text, otherwise integer
) returns integer language sql as $$
    select case when key <> dedupe collate "C" then trunkline._refuse_spread(
                    q, 'a message with a key and a different dedupe key')::integer
                else coalesce((hashtext(coalesce(key, dedupe) collate "C") & 2147483647) % parts,
                              otherwise) end
$$;

-- Returns a call's arguments for the messages at these places in its arrays.
create or replace function trunkline._slice(names text[], arguments text[], places bigint[])
returns text[] language sql immutable as $$
    select array_agg(case
        when a.value is not null and a.name in (
            'bodies', 'headers_each', 'keys', 'dedupes', 'ids', 'receipts', 'outcomes', 'delays',
            'errors')
        then array(select u.item from unnest(a.value::text[]) with ordinality u (item, n)
                   where u.n in (select unnest(places)) order by u.n)::text
        else a.value end order by a.n)
    from unnest(names, arguments) with ordinality a (name, value, n)
$$;

-- Sends each message of a batch to its part, and returns their ids in input order.
create or replace function trunkline._scatter_bodies(
    q trunkline.queue, parts integer[], entry text, names text[], arguments text[], anywhere integer
) returns text[] language plpgsql as $$
declare
    key text := arguments[array_position(names, 'key')];
    keys text[] := arguments[array_position(names, 'keys')];
    dedupes text[] := arguments[array_position(names, 'dedupes')];
    bodies json[];
begin
    if keys is null and dedupes is null or arguments[array_position(names, 'bodies')] = '{}' then
        return trunkline._route(
            q, parts[1 + trunkline._position_for(q, cardinality(parts), key, null, anywhere)], true,
            entry, arguments);
    end if;
    perform trunkline._queue(q.name, 'produce') where names[1] = 'queue';
    bodies := arguments[array_position(names, 'bodies')];
    keys := trunkline._batch_keys(bodies, key, keys);
    perform trunkline._check_batch(
        bodies, null, arguments[array_position(names, 'headers_each')]::jsonb[], keys, dedupes);
    return array(
        select r.id
        from (select trunkline._position_for(q, cardinality(parts), u.key, u.dedupe, anywhere) as at,
                     array_agg(u.n order by u.n) as places
              from unnest(keys, dedupes) with ordinality u (key, dedupe, n) group by 1 order by 1) g,
             unnest(g.places, trunkline._route(
                 q, parts[1 + g.at], true, entry, trunkline._slice(names, arguments, g.places))
             ) r (place, id)
        order by r.place);
end $$;

-- Returns, for each part that some of a call's `ids` belong to, the arguments for those.
create or replace function trunkline._split_ids(parts integer[], names text[], arguments text[])
returns table (part integer, share text[]) language plpgsql as $$
declare
    ids bigint[] := arguments[array_position(names, 'ids')];
    messages integer := trunkline._length('ids', ids);
begin
    perform trunkline._check_parallel(a.name, a.value::text[], messages)
    from unnest(names, arguments) a (name, value)
    where a.name in ('receipts', 'outcomes', 'delays', 'errors');
    return query
    select parts[1 + g.at], case when cardinality(g.places) = messages then arguments
                                 else trunkline._slice(names, arguments, g.places) end
    from (select abs(u.id % cardinality(parts)) as at, array_agg(u.n) as places
          from unnest(ids) with ordinality u (id, n) group by 1) g
    order by g.at;
    if not found then
        return query select parts[1 + floor(random() * cardinality(parts))::integer], arguments;
    end if;
end $$;

-- Asks the parts in turn, from the one at `start`, and returns the rows of the first that has any.
create or replace function trunkline._ask_in_turn(
    q trunkline.queue, parts integer[], start integer, entry text, arguments text[]
) returns text[] language plpgsql as $$
declare
    part integer;
    result text[] := '{}';
begin
    foreach part in array parts[start + 1:] || parts[:start] loop
        result := trunkline._route(q, part, true, entry, arguments);
        exit when result <> '{}';
    end loop;
    return result;
end $$;

-- Settles on the parts that have the ids, and receives. Three times in four it starts with the part
-- that it settled on, which saves a trip and a second phase. Always doing so would starve the rest.
create or replace function trunkline._scatter_exchange(
    q trunkline.queue, parts integer[], entry text, names text[], arguments text[], anywhere integer
) returns text[] language plpgsql as $$
declare
    wanted integer := array_position(names, 'max_messages');
    staying boolean := random() < 0.75;
    piece record;
    result text[] := '{}';
begin
    for piece in
        select s.*, lead(s.part) over () is null and staying as receiving
        from trunkline._split_ids(parts, names, arguments) s
    loop
        piece.share[wanted] := case when piece.receiving then arguments[wanted] else '0' end;
        result := result || trunkline._route(q, piece.part, true, entry, piece.share);
    end loop;
    if staying and (arguments[wanted] = '0'
                    or (result[cardinality(result)]::trunkline.delivery).receipt is not null) then
        return result;
    end if;
    return result || trunkline._ask_in_turn(
        q, parts, anywhere, entry, trunkline._slice(names, arguments, '{}'));
end $$;

-- Makes one result of the parts' results.
create or replace function trunkline._gather(name text, results text[], page integer)
returns text[] language plpgsql as $$
begin
    case
    when name in ('peek', 'dead_letters', 'archived') then
        return array(select r from unnest(results) r
                     order by substring(left(r, 22) from '\d+')::bigint limit page);
    when name in ('purge', 'redrive', 'redrive_cause', 'purge_dead_letters', '_part_upkeep') then
        return array(select sum(r::bigint)::text from unnest(results) r);
    when name in ('_next_id', '_sent') then
        -- What was sent is counted by these, so each part's last id stands for its share of them.
        return array(
            select (sum(ceil((r::bigint - n.ahead)::numeric / cardinality(results))) + n.ahead)::text
            from unnest(results) r, (values ((name = '_next_id')::integer)) n (ahead) group by n.ahead);
    when name = '_count_queue' then
        return array(
            select (sum(c.ready), sum(c.delayed), sum(c.leased), sum(c.blocked), sum(c.dead),
                    max(c.oldest_age), bool_or(c.estimated), max(c.received_at))::text
            from unnest(results::trunkline._count_queue_row2[]) c);
    when name = 'dead_letter_causes' then
        return array(
            with causes as (select * from unnest(results::trunkline.dead_letter_causes_row1[]))
            select (c.cause, sum(c.letters), (select bool_or(a.partial) from causes a),
                    min(c.first_died_at), max(c.last_died_at),
                    array(select unnest(a.examples) from causes a where a.cause = c.cause
                          order by 1 desc limit 5))::text
            from causes c group by c.cause order by sum(c.letters) desc, c.cause collate "C");
    else
        return results;
    end case;
end $$;

-- Runs a function on the parts of a spread queue that it concerns, and returns its rows. Refuses one
-- that it has no rule for.
create or replace function trunkline._scatter(
    q trunkline.queue, parts integer[], writing boolean, entry text, names text[], arguments text[]
) returns text[] language plpgsql as $$
declare
    name text := replace(entry, 'trunkline ', '');
    anywhere integer := floor(random() * cardinality(parts));
    results text[];
begin
    case
    when name = 'send' then
        return trunkline._route(q, parts[1 + trunkline._position_for(
            q, cardinality(parts), arguments[array_position(names, 'key')],
            arguments[array_position(names, 'dedupe')], anywhere)], writing, entry, arguments);
    when name in ('send_batch', '_send_batch') then
        return trunkline._scatter_bodies(q, parts, entry, names, arguments, anywhere);
    when name in ('receive', 'pop', '_part_report') then
        return trunkline._ask_in_turn(q, parts, anywhere, entry, arguments);
    when name = 'exchange' then
        return trunkline._scatter_exchange(q, parts, entry, names, arguments, anywhere);
    when names[2] in ('id', 'wanted') and name ~ '^([a-z_]+)$' and name <> '_claim' then
        return trunkline._route(
            q, parts[1 + coalesce(abs(arguments[2]::bigint % cardinality(parts)), 0)], writing,
            entry, arguments);
    when names[2] = 'ids' and name !~ '^(pgmq |_lock)'
         and arguments[2] is distinct from trunkline._unset_ids()::text then
        results := array(
            select unnest(trunkline._route(q, s.part, writing, entry, s.share))
            from trunkline._split_ids(parts, names, arguments) s);
    when name ~ '^_part_' or names in ('{q}', '{queue}') and name !~ '^pgmq ' or name in (
        'peek', 'dead_letters', 'archived', 'redrive', 'redrive_cause', 'purge_dead_letters',
        '_count_queue'
    ) then
        results := array(select unnest(trunkline._route(q, p, writing, entry, arguments))
                         from unnest(parts) p);
    else
        perform trunkline._refuse_spread(
            q, case when name ~ '^_sqs_send' then 'SQS''s FIFO rules'
                    when name ~ '^_claim' then 'an SQS move task' else 'PGMQ''s calls' end);
    end case;
    return trunkline._gather(name, results, arguments[array_position(names, 'max_messages')]::integer);
end $$;

-- Working out from the catalog which of the engine's functions run on a shard.

-- Returns a pattern for what follows a function's name in a call, but not in an error's advice.
create or replace function trunkline._opens_call() returns text
language sql immutable as $$ select '\((?!\)[.''])' $$;

-- Returns every function that is the engine's or a facade's. `reach` is the names of all that it
-- may call, and its own, up to those that a shard has stand-ins for. A function is `local` if it
-- touches a shard's tables or ids, `central` if it touches the coordinator's, and `writing` if it may
-- write or lock. Each is so if anything in its reach is.
create or replace function trunkline._survey(stand_ins text)
returns table (
    id oid, name text, calls text[], reach text[], local boolean, central boolean, writing boolean
) language sql stable set enable_seqscan = on set jit = off as $$
    with recursive sources as materialized (
        select p.oid, (n.nspname || '.' || p.proname) collate "C" as name,
               regexp_replace(p.prosrc || ' ' || pg_get_function_arguments(p.oid), '--[^\n'']*\n', ' ',
                              'g') as source
        from pg_proc p join pg_namespace n on n.oid = p.pronamespace
        where n.nspname in ('trunkline', 'pgmq') and p.proname !~ '^_(install|old\d+)_'
          and (p.proname ~ '^_part_' or p.oid::regprocedure::text in (
              select f.signature from trunkline.installed_function f))
          and strpos(stand_ins, format('function %s.%s(', n.nspname, p.proname)) = 0
    ), facts (id, name, calls, local, central, writing) as materialized (
        select s.oid, s.name,
               array(select distinct m[1]
                     from regexp_matches(s.source, '(\w+\.\w+)' || trunkline._opens_call(), 'g') m),
               s.source ~ (select format('\mtrunkline\.(%s)\M(?!\()|\mq\.ids\M', string_agg(t.name, '|'))
                           from trunkline._sharded() t),
               s.source ~ (
                   select format('\m(%s)\M(?!\()', string_agg(c.oid::regclass::text, '|'))
                   from pg_class c
                   where c.relnamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq'))
                     and c.relkind in ('r', 'p', 'v') and c.relname <> 'queue'
                     and c.relname not in (select t.name from trunkline._sharded() t)
                     and c.relname !~ '^[qa]_|_\d+$')
               or s.source ~ '\mcreate view\M'
               -- These want only the rows of the shard's own queues, of which it has copies.
               or s.source ~ '(\m(from|join|into|update)|,)\s+trunkline\.queue\M' and s.name not in (
                   'trunkline._queue', 'trunkline._bury', 'trunkline._take_handovers',
                   'pgmq._trunkline_queue', 'pgmq._group'),
               s.source ~ '\m(insert|update|delete|nextval|setval|pg_(try_)?advisory\w*)\M'
        from sources s
    ), reached (id, name) as (
        select f.id, f.name from facts f
        union
        select r.id, unnest(f.calls) from reached r join facts f on f.name = r.name
    )
    select f.id, f.name, f.calls, array_agg(distinct g.name), bool_or(g.local), bool_or(g.central),
           bool_or(g.writing) and f.name <> 'trunkline._part_wait'
    from facts f join reached r on r.id = f.id join facts g on g.name = r.name
    group by f.id, f.name, f.calls
$$;

-- The facades' views. Citus would read a distributed table behind a view as whoever reads the view,
-- and check rights on a node that does not have them. So they read through these functions.

create or replace function trunkline._readable(wanted integer) returns trunkline.queue
language sql stable as $$
    select q from trunkline.queue q where q.id = wanted and trunkline._require(q, 'consume')
$$;

create or replace function trunkline._message_of(wanted integer)
returns table (
    id bigint, queue_id integer, store smallint, track smallint, attempt integer, receipt bigint,
    sent_at timestamptz, due timestamptz, leased_until timestamptz, headers jsonb, body json,
    body_jsonb jsonb
) language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return query
    select m.id, m.queue_id, m.store, m.track, m.attempt, m.receipt, m.sent_at, m.due,
           m.leased_until, m.headers, m.body, m.body_jsonb
    from trunkline._readable(wanted) q, trunkline._part_messages(q) m;
end $$;

create or replace function trunkline._archive_of(wanted integer)
returns table (
    id bigint, queue_id integer, attempt integer, receipt bigint, sent_at timestamptz,
    archived_at timestamptz, available_at timestamptz, headers jsonb, body json, body_jsonb jsonb
) language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return query
    select a.id, a.queue_id, a.attempt, a.receipt, a.sent_at, a.archived_at, a.available_at,
           a.headers, a.body, a.body_jsonb
    from trunkline._readable(wanted) q, trunkline._part_archive(q) a;
end $$;

-- Points at those functions the facades' views, and the function that makes more of them.
create or replace function trunkline._redirect_views() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    definition text;
begin
    for definition in
        select format('create or replace view %s with (security_barrier) as %s', c.oid::regclass,
                      pg_get_viewdef(c.oid))
        from pg_class c join pg_namespace n on n.oid = c.relnamespace
        where c.relkind = 'v' and n.nspname in ('pgmq', 'mq') and c.relname ~ '^([qa]_|queue$)'
          and pg_get_viewdef(c.oid) ~ '_require_reader'
        union all
        select pg_get_functiondef(p) from to_regproc('pgmq._create_views') p where p is not null
    loop
        execute regexp_replace(
            definition, 'trunkline\.(message|archive)( \w\s+\w+ \(*\w\.queue_id = ([^ )]+))',
            'trunkline._\1_of(\3)\2', 'gi');
    end loop;
    if to_regproc('pgmq._create_views') is not null then
        alter function pgmq._create_views set citus.enable_ddl_propagation = off;
    end if;
end $$;

perform trunkline._redirect_views();
perform set_config('citus.enable_ddl_propagation', 'on', true);
-- The functions that every node has. Citus gives them to a node that joins later, too.

-- Returns a serial that grows with the clock, and so still does after its shard has moved.
create or replace function trunkline._serial() returns bigint
language plpgsql as $$
begin
    return (date_part('epoch', "clock_timestamp"()) * 1e6)::bigint * 1024
        + nextval('trunkline.node_serial') % 1024;
end $$;

-- Runs statements on this node alone.
create or replace function trunkline._run_here(script text) returns boolean
language plpgsql set citus.enable_ddl_propagation = off set check_function_bodies = off
set client_min_messages = warning set search_path = pg_catalog, pg_temp as $$
begin
    execute script;
    return true;
end $$;

-- Runs one of a shard's functions, or with no `entry` the script in `arguments`. Returns null if the
-- shard has moved here, and this node lacks its functions or the queue's sequence. `place` is that
-- of the row in trunkline.call which brought the call. Finding it by its key would make SERIALIZABLE
-- callers conflict.
create or replace function trunkline._dispatch(
    part integer, place tid, shard bigint, code text, entry text, context text[],
    arguments text[]
) returns text[] language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    ids regclass;
    result text[];
begin
    for looks in 1..2 loop
        ids := case when to_regclass(code || '.queue') is not null
                    then to_regclass('trunkline.ids_' || part || '_' || shard) end;
        exit when ids is not null;
        -- A transaction learns of new relations only when it takes a lock, as this does.
        perform pg_relation_size('pg_catalog.pg_am');
    end loop;
    if entry is not null and ids is not null then
        -- A snapshot that is older than the sequence may show the shard half copied.
        if place is not null and current_setting('transaction_isolation') <> 'read committed' then
            if not exists (select from pg_class c where c.oid = ids) then
                raise serialization_failure
                    using message = 'the queue''s shard has moved since this transaction began';
            end if;
        end if;
        execute format('select %I.%I($1, $2, $3, $4)', code, entry)
        into result using part, place, context, arguments;
        return result;
    elsif place is not null then
        execute format('delete from trunkline.call_%s where ctid = $1', shard) using place;
    end if;
    return case when entry is null and trunkline._run_here(arguments[1]) then '{}'::text[] end;
end $$;

-- Citus takes nothing but an immutable function in RETURNING. Its first arguments are columns, so
-- it is still run exactly once, beside the row.
--
-- Citus passes an insert that waited for a split on to the new shard, while `shard` and `code` still
-- name the old one. Its tables linger, and what is written to them is lost.
create or replace function trunkline._on_shard(
    part integer, place tid, arrived_in oid, shard bigint, code text, entry text, context text[],
    arguments text[]
) returns text[] language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
    if arrived_in is distinct from to_regclass('trunkline.call_' || shard)::oid then
        raise serialization_failure using message = 'the queue''s shard was split during this call';
    end if;
    return trunkline._dispatch(part, place, shard, code, entry, context, arguments);
end $$;

perform trunkline._distribute();
perform set_config('citus.enable_ddl_propagation', 'off', true);

script := trunkline._generate($shard$-- What a shard has in place of the coordinator's rights, notifications and tables. These are renamed
-- for each shard, as its copies of the engine's functions are. _SHARD is the suffix of its tables.

create or replace function trunkline._caller() returns name
language sql stable as $$ select current_setting('trunkline.caller')::name $$;

create or replace function trunkline._may(q trunkline.queue, need text) returns boolean
language sql stable as $$ select strpos(current_setting('trunkline.rights'), need) > 0 $$;

create or replace function trunkline._is_owner() returns boolean
language sql stable as $$ select trunkline._may(null, 'manage') $$;

-- Asks the coordinator to announce the queue with this id, or for its negative only to wake it.
create or replace function trunkline._tell(effect integer) returns boolean
language sql as $$
    select case when effect = any(current_setting('trunkline.effects')::integer[]) then false
                else set_config('trunkline.effects', (
                    current_setting('trunkline.effects')::integer[] || effect)::text, true) is null end
$$;

create or replace function trunkline._wake(q trunkline.queue) returns boolean
language sql as $$ select trunkline._tell(-q.id) $$;

-- A queue with a negative id stands for one that receives dead letters, and may be anywhere. Its
-- messages are taken out again by _leave.
create or replace function trunkline._announce(q trunkline.queue) returns boolean
language sql as $$
    select case when q.id > 0 then trunkline._tell(q.id)
                else set_config('trunkline.targets', (
                    current_setting('trunkline.targets')::integer[] || q.id)::text, true) is null end
$$;

-- The archive has one period. Opening another would alter every shard, which a move cannot follow.
create or replace function trunkline._period_for(q trunkline.queue) returns timestamptz
language sql stable as $$ select timestamptz 'FIRST_PERIOD' $$;

-- No store is unlogged, so no sequence is ever set back.
create or replace function trunkline._ids(q trunkline.queue) returns regclass
language sql as $$ select q.ids $$;

-- Returns the coordinator's row for a queue as this shard has it.
create or replace function trunkline._here(inout q trunkline.queue)
language plpgsql stable as $$
begin
    q.ids := to_regclass('trunkline.ids_' || q.id || '_SHARD');
    q.dead_letter_queue_id := -q.dead_letter_queue_id;
end $$;

-- Begins a call. Returns the serial above which its dead letters for other queues will be.
create or replace function trunkline._enter(place tid, context text[])
returns bigint language plpgsql as $$
begin
    if place is not null then
        delete from trunkline.call c where c.ctid = place;
    end if;
    return case when num_nulls(
        set_config('trunkline.caller', context[1], true),
        set_config('trunkline.rights', context[2], true),
        set_config('trunkline.pid', context[3], true),
        set_config('timezone', context[4], true),
        set_config('lock_timeout', context[5], true),
        set_config('trunkline.effects', '{}', true),
        set_config('trunkline.targets', '{}', true)
    ) = 0 then coalesce(pg_sequence_last_value('trunkline_CODE.letter_ids'), 0) end;
end $$;

-- Ends a call. Returns what _route reads before the rows.
create or replace function trunkline._leave(
    part integer, writing boolean, since bigint, grouping_possible boolean
) returns text[] language plpgsql as $$
declare
    letters trunkline.passage[];
    is_grouped boolean;
begin
    if current_setting('trunkline.targets') <> '{}' then
        with taken as (
            delete from trunkline.message m
            where m.queue_id = any(current_setting('trunkline.targets')::integer[])
              and m.track = 1 and m.store = 0 and m.id > since
            returning m.id, (-m.queue_id, m.priority, m.key, m.headers, m.body)::trunkline.passage
        )
        select array_agg(t.letter order by t.id) into letters from taken t (id, letter);
    end if;
    if grouping_possible then
        is_grouped := (select h.grouped from trunkline.home h where h.id = part);
    end if;
    return array[
        case when writing
             then pg_sequence_last_value(('trunkline.ids_' || part || '_SHARD')::regclass)::text end,
        current_setting('trunkline.effects'), letters::text, is_grouped::text];
end $$;
$shard$);
-- A latecomer is a call that waited for the tables to be distributed. It would finish in its code for
-- one server, which draws ids from the reserve and applies one shard's row addresses to all. So it is
-- stopped when it next checks its caller's rights.
--
-- All that tells it from a new call is the settings of the function that it entered by. Only a
-- superuser may give a function a custom setting, so the mark is one that _publish_functions gives
-- anyway: cpu_index_tuple_cost, at a value that no user would choose.

create or replace function trunkline._one_server_mark() returns text
language sql immutable as $$ select '10000' $$;

-- Takes the mark off the public functions, by a change that is too small to alter a plan.
create or replace function trunkline._unmark_functions() returns void
language plpgsql as $$
declare
    published regprocedure;
begin
    for published in
        select p.oid from pg_proc p join pg_namespace n on n.oid = p.pronamespace
        where n.nspname in ('trunkline', 'pgmq', 'mq')
          and 'cpu_index_tuple_cost=' || trunkline._one_server_mark() = any(p.proconfig)
    loop
        execute format('alter function %s set cpu_index_tuple_cost = %s',
                       published, trunkline._one_server_mark()::integer + 1);
    end loop;
    assert found, 'no public function has the mark';
end $$;

create or replace function trunkline._stop_latecomer() returns name
language plpgsql stable as $$
begin
    raise serialization_failure using message = 'the queues were distributed during this call';
end $$;

create or replace function trunkline._caller() returns name
language sql stable as $$
    select case when current_setting('cpu_index_tuple_cost') = trunkline._one_server_mark()
                then trunkline._stop_latecomer()
                else coalesce(nullif(current_setting('role'), 'none')::name, session_user) end
$$;

-- A shard does not have the PGMQ facade's registry.
if to_regproc('pgmq._trunkline_queue') is not null then
    create or replace function pgmq.metrics(queue_name text) returns pgmq.metrics_result
    language plpgsql as $$
    declare
        q trunkline.queue := pgmq._trunkline_queue(queue_name, 'monitor');
        result pgmq.metrics_result := pgmq._part_metrics(q);
    begin
        result.default_partition_length := (
            select 0 from pgmq._registry r where r.queue_id = q.id and r.is_partitioned);
        return result;
    end $$;
end if;

-- The coordinator's stand-ins for the functions that reach the messages of several queues in one
-- statement, or that would hand one node's clock or floor to another.

-- prepare_wait and overview leave the floor and the clock to the shard.
create or replace function trunkline._floor(q trunkline.queue) returns trunkline.floor
language sql as $$ select null::trunkline.floor $$;

create or replace function trunkline._next_available(
    q trunkline.queue, f trunkline.floor, horizon timestamptz
) returns timestamptz language sql as $$
    select clock_timestamp() + min(w) from trunkline._part_wait(q, horizon - clock_timestamp()) w
$$;

create or replace function trunkline._gauge(
    q trunkline.queue, f trunkline.floor, effort bigint, hidden smallint, at timestamptz
) returns table (
    ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint, oldest_age interval,
    estimated boolean
) language sql as $$
    select c.ready, c.delayed, c.leased, c.blocked, c.dead, c.oldest_age, c.estimated
    from trunkline._count_queue(q, effort) c
$$;

create or replace function trunkline.claim_dead_letter(
    queues text[], lease interval default '1 minute'
) returns table (
    queue text, id bigint, body json, errors jsonb, reason text, attempt integer, headers jsonb,
    key text, priority smallint, sent_at timestamptz, died_at timestamptz
) language plpgsql as $$
declare
    q trunkline.queue;
begin
    perform trunkline._duration('lease', lease), trunkline._length('queues', queues);
    foreach queue in array queues loop
        q := trunkline._queue(queue, 'consume');
        -- Looking first spares an idle poll a two-phase commit.
        continue when not exists (select from trunkline._part_has_report(q));
        return query select * from trunkline._part_report(q, lease);
        exit when found;
    end loop;
end $$;

create or replace function trunkline.publish(
    topic text, body anycompatible, headers jsonb default null, delay interval default '0',
    key text default null, dedupe text default null, priority integer default 0,
    ttl interval default null, deliver_at timestamptz default null
) returns table (queue text, id bigint) language plpgsql as $$
declare
    document json := trunkline._json(body);
begin
    perform trunkline._words('topic', topic), trunkline._check_message(document, headers, key, dedupe);
    return query select * from trunkline.publish_batch(
        topic, array[document], headers, delay, key, priority, ttl, deliver_at,
        dedupes => case when dedupe is not null then array[dedupe] end);
end $$;

create or replace function trunkline.replay(
    queue text, target text default null, after_id bigint default 0,
    max_messages integer default 1000, since timestamptz default null,
    inout until timestamptz default null, up_to_id bigint default null,
    out replayed integer, out last_id bigint
) language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(coalesce(target, queue), 'produce');
    page trunkline.passage[];
begin
    until := least(until, (
        select max(c) from trunkline._part_clock(trunkline._queue(queue, 'consume')) c));
    select count(*), coalesce(max(a.id), after_id),
           array_agg((q.id, a.priority, a.key, a.headers, a.body)::trunkline.passage)
    into replayed, last_id, page
    from trunkline.archived(queue, after_id, max_messages, since, until, up_to_id) a;
    perform trunkline._send_passages(q, page);
end $$;

create or replace function trunkline._skip(q trunkline.queue, count integer) returns bigint
language sql as $$ select min(n) from trunkline._part_skip(q, count) n $$;

-- The coordinator's stand-ins for what would alter a distributed table, or needs no doing on one.

create or replace function trunkline._open_period(kept_for interval) returns boolean
language sql as $$ select false $$;

create or replace function trunkline._drop_periods() returns bigint
language sql as $$ select 0::bigint $$;

create or replace function trunkline._pace_vacuum(xid_age integer) returns bigint
language sql as $$ select 0::bigint $$;

create or replace function trunkline.begin_move() returns void
language plpgsql as $$
begin
    perform trunkline._require_owner();
    raise feature_not_supported using
        message = 'queues on Citus cannot be moved by logical replication',
        hint = 'Add the new nodes to the cluster, and drain the old ones.';
end $$;

-- No store is unlogged.
create or replace function trunkline._add_witness(q trunkline.queue, id bigint) returns void
language plpgsql as $$ begin end $$;

-- _follow_queue has removed what the shards held.
create or replace function trunkline._drop_contents(q trunkline.queue) returns void
language plpgsql as $$ begin end $$;

-- The coordinator's stand-ins for upkeep.

-- Does up to `batch` of a task, for the parts that `finding` selects, and returns how much. Only
-- those are written to, so that an idle round commits on no node.
create or replace function trunkline._upkeep_parts(
    task text, batch integer, finding text, cutoff timestamptz
) returns bigint language plpgsql set citus.multi_shard_modify_mode = sequential as $$
declare
    parts integer[];
    q trunkline.queue;
    done bigint := 0;
begin
    execute format('select array(select distinct queue_id from trunkline.%s)',
                   format(finding, cutoff)) into parts;
    for q in
        select distinct on (w.id) w.* from (
            select min(p) from unnest(parts) p where p > 0 group by trunkline._shard(p)
        ) s (part), trunkline._whole(s.part) w where w.id is not null
    loop
        done := done + trunkline._part_upkeep(q, task, (batch - done)::integer, cutoff);
        exit when done >= batch;
    end loop;
    return done;
end $$;

create or replace function trunkline._expire_messages(batch integer) returns bigint
language sql as $$
    select trunkline._upkeep_parts('expire', batch, 'message where expires_at <= %L', clock_timestamp())
$$;

create or replace function trunkline._forget_dedupes(
    batch integer, cutoff timestamptz, xid_age integer
) returns bigint language sql as $$
    select trunkline._upkeep_parts('dedupes', batch, 'dedupe where until < %L', cutoff)
$$;

create or replace function trunkline._forget_turns(batch integer, cutoff timestamptz) returns bigint
language sql as $$ select trunkline._upkeep_parts('turns', batch, 'turn where since < %L', cutoff) $$;

-- The archive has one period, so retention deletes rows.
create or replace function trunkline._trim_archive(batch integer) returns bigint
language plpgsql as $$
declare
    q trunkline.queue;
    done bigint := 0;
begin
    for q in select * from trunkline.queue t where t.retention is not null order by random() loop
        continue when not exists (select from trunkline._part_has_spent(q));
        done := done + trunkline._part_upkeep(q, 'trim', (batch - done)::integer, null);
        exit when done >= batch;
    end loop;
    return done;
end $$;

perform trunkline._publish_functions(n.oid) from pg_namespace n
where n.nspname = 'trunkline'
   or (n.nspname = 'pgmq' and to_regproc('pgmq._trunkline_queue') is not null);
perform trunkline._unmark_functions();
perform trunkline._publish_code(script, first or installed < 1);
perform set_config('client_min_messages', noise, true);
end;
end if;

    perform trunkline._install_restore_grants(grants), trunkline._install_reopen_views();
    -- The caller may own views that the schema's owner does not.
    perform set_config('role', acting, true);
    perform trunkline._install_drop(stale);
    exit;
exception when lock_not_available or deadlock_detected then
    -- That has undone the try, and let go of its locks.
    if clock_timestamp() >= give_up_at then
        raise;
    end if;
    perform trunkline._give_way(give_up_at, false);
end;
end loop;

perform trunkline._install_nodes_wait(settings ->> 'lock_timeout') where installed < 1;
execute (select 'drop function ' || string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
         where p.pronamespace = 'trunkline'::regnamespace and p.proname ~ '^_install_');
perform set_config(s.key, s.value, true) from jsonb_each_text(settings) s;
perform set_config('citus.enable_ddl_propagation', propagation, true) where propagation is not null;
end $install$;
