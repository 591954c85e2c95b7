-- Installs Trunkline, schema version {version}, or upgrades to it. Run it as the owner of the database.
-- It is one statement, so it is atomic, and it may be run again or by several at once.
do $install$
declare
    installed integer;
    inherited oid[];  -- the functions of the last installation,
    stale oid[];      -- and those of them that this one has not loaded
    grants jsonb;
    acting text := current_setting('role');
    settings jsonb := (select jsonb_object_agg(s, current_setting(s))
                       from unnest(array['check_function_bodies', 'lock_timeout', 'search_path',
                                         'quote_all_identifiers']) s);
    give_up_at timestamptz;
    propagation text := current_setting('citus.enable_ddl_propagation', true);
begin
if current_setting('server_version_num')::integer < 140000 then
    raise exception using errcode = 'TL006', message = 'Trunkline needs PostgreSQL 14 or later';
end if;
perform pg_advisory_xact_lock(hashtextextended('trunkline.install', 0));
-- The functions call each other, in no order.
perform set_config('check_function_bodies', 'off', true),
        set_config('search_path', 'pg_catalog, pg_temp', true),
        set_config('quote_all_identifiers', 'off', true);  -- Signatures are kept as text.
-- Citus would copy every object to its other nodes, which need only the changes to their tables.
perform set_config('citus.enable_ddl_propagation', 'off', true) where propagation is not null;

if not exists (select from pg_tables t
               where t.schemaname = 'trunkline' and t.tablename = 'installation') then
{tables}
    insert into trunkline.installation values ({version});
end if;

-- Everything belongs to whoever installed first, since the functions run as their owner.
perform set_config('role', t.tableowner, true) from pg_tables t
where t.schemaname = 'trunkline' and t.tablename = 'installation' and t.tableowner <> current_user;

select i.schema_version into installed from trunkline.installation i;
if installed is null then
    raise exception using errcode = 'TL006', message =
        'The database has Trunkline''s tables without their rows, as after a schema-only restore. '
        'Restore the data, or drop the schema trunkline and install again.';
elsif installed not between 1 and {version} then
    raise exception using errcode = 'TL006', message = format(
        'The database has Trunkline schema version %s, and this package knows none but 1 to '
        '{version}. Upgrade the package.', installed);
elsif installed < {version} and current_setting('transaction_isolation') <> 'read committed' then
    -- An older snapshot would miss the rows that were written while it waited for its locks.
    raise exception using errcode = 'TL006', message =
        'An upgrade of Trunkline''s tables needs a READ COMMITTED transaction.';
end if;

{installer}
inherited := trunkline._install_functions();
grants := (select jsonb_agg(g) from trunkline._install_grants() g where inherited <> '{{}}');
stale := inherited;
{locking}
give_up_at := trunkline._give_up_at();
loop
begin
    stale := inherited;
    perform trunkline._lock_tables(give_up_at) where installed < {version};
    -- A shard is locked only when it is altered, and its autovacuum must have time to give way.
    perform trunkline._install_nodes_wait(trunkline._wait_at_most(
        current_setting('deadlock_timeout')::interval + trunkline._one_try()))
    where installed < {version};
    perform trunkline._wait_at_most(trunkline._one_try());
    perform set_config('citus.enable_ddl_propagation', 'on', true),
            set_config('citus.multi_shard_modify_mode', 'sequential', true)
    where to_regclass('trunkline.home') is not null;
    perform trunkline._install_detach_homes() where installed < {version};
{upgrades}
    perform set_config('citus.enable_ddl_propagation', 'off', true) where propagation is not null;
    update trunkline.installation set schema_version = {version} where installed < {version};

{engine}
    perform trunkline._ensure_store(0);
    perform trunkline._open_period(null) where not exists (select from trunkline.archive_period);
{options}
    perform trunkline._install_restore_grants(grants), trunkline._install_reopen_views();
    -- The caller may own views that the schema's owner does not.
    perform set_config('role', acting, true);
    perform trunkline._install_drop(stale);
    exit;
exception when lock_not_available or deadlock_detected then
    -- That has undone the try, and let go of its locks.
    if clock_timestamp() >= give_up_at then
        raise;
    end if;
    perform trunkline._give_way(give_up_at, false);
end;
end loop;

perform trunkline._install_nodes_wait(settings ->> 'lock_timeout') where installed < {version};
execute (select 'drop function ' || string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
         where p.pronamespace = 'trunkline'::regnamespace and p.proname ~ '^_install_');
perform set_config(s.key, s.value, true) from jsonb_each_text(settings) s;
perform set_config('citus.enable_ddl_propagation', propagation, true) where propagation is not null;
end $install$;
