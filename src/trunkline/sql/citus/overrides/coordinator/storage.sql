-- What would alter a distributed table, which a shard that is moving cannot follow.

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

create or replace function trunkline.begin_move(
    caller trunkline.caller default trunkline._caller()
) returns void language plpgsql security definer as $$  -- replaces 52133b45
begin
    perform trunkline._require_owner(caller);
    raise feature_not_supported using
        message = 'queues on Citus cannot be moved by logical replication',
        hint = 'Add the new nodes to the cluster, and drain the old ones.';
end $$;
