-- Returns one result for the results of a spread queue's parts, by the manifest's rule.
create or replace function trunkline._merge(request trunkline.request, results text[])
returns text[] language plpgsql as $$
begin
    if request.merge is null then
        return results;
    end if;
    case request.merge
    when 'page' then  -- Each row begins with its id.
        return array(select r from unnest(results) r
                     order by split_part(substr(r, 2, 21), ',', 1)::bigint
                     limit trunkline._argument(request, 'max_messages')::integer);
    when 'sum' then
        return array(select sum(r::bigint)::text from unnest(results) r);
    when 'least' then
        return array(select min(r::bigint)::text from unnest(results) r);
    when 'latest' then
        return array(select max(r::timestamptz)::text from unnest(results) r);
    when 'any' then
        return array(select bool_or(r::boolean)::text from unnest(results) r);
    when 'soonest' then
        return array(select (min(r.ready_in), bool_or(r.raised))::text
                     from unnest(results::trunkline.row_of__ready_in[]) r);
    when 'work' then
        return array(select (sum(r.done), bool_or(r.more))::text
                     from unnest(results::trunkline.row_of__shard_upkeep[]) r);
    when 'last id', 'next id' then
        -- What was sent is counted by these, so each part's last id stands for its share of them.
        return array(
            select (sum(ceil((r::bigint - n.ahead)::numeric / cardinality(results))) + n.ahead)::text
            from unnest(results) r, (values ((request.merge = 'next id')::integer)) n (ahead)
            group by n.ahead);
    when 'counts' then
        return array(
            select (sum(c.ready), sum(c.delayed), sum(c.leased), sum(c.blocked), sum(c.dead),
                    max(c.oldest_age), bool_or(c.estimated), max(c.received_at))::text
            from unnest(results::trunkline.row_of__count_queue[]) c);
    when 'causes' then
        return array(
            with causes as (select * from unnest(results::trunkline.row_of_dead_letter_causes[]))
            select (c.cause, sum(c.letters), (select bool_or(a.partial) from causes a),
                    min(c.first_died_at), max(c.last_died_at),
                    array(select unnest(a.examples) from causes a where a.cause = c.cause
                          order by 1 desc limit 5))::text
            from causes c group by c.cause order by sum(c.letters) desc, c.cause collate "C");
    end case;
end $$;
