-- Runs: several consecutive messages of one key, leased together. See keys.sql for turns.

-- Returns how many of these messages it takes to fill `room`, if each brings its key's run, or one
-- more than there are if they cannot. Reads no run past the one that fills it.
create or replace function trunkline._heads_to_fill(
    q trunkline.queue, heads tid[], room integer, per_key integer
) returns integer language plpgsql as $$
begin
    return coalesce((
        select s.n from (
            select row_number() over so_far as n,
                   sum(greatest(1, (
                       select count(*) from (
                           select from trunkline.message m
                           where m.queue_id = q.id and m.store = q.store and m.key = h.key
                             and m.id >= h.id
                           order by m.id limit least(per_key, room)) r
                   ))) over so_far as filled
            from (select c.id, c.key from trunkline.message c
                  where c.store = q.store and c.ctid = any(heads)
                  order by c.priority desc, c.id limit room - 1) h
            window so_far as (rows unbounded preceding)) s
        where s.filled >= room limit 1), least(cardinality(heads) + 1, room));
end $$;

-- Returns up to `depth` messages that directly follow each of `heads` in its key, with their places
-- in the run. A run ends before a message that is not due, is dying, fails the filter or has another
-- priority.
create or replace function trunkline._followers(
    q trunkline.queue, heads tid[], depth integer, at timestamptz, o trunkline.claim_options
) returns table (head bigint, priority smallint, place tid, run_position bigint)
language sql stable as $$
    select c.id, c.priority, r.ctid, r.run_position
    from trunkline.message c, lateral (
        select n.ctid, 1 + row_number() over run as run_position, bool_and(n.fit) over run as fit
        from (select m.id, m.ctid,
                     m.due <= at and m.priority = c.priority
                     and trunkline._death(
                         q, trunkline._spent(m.attempt, m.excused), m.expires_at, at) is null
                     and trunkline._matches(m, o) as fit
              from trunkline.message m
              where m.queue_id = q.id and m.store = q.store and m.key = c.key and m.id > c.id
                and (not q.dead_letters_block_key or m.id < coalesce((
                    select d.id from trunkline.dead_letter d
                    where d.queue_id = q.id and d.key = c.key order by d.key, d.id limit 1),
                    m.id + 1))
              order by m.id limit depth) n
        window run as (order by n.id)) r
    where c.store = q.store and c.ctid = any(heads) and r.fit
$$;

-- Leases followers of `heads`, which are among the `leased`, until there are `total` in all. Returns
-- where they now are, and whether `o.max_bytes` stopped it. A run also ends before a message that is
-- locked. Runs fill one after another, or all in step if `o.interleave`.
create or replace function trunkline._lease_runs(
    q trunkline.queue, leased tid[], heads tid[], total integer, o trunkline.claim_options,
    out followers tid[], out is_full boolean
) language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    room integer := total - cardinality(leased);
    longest integer := least(o.per_key - 1, room);
    depth integer := longest;
    wanted record;
    runs record;
begin
    followers := '{}';
    if o.interleave and cardinality(heads) > 1 then
        -- Start from an even share, and look further only while short runs leave room.
        depth := least(longest, ceil(room::numeric / cardinality(heads)));
        while depth < longest and (
            select count(*) < room and max(f.run_position) > depth
            from trunkline._followers(q, heads, depth, at, o) f
        ) loop
            depth := least(longest, 2 * depth);
        end loop;
    end if;

    select array_agg(w.place) as places, array_agg(w.head) as heads,
           array_agg(w.run_position) as positions
    into wanted from (
        select * from trunkline._followers(q, heads, depth, at, o) f
        order by case when o.interleave then f.run_position end, f.priority desc, f.head,
                 f.run_position
        limit room) w;
    select * into wanted.places, is_full
    from trunkline._fit_claim(q, leased, wanted.places, o.max_bytes);

    for runs in
        with locked as (
            select w.place, w.run_position,
                   bool_and(l.ctid is not null)
                       over (partition by w.head order by w.run_position) as unbroken
            from unnest(wanted.places, wanted.heads, wanted.positions) w (place, head, run_position)
            left join lateral (
                select m.ctid from trunkline.message m
                where m.store = q.store and m.ctid = w.place
                for update skip locked) l on l.ctid = w.place
        )
        select l.run_position::integer, array_agg(l.place) as places
        from locked l where l.unbroken group by 1
    loop
        followers := followers || trunkline._lease(q, runs.places, o, runs.run_position);
    end loop;
    if followers <> '{}' then
        perform trunkline._widen_key_locks(q, followers);
    end if;
end $$;
