-- The tables that Citus adds.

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
