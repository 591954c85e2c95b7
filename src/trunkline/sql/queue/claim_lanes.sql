-- The general path of a claim. It merges the heads of all lanes, and applies every rule: priorities,
-- deaths, keys, limits and filters.

-- Returns the first `depth` available messages of each lane.
create or replace function trunkline._lane_heads(
    q trunkline.queue, w trunkline.watermark, o trunkline.claim_options, at timestamptz,
    depth integer
) returns table (place tid, id bigint, priority smallint, key text, death text)
language sql stable as $$
    select e.ctid, e.id, e.priority, e.key,
           trunkline._death(q, trunkline._spent(e.attempt, e.excused), e.expires_at, at)
    from (
        (select m.ctid, m.* from trunkline.message m
         where m.queue_id = q.id and m.timed = 0 and m.store = q.store
           and m.id >= w.from_id and m.id < trunkline._horizon(w)
           and coalesce(m.leased_until <= at, true) and trunkline._matches(m, o)
         order by m.id limit depth)
        union all
        (select l.* from (
            select * from trunkline.lease_range t
            where t.queue_id = q.id and t.due between w.next_lapse and at
            order by t.due limit case when num_nonnulls(o.body_contains, o.headers_contain) = 0
                                      then depth + trunkline._row_budget() end
         ) r, lateral (
            select m.ctid, m.* from trunkline.message m
            where m.queue_id = q.id and m.timed = 0 and m.store = q.store
              and m.id between r.first_id and r.last_id and m.leased_until = r.due
              and trunkline._matches(m, o)
            order by m.id offset 0) l
         limit depth)
        union all
        select t.* from unnest(trunkline._lanes()) l (lane), lateral (
            select m.ctid, m.* from trunkline.message m
            where m.lane = l.lane and m.queue_id = q.id and m.store = q.store
              and (m.due, m.id) >= (trunkline._lane_time(w, l.lane), trunkline._lane_id(w, l.lane))
              and m.due <= at and trunkline._matches(m, o)
            order by m.due, m.id limit depth) t
    ) e
$$;

-- Locks the first `wanted` of these messages that are still available and that nobody else holds.
create or replace function trunkline._lock_available(
    q trunkline.queue, places tid[], at timestamptz, wanted integer
) returns tid[] language plpgsql as $$
begin
    return array(
        select m.ctid from trunkline.message m
        where m.store = q.store and m.ctid = any(places)
          and coalesce(m.due, m.leased_until, at) <= at and (m.timed = 0 or m.lane is not null)
        order by m.priority desc, m.id limit wanted for update skip locked);
end $$;

-- Locks the dying among the parked messages that follow these in their keys, looking at about `most`
-- in all. They would otherwise come back and die one at a time.
create or replace function trunkline._lock_dying_followers(
    q trunkline.queue, places tid[], at timestamptz, most integer
) returns tid[] language plpgsql as $$
begin
    return array(
        select t.ctid from trunkline.message t
        where t.store = q.store and t.lane is null and t.ctid = any(array(
            select f.ctid from (
                select d.key, max(d.id) as id, count(*) over () as keys from trunkline.message d
                where d.store = q.store and d.ctid = any(places) and num_nonnulls(d.key) = 1
                group by d.key
            ) k, lateral (
                select m.ctid, m.due, m.attempt, m.excused, m.expires_at from trunkline.message m
                where m.queue_id = q.id and m.store = q.store and m.key = k.key and m.id > k.id
                order by m.id limit most / k.keys) f
            where f.due <= at and trunkline._death(
                q, trunkline._spent(f.attempt, f.excused), f.expires_at, at) is not null))
        for update skip locked);
end $$;

