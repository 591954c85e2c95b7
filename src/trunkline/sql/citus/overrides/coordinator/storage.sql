-- The coordinator's stand-ins for what would alter a distributed table, or needs no doing on one.

create or replace function trunkline._open_period(kept_for interval) returns boolean
language sql as $$  -- replaces 8ede588d
    select false
$$;

create or replace function trunkline._drop_periods() returns bigint
language sql as $$  -- replaces bb3c658a
    select 0::bigint
$$;

create or replace function trunkline._pace_vacuum(xid_age integer) returns bigint
language sql as $$  -- replaces 48e29f07
    select 0::bigint
$$;

create or replace function trunkline.begin_move() returns void
language plpgsql as $$  -- replaces 7fe62783
begin
    perform trunkline._require_owner();
    raise feature_not_supported using
        message = 'queues on Citus cannot be moved by logical replication',
        hint = 'Add the new nodes to the cluster, and drain the old ones.';
end $$;

-- No store is unlogged.
create or replace function trunkline._add_witness(q trunkline.queue, id bigint) returns void
language plpgsql as $$  -- replaces adb394c9
    begin end
$$;

-- _follow_queue has removed what the shards held.
create or replace function trunkline._drop_contents(q trunkline.queue) returns void
language plpgsql as $$  -- replaces 4ef06420
    begin end
$$;
