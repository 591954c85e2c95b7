-- Dead letters: messages that ran out of attempts or time, or were rejected. They stay until a user
-- redrives or purges them.

-- Moves locked messages to the dead letters, or to the queue that receives them, and returns how
-- many. With no reason given, each message's own is worked out.
create or replace function trunkline._bury(q trunkline.queue, places tid[], given_reason text)
returns integer language plpgsql as $$
declare
    at timestamptz;
    target trunkline.queue;
    gone record;
begin
    if places is null or places = '{}' then
        return 0;
    end if;
    at := trunkline._writer_clock();
    select * into target from trunkline.queue t where t.id = q.dead_letter_queue_id;

    with removed as (
        delete from trunkline.message m where m.store = q.store and m.ctid = any(places)
        returning m.*, trunkline._with_lapse(m.errors, m.attempt, m.leased_until) as history,
            coalesce(given_reason, trunkline._death(
                q, trunkline._spent(m.attempt, m.excused), m.expires_at, at), 'expired') as reason
    ), dead as (
        select r.*, case when r.reason = 'expired'
            then trunkline._with_error(
                r.history, r.attempt, r.expires_at, 'its time to live ran out')
            else coalesce(r.history, '[]') end as final_errors
        from removed r order by r.id
    ), kept as (
        insert into trunkline.dead_letter (
            queue_id, id, sent_at, died_at, receipt, leased_until, attempt, priority, reason, key,
            errors, headers, body)
        select q.id, d.id, d.sent_at, at, d.receipt, d.leased_until, d.attempt, d.priority,
               d.reason, d.key, d.final_errors, d.headers, trunkline._body(d.body, d.body_jsonb)
        from dead d where target.id is null
    ), forwarded as (
        insert into trunkline.message (
            id, queue_id, store, track, lane, due, sent_at, priority, key, headers, body)
        select nextval((select trunkline._ids(target))), target.id, target.store, 1,
               trunkline._fresh_lane(d.priority), at, at, d.priority, d.key,
               coalesce(d.headers, '{}') || jsonb_build_object('dead_letter', jsonb_build_object(
                   'queue', q.name, 'id', d.id, 'reason', d.reason, 'attempt', d.attempt,
                   'sent_at', d.sent_at, 'errors', d.final_errors)),
               trunkline._body(d.body, d.body_jsonb)
        from dead d where target.id is not null
    )
    select array_agg(d.id) as ids, case when count(d.key) > 0 then array_agg(d.key) end as keys,
           array_agg(d.dedupe) as dedupes
    into gone from dead d;

    perform trunkline._after_leaving(q, gone.ids, gone.keys, gone.dedupes);
    perform trunkline._announce(target) where target.id is not null;
    return coalesce(cardinality(gone.ids), 0);
end $$;

-- Makes dead letters live again under their own ids, and returns where they are.
create or replace function trunkline._revive(q trunkline.queue, letters tid[], reset boolean)
returns tid[] language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
    places tid[];
    lowest bigint;
begin
    with removed as (
        delete from trunkline.dead_letter d where d.ctid = any(letters) returning d.*
    ), revived as (
        insert into trunkline.message as m (
            id, queue_id, store, track, lane, due, sent_at, receipt, attempt, priority, key,
            errors, headers, body)
        select r.id, q.id, q.store, 1, trunkline._waiting_lane(r.priority), at, r.sent_at,
               r.receipt, case when reset then 0 else r.attempt end, r.priority, r.key, r.errors,
               r.headers, r.body
        from removed r
        returning m.ctid, m.id
    )
    select coalesce(array_agg(r.ctid), '{}'), min(r.id) into places, lowest from revived r;
    perform trunkline._note_revivals(q, places), trunkline._lower_lookout(q, lowest);
    return places;
end $$;

-- Acknowledges messages that died while their lease had lapsed. Nobody received them since, so the
-- late ack holds. Returns their ids.
create or replace function trunkline._ack_dead(
    q trunkline.queue, ids bigint[], receipts bigint[], archiving boolean
) returns bigint[] language plpgsql as $$
declare
    letters tid[] := array(
        select l.ctid from unnest(ids, receipts) u (id, receipt), lateral (
            select d.ctid from trunkline.dead_letter d
            where d.queue_id = q.id and d.id = u.id and d.receipt = u.receipt
              and d.leased_until is not null
            for update) l);
begin
    return case when letters = '{}' then '{}'
                else trunkline._remove(q, trunkline._revive(q, letters, false), archiving) end;
end $$;

-- Returns whether any error in a history holds this text. Null matches every history.
create or replace function trunkline._mentions(errors jsonb, wanted text) returns boolean
language sql immutable as $$
    select wanted is null
        or exists (select from jsonb_array_elements(errors) e
                   where strpos(e ->> 'error', wanted) > 0)
$$;

-- Locks the dead letters that match, and returns where they are.
create or replace function trunkline._choose_letters(
    q trunkline.queue, ids bigint[], error_contains text
) returns tid[] language plpgsql as $$
begin
    if ids = trunkline._unset_ids() then
        return array(
            select d.ctid from trunkline.dead_letter d
            where d.queue_id = q.id and trunkline._mentions(d.errors, error_contains)
            order by d.id for update);
    end if;
    perform trunkline._length('ids', ids);
    return array(
        select l.ctid from (select distinct unnest(ids) as id order by 1) u, lateral (
            select d.ctid from trunkline.dead_letter d
            where d.queue_id = q.id and d.id = u.id
              and trunkline._mentions(d.errors, error_contains)
            for update) l);
end $$;

-- Returns a page of dead letters, by id.
create or replace function trunkline.dead_letters(
    queue text, after_id bigint default 0, max_messages integer default 100,
    error_contains text default null
) returns table (
    id bigint, body json, errors jsonb, reason text, attempt integer, headers jsonb, key text,
    priority smallint, sent_at timestamptz, died_at timestamptz
) language plpgsql stable as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor');
    reader boolean := trunkline._may(q, 'consume');
    after bigint := trunkline._cursor(after_id);
begin
    return query
    select d.id, case when reader then d.body end, d.errors, d.reason, d.attempt,
           case when reader then d.headers end, d.key collate "default",
           d.priority, d.sent_at, d.died_at
    from trunkline.dead_letter d
    where d.queue_id = q.id and d.id > after and trunkline._mentions(d.errors, error_contains)
    order by d.id limit trunkline._count('max_messages', max_messages);
end $$;

-- Puts dead letters back in their queue, by default all, and returns how many. Each keeps its id
-- and errors, gets all its attempts again, and has no time to live or dedupe key.
create or replace function trunkline.redrive(
    queue text, ids bigint[] default trunkline._unset_ids(), error_contains text default null
) returns bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    places tid[] := trunkline._revive(q, trunkline._choose_letters(q, ids, error_contains), true);
begin
    perform trunkline._announce(q) where places <> '{}';
    return cardinality(places);
end $$;

-- Deletes dead letters, by default all, and returns how many.
create or replace function trunkline.purge_dead_letters(
    queue text, ids bigint[] default trunkline._unset_ids(), error_contains text default null
) returns bigint language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume');
    letters tid[] := trunkline._choose_letters(q, ids, error_contains);
    keys text[];
begin
    with gone as (delete from trunkline.dead_letter d where d.ctid = any(letters) returning d.key)
    select array_agg(distinct g.key) into keys from gone g where g.key is not null;
    perform trunkline._pass_turn(q, keys);
    return cardinality(letters);
end $$;
