-- A queue's counts, as upkeep took them. Each length of step keeps the first reading of each of its
-- last 90 steps. The newest row of the shortest step is the queue's latest reading.
create table trunkline.reading (
    queue_id integer not null references trunkline.queue on delete cascade,
    step smallint not null,  -- in seconds
    estimated boolean not null,
    at timestamptz not null,
    ready bigint not null,
    delayed bigint not null,
    leased bigint not null,
    blocked bigint not null,
    dead bigint not null,
    oldest_age interval,
    sent bigint not null,
    next_xid xid8 not null,   -- dates a snapshot whose session is hidden or that has none
    received_at timestamptz,  -- roughly when a consumer last asked for messages
    snapshot_age interval,    -- of the oldest on the primary, which a standby cannot see
    primary key (queue_id, step, at)
) with (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);

-- What each worker last said of itself, for each of its queues.
create table trunkline.worker (
    queue_id integer not null references trunkline.queue on delete cascade,
    name text collate "C" not null,
    concurrency integer not null,
    started_at timestamptz not null,
    seen_at timestamptz not null,
    constraint worker_pkey primary key (queue_id, name)
) with (fillfactor = 50, vacuum_truncate = false);
