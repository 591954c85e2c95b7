-- A shard's end of a call. These are renamed for each shard, as its copies of the engine's functions
-- are. _SHARD is the suffix of its tables.

-- Asks the coordinator to announce the queue with this id, or for its negative only to wake it.
create or replace function trunkline._tell(effect integer) returns boolean
language sql as $$
    select case when effect = any(current_setting('trunkline.effects')::integer[]) then false
                else set_config('trunkline.effects', (
                    current_setting('trunkline.effects')::integer[] || effect)::text, true) is null end
$$;

-- Returns the coordinator's row for a queue as this shard has it.
create or replace function trunkline._here(inout q trunkline.queue)
language plpgsql stable as $$
begin
    q.ids := to_regclass('trunkline.ids_' || q.id || '_SHARD');
    q.dead_letter_queue_id := -q.dead_letter_queue_id;
end $$;

-- Begins a call. Returns the serial above which its dead letters for other queues will be.
create or replace function trunkline._enter(place tid, context text[])
returns bigint language plpgsql as $$
begin
    if place is not null then
        delete from trunkline.call c where c.ctid = place;
    end if;
    return case when num_nulls(
        set_config('trunkline.caller', context[1], true),
        set_config('trunkline.rights', context[2], true),
        set_config('trunkline.pid', context[3], true),
        set_config('timezone', context[4], true),
        set_config('lock_timeout', context[5], true),
        set_config('trunkline.effects', '{}', true),
        set_config('trunkline.targets', '{}', true)
    ) = 0 then coalesce(pg_sequence_last_value('trunkline_CODE.letter_ids'), 0) end;
end $$;

-- Ends a call. Returns what _call_part reads before the rows.
create or replace function trunkline._leave(
    part integer, writing boolean, since bigint, grouping_possible boolean
) returns text[] language plpgsql as $$
declare
    letters trunkline.passage[];
    is_grouped boolean;
begin
    if current_setting('trunkline.targets') <> '{}' then
        with taken as (
            delete from trunkline.message m
            where m.queue_id = any(current_setting('trunkline.targets')::integer[])
              and m.track = 1 and m.store = 0 and m.id > since
            returning m.id, (-m.queue_id, m.priority, m.key, m.headers, m.body)::trunkline.passage
        )
        select array_agg(t.letter order by t.id) into letters from taken t (id, letter);
    end if;
    if grouping_possible then
        is_grouped := (select h.grouped from trunkline.home h where h.id = part);
    end if;
    return array[
        case when writing
             then pg_sequence_last_value(('trunkline.ids_' || part || '_SHARD')::regclass)::text end,
        current_setting('trunkline.effects'), letters::text, is_grouped::text];
end $$;
