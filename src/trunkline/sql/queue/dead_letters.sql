-- Dead letters: messages that ran out of attempts or time, or were rejected. They stay until a user
-- redrives or purges them.

-- Returns the dead letters that these messages become, by id. With no reason given, each message's
-- own is worked out.
create or replace function trunkline._as_letters(
    q trunkline.queue, places tid[], given_reason text, at timestamptz
) returns setof trunkline.dead_letter language sql stable as $$
    select q.id, m.id, m.sent_at, at, m.receipt, m.leased_until, m.attempt, m.priority, d.reason,
           m.key,
           case when d.reason = 'expired' then trunkline._with_error(
                    d.history, m.attempt, m.expires_at, 'its time to live ran out')
                else coalesce(d.history, '[]') end,
           m.headers, trunkline._body(m.body, m.body_jsonb), '-infinity'::timestamptz
    from trunkline.message m, lateral (
        select trunkline._with_lapse(m.errors, m.attempt, m.leased_until),
               coalesce(given_reason, trunkline._death(
                   q, trunkline._spent(m.attempt, m.excused), m.expires_at, at), 'expired')
        offset 0) d (history, reason)
    where m.store = q.store and m.ctid = any(places) order by m.id
$$;

-- Returns the headers of a forwarded dead letter. Headers that are nested too deeply for PostgreSQL
-- to be sure of extending them are kept as text.
create or replace function trunkline._forwarded_headers(q trunkline.queue, d trunkline.dead_letter)
returns jsonb language sql stable as $$
    select case when d.headers @? 'strict $.**{1000}'
                then jsonb_build_object('headers', d.headers::text) else coalesce(d.headers, '{}') end
        || jsonb_build_object('dead_letter', jsonb_build_object(
               'queue', q.name, 'id', d.id, 'reason', d.reason, 'attempt', d.attempt,
               'sent_at', d.sent_at, 'errors', d.errors))
$$;

-- Returns the queue that receives q's dead letters, or nulls, and keeps it from being dropped.
create or replace function trunkline._letter_target(q trunkline.queue) returns trunkline.queue
language plpgsql as $$
declare
    target trunkline.queue;
begin
    select * into target from trunkline.queue t where t.id = q.dead_letter_queue_id;
    return case when found and trunkline._keep_queue(target) then target end;
end $$;

-- Sends dead letters to that queue. On Citus it may be on another node.
create or replace function trunkline._pass_on(
    target trunkline.queue, bodies json[], o trunkline.send_options
) returns void language plpgsql as $$
begin
    perform trunkline._send(array[target], bodies, null, o);
end $$;

-- Moves locked messages to the dead letters, or sends them to the queue that receives those, and
-- returns how many. With no reason given, each message's own is worked out.
create or replace function trunkline._bury(q trunkline.queue, places tid[], given_reason text)
returns integer language plpgsql as $$
declare
    at timestamptz := clock_timestamp();
    target trunkline.queue;
    unsent tid[];
    part tid[];
begin
    if places is null or places = '{}' then
        return 0;
    end if;
    target := trunkline._letter_target(q);
    if target.id is not null then
        unsent := array(select m.ctid from trunkline.message m
                        where m.store = q.store and m.ctid = any(places) order by m.id);
        while unsent <> '{}' loop
            part := (trunkline._fit(q, unsent[:1000], trunkline._byte_budget(), 1)).places;
            perform trunkline._pass_on(target, array_agg(d.body), trunkline._send_options(
                keys => array_agg(d.key), priorities => array_agg(d.priority),
                headers_each => array_agg(trunkline._forwarded_headers(q, d))))
            from trunkline._as_letters(q, part, given_reason, at) d;
            unsent := unsent[cardinality(part) + 1:];
        end loop;
    else
        insert into trunkline.dead_letter
        select * from trunkline._as_letters(q, places, given_reason, at);
    end if;
    return cardinality(trunkline._remove(q, places, false, passing_turns => true));
end $$;

-- Makes dead letters live again under their own ids, and returns where they are.
create or replace function trunkline._revive(q trunkline.queue, letters tid[], reset boolean)
returns tid[] language plpgsql as $$
declare
    at timestamptz := trunkline._writer_clock();
    places tid[];
