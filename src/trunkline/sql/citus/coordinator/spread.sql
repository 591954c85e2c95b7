-- A spread queue has parts on several shards. Each is a whole queue to its shard, with every n-th
-- id. So a key's hash says where its messages are, and an id says where its message is.

-- Raises TL002. Returns boolean so that it can stand in a condition.
create or replace function trunkline._refuse_spread(q trunkline.queue, feature text) returns boolean
language plpgsql as $$
begin
    raise exception using errcode = 'TL002', message = format(
        'queue %s is spread over several shards, and so cannot have %s', to_json(q.name), feature);
end $$;

-- Spreads a new queue over that many shards, on as many nodes as it can. Returns false if it already
-- was. Waits for open transactions that have written to the queue.
create or replace function trunkline.spread_queue(
    queue text, shards integer, caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'manage', caller, keeping => false);
    chosen bigint[];
    part integer;
begin
    select * into q from trunkline.queue t where t.id = q.id for update;
    select array_agg(s.shardid order by s.rank, s.groupid) into chosen from (
        select p.shardid, p.groupid,
               row_number() over (partition by p.groupid order by random()) as rank
        from pg_dist_shard d join pg_dist_placement p using (shardid)
        where d.logicalrelid = 'trunkline.call'::regclass) s;
    if shards is null or shards not between 2 and cardinality(chosen) then
        perform trunkline._refuse('shards', 'from 2 to ' || cardinality(chosen), shards::text);
    elsif cardinality(trunkline._parts(q)) = shards then
        return false;
    elsif num_nonnulls(q.max_leased, q.rate_limit) > 0 then
        perform trunkline._refuse('queue', 'one without max_leased or rate_limit', queue);
    end if;
    perform trunkline._stop_writers(q);
    if trunkline._parts(q) <> '{}' or pg_sequence_last_value(q.ids) is not null then
        perform trunkline._refuse(
            'queue', 'a new one, which is not spread and has had no message', to_json(queue)::text);
    end if;

    perform trunkline._clear_part(q.id);
    for n in 1..shards loop
        loop
            part := nextval(pg_get_serial_sequence('trunkline.queue', 'id'));
            exit when trunkline._shard(part) = chosen[n];
        end loop;
        insert into trunkline.part values (q.id, n - 1, part);
    end loop;
    perform trunkline._open_home(q, p) from unnest(trunkline._parts(q)) p;
    return true;
end $$;
