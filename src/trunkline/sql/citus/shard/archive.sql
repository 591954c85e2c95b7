-- Returns the period of the queue's oldest archived message, if that is past its retention.
create or replace function trunkline._overdue_period(q trunkline.queue) returns setof timestamptz
language sql stable as $$
    select a.period from trunkline.archive a
    where a.queue_id = q.id and a.archived_at > '-infinity'
      and a.archived_at < statement_timestamp() - q.retention
    order by a.archived_at limit 1
$$;
