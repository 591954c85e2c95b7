-- Where each table lives on Citus, and where each function runs. The installer follows these lists.
-- tests/test_citus_manifest.py needs no Citus, and checks that they are complete and true.

-- Returns every table, with the column that it is distributed by. One that has none stays on the
-- coordinator.
create or replace function trunkline._table_manifest() returns table (name text, shard_by text)
language sql immutable as $$
    values
    ('trunkline.home',                'id'),
    ('trunkline.call',                'queue_id'),
    ('trunkline.message',             'queue_id'),
    ('trunkline.dead_letter',         'queue_id'),
    ('trunkline.archive',             'queue_id'),
    ('trunkline.watermark',           'queue_id'),
    ('trunkline.lease_range',         'queue_id'),
    ('trunkline.rewind',              'queue_id'),
    ('trunkline.key_lock',            'queue_id'),
    ('trunkline.recheck',             'queue_id'),
    ('trunkline.admission',           'queue_id'),
    ('trunkline.dedupe',              'queue_id'),
    ('trunkline.mutex',               'queue_id'),

    ('trunkline.queue',               null),
    ('trunkline.dropped_queue',       null),
    ('trunkline.canary',              null),
    ('trunkline.part',                null),
    ('trunkline.shard_code',          null),
    ('trunkline.two_phase',           null),
    ('trunkline.installation',        null),
    ('trunkline.installed_function',  null),
    ('trunkline.archive_period',      null),
    ('trunkline.binding',             null),
    ('trunkline.schedule',            null),
    ('trunkline.reading',             null),
    ('trunkline.worker',              null),
    ('trunkline.sqs_secret',          null),
    ('trunkline.sqs_queue',           null),
    ('trunkline.sqs_attempt',         null),
    ('trunkline.sqs_move',            null),
    ('pgmq._registry',                null)
$$;

