"""The tests that `--citus` skips, and why. Each pattern is searched for in a test's id."""

import re

SKIPPED = {
    "it counts the buffers of one server": [
        "sql/test_cost",
        "sql/test_bounded.py::(?!.*_poll_)",
        "sql/test_bounded_jobs",
        "touches_no_more_pages",
        "reads_no_other_letters",
    ],
    "it needs a server of its own, or its programs": [
        "sql/test_pg_cron",
        "test_a_dump_restores",
        "dashboard/test_standby",
        "print_needs_no_database",
        "leaves_a_demoted_primary",
    ],
    "Citus refuses PREPARE TRANSACTION": [
        "can_be_prepared",
        "refuses_to_prepare",
        "test_a_prepared_transaction",
        r"\[prepared",
    ],
    "it locks a message's table on the coordinator": ["test_a_locked_queue_delays_only_its_own"],
    "it locks rows in every shard of a table, which Citus refuses": [
        "test_every_call_locks_messages_in_id_order",
        "test_no_two_calls_on_dead_letters_deadlock",
        "over_the_living_and_the_dead",
    ],
    "it fills the lock table of one server": ["test_wide_publishes_fit"],
    "a node's snapshot starts with the first call there": [
        "test_an_old_snapshot_cannot_take_a_key_that_is_taken",
        "test_a_receiver_with_an_old_snapshot_hides_nothing",
        "test_a_serialization_failure_is_the_callers_to_retry",
        "test_upkeep_removes_what_a_drop_could_not_see",
    ],
    "the archive has one partition": [
        "test_retention_drops_whole_partitions",
        r"gives_way_to_a_reader_and_acks_keep_flowing\[its partition",
        "waited_for_a_drop_of_partitions",
        "after_its_partition_was_dropped",
    ],
    "upkeep alters no distributed table": ["sql/test_vacuum"],
    "its open transactions are on the coordinator": ["few_claims_raise_it"],
    "no table is unlogged": [
        "has_the_table_that_it_asked_for",
        "unlogged_table_was_emptied",
        "messages_that_a_crash_took",
    ],
    "it needs triggers on, or a list of, one server's tables": [
        "waits_for_a_renewal_under_way",
        "cannot_follow_a_row_that_upkeep_has_deleted",
        "can_be_published_for_logical_replication",
    ],
    "it rewrites the watermark, or steps through it, on the coordinator": [
        r"the_watermark_is_only_a_cache\[restored",
        "may_end_at_any_point_of_a_rise",
        "receives_what_it_holds_in_a_savepoint",
    ],
    "`for update` locks nothing in a facade's view": ["test_claims_written_by_hand"],
    "it takes Citus's own warning for a leak": ["test_a_callers_own_function_sees_no_other_rows"],
    "it looks for a sleep on the coordinator": ["test_a_poll_returns_what_is_sent_while_it_waits"],
    "it counts Citus's own connections": ["runs_again_and_leaves_nothing_behind"],
    "the cluster checks no password": [
        "test_no_password_shows",
        "one_line_with_no_password",
        "gives_503_and_no_secret",
    ],
    "making a dedicated table locks the others": ["test_making_a_table_and_traffic"],
}


def reason_to_skip(test):
    for reason, patterns in SKIPPED.items():
        if any(re.search(pattern, test) for pattern in patterns):
            return reason
    return None
