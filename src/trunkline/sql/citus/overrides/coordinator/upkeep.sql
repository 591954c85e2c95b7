-- Each of these tasks finds the shards that have work for it, and has them run the engine's own.

create or replace function trunkline._expire_messages(
    batch integer, out done bigint, out more boolean
) language sql set lock_timeout = '50ms' as $$  -- replaces e9569629
    select * from trunkline._upkeep_shards('expire', batch, null, trunkline._parts_with(
        'trunkline.message where expires_at <= %L', clock_timestamp()))
$$;

create or replace function trunkline._trim_archive(batch integer, out done bigint, out more boolean)
language sql as $$  -- replaces 2a45187e
    select * from trunkline._upkeep_shards('trim', batch, null, array(
        select q.id from trunkline.queue q
        where case when q.retention is not null then trunkline._has_overdue(q) end))
$$;

create or replace function trunkline._forget_keys(
    batch integer, cutoff timestamptz, out done bigint, out more boolean
) language sql as $$  -- replaces 0b749288
    select * from trunkline._upkeep_shards(
        'keys', batch, cutoff, trunkline._parts_with('trunkline.key_lock where since < %L', cutoff)
        || trunkline._parts_with('trunkline.rewind where scan = ''key'' and since < %L', cutoff))
$$;

create or replace function trunkline._forget_dedupes(
    batch integer, cutoff timestamptz, xid_age integer
) returns bigint language sql as $$  -- replaces dc58f11a
    select u.done from trunkline._upkeep_shards(
        'dedupes', batch, cutoff, trunkline._parts_with('trunkline.dedupe where until < %L', cutoff)) u
$$;
