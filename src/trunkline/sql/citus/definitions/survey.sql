-- Working out from the catalog which of the engine's functions run on a shard.

-- Returns a pattern for what follows a function's name in a call, but not in an error's advice.
create or replace function trunkline._opens_call() returns text
language sql immutable as $$ select '\((?!\)[.''])' $$;

-- Returns every function that is the engine's or a facade's. `reach` is the names of all that it
-- may call, and its own, up to those that a shard has stand-ins for. A function is `local` if it
-- touches a shard's tables or ids, `central` if it touches the coordinator's, and `writing` if it may
-- write or lock. Each is so if anything in its reach is.
create or replace function trunkline._survey(stand_ins text)
returns table (
    id oid, name text, calls text[], reach text[], local boolean, central boolean, writing boolean
) language sql stable set enable_seqscan = on set jit = off as $$
    with recursive sources as materialized (
        select p.oid, (n.nspname || '.' || p.proname) collate "C" as name,
               regexp_replace(p.prosrc || ' ' || pg_get_function_arguments(p.oid), '--[^\n'']*\n', ' ',
                              'g') as source
        from pg_proc p join pg_namespace n on n.oid = p.pronamespace
        where n.nspname in ('trunkline', 'pgmq') and p.proname !~ '^_(install|old\d+)_'
          and (p.proname ~ '^_part_' or p.oid::regprocedure::text in (
              select f.signature from trunkline.installed_function f))
          and strpos(stand_ins, format('function %s.%s(', n.nspname, p.proname)) = 0
    ), facts (id, name, calls, local, central, writing) as materialized (
        select s.oid, s.name,
               array(select distinct m[1]
                     from regexp_matches(s.source, '(\w+\.\w+)' || trunkline._opens_call(), 'g') m),
               s.source ~ (select format('\mtrunkline\.(%s)\M(?!\()|\mq\.ids\M', string_agg(t.name, '|'))
                           from trunkline._sharded() t),
               s.source ~ (
                   select format('\m(%s)\M(?!\()', string_agg(c.oid::regclass::text, '|'))
                   from pg_class c
                   where c.relnamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq'))
                     and c.relkind in ('r', 'p', 'v') and c.relname <> 'queue'
                     and c.relname not in (select t.name from trunkline._sharded() t)
                     and c.relname !~ '^[qa]_|_\d+$')
               or s.source ~ '\mcreate view\M'
               -- These want only the rows of the shard's own queues, of which it has copies.
               or s.source ~ '(\m(from|join|into|update)|,)\s+trunkline\.queue\M' and s.name not in (
                   'trunkline._queue', 'trunkline._bury', 'trunkline._take_handovers',
                   'pgmq._trunkline_queue', 'pgmq._group'),
               s.source ~ '\m(insert|update|delete|nextval|setval|pg_(try_)?advisory\w*)\M'
        from sources s
    ), reached (id, name) as (
        select f.id, f.name from facts f
        union
        select r.id, unnest(f.calls) from reached r join facts f on f.name = r.name
    )
    select f.id, f.name, f.calls, array_agg(distinct g.name), bool_or(g.local), bool_or(g.central),
           bool_or(g.writing) and f.name <> 'trunkline._part_wait'
    from facts f join reached r on r.id = f.id join facts g on g.name = r.name
    group by f.id, f.name, f.calls
$$;
