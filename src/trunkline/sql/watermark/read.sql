-- Watermarks keep scans off the dead index entries that removed messages leave, whether or not
-- vacuum may remove those yet. docs/design.md explains them, with a worked example.
--
-- A watermark promises that nothing a scan looks for lies below it, with these exceptions:
--
--   * A transaction that was open may commit entries below it, or let go of rows that it holds. The
--     watermark lists each with its lowest position, and a scan that sees one finished starts there.
--   * A message may come back under its old id. A row in trunkline.rewind says so.
--   * An express lease below it may lapse. A row in trunkline.lease_range says where and when.
--   * The clock may be set back, which clock.sql detects.
--
-- This file reads watermarks. raise.sql works out those of claims, and save.sql writes them all.

create or replace function trunkline._server_start() returns timestamptz
language sql stable as $$ select pg_postmaster_start_time() $$;

-- A snapshot does not list subtransactions, so it alone would call them all finished.
create or replace function trunkline._has_finished(xid xid8, seen pg_snapshot) returns boolean
language sql as $$
    select pg_visible_in_snapshot(xid, seen) and pg_xact_status(xid) is distinct from 'in progress'
$$;

-- Returns whether an id is the caller's, or may be that of one of its subtransactions. SQL cannot
-- tell whose a subtransaction is, but it is younger than its parent, and no snapshot lists it. Taking
-- a rival's for one's own only starts a scan lower.
create or replace function trunkline._may_be_own(xid xid8, seen pg_snapshot) returns boolean
language sql stable as $$
    select (xid = pg_current_xact_id_if_assigned()
            or (xid > pg_current_xact_id_if_assigned() and pg_visible_in_snapshot(xid, seen))) is true
$$;

-- Returns whether the caller may see what a listed transaction wrote, or take what it locked.
create or replace function trunkline._is_uncovered(xid xid8, seen pg_snapshot) returns boolean
language sql as $$
    select trunkline._has_finished(xid, seen) or trunkline._may_be_own(xid, seen)
$$;

-- Returns a watermark as it holds for the caller: lowered for each listed transaction that `seen`
-- shows as finished, or that is the caller's own. For no watermark, returns the very bottom.
create or replace function trunkline._lowered(inout w trunkline.watermark, seen pg_snapshot)
language plpgsql as $$
declare
    xid xid8;
    i integer := 0;
begin
    if w.from_id is null then
        w.server_start := trunkline._server_start();
        select 0, 0, 0, 0, '-infinity', '-infinity', 'infinity', false
        into w.next_id, w.from_id, w.claimed_to, w.furthest_id, w.taken_at, w.from_time,
             w.next_lapse, w.cut_short;
    elsif w.open_xids is not null and w.server_start <> trunkline._server_start() then
        -- The ids may be another server's, so take each to have finished. One that was prepared is
        -- still open, and is listed afresh with the position of the watermark as a whole.
        select least(w.next_id, min(o.id)), least(w.taken_at, min(o.at))
        into w.next_id, w.taken_at from unnest(w.open_ids, w.open_times) o (id, at);
        select least(w.from_id, w.next_id), least(w.claimed_to, w.next_id),
               least(w.from_time, w.taken_at), null, null, null
        into w.from_id, w.claimed_to, w.from_time, w.open_xids, w.open_ids, w.open_times;
    end if;
    if w.clock_resets <> trunkline._clock_resets() then
        w.taken_at := '-infinity';
        w.from_time := '-infinity';
        w.open_times := array(select w.from_time from unnest(w.open_xids));
    end if;

    -- The oldest come first, so the first that counts is often as low as any.
    foreach xid in array coalesce(w.open_xids, '{}') loop
        i := i + 1;
        continue when not trunkline._is_uncovered(xid, seen);
        if w.open_ids[i] < w.from_id then
            w.from_id := w.open_ids[i];
            w.claimed_to := least(w.claimed_to, w.from_id);
        end if;
        w.from_time := least(w.from_time, w.open_times[i]);
        exit when w.from_id <= all(w.open_ids[i + 1:]) and w.from_time <= all(w.open_times[i + 1:]);
    end loop;
end $$;

create or replace function trunkline._newest_watermark(q trunkline.queue, of_scan text, of_key text)
returns setof trunkline.watermark language sql stable as $$
    select * from trunkline.watermark w
    where w.queue_id = q.id and w.scan = of_scan collate "C" and w.key = of_key collate "C"
    order by w.taken_at desc, w.serial desc limit 1
$$;

-- Returns where a claim in this transaction starts.
create or replace function trunkline._watermark(q trunkline.queue) returns trunkline.watermark
language plpgsql as $$
declare
    w trunkline.watermark;
begin
    select * into w from trunkline._newest_watermark(q, 'claim', '');
    -- A reset of the clock that has since been made up is noticed when the watermark is next raised.
    return case when w.open_xids is null and w.taken_at <= clock_timestamp() then w
                else trunkline._lowered(w, pg_current_snapshot()) end;
end $$;

-- Returns where a key or inspect scan starts under the calling statement's snapshot, or no row if
-- it has no watermark.
create or replace function trunkline._scan_start(q trunkline.queue, of_scan text, of_key text)
returns table (from_id bigint, stragglers bigint[]) language sql stable as $$
    select least(
               case when w.open_xids is null then w.from_id
                    else (trunkline._lowered(w, pg_current_snapshot())).from_id end,
               (select min(r.from_id) from trunkline.rewind r
                where r.queue_id = q.id and r.scan = of_scan collate "C"
                  and r.key = of_key collate "C")),
           w.stragglers
    from trunkline._newest_watermark(q, of_scan, of_key) w
$$;

-- The rechecks are read in order of time like the timed lanes, and have their position after those.
create or replace function trunkline._recheck_lane() returns smallint
language sql immutable as $$ select 11::smallint $$;

-- These two return the due time and the id at which a lane starts.
create or replace function trunkline._lane_time(w trunkline.watermark, lane smallint)
returns timestamptz language sql immutable as $$ select least(w.lane_times[lane], w.from_time) $$;

create or replace function trunkline._lane_id(w trunkline.watermark, lane smallint)
returns bigint language sql immutable as $$
    select case when w.lane_times[lane] < w.from_time then w.lane_ids[lane]
                else -9223372036854775807 end
$$;

-- Returns whether a late commit has lowered the watermark so far that a claim cannot be asked to
-- step over all that was leased since. Claims then stop at `_horizon`, until it has caught up.
create or replace function trunkline._is_behind(w trunkline.watermark) returns boolean
language sql immutable as $$ select w.furthest_id - w.from_id > trunkline._reach() $$;

create or replace function trunkline._horizon(w trunkline.watermark) returns bigint
language sql immutable as $$
    select case when trunkline._is_behind(w) then w.from_id + trunkline._reach()
                else 9223372036854775807 end
$$;

-- Returns the lowest id that an express message can have, leased or not, given a claim watermark.
create or replace function trunkline._express_start(q trunkline.queue, w trunkline.watermark)
returns table (id bigint) language sql stable as $$
    select least(w.from_id, w.locked_from, (
        select case when count(*) < trunkline._reach() then min(r.first_id) else 0 end
        from (select t.first_id from trunkline.lease_range t
              where w.next_lapse < 'infinity' and t.queue_id = q.id and t.due >= w.next_lapse
              order by t.due limit trunkline._reach()) r))
    offset 0
$$;
