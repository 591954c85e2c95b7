-- Drops what only release 0.1.0 had on the coordinator.
if to_regproc('trunkline._survey') is not null then
    drop function trunkline._survey, trunkline._opens_call, trunkline._generate,
        trunkline._result_shape, trunkline._entry, trunkline._make_forwarder, trunkline._route,
        trunkline._forward, trunkline._slice, trunkline._scatter_bodies, trunkline._split_ids,
        trunkline._ask_in_turn, trunkline._scatter_exchange, trunkline._gather, trunkline._scatter;
    execute (select 'drop type ' || string_agg(c.reltype::regtype::text, ', ') from pg_class c
             where c.relnamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq'))
               and c.relkind = 'c' and c.relname ~ '_row[0-9]+$');
end if;
