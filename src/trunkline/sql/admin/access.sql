-- Giving and taking rights on queues. callers.sql says how they are kept and checked.

-- Runs `command`, a grant or revoke with places for the privileges, the sequence and the role.
create or replace function trunkline._change_rights(
    command text, queue text, role text, listed text, caller trunkline.caller
) returns void language plpgsql as $$
declare
    rights text[] := regexp_split_to_array(trim(listed), e'\\s*,\\s*');
    q trunkline.queue := trunkline._queue(queue, 'manage', caller);
    known constant jsonb := '{"produce": "usage", "consume": "update", "monitor": "select"}';
begin
    if rights is null or not known ?& rights then
        perform trunkline._refuse(
            'rights', 'some of produce, consume and monitor', to_json(listed)::text);
    elsif role is null
          or (role <> 'public' and not exists (select from pg_roles r where r.rolname = role)) then
        perform trunkline._refuse('role', 'a role that exists, or public', to_json(role)::text);
    elsif role = current_user then
        perform trunkline._refuse(
            'role', 'another than the owner, who has every right', to_json(role)::text);
    end if;
    if trunkline._move_state() in ('sealed', 'target') then  -- The change would not carry over.
        raise read_only_sql_transaction using
            message = 'the queues are moving. Change rights on the target, once it has finished.';
    end if;
    -- Two changes to one sequence's privileges at once would fail, so they queue up here.
    perform from trunkline.queue t where t.id = q.id for no key update;
    execute format(
        command, (select string_agg(known ->> r, ', ') from unnest(rights) r), q.wakeup, role);
end $$;

-- Gives a role, and its members, rights on a queue: produce, consume or monitor, or several with
-- commas between.
create or replace function trunkline.grant(
    queue text, role text, rights text, caller trunkline.caller default trunkline._caller()
) returns void language sql security definer as $$
    select trunkline._change_rights('grant %s on sequence %s to %I', queue, role, rights, caller)
$$;

-- Takes rights away, by default all.
create or replace function trunkline.revoke(
    queue text, role text, rights text default 'produce, consume, monitor',
    caller trunkline.caller default trunkline._caller()
) returns void language sql security definer as $$
    select trunkline._change_rights('revoke %s on sequence %s from %I', queue, role, rights, caller)
$$;

-- Returns who has been given which rights on a queue.
create or replace function trunkline.list_grants(
    queue text, caller trunkline.caller default trunkline._caller()
) returns table (role text, rights text[]) language plpgsql stable security definer as $$
begin
    return query
    select case when a.grantee = 0 then 'public'
                else pg_get_userbyid(a.grantee)::text end collate "default",
           array_agg(k.name order by k.n)
    from trunkline._queue(queue, 'manage', caller, keeping => false) q,
         pg_class c, aclexplode(c.relacl) a,
         unnest('{USAGE,UPDATE,SELECT}'::text[], '{produce,consume,monitor}'::text[])
             with ordinality k (privilege, name, n)
    where c.oid = q.wakeup and a.grantee <> c.relowner and k.privilege = a.privilege_type
    group by 1 order by 1;
end $$;

-- Takes away what default privileges gave on a new relation, since that would count as rights.
create or replace function trunkline._close(relation regclass) returns void
language plpgsql as $$
declare
    grantee text;
begin
    for grantee in
        select distinct case when a.grantee = 0 then 'public' else a.grantee::regrole::text end
        from pg_class c, aclexplode(c.relacl) a where c.oid = relation and a.grantee <> c.relowner
    loop
        execute format('revoke all on table %s from %s', relation, grantee);
    end loop;
end $$;
