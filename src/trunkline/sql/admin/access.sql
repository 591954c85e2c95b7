-- Access control. Public functions run as the schema's owner, so each checks its caller's rights,
-- and the tables are closed to everyone else.
--
-- A role's rights on a queue are kept as privileges on the queue's bell, a sequence that holds
-- nothing but a hint. That gives them membership, dumps and `drop owned` as PostgreSQL has them,
-- and a check that reads no table.

-- Returns the role that the session acts as. In a public function, current_user is the owner.
create or replace function trunkline._caller() returns name
language sql stable as $$
    select coalesce(nullif(current_setting('role'), 'none')::name, session_user)
$$;

create or replace function trunkline._is_owner() returns boolean
language sql stable as $$ select pg_has_role(trunkline._caller(), current_user, 'usage') $$;

-- Returns whether the caller has a right: produce, consume, monitor (which a consumer has too), any
-- of those, or manage (which only the owner has).
create or replace function trunkline._may(q trunkline.queue, need text) returns boolean
language sql stable as $$
    select case when need = 'manage' then trunkline._is_owner()
        else has_sequence_privilege(trunkline._caller(), q.bell, case need
            when 'produce' then 'usage' when 'consume' then 'update'
            when 'monitor' then 'select, update' when 'any' then 'usage, select, update' end) end
$$;

-- Raises 42501. Returns boolean so that it can stand in a condition.
create or replace function trunkline._deny(need text, queue_name text) returns boolean
language plpgsql stable as $$
begin
    raise insufficient_privilege using message = case need
        when 'manage' then format('role %s may not manage queues: only the schema''s owner may',
                                  to_json(trunkline._caller()))
        else format('role %s has no %s on %s. The owner gives rights with trunkline.grant().',
                    to_json(trunkline._caller()),
                    case when need = 'any' then 'rights' else need || ' right' end,
                    coalesce('queue ' || to_json(queue_name), 'any queue')) end;
end $$;

-- Returns true, or raises 42501.
create or replace function trunkline._require(q trunkline.queue, need text) returns boolean
language sql stable as $$
    select case when trunkline._may(q, need) then true else trunkline._deny(need, q.name) end
$$;

create or replace function trunkline._require_owner() returns boolean
language sql stable as $$
    select case when trunkline._is_owner() then true else trunkline._deny('manage', null) end
$$;

-- The same for a view of a queue's bodies, where current_user is still whoever reads it.
create or replace function trunkline._require_reader(bell regclass, queue_name text) returns boolean
language sql stable as $$
    select case when has_sequence_privilege(bell, 'update') then true
                else trunkline._deny('consume', queue_name) end
$$;

-- Runs `command`, a grant or revoke with places for the privileges, the sequence and the role.
create or replace function trunkline._change_rights(
    command text, queue text, role text, listed text
) returns void language plpgsql as $$
declare
    rights text[] := regexp_split_to_array(trim(listed), '\s*,\s*');
    q trunkline.queue := trunkline._queue(queue);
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
        command, (select string_agg(known ->> r, ', ') from unnest(rights) r), q.bell, role);
end $$;

-- Gives a role, and its members, rights on a queue: produce, consume or monitor, or several with
-- commas between.
create or replace function trunkline.grant(queue text, role text, rights text) returns void
language sql as $$
    select trunkline._change_rights('grant %s on sequence %s to %I', queue, role, rights)
$$;

-- Takes rights away, by default all.
create or replace function trunkline.revoke(
    queue text, role text, rights text default 'produce, consume, monitor'
) returns void language sql as $$
    select trunkline._change_rights('revoke %s on sequence %s from %I', queue, role, rights)
$$;

-- Returns who has been given which rights on a queue.
create or replace function trunkline.list_grants(queue text)
returns table (role text, rights text[]) language sql stable as $$
    select case when a.grantee = 0 then 'public'
                else pg_get_userbyid(a.grantee)::text end collate "default",
           array_agg(k.name order by k.n)
    from trunkline._queue(queue) q, pg_class c, aclexplode(c.relacl) a,
         unnest('{USAGE,UPDATE,SELECT}'::text[], '{produce,consume,monitor}'::text[])
             with ordinality k (privilege, name, n)
    where c.oid = q.bell and a.grantee <> c.relowner and k.privilege = a.privilege_type
    group by 1 order by 1
$$;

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
