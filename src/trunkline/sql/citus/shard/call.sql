-- A shard's end of a call. These are renamed for each shard, as its copies of the engine's functions
-- are. _SHARD is the suffix of its tables.

-- Returns the coordinator's row for a queue as this shard has it.
create or replace function trunkline._here(inout q trunkline.queue)
language plpgsql stable as $$
begin
    q.ids := to_regclass('trunkline.ids_' || q.id || '_SHARD');
end $$;

-- Begins a call: deletes the row that brought it, and takes on the settings of the caller's session.
-- The call's errands are kept in settings too, so that a block that is rolled back takes them along.
create or replace function trunkline._enter(place tid, context text[]) returns boolean
language plpgsql as $$
begin
    if place is not null then
        delete from trunkline.call c where c.ctid = place;
    end if;
    return num_nulls(
        set_config('trunkline.consumer', context[1], true),
        set_config('timezone', context[2], true),
        set_config('lock_timeout', context[3], true),
        set_config('trunkline.to_notify', '{}', true),
        set_config('trunkline.to_deliver', '{}', true)) = 0;
end $$;

-- Has the coordinator notify, once however often it is asked. Returns false, since nothing is sent yet.
create or replace function trunkline._leave_notice(
    kind text, q trunkline.queue, low bigint default null, high bigint default null
) returns boolean language plpgsql as $$
declare
    notice text := row(kind, q.id, low, high);
    notices text[] := current_setting('trunkline.to_notify');
begin
    return case when notice = any(notices) then false
                else set_config('trunkline.to_notify', (notices || notice)::text, true) is null end;
end $$;

-- Ends a call. Returns the last id that the part has drawn, and the errands.
create or replace function trunkline._leave(part integer, writing boolean) returns text[]
language sql as $$
    select array[
        case when writing
             then pg_sequence_last_value(('trunkline.ids_' || part || '_SHARD')::regclass)::text end,
        current_setting('trunkline.to_notify'), current_setting('trunkline.to_deliver')]
$$;
