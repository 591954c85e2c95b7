-- What the holder of a lease can do for its message, besides extending or settling it. Each function
-- returns false if the receipt is stale, and waits for a transaction that has the row.

-- Keeps a message and its key from other receivers until this transaction ends, even past its lease.
-- It locks the row and writes nothing, so serializable callers do not conflict over index pages.
create or replace function trunkline.hold(
    queue text, id bigint, receipt bigint, caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    perform trunkline._check_receipts(array[id], array[receipt]);
    return (trunkline._lock(q, array[id], array[receipt]))[1] is not null;
end $$;

create or replace function trunkline._excuse(q trunkline.queue, id bigint, receipt bigint)
returns boolean language plpgsql as $$
declare
    places tid[] := trunkline._lock(q, array[id], array[receipt]);
begin
    update trunkline.message m set excused = true where m.store = q.store and m.ctid = any(places);
    return found;
end $$;

-- If this lease runs out, the attempt does not count towards max_attempts. The lapse is recorded.
create or replace function trunkline.excuse(
    queue text, id bigint, receipt bigint, caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'consume', caller);
begin
    perform trunkline._check_receipts(array[id], array[receipt]);
    return trunkline._excuse(q, id, receipt);
end $$;
