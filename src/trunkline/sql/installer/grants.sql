-- Publishing gives functions and tables their default privileges. These put the user's back.

-- Returns the privileges of Trunkline's functions and tables, as they are now. _caller is left out,
-- and so stays open to all, because no other function can be called without it.
create function trunkline._install_grants()
returns table (kind text, id oid, name text, signature text, acl aclitem[]) language sql as $$
    select 'function', p.oid, p.pronamespace || '.' || p.proname, p.oid::regprocedure::text, p.proacl
    from unnest(trunkline._install_functions()) f (id) join pg_proc p on p.oid = f.id
    where p.proname <> '_caller'
    union all
    select 'table', c.oid, c.oid::text, c.oid::regclass::text, c.relacl from pg_class c
    where c.relkind in ('r', 'p') and c.relowner = quote_ident(current_user)::regrole
      and c.relnamespace in ('trunkline'::regnamespace, to_regnamespace('pgmq'))
$$;

-- Gives each what it had in `earlier`. A new function takes after one that had its name.
create function trunkline._install_restore_grants(earlier jsonb) returns void
language plpgsql as $$
declare
    command text;
begin
    for command in
        with pairs as (
            select distinct on (n.kind, n.id) n.kind, n.signature, n.acl as has, o.acl as had
            from trunkline._install_grants() n join jsonb_to_recordset(earlier)
                o (kind text, id oid, name text, signature text, acl aclitem[]) using (kind, name)
            order by n.kind, n.id, o.id <> n.id, o.signature <> n.signature, o.id
        )
        select format(s.command, p.kind, p.signature,
                      case when a.grantee = 0 then 'public' else a.grantee::regrole::text end,
                      a.privilege_type, case when a.is_grantable then 'with grant option' end)
        from pairs p, lateral (
            values (1, 'revoke %4$s on %1$s %2$s from %3$s', p.has, p.had),
                   (2, 'grant %4$s on %1$s %2$s to %3$s %5$s', p.had, p.has)
        ) s (step, command, these, less), aclexplode(s.these) a
        where p.had <> p.has and a not in (select l from aclexplode(s.less) l)
        order by s.step
    loop
        execute command;
    end loop;
end $$;

-- A restore without privileges closes the views of PGMQ's queues, which check rights themselves.
create function trunkline._install_reopen_views() returns void
language plpgsql as $$
declare
    closed regclass;
begin
    for closed in
        select c.oid from pg_trigger t join pg_class c on c.oid = t.tgrelid
        where c.relkind = 'v' and c.relacl is null
          and t.tgfoid in (select unnest(trunkline._install_functions()))
    loop
        execute format('grant select, insert, update, delete on %s to public', closed);
    end loop;
end $$;
