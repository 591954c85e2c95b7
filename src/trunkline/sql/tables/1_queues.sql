-- The queues. docs/design.md says how the tables of this folder work together.

-- Even with `if not exists`, creating a schema needs a right that its owner may lack.
if to_regnamespace('trunkline') is null then
    create schema trunkline;
end if;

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
    wakeup regclass,          -- a sequence that holds the time until which a consumer waits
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

-- Queues that were dropped under an old snapshot, which may have hidden some of their rows. Upkeep
-- removes those, and then this row.
create table trunkline.dropped_queue (
    id integer primary key
);
