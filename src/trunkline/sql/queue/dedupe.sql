-- Deduplication. A key is taken from its message's send until that message leaves the queue, and
-- then for the queue's dedupe window.
--
-- A sender takes a free key by inserting the row after its last, so twins meet in the primary key,
-- at any isolation level. It never inserts where it sees a row, and so waits neither for a consumer
-- who is freeing the key nor for upkeep deleting it. A key in steady use keeps its last row, which
-- is read first, ahead of all the dead ones.

-- Returns a key's last row, if it has one, and whether that makes it taken.
create or replace function trunkline._dedupe_row(q trunkline.queue, wanted text)
returns table (place tid, serial bigint, id bigint, live boolean, taken boolean)
language sql stable as $$
    select d.ctid, d.serial, d.id, d.live, coalesce(d.until > clock_timestamp(), true)
           -- A row outlasts its message if a crash emptied the unlogged store.
           and (not d.live or exists (select from trunkline._message(q, d.id)))
    from trunkline.dedupe d where d.queue_id = q.id and d.key = wanted collate "C" and d.serial >= 0
    order by d.serial desc limit 1
$$;

-- Takes a key for a new message, unless another has it than the live message `ousted`. Returns
-- the id that the key now stands for, and the new message's, which it draws if it must.
create or replace function trunkline._take_dedupe(
    q trunkline.queue, wanted text, expires_at timestamptz, ousted bigint,
    inout new_id bigint, out holder bigint
) language plpgsql as $$
declare
    last record;
    doomed boolean;    -- whether that row is being deleted
    serials bigint[];  -- where the row goes, and then where a twin who sees otherwise would look
    added tid[];
begin
    loop
        select * into last from trunkline._dedupe_row(q, wanted);
        if last.taken and (last.live and last.id = ousted) is not true then
            holder := last.id;
            return;
        elsif not found then
            serials := '{0,1}';
        else
            perform from trunkline.dedupe d where d.ctid = last.place for key share skip locked;
            doomed := not found;
            serials := case when doomed and last.serial > 0 then array[last.serial + 1, 0]
                            else array[last.serial + 1] end;
            if last.live and not last.taken then
                update trunkline.dedupe t set live = false, until = clock_timestamp()
                where t.ctid = (select d.ctid from trunkline.dedupe d
                                where d.ctid = last.place and d.until is null
                                for no key update skip locked);
            end if;
        end if;

        holder := coalesce(new_id, trunkline._draw_id(q));
        new_id := holder;
        -- The second follows from the first, so that a twin who loses is left holding no lock.
        with first as (
            insert into trunkline.dedupe as d (queue_id, key, serial, id, until)
            values (q.id, wanted, serials[1], holder, expires_at + q.dedupe_window)
            on conflict do nothing returning d.ctid
        ), second as (
            insert into trunkline.dedupe as d (queue_id, key, serial, id, live, until)
            select q.id, wanted, serials[2], holder, false, clock_timestamp()
            from first where serials[2] is not null
            on conflict do nothing returning d.ctid
        )
        select array(select * from first union all select * from second) into added;

        if doomed and current_setting('transaction_isolation') <> 'read committed' then
            -- If the row has gone by now, a twin that this snapshot hides may have started afresh.
            -- Locking it then raises a serialization failure.
            perform from trunkline.dedupe d where d.ctid = last.place for key share skip locked;
        end if;
        if cardinality(added) = cardinality(serials) and not exists (
            select from (select d.id from trunkline.dedupe d
                         where d.queue_id = q.id and d.key = wanted collate "C" and d.serial >= 0
                           and d.id <> holder
                         order by d.serial desc limit 1) other
            where other.id is distinct from last.id
        ) then
            if last.id is null then
                delete from trunkline.dedupe d where d.ctid = added[2];
            end if;
            return;
        end if;
        delete from trunkline.dedupe d where d.ctid = any(added);
    end loop;
