-- The facades' views. Citus would read a distributed table behind a view as whoever reads the view,
-- and check rights on a node that does not have them. So they read through these functions.

create or replace function trunkline._readable(wanted integer) returns trunkline.queue
language sql stable as $$
    select q from trunkline.queue q where q.id = wanted and trunkline._require(q, 'consume')
$$;

create or replace function trunkline._message_of(wanted integer)
returns table (
    id bigint, queue_id integer, store smallint, track smallint, attempt integer, receipt bigint,
    sent_at timestamptz, due timestamptz, leased_until timestamptz, headers jsonb, body json,
    body_jsonb jsonb
) language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return query
    select m.id, m.queue_id, m.store, m.track, m.attempt, m.receipt, m.sent_at, m.due,
           m.leased_until, m.headers, m.body, m.body_jsonb
    from trunkline._readable(wanted) q, trunkline._part_messages(q) m;
end $$;

create or replace function trunkline._archive_of(wanted integer)
returns table (
    id bigint, queue_id integer, attempt integer, receipt bigint, sent_at timestamptz,
    archived_at timestamptz, available_at timestamptz, headers jsonb, body json, body_jsonb jsonb
) language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return query
    select a.id, a.queue_id, a.attempt, a.receipt, a.sent_at, a.archived_at, a.available_at,
           a.headers, a.body, a.body_jsonb
    from trunkline._readable(wanted) q, trunkline._part_archive(q) a;
end $$;

-- Points at those functions the facades' views, and the function that makes more of them.
create or replace function trunkline._redirect_views() returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    definition text;
begin
    for definition in
        select format('create or replace view %s with (security_barrier) as %s', c.oid::regclass,
                      pg_get_viewdef(c.oid))
        from pg_class c join pg_namespace n on n.oid = c.relnamespace
        where c.relkind = 'v' and n.nspname in ('pgmq', 'mq') and c.relname ~ '^([qa]_|queue$)'
          and pg_get_viewdef(c.oid) ~ '_require_reader'
        union all
        select pg_get_functiondef(p) from to_regproc('pgmq._create_views') p where p is not null
    loop
        execute regexp_replace(
            definition, 'trunkline\.(message|archive)( \w\s+\w+ \(*\w\.queue_id = ([^ )]+))',
            'trunkline._\1_of(\3)\2', 'gi');
    end loop;
    if to_regproc('pgmq._create_views') is not null then
        alter function pgmq._create_views set citus.enable_ddl_propagation = off;
    end if;
end $$;
