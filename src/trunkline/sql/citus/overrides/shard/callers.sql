-- On a shard, `caller` is what the coordinator's _vouch made of the proof: a role's name and rights.

-- Only the engine itself leaves the argument out here, and it acts as the owner.
create or replace function trunkline._caller() returns trunkline.caller
language sql stable as $$  -- replaces 031cda7c
    select array[current_user::text, 'produce', 'consume', 'monitor', 'any', 'manage']::trunkline.caller
$$;

create or replace function trunkline._role_name(caller trunkline.caller) returns name
language sql stable as $$  -- replaces 8721a695
    select caller[1]::name
$$;

create or replace function trunkline._is_owner(caller trunkline.caller) returns boolean
language sql stable as $$  -- replaces 7595ce4c
    select 'manage' = any(caller[2:])
$$;

create or replace function trunkline._may(
    q trunkline.queue, need text, caller trunkline.caller default trunkline._outdated_call()
) returns boolean language sql stable as $$  -- replaces 965e69c0
    select need = any(caller[2:])
$$;

create or replace function trunkline._default_consumer() returns text
language sql stable as $$  -- replaces 6fa52633
    select current_setting('trunkline.consumer')
$$;
