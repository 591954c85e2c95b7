-- Deleting, archiving and rescheduling, by id alone.

create or replace function pgmq.delete(queue_name text, msg_id bigint) returns boolean
language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
begin
    return trunkline._remove_one(q, msg_id, null, q.archive);
end $$;

create or replace function pgmq.delete(queue_name text, msg_ids bigint[]) returns setof bigint
language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
begin
    return query select unnest(trunkline._remove_ids(q, msg_ids, null, q.archive));
end $$;

create or replace function pgmq.archive(queue_name text, msg_id bigint) returns boolean
language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
begin
    return trunkline._remove_one(q, msg_id, null, true);
end $$;

create or replace function pgmq.archive(queue_name text, msg_ids bigint[]) returns setof bigint
language plpgsql as $$ begin
    return query select unnest(
        trunkline._remove_ids(pgmq._trunkline_queue(queue_name, 'consume'), msg_ids, null, true));
end $$;

create or replace function pgmq._set_vt(queue_name text, msg_ids bigint[], available_at timestamptz)
returns setof pgmq.message_record language plpgsql as $$
declare
    q trunkline.queue := pgmq._trunkline_queue(queue_name, 'consume');
    places tid[] := trunkline._lock(q, msg_ids, null);
begin
    if available_at is null then
        perform trunkline._refuse('vt', 'a time', null);
    elsif num_nonnulls(variadic places) > 0 then
        places := trunkline._reschedule(q, places, pgmq._delay(available_at));
        return query
        select r.msg_id, r.read_ct, r.enqueued_at, r.last_read_at, available_at, r.message,
               r.headers
        from pgmq._records(q, places) r order by r.msg_id;
    end if;
end $$;

create or replace function pgmq.set_vt(queue_name text, msg_id bigint, vt integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._set_vt(queue_name, array[msg_id], pgmq._after('vt', vt));
end $$;

create or replace function pgmq.set_vt(queue_name text, msg_id bigint, vt timestamptz)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._set_vt(queue_name, array[msg_id], vt);
end $$;

create or replace function pgmq.set_vt(queue_name text, msg_ids bigint[], vt integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._set_vt(queue_name, msg_ids, pgmq._after('vt', vt));
end $$;

create or replace function pgmq.set_vt(queue_name text, msg_ids bigint[], vt timestamptz)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query select * from pgmq._set_vt(queue_name, msg_ids, vt);
end $$;
