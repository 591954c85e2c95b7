-- Runs the engine on Citus. docs/citus-design.md says how. This follows the engine's own installation,
-- which has just put every function back as it is written.

if not exists (select from pg_extension e where e.extname = 'citus') then
    raise exception using errcode = 'TL006', message =
        'This database does not have the citus extension. Create it on every node first.';
elsif not exists (select from pg_dist_node n where n.groupid = 0) or not citus_is_coordinator() then
    raise exception using errcode = 'TL006', message =
        'Trunkline is installed on the Citus coordinator, which must know its own address. '
        'Connect to it, and call citus_set_coordinator_host() first.';
end if;

declare
    script text;
    widened boolean;
    first boolean := to_regclass('trunkline.home') is null;
    noise text := current_setting('client_min_messages');
begin
perform set_config('client_min_messages', 'warning', true),
        set_config('citus.multi_shard_modify_mode', 'sequential', true);
{manifest}
{coordinator}
{generator}
perform trunkline._redirect_views();
perform set_config('citus.enable_ddl_propagation', 'on', true);
{nodes}
widened := trunkline._widen_homes();
perform trunkline._distribute();
perform set_config('citus.enable_ddl_propagation', 'off', true);

script := trunkline._shard_script($shard${shard}{overrides/shard}$shard$);
perform trunkline._make_forwarders();
{overrides/coordinator}
perform trunkline._publish_functions(n.oid) from pg_namespace n
where n.nspname = 'trunkline'
   or (n.nspname = 'pgmq' and to_regproc('pgmq._trunkline_queue') is not null);
perform trunkline._unmark_functions();
perform trunkline._publish_code(script, first or installed < {version});
update trunkline.queue q set name = q.name where widened;  -- _follow_queue copies each row.
perform set_config('client_min_messages', noise, true);
end;
