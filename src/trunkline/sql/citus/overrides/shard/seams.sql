-- What a shard has in place of the coordinator's rights, notifications and tables.

create or replace function trunkline._caller() returns name
language sql stable as $$  -- replaces cb4be786
    select current_setting('trunkline.caller')::name
$$;

create or replace function trunkline._may(q trunkline.queue, need text) returns boolean
language sql stable as $$  -- replaces c46a9437
    select strpos(current_setting('trunkline.rights'), need) > 0
$$;

create or replace function trunkline._wake(q trunkline.queue) returns boolean
language sql as $$  -- replaces 52fff10a
    select trunkline._tell(-q.id)
$$;

-- A queue with a negative id stands for one that receives dead letters, and may be anywhere. Its
-- messages are taken out again by _leave.
create or replace function trunkline._announce(q trunkline.queue) returns boolean
language sql as $$  -- replaces 22459dc7
    select case when q.id > 0 then trunkline._tell(q.id)
                else set_config('trunkline.targets', (
                    current_setting('trunkline.targets')::integer[] || q.id)::text, true) is null end
$$;

-- The archive has one period. Opening another would alter every shard, which a move cannot follow.
create or replace function trunkline._period_for(q trunkline.queue) returns timestamptz
language sql stable as $$  -- replaces 7d1a3ea6
    select timestamptz 'FIRST_PERIOD'
$$;

-- No store is unlogged, so no sequence is ever set back.
create or replace function trunkline._ids(q trunkline.queue) returns regclass
language sql as $$  -- replaces baf563e3
    select q.ids
$$;
