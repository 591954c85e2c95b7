-- Forgetting the dedupe keys that are free again. dedupe.sql says how their rows work.

-- Frees up to `batch` keys whose messages a crash took from the unlogged store, and returns how
-- many. The queue's canary tells of the crash.
create or replace function trunkline._free_lost_dedupes(batch integer) returns integer
language plpgsql as $$
declare
    crashed record;
    freed integer := 0;
begin
    for crashed in
        select c.ctid, c.queue_id from trunkline.canary c where not c.dedupes_freed
        order by c.queue_id for no key update skip locked
    loop
        with lost as (
            update trunkline.dedupe t set live = false, until = clock_timestamp()
            where t.ctid = any(array(
                select d.ctid from trunkline.dedupe d
                where d.queue_id = crashed.queue_id and d.until is null and not exists (
                    select from trunkline.message m
                    where m.queue_id = d.queue_id and m.timed = 1 and m.store = 1 and m.id = d.id
                    offset 0)
                limit batch - freed for no key update skip locked))
            returning 1
        )
        select freed + count(*) into freed from lost;
        exit when freed = batch;
        update trunkline.canary c set dedupes_freed = true where c.ctid = crashed.ctid;
    end loop;
    return freed;
end $$;

-- Frees lost keys, and deletes rows that were spent before `cutoff` and that every snapshot has
-- seen. Returns how many in all, up to `batch`. A key's last row goes only once it is alone, so a
-- sender finds 0 or 1 free.
create or replace function trunkline._forget_dedupes(
    batch integer, cutoff timestamptz, xid_age integer
) returns bigint language plpgsql as $$
declare
    freed integer := trunkline._free_lost_dedupes(batch);
begin
    delete from trunkline.dedupe t where t.ctid = any(array(
        select d.ctid from trunkline.dedupe d
        where d.until < cutoff and age(d.xmin) not between 0 and xid_age and (
            exists (select from trunkline.dedupe n where n.queue_id = d.queue_id and n.key = d.key
                      and n.serial > d.serial offset 0)
            or not exists (select from trunkline.dedupe n where n.queue_id = d.queue_id
                             and n.key = d.key and n.serial < d.serial offset 0))
        order by d.until limit batch - freed for update skip locked));
    get diagnostics batch = row_count;
    return freed + batch;
end $$;
