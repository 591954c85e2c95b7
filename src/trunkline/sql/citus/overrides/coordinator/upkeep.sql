-- The coordinator's stand-ins for upkeep.

create or replace function trunkline._expire_messages(batch integer) returns bigint
language sql as $$  -- replaces 9ad579f4
    select trunkline._upkeep_parts('expire', batch, 'message where expires_at <= %L', clock_timestamp())
$$;

create or replace function trunkline._forget_dedupes(
    batch integer, cutoff timestamptz, xid_age integer
) returns bigint language sql as $$  -- replaces 28a2f82a
    select trunkline._upkeep_parts('dedupes', batch, 'dedupe where until < %L', cutoff)
$$;

create or replace function trunkline._forget_turns(batch integer, cutoff timestamptz) returns bigint
language sql as $$  -- replaces cd83f7fb
    select trunkline._upkeep_parts('turns', batch, 'turn where since < %L', cutoff)
$$;

-- The archive has one period, so retention deletes rows.
create or replace function trunkline._trim_archive(batch integer) returns bigint
language plpgsql as $$  -- replaces 1d765703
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
