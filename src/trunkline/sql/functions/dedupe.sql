-- Deduplication. A key is taken from its message's send until that message leaves the queue, and
-- then for the queue's dedupe window. A sender reads before it writes, so it never waits for the
-- consumer who is settling the first message.

-- Returns the message that a dedupe key stands for, if it is taken.
create or replace function trunkline._dedupe_holder(q trunkline.queue, wanted text)
returns table (id bigint, live boolean) language sql stable as $$
    select d.id, d.until is null from trunkline.dedupe d
    where d.queue_id = q.id and d.key = wanted collate "C"
      and case when d.until is not null then d.until > statement_timestamp()
               -- A crash empties the unlogged store, and must free its keys too.
               when q.store = 1 then exists (
                   select from trunkline.message m
                   where m.queue_id = q.id and m.track = 1 and m.store = q.store and m.id = d.id)
               else true end
    limit 1
$$;

-- Takes the free keys of a batch. `ids` has each message's id, or its first twin's. `drawn` has the
-- id only where the message is to be inserted. Keys are taken in order, so batches cannot deadlock.
create or replace function trunkline._deduplicate(
    q trunkline.queue, dedupes text[], out ids bigint[], out drawn bigint[]
) language plpgsql as $$
begin
    select array_agg(u.holder order by u.n), array_agg(u.drawn order by u.n) into ids, drawn
    from (
        select o.n, o.holder,
               case when o.holder is null and (o.key is null or o.first) then nextval(q.ids) end as drawn
        from (select k.n, k.key, h.id as holder,
                     row_number() over (partition by k.key collate "C" order by k.n) = 1 as first
              from unnest(dedupes) with ordinality k (key, n)
              left join lateral trunkline._dedupe_holder(q, k.key) h on true
              order by k.n) o
    ) u;

    -- The update changes nothing for a key that a twin took meanwhile, but returns the twin's id.
    with taken as (
        insert into trunkline.dedupe as d (queue_id, key, id)
        select q.id, k.key, k.id from unnest(dedupes, drawn) k (key, id)
        where k.key is not null and k.id is not null order by k.key collate "C"
        on conflict on constraint dedupe_pkey do update
        set (id, until) = (
            select case when s.free then excluded.id else d.id end,
                   case when not s.free then d.until end
            from (select trunkline._is_free(q, d.id, d.until) as free) s)
        returning d.key, d.id
    ), winners as (
        select jsonb_object_agg(t.key, t.id) as by_key from taken t
    )
    select array_agg(r.id order by r.n), array_agg(case when r.drawn = r.id then r.id end order by r.n)
    into ids, drawn
    from (select k.n, k.drawn, coalesce(k.holder, (w.by_key -> k.key)::bigint, k.drawn) as id
          from winners w, unnest(dedupes, ids, drawn) with ordinality k (key, holder, drawn, n)) r;
end $$;

-- Returns whether a dedupe row no longer holds its key. It is volatile so that it sees the message
-- of a twin who committed while the caller waited.
create or replace function trunkline._is_free(q trunkline.queue, holder bigint, until timestamptz)
returns boolean language plpgsql as $$
begin
    return coalesce(until <= clock_timestamp(), q.store = 1 and not exists (
        select from trunkline.message m
        where m.queue_id = q.id and m.track = 1 and m.store = q.store and m.id = holder));
end $$;

-- Gives a new body to the message that holds a dedupe key, and returns its id. If a consumer has
-- that message, the new body must still be seen, so the key is freed for a new message and the
-- result is null; or it is 0 if the consumer is freeing the key too. Waits for a twin to commit.
create or replace function trunkline._replace(
    q trunkline.queue, dedupe_key text, new_body json, new_headers jsonb
) returns bigint language plpgsql as $$
declare
    holder record;
begin
    if dedupe_key is null then
        perform trunkline._refuse('dedupe', 'given when replace is true', null);
    end if;
    perform pg_advisory_xact_lock(hashtextextended('trunkline.replace ' || dedupe_key, q.id));
    select * into holder from trunkline._dedupe_holder(q, dedupe_key);
    if not found or not holder.live then
        return holder.id;
    end if;

    update trunkline.message t set body = new_body, headers = new_headers
    where t.store = q.store and t.ctid = (
        select m.ctid from trunkline.message m
        where m.queue_id = q.id and m.track = 1 and m.store = q.store and m.id = holder.id
          and m.leased_until is null
        for update skip locked);
    if found then
        return holder.id;
    end if;

    delete from trunkline.dedupe t where t.ctid = (
        select d.ctid from trunkline.dedupe d
        where d.queue_id = q.id and d.key = dedupe_key collate "C" for update skip locked);
    return case when not found then 0 end;
end $$;

-- Frees the keys of messages that have left the queue, or starts their window.
create or replace function trunkline._free_dedupes(q trunkline.queue, ids bigint[], dedupes text[])
returns void language plpgsql as $$
declare
    held tid[] := array(
        select r.ctid from unnest(ids, dedupes) g (id, key), lateral (
            select d.ctid from trunkline.dedupe d
            where d.queue_id = q.id and d.key = g.key collate "C" and d.id = g.id for update) r);
begin
    if q.dedupe_window = interval '0' then
        delete from trunkline.dedupe d where d.ctid = any(held);
    else
        update trunkline.dedupe d set until = clock_timestamp() + q.dedupe_window
        where d.ctid = any(held);
    end if;
end $$;
