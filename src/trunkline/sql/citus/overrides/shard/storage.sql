-- How a shard's tables differ from one server's.

-- Transaction ids mean nothing after a move, as after a restart, even to a shard that comes back. A
-- moved table has a new oid.
create or replace function trunkline._server_start() returns timestamptz
language sql stable as $$  -- replaces 8f38e1c0
    select pg_postmaster_start_time()
        + 'trunkline.home'::regclass::oid::bigint * interval '1 microsecond'
$$;

-- The new node's clock may be behind the old one's, so a move counts as a reset.
create or replace function trunkline._clock_resets() returns bigint
language sql as $$  -- replaces 5dd8f38a
    select coalesce(pg_sequence_last_value('trunkline.clock_resets'), 0) + hashint8extended(
        'trunkline.home'::regclass::oid::bigint, (select g.groupid from pg_dist_local_group g)) / 2
$$;

-- A shard's table has no sequence. The quotes keep the node's function from being renamed.
create or replace function trunkline._watermark_serial() returns bigint
language sql as $$  -- replaces 0da04723
    select "trunkline"._serial()
$$;

-- The archive has one period. Opening another would alter every shard, which a move cannot follow.
create or replace function trunkline._period_for(q trunkline.queue) returns timestamptz
language sql stable as $$  -- replaces 7d1a3ea6
    select timestamptz 'FIRST_PERIOD'
$$;

-- So no period is dropped, and every row is trimmed once it is past its retention.
create or replace function trunkline._overdue_periods()
returns table (opened_at timestamptz, queue_id integer, cutoff timestamptz) language sql as $$  -- replaces 5ff887e9
    select p, q.id, statement_timestamp() - q.retention
    from trunkline.queue q, trunkline._overdue_period(q) p where q.retention is not null
$$;

-- No store is unlogged, so no crash sets a sequence back or takes a message.
create or replace function trunkline._ids(q trunkline.queue) returns regclass
language sql as $$  -- replaces baf563e3
    select q.ids
$$;

create or replace function trunkline._free_lost_dedupes(batch integer) returns integer
language sql as $$  -- replaces 2899a7eb
    select 0
$$;

-- A spread queue's part has every n-th id. Passes over at least `count` ids, and returns its next.
create or replace function trunkline._skip(q trunkline.queue, count integer) returns bigint
language sql as $$  -- replaces 72e468ff
    select setval(q.ids, nextval(q.ids) + (count - 1) / s.seqincrement * s.seqincrement)
        + s.seqincrement
    from pg_sequence s where s.seqrelid = q.ids
$$;

-- The readings are on the coordinator, and tell nothing of this node's transaction ids.
create or replace function trunkline._sampled_after(xid_age integer) returns timestamptz
language sql as $$  -- replaces d0f88df0
    select null::timestamptz
$$;
