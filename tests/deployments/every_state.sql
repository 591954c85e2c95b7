-- Messages in every state, on every kind of storage. Each body names its state.
-- This runs on every released schema, so it uses only what the first one had.

do $$
declare
    q text;
    m record;
begin
    create table public.held (queue text, id bigint, receipt bigint, primary key (queue, id));
    foreach q in array array['shared', 'dedicated', 'unlogged'] loop
        perform trunkline.create_queue(
            q, storage => q, lease => '1 hour', archive => true, retention => '7 days',
            dedupe_window => '1 hour');
        perform trunkline.bind(q, 'to.' || q);
        perform trunkline.schedule(q, q, '0 0 29 2 *', '"tick"');
        perform trunkline.grant(q, 'pg_monitor', 'produce, monitor');
        commit;

        perform trunkline.send(q, '"archived"', dedupe => 'finished');
        perform trunkline.ack(q, r.id, r.receipt) from trunkline.receive(q) r;
        perform trunkline.send(q, '"dead"');
        perform trunkline.reject(q, r.id, r.receipt, 'bad') from trunkline.receive(q) r;
        perform trunkline.send(q, '"retried"');
        perform trunkline.retry(q, r.id, r.receipt, '1 hour', 'later') from trunkline.receive(q) r;
        perform trunkline.send(q, '"delayed"', delay => '1 hour');
        perform trunkline.send(q, '"leased"');
        perform trunkline.send(q, '"holds its key"', key => 'a');
        perform trunkline.send(q, '"waits for its key"', key => 'a');
        perform trunkline.send(q, '"had its key"', key => 'b');
        commit;
        for m in select * from trunkline.receive(q, 10) loop
            insert into public.held select q, m.id, m.receipt where m.key is distinct from 'b';
            perform trunkline.ack(q, m.id, m.receipt, archive => false) where m.key = 'b';
        end loop;
        commit;

        -- Enough traffic for the watermark to pass the leases.
        for i in 1..3 loop
            perform trunkline.send_batch(q, array_fill('0'::json, array[1000]));
            commit;
            perform trunkline.ack_batch(q, array_agg(r.id), array_agg(r.receipt), archive => false)
            from trunkline.receive(q, 1000) r;
            commit;
        end loop;

        perform trunkline.send(q, '"lapsed"');
        perform trunkline.receive(q, lease => '1 microsecond');
        perform trunkline.send(q, '"ready"', headers => '{"trace": "é"}');
        perform trunkline.send(q, '"has a dedupe key"', dedupe => 'live');
        perform trunkline.send(q, '"has a ttl"', ttl => '1 hour');
        perform trunkline.send(q, '"next of its key"', key => 'b');
        perform trunkline.send(q, '"urgent"', priority => 2);
        -- The highest id is in no table, so only the sequence knows of it.
        perform trunkline.cancel(q, trunkline.send(q, '"cancelled"'));
        commit;
    end loop;

    perform trunkline.create_queue('paused', dead_letter_queue => 'shared');
    perform trunkline.pause('paused'), trunkline.send('paused', '"paused"');
    perform trunkline.create_queue('limited', lease => '1 hour', max_leased => 1, rate_limit => 100);
    perform trunkline.send_batch('limited', '{1, 2}');
    insert into public.held select 'limited', r.id, r.receipt from trunkline.receive('limited') r;
    perform pgmq.create('facade');
    perform pgmq.send('facade', '"through pgmq"');
    perform mq.enqueue('"through mq"');
    -- Its number is likewise in no table.
    perform trunkline.create_queue('dropped');
    perform trunkline.drop_queue('dropped');
    commit;
    perform trunkline.upkeep();
end $$;
