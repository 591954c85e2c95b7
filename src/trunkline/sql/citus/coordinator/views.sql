-- The facades' views. Citus would read a distributed table behind a view as whoever reads the view,
-- and check rights on a node that does not have them. So they read through these two functions, which
-- return the columns that _view_query promises.

create or replace function trunkline._live_rows(queue text, caller trunkline.caller)
returns table (
    id bigint, attempt integer, receipt bigint, sent_at timestamptz, available_at timestamptz,
    leased_until timestamptz, body json, body_jsonb jsonb, headers jsonb
) language plpgsql stable security definer as $$
begin
    return query
    select m.id, m.attempt, m.receipt, m.sent_at, m.available_at, m.leased_until, m.body,
           m.body_jsonb, m.headers
    from trunkline._all_messages(trunkline._queue(queue, 'consume', caller)) m;
end $$;

create or replace function trunkline._archived_rows(queue text, caller trunkline.caller)
returns table (
    id bigint, attempt integer, receipt bigint, sent_at timestamptz, available_at timestamptz,
    archived_at timestamptz, body json, body_jsonb jsonb, headers jsonb
) language plpgsql stable security definer as $$
begin
    return query
    select a.id, a.attempt, a.receipt, a.sent_at, a.available_at, a.archived_at, a.body,
           a.body_jsonb, a.headers
    from trunkline._all_archived(trunkline._queue(queue, 'consume', caller)) a;
end $$;

-- Has the facades define their views again, now that _view_query is overridden. Locks those views.
-- PGMQ's have been made for one server only if there are `new_tables`.
create or replace function trunkline._remake_views(new_tables boolean) returns void
language plpgsql as $$
begin
    if to_regproc('pgmq._create_views') is not null then
        alter function pgmq._create_views set citus.enable_ddl_propagation = off;
        perform pgmq._create_views(q, r.view_suffix)
        from pgmq._registry r join trunkline.queue q on q.id = r.queue_id where new_tables;
    end if;
    if to_regproc('mq._create_view') is not null then
        perform mq._create_view(q) from trunkline.queue q where q.name = 'mq';
    end if;
end $$;
