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
