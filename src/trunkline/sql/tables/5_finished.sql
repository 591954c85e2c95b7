-- Messages that have left their queue, and are kept.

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
