-- The classic three-function queue, as the engine's queue "mq". Its lease is the time after which
-- a message left processing is new again, and its archive holds the completed ones.

if not exists (select from pg_proc p join pg_namespace n on n.oid = p.pronamespace
               where n.nspname = 'mq' and p.proname = '_trunkline_queue') then
    if exists (select from pg_class c join pg_namespace n on n.oid = c.relnamespace
               where n.nspname = 'mq' and c.relname = 'queue') then
        raise exception using errcode = 'TL006', message =
            'This database already has an mq.queue of its own. Rename its schema, install, '
            'and pass its unfinished messages to mq.enqueue().';
    end if;
    if to_regnamespace('mq') is null then
        create schema mq;
    end if;
end if;

if not exists (select from trunkline.queue q where q.name = 'mq') then
    perform trunkline.create_queue(
        'mq', lease => '5 minutes', max_attempts => null, archive => true);
end if;
update trunkline.queue q set channel = 'queue_new_message'
where q.name = 'mq' and q.channel is null;

create or replace function mq._trunkline_queue(caller trunkline.caller) returns trunkline.queue
language sql stable as $$ select trunkline._queue('mq', 'consume', caller) $$;

-- Sends a message, with its text kept exactly, and returns its id.
create or replace function mq.enqueue(new_message json) returns bigint
language plpgsql as $$ begin
    return trunkline.send('mq', new_message);
end $$;

-- Returns the oldest new messages, and marks them processing.
create or replace function mq.dequeue(messages_cnt integer)
returns table (id bigint, message json, created_at timestamptz) language plpgsql as $$ begin
    return query select r.id, r.body, r.sent_at from trunkline.receive('mq', messages_cnt) r;
end $$;

create or replace function mq._complete(ids bigint[], deleting boolean, caller trunkline.caller)
returns void language plpgsql security definer as $$
declare
    q trunkline.queue := mq._trunkline_queue(caller);
begin
    perform trunkline._remove_ids(q, ids, null, not deleting);
    if deleting then
        perform trunkline._delete_archived(q, ids);
    end if;
end $$;

-- Marks messages completed, or deletes them whatever their status. array_agg over a dequeue that
-- found nothing gives null.
create or replace function mq.mark_completed(message_ids bigint[], to_delete boolean default false)
returns void language plpgsql as $$ begin
    perform mq._complete(coalesce(message_ids, '{}'), to_delete is true, trunkline._caller());
end $$;

create or replace function mq._create_view(q trunkline.queue) returns void
language plpgsql as $$
begin
    execute format($sql$
        create or replace view mq.queue with (security_barrier) as
        select m.id, trunkline._body(m.body, m.body_jsonb) as message, m.sent_at as created_at,
               case when m.leased_until > statement_timestamp() then 'processing' else 'new' end
                   as status
        from (%s) m
        union all
        select a.id, trunkline._body(a.body, a.body_jsonb), a.sent_at, 'completed' from (%s) a
    $sql$, trunkline._view_query(q, false, by_name => true),
           trunkline._view_query(q, true, by_name => true));
end $$;

perform mq._create_view(q) from trunkline.queue q where q.name = 'mq';
grant select on mq.queue to public;
