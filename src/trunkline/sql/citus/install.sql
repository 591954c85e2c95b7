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
    first boolean := to_regclass('trunkline.home') is null;
    new_tables boolean := first or installed < {version};
    noise text := current_setting('client_min_messages');
begin
perform set_config('client_min_messages', 'warning', true),
        set_config('citus.multi_shard_modify_mode', 'sequential', true);
if not first then
    perform set_config('citus.enable_ddl_propagation', 'on', true);
{upgrade}
    perform set_config('citus.enable_ddl_propagation', 'off', true);
end if;
{manifest}
{coordinator}
{generator}
-- The shards' script is read from the catalog, so it comes before any function is replaced.
script := trunkline._shard_script($shard${shard}{overrides/shard}$shard$);
perform trunkline._catch_up_after_crash() where first;
perform trunkline._make_forwarders();
{overrides/coordinator}
perform trunkline._remake_views(new_tables);

perform set_config('citus.enable_ddl_propagation', 'on', true);
{nodes}
perform trunkline._widen_homes();
perform trunkline._distribute();
perform set_config('citus.enable_ddl_propagation', 'off', true);

perform trunkline._publish_functions('trunkline');
perform trunkline._publish_code(script, new_tables);
perform set_config('client_min_messages', noise, true);
end;
