-- pgmq.q_<queue> and pgmq.a_<queue>: views of the engine's tables, whose triggers turn writes into
-- the engine's operations.

create or replace function pgmq._create_views(q trunkline.queue, suffix text) returns void
language plpgsql as $$
begin
    execute format($sql$
        create or replace view pgmq.%1$I with (security_barrier) as
        select m.id as msg_id, m.attempt as read_ct, m.sent_at as enqueued_at,
               trunkline._received_at(m.receipt) as last_read_at, m.available_at as vt,
               trunkline._body_jsonb(m.body, m.body_jsonb) as message, m.headers
        from (%3$s) m;
        alter view pgmq.%1$I alter read_ct set default 0;
        alter view pgmq.%1$I alter enqueued_at set default now();
        create or replace trigger write instead of insert or update or delete on pgmq.%1$I
        for each row execute function pgmq._on_queue_write(%5$L);

        create or replace view pgmq.%2$I with (security_barrier) as
        select a.id as msg_id, a.attempt as read_ct, a.sent_at as enqueued_at,
               trunkline._received_at(a.receipt) as last_read_at, a.archived_at,
               a.available_at as vt,
               trunkline._body_jsonb(a.body, a.body_jsonb) as message, a.headers
        from (%4$s) a;
        alter view pgmq.%2$I alter read_ct set default 0;
        alter view pgmq.%2$I alter enqueued_at set default now();
        alter view pgmq.%2$I alter archived_at set default now();
        create or replace trigger write instead of insert or update or delete on pgmq.%2$I
        for each row execute function pgmq._on_archive_write(%5$L);
    $sql$, 'q_' || suffix, 'a_' || suffix, trunkline._view_query(q, archived => false),
           trunkline._view_query(q, archived => true), q.name);
end $$;

-- However a queue is dropped, its views go with it.
create or replace function pgmq._drop_views() returns trigger
language plpgsql security definer as $$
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

-- Applies a write to a q_ view, and returns the message's id, or null if it is gone.
create or replace function pgmq._write_message(
    queue_name text, operation text, old pgmq.message_record, new pgmq.message_record,
    caller trunkline.caller
) returns bigint language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(
        queue_name, case when operation = 'INSERT' then 'produce' else 'consume' end, caller);
    e trunkline.entry;
    stored pgmq.message_record;
    at timestamptz;
begin
    perform pgmq._require_registered(queue_name);
    if operation not in ('INSERT', 'UPDATE', 'DELETE') or operation is null
       or (operation = 'INSERT' and old.msg_id is not null) then
        perform trunkline._refuse('operation', 'that of a trigger', operation);
    elsif operation <> 'DELETE' then
        if new.msg_id is distinct from old.msg_id then
            raise generated_always
                using message = 'msg_id is given by the queue, and cannot be written';
        end if;
        perform pgmq._not_null('read_ct', new.read_ct),
                pgmq._not_null('enqueued_at', new.enqueued_at),
                pgmq._not_null('vt', new.vt);
    end if;
    if operation = 'INSERT' then
        new.msg_id := pgmq._put(q, new.message, new.headers, pgmq._delay(new.vt));
        if new.read_ct = 0 and new.enqueued_at = now() and new.last_read_at is null then
            return new.msg_id;
        end if;
    end if;

    select * into e from trunkline._get(q, coalesce(old.msg_id, new.msg_id), locking => true);
    if not found then
        return null;
    end if;
    stored := pgmq._record(e);
    if operation <> 'INSERT' then
        -- A vt that has passed moves when the message's turn comes, as this statement may have
        -- caused.
        at := clock_timestamp();
        perform pgmq._check_unchanged(old.msg_id,
            (stored.read_ct, stored.enqueued_at, stored.last_read_at, greatest(stored.vt, at),
             stored.message, stored.headers) is not distinct from
            (old.read_ct, old.enqueued_at, old.last_read_at, greatest(old.vt, at), old.message,
             old.headers));
    end if;

    if operation = 'DELETE' then
        perform trunkline._remove_one(q, e.id, null, false);
    elsif new is distinct from old then
        e.available_at := pgmq._delay(new.vt);
        e.attempt := new.read_ct;
        e.sent_at := new.enqueued_at;
        e.headers := new.headers;
        e.body_jsonb := new.message;
        e.key := case when q.grouped
                      then nullif(pgmq._group_key(new.headers), pgmq._group_key(stored.headers)) end;
        perform trunkline._rewrite(q, e, new.last_read_at);
    end if;
    return e.id;
