-- pgmq.q_<queue> and pgmq.a_<queue>: views of the engine's tables, whose triggers turn writes into
-- the engine's operations.

create or replace function pgmq._create_views(q trunkline.queue, suffix text) returns void
language plpgsql as $$
begin
    execute format($sql$
        create view pgmq.%1$I with (security_barrier) as
        select m.id as msg_id, m.attempt as read_ct, m.sent_at as enqueued_at,
               trunkline._received_at(m.receipt) as last_read_at,
               coalesce(m.due, m.leased_until, m.sent_at) as vt,
               trunkline._body_jsonb(m.body, m.body_jsonb) as message, m.headers
        from trunkline.message m
        where m.queue_id = %3$s and m.track in (0, 1) and m.store = %4$s
          and trunkline._require_reader(%6$L, %5$L);
        create trigger write instead of insert or update or delete on pgmq.%1$I
        for each row execute function pgmq._write_queue(%5$L);

        create view pgmq.%2$I with (security_barrier) as
        select a.id as msg_id, a.attempt as read_ct, a.sent_at as enqueued_at,
               trunkline._received_at(a.receipt) as last_read_at, a.archived_at, a.available_at as vt,
               trunkline._body_jsonb(a.body, a.body_jsonb) as message, a.headers
        from trunkline.archive a where a.queue_id = %3$s and trunkline._require_reader(%6$L, %5$L);
        create trigger write instead of insert or update or delete on pgmq.%2$I
        for each row execute function pgmq._write_archive(%5$L);

        -- The views and their triggers check the queue's own rights.
        grant select, insert, update, delete on pgmq.%1$I, pgmq.%2$I to public
    $sql$, 'q_' || suffix, 'a_' || suffix, q.id, q.store, q.name, q.bell);
end $$;

-- However a queue is dropped, its views go with it.
create or replace function pgmq._drop_views() returns trigger
language plpgsql as $$
begin
    execute format('drop view if exists pgmq.%I, pgmq.%I', 'q_' || old.view_suffix, 'a_' || old.view_suffix);
    return null;
end $$;

create or replace trigger drop_views after delete on pgmq._registry
for each row execute function pgmq._drop_views();

create or replace function pgmq._write_queue() returns trigger
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(
        tg_argv[0], case when tg_op = 'INSERT' then 'produce' else 'consume' end);
    places tid[];
    stored record;
begin
    if tg_op = 'DELETE' then
        return case when trunkline._remove_ids(q, array[old.msg_id], null, false) <> '{}' then old end;
    elsif new.msg_id is distinct from old.msg_id then
        raise generated_always using message = 'msg_id is given by the queue, and cannot be written';
    elsif tg_op = 'INSERT' then
        new.msg_id := pgmq._send(q, new.message, new.headers, case when new.vt is not null then pgmq._delay(new.vt) end);
    end if;

    places := trunkline._lock(q, array[new.msg_id], null);
    select * into stored from pgmq._records(q, places);
    if not found then
        return null;
    elsif tg_op = 'INSERT' then
        old := new;
        old.read_ct := 0;
        old.enqueued_at := stored.enqueued_at;
        old.last_read_at := null;
        new.read_ct := coalesce(new.read_ct, 0);
        new.enqueued_at := coalesce(new.enqueued_at, stored.enqueued_at);
    elsif (stored.read_ct, stored.vt, stored.message, stored.headers)
          is distinct from (old.read_ct, old.vt, old.message, old.headers) then
        -- A table would try the statement's WHERE and SET again on the newer row. A view cannot.
        raise serialization_failure using
            message = format('message %s was changed by another transaction', old.msg_id);
    end if;

    if new is distinct from old then
        -- Only a first lease may stay on the express lane, so the row moves before it changes.
        places := trunkline._reschedule(q, places, pgmq._delay(coalesce(new.vt, stored.vt)));
        update trunkline.message m
        set attempt = new.read_ct, sent_at = new.enqueued_at, headers = new.headers,
            receipt = case when new.last_read_at is distinct from old.last_read_at
                           then trunkline._microseconds(new.last_read_at) else m.receipt end,
            body = case when new.message is not distinct from old.message then m.body end,
            body_jsonb = case when new.message is distinct from old.message then new.message
                              else m.body_jsonb end,
            key = case when q.grouped and m.slot is null then pgmq._group_key(new.headers) else m.key end
        where m.store = q.store and m.ctid = any(places);
        perform trunkline._pass_turn(q, array[pgmq._group_key(old.headers)]) where q.grouped;
    end if;
    new.vt := coalesce(new.vt, stored.vt);
    return new;
end $$;

create or replace function pgmq._write_archive() returns trigger
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(tg_argv[0], 'consume');
    was trunkline.archive;
begin
    if tg_op <> 'INSERT' then
        delete from trunkline.archive a where a.queue_id = q.id and a.id = old.msg_id returning * into was;
        if not found then
            return null;
        elsif tg_op = 'DELETE' then
            return old;
        end if;
    end if;
    if exists (select from trunkline.archive a where a.queue_id = q.id and a.id = new.msg_id) then
        raise unique_violation using message = format('message %s is already archived', new.msg_id);
    end if;

    new.read_ct := coalesce(new.read_ct, 0);
    new.enqueued_at := coalesce(new.enqueued_at, now());
    new.archived_at := coalesce(new.archived_at, now());
    if new.message is distinct from old.message then
        was.body := null;
    end if;
    insert into trunkline.archive (
        id, period, sent_at, archived_at, receipt, available_at, queue_id, attempt, priority, key,
        errors, headers, body, body_jsonb)
    values (new.msg_id, coalesce(was.period, trunkline._period_for(q)), new.enqueued_at,
            new.archived_at, trunkline._microseconds(new.last_read_at), new.vt, q.id, new.read_ct,
            coalesce(was.priority, 0), was.key, was.errors, new.headers, was.body,
            case when was.body is null then new.message end);
    return new;
end $$;