end $$;

-- Takes the free keys of a batch. `ids` has each message's id, or its first twin's. `drawn` has the
-- id only where the message is to be inserted. Keys are taken in order, so batches cannot deadlock.
create or replace function trunkline._deduplicate(
    q trunkline.queue, dedupes text[], expires_at timestamptz, out ids bigint[], out drawn bigint[]
) language plpgsql as $$
begin
    with looked as materialized (
        select o.*, case when o.key is null or (o.first and o.holder is null)
                         then nextval((select trunkline._ids(q))) end as drawn
        from (select k.n, k.key collate "C", h.id as holder,
                     row_number() over (partition by k.key collate "C" order by k.n) = 1 as first
              from unnest(dedupes) with ordinality k (key, n)
              left join lateral (
                  select r.id from trunkline._dedupe_row(q, k.key) r where r.taken) h on true
              order by k.n) o
    ), settled as materialized (
        select l.n, l.key, l.drawn,
               case when l.key is null or l.drawn is null then l.holder
                    else (trunkline._take_dedupe(q, l.key, expires_at, null, l.drawn)).holder
               end as holder
        from (select * from looked order by key) l
    )
    select array_agg(r.id order by r.n),
           array_agg(case when r.drawn = r.id then r.id end order by r.n)
    into ids, drawn
    from (select s.n, s.drawn, coalesce(max(s.holder) over (partition by s.key), s.drawn) as id
          from settled s) r;
end $$;

-- Gives a new body to a message that waits, and returns whether it could.
create or replace function trunkline._replace(
    q trunkline.queue, waiting bigint, new_body json, new_headers jsonb
) returns boolean language plpgsql as $$
begin
    update trunkline.message t set body = new_body, body_jsonb = null, headers = new_headers
    where t.store = q.store and t.ctid = (
        select m.ctid from trunkline.message m
        where m.queue_id = q.id and m.track = 1 and m.store = q.store and m.id = waiting
          and m.leased_until is null and coalesce(m.expires_at > clock_timestamp(), true)
        for update skip locked);
    return found;
end $$;

-- Waits for any open transaction that has called it for the same twin. The lock is an index entry
-- for a row that nobody will ever see. Advisory locks would run out after some thousands of keys.
create or replace function trunkline._lock_replacements(
    q trunkline.queue, dedupe_key text, twin bigint
) returns void language plpgsql as $$
declare
    place tid;
begin
    insert into trunkline.dedupe as d (queue_id, key, serial, id)
    values (q.id, dedupe_key, -twin, 0) returning d.ctid into place;
    delete from trunkline.dedupe d where d.ctid = place;
end $$;

-- Sends one message with a dedupe key, and returns its id or its twin's. When `replacing`, a twin
-- that waits gets the new body. If a consumer has the twin, the new body must still be seen, so it
-- goes out as a new message that takes the key over.
create or replace function trunkline._send_once(
    q trunkline.queue, body json, headers jsonb, delay interval, deliver_at timestamptz, key text,
    dedupe_key text, priority integer, ttl interval, replacing boolean
) returns bigint language plpgsql as $$
declare
    place record := trunkline._place(delay, deliver_at, priority, ttl, true);
    take record;
    locked bigint;
    ousted bigint;
begin
    if dedupe_key is null then
        perform trunkline._refuse('dedupe', 'given when replace is true', null);
    end if;
    loop
        take := trunkline._take_dedupe(q, dedupe_key, place.expires_at, ousted, null);
        exit when take.holder = take.new_id;
        if not replacing or take.holder = ousted then
            return take.holder;
        elsif take.holder is distinct from locked then
            -- Replacements wait for each other here, so a locked row below is a consumer's.
            locked := take.holder;
            perform trunkline._lock_replacements(q, dedupe_key, locked);
        elsif trunkline._replace(q, locked, body, headers) then
            return locked;
        else
            ousted := locked;
        end if;
    end loop;
    return (trunkline._insert(
        q, place.sent_at, place.due, place.lane, place.expires_at, priority, array[body], headers,
        null, array[key], array[dedupe_key], array[take.holder]))[1];
