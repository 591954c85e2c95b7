-- Installs Trunkline, schema version {version}. Run it as the owner of the database.
-- It is one statement, so it is atomic, and it may be run again or by several at once.
do $install$
declare
    installed integer;
    acting text := current_setting('role');
    checking text := current_setting('check_function_bodies');
begin
if current_setting('server_version_num')::integer < 140000 then
    raise exception using errcode = 'TL006', message = 'Trunkline needs PostgreSQL 14 or later';
end if;
perform pg_advisory_xact_lock(hashtextextended('trunkline.install', 0));

if not exists (select from pg_tables t
               where t.schemaname = 'trunkline' and t.tablename = 'installation') then
{tables}
    insert into trunkline.installation values ({version});
end if;

-- Everything belongs to whoever installed first, since the functions run as their owner.
perform set_config('role', t.tableowner, true) from pg_tables t
where t.schemaname = 'trunkline' and t.tablename = 'installation' and t.tableowner <> current_user;

select i.schema_version into installed from trunkline.installation i;
if installed <> {version} then
    raise exception using errcode = 'TL006', message = format(
        'The database has Trunkline schema version %s, and this is version {version}.', installed);
end if;

-- The functions call each other, in no order.
perform set_config('check_function_bodies', 'off', true);
{functions}
perform trunkline._publish_functions('trunkline');
perform trunkline._ensure_store(0);
perform trunkline._open_period(null) where not exists (select from trunkline.archive_period);
{facades}
perform set_config('check_function_bodies', checking, true), set_config('role', acting, true);
end $install$;
