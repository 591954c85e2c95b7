-- Topics. A topic is words joined by dots. In a pattern, * stands for one word and # for any
-- number of words, none included.

-- Returns the words of a topic or pattern, or raises TL002.
create or replace function trunkline._words(argument text, given text) returns text[]
language plpgsql immutable as $$
begin
    if given is null or length(given) not between 1 and 255 then
        perform trunkline._refuse(argument, '1 to 255 characters long', length(given)::text);
    elsif strpos('.' || given || '.', '..') > 0 then
        perform trunkline._refuse(argument, 'words joined by single dots', to_json(given)::text);
    elsif given ~ e'[\\x01-\\x20\\x7f]' then
        perform trunkline._refuse(
            argument, 'free of spaces and control characters', to_json(given)::text);
    elsif argument = 'topic' and given ~ '[*#]' then
        perform trunkline._refuse(argument, 'free of the wildcards * and #', to_json(given)::text);
    elsif argument = 'pattern' and given ~ '[^.][*#]|[*#][^.]' then
        perform trunkline._refuse(
            argument, 'written with * and # as whole words', to_json(given)::text);
    end if;
    return string_to_array(given, '.');
end $$;

-- Adds a binding for a checked pattern, and returns false if it was there. The regular expression
-- is for a topic with a dot put before it.
create or replace function trunkline._bind(q trunkline.queue, pattern text) returns boolean
language plpgsql as $$
begin
    insert into trunkline.binding (queue_id, pattern, prefix, words, regex)
    select q.id, pattern, regexp_replace(pattern || '.', '[^.]*[*#].*', ''),
           coalesce(array_agg(w.word) filter (where w.word !~ '[*#]'), '{}'),
           case when pattern ~ '[*#]' then '^' || string_agg(
               case when w.word = '#' then e'(?:\\.[^.]+)*'
                    else e'\\.' || replace(replace(
                        regexp_replace(w.word, e'[][\\\\^$+?(){}|]', e'\\\\\\&', 'g'),
                        '*', '[^.]+'), '#', '.*')
               end, '' order by w.n) || '$' end
    from unnest(string_to_array(pattern, '.')) with ordinality w (word, n)
    on conflict on constraint binding_pkey do nothing;
    return found;
end $$;

