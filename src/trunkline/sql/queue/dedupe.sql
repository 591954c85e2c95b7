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
    from trunkline.dedupe d where d.queue_id = q.id and d.key = wanted collate "C"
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
                         where d.queue_id = q.id and d.key = wanted collate "C" and d.id <> holder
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

-- As _deduplicate, for a batch. Keys are taken in order, so batches cannot deadlock.
create or replace function trunkline._take_dedupes(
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
        where m.queue_id = q.id and m.timed = 1 and m.store = q.store and m.id = waiting
          and m.leased_until is null and coalesce(m.expires_at > clock_timestamp(), true)
        for update skip locked);
    return found;
end $$;

-- Takes the dedupe key of a message that replaces its twin. Returns the id that the key now stands
-- for, and the new message's if it is to be inserted. A twin that waits gets the new body. If a
-- consumer has the twin, the new body must still be seen, so it goes out as a new message that takes
-- the key over.
create or replace function trunkline._take_or_replace(
    q trunkline.queue, wanted text, expires_at timestamptz, body json, headers jsonb,
    out new_id bigint, out holder bigint
) language plpgsql as $$
declare
    locked bigint;
    ousted bigint;
    place tid;
begin
    loop
        select * into new_id, holder from trunkline._take_dedupe(q, wanted, expires_at, ousted, null);
        if holder in (new_id, ousted) then
            return;
        elsif holder is distinct from locked then
            -- Replacements wait for each other here, so a locked row below is a consumer's.
            locked := holder;
            insert into trunkline.mutex as x (queue_id, name) values (q.id, 'replace ' || locked)
            returning x.ctid into place;
            delete from trunkline.mutex x where x.ctid = place;
        elsif trunkline._replace(q, locked, body, headers) then
            return;
        else
            ousted := locked;
        end if;
    end loop;
end $$;

-- Takes the free dedupe keys of a send. `ids` has each message's id, or its first twin's. `drawn` has
-- the id only where the message is to be inserted. `body` is that of a single message.
create or replace function trunkline._deduplicate(
    q trunkline.queue, o trunkline.send_options, sent_at timestamptz, expires_at timestamptz,
    body json, out ids bigint[], out drawn bigint[]
) language plpgsql as $$
declare
    taken record;
begin
    if o.dedupe_for is not null then  -- The key is taken as if its message had left at once.
        q.dedupe_window := o.dedupe_for;
        expires_at := sent_at;
    end if;
    if array_dims(o.dedupes) = '[1:1]' and o.dedupes[1] is not null then
        taken := case when o.replace
            then trunkline._take_or_replace(q, o.dedupes[1], expires_at, body, o.headers)
            else trunkline._take_dedupe(q, o.dedupes[1], expires_at, null, null) end;
        ids := array[taken.holder];
        drawn := array[case when taken.holder = taken.new_id then taken.holder end];
    else
        select * into ids, drawn from trunkline._take_dedupes(q, o.dedupes, expires_at);
    end if;
    if o.dedupe_for is not null then
        perform trunkline._free_dedupes(q, drawn, o.dedupes);
    end if;
end $$;

-- Frees the keys of messages that have left the queue, or starts their window. A key's first row
-- is deleted, but for about one in 16, which shows the next sender where to go on.
create or replace function trunkline._free_dedupes(q trunkline.queue, ids bigint[], dedupes text[])
returns void language plpgsql as $$
declare
    held tid[] := array(
        select l.ctid from unnest(ids, dedupes) g (id, key), lateral (
            select d.ctid from trunkline.dedupe d
            where d.queue_id = q.id and d.key = g.key collate "C" and d.id = g.id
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
