-- The coordinator parses each result again, on whatever stack its caller has left. A document that only
-- just parsed here would then fail every receive that meets it. So these two raise 54001 for one that
-- would not parse 2,000 levels deeper. Every entry has the same stack, so a dead letter that passed
-- when it was sent passes again on its way to another queue.

create or replace function trunkline._check_depth(documents json[]) returns void
language plpgsql as $$
begin
    perform (repeat('[', 2000) || d || repeat(']', 2000))::json
    from (select unnest(documents)::text) u (d) where octet_length(d) > 8000;
end $$;

create or replace function trunkline._check_depth(documents jsonb[]) returns void
language plpgsql as $$
begin
    perform (repeat('[', 2000) || u.d::text || repeat(']', 2000))::jsonb
    from (select unnest(documents)) u (d) where pg_column_size(u.d) > 8000;
end $$;
