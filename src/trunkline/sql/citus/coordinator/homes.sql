-- What a node needs beside a shard's tables: the shard's copy of the functions, and a sequence for
-- each of its queues. Both depend on the shard's tables, and so are dropped when it moves away. The
-- first call that misses them on the new node has them made there.

-- Returns a script that gives a part its sequence, starting above `reserved`, unless it has one.
create or replace function trunkline._sequence_script(
    q trunkline.queue, part integer, reserved bigint
) returns text language sql stable as $$
    select format('select trunkline._run_here(%L) where to_regclass(%L) is null', format(
        'create sequence %1$s increment %2$s start %3$s owned by trunkline.call_%4$s.queue_id;
         select setval(%1$L, %3$s - %2$s) where %3$s > %2$s',
        n.name, s.step, reserved + 1 + (s.remainder + s.step - (reserved + 1) % s.step) % s.step,
        trunkline._shard(part)), n.name)
    from format('trunkline.ids_%s_%s', part, trunkline._shard(part)) n (name),
         trunkline._parts(q) p, lateral (
        select greatest(cardinality(p), 1), coalesce(array_position(p, part) - 1, 0)
    ) s (step, remainder)
$$;

-- Returns a script that loads the functions of a part's shard, unless it has them. Rivals wait for
-- each other. It drops older ones, but for the last, which calls may still be using.
create or replace function trunkline._code_script(part integer) returns text
language plpgsql stable as $$
declare
    code text := format('trunkline_%s_%s', trunkline._shard(part), trunkline._stamp());
    script text := (select replace(c.script, 'trunkline_CODE', code) from trunkline.shard_code c);
    name text;
begin
    for name in select s.name from trunkline._sharded() s loop
        script := regexp_replace(
            script, format(e'\\m(%s(_pkey)?)_SHARD', name),
            e'\\1_' || trunkline._shard(part, ('trunkline.' || name)::regclass), 'g');
    end loop;
    return format(
        'select pg_advisory_xact_lock(hashtextextended(''trunkline.shard'', 0));
         create sequence if not exists trunkline.node_serial cycle;
         create sequence if not exists trunkline.clock_mark;
         create sequence if not exists trunkline.clock_resets;
         select trunkline._run_here(%L) where to_regclass(%L) is null;
         select trunkline._run_here(''drop schema '' || n.nspname || '' cascade'')
         from pg_namespace n where n.nspname ~ %L;',
        replace(script, '_SHARD', '_' || trunkline._shard(part)), code || '.queue',
        (select format('^trunkline_%s_(?!%s)[0-9a-f]{12}(_pgmq)?$', trunkline._shard(part),
                       concat_ws('|', c.stamp, c.last_stamp)) from trunkline.shard_code c));
end $$;

-- Runs a script on the node that has a part, in the caller's transaction.
create or replace function trunkline._run_beside(part integer, script text) returns void
language sql as $$ select null from trunkline._travel(part, true, null, null, array[script]) $$;

-- Makes a part ready on the node that it has moved to. That commits by itself, so nobody waits for
-- the caller's transaction. No deadlock detector sees that connection, so its waits have a limit. An
-- old snapshot leads to the node that the shard has left, where it must not touch the remains.
create or replace function trunkline._adopt(q trunkline.queue, part integer, tries integer)
returns void language plpgsql as $$
declare
    shard bigint := trunkline._shard(part);
    home text := 'trunkline.home_' || trunkline._shard(part, 'trunkline.home');
    node record;
    outcome record;
begin
    if tries > 3 then
        raise serialization_failure using message = format(
            'queue %s was created, dropped or moved during this transaction', to_json(q.name));
    end if;
    select n.nodename, n.nodeport into node
    from pg_dist_placement p join pg_dist_node n on n.groupid = p.groupid
    where p.shardid = shard and n.noderole = 'primary';
    -- The reserve is read second, so that it covers whatever was drawn before the shard came here.
    select * into outcome from master_run_on_worker(
        array[node.nodename], array[node.nodeport], array[format(
            'select count(trunkline._run_here(%L)) where to_regclass(%L) is not null',
            format('set local lock_timeout = ''30s''; lock table %s in access share mode;', home)
            || trunkline._code_script(part) || format(
                'select trunkline._run_here(%L) from %s h where h.id = %s',
                trunkline._sequence_script(q, part, coalesce(pg_sequence_last_value(q.ids), 0)),
                home, part),
            home)], false);
    if not outcome.success then
        raise connection_failure using message = format(
            'could not set up queue %s on node %s:%s: %s', to_json(q.name), node.nodename,
            node.nodeport, outcome.result);
    end if;