-- Leases up to `o.wanted` messages from all lanes, and returns where they are. On the way it buries
-- the dying and parks those that wait for their key, so that neither uses up the batch. It is
-- `cut_short` if the budget for that ran out before the batch was full.
create or replace function trunkline._claim_lanes(
    q trunkline.queue, w trunkline.watermark, o trunkline.claim_options,
    out leased tid[], out cut_short boolean
) language plpgsql as $$
declare
    limited boolean := q.max_leased is not null or q.rate_limit is not null;
    wanted integer := case when limited then trunkline._allowance(q, o.wanted) else o.wanted end;
    rows_left integer := trunkline._row_budget() + wanted;
    burial_bytes_left bigint := trunkline._byte_budget();
    followers integer := 1;  -- how far past the dying to look
    depth integer := wanted;
    deepest integer := wanted + trunkline._reach() / 2;
    tried tid[] := '{}';
    at timestamptz;
    seen record;
    chosen tid[];
    changed integer;
    last_round boolean;
    stride integer;
    picked tid[];
    is_full boolean := false;  -- whether the next message would not fit in the bytes
    run record;
begin
    leased := '{}';
    cut_short := false;
    if wanted = 0 then
        return;
    end if;
    cut_short := trunkline._take_rechecks(q, w, rows_left) or trunkline._is_behind(w);
    loop
        at := clock_timestamp();
        select count(*) as entries, bool_or(c.key is not null) as keyed,
               array_agg(c.place) filter (where c.state = 'dying') as dying,
               array_agg(c.place) filter (where c.state = 'behind') as behind,
               array_agg(c.place) filter (where c.state = 'free') as free
        into seen
        from (select h.place, h.key,
                     case when h.place in (select unnest(tried)) then 'tried'
                          when h.death is not null then 'dying'
                          when h.key is null then 'free'
                          when h.id = (select t.id from trunkline._turn(q, h.key, at) t) then 'free'
                          else 'behind' end as state
              from (select * from trunkline._lane_heads(q, w, o, at, depth) e
                    order by e.priority desc, e.id limit depth) h
              offset 0) c;

        changed := 0;
        if seen.behind is not null then
            chosen := trunkline._lock_available(q, seen.behind, at, rows_left);
            rows_left := rows_left - cardinality(chosen);
            changed := trunkline._park(q, chosen);
        end if;
        if seen.dying is not null and rows_left > 0 then
            chosen := trunkline._lock_available(q, seen.dying, at, rows_left);
            if seen.keyed then
                followers := least(4 * followers, rows_left - cardinality(chosen));
                chosen := chosen || trunkline._lock_dying_followers(q, chosen, at, followers);
            end if;
            select * into chosen, burial_bytes_left
            from trunkline._fit(q, chosen, burial_bytes_left, 1);
            rows_left := rows_left - cardinality(chosen);
            changed := changed + trunkline._bury(q, chosen, null);
        end if;
        if changed > 0 then
            rows_left := rows_left - 20;  -- what another round costs
        end if;
        last_round := rows_left <= 0 or burial_bytes_left < 0 or seen.entries >= deepest;

        -- A change may have brought back an earlier message, which the next round will see.
        picked := '{}';
        stride := wanted - cardinality(leased);
        if seen.free is not null and (changed = 0 or last_round) then
            if seen.keyed and o.per_key > 1 and not o.interleave then
                stride := trunkline._heads_to_fill(q, seen.free, stride, o.per_key);
            end if;
            picked := trunkline._lock_available(q, seen.free, at, stride);
            if wanted > 1 then
                select * into picked, is_full from trunkline._fit_claim(q, leased, picked, o.max_bytes);
            end if;
        end if;
        if picked <> '{}' then
            chosen := trunkline._lease(
                q, case when seen.keyed then trunkline._take_keys(q, picked) else picked end, o, 1);
            leased := leased || chosen;
            tried := tried || picked || chosen;
            if o.per_key > 1 and not o.interleave then
                run := trunkline._lease_runs(q, leased, chosen, wanted, o);
                leased := leased || run.followers;
                tried := tried || run.followers;
                is_full := is_full or run.is_full;
            end if;
        end if;

        exit when cardinality(leased) >= wanted or is_full or last_round
               or (seen.entries < depth and changed = 0 and cardinality(picked) < stride);
        depth := case when seen.entries < depth then depth else least(2 * depth, deepest) end;
    end loop;

    if o.per_key > 1 and o.interleave then
        leased := leased || (trunkline._lease_runs(q, leased, leased, wanted, o)).followers;
    end if;
    if limited then
        perform trunkline._admit_leased(q, leased);
    end if;
    cut_short := (cut_short or last_round) and cardinality(leased) < wanted and not is_full;
end $$;
