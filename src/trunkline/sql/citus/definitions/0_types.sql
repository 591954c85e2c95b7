-- A message on its way to the queue `queue_id`, from one that may be on another node.
if to_regtype('trunkline.passage') is null then
    create type trunkline.passage as (
        queue_id integer, priority smallint, key text, headers jsonb, body json
    );
end if;
