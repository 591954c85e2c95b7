-- Where to look for a queue's messages by id. The express lane has the claim watermark. For the rest,
-- upkeep keeps an inspect watermark: an id below which there are only the few that it lists.

-- Returns the stretches of ids, in order, that may hold a queue's messages outside the express lane.
create or replace function trunkline._timed_spans(q trunkline.queue)
returns table (low bigint, high bigint) language sql stable as $$
    select s.* from (
        select coalesce(w.from_id, 0), w.stragglers
        from (select) always left join trunkline._scan_start(q, 'inspect', '') w on true offset 0
    ) b (from_id, stragglers), lateral (
        select i, i from unnest(b.stragglers) i where i < b.from_id
        union all
        select b.from_id, 9223372036854775807) s
$$;

-- Returns the stretches of ids that may hold a queue's messages, in any lane.
create or replace function trunkline._spans(q trunkline.queue)
returns table (timed smallint, low bigint, high bigint) language plpgsql as $$
declare
    w trunkline.watermark := trunkline._watermark(q);
begin
    return query
    select 0::smallint, e.id, 9223372036854775807 from trunkline._express_start(q, w) e
    union all
    select 1::smallint, s.* from trunkline._timed_spans(q) s;
end $$;

-- Returns the next `size` live messages after an id, in any state, in order.
create or replace function trunkline._page(
    q trunkline.queue, after_id bigint, size integer, express_only boolean default false
) returns setof trunkline.message language sql stable as $$
    select m.* from trunkline._spans(q) s, lateral (
        select * from trunkline.message e
        where e.queue_id = q.id and e.timed = s.timed and e.store = q.store
          and e.id > greatest(after_id, s.low - 1) and e.id <= s.high
        order by e.id limit size) m
    where s.timed = 0 or not express_only
    order by m.id limit size
$$;

-- Raises a queue's inspect watermark past the last wide gap among its first thousand messages. Only
-- upkeep calls it, so it has no rival.
create or replace function trunkline._raise_inspect_watermark(q trunkline.queue) returns void
language plpgsql as $$
declare
    claims trunkline.watermark := trunkline._watermark(q);
    -- An express message can move to a timed lane at any time.
    top bigint := least(claims.next_id, (select s.id from trunkline._express_start(q, claims) s));
    raised trunkline.watermark;
begin
    if top <= (select max(s.low) from trunkline._timed_spans(q) s) then
        return;
    end if;
    raised := (
        with live as materialized (
            select e.id, lag(e.id, 1, -100::bigint) over (order by e.id) as previous from (
                select m.id from trunkline._timed_spans(q) s, lateral (
                    select m.id from trunkline.message m
                    where m.queue_id = q.id and m.timed = 1 and m.store = q.store
                      and m.id between s.low and least(s.high, top - 1)
                    order by m.id limit 1000) m
                union all
                select top
                order by 1 limit 1000) e
        )
        select trunkline._derive_watermark(
            q, claims, pg_current_snapshot(), 'inspect', '', g.id,
            array(select v.id from live v where v.id < g.id order by v.id))
        from (select max(v.id) from live v where v.id - v.previous >= 100) g (id));
    perform trunkline._save_watermarks(q, array[raised]);
end $$;
