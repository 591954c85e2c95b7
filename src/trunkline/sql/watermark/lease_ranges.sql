-- The claim watermark passes express messages that are leased, and those leases may lapse. Moving
-- such rows to a timed lane would make their holders' acks wait for the mover. So a lease range
-- records their ids and their deadline, and claims read it once that time has come.

-- Records the leases that lie between two watermarks. The caller may have assumed that no message
-- there waits for its first lease. One that does stops the watermark, unless its locker is `passed`.
create or replace function trunkline._record_leases(
    q trunkline.queue, w trunkline.watermark, inout raised trunkline.watermark, passed xid[]
) language plpgsql as $$
begin
    with ranges as materialized (
        select m.leased_until as due, min(m.id) as first_id, max(m.id) as last_id
        from trunkline.message m
        where m.queue_id = q.id and m.timed = 0 and m.store = q.store
          and m.id >= w.from_id and m.id < raised.from_id
          and (m.leased_until is not null or m.xmax <> all(passed))
        group by m.leased_until, m.id >> 10
    ), recorded as (
        insert into trunkline.lease_range (queue_id, due, first_id, last_id)
        select q.id, r.* from ranges r where r.due is not null
    )
    select least(raised.from_id, min(r.first_id) filter (where r.due is null)),
           least(raised.next_lapse, min(r.due))
    into raised.from_id, raised.next_lapse from ranges r;
end $$;

-- Deletes the ranges that no longer cover a message, up to the first that does and is not yet due.
-- Moves `next_lapse` to the first that is left, and sets `cut_short` if the budget ran out among
-- those that are due.
create or replace function trunkline._prune_lease_ranges(
    q trunkline.queue, inout w trunkline.watermark
) language plpgsql as $$
declare
    since timestamptz := w.next_lapse;
    r record;
    spent tid[] := '{}';
    kept integer := 0;
begin
    w.next_lapse := 'infinity';
    for r in
        select t.ctid, t.* from trunkline.lease_range t
        where t.queue_id = q.id and t.due >= since order by t.due
    loop
        if cardinality(spent) = trunkline._row_budget() then
            w.next_lapse := least(w.next_lapse, r.due);
            w.cut_short := w.cut_short or r.due <= w.taken_at;
            exit;
        elsif exists (select from trunkline.message m
                      where m.queue_id = q.id and m.timed = 0 and m.store = q.store
                        and m.id between r.first_id and r.last_id and m.leased_until = r.due) then
            -- A lapsed message may stay locked for long, and must not keep the spent ones after it.
            w.next_lapse := least(w.next_lapse, r.due);
            kept := kept + 1;
            exit when r.due > w.taken_at or kept = 20;
        else
            spent := spent || r.ctid;
        end if;
    end loop;
    if spent <> '{}' then
        delete from trunkline.lease_range t where t.ctid = any(array(
            select s.ctid from trunkline.lease_range s where s.ctid = any(spent)
            for update skip locked));
    end if;
end $$;