-- Has a queue receive what is published to the topics that match. Returns false if it already did.
create or replace function trunkline.bind(
    queue text, pattern text, caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
begin
    perform trunkline._words('pattern', pattern);
    return trunkline._bind(trunkline._queue(queue, 'manage', caller), pattern);
end $$;

-- Removes a binding. Returns false if there was none.
create or replace function trunkline.unbind(
    queue text, pattern text, caller trunkline.caller default trunkline._caller()
) returns boolean language plpgsql security definer as $$
declare
    q trunkline.queue := trunkline._queue(queue, 'manage', caller);
begin
    if pattern is null then
        perform trunkline._refuse('pattern', 'a pattern', null);
    end if;
    delete from trunkline.binding b
    where b.queue_id = q.id and b.pattern = unbind.pattern collate "C";
    return found;
end $$;

-- Returns the bindings that match a checked topic. It reads only those whose pattern begins as the
-- topic does, and runs a regular expression only when all its fixed words are there.
create or replace function trunkline._routes(topic text, words text[])
returns setof trunkline.binding language sql stable as $$
    select b.* from trunkline.binding b
    where b.prefix = any(array(
              select array_to_string(_routes.words[1:n] || ''::text, '.') collate "C"
              from generate_series(0, cardinality(_routes.words)) n))
      and case when b.regex is null then b.pattern = topic collate "C"
               when b.words <@ _routes.words then '.' || topic ~ b.regex collate "C" end
$$;

-- Returns the queues that a checked topic reaches, by name, and keeps them from being dropped. The
-- caller must be allowed to produce on all of them: leaving one out would lose its copy.
--
-- It first tries _keep_queue written out, which saves a subtransaction for each queue.
create or replace function trunkline._subscribers(
    topic text, words text[], caller trunkline.caller, careful boolean default false
) returns trunkline.queue[] language plpgsql as $$
begin
    return array(
        select q from trunkline.queue q
        where q.id = any(array(select r.queue_id from trunkline._routes(topic, words) r))
          and case when not trunkline._require(q, 'produce', caller) then false
                   when careful then trunkline._keep_queue(q)
                   else num_nulls(pg_sequence_last_value(q.ids)) >= 0 end
        -- A bare name would have the planner read every queue, through the index on the names.
        order by q.name || '');
exception when internal_error or out_of_memory then
    if careful then
        raise;
    end if;
    return trunkline._subscribers(topic, words, caller, true);
end $$;

-- Raises TL007.
create or replace function trunkline._refuse_unbound(topic text) returns void
language plpgsql as $$
begin
    raise exception using errcode = 'TL007',
        message = format('no queue is bound to topic %s, so the message would be lost', to_json(topic)),
        hint = 'Bind a queue to it, or pass allow_unbound.';
end $$;

-- Returns the queue and id of each copy, given what _send returned.
create or replace function trunkline._copies(targets trunkline.queue[], ids bigint[])
returns table (queue text, id bigint) language sql immutable as $$
    select (u.q).name collate "default", unnest(ids[u.n * s.size + 1:(u.n + 1) * s.size])
    from (select unnest(targets) as q, generate_series(0, cardinality(targets) - 1) as n) u,
         lateral (select cardinality(ids) / cardinality(targets)) s (size)
$$;

-- Returns all bindings, or those of one queue, or those that a topic matches.
create or replace function trunkline.list_bindings(
    queue text default null, topic text default null,
    caller trunkline.caller default trunkline._caller()
) returns table (queue_name text, pattern text, created_at timestamptz)
language plpgsql stable security definer as $$
declare
    wanted integer := case when queue is not null
                           then (trunkline._queue(queue, 'monitor', caller)).id end;
    words text[] := case when topic is not null then trunkline._words('topic', topic) end;
begin
    return query
    select q.name collate "default", b.pattern collate "default", b.created_at
    from (select * from trunkline.binding where topic is null and wanted is null
          union all
          select * from trunkline.binding t where topic is null and t.queue_id = wanted
          union all
          select * from trunkline._routes(topic, words) where topic is not null) b
    join trunkline.queue q on q.id = b.queue_id
    where (wanted is null or b.queue_id = wanted) and trunkline._may(q, 'monitor', caller)
    order by q.name, b.pattern;
end $$;

-- Sends many messages to each queue with a binding that matches, once however many match. Returns
-- the queue and id of every copy, by queue and then in input order. The options are send_batch's.
-- Raises TL007 if no queue is bound, unless `allow_unbound`.
create or replace function trunkline.publish_batch(
    topic text,
    bodies json[],
    headers jsonb default null,
    delay interval default '0',
    key text default null,
    priority integer default 0,
    ttl interval default null,
    deliver_at timestamptz default null,
    headers_each jsonb[] default null,
    keys text[] default null,
    dedupes text[] default null,
    allow_unbound boolean default false,
    caller trunkline.caller default trunkline._caller()
) returns table (queue text, id bigint) language plpgsql security definer as $$
declare
    words text[] := trunkline._words('topic', topic);
    targets trunkline.queue[];
    ids bigint[];
begin
    keys := trunkline._batch_keys(bodies, key, keys);
    perform trunkline._check_batch(bodies, headers, headers_each, keys, dedupes);
    targets := trunkline._subscribers(topic, words, caller);
    ids := trunkline._send(targets, bodies, null, trunkline._send_options(
        headers, delay, deliver_at, priority, ttl, keys, dedupes, headers_each));
    return query select * from trunkline._copies(targets, ids);
    if not found and cardinality(bodies) > 0 and allow_unbound is not true then
        perform trunkline._refuse_unbound(topic);
    end if;
end $$;

-- Sends one message to each queue with a binding that matches. The options are send's,
-- and `allow_unbound` is as for publish_batch.
create or replace function trunkline.publish(
    topic text,
    body anycompatible,
    headers jsonb default null,
    delay interval default '0',
    key text default null,
    dedupe text default null,
    priority integer default 0,
    ttl interval default null,
    deliver_at timestamptz default null,
    allow_unbound boolean default false,
    caller trunkline.caller default trunkline._caller()
) returns table (queue text, id bigint) language plpgsql security definer as $$
declare
    words text[] := trunkline._words('topic', topic);
    document json := trunkline._json(body);
    targets trunkline.queue[];
    ids bigint[];
begin
    if trunkline._is_odd_message(document, headers, key, dedupe) then
        perform trunkline._check_message(document, headers, key, dedupe);
    end if;
    targets := trunkline._subscribers(topic, words, caller);
    ids := trunkline._send(targets, array[document], null, trunkline._send_options(
        headers, delay, deliver_at, priority, ttl, trunkline._if_given(key),
        trunkline._if_given(dedupe)));
    return query select * from trunkline._copies(targets, ids);
    if not found and allow_unbound is not true then
        perform trunkline._refuse_unbound(topic);
    end if;
end $$;
