-- Where to look for a queue's messages by id. The express lane has its floor. For the rest, upkeep
-- keeps a lookout: an id below which there are only the few that it lists. As with the floor, a
-- transaction that was open may commit more below it.

-- Returns the stretches of ids, in order, that may hold a queue's messages on track 1.
create or replace function trunkline._timed_spans(q trunkline.queue)
returns table (low bigint, high bigint) language sql stable as $$
    select s.* from (
        select case when bool_or(l.sound) then min(least(l.from_id, case when l.sound
                   then trunkline._uncovered(l.open_xids, l.open_ids, pg_current_snapshot()) end))
               else 0 end, max(l.stragglers)
        from (select t.*, t.server_start = pg_postmaster_start_time() as sound
              from trunkline.lookout t where t.queue_id = q.id) l
    ) b (from_id, stragglers), lateral (
        select i, i from unnest(b.stragglers) i where i < b.from_id
        union all
        select b.from_id, 9223372036854775807) s
$$;

-- Returns the stretches of ids that may hold a queue's messages, on both tracks.
create or replace function trunkline._spans(q trunkline.queue)
returns table (track smallint, low bigint, high bigint) language plpgsql as $$
declare
    express bigint := trunkline._lowest_express(q);
begin
    return query
    select 0::smallint, express, 9223372036854775807
    union all
    select 1::smallint, s.* from trunkline._timed_spans(q) s;
end $$;

-- Moves a queue's lookout past the last wide gap among its first thousand messages. Only upkeep
-- calls it, so it has no rival.
create or replace function trunkline._move_lookout(q trunkline.queue) returns void
language plpgsql as $$
declare
    f trunkline.floor := trunkline._floor(q);
    -- An express message can come to track 1 at any time.
    top bigint := least(f.marked_id, (select s.id from trunkline._express_start(q, f) s));
begin
    if top <= (select max(s.low) from trunkline._timed_spans(q) s) then
        return;
    end if;
    with live as materialized (
        select e.id, lag(e.id, 1, -100::bigint) over (order by e.id) as previous from (
            select m.id from trunkline._timed_spans(q) s, lateral (
                select m.id from trunkline.message m
                where m.queue_id = q.id and m.track = 1 and m.store = q.store
                  and m.id between s.low and least(s.high, top - 1)
                order by m.id limit 1000) m
            union all
            select top
            order by 1 limit 1000) e
    ), covered as (
        delete from trunkline.lookout l where l.queue_id = q.id and l.writer <> '0'
    )
    insert into trunkline.lookout as l (
        queue_id, writer, from_id, server_start, stragglers, open_xids, open_ids)
    select q.id, '0', g.id, pg_postmaster_start_time(),
           array(select v.id from live v where v.id < g.id order by v.id), o.xids, o.ids
    from (select max(v.id) from live v where v.id - v.previous >= 100) g (id),
         lateral (select coalesce(array_agg(u.xid), '{}'), array_agg(u.id)
                  from unnest(f.open_xids, f.open_ids) u (xid, id)
                  where u.id < g.id and not trunkline._is_uncovered(u.xid, pg_current_snapshot())
         ) o (xids, ids)
    on conflict (queue_id, writer) do update
    set (from_id, server_start, stragglers, open_xids, open_ids) = (
        excluded.from_id, excluded.server_start, excluded.stragglers, excluded.open_xids,
        excluded.open_ids);
end $$;

-- To be called when messages are live again under their old ids.
create or replace function trunkline._lower_lookout(q trunkline.queue, lowest bigint) returns void
language sql as $$
    insert into trunkline.lookout as l (queue_id, writer, from_id)
    select q.id, pg_current_xact_id(), lowest where lowest is not null
    on conflict (queue_id, writer) do update set from_id = least(l.from_id, excluded.from_id)
$$;