end $$;

-- Writes a queue's row to one of its parts.
create or replace function trunkline._copy_home(q trunkline.queue, part integer) returns void
language plpgsql set datestyle = iso set intervalstyle = iso_8601 as $$
begin
    q.id := part;
    q.ids := null;
    q.wakeup := null;
    perform trunkline._run_beside(part, format(
        'delete from %1$s where id = %2$s; insert into %1$s select (%3$L::%1$s).*',
        'trunkline.home_' || trunkline._shard(part, 'trunkline.home'), part, q));
end $$;

-- Writes a queue's row to all of its parts.
create or replace function trunkline._copy_homes(q trunkline.queue) returns void
language plpgsql as $$
begin
    perform trunkline._copy_home(q, p)
    from unnest(coalesce(nullif(trunkline._parts(q), '{}'), array[q.id])) p;
end $$;

-- Waits for open transactions that have written to a queue, and holds off others until commit. The
-- queue's own sequence becomes the reserve of its ids, which grows in long steps.
create or replace function trunkline._stop_writers(q trunkline.queue) returns void
language plpgsql as $$
begin
    execute format('alter sequence %s increment 1024', q.ids);
end $$;

-- Gives a part its row and its sequence.
create or replace function trunkline._open_home(q trunkline.queue, part integer) returns void
language plpgsql as $$
begin
    perform trunkline._stop_writers(q);
    perform trunkline._copy_home(q, part);
    perform trunkline._run_beside(
        part, trunkline._sequence_script(q, part, coalesce(pg_sequence_last_value(q.ids), 0)));
end $$;

-- Deletes a part's rows from all of its shard's tables, and drops its sequence. A reader may hold that
-- while it waits for the caller, so the node waits no longer than the caller's lock_timeout.
create or replace function trunkline._clear_part(part integer) returns void
language sql as $$
    select trunkline._run_beside(part, format(
        'set local lock_timeout = %L; drop sequence if exists trunkline.ids_%s_%s; %s
         set local lock_timeout to default',
        current_setting('lock_timeout'), part, trunkline._shard(part),
        string_agg(format(
            'delete from trunkline.%s_%s where %s = %s;',
            s.name, trunkline._shard(part, ('trunkline.' || s.name)::regclass), s.column_name, part), '')))
    from trunkline._sharded() s where s.name <> 'call'
$$;

-- Keeps the shards' copies of a queue's row the same as the coordinator's. When a spread queue is
-- dropped, it removes the parts, as _drop_contents does for any other.
create or replace function trunkline._follow_queue() returns trigger
language plpgsql as $$
declare
    parts integer[] := trunkline._parts(old);
begin
    if tg_op = 'DELETE' then
        perform trunkline._clear_part(p) from unnest(parts) p;
        delete from trunkline.part p where p.queue_id = old.id;
        insert into trunkline.dropped_queue select unnest(parts)
        where current_setting('transaction_isolation') <> 'read committed';
    elsif parts <> '{}' and num_nonnulls(new.max_leased, new.rate_limit) > 0 then
        perform trunkline._refuse_spread(new, 'max_leased or rate_limit');
    elsif old.ids is null then
        perform trunkline._open_home(new, new.id);
    else
        perform trunkline._copy_homes(new);
    end if;
    return null;
end $$;

create or replace trigger follow_queue after update or delete on trunkline.queue
for each row execute function trunkline._follow_queue();

-- Makes these the shards' functions, and gives a home to each queue that has none. A shard loads them
-- at its next call, or now if this transaction has made `new_tables` of its own.
create or replace function trunkline._publish_code(new_script text, new_tables boolean)
returns void language plpgsql as $$
declare
    new_stamp text := left(md5(new_script), 12);
    homes integer[] := array(select h.id from trunkline.home h);
begin
    with last as (delete from trunkline.shard_code c where c.stamp <> new_stamp returning c.stamp)
    insert into trunkline.shard_code select new_stamp, max(l.stamp), new_script from last l
    on conflict do nothing;
    execute format('create or replace function trunkline._stamp() returns text
                    language sql stable as %L', format('select %L', new_stamp));
    perform trunkline._run_beside(s.part, trunkline._code_script(s.part))
    from (select min(n) from generate_series(1, 10000) n where new_tables
          group by trunkline._shard(n)) s (part);
    perform trunkline._copy_homes(q) from trunkline.queue q
    where new_tables and (q.id = any(homes) or trunkline._parts(q) <> '{}');
    perform trunkline._open_home(q, q.id) from trunkline.queue q
    where q.id <> all(homes) and trunkline._parts(q) = '{}';
end $$;
