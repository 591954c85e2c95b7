-- What a shard has in place of the coordinator's rights, notifications and tables. These are renamed
-- for each shard, as its copies of the engine's functions are. _SHARD is the suffix of its tables.

create or replace function trunkline._caller() returns name
language sql stable as $$ select current_setting('trunkline.caller')::name $$;

create or replace function trunkline._may(q trunkline.queue, need text) returns boolean
language sql stable as $$ select strpos(current_setting('trunkline.rights'), need) > 0 $$;

create or replace function trunkline._is_owner() returns boolean
language sql stable as $$ select trunkline._may(null, 'manage') $$;

-- Asks the coordinator to announce the queue with this id, or for its negative only to wake it.
create or replace function trunkline._tell(effect integer) returns boolean
language sql as $$
    select case when effect = any(current_setting('trunkline.effects')::integer[]) then false
                else set_config('trunkline.effects', (
                    current_setting('trunkline.effects')::integer[] || effect)::text, true) is null end
$$;

create or replace function trunkline._wake(q trunkline.queue) returns boolean
language sql as $$ select trunkline._tell(-q.id) $$;

-- A queue with a negative id stands for one that receives dead letters, and may be anywhere. Its
-- messages are taken out again by _leave.
create or replace function trunkline._announce(q trunkline.queue) returns boolean
language sql as $$
    select case when q.id > 0 then trunkline._tell(q.id)
                else set_config('trunkline.targets', (
                    current_setting('trunkline.targets')::integer[] || q.id)::text, true) is null end
$$;

-- The archive has one period. Opening another would alter every shard, which a move cannot follow.
create or replace function trunkline._period_for(q trunkline.queue) returns timestamptz
language sql stable as $$ select timestamptz 'FIRST_PERIOD' $$;

-- No store is unlogged, so no sequence is ever set back.
create or replace function trunkline._ids(q trunkline.queue) returns regclass
language sql as $$ select q.ids $$;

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

-- Ends a call. Returns what _route reads before the rows.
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
