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
        alter view pgmq.%1$I alter read_ct set default 0;
        alter view pgmq.%1$I alter enqueued_at set default now();
        create trigger write instead of insert or update or delete on pgmq.%1$I
        for each row execute function pgmq._write_queue(%5$L);

        create view pgmq.%2$I with (security_barrier) as
        select a.id as msg_id, a.attempt as read_ct, a.sent_at as enqueued_at,
               trunkline._received_at(a.receipt) as last_read_at, a.archived_at,
               a.available_at as vt,
               trunkline._body_jsonb(a.body, a.body_jsonb) as message, a.headers
        from trunkline.archive a where a.queue_id = %3$s and trunkline._require_reader(%6$L, %5$L);
        alter view pgmq.%2$I alter read_ct set default 0;
        alter view pgmq.%2$I alter enqueued_at set default now();
        alter view pgmq.%2$I alter archived_at set default now();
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
    execute format(
        'drop view if exists pgmq.%I, pgmq.%I', 'q_' || old.view_suffix, 'a_' || old.view_suffix);
    return null;
end $$;

create or replace trigger drop_views after delete on pgmq._registry
for each row execute function pgmq._drop_views();

-- Raises if a row, now locked, is not as the statement saw it. A table would try the statement's
-- WHERE and SET again on the newer row. A view cannot.
create or replace function pgmq._check_unchanged(msg_id bigint, unchanged boolean) returns void
language plpgsql as $$
begin
    if not unchanged then
        raise serialization_failure using
            message = format('message %s was changed by another transaction', msg_id),
            hint = 'Try again, or choose the rows with FOR UPDATE SKIP LOCKED.';
    end if;
end $$;

create or replace function pgmq._write_queue() returns trigger
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(
        tg_argv[0], case when tg_op = 'INSERT' then 'produce' else 'consume' end);
    places tid[];
    stored pgmq.message_record;
    at timestamptz;
begin
    if tg_op <> 'DELETE' then
        if new.msg_id is distinct from old.msg_id then
            raise generated_always
                using message = 'msg_id is given by the queue, and cannot be written';
        end if;
        perform pgmq._not_null('read_ct', new.read_ct),
                pgmq._not_null('enqueued_at', new.enqueued_at),
                pgmq._not_null('vt', new.vt);
    end if;
    if tg_op = 'INSERT' then
        new.msg_id := pgmq._send(q, new.message, new.headers, pgmq._delay(new.vt));
        if new.read_ct = 0 and new.enqueued_at = now() and new.last_read_at is null then
            return new;
        end if;
    end if;

    places := trunkline._lock(q, array[coalesce(old.msg_id, new.msg_id)], null);
    select * into stored from pgmq._records(q, places);
    if not found then
        return null;
    elsif tg_op <> 'INSERT' then
        -- A vt that has passed moves when the message's turn comes, as this statement may have
        -- caused.
        at := clock_timestamp();
        perform pgmq._check_unchanged(old.msg_id,
            (stored.read_ct, stored.enqueued_at, stored.last_read_at, greatest(stored.vt, at),
             stored.message, stored.headers) is not distinct from
            (old.read_ct, old.enqueued_at, old.last_read_at, greatest(old.vt, at), old.message,
             old.headers));
    end if;

    if tg_op = 'DELETE' then
        perform trunkline._remove(q, places, false);
        return old;
    elsif new is distinct from old then
        perform trunkline._rewrite(
            q, places[1], pgmq._delay(new.vt), new.read_ct, new.enqueued_at, new.last_read_at,
            new.headers, new.message,
            case when q.grouped
                then nullif(pgmq._group_key(new.headers), pgmq._group_key(stored.headers)) end);
    end if;
    return new;
end $$;

create or replace function pgmq._write_archive() returns trigger
language plpgsql as $$
declare
    q trunkline.queue := trunkline._queue(tg_argv[0], 'consume');
    a trunkline.archive;
begin
    if tg_op <> 'INSERT' then
        select * into a from trunkline.archive t
        where t.queue_id = q.id and t.id = old.msg_id for update;
        if not found then
            return null;
        end if;
        perform pgmq._check_unchanged(old.msg_id,
            (a.attempt, a.sent_at, trunkline._received_at(a.receipt), a.archived_at, a.available_at,
             trunkline._body_jsonb(a.body, a.body_jsonb), a.headers) is not distinct from
            (old.read_ct, old.enqueued_at, old.last_read_at, old.archived_at, old.vt, old.message,
             old.headers));
    end if;
    if tg_op = 'DELETE' then
        perform trunkline._delete_archived(q, array[old.msg_id]);
        return old;
    end if;

    if tg_op = 'INSERT' or new.vt is distinct from old.vt then
        a.available_at := pgmq._not_null('vt', new.vt);
    end if;
    if new.message is distinct from old.message then
        a.body := null;
        a.body_jsonb := new.message;
    end if;
    a.id := pgmq._not_null('msg_id', new.msg_id);
    a.attempt := pgmq._not_null('read_ct', new.read_ct);
    a.sent_at := pgmq._not_null('enqueued_at', new.enqueued_at);
    a.receipt := trunkline._microseconds(new.last_read_at);
    a.archived_at := pgmq._not_null('archived_at', new.archived_at);
    a.headers := new.headers;
    perform trunkline._put_archived(q, a, old.msg_id);
    return new;
end $$;
