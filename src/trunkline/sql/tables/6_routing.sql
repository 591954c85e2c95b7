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
