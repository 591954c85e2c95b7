-- Sets lock_timeout on the Citus nodes, until the commit, if this installation is distributed.
create function trunkline._install_nodes_wait(timeout text) returns void
language plpgsql as $$
declare
    here text := current_setting('lock_timeout');
    passing text := current_setting('citus.propagate_set_commands', true);
begin
    if to_regclass('trunkline.home') is not null then
        set local citus.propagate_set_commands = 'local';
        execute format('set local lock_timeout = %L', timeout);  -- Citus passes on only its text.
        perform set_config('lock_timeout', here, true),
                set_config('citus.propagate_set_commands', passing, true);
    end if;
end $$;

-- Stops copying queues' rows to the Citus shards, whose tables do not fit them during an upgrade. The
-- steps for Citus copy them all afterwards.
create function trunkline._install_detach_homes() returns void
language plpgsql as $$
begin
    if to_regclass('trunkline.home') is not null then
        drop trigger if exists follow_queue on trunkline.queue;
    end if;
end $$;
