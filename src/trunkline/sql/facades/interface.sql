-- All that a facade may use of the engine, besides its public functions and its types.
-- tests/facades/test_interface.py reads these lists, and checks the facades against them.
--
-- Tables, of which a facade writes only the columns that are marked as its own:
--   queue  binding
-- Rights:
--   _caller  _role  _queue  _may  _reader_may  _require_owner
-- Sending:
--   _send_options  _send  _send_one  _check_batch  _bind  _routes  _subscribers
-- Receiving and removing:
--   _claim_options  _claim  _remove_ids  _remove_one
-- Values:
--   _body  _body_jsonb  _received_at  _refuse
-- The rest of this file, for the looser rules of PGMQ, which goes by id and has no receipts:
--   _get  _list  _lease_ids  _set_cut_short  _assign_keys  _reschedule  _rewrite  _summary
--   _lock_archived  _put_archived  _delete_archived  _view_query

-- Returns the live message with this id, if there is one. With `locking` it locks it first, and
-- waits for a transaction that holds it.
create or replace function trunkline._get(q trunkline.queue, id bigint, locking boolean default false)
returns setof trunkline.entry language plpgsql as $$
begin
    if locking then
        perform trunkline._lock(q, array[id], null);
    end if;
    return query select (trunkline._entry(m)).* from trunkline._message(q, _get.id) m;
end $$;

-- Returns the next `size` live messages after an id, in order. `express_only` is a cheap way to
-- those that were sent with no options and have not come back.
create or replace function trunkline._list(
    q trunkline.queue, after_id bigint, size integer, express_only boolean default false
) returns setof trunkline.entry language plpgsql as $$
begin
    return query select (trunkline._entry(m)).* from trunkline._page(q, after_id, size, express_only) m;
end $$;

-- Returns where these messages are, in input order.
create or replace function trunkline._places(q trunkline.queue, ids bigint[])
returns table (place tid, n bigint) language sql stable as $$
    select m.ctid, u.n from unnest(ids) with ordinality u (id, n), unnest('{0,1}'::smallint[]) t (timed),
        lateral (select e.ctid from trunkline.message e
                 where e.queue_id = q.id and e.timed = t.timed and e.store = q.store and e.id = u.id
                 offset 0) m
$$;

-- As _claim, but among these messages alone, in id order and whatever their keys. It buries those
-- that are dying, within the budget of bytes.
create or replace function trunkline._lease_ids(
    q trunkline.queue, ids bigint[], o trunkline.claim_options
) returns setof trunkline.entry language plpgsql as $$
declare
    limited boolean := q.max_leased is not null or q.rate_limit is not null;
    wanted integer := case when q.paused then 0 when limited then trunkline._allowance(q, o.wanted)
                           else o.wanted end;
    at timestamptz;
    places tid[];
    dying boolean;
begin
    foreach dying in array array[true, false] loop
        at := clock_timestamp();  -- A burial makes its key's next message due as of then.
        places := array(
            select m.ctid from trunkline.message m
            where m.store = q.store and m.ctid = any(array(select p.place from trunkline._places(q, ids) p))
              and coalesce(m.due, m.leased_until, at) <= at and trunkline._matches(m, o)
              and dying = (trunkline._death(
                  q, trunkline._spent(m.attempt, m.excused), m.expires_at, at) is not null)
            order by m.id limit case when wanted = 0 or not dying then wanted end
            for update skip locked);
        places := (trunkline._fit(
            q, places, case when dying then trunkline._byte_budget() else o.max_bytes end, 1)).places;
        perform trunkline._bury(q, places, null) where dying;
    end loop;
    places := trunkline._lease(q, places, o, null);
    perform trunkline._admit_leased(q, places) where limited;
    return query select * from trunkline._entries(q, places);
    perform trunkline._remove(q, places, q.archive) where o.remove;
end $$;

-- Records whether a claim that the caller has put together ran out of budget. See cut_short.
create or replace function trunkline._set_cut_short(q trunkline.queue, cut_short boolean)
returns void language plpgsql as $$
declare
    w trunkline.watermark := trunkline._watermark(q);
begin
    if cut_short or w.cut_short then
        perform trunkline._raise_watermark(q, w, null, cut_short);
    end if;
