-- What would reach a shard's tables in a statement of the coordinator's.

-- Sends to each target in turn, and returns the ids.
create or replace function trunkline._send(
    targets trunkline.queue[], bodies json[], bodies_jsonb jsonb[], o trunkline.send_options
) returns bigint[] language plpgsql as $$  -- replaces 78c9bd28
declare
    shared trunkline.send_options := o;
    q trunkline.queue;
    ids bigint[] := '{}';
begin
    if targets = '{}' then
        perform trunkline._timing(o);  -- No shard will check the options.
    end if;
    shared.keys := null;
    shared.dedupes := null;
    shared.headers_each := null;
    shared.priorities := null;
    foreach q in array targets loop
        ids := ids || trunkline._send_to(
            q, bodies, bodies_jsonb, o.keys, o.dedupes, o.headers_each, o.priorities, shared);
    end loop;
    return ids;
end $$;

-- Looks before it claims, which spares an idle poll a two-phase commit.
create or replace function trunkline._claim_report(q trunkline.queue, lease interval)
returns setof trunkline.dead_letter language plpgsql as $$  -- replaces 714dfb33
begin
    if trunkline._has_report(q) then
        return query select * from trunkline._take_report(q, lease);
    end if;
end $$;

create or replace function trunkline._count_inline(
    q trunkline.queue, effort bigint, hidden smallint, at timestamptz
) returns table (
    ready bigint, delayed bigint, leased bigint, blocked bigint, dead bigint, oldest_age interval,
    estimated boolean, received_at timestamptz
) language sql as $$  -- replaces 9ced41b6
    select * from trunkline._count_queue(q, effort)
$$;

-- Returns a query that always goes by the queue's name, and locks no rows.
create or replace function trunkline._view_query(
    q trunkline.queue, archived boolean, by_name boolean default false
) returns text language sql stable as $$  -- replaces 212cb5dc
    select format(case when archived
                       then 'select * from trunkline._archived_rows(%L, trunkline._caller())'
                       else 'select * from trunkline._live_rows(%L, trunkline._caller())' end, q.name)
$$;

create or replace function trunkline._drop_contents(q trunkline.queue) returns void
language sql as $$  -- replaces 05abfeb7
    delete from trunkline.canary c where c.queue_id = q.id;
    select trunkline._clear_part(q.id)
$$;

-- Leaves them all to _drop_contents.
create or replace function trunkline._drop_messages(q trunkline.queue, inout size bigint)
language sql as $$  -- replaces 5eb380db
    select 0::bigint
$$;
