-- Forgetting the keys that have no messages, so that an idle key leaves nothing behind.

create or replace function trunkline._is_empty_key(queue_id integer, key text) returns boolean
language plpgsql stable as $$
begin
    return not exists (select from trunkline.queue q, trunkline._head(q, _is_empty_key.key)
                       where q.id = _is_empty_key.queue_id);
end $$;

-- Looks at up to `batch` key locks and as many rewinds from before `cutoff`, and deletes all that the
-- empty keys among them have. Returns how many keys, and whether that was most of a full batch. It
-- locks no key that has a message.
--
-- Rows that must stay would fill every batch, so with more than a batch it starts at random.
create or replace function trunkline._forget_keys(
    batch integer, cutoff timestamptz, out done bigint, out more boolean
) language plpgsql as $$
declare
    size integer := least(batch, 2000);
    oldest timestamptz := least(
        (select k.since from trunkline.key_lock k where k.since < cutoff order by k.since limit 1),
        (select r.since from trunkline.rewind r where r.scan = 'key' and r.since < cutoff
         order by r.since limit 1));
    starts timestamptz[] := array[oldest, oldest + random() * (cutoff - oldest)];
    start timestamptz;
    looked bigint;
begin
    foreach start in array starts loop
        with locks as materialized (
            select k.ctid, k.queue_id, k.key from trunkline.key_lock k
            where k.since >= start and k.since < cutoff order by k.since limit size
        ), rewinds as materialized (
            select r.ctid, r.queue_id, r.key from trunkline.rewind r
            where r.scan = 'key' and r.since >= start and r.since < cutoff order by r.since limit size
        ), idle as materialized (
            -- A row that has changed since this statement began is locked, but not read back.
            select t.ctid, t.queue_id, t.key, t.generation from trunkline.key_lock t
            where t.ctid = any(array(
                select k.ctid from trunkline.key_lock k where k.ctid = any(array(
                    select l.ctid from locks l where trunkline._is_empty_key(l.queue_id, l.key)))
                for update skip locked))
        ), unlocked as (
            delete from trunkline.key_lock t where t.ctid = any(array(
                select i.ctid from idle i
                union all
                select z.ctid from idle i, lateral (
                    select n.ctid from trunkline.key_lock n
                    where n.queue_id = i.queue_id and n.key = i.key and n.generation = 0 offset 0) z
                where i.generation > 0))
        ), unmarked as (
            delete from trunkline.watermark t where t.ctid = any(array(
                select z.ctid from idle i, lateral (
                    select w.ctid from trunkline.watermark w
                    where w.queue_id = i.queue_id and w.scan = 'key' and w.key = i.key
                    for update skip locked) z
                where i.generation > 0))
        ), unwound as (
            delete from trunkline.rewind t where t.ctid = any(array(
                select r.ctid from trunkline.rewind r where r.ctid = any(array(
                    select s.ctid from rewinds s where trunkline._is_empty_key(s.queue_id, s.key)))
                for update skip locked))
            returning t.queue_id, t.key
        )
        select (select count(*) from (select i.queue_id, i.key from idle i
                                      union select * from unwound) k),
               greatest((select count(*) from locks), (select count(*) from rewinds))
        into done, looked;
        more := looked = size and 2 * done > size;
        exit when looked < size or more;
    end loop;
end $$;
