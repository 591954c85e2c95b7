-- Who holds each key. See key_locks.sql. The row that counts has the highest generation. A row that
-- moves on from generation 0 leaves an empty one there, so that a receiver whose snapshot shows
-- neither still meets a conflict.
create table trunkline.key_lock (
    queue_id integer not null,
    leases integer not null default 0,  -- how often it was taken in this generation
    generation bigint not null,
    since timestamptz,                  -- when this generation began; null for the empty row
    first_id bigint,                    -- the key's messages that have a run position
    last_id bigint,                     -- are all between these two
    key text collate "C" not null,
    primary key (queue_id, key, generation)
) with (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);

create index key_lock_since on trunkline.key_lock (since) where since is not null;

-- Keys whose turn may have passed to a parked message. See keys.sql.
create table trunkline.recheck (
    queue_id integer not null,
    due timestamptz not null,
    serial bigint generated always as identity,
    keys text[] not null,
    writer xid8 not null default pg_current_xact_id(),
    letters_after bigint,  -- if set, also the keys of the dead letters past this id
    primary key (queue_id, due, serial)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);

-- One row for each claim on a queue that has a limit, kept for the rate period. See limits.sql.
create table trunkline.admission (
    queue_id integer not null,
    at timestamptz not null,
    total_before bigint not null,
    total_after bigint not null,
    leased_ids bigint[],    -- on the newest row: the messages that may still be leased
    pruned_to timestamptz,  -- on the newest row: no earlier row is left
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

-- Always empty. A row that is inserted and deleted at once makes the next transaction with the same
-- name wait. Unlike advisory locks, these take no room in the server's lock table.
create table trunkline.mutex (
    queue_id integer not null,
    name text collate "C" not null,
    primary key (queue_id, name)
) with (vacuum_truncate = false);