end $$;

-- Gives keys to those of these messages that have none. A leased one then keeps its key's younger
-- messages waiting until it is settled. Unless `waiting`, it passes over those that are locked.
create or replace function trunkline._assign_keys(
    q trunkline.queue, ids bigint[], keys text[], waiting boolean
) returns void language plpgsql as $$
declare
    places tid[];
    at timestamptz;
begin
    if waiting then
        places := trunkline._lock(q, ids, null);
    else
        select array_agg(l.ctid order by p.n), array_agg(keys[p.n] order by p.n) into places, keys
        from trunkline._places(q, ids) p, lateral (
            select m.ctid from trunkline.message m where m.store = q.store and m.ctid = p.place
            for update skip locked) l;
    end if;
    at := trunkline._writer_clock();
    with keyed as (
        update trunkline.message m
        set key = u.key, timed = 1, due = greatest(at, m.due, m.leased_until),
            -- Each key's first stays in a lane, and brings the others back after its turn.
            lane = case when u.first or m.leased_until is not null
                        then trunkline._waiting_lane(m.priority) end
        from (select k.place, k.key,
                     row_number() over (partition by k.key collate "C" order by k.n) = 1 as first
              from unnest(places, keys) with ordinality k (place, key, n)
              where exists (select from trunkline.message e
                            where e.store = q.store and e.ctid = k.place and e.key is null offset 0)) u
        where m.store = q.store and m.ctid = u.place
        returning m.ctid
    )
    select array_agg(k.ctid) into places from keyed k;
    perform trunkline._rewind(q, places, '{key}');
end $$;

-- Makes messages available at a given time, or now if that has passed, and returns them by id. For
-- one that has a lease, that is when the lease ends. Waits for a transaction that holds one.
create or replace function trunkline._reschedule(
    q trunkline.queue, ids bigint[], available_at timestamptz
) returns setof trunkline.entry language plpgsql as $$
declare
    places tid[] := trunkline._lock(q, ids, null);
    at timestamptz;
    announced boolean;
begin
    if num_nonnulls(variadic places) > 0 then
        at := trunkline._writer_clock();
        return query
        with changed as (
            update trunkline.message m
            set timed = 1, lane = trunkline._waiting_lane(m.priority),
                due = greatest(at, _reschedule.available_at),
                leased_until = case when m.leased_until is not null
                                    then greatest(at, _reschedule.available_at) end
            where m.store = q.store and m.ctid = any(places)
            returning (trunkline._entry(m)).*
        )
        select * from changed c order by c.id;
        announced := available_at <= at and trunkline._announce(q);
    end if;
end $$;

-- Overwrites a locked message with an entry's times, attempt, headers and jsonb body. A body that is
-- the same as jsonb keeps its text. Given a key, it leaves the one that it had.
create or replace function trunkline._rewrite(
    q trunkline.queue, e trunkline.entry, received_at timestamptz
) returns void language plpgsql as $$
declare
    -- Only a first lease may stay on the express lane, so the row moves before it changes.
    was trunkline.entry := (select r from trunkline._reschedule(q, array[e.id], e.available_at) r);
    same_body boolean := trunkline._body_jsonb(was.body, was.body_jsonb)
                         is not distinct from e.body_jsonb;
    place tid;
begin
    update trunkline.message m
    set attempt = e.attempt, sent_at = e.sent_at, headers = e.headers,
        receipt = case when received_at = trunkline._received_at(m.receipt) then m.receipt
                       else trunkline._microseconds(received_at) end,
        body = case when same_body then m.body end,
        body_jsonb = case when same_body then m.body_jsonb else e.body_jsonb end,
        key = coalesce(e.key, m.key), run_position = case when e.key is null then m.run_position end
    where m.queue_id = q.id and m.timed = 1 and m.store = q.store and m.id = e.id
    returning m.ctid into place;
    if e.key is not null then
        perform trunkline._rewind(q, array[place], '{key}');
        perform trunkline._leave_keys(q, array[was.key], array[was.id]);
    end if;
end $$;

