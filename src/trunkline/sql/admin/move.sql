-- Moving to another server by logical replication, which copies no DDL, sequence or unlogged row.
--
-- begin_move() puts a gate on every table. The gate's state is a sequence, because that is read
-- without a snapshot and is not replicated: 1 is open, 2 is sealed, and a copy of the schema has no
-- value and so is closed. Replication itself fires no trigger. seal_move() writes what replication
-- leaves out to trunkline.move_cargo, in the source's last commit, and finish_move() unpacks that.

create or replace function trunkline._move_state() returns text
language sql as $$
    select case when g.gate is null then 'none'
                when pg_sequence_last_value(g.gate) = 1 then 'source'
                when pg_sequence_last_value(g.gate) = 2 then 'sealed'
                else 'target' end
    from to_regclass('trunkline.move_gate') g (gate)
$$;

-- Raises 55000 unless this database is in one of the states.
create or replace function trunkline._require_move(states text[], caller trunkline.caller)
returns void language plpgsql as $$
declare
    state text;
begin
    perform trunkline._require_owner(caller);
    perform pg_advisory_xact_lock(hashtextextended('trunkline.install', 0));
    state := trunkline._move_state();
    if current_setting('transaction_isolation') <> 'read committed' then
        raise object_not_in_prerequisite_state using
            message = 'the steps of a move need a READ COMMITTED transaction';
    elsif state <> all(states) then
        raise object_not_in_prerequisite_state using message = case state
            when 'none' then 'no move is under way in this database'
            when 'target' then 'this database is the target of a move, and that is for the source'
            else 'this database is the source of a move that is under way' end;
    end if;
end $$;

-- The same, and then locks every table until the commit.
create or replace function trunkline._stop_for_move(states text[], caller trunkline.caller)
returns void language sql as $$
    select trunkline._require_move(states, caller);
    select trunkline._lock_tables(trunkline._give_up_at());
$$;

-- The error is a standby's, so that a worker looks for another host and tries again.
create or replace function trunkline._refuse_write() returns trigger
language plpgsql security definer as $$
begin
    raise read_only_sql_transaction using message = case trunkline._move_state()
        when 'sealed' then 'the queues have moved to another database'
        else 'the queues are still moving here. Run trunkline.finish_move() first.' end;
end $$;

-- Its argument is the SQLSTATE.
create or replace function trunkline._refuse_ddl() returns trigger
language plpgsql security definer as $$
begin
    raise exception using errcode = tg_argv[0], message =
        'during a move no queue can be created, dropped or given a new retention, nor the schema '
        'upgraded. Finish the move, or run trunkline.cancel_move().';
end $$;

-- On the source, before its schema is copied. Stops the traffic for a moment.
create or replace function trunkline.begin_move(
    caller trunkline.caller default trunkline._caller()
) returns void language plpgsql security definer as $$
declare
    t record;