end $$;

-- Applies a write to an a_ view, and returns false if the message is gone.
create or replace function pgmq._write_archived(
    queue_name text, operation text, old pgmq.message_record, old_archived_at timestamptz,
    new pgmq.message_record, new_archived_at timestamptz, caller trunkline.caller
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue_name, 'consume', caller);
    a trunkline.archive;
begin
    perform pgmq._require_registered(queue_name);
    if operation <> 'INSERT' then
        a := trunkline._lock_archived(q, old.msg_id);
        if a.id is null then
            return false;
        end if;
        perform pgmq._check_unchanged(old.msg_id,
            (a.attempt, a.sent_at, trunkline._received_at(a.receipt), a.archived_at, a.available_at,
             trunkline._body_jsonb(a.body, a.body_jsonb), a.headers) is not distinct from
            (old.read_ct, old.enqueued_at, old.last_read_at, old_archived_at, old.vt, old.message,
             old.headers));
    end if;
    if operation = 'DELETE' then
        perform trunkline._delete_archived(q, array[old.msg_id]);
        return true;
    end if;

    if operation = 'INSERT' or new.vt is distinct from old.vt then
        a.available_at := pgmq._not_null('vt', new.vt);
    end if;
    if new.message is distinct from old.message then
        a.body := null;
        a.body_jsonb := new.message;
    end if;
    a.id := pgmq._not_null('msg_id', new.msg_id);
    a.attempt := pgmq._not_null('read_ct', new.read_ct);
    a.sent_at := pgmq._not_null('enqueued_at', new.enqueued_at);
    a.archived_at := pgmq._not_null('archived_at', new_archived_at);
    a.headers := new.headers;
    perform trunkline._put_archived(q, a, new.last_read_at, old.msg_id);
    return true;
end $$;

-- The triggers run as whoever writes the view.
create or replace function pgmq._on_queue_write() returns trigger
language plpgsql as $$
declare
    id bigint := pgmq._write_message(
        tg_argv[0], tg_op,
        (old.msg_id, old.read_ct, old.enqueued_at, old.last_read_at, old.vt, old.message, old.headers),
        (new.msg_id, new.read_ct, new.enqueued_at, new.last_read_at, new.vt, new.message, new.headers),
        trunkline._caller());
begin
    if id is null then
        return null;
    elsif tg_op = 'DELETE' then
        return old;
    end if;
    new.msg_id := id;
    return new;
end $$;

create or replace function pgmq._on_archive_write() returns trigger
language plpgsql as $$
begin
    if not pgmq._write_archived(
        tg_argv[0], tg_op,
        (old.msg_id, old.read_ct, old.enqueued_at, old.last_read_at, old.vt, old.message, old.headers),
        old.archived_at,
        (new.msg_id, new.read_ct, new.enqueued_at, new.last_read_at, new.vt, new.message, new.headers),
        new.archived_at, trunkline._caller()
    ) then
        return null;
    elsif tg_op = 'DELETE' then
        return old;
    end if;
    return new;
end $$;

-- An upgrade gives the views that are there the new release's definitions.
perform pgmq._create_views(q, r.view_suffix)
from pgmq._registry r join trunkline.queue q on q.id = r.queue_id
where installed < trunkline.schema_version();
