-- Dropping queues.

-- Removes all that a dropped queue held.
create or replace function trunkline._drop_contents(q trunkline.queue) returns void
language plpgsql as $$
begin
    delete from trunkline.message t where t.queue_id = q.id;
    delete from trunkline.dead_letter t where t.queue_id = q.id;
    delete from trunkline.archive t where t.queue_id = q.id;
    delete from trunkline.dedupe t where t.queue_id = q.id;
    delete from trunkline.admission t where t.queue_id = q.id;
    delete from trunkline.key_lock t where t.queue_id = q.id;
    delete from trunkline.recheck t where t.queue_id = q.id;
    delete from trunkline.rewind t where t.queue_id = q.id;
    delete from trunkline.lease_range t where t.queue_id = q.id;
    delete from trunkline.watermark t where t.queue_id = q.id;
    delete from trunkline.canary t where t.queue_id = q.id;
end $$;

-- Waits for the open transactions that have used a queue, and makes new ones wait until the commit.
-- See _keep_queue. A sequence cannot be locked by name, so this alters it and changes nothing.
create or replace function trunkline._take_queue(q trunkline.queue) returns void
language plpgsql as $$
begin
    execute format('alter sequence %s owner to current_user', q.ids);
exception when undefined_table or syntax_error then
    null;  -- It was dropped meanwhile.
end $$;

-- Removes a queue that the caller has taken, and returns whether it was still there. Whoever is in
-- the way now may be about to wait for the caller, so it soon raises 55P03.
create or replace function trunkline._drop(q trunkline.queue) returns boolean
language plpgsql set lock_timeout = '50ms' as $$
begin
    delete from trunkline.queue t where t.id = q.id;
    if not found then
        return false;
    end if;
    execute format('drop sequence %s, %s', q.ids, q.wakeup);
    perform trunkline._drop_contents(q);
    insert into trunkline.dropped_queue
    select q.id where current_setting('transaction_isolation') <> 'read committed';
    return true;
end $$;

-- Removes a queue with its messages, dead letters and archive. Returns false if there was none.
-- Waits for the open transactions that have used it, so that none of their rows is left behind.
create or replace function trunkline.drop_queue(
    queue text, caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    give_up_at timestamptz := pg_catalog.clock_timestamp()
        + nullif(current_setting('lock_timeout'), '0')::interval;
    q trunkline.queue;
begin
    if queue is null then
        perform trunkline._refuse('queue', 'a name', null);
    end if;
    perform trunkline._require_owner(caller);
    loop
        select * into q from trunkline.queue t where t.name = drop_queue.queue collate "C";
        if not found then
            return false;
        end if;
        begin
            perform trunkline._take_queue(q);
            return trunkline._drop(q);
        exception when lock_not_available then
            if pg_catalog.clock_timestamp() >= give_up_at then
                raise;
            end if;
            perform pg_sleep(0.1);
        end;
    end loop;
end $$;

-- Removes up to `size` messages of a dropped queue, and returns how many.
create or replace function trunkline._drop_messages(q trunkline.queue, inout size bigint)
language plpgsql as $$
begin
    delete from trunkline.message t where t.queue_id = q.id and t.ctid = any(array(
        select m.ctid from trunkline.message m where m.queue_id = q.id limit size));
    get diagnostics size = row_count;
end $$;

-- Removes what old snapshots hid from the drops of queues, up to `batch` messages or queues, and
-- returns how many.
create or replace function trunkline._finish_drops(batch integer) returns bigint
language plpgsql as $$
declare
    q trunkline.queue;
    done bigint := 0;
begin
    for q.id in select d.id from trunkline.dropped_queue d order by d.id limit least(batch, 100) loop
        done := done + trunkline._drop_messages(q, batch - done);
        exit when done >= batch;
        perform trunkline._drop_contents(q);
        delete from trunkline.dropped_queue d where d.id = q.id;
        done := done + 1;
    end loop;
    return done;
end $$;
