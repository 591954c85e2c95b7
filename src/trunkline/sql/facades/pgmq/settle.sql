-- Deleting, archiving and rescheduling, by id alone.

-- Removes a message. It is archived if `archiving`, or if its queue archives them all.
create or replace function pgmq._remove(
    queue_name text, msg_id bigint, archiving boolean, caller trunkline.caller
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume', caller);
begin
    return trunkline._remove_one(q, msg_id, null, archiving or q.archive);
end $$;

create or replace function pgmq._remove(
    queue_name text, msg_ids bigint[], archiving boolean, caller trunkline.caller
) returns bigint[] language plpgsql security definer as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume', caller);
begin
    return trunkline._remove_ids(q, msg_ids, null, archiving or q.archive);
end $$;

create or replace function pgmq.delete(queue_name text, msg_id bigint) returns boolean
language plpgsql as $$ begin
    return pgmq._remove(queue_name, msg_id, false, trunkline._caller());
end $$;

create or replace function pgmq.delete(queue_name text, msg_ids bigint[]) returns setof bigint
language plpgsql as $$ begin
    return query select unnest(pgmq._remove(queue_name, msg_ids, false, trunkline._caller()));
end $$;

create or replace function pgmq.archive(queue_name text, msg_id bigint) returns boolean
language plpgsql as $$ begin
    return pgmq._remove(queue_name, msg_id, true, trunkline._caller());
end $$;

create or replace function pgmq.archive(queue_name text, msg_ids bigint[]) returns setof bigint
language plpgsql as $$ begin
    return query select unnest(pgmq._remove(queue_name, msg_ids, true, trunkline._caller()));
end $$;

-- The new time is `seconds` from now if `relative`, and else `available_at`.
create or replace function pgmq._set_vt(
    queue_name text, msg_ids bigint[], relative boolean, seconds integer, available_at timestamptz,
    caller trunkline.caller
) returns setof pgmq.message_record language plpgsql security definer as $$
declare
    vt timestamptz := case when relative then pgmq._after('vt', seconds) else available_at end;
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume', caller);
begin
    if vt is null then
        perform trunkline._refuse('vt', 'a time', null);
    end if;
    return query
    select e.id, e.attempt, e.sent_at, trunkline._received_at(e.receipt), vt,
           trunkline._body_jsonb(e.body, e.body_jsonb), e.headers
    from trunkline._reschedule(q, msg_ids, pgmq._delay(vt)) e;
end $$;

create or replace function pgmq.set_vt(queue_name text, msg_id bigint, vt integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._set_vt(queue_name, array[msg_id], true, vt, null, trunkline._caller());
end $$;

create or replace function pgmq.set_vt(queue_name text, msg_id bigint, vt timestamptz)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._set_vt(queue_name, array[msg_id], false, null, vt, trunkline._caller());
end $$;

create or replace function pgmq.set_vt(queue_name text, msg_ids bigint[], vt integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._set_vt(queue_name, msg_ids, true, vt, null, trunkline._caller());
end $$;

create or replace function pgmq.set_vt(queue_name text, msg_ids bigint[], vt timestamptz)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._set_vt(queue_name, msg_ids, false, null, vt, trunkline._caller());
end $$;