begin
    perform trunkline._stop_for_move('{none}', caller);
    create sequence trunkline.move_gate;
    perform setval('trunkline.move_gate', 1);
    for t in select r.name from trunkline._relations() r where not r.is_view loop
        execute format(
            'create trigger move_gate before insert or update or delete on %s for each statement
             when (pg_sequence_last_value(%L) is distinct from 1)
             execute function trunkline._refuse_write()', t.name, 'trunkline.move_gate');
    end loop;
    -- These changes come with DDL. Upkeep takes 55P03 to mean that its periods must wait.
    for t in
        select * from (values
            ('trunkline.queue', 'insert or delete', '55000'),
            ('pgmq._registry', 'insert or delete', '55000'),
            ('trunkline.installation', 'update', '55000'),
            ('trunkline.archive_period', 'insert or delete', '55P03')) v (name, events, code)
        where to_regclass(v.name) is not null
    loop
        execute format('create trigger move_ddl after %s on %s for each row
                        execute function trunkline._refuse_ddl(%L)', t.events, t.name, t.code);
    end loop;
    create table trunkline.move_cargo (
        kind text check (kind in ('sequence', 'grant', 'row')),
        relation text,
        n bigint,
        content text,
        primary key (kind, relation, n)
    );
    perform trunkline._close('trunkline.move_gate'), trunkline._close('trunkline.move_cargo');
end $$;

-- Returns the sequences and the unlogged tables.
create or replace function trunkline._unreplicated() returns table (name regclass, is_table boolean)
language sql as $$
    select c.oid, c.relkind = 'r' from pg_class c
    where c.relnamespace = 'trunkline'::regnamespace and c.relname <> 'move_gate'
      and (c.relkind = 'S' or (c.relkind = 'r' and c.relpersistence = 'u'))
$$;

-- Returns a row in a form that any session reads back exactly.
create or replace function trunkline._row_text(given anyelement) returns text
language sql stable set datestyle = iso set intervalstyle = iso_8601 as $$ select given::text $$;

-- On the source. Waits for open transactions, and refuses every write from then on.
create or replace function trunkline.seal_move(
    caller trunkline.caller default trunkline._caller()
) returns void language plpgsql security definer as $$
declare
    unlogged regclass;
begin
    perform trunkline._stop_for_move('{source}', caller);
    -- The restart makes setval part of this transaction.
    alter sequence trunkline.move_gate restart;
    perform setval('trunkline.move_gate', 2);
    insert into trunkline.move_cargo
    select 'sequence', u.name::text, 0, pg_sequence_last_value(u.name)::text
    from trunkline._unreplicated() u where not u.is_table
    union all
    select 'grant', q.name, row_number() over (), to_json(g)::text
    from trunkline.queue q, trunkline.list_grants(q.name, caller) g;
    for unlogged in select u.name from trunkline._unreplicated() u where u.is_table loop
        execute format($sql$
            insert into trunkline.move_cargo
            select 'row', %1$L, row_number() over (), trunkline._row_text(t.*) from %1$s t
        $sql$, unlogged);
    end loop;
end $$;

-- Removes all that begin_move() added. The caller has locked the tables.
create or replace function trunkline._remove_gates() returns void
language plpgsql as $$
declare
    t record;
begin
    for t in
        select g.tgname, r.name from trunkline._relations() r join pg_trigger g on g.tgrelid = r.name
        where g.tgname in ('move_gate', 'move_ddl')
    loop
        execute format('drop trigger %I on %s', t.tgname, t.name);
    end loop;
    drop sequence trunkline.move_gate;
end $$;

-- On the source, sealed or not. Opens it as it was before the move.
create or replace function trunkline.cancel_move(
    caller trunkline.caller default trunkline._caller()
) returns void language plpgsql security definer as $$
begin
    perform trunkline._stop_for_move('{source, sealed}', caller);
    perform trunkline._remove_gates();
    -- Unlike the drop, this reaches the target, which could otherwise finish with old sequences.
    delete from trunkline.move_cargo;
    drop table trunkline.move_cargo;
end $$;

-- Returns whether the source's last commit has arrived, with all before it. Raises 55000 if some
-- table will never be copied.
create or replace function trunkline._has_arrived() returns boolean
language plpgsql as $$
declare
    missing text;
    ready boolean;
begin
    select string_agg(c.oid::regclass::text, ', ') filter (where s.srrelid is null),
           bool_and(s.srsubstate = 'r')
    into missing, ready
    from trunkline._relations() r
    left join pg_inherits i on i.inhparent = r.name
    join pg_class c on c.oid = coalesce(i.inhrelid, r.name)
    left join pg_subscription_rel s on s.srrelid in (c.oid, r.name)
    where not r.is_view and c.relpersistence = 'p';
    if missing is not null then
        raise object_not_in_prerequisite_state using
            message = format('no subscription in this database copies %s', missing);
    end if;
    return ready and exists (select from trunkline.move_cargo);
end $$;

-- On the target. Returns false, and changes nothing, until the source is sealed and replication has
-- caught up. Then sets the sequences, rights and unlogged rows, opens the queues, and returns true.
create or replace function trunkline.finish_move(
    caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    unlogged regclass;
begin
    perform trunkline._require_move('{target}', caller);
    if not trunkline._has_arrived() then
        return false;
    end if;
    perform trunkline._stop_for_move('{target}', caller);
    perform trunkline._remove_gates();
    perform setval(c.relation, c.content::bigint) from trunkline.move_cargo c
    where c.kind = 'sequence';
    for unlogged in select u.name from trunkline._unreplicated() u where u.is_table loop
        -- A publication through the partition root copies them once, and then no change.
        execute format($sql$
            delete from %1$s;
            insert into %1$s
            select r.* from trunkline.move_cargo c, unnest(array[c.content::%1$s]) r
            where c.kind = 'row' and c.relation = %1$L
        $sql$, unlogged);
    end loop;

    perform trunkline._close(q.wakeup) from trunkline.queue q;
    perform trunkline.grant(c.relation, g.role, array_to_string(g.rights, ','), caller)
    from trunkline.move_cargo c, json_to_record(
        case when c.kind = 'grant' then c.content::json end) g (role text, rights text[])
    where g.role <> current_user
      and (g.role = 'public' or g.role in (select r.rolname from pg_roles r));
    drop table trunkline.move_cargo;
    return true;
end $$;
