-- Saving watermarks of every kind.

-- Returns a watermark that starts at `next_id` and at the present time, and lists nobody.
create or replace function trunkline._new_watermark(
    q trunkline.queue, scan text, key text, next_id bigint, out w trunkline.watermark
) language plpgsql as $$
begin
    -- The resets are read before the clock, so that one between the two voids it.
    select q.id, scan, key, next_id, next_id, trunkline._server_start(), trunkline._clock_resets()
    into w.queue_id, w.scan, w.key, w.next_id, w.from_id, w.server_start, w.clock_resets;
    w.taken_at := clock_timestamp();
    w.from_time := w.taken_at;
end $$;

-- Returns a key or inspect watermark at `from_id`, which the caller found under the snapshot `seen`.
-- Whoever may yet commit an id below that is listed in the claim watermark, read beforehand.
create or replace function trunkline._derive_watermark(
    q trunkline.queue, claims trunkline.watermark, seen pg_snapshot, scan text, key text,
    from_id bigint, stragglers bigint[] default null, out w trunkline.watermark
) language plpgsql as $$
begin
    w := trunkline._new_watermark(q, scan, key, least(claims.next_id, from_id));
    w.stragglers := stragglers;
    if claims.open_xids is not null then
        select array_agg(o.xid), array_agg(o.id) into w.open_xids, w.open_ids
        from unnest(claims.open_xids, claims.open_ids) o (xid, id)
        where o.id < w.from_id and not trunkline._is_uncovered(o.xid, seen);
    end if;
end $$;

create or replace function trunkline._watermark_serial() returns bigint
language sql as $$ select nextval('trunkline.watermark_serial_seq') $$;

-- Appends watermarks, and deletes those that they replace: from `since` on, or else each one's
-- newest. A key or inspect watermark also takes in its scan's rewinds, so only one transaction at a
-- time may raise it. Waits for nothing.
create or replace function trunkline._save_watermarks(
    q trunkline.queue, raised trunkline.watermark[], since timestamptz default null
) returns void language plpgsql as $$
declare
    w trunkline.watermark;
begin
    foreach w in array raised loop
        if w.scan <> 'claim' then
            with taken as (
                delete from trunkline.rewind t where t.ctid = any(array(
                    select r.ctid from trunkline.rewind r
                    where r.queue_id = q.id and r.scan = w.scan and r.key = w.key
                    for update skip locked))
                returning t.from_id
            )
            select least(w.from_id, min(t.from_id)) into w.from_id from taken t;
        end if;
        w.serial := trunkline._watermark_serial();
        with replaced as (
            delete from trunkline.watermark t where t.ctid = any(array(
                select o.ctid from trunkline.watermark o
                where o.queue_id = q.id and o.scan = w.scan and o.key = w.key
                  and o.taken_at >= coalesce(since, (
                      select n.taken_at from trunkline._newest_watermark(q, w.scan, w.key) n))
                for update skip locked))
        )
        insert into trunkline.watermark overriding system value select w.*;
    end loop;
end $$;

-- To be called when messages outside the express lane have come to the queue, or to their keys,
-- under old ids, and so may lie below a watermark.
create or replace function trunkline._rewind(q trunkline.queue, places tid[], scans text[])
returns void language plpgsql as $$
begin
    insert into trunkline.rewind as r (queue_id, scan, key, writer, since, from_id)
    select q.id, s.scan, s.key, pg_current_xact_id(), statement_timestamp(), min(m.id)
    from trunkline.message m,
         lateral (values ('inspect', '' collate "C"), ('key', m.key collate "C")) s (scan, key)
    where m.store = q.store and m.ctid = any(places) and s.scan = any(scans)
      and num_nonnulls(s.key) = 1
    group by s.scan, s.key
    on conflict on constraint rewind_pkey do update set from_id = least(r.from_id, excluded.from_id);
end $$;
