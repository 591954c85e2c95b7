-- Dead letters on their way to the queue `queue_id`, from one that may be on another node.
if to_regtype('trunkline.passage') is null then
    create type trunkline.passage as (queue_id integer, bodies json[], options trunkline.send_options);
end if;

-- A notification that a shard leaves to the coordinator: to `announce`, to `wake`, or to `cancel` the
-- messages from `low` to `high`.
if to_regtype('trunkline.notice') is null then
    create type trunkline.notice as (kind text, queue_id integer, low bigint, high bigint);
end if;

-- A call on its way to a shard. Its arguments and results travel as text.
if to_regtype('trunkline.request') is null then
    create type trunkline.request as (
        entry text,       -- the shard's function that takes it
        writing boolean,
        spread text,      -- as in the manifest,
        merge text,       -- and so is this
        names text[],     -- of the arguments
        lists integer[],  -- the positions of those that are arrays
        arguments text[]  -- a null first one stands for the queue's row
    );
end if;
