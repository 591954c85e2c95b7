-- Upkeep writes only to the shards that have work for it, so that an idle round commits on no node.

-- Returns the parts that have rows in `source`, a table with a condition on `cutoff`.
create or replace function trunkline._parts_with(source text, cutoff timestamptz, out parts integer[])
language plpgsql set citus.multi_shard_modify_mode = sequential as $$
begin
    execute format('select array(select distinct queue_id from %s)', format(source, cutoff))
    into parts;
end $$;

-- Does up to `batch` of a task on the shards of these parts or queues. Returns how much, and whether
-- more is left. A queue that is being dropped is passed over.
create or replace function trunkline._upkeep_shards(
    task text, batch integer, cutoff timestamptz, parts integer[], out done bigint, out more boolean
) language plpgsql as $$
declare
    q trunkline.queue;
    work record;
begin
    done := 0;
    more := false;
    for q in
        select distinct on (s.id) s.* from (
            select distinct on (trunkline._shard(p), trunkline._parts(w)) w.*
            from unnest(parts) p, trunkline._whole(p) w where w.id is not null) s
    loop
        continue when not trunkline._keep_queue(q);
        work := trunkline._shard_upkeep(q, task, (batch - done)::integer, cutoff);
        done := done + work.done;
        more := more or work.more or done >= batch;
        exit when done >= batch;
    end loop;
end $$;
