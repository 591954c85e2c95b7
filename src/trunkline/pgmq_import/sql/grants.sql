-- Grants on PGMQ's tables become rights on the engine's queues.

create function pg_temp.role_name(role oid) returns text
language sql stable as $$ select case role when 0 then 'public' else pg_get_userbyid(role)::text end $$;

-- Returns whether a role has the rights of the engine's owner, who is the importer if there is none yet.
create function pg_temp.manages(role oid) returns boolean
language sql stable as $$
    select role <> 0 and pg_has_role(role, coalesce(
        (select pg_get_userbyid(c.relowner) from pg_class c
         where c.oid = pg_temp.relation('trunkline', 'installation')), current_user), 'usage')
$$;

-- Returns the rights that other roles get on each queue. The facade's schema is open to all, so a
-- grant counts only for those who could enter the old one: the grantee, or else its members.
create function pg_temp.rights(schema text) returns table (name text, role text, rights text[])
language sql stable as $$
    select q.name, r.role, array_agg(k.name order by k.n)
    from pg_temp.old_queues(schema) q join pg_class c on c.oid = q.live,
         lateral (select distinct pg_temp.role_name(g.role)
                  from pg_namespace n,
                       aclexplode(coalesce(c.relacl, acldefault('r', c.relowner)) || n.nspacl) a,
                       lateral (select a.grantee union all
                                select m.oid from pg_roles m
                                where case when a.grantee <> 0
                                            and not has_schema_privilege(a.grantee, n.oid, 'usage')
                                           then pg_has_role(m.oid, a.grantee, 'usage') end) g (role)
                  where n.nspname = schema and not pg_temp.manages(g.role)
                    and has_schema_privilege(pg_temp.role_name(g.role), n.oid, 'usage')) r (role),
         lateral (values
            (1, 'produce', has_table_privilege(r.role, c.oid, 'insert')),
            (2, 'consume', has_table_privilege(r.role, c.oid, 'select')
                           and has_table_privilege(r.role, c.oid, 'update, delete')),
            (3, 'monitor', has_table_privilege(r.role, c.oid, 'select'))) k (n, name, held)
    where k.held group by q.name, r.role
$$;

-- Readies an object of the user's for the facade's schema, which is open to all. A privilege whose
-- grantee could not enter the old schema passes to those who have it and could.
create function pg_temp.keep_closed(classid oid, objid oid) returns void
language plpgsql as $$
declare
    old pg_namespace := (select n from pg_namespace n where n.nspname = 'pgmq_old');
    target text := case classid when 'pg_proc'::regclass then 'routine ' || objid::regprocedure
                                else 'table ' || objid::regclass end;
    held record;
    heir text;
begin
    for held in
        select distinct a.grantee, a.privilege_type || o.columns as privilege
        from (select coalesce(p.proacl, acldefault('f', p.proowner)), p.proowner, '' from pg_proc p
              where (p.tableoid, p.oid) = (classid, objid)
              union all
              select e.acl, c.relowner, e.columns from pg_class c, lateral (
                  select c.relacl, '' union all
                  select t.attacl, format(' (%I)', t.attname) from pg_attribute t
                  where t.attrelid = c.oid and not t.attisdropped) e (acl, columns)
              where (c.tableoid, c.oid) = (classid, objid)) o (acl, owner, columns),
             aclexplode(o.acl) a
        where a.grantee <> o.owner
          and not has_schema_privilege(pg_temp.role_name(a.grantee), old.oid, 'usage')
    loop
        execute format('revoke %s on %s from %I cascade',
                       held.privilege, target, pg_temp.role_name(held.grantee));
        for heir in
            select m.rolname from pg_roles m
            where not m.rolsuper and has_schema_privilege(m.oid, old.oid, 'usage')
              and case when held.grantee <> 0 then pg_has_role(m.oid, held.grantee, 'usage')
                       else m.oid = old.nspowner
                            or m.oid in (select a.grantee from aclexplode(old.nspacl) a) end
        loop
            execute format('grant %s on %s to %I', held.privilege, target, heir);
        end loop;
    end loop;
end $$;

create function pg_temp.access_notes() returns setof text
language sql stable as $$
    (select format('Role %s gets %s on %s.%s', r.role, array_to_string(r.rights, ', '),
                   case when count(*) > 3 then count(*) || ' queues'
                        else string_agg(to_json(r.name)::text, ', ' order by r.name) end,
                   case when 'monitor' = any(r.rights) and 'consume' <> all(r.rights)
                        then ' That covers metrics; querying the messages now needs consume.' end)
     from pg_temp.rights('pgmq') r group by r.role, r.rights order by 1)
    union all
    select format('Role %s can no longer create or drop queues, unless it is made a member of the '
                  'role that owns schema trunkline.', pg_temp.role_name(a.grantee))
    from pg_namespace n, aclexplode(coalesce(n.nspacl, acldefault('n', n.nspowner))) a
    where n.nspname = 'pgmq' and a.privilege_type = 'CREATE' and not pg_temp.manages(a.grantee)
    union all
    select 'Grants on single functions or columns of PGMQ are not carried over.'
    where exists (select from pg_proc p where p.pronamespace = to_regnamespace('pgmq') and p.proacl is not null)
       or exists (select from pg_attribute a
                  where a.attrelid in (select pg_temp.own_tables('pgmq')) and a.attacl is not null)
$$;
