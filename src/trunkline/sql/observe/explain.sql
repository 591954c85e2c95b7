-- Why a message is where it is. Takes no lease or lock, and writes nothing.

-- Returns the message or dead letter that a keyed message waits behind, and how.
create or replace function trunkline._blocker(
    q trunkline.queue, m trunkline.message, at timestamptz
) returns table (id bigint, how text) language sql stable as $$
    select b.id, b.how from (
        select 1, k.id, 'is leased' from trunkline._head(q, m.key) h,
            trunkline._key_holders(q, m.key, h.first_id, h.last_id) k
        where k.leased_until > at and k.id <> m.id
        union all
        (select 2, d.id, 'is a dead letter' from trunkline.dead_letter d
         where q.dead_letters_block_key and d.queue_id = q.id and d.key = m.key and d.id < m.id
         order by d.key, d.id limit 1)
        union all
        select 3, h.id, case when n.due > at then 'is delayed' else 'goes first' end
        from trunkline._head(q, m.key) h, trunkline._message(q, h.id) n where h.id < m.id
    ) b (rank, id, how)
    order by b.rank, b.id limit 1
$$;

-- Returns what keeps a queue from delivering any message now, or null.
create or replace function trunkline._obstacle(q trunkline.queue, at timestamptz) returns text
language plpgsql stable as $$
begin
    return case
        when q.paused then 'the queue is paused'
        when q.max_leased <= (select count(*) from trunkline._admitted(q, at) a where a.running)
            then format('the queue has reached its limit of %s leases', q.max_leased)
        when trunkline._rate_opens(q, at) is not null
            then format('the queue has reached its rate of %s in %s', q.rate_limit, q.rate_period)
    end;
end $$;

-- Returns one row. `state` is that of peek, or dead, archived, gone, or unknown for an id not yet
-- given out. `next_run_at` is the earliest that it can be delivered, if that is known.
create or replace function trunkline.explain(
    queue text, id bigint,
    out state text, out summary text, out attempt integer, out max_attempts integer,
    out consumer text, out leased_until timestamptz, out behind bigint,
    out next_run_at timestamptz, out expires_at timestamptz, out errors jsonb,
    caller trunkline.caller default trunkline._caller()
) language plpgsql security definer as $$
#variable_conflict use_variable
declare
    q trunkline.queue := trunkline._queue(queue, 'monitor', caller);
    at timestamptz := clock_timestamp();
    m trunkline.message;
    how text;
    spent integer;
begin
    if id is null then
        perform trunkline._refuse('id', 'a message id', null);
    end if;
    perform trunkline._hidden_store(q);
    max_attempts := q.max_attempts;
    select * into m from trunkline._message(q, id);
    if not found then
        select o.* into state, summary, attempt, errors from (
            select 'dead', format('It became a dead letter at %s: %s. Redrive it to run it again.',
                                  d.died_at, d.reason), d.attempt, d.errors
            from trunkline.dead_letter d where d.queue_id = q.id and d.id = id
            union all
            select 'archived', format('It was archived at %s.', a.archived_at), a.attempt,
                   coalesce(a.errors, '[]')
            from trunkline.archive a where a.queue_id = q.id and a.id = id
            union all
            select 'gone',
                   'It was acknowledged, removed or forwarded as a dead letter, or its send '
                           'has not committed.', null, '[]'
            where id between 1 and trunkline._next_id(q) - 1
            union all
            select 'unknown', 'No message has had this id.', null, '[]'
        ) o limit 1;
        return;
    end if;

    state := trunkline._state(q, m.id, m.key, m.due, m.leased_until, at);
    attempt := m.attempt;
    spent := trunkline._spent(m.attempt, m.excused);
    expires_at := m.expires_at;
    errors := coalesce(m.errors, '[]');
    if state = 'leased' then
        consumer := m.consumer;
        leased_until := m.leased_until;
        next_run_at := case when trunkline._death(q, spent, expires_at, leased_until) is null
                            then leased_until end;
        summary := format('%s holds it until %s, on attempt %s.', consumer, leased_until, attempt);
        return;
    end if;

    errors := coalesce(trunkline._with_lapse(m.errors, m.attempt, m.leased_until), '[]');
    select b.id, b.how into behind, how from trunkline._blocker(q, m, at) b;
    if trunkline._death(q, spent, expires_at, greatest(at, m.due)) is not null then
        summary := format('It will become a dead letter: %s.',
                          trunkline._death(q, spent, expires_at, greatest(at, m.due)));
    elsif behind is not null then
        summary := format('It waits behind message %s of its key, which %s.', behind, how);
    else
        next_run_at := case when not q.paused
                            then greatest(at, m.due, trunkline._rate_opens(q, at)) end;
        summary := case when state = 'ready' then 'It is ready for the next consumer'
                        when attempt > 0 then format('It will be tried again at %s', m.due)
                        else format('It is delayed until %s', m.due) end
            || coalesce(', but ' || trunkline._obstacle(q, at), '') || '.';
    end if;
end $$;