begin
    with removed as (
        delete from trunkline.dead_letter d where d.ctid = any(letters) returning d.*
    ), revived as (
        insert into trunkline.message as m (
            id, queue_id, store, timed, lane, due, sent_at, receipt, attempt, priority, key,
            errors, headers, body)
        select r.id, q.id, q.store, 1, trunkline._waiting_lane(r.priority), at, r.sent_at,
               r.receipt, case when reset then 0 else r.attempt end, r.priority, r.key, r.errors,
               r.headers, r.body
        from removed r
        returning m.ctid
    )
    select coalesce(array_agg(r.ctid), '{}') into places from revived r;
    perform trunkline._rewind(q, places, '{inspect,key}');
    return places;
end $$;

-- Acknowledges messages that died while their lease had lapsed. Nobody received them since, so the
-- late ack holds. Returns their ids.
create or replace function trunkline._ack_dead(
    q trunkline.queue, ids bigint[], receipts bigint[], archiving boolean
) returns bigint[] language plpgsql as $$
declare
    letters tid[] := array(
        select l.ctid
        from (select * from unnest(ids, receipts) g (id, receipt) order by g.id offset 0) u, lateral (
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

-- Locks the dead letters that match, in id order, and returns where they are, a batch to a row.
create or replace function trunkline._choose_letters(
    q trunkline.queue, ids bigint[], error_contains text
) returns setof tid[] language plpgsql as $$
begin
    if ids = trunkline._unset_ids() then
        return query
        select array_agg(n.ctid) from (
            select l.ctid, (row_number() over () - 1) / 10000 as batch from (
                select d.ctid from trunkline.dead_letter d
                where d.queue_id = q.id and trunkline._mentions(d.errors, error_contains)
                order by d.id for update) l) n
        group by n.batch order by n.batch;
        return;
    end if;
    perform trunkline._length('ids', ids);
    return next array(
        select l.ctid from (select distinct unnest(ids) as id order by 1) u, lateral (
            select d.ctid from trunkline.dead_letter d
            where d.queue_id = q.id and d.id = u.id
              and trunkline._mentions(d.errors, error_contains)
            for update) l);
end $$;

-- Returns a page of dead letters, by id. Past the first, a page ends before 256 MiB.
create or replace function trunkline.dead_letters(
    queue text, after_id bigint default 0, max_messages integer default 100,
    error_contains text default null,
    caller trunkline.caller default trunkline._caller()
) returns table (
    id bigint, body json, errors jsonb, reason text, attempt integer, headers jsonb, key text,
    priority smallint, sent_at timestamptz, died_at timestamptz
) language plpgsql stable security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor', caller);
    reader boolean := trunkline._may(q, 'consume', caller);
    after bigint := trunkline._cursor(after_id);
    total bigint := 0;
    returned boolean := false;
begin
    for id, body, errors, reason, attempt, headers, key, priority, sent_at, died_at in
        select d.id, case when reader then d.body end, d.errors, d.reason, d.attempt,
               case when reader then d.headers end, d.key collate "default",
               d.priority, d.sent_at, d.died_at
        from trunkline.dead_letter d
        where d.queue_id = q.id and d.id > after and trunkline._mentions(d.errors, error_contains)
        order by d.id limit trunkline._count('max_messages', max_messages)
    loop
        total := total + trunkline._size(body, null, headers);
        exit when total > trunkline._result_bytes() and returned;
        returned := true;
        return next;
    end loop;
end $$;

-- Puts dead letters back in their queue, by default all, and returns how many. Each keeps its id
-- and errors, gets all its attempts again, and has no time to live or dedupe key.
create or replace function trunkline.redrive(
    queue text, ids bigint[] default trunkline._unset_ids(), error_contains text default null,
    caller trunkline.caller default trunkline._caller()
) returns bigint language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
    revived bigint := (select coalesce(sum(cardinality(trunkline._revive(q, letters, true))), 0)
                       from trunkline._choose_letters(q, ids, error_contains) letters);
begin
    perform trunkline._announce(q) where revived > 0;
    return revived;
end $$;

-- Deletes dead letters, by default all, and returns how many.
create or replace function trunkline.purge_dead_letters(
    queue text, ids bigint[] default trunkline._unset_ids(), error_contains text default null,
    caller trunkline.caller default trunkline._caller()
) returns bigint language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
    letters tid[];
    keys text[];
    purged bigint := 0;
begin
    for letters in select * from trunkline._choose_letters(q, ids, error_contains) loop
        with gone as (
            delete from trunkline.dead_letter d where d.ctid = any(letters) returning d.key
        )
        select array_agg(distinct g.key) into keys from gone g where g.key is not null;
        perform trunkline._pass_turn(q, keys);
        purged := purged + cardinality(letters);
    end loop;
    return purged;
end $$;