end $$;

-- Frees the keys of messages that have left the queue, or starts their window. A key's first row
-- is deleted, but for about one in 16, which shows the next sender where to go on.
create or replace function trunkline._free_dedupes(q trunkline.queue, ids bigint[], dedupes text[])
returns void language plpgsql as $$
declare
    held tid[] := array(
        select l.ctid from unnest(ids, dedupes) g (id, key), lateral (
            select d.ctid from trunkline.dedupe d
            where d.queue_id = q.id and d.key = g.key collate "C" and d.serial >= 0 and d.id = g.id
            order by d.serial desc limit 1) r, lateral (
            select d.ctid from trunkline.dedupe d
            where d.ctid = r.ctid and coalesce(d.until > clock_timestamp(), true)
            for no key update skip locked) l);
    deleted integer := 0;
begin
    if q.dedupe_window = interval '0' then
        delete from trunkline.dedupe t where t.ctid = any(array(
            select d.ctid from trunkline.dedupe d
            where d.ctid = any(held) and d.serial = 0 and not trunkline._is_milestone(d.id)
            for update skip locked));
        get diagnostics deleted = row_count;
    end if;
    if deleted < cardinality(held) then
        update trunkline.dedupe d set live = false, until = clock_timestamp() + q.dedupe_window
        where d.ctid = any(held);
    end if;
end $$;

-- Frees up to `batch` keys whose messages a crash took from the unlogged store, and returns how
-- many. A witness with an id tells of the crash, and gets an attempt once none is left.
create or replace function trunkline._free_lost_dedupes(batch integer) returns integer
language plpgsql as $$
declare
    witness record;
    freed integer := 0;
begin
    for witness in
        select m.ctid, -m.queue_id as queue_id from trunkline.message m
        where m.store = 1 and -m.queue_id > 0 and m.id > 0 and m.attempt = 0
        order by -m.queue_id for no key update skip locked
    loop
        with lost as (
            update trunkline.dedupe t set live = false, until = clock_timestamp()
            where t.ctid = any(array(
                select d.ctid from trunkline.dedupe d
                where d.queue_id = witness.queue_id and d.until is null and not exists (
                    select from trunkline.message m
                    where m.queue_id = d.queue_id and m.track = 1 and m.store = 1 and m.id = d.id
                    offset 0)
                limit batch - freed for no key update skip locked))
            returning 1
        )
        select freed + count(*) into freed from lost;
        exit when freed = batch;
        update trunkline.message m set attempt = 1 where m.store = 1 and m.ctid = witness.ctid;
    end loop;
    return freed;
end $$;

-- Frees lost keys, and deletes rows that were spent before `cutoff` and that every snapshot has
-- seen. Returns how many in all, up to `batch`. A key's last row goes only once it is alone, so a
-- sender finds 0 or 1 free.
create or replace function trunkline._forget_dedupes(
    batch integer, cutoff timestamptz, xid_age integer
) returns bigint language plpgsql as $$
declare
    freed integer := trunkline._free_lost_dedupes(batch);
begin
    delete from trunkline.dedupe t where t.ctid = any(array(
        select d.ctid from trunkline.dedupe d
        where d.until < cutoff and age(d.xmin) not between 0 and xid_age and (
            exists (select from trunkline.dedupe n where n.queue_id = d.queue_id and n.key = d.key
                      and n.serial > d.serial offset 0)
            or not exists (select from trunkline.dedupe n where n.queue_id = d.queue_id
                             and n.key = d.key and n.serial between 0 and d.serial - 1 offset 0))
        order by d.until limit batch - freed for update skip locked));
    get diagnostics batch = row_count;
    return freed + batch;
end $$;
