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
    create schema if not exists mq;
end if;

if not exists (select from trunkline.queue q where q.name = 'mq') then
    perform trunkline.create_queue(
        'mq', lease => '5 minutes', max_attempts => null, archive => true);
end if;
update trunkline.queue q set channel = 'queue_new_message'
where q.name = 'mq' and q.channel is null;

create or replace function mq._trunkline_queue() returns trunkline.queue
language plpgsql stable as $$ begin
    return trunkline._queue('mq', 'consume');
end $$;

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

-- Marks messages completed, or deletes them whatever their status.
create or replace function mq.mark_completed(message_ids bigint[], to_delete boolean default false)
returns void language plpgsql as $$
declare
    q trunkline.queue := mq._trunkline_queue();
    -- array_agg over a dequeue that found nothing gives null.
    ids bigint[] := coalesce(message_ids, '{}');
begin
    perform trunkline._remove_ids(q, ids, null, to_delete is not true);
    if to_delete then
        perform trunkline._delete_archived(q, ids);
    end if;
end $$;

create or replace view mq.queue with (security_barrier) as
select m.id, trunkline._body(m.body, m.body_jsonb) as message, m.sent_at as created_at,
       case when m.leased_until > statement_timestamp() then 'processing' else 'new' end as status
from trunkline.queue q
join trunkline.message m on m.queue_id = q.id and m.track in (0, 1) and m.store = q.store
where q.name = 'mq' and trunkline._require_reader(q.bell, 'mq')
union all
select a.id, trunkline._body(a.body, a.body_jsonb), a.sent_at, 'completed'
from trunkline.queue q join trunkline.archive a on a.queue_id = q.id
where q.name = 'mq' and trunkline._require_reader(q.bell, 'mq');
grant select on mq.queue to public;
