-- Rechecks: the second look at keys whose turn may have passed unseen. keys.sql says why.

-- Passes on the turns of the dead letters' keys, for one page of letters after an id. Asks for a
-- recheck of the next page if there is one, and returns whether it did.
create or replace function trunkline._unblock_page(q trunkline.queue, after_id bigint)
returns boolean language plpgsql as $$
declare
    page record;
begin
    select array_agg(d.key) filter (where d.key is not null) as keys, max(d.id) as last_id,
           count(*) = trunkline._row_budget() as is_full
    into page from (select t.id, t.key from trunkline.dead_letter t
                    where t.queue_id = q.id and t.id > after_id
                    order by t.id limit trunkline._row_budget()) d;
    perform trunkline._request_recheck(q, (trunkline._promote(q, page.keys)).missed);
    insert into trunkline.recheck (queue_id, due, keys, letters_after)
    select q.id, trunkline._writer_clock(), '{}', page.last_id where page.is_full;
    return page.is_full;
end $$;

-- To be called when dead letters stop blocking their keys. More may die before that commits, so
-- receivers go through them all afterwards.
create or replace function trunkline._unblock_keys(q trunkline.queue) returns void
language plpgsql as $$
begin
    perform trunkline._promote(q, array(
        select d.key from trunkline.dead_letter d where d.queue_id = q.id and d.key is not null
        order by d.key limit trunkline._row_budget()));
    insert into trunkline.recheck (queue_id, due, keys, letters_after)
    values (q.id, trunkline._writer_clock(), '{}', 0);
end $$;

-- Deletes rechecks that nobody else has locked, and looks at their keys. Returns whether any of those
-- keys is done with, and whether a page of dead letters is left.
create or replace function trunkline._do_rechecks(
    q trunkline.queue, places tid[], out progress boolean, out pages_left boolean
) language plpgsql as $$
declare
    waiting text[];
    missed text[];
    after_id bigint;
begin
    with taken as (
        delete from trunkline.recheck t where t.ctid = any(array(
            select r.ctid from trunkline.recheck r where r.ctid = any(places) for update skip locked))
        returning t.keys, t.letters_after
    )
    select array(select unnest(t.keys) from taken t), (select min(t.letters_after) from taken t)
    into waiting, after_id;
    if q.dead_letters_block_key or after_id is not null then
        -- The option may have been lifted since the caller read it. See _unblock_keys.
        q.dead_letters_block_key := (
            select t.dead_letters_block_key from trunkline.queue t where t.id = q.id);
    end if;
    missed := (trunkline._promote(q, waiting)).missed;
    if missed is not null then
        perform trunkline._request_recheck(q, missed);
    end if;
    progress := missed is null or cardinality(missed) < cardinality(waiting);
    pages_left := after_id is not null and trunkline._unblock_page(q, after_id);
exception when serialization_failure then
    progress := false;  -- A transaction with a newer snapshot has taken them.
    pages_left := false;
end $$;

-- Looks again at about `budget` of the keys that wait for a recheck, and returns whether it left
-- some for want of budget. The caller's own rechecks must outlast its commit, so it keeps those, and
-- only looks at a few of their keys.
create or replace function trunkline._take_rechecks(
    q trunkline.queue, w trunkline.watermark, budget integer
) returns boolean language plpgsql as $$
declare
    r record;
    others tid[];
    own_rows integer := 0;
    own_keys text[] := '{}';
    result record;
begin
    for r in
        select t.ctid, t.keys, t.writer = pg_current_xact_id_if_assigned() as own,
               -- This statement has just looked at them, unless it had to leave that to others.
               t.due < statement_timestamp() or trunkline._is_serializable() as stale
        from trunkline.recheck t
        where t.queue_id = q.id and (t.due, t.serial) >= (
            trunkline._lane_time(w, trunkline._recheck_lane()),
            trunkline._lane_id(w, trunkline._recheck_lane()))
        order by t.due, t.serial
    loop
        if r.own then
            own_rows := own_rows + 1;
            if r.stale and cardinality(own_keys) < 20 and not r.keys <@ own_keys then
                own_keys := own_keys || r.keys[:20];
            end if;
        else
            others := others || r.ctid;
            budget := budget - cardinality(r.keys);
        end if;
        exit when budget <= 0 or own_rows = 200;
    end loop;
    if own_keys <> '{}' then
        perform trunkline._promote(q, own_keys);
    end if;
    if others is null then
        return false;
    end if;
    result := trunkline._do_rechecks(q, others);
    return result.pages_left or (budget <= 0 and result.progress);
end $$;
