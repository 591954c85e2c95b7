-- The coordinator's stand-ins for upkeep.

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

create or replace function trunkline._expire_messages(batch integer) returns bigint
language sql as $$
    select trunkline._upkeep_parts('expire', batch, 'message where expires_at <= %L', clock_timestamp())
$$;

create or replace function trunkline._forget_dedupes(
    batch integer, cutoff timestamptz, xid_age integer
) returns bigint language sql as $$
    select trunkline._upkeep_parts('dedupes', batch, 'dedupe where until < %L', cutoff)
$$;

create or replace function trunkline._forget_turns(batch integer, cutoff timestamptz) returns bigint
language sql as $$ select trunkline._upkeep_parts('turns', batch, 'turn where since < %L', cutoff) $$;

-- The archive has one period, so retention deletes rows.
create or replace function trunkline._trim_archive(batch integer) returns bigint
language plpgsql as $$
declare
    q trunkline.queue;
    done bigint := 0;
begin
    for q in select * from trunkline.queue t where t.retention is not null order by random() loop
        continue when not exists (select from trunkline._part_has_spent(q));
        done := done + trunkline._part_upkeep(q, 'trim', (batch - done)::integer, null);
        exit when done >= batch;
    end loop;
    return done;
end $$;
