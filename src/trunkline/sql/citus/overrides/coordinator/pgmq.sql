-- A shard does not have the PGMQ facade's registry.
if to_regproc('pgmq._trunkline_queue') is not null then
    create or replace function pgmq.metrics(queue_name text) returns pgmq.metrics_result
    language plpgsql as $$  -- replaces cc89131a
    declare
        q trunkline.queue := pgmq._trunkline_queue(queue_name, 'monitor');
        result pgmq.metrics_result := pgmq._part_metrics(q);
    begin
        result.default_partition_length := (
            select 0 from pgmq._registry r where r.queue_id = q.id and r.is_partitioned);
        return result;
    end $$;
end if;
