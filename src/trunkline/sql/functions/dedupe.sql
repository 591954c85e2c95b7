-- Deduplication. A key is taken from its message's send until that message leaves the queue, and
-- then for the queue's dedupe window. A sender reads before it writes, so it never waits for the
-- consumer who is settling the first message.

-- Returns the message that a dedupe key stands for, if it is taken.
create or replace function trunkline._dedupe_holder(q trunkline.queue, wanted text)
returns table (id bigint, live boolean) language sql stable as $$
    select d.id, d.live from trunkline.dedupe d
    where d.queue_id = q.id and d.key = wanted collate "C"
      and coalesce(d.until > clock_timestamp(), true)
      -- A row outlasts its message if a crash emptied the unlogged store, or if it was locked.
      and (not d.live or exists (select from trunkline._message(q, d.id)))
    limit 1
$$;

-- Takes the free keys of a batch. `ids` has each message's id, or its first twin's. `drawn` has the
-- id only where the message is to be inserted. Keys are taken in order, so batches cannot deadlock,
-- and a twin that loses is left holding no lock.
create or replace function trunkline._deduplicate(
    q trunkline.queue, dedupes text[], expires_at timestamptz, out ids bigint[], out drawn bigint[]
) language plpgsql as $$
declare
    owners jsonb;  -- the id that each key stands for
    pending text[];
    pending_ids bigint[];
begin
    select array_agg(u.drawn order by u.n),
           coalesce(jsonb_object_agg(u.key, u.holder) filter (where u.holder is not null), '{}')
    into drawn, owners
    from (select o.*, case when o.key is null or (o.first and o.holder is null)
                           then nextval(q.ids) end as drawn
          from (select k.n, k.key, h.id as holder,
                       row_number() over (partition by k.key collate "C" order by k.n) = 1 as first
                from unnest(dedupes) with ordinality k (key, n)
                left join lateral trunkline._dedupe_holder(q, k.key) h on true
                order by k.n) o) u;

    loop
        select array_agg(p.key), array_agg(p.id) into pending, pending_ids
        from (select * from unnest(dedupes, drawn) k (key, id)
              where k.id is not null and not owners ? k.key order by k.key collate "C") p;
        exit when pending is null;

        delete from trunkline.dedupe t where t.ctid = any(array(
            select s.ctid from unnest(pending) k (key), lateral (
                select d.ctid from trunkline.dedupe d
                where d.queue_id = q.id and d.key = k.key collate "C"
                  and not exists (select from trunkline._dedupe_holder(q, k.key) offset 0)
                for update) s));
        with taken as (
            insert into trunkline.dedupe as d (queue_id, key, id, until)
            select q.id, k.key, k.id, expires_at + q.dedupe_window
            from unnest(pending, pending_ids) k (key, id)
            on conflict do nothing returning d.key, d.id
        )
        select owners || coalesce(jsonb_object_agg(t.key, t.id), '{}') into owners from taken t;
        select owners || coalesce(jsonb_object_agg(k.key, h.id), '{}') into owners
        from (select u.key from unnest(pending) u (key) where not owners ? u.key offset 0) k,
             lateral trunkline._dedupe_holder(q, k.key) h;
    end loop;

    select array_agg(r.id), array_agg(case when r.drawn = r.id then r.id end) into ids, drawn
    from (select k.drawn, coalesce((owners -> k.key)::bigint, k.drawn) as id
          from unnest(dedupes, drawn) k (key, drawn)) r;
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

-- Waits for any open transaction that has called it for the same key. The lock is an index entry
-- for a row that nobody will ever see. Advisory locks would run out after some thousands of keys.
create or replace function trunkline._lock_replacements(q trunkline.queue, dedupe_key text)
returns void language plpgsql as $$
declare
    place tid;
begin
    insert into trunkline.dedupe as d (queue_id, key, id) values (-q.id, dedupe_key, 0)
    returning d.ctid into place;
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
    ids bigint[];
    drawn bigint[];
begin
    if dedupe_key is null then
        perform trunkline._refuse('dedupe', 'given when replace is true', null);
    elsif replacing then
        -- Replacements wait for each other here, so a locked row below is a consumer's.
        perform trunkline._lock_replacements(q, dedupe_key);
    end if;
    loop
        select * into ids, drawn
        from trunkline._deduplicate(q, array[dedupe_key], place.expires_at);
        exit when drawn[1] is not null;
        if not replacing or trunkline._replace(q, ids[1], body, headers)
           or exists (select from trunkline._dedupe_holder(q, dedupe_key) h where not h.live) then
            return ids[1];
        end if;
        delete from trunkline.dedupe t where t.ctid = (
            select d.ctid from trunkline.dedupe d
            where d.queue_id = q.id and d.key = dedupe_key collate "C" and d.id = ids[1]
            for update skip locked);
        if not found then  -- The consumer is freeing the key, and must not be waited for.
            dedupe_key := null;
            drawn := array[nextval(q.ids)];
            exit;
        end if;
    end loop;
    return (trunkline._insert(
        q, place.sent_at, place.due, place.lane, place.expires_at, priority, array[body], headers,
        null, array[key], array[dedupe_key], drawn))[1];
end $$;

-- Frees the keys of messages that have left the queue, or starts their window. A key that is
-- locked, or has expired, is left to the sender who takes it over.
create or replace function trunkline._free_dedupes(q trunkline.queue, ids bigint[], dedupes text[])
returns void language plpgsql as $$
declare
    held tid[] := array(
        select r.ctid from unnest(ids, dedupes) g (id, key), lateral (
            select d.ctid from trunkline.dedupe d
            where d.queue_id = q.id and d.key = g.key collate "C" and d.id = g.id
              and coalesce(d.until > clock_timestamp(), true)
            for update skip locked) r);
begin
    if q.dedupe_window = interval '0' then
        delete from trunkline.dedupe d where d.ctid = any(held);
    else
        update trunkline.dedupe d set live = false, until = clock_timestamp() + q.dedupe_window
        where d.ctid = any(held);
    end if;
end $$;
