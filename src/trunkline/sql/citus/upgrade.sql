-- What an upgrade changes besides sql/upgrades/, on an installation that is distributed.

if installed < 2 then
    alter table trunkline.home rename bell to wakeup;
    -- The ids of a spread queue's parts were never those of queues.
    delete from trunkline.dropped_queue d where d.id in (select p.id from trunkline.part p);
    perform set_config('citus.enable_ddl_propagation', 'off', true);
    execute (
        select 'drop function ' || string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
        where p.pronamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq'))
          and p.oid <> all(trunkline._install_functions() || stale)
          and p.proname = any('{
              spread_queue, _archive_of, _ask_in_turn, _deliver_letters, _entry, _close_home, _find,
              _gather, _generate, _make_forwarder, _message_of, _one_server_mark, _opens_call,
              _part_archive, _part_clock, _part_has_report, _part_has_spent, _part_messages,
              _part_metrics, _part_report, _part_skip, _part_upkeep, _part_wait, _publish_code,
              _readable, _redirect_views, _result_shape, _route, _scatter, _scatter_bodies,
              _scatter_exchange, _send_passages, _slice, _split_ids, _stop_latecomer, _survey,
              _unmark_functions, _upkeep_parts}'));
    execute (
        select 'drop type trunkline.passage, ' || string_agg(c.reltype::regtype::text, ', ')
        from pg_class c
        where c.relnamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq'))
          and c.relkind = 'c' and c.relname ~ '_row[0-9]+$');
end if;
