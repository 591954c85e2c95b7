-- Moves a queue's sequence on by `count`, and returns the id that comes next.
create or replace function trunkline._skip(q trunkline.queue, count integer) returns bigint
language sql as $$ select setval(q.ids, trunkline._next_id(q) - 1 + count) + 1 $$;

-- Passes over the next `count` ids of a queue, and returns the id that comes next. After a restore,
-- that keeps new messages from taking the ids of lost ones. Waits for the queue's open users, and
-- new ones wait until the commit. Like a drawn id, the skip is not undone by a rollback.
create or replace function trunkline.skip_ids(
    queue text, count integer, caller trunkline.caller default trunkline._caller()
) returns bigint language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'manage', caller, keeping => false);
begin
    if count is null or count < 1 then
        perform trunkline._refuse('count', '1 or more', count::text);
    end if;
    perform trunkline._take_queue(q), trunkline._queue(queue, 'manage', caller);
    -- Rates come from the sequence, and would show its jump as a burst of sends.
    update trunkline.reading r set sent = r.sent + count where r.queue_id = q.id;
    return trunkline._skip(q, count);
end $$;
