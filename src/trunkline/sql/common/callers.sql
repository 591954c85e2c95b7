-- Who is calling, and what it may do. The tables are closed to everyone but the schema's owner, so
-- each public function runs as the owner and checks its caller's rights.
--
-- Those are the rights of current_user at the call. A function that runs as the owner can no longer
-- see that role, so it takes proof as its last argument. The argument's default is evaluated before
-- the call, and the domain trunkline.caller admits no other role than current_user. The proof also
-- names its server process and statement, so one that was left in a table is worthless.
--
-- A role's rights on a queue are privileges on the queue's wakeup sequence, which holds nothing but
-- a hint. That gives them membership, dumps and `drop owned` as PostgreSQL has them, and a check
-- that reads no table.

-- Returns the server process that a proof names. This form of body is bound when it is created, so no
-- caller's search path changes it.
create or replace function trunkline._backend() returns bigint language sql stable
return pg_backend_pid();

-- Returns proof of current_user.
create or replace function trunkline._caller() returns trunkline.caller language sql stable
return array[
    to_regrole(quote_ident(current_user))::oid::bigint, trunkline._backend(),
    (date_part('epoch', pg_catalog.statement_timestamp()) * 1e6::float8)::bigint]::trunkline.caller;

create or replace function trunkline._refuse_proof(caller trunkline.caller) returns oid
language plpgsql stable as $$
begin
    raise insufficient_privilege using
        message = 'the caller argument is not from this statement. Leave it out.';
end $$;

-- The default for proof that is left out of a check, as it is by a call that waited for an upgrade in
-- the code of schema version 1. Raises an error on which clients try again.
create or replace function trunkline._outdated_call() returns trunkline.caller
language plpgsql stable as $$
begin
    raise serialization_failure using
        message = 'Trunkline was upgraded while this call waited. Try it again.';
end $$;

-- Returns the role that a proof stands for, or raises 42501.
create or replace function trunkline._role(caller trunkline.caller) returns oid
language sql stable as $$
    select case when caller[2] = trunkline._backend()
                     and caller[3] = trunkline._microseconds(pg_catalog.statement_timestamp())
                then caller[1]::oid else trunkline._refuse_proof(caller) end
$$;

create or replace function trunkline._role_name(caller trunkline.caller) returns name
language sql stable as $$ select pg_get_userbyid(trunkline._role(caller)) $$;

create or replace function trunkline._is_owner(caller trunkline.caller) returns boolean
language sql stable as $$ select pg_has_role(trunkline._role(caller), current_user, 'usage') $$;

-- Returns whether the caller has a right: produce, consume, monitor (which a consumer has too), or
-- any of those. Returns null for a queue that was just dropped.
create or replace function trunkline._may(
    q trunkline.queue, need text, caller trunkline.caller default trunkline._outdated_call()
) returns boolean language sql stable as $$
    select has_sequence_privilege(trunkline._role(caller), q.wakeup, case need
        when 'produce' then 'usage' when 'consume' then 'update'
        when 'monitor' then 'select, update' when 'any' then 'usage, select, update' end)
$$;

-- Raises 42501. Returns boolean so that it can stand in a condition.
create or replace function trunkline._deny(need text, queue_name text, caller trunkline.caller)
returns boolean language plpgsql stable as $$
declare
    role json := to_json(trunkline._role_name(caller));
begin
    raise insufficient_privilege using message = case need
        when 'manage' then format('role %s may not manage queues: only the schema''s owner may', role)
        else format('role %s has no %s on %s. The owner gives rights with trunkline.grant().', role,
                    case when need = 'any' then 'rights' else need || ' right' end,
                    coalesce('queue ' || to_json(queue_name), 'any queue')) end;
end $$;

-- These two return true, or raise 42501.
create or replace function trunkline._require(
    q trunkline.queue, need text, caller trunkline.caller default trunkline._outdated_call()
) returns boolean language sql stable as $$
    select case when not trunkline._may(q, need, caller) then trunkline._deny(need, q.name, caller)
                else true end
$$;

create or replace function trunkline._require_owner(caller trunkline.caller) returns boolean
language sql stable as $$
    select case when trunkline._is_owner(caller) then true
                else trunkline._deny('manage', null, caller) end
$$;

-- These two are for views, in which current_user is whoever reads them. So is the search path, on
-- which the reader could put functions of its own.
create or replace function trunkline._reader_may(q trunkline.queue, need text) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return trunkline._may(q, need, trunkline._caller());
end $$;

create or replace function trunkline._require_reader(wakeup regclass, queue_name text)
returns boolean language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return case when has_sequence_privilege(wakeup, 'update') then true
                else trunkline._deny('consume', queue_name, trunkline._caller()) end;
end $$;

-- Keeps a queue from being dropped until this transaction ends, and returns false if it already has
-- been. The lock is a shared one on its id sequence, which drop_queue takes before any other.
create or replace function trunkline._keep_queue(q trunkline.queue) returns boolean
language plpgsql as $$
begin
    return num_nulls(pg_sequence_last_value(q.ids)) >= 0;
exception
    when internal_error then  -- That is what reading a sequence gives, after waiting for its drop.
        return false;
    when out_of_memory then
        raise exception using errcode = 'TL005', message =
            'the open transactions use more queues than the server''s lock table has room for. '
            'Use fewer at once, or raise max_locks_per_transaction.';
end $$;

-- Raises TL001.
create or replace function trunkline._no_such_queue(queue_name text) returns void
language plpgsql as $$
begin
    if queue_name is null then
        perform trunkline._refuse('queue', 'a name', null);
    end if;
    raise exception using errcode = 'TL001',
        message = format('queue %s does not exist', to_json(left(queue_name, 100))),
        hint = 'Create it with create_queue.';
end $$;

-- Returns a queue's row, or raises 42501 if the caller lacks the right: one of _may's, or manage,
-- which only the owner has. For a queue that does not exist it raises TL001, or returns null if
-- `missing_ok`. A call on many queues passes false for `keeping`, since the locks of _keep_queue could
-- fill the server's lock table.
create or replace function trunkline._queue(
    queue_name text, need text, caller trunkline.caller default trunkline._outdated_call(),
    keeping boolean default true, missing_ok boolean default false
) returns trunkline.queue language plpgsql stable as $$
declare
    q trunkline.queue;
begin
    select * into q from trunkline.queue t where t.name = queue_name collate "C";
    if found and trunkline._may(q, need, caller) and (not keeping or trunkline._keep_queue(q)) then
        return q;
    elsif found and not trunkline._may(q, need, caller) then
        perform trunkline._deny(need, queue_name, caller);
    elsif found and need = 'manage' and trunkline._require_owner(caller)
          and (not keeping or trunkline._keep_queue(q)) then
        return q;
    elsif not missing_ok then
        perform trunkline._no_such_queue(queue_name);
    end if;
    return null;
end $$;
