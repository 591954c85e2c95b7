-- A clock that is set back makes writers put entries below the watermarks of the timed lanes. So
-- each new watermark leaves its time in a sequence, and each writer compares the clock with that.
-- One that finds the clock earlier counts a reset, which voids the times of every older watermark.

create or replace function trunkline._clock_resets() returns bigint
language sql as $$ select coalesce(pg_sequence_last_value('trunkline.clock_resets'), 0) $$;

-- Locks the clock's mark. Call it in a block that is rolled back, which lets go of the lock at once.
create or replace function trunkline._lock_clock_mark() returns void
language sql as $$ select pg_advisory_xact_lock(hashtextextended('trunkline.clock_mark', 0)) $$;

-- Counts a reset, moves the mark back to the clock, and returns the clock.
create or replace function trunkline._note_clock_reset(out at timestamptz)
language plpgsql as $$
begin
    perform trunkline._lock_clock_mark();
    perform nextval('trunkline.clock_resets');
    at := clock_timestamp();
    perform setval('trunkline.clock_mark', trunkline._microseconds(at));
    raise sqlstate 'TL999';
exception when sqlstate 'TL999' then
    return;
end $$;

-- Returns the clock to a writer of due times, having first given its transaction an id.
create or replace function trunkline._writer_clock() returns timestamptz
language sql as $$
    select case when pg_current_xact_id() is not null and pg_sequence_last_value(
                         'trunkline.clock_mark') > trunkline._microseconds(clock_timestamp())
                then trunkline._note_clock_reset() else clock_timestamp() end
$$;

-- Moves the clock's mark up to `at`, and then returns a transaction id later than any given out so
-- far. The caller's own may be old, so it draws one for a subtransaction, and rolls that back.
create or replace function trunkline._mark_time(q trunkline.queue, at timestamptz) returns bigint
language plpgsql as $$
declare
    own bigint := pg_current_xact_id()::text::bigint;
    drawn bigint;
begin
    perform trunkline._lock_clock_mark();
    insert into trunkline.mutex as x (queue_id, name)
    select q.id, 'time ' || setval('trunkline.clock_mark', greatest(
        pg_sequence_last_value('trunkline.clock_mark'), trunkline._microseconds(at)))
    returning x.xmin::text::bigint into drawn;
    raise sqlstate 'TL999';
exception when sqlstate 'TL999' then
    return own + ((drawn - own) & 4294967295);
end $$;