-- Returns every public function, and each internal one by which the coordinator reaches a shard. A
-- forwarded one has no overloads. Any other internal function runs wherever its caller does.
--
-- `route` is where it runs.
--   coordinator  On the coordinator. It reaches distributed tables only through the two below.
--   write        On the shard of the queue that its first argument names, or is the row of.
--   read         The same, but it writes and locks nothing, so it needs no commit there.
--
-- `spread` is which parts of a spread queue it goes to. With null, such a queue refuses it.
--   by key       The part that the key in its options `o` hashes to, or else any.
--   by keys      Likewise for each message of a batch, by its `keys` or `dedupes`.
--   by id        The part that has the id in its second argument.
--   by ids       Each part that has some of its `ids`, with that part's share of every array.
--   first        One part after another, until one returns rows.
--   exchange     As `by ids` to settle, and then as `first` to receive.
--   all          Every part.
--
-- `merge` is how the parts' results become one. See merge.sql. With null, it returns all their rows.
create or replace function trunkline._function_manifest()
returns table (name text, route text, spread text, merge text) language sql immutable as $$
    values
    -- Sending
    ('trunkline.send',                      'coordinator', null,       null),
    ('trunkline.publish',                   'coordinator', null,       null),
    ('trunkline.publish_batch',             'coordinator', null,       null),
    ('trunkline.replay',                    'coordinator', null,       null),
    ('trunkline.send_batch',                'write',       'by keys',  null),
    ('trunkline._send_to',                  'write',       'by keys',  null),
    ('trunkline._send_one',                 'write',       'by key',   null),
    ('trunkline._queue_clock',              'read',        'all',      'latest'),

    -- Receiving
    ('trunkline.receive',                   'write',       'first',    null),
    ('trunkline.pop',                       'write',       'first',    null),
    ('trunkline.exchange',                  'write',       'exchange', null),
    ('trunkline.exchange_guarded',          'write',       'exchange', null),
    ('trunkline.cut_short',                 'read',        'all',      'any'),
    ('trunkline.prepare_wait',              'coordinator', null,       null),
    ('trunkline._ready_in',                 'read',        'all',      'soonest'),

    -- Settling
    ('trunkline.ack',                       'write',       'by id',    null),
    ('trunkline.cancel',                    'write',       'by id',    null),
    ('trunkline.excuse',                    'write',       'by id',    null),
    ('trunkline.extend',                    'write',       'by id',    null),
    ('trunkline.hold',                      'write',       'by id',    null),
    ('trunkline.reject',                    'write',       'by id',    null),
    ('trunkline.release',                   'write',       'by id',    null),
    ('trunkline.retry',                     'write',       'by id',    null),
    ('trunkline.ack_batch',                 'write',       'by ids',   null),
    ('trunkline.cancel_batch',              'write',       'by ids',   null),
    ('trunkline.extend_batch',              'write',       'by ids',   null),
    ('trunkline.reject_batch',              'write',       'by ids',   null),
    ('trunkline.release_batch',             'write',       'by ids',   null),
    ('trunkline.retry_batch',               'write',       'by ids',   null),
    ('trunkline.settle',                    'write',       'by ids',   null),

    -- Dead letters and the archive
    ('trunkline.dead_letters',              'read',        'all',      'page'),
    ('trunkline.archived',                  'read',        'all',      'page'),
    ('trunkline.dead_letter_causes',        'read',        'all',      'causes'),
    ('trunkline.redrive',                   'write',       'by ids',   'sum'),
    ('trunkline.purge_dead_letters',        'write',       'by ids',   'sum'),
    ('trunkline.redrive_cause',             'write',       'all',      'sum'),
    ('trunkline.mark_reported',             'write',       'by id',    null),
    ('trunkline.claim_dead_letter',         'coordinator', null,       null),
    ('trunkline._has_report',               'read',        'all',      'any'),
    ('trunkline._take_report',              'write',       'first',    null),

    -- Looking
    ('trunkline.peek',                      'read',        'all',      'page'),
    ('trunkline.explain',                   'read',        'by id',    null),
    ('trunkline.history',                   'coordinator', null,       null),
    ('trunkline.list_workers',              'coordinator', null,       null),
    ('trunkline.overview',                  'coordinator', null,       null),
    ('trunkline.stats',                     'coordinator', null,       null),
    ('trunkline.vacuum_holders',            'coordinator', null,       null),
    ('trunkline.heartbeat',                 'coordinator', null,       null),
    ('trunkline.sign_off',                  'coordinator', null,       null),
    ('trunkline._count_queue',              'read',        'all',      'counts'),
    ('trunkline._next_id',                  'read',        'all',      'next id'),
    ('trunkline._sent',                     'read',        'all',      'last id'),

    -- Managing
    ('trunkline.purge',                     'write',       'all',      'sum'),
    ('trunkline.create_queue',              'coordinator', null,       null),
    ('trunkline.configure_queue',           'coordinator', null,       null),
    ('trunkline.spread_queue',              'coordinator', null,       null),
    ('trunkline.drop_queue',                'coordinator', null,       null),
    ('trunkline.list_queues',               'coordinator', null,       null),
    ('trunkline.pause',                     'coordinator', null,       null),
    ('trunkline.resume',                    'coordinator', null,       null),
    ('trunkline.skip_ids',                  'coordinator', null,       null),
    ('trunkline.grant',                     'coordinator', null,       null),
    ('trunkline.revoke',                    'coordinator', null,       null),
    ('trunkline.list_grants',               'coordinator', null,       null),
    ('trunkline.bind',                      'coordinator', null,       null),
    ('trunkline.unbind',                    'coordinator', null,       null),
    ('trunkline.list_bindings',             'coordinator', null,       null),
    ('trunkline.schedule',                  'coordinator', null,       null),
    ('trunkline.unschedule',                'coordinator', null,       null),
    ('trunkline.list_schedules',            'coordinator', null,       null),
    ('trunkline.next_ticks',                'coordinator', null,       null),
    ('trunkline.begin_move',                'coordinator', null,       null),
    ('trunkline.seal_move',                 'coordinator', null,       null),
    ('trunkline.finish_move',               'coordinator', null,       null),
    ('trunkline.cancel_move',               'coordinator', null,       null),
    ('trunkline.schema_version',            'coordinator', null,       null),
    ('trunkline._start_limit',              'write',       'all',      null),
    ('trunkline._unblock_keys',             'write',       'all',      null),
    ('trunkline._skip',                     'write',       'all',      'least'),

    -- Upkeep
    ('trunkline.upkeep',                    'coordinator', null,       null),
    ('trunkline._raise_inspect_watermark',  'write',       'all',      null),
    ('trunkline._has_overdue',              'read',        'all',      'any'),
    ('trunkline._shard_upkeep',             'write',       'all',      'work'),

    -- What the facades call, besides some of the above
    ('trunkline._claim',                    'write',       'first',    null),
    ('trunkline._get',                      'write',       'by id',    null),
    ('trunkline._remove_one',               'write',       'by id',    null),
    ('trunkline._lock_archived',            'write',       'by id',    null),
    ('trunkline._remove_ids',               'write',       'by ids',   null),
    ('trunkline._reschedule',               'write',       'by ids',   null),
    ('trunkline._delete_archived',          'write',       'by ids',   null),
    ('trunkline._set_cut_short',            'write',       'all',      null),
    ('trunkline._assign_keys',              'write',       null,       null),
    ('trunkline._lease_ids',                'write',       null,       null),
    ('trunkline._put_archived',             'write',       null,       null),
    ('trunkline._rewrite',                  'write',       null,       null),
    ('trunkline._list',                     'read',        null,       null),
    ('trunkline._summary',                  'read',        null,       null),
    ('trunkline._all_messages',             'read',        'all',      null),
    ('trunkline._all_archived',             'read',        'all',      null),

    -- The facades only translate, so they all run on the coordinator.
    ('trunkline.sqs',                       'coordinator', null,       null),
    ('mq.dequeue',                          'coordinator', null,       null),
    ('mq.enqueue',                          'coordinator', null,       null),
    ('mq.mark_completed',                   'coordinator', null,       null),
    ('pgmq.acquire_queue_lock',             'coordinator', null,       null),
    ('pgmq.archive',                        'coordinator', null,       null),
    ('pgmq.bind_topic',                     'coordinator', null,       null),
    ('pgmq.convert_archive_partitioned',    'coordinator', null,       null),
    ('pgmq.create',                         'coordinator', null,       null),
    ('pgmq.create_fifo_index',              'coordinator', null,       null),
    ('pgmq.create_fifo_indexes_all',        'coordinator', null,       null),
    ('pgmq.create_non_partitioned',         'coordinator', null,       null),
    ('pgmq.create_partitioned',             'coordinator', null,       null),
    ('pgmq.create_unlogged',                'coordinator', null,       null),
    ('pgmq.delete',                         'coordinator', null,       null),
    ('pgmq.detach_archive',                 'coordinator', null,       null),
    ('pgmq.disable_notify_insert',          'coordinator', null,       null),
    ('pgmq.drop_queue',                     'coordinator', null,       null),
    ('pgmq.enable_notify_insert',           'coordinator', null,       null),
    ('pgmq.format_table_name',              'coordinator', null,       null),
    ('pgmq.list_notify_insert_throttles',   'coordinator', null,       null),
    ('pgmq.list_queues',                    'coordinator', null,       null),
    ('pgmq.list_topic_bindings',            'coordinator', null,       null),
    ('pgmq.metrics',                        'coordinator', null,       null),
    ('pgmq.metrics_all',                    'coordinator', null,       null),
    ('pgmq.notify_queue_listeners',         'coordinator', null,       null),
    ('pgmq.pop',                            'coordinator', null,       null),
    ('pgmq.purge_queue',                    'coordinator', null,       null),
    ('pgmq.read',                           'coordinator', null,       null),
    ('pgmq.read_grouped',                   'coordinator', null,       null),
    ('pgmq.read_grouped_head',              'coordinator', null,       null),
    ('pgmq.read_grouped_head_with_poll',    'coordinator', null,       null),
    ('pgmq.read_grouped_rr',                'coordinator', null,       null),
    ('pgmq.read_grouped_rr_with_poll',      'coordinator', null,       null),
    ('pgmq.read_grouped_with_poll',         'coordinator', null,       null),
    ('pgmq.read_with_poll',                 'coordinator', null,       null),
    ('pgmq.send',                           'coordinator', null,       null),
    ('pgmq.send_batch',                     'coordinator', null,       null),
    ('pgmq.send_batch_topic',               'coordinator', null,       null),
    ('pgmq.send_topic',                     'coordinator', null,       null),
    ('pgmq.set_vt',                         'coordinator', null,       null),
    ('pgmq.test_routing',                   'coordinator', null,       null),
    ('pgmq.unbind_topic',                   'coordinator', null,       null),
    ('pgmq.update_notify_insert',           'coordinator', null,       null),
    ('pgmq.validate_queue_name',            'coordinator', null,       null),
    ('pgmq.validate_routing_key',           'coordinator', null,       null),
    ('pgmq.validate_topic_pattern',         'coordinator', null,       null)
$$;
