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
