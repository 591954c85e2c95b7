-- The coordinator's stand-ins for what would alter a distributed table, or needs no doing on one.

create or replace function trunkline._open_period(kept_for interval) returns boolean
language sql as $$ select false $$;

create or replace function trunkline._drop_periods() returns bigint
language sql as $$ select 0::bigint $$;

create or replace function trunkline.begin_move() returns void
language plpgsql as $$
begin
    perform trunkline._require_owner();
    raise feature_not_supported using
        message = 'queues on Citus cannot be moved by logical replication',
        hint = 'Add the new nodes to the cluster, and drain the old ones.';
end $$;

-- No store is unlogged.
create or replace function trunkline._add_witness(q trunkline.queue, id bigint) returns void
language plpgsql as $$ begin end $$;

-- _follow_queue removes what the shards hold.
create or replace function trunkline.drop_queue(queue text) returns boolean
language plpgsql as $$
declare
    q trunkline.queue;
begin
    if queue is null then
        perform trunkline._refuse('queue', 'a name', null);
    end if;
    perform trunkline._require_owner();
    delete from trunkline.queue t where t.name = drop_queue.queue collate "C" returning * into q;
    if found then
        execute format('drop sequence %s, %s', q.ids, q.bell);
    end if;
    return q.id is not null;
end $$;
