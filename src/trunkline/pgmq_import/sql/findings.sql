-- What the user must mend before an import, and what they should know about it.

create function pg_temp.has_older_records() returns boolean
language sql stable as $$
    select not pg_temp.columns(pg_temp.relation('pgmq', 'message_record')) @> '{last_read_at,headers}'
$$;

-- Returns the rules on PGMQ's tables that the facade's views cannot keep.
create function pg_temp.lost_rules() returns table (classid oid, objid oid)
language sql stable as $$
    with own as materialized (select t::oid from pg_temp.own_tables('pgmq') t),
    roots as materialized (select t.relation::oid from pg_temp.old_tables('pgmq') t)
    select t.tableoid, t.oid from pg_trigger t
    where t.tgrelid in (table own) and not t.tgisinternal and t.tgparentid = 0
      and t.tgname not in ('trigger_notify_queue_insert_listeners', 'trunkline_import')
    union all
    select c.tableoid, c.oid from pg_constraint c
    where c.conrelid in (table roots) and c.contype in ('c', 'f', 'x')
    union all
    select 'pg_class'::regclass, i.indexrelid from pg_index i
    where i.indrelid in (table roots) and i.indisunique and not i.indisprimary
    union all
    select r.tableoid, r.oid from pg_rewrite r where r.ev_class in (table own)
    union all
    select p.tableoid, p.oid from pg_publication_rel p where p.prrelid in (table own)
$$;

-- Returns a sentence for each thing that stops the import.
create function pg_temp.problems() returns setof text
language sql stable as $$
    select format('Role %I does not own %s%s. Run the import as a role that has the rights of %s.',
                  current_user, min(o.description),
                  case when count(*) > 1 then format(' and %s more', count(*) - 1) end, o.owner::regrole)
    from pg_temp.owners() o where not pg_has_role(o.owner, 'usage') group by o.owner
    union all
    select 'Schema pgmq_old exists, and the old tables need that name. Rename it or drop it.'
    where to_regnamespace('pgmq_old') is not null
    union all
    select format('Trunkline already has a queue named %s. Empty and drop one of the two.', to_json(q.name))
    from pg_temp.old_queues('pgmq') q where q.live is not null and q.name in (select pg_temp.native_queues())
    union all
    select format('Queues %s share table %s. Use one spelling, and delete the others from pgmq.meta.',
                  string_agg(to_json(q.name)::text, ' and ' order by q.name collate "C"), q.live)
    from pg_temp.old_queues('pgmq') q where q.live is not null group by q.live having count(*) > 1
    union all
    select format('Table %s looks like a queue, but pgmq.meta does not list it. Call pgmq.create(%L), '
                  'or move the table to another schema.', c.oid::regclass, substr(c.relname, 3))
    from pg_temp.guests('pgmq') g join pg_class c on (c.tableoid, c.oid) = (g.classid, g.objid)
    where c.relname like e'q\\_%' and c.relkind in ('r', 'p') and pg_temp.columns(c.oid) @> '{msg_id,vt}'
    union all
    select format('Table %s has a column %I, which the facade has no place for. Drop the column.', t.relation, c)
    from pg_temp.old_tables('pgmq') t, unnest(pg_temp.columns(t.relation)) c
    where c <> all('{msg_id,read_ct,enqueued_at,last_read_at,vt,message,headers}')
      and not (t.is_archive and c = 'archived_at')
    union all
    select format('Table %s lacks the column %s, which PGMQ 1.4 and later have.', t.relation, c)
    from pg_temp.old_tables('pgmq') t,
         unnest('{msg_id,read_ct,enqueued_at,vt,message}'::text[] || case when t.is_archive then 'archived_at' end) c
    where c <> all(pg_temp.columns(t.relation))
    union all
    select format('The facade cannot keep %s. Drop it.', pg_describe_object(r.classid, r.objid, 0))
    from pg_temp.lost_rules() r
    union all
    select format('The facade cannot keep row-level security on table %s. Disable it.', c.oid::regclass)
    from pg_class c where c.relrowsecurity and c.oid in (select pg_temp.own_tables('pgmq'))
    union all
    select distinct format('The facade cannot replace %s while %s depends on it. Drop that, and if '
                           'it is not a foreign key, create it again after the import.',
                           pg_describe_object(d.refclassid, d.refobjid, 0), d.description)
    from pg_temp.dependents() d
    where d.view is null and (d.refclassid = 'pg_class'::regclass
          or (d.refobjid = to_regtype('pgmq.message_record') and pg_temp.has_older_records()))
    union all
    select distinct format('Extension %I needs PGMQ or lives in its schema. Drop it or move it.', e.extname)
    from pg_extension e join pg_depend d on (d.classid, d.objid) = (e.tableoid, e.oid)
    where e.extname <> 'pgmq' and d.refobjid in (
        to_regnamespace('pgmq'), (select p.oid from pg_extension p where p.extname = 'pgmq'))
$$;

-- Returns a sentence for each thing that will be different afterwards.
create function pg_temp.notes() returns setof text
language sql stable as $$
    select format('PGMQ %s is an extension, and the import removes it as one. Clients must not run '
                  'CREATE EXTENSION pgmq afterwards; for the Python client, pass init_extension=False.',
                  e.extversion)
    from pg_extension e where e.extname = 'pgmq'
    union all
    select 'Results gain the columns of PGMQ 1.13. Code that takes the columns of SELECT * by position '
           'must name them, and such a statement that is already prepared fails until it is prepared again.'
    where pg_temp.has_older_records()
       or not pg_temp.columns(pg_temp.relation('pgmq', 'metrics_result')) @> '{default_partition_length}'
    union all
    select format('Queue %s is left out: pgmq.meta lists it, but its table is gone.', to_json(q.name))
    from pg_temp.old_queues('pgmq') q where q.live is null
    union all
    select format('Queue %s must be spelled with just these capitals afterwards.', to_json(q.name))
    from pg_temp.old_queues('pgmq') q where q.name <> lower(q.name)
    union all
    select case when r.retention ~ e'^\\s*\\d+\\s*$'
                then format('The archive of %s keeps every message afterwards: a retention of %s '
                            'messages is not carried over.', to_json(r.name), r.retention)
                else format('The archive of %s keeps its retention of %s.', to_json(r.name), r.retention) end
    from pg_temp.old_retentions('pgmq') r
    union all
    select distinct format('View %s is redefined to read from the facade.', d.view)
    from pg_temp.dependents() d where d.view is not null
    union all
    select distinct format('Before --drop-old, create %s again: it uses a type or function of the old PGMQ.',
                           d.description)
    from pg_temp.dependents() d where d.view is null and d.refclassid <> 'pg_class'::regclass
    union all
    select format('Your %s stays in schema pgmq, which every role may then enter.',
                  pg_describe_object(g.classid, g.objid, 0))
    from pg_temp.guests('pgmq') g
    union all
    select pg_temp.access_notes()
$$;
