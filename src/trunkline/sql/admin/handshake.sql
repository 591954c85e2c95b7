-- Returns the version of the installed tables.
create or replace function trunkline.schema_version() returns integer
language sql stable security definer as $$
    select i.schema_version from trunkline.installation i
$$;

-- Returns whether a package that speaks a schema version can use this one. A release that keeps
-- the calls of earlier ones counts them in `earlier`, so that their programs outlast the upgrade.
create or replace function trunkline._serves(package integer) returns boolean
language sql stable as $$
    select trunkline.schema_version() - package between 0 and s.earlier from (values (1)) s (earlier)
$$;
