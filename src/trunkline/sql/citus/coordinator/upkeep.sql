-- Does up to `batch` of a task, for the parts that `finding` selects, and returns how much. Only
-- those are written to, so that an idle round commits on no node.
create or replace function trunkline._upkeep_parts(
    task text, batch integer, finding text, cutoff timestamptz
) returns bigint language plpgsql set citus.multi_shard_modify_mode = sequential as $$
declare
    parts integer[];
    q trunkline.queue;
    done bigint := 0;
begin
    execute format('select array(select distinct queue_id from trunkline.%s)',
                   format(finding, cutoff)) into parts;
    for q in
        select distinct on (w.id) w.* from (
            select min(p) from unnest(parts) p where p > 0 group by trunkline._shard(p)
        ) s (part), trunkline._whole(s.part) w where w.id is not null
    loop
        done := done + trunkline._part_upkeep(q, task, (batch - done)::integer, cutoff);
        exit when done >= batch;
    end loop;
    return done;
end $$;
