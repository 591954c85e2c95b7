-- A live message is in exactly one of three places.
--
--   express  `timed` is 0. It was sent with no delay, key, dedupe key, priority or ttl. The primary
--            key is its only index entry, and its first lease is a HOT update. Any later change
--            moves it to a timed lane, and nothing moves back.
--   timed    `timed` is 1, and it has a lane. Each priority has one lane for fresh messages and one
--            for those that wait or come back. It is available from `due`, which under a lease
--            equals `leased_until`.
--   parked   `timed` is 1, and it has no lane. It waits behind an earlier message of its key.
--
-- A writer takes its transaction id before it draws an id or reads the clock for `due`, and never
-- writes a `due` earlier than that reading. The watermarks depend on both.
create table trunkline.message (
    id bigint not null,
    queue_id integer not null,
    store smallint not null,
    timed smallint not null,
    leased_until timestamptz,  -- set from a delivery until it is settled, even once it has lapsed
    receipt bigint,            -- the time of the last delivery in microseconds; it only grows
    first_receipt bigint,      -- that of the first delivery, once there has been a second
    due timestamptz,
    expires_at timestamptz,
    lane smallint,
    run_position smallint,     -- its place, from 1, among the messages that hold its key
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
    primary key (queue_id, timed, store, id)
) partition by list (store);

-- These are partial, so that an express message pays for none and no lookup by id can choose one.
create index message_timed on trunkline.message (lane, queue_id, due, id)
    where lane is not null;
create index message_key on trunkline.message (queue_id, key, id)
    where key is not null;
create index message_expiry on trunkline.message (expires_at)
    where expires_at is not null;

-- A row for each unlogged queue. A crash empties this table along with their messages, and so tells
-- the next sender that it happened. See storage.sql.
create unlogged table trunkline.canary (
    queue_id integer not null,
    after_id bigint not null,        -- the queue's ids went on from here
    dedupes_freed boolean not null,  -- whether the lost messages' dedupe keys are free again
    primary key (queue_id, after_id)
);
