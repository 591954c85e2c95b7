-- From schema version 1 to 2.

alter table trunkline.queue rename bell to wakeup;
-- Nothing goes by these names, and renaming more could fill the server's lock table.
execute coalesce((
    select string_agg(format('alter sequence %s rename to wakeup_%s', q.wakeup, q.id), '; ')
    from (select * from trunkline.queue t order by t.id limit 1000) q), '');
alter table trunkline.message rename track to timed;
alter table trunkline.message rename slot to run_position;
alter table trunkline.admission add column pruned_to timestamptz;

create domain trunkline.caller as bigint[]
constraint is_current_user check (pg_get_userbyid(value[1]::oid) = current_user is true);
grant usage on domain trunkline.caller to public;
create type trunkline.entry as (
    id bigint,
    receipt bigint,
    first_receipt bigint,
    sent_at timestamptz,
    available_at timestamptz,
    leased_until timestamptz,
    attempt integer,
    lapses integer,
    priority smallint,
    run_position smallint,
    body json,
    body_jsonb jsonb,
    headers jsonb,
    key text collate "C"
);
create type trunkline.send_options as (
    delay interval,
    deliver_at timestamptz,
    ttl interval,
    dedupe_for interval,
    priority integer,
    replace boolean,
    headers jsonb,
    headers_each jsonb[],
    keys text[],
    dedupes text[],
    priorities smallint[]
);
create type trunkline.claim_options as (
    lease interval,
    max_bytes bigint,
    wanted integer,
    per_key integer,
    interleave boolean,
    remove boolean,
    consumer text,
    body_contains jsonb,
    headers_contain jsonb
);
create table trunkline.mutex (
    queue_id integer not null,
    name text collate "C" not null,
    primary key (queue_id, name)
) with (vacuum_truncate = false);

-- Watermarks are only a cache, so they start afresh. The functions that take one go with it.
execute (select 'drop function ' || string_agg(d.objid::regprocedure::text, ', ')
         from (select distinct objid from pg_depend
               where classid = 'pg_proc'::regclass and refclassid = 'pg_type'::regclass
                 and refobjid = 'trunkline.floor'::regtype) d);
drop table trunkline.floor, trunkline.lease_watch, trunkline.lookout;
create table trunkline.watermark (
    queue_id integer not null,
    taken_at timestamptz not null,
    serial bigint generated always as identity,
    server_start timestamptz not null,
    clock_resets bigint not null,
    next_id bigint not null,
    from_id bigint not null,
    from_time timestamptz not null,
    claimed_to bigint,
    furthest_id bigint,
    locked_from bigint,
    next_lapse timestamptz,
    cut_short boolean,
    scan text collate "C" not null,
    key text collate "C" not null,
    open_xids xid8[],
    open_ids bigint[],
    open_times timestamptz[],
    lane_times timestamptz[],
    lane_ids bigint[],
    stragglers bigint[],
    primary key (queue_id, scan, key, taken_at, serial)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false, toast_tuple_target = 8160);
create table trunkline.lease_range (
    queue_id integer not null,
    due timestamptz not null,
    serial bigint generated always as identity,
    first_id bigint not null,
    last_id bigint not null,
    primary key (queue_id, due, serial)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);
create table trunkline.rewind (
    queue_id integer not null,
    writer xid8 not null,
    from_id bigint not null,
    since timestamptz not null,
    scan text collate "C" not null,
    key text collate "C" not null,
    constraint rewind_pkey primary key (queue_id, scan, key, writer)
) with (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
create index rewind_since on trunkline.rewind (since) where scan = 'key';
create sequence trunkline.clock_mark;
create sequence trunkline.clock_resets;

create table trunkline.key_lock (
    queue_id integer not null,
    leases integer not null default 0,
    generation bigint not null,
    since timestamptz,
    first_id bigint,
    last_id bigint,
    key text collate "C" not null,
    primary key (queue_id, key, generation)
) with (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);
insert into trunkline.key_lock (queue_id, key, generation, since, first_id, last_id)
select t.queue_id, t.key, t.serial, t.since, t.first_id, t.last_id
from trunkline.turn t where t.serial >= 0;
create index key_lock_since on trunkline.key_lock (since) where since is not null;
drop table trunkline.turn;

-- A null key stood for the keys of all dead letters.
create table trunkline.recheck (
    queue_id integer not null,
    due timestamptz not null,
    serial bigint generated always as identity,
    keys text[] not null,
    writer xid8 not null default pg_current_xact_id(),
    letters_after bigint,
    primary key (queue_id, due, serial)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);
insert into trunkline.recheck (queue_id, due, keys, writer, letters_after)
select h.queue_id, h.due, array_remove(array_agg(k.key), null), h.writer,
       case when bool_or(k.key is null) then 0 end
from trunkline.handover h, unnest(h.keys) with ordinality k (key, n)
group by h.queue_id, h.due, h.serial, (k.n - 1) / 500;
drop table trunkline.handover;

-- Every limited queue has an admission row.
insert into trunkline.admission (queue_id, at, total_before, total_after)
select q.id, now(), 0, 0 from trunkline.queue q
where q.rate_limit is not null and q.id not in (select distinct a.queue_id from trunkline.admission a);

-- An unlogged queue's canary was a message row under the negative of its id.
create unlogged table trunkline.canary (
    queue_id integer not null,
    after_id bigint not null,
    dedupes_freed boolean not null,
    primary key (queue_id, after_id)
);
if to_regclass('trunkline.message_1') is not null then
    insert into trunkline.canary
    select -m.queue_id, m.id, m.id = 0 or m.attempt = 1 from trunkline.message m
    where m.store = 1 and m.queue_id < 0;
    delete from trunkline.message m where m.store = 1 and m.queue_id < 0;
    drop index trunkline.message_witness;
end if;

-- Any earlier drop may have left rows behind.
create table trunkline.dropped_queue (
    id integer primary key
);
insert into trunkline.dropped_queue
select generate_series(1, pg_sequence_last_value(pg_get_serial_sequence('trunkline.queue', 'id')))
except select q.id from trunkline.queue q;

-- The latest readings were also samples, so only two of their columns are carried over.
alter table trunkline.reading rename to old_reading;
alter table trunkline.old_reading drop constraint reading_pkey, drop constraint reading_queue_id_fkey;
create table trunkline.reading (
    queue_id integer not null references trunkline.queue on delete cascade,
    step smallint not null,
    estimated boolean not null,
    at timestamptz not null,
    ready bigint not null,
    delayed bigint not null,
    leased bigint not null,
    blocked bigint not null,
    dead bigint not null,
    oldest_age interval,
    sent bigint not null,
    next_xid xid8 not null,
    received_at timestamptz,
    snapshot_age interval,
    primary key (queue_id, step, at)
) with (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);
insert into trunkline.reading (
    queue_id, step, estimated, at, ready, delayed, leased, blocked, dead, oldest_age, sent, next_xid,
    received_at, snapshot_age)
select s.queue_id, s.step, s.estimated, s.at, s.ready, s.delayed, s.leased, s.blocked, s.dead,
       s.oldest_age, s.sent, s.next_xid, r.received_at, r.snapshot_age
from trunkline.sample s left join trunkline.old_reading r on (r.queue_id, r.at) = (s.queue_id, s.at)
on conflict do nothing;
drop table trunkline.sample, trunkline.old_reading;