-- Returns how many live messages a queue has, how many of them are neither delayed nor leased, when
-- the first and the last were sent, and the last id given out. Past 10,000 it estimates the counts.
create or replace function trunkline._summary(
    q trunkline.queue, out live bigint, out visible bigint, out oldest timestamptz,
    out newest timestamptz, out last_id bigint
) language plpgsql as $$
declare
    hidden smallint := trunkline._hidden_store(q);
    at timestamptz := clock_timestamp();
begin
    select min(e.oldest), max(e.newest), 0, 0, trunkline._next_id(q) - 1
    into oldest, newest, live, visible, last_id
    from trunkline._spans(q) t, lateral (
        select (select m.sent_at from trunkline.message m
                where m.queue_id = q.id and m.timed = t.timed and m.store = q.store
                  and m.id between t.low and t.high
                order by m.id limit 1) as oldest,
               (select m.sent_at from trunkline.message m
                where m.queue_id = q.id and m.timed = t.timed and m.store = q.store
                  and m.id between t.low and t.high
                order by m.id desc limit 1) as newest
        offset 0) e;
    if oldest is not null then
        select sum(c.n), sum(c.n - c.delayed - c.leased) into live, visible
        from trunkline._spans(q) t,
             trunkline._count_source(q, t.timed, t.low, t.high, 10000, hidden, true, at) c;
    end if;
end $$;

-- Locks an archived message and returns it, or null.
create or replace function trunkline._lock_archived(
    q trunkline.queue, wanted bigint, out a trunkline.archive
) language plpgsql as $$
begin
    select * into a from trunkline.archive t where t.queue_id = q.id and t.id = wanted for update;
end $$;

-- Adds a row to the archive, or overwrites the one with the id `replacing`, which is locked. Raises
-- a unique violation if another has its id.
create or replace function trunkline._put_archived(
    q trunkline.queue, a trunkline.archive, received_at timestamptz, replacing bigint
) returns void language plpgsql as $$
begin
    a.receipt := trunkline._microseconds(received_at);
    if a.id is distinct from replacing
       and exists (select from trunkline.archive t where t.queue_id = q.id and t.id = a.id) then
        raise unique_violation using message = format('message %s is already archived', a.id);
    elsif replacing is null then
        a.queue_id := q.id;
        a.period := trunkline._period_for(q);
        a.priority := 0;
        insert into trunkline.archive select a.*;
    else
        update trunkline.archive t
        set id = a.id, attempt = a.attempt, sent_at = a.sent_at, receipt = a.receipt,
            archived_at = a.archived_at, available_at = a.available_at, headers = a.headers,
            body = a.body, body_jsonb = a.body_jsonb
        where t.queue_id = q.id and t.id = replacing;
    end if;
end $$;

create or replace function trunkline._delete_archived(q trunkline.queue, ids bigint[]) returns void
language plpgsql as $$
declare
    wanted bigint;
begin
    foreach wanted in array ids loop
        delete from trunkline.archive a where a.queue_id = q.id and a.id = wanted;
    end loop;
end $$;

-- Returns a query for a view of a queue's live or `archived` messages, which only a consumer can
-- read. Its columns are id, attempt, receipt, sent_at, available_at, leased_until or archived_at,
-- body, body_jsonb and headers. With `by_name` it follows whichever queue has the name, and cannot
-- lock rows.
create or replace function trunkline._view_query(
    q trunkline.queue, archived boolean, by_name boolean default false
) returns text language sql stable as $$
    select format(
        case when archived then
            'select m.id, m.attempt, m.receipt, m.sent_at, m.available_at, m.archived_at, m.body,
                    m.body_jsonb, m.headers
             from trunkline.archive m %1$s where m.queue_id = %2$s'
        else
            'select m.id, m.attempt, m.receipt, m.sent_at,
                    coalesce(m.due, m.leased_until, m.sent_at) as available_at, m.leased_until,
                    m.body, m.body_jsonb, m.headers
             from trunkline.message m %1$s
             where m.queue_id = %2$s and m.timed in (0, 1) and m.store = %3$s'
        end || ' and trunkline._require_reader(%4$s, %5$L)',
        variadic case when by_name
            then array[format('join trunkline.queue q on q.name = %L', q.name), 'q.id', 'q.store',
                       'q.wakeup', q.name]
            else array['', q.id::text, q.store::text, quote_literal(q.wakeup), q.name] end)
$$;
