-- Where scans start, so that they never walk over dead index entries. See watermark/read.sql.

-- Nothing that a scan looks for lies below its watermark, except what the listed transactions may
-- yet uncover. Rows are appended and read newest first. Each is true by itself, and all may be
-- deleted at any time.
--
--   claim    where receivers look for the next messages
--   key      where the messages of one key start
--   inspect  where the messages outside the express lane start, for peek and stats
create table trunkline.watermark (
    queue_id integer not null,
    taken_at timestamptz not null,
    serial bigint generated always as identity,
    server_start timestamptz not null,  -- transaction ids mean nothing after a restore
    clock_resets bigint not null,       -- and times mean nothing once the clock was set back
    next_id bigint not null,            -- the queue's next id at `taken_at`
    from_id bigint not null,            -- where a scan by id starts
    from_time timestamptz not null,     -- no scan by time starts later than this
    claimed_to bigint,                  -- claim: how far claims had come on the express lane,
    furthest_id bigint,                 -- claim: and the furthest that they have ever come
    locked_from bigint,                 -- claim: the lowest express id that a listed one has locked
    next_lapse timestamptz,             -- claim: the first lease range that may cover a message
    cut_short boolean,                  -- claim: whether the last one ran out of budget
    scan text collate "C" not null,
    key text collate "C" not null,      -- empty for the scans of a whole queue
    open_xids xid8[],                   -- the transactions that were open,
    open_ids bigint[],                  -- each with the lowest id
    open_times timestamptz[],           -- and the earliest due time that it can uncover
    lane_times timestamptz[],           -- claim: the due time and the id at which each lane
    lane_ids bigint[],                  -- starts; null if all were drained
    stragglers bigint[],                -- inspect: the few messages below `from_id`
    primary key (queue_id, scan, key, taken_at, serial)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false, toast_tuple_target = 8160);  -- Every claim would decompress it.

-- Express leases that the claim watermark has passed: those from first_id to last_id that lapse at
-- `due`.
create table trunkline.lease_range (
    queue_id integer not null,
    due timestamptz not null,
    serial bigint generated always as identity,
    first_id bigint not null,
    last_id bigint not null,
    primary key (queue_id, due, serial)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);

-- Messages that a transaction brought to a scan under their old ids, as a redrive does. The scan
-- starts no higher than `from_id` until its next watermark has taken that into account.
create table trunkline.rewind (
    queue_id integer not null,
    writer xid8 not null,
    from_id bigint not null,
    since timestamptz not null,
    scan text collate "C" not null,
    key text collate "C" not null,
    constraint rewind_pkey primary key (queue_id, scan, key, writer)
) with (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

create index rewind_since on trunkline.rewind (since) where scan = 'key';

-- The latest time that a watermark was taken at, in microseconds, and how often a writer has found
-- the clock earlier than that. They are sequences because those are read without a snapshot.
create sequence trunkline.clock_mark;
create sequence trunkline.clock_resets;
