-- Groups. Once a queue has had a grouped read, each of its messages has its group as its key. A
-- grouped read then follows the engine's rules for keys, and a plain read pays no heed to them.

-- Gives their groups to those with no key among the next `size` messages after an id, and returns the
-- last id that it looked at.
create or replace function pgmq._adopt(
    q trunkline.queue, after_id bigint, size integer, express_only boolean, waiting boolean
) returns bigint language plpgsql as $$
declare
    page record;
begin
    select array_agg(e.id) filter (where e.key is null) as ids,
           array_agg(pgmq._group_key(e.headers)) filter (where e.key is null) as keys,
           max(e.id) as last_id
    into page from trunkline._list(q, after_id, size, express_only) e;
    if page.ids is not null then
        perform trunkline._assign_keys(q, page.ids, page.keys, waiting);
    end if;
    return page.last_id;
end $$;

-- Has a queue give every message its group as a key, from now on. The first call rewrites the
-- messages that are there. Later ones find the few that came without a key, as from a sender whose
-- transaction was already open.
create or replace function pgmq._group(inout q trunkline.queue) language plpgsql as $$
declare
    after_id bigint := 0;
begin
    if q.grouped then
        perform pgmq._adopt(q, 0, 10000, express_only => true, waiting => false);
        return;
    end if;
    update trunkline.queue t set grouped = true where t.id = q.id;
    q.grouped := true;
    while after_id is not null loop
        after_id := pgmq._adopt(q, after_id, 10000, express_only => false, waiting => true);
    end loop;
end $$;

-- Leases or removes the messages for a plain read, in id order. Like PGMQ, it steps over the delayed
-- and leased ones, so its cost follows their number. It stops short once it has met thousands that
-- were dying or locked.
create or replace function pgmq._claim_by_id(q trunkline.queue, o trunkline.claim_options)
returns setof trunkline.entry language plpgsql as $$
declare
    size integer := least(o.wanted::bigint + 10, 10000);
    tries_left bigint := o.wanted::bigint + 5000;
    after_id bigint := 0;
    page record;
    e trunkline.entry;
    cut_short boolean := false;
begin
    while o.wanted > 0 and tries_left > 0 and o.max_bytes > 0 loop
        select count(*) as size, max(l.id) as last_id,
               array_agg(l.id) filter (where l.available_at <= clock_timestamp() and (
                   o.body_contains is null
                   or trunkline._body_jsonb(l.body, l.body_jsonb) @> o.body_contains)) as ids
        into page from trunkline._list(q, after_id, size) l;
        if page.ids is not null then
            for e in select * from trunkline._lease_ids(q, page.ids, o) loop
                o.wanted := o.wanted - 1;
                o.max_bytes := o.max_bytes - pg_column_size(e);
                return next e;
            end loop;
            tries_left := tries_left - cardinality(page.ids);
        end if;
        exit when page.size < size;
        after_id := page.last_id;
        size := least(2 * size, 10000);
    end loop;
    -- Asking again at once helps only if some were buried. The locked would be met again.
    if tries_left <= 0 and o.wanted > 0 then
        cut_short := exists (select from unnest(page.ids) i
                             where not exists (select from trunkline._get(q, i)));
    end if;
    perform trunkline._set_cut_short(q, cut_short);
end $$;

-- Leases the messages for a grouped read. Finding the keyless ones in the timed lanes beforehand
-- would take an index that every queue pays for. So a claim that meets one is undone, and made again
-- once that and those after it have their keys.
create or replace function pgmq._claim_groups(q trunkline.queue, o trunkline.claim_options)
returns trunkline.entry[] language plpgsql as $$
declare
    entries trunkline.entry[];
    keyless record;
begin
    for tries in 1..10 loop
        begin
            entries := array(select e from trunkline._claim(q, o) e);
            select array_agg(e.id order by e.id) as ids,
                   array_agg(pgmq._group_key(e.headers) order by e.id) as keys
            into keyless from unnest(entries) e where e.key is null;
            if keyless.ids is null then
                return entries;
            end if;
            raise sqlstate 'TL999';
        exception when sqlstate 'TL999' then
            perform trunkline._assign_keys(q, keyless.ids, keyless.keys, false),
                    pgmq._adopt(q, keyless.ids[1], 1000, express_only => false, waiting => false);
        end;
    end loop;
    perform trunkline._set_cut_short(q, true);
    return '{}';
end $$;

-- Runs come out one after another, or in step if `interleave`, the oldest group first.
create or replace function pgmq._read_groups(
    queue_name text, vt integer, qty integer, runs boolean, interleave boolean,
    caller trunkline.caller
) returns setof pgmq.message_record language plpgsql security definer as $$
declare
    o trunkline.claim_options := trunkline._claim_options(
        lease => pgmq._natural('vt', vt) * interval '1 second', wanted => pgmq._natural('qty', qty),
        per_key => case when runs then least(qty, 10000) else 1 end, interleave => interleave);
    q trunkline.queue := pgmq._group(pgmq._trunkline_queue(queue_name, 'consume', caller));
begin
    return query
    select (pgmq._record(e)).* from unnest(pgmq._claim_groups(q, o)) e
    order by case when interleave then e.run_position end, min(e.id) over (partition by e.key), e.id;
end $$;

create or replace function pgmq.read_grouped(queue_name text, vt integer, qty integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._read_groups(queue_name, vt, qty, true, false, trunkline._caller());
end $$;

create or replace function pgmq.read_grouped_rr(queue_name text, vt integer, qty integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._read_groups(queue_name, vt, qty, true, true, trunkline._caller());
end $$;

create or replace function pgmq.read_grouped_head(queue_name text, vt integer, qty integer)
returns setof pgmq.message_record language plpgsql as $$ begin
    return query
    select * from pgmq._read_groups(queue_name, vt, qty, false, false, trunkline._caller());
end $$;

create or replace function pgmq._create_fifo_index(queue_name text, caller trunkline.caller)
returns void language plpgsql security definer as $$ begin
    perform pgmq._group(pgmq._trunkline_queue(queue_name, 'consume', caller));
end $$;

create or replace function pgmq.create_fifo_index(queue_name text) returns void
language plpgsql as $$ begin perform pgmq._create_fifo_index(queue_name, trunkline._caller()); end $$;

-- Does nothing: it would make every queue a grouped one, and each becomes one at its first need.
create or replace function pgmq.create_fifo_indexes_all() returns void
language plpgsql as $$ begin end $$;
