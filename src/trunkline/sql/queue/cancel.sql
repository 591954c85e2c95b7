-- Telling consumers that a message which they hold has been removed, so that its handler can stop.
-- The notification is only a hint: a consumer confirms it by extending its leases.

-- Notifies channel "trunkline_cancel" with the lowest id, the highest id and the queue's name,
-- parted by spaces. Returns whether it did.
create or replace function trunkline._notify_cancel(q trunkline.queue, low bigint, high bigint)
returns boolean language plpgsql as $$
begin
    return case when trunkline._may_notify()
                then pg_notify('trunkline_cancel', concat_ws(' ', low, high, q.name)) is not null
                else false end;
end $$;

-- Removes messages by id, and returns the ids of those that it did. Notifies if one was leased. It
-- locks them first, so that a receive which it had to wait for counts.
create or replace function trunkline._cancel(q trunkline.queue, ids bigint[], archiving boolean)
returns bigint[] language plpgsql as $$
declare
    places tid[] := trunkline._lock_any(q, ids, null);
begin
    perform trunkline._notify_cancel(q, min(m.id), max(m.id)) from trunkline.message m
    where m.store = q.store and m.ctid = any(places) and (m.leased_until is null) is false
    having count(*) > 0;
    return trunkline._remove(q, places, archiving);
end $$;
