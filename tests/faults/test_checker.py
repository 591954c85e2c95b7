"""The checker, on histories that are written out: what it must report, and what it must not."""

from contextlib import closing

import pytest

from faults.checker import Checker
from faults.history import (
    ClockMoving,
    Committed,
    Delivery,
    Ended,
    History,
    RolledBack,
    Sending,
    Started,
)
from faults.workload import KEYED, LEDGER, Remains


def sent(serial, at=1, key=None, queue=KEYED):
    return [Sending(serial, 1), Committed(at, queue.name, serial, [serial + 1], [key])]


def taken(serial, at, key=None, queue=KEYED, lease=2, asked_at=None, id=None):
    """Its receipt is `at`."""
    delivery = Delivery(serial, id or serial + 1, at, key, asked_at or at - 0.1)
    return [Started(at, queue.name, lease, [delivery])]


def handled(serial, at, **how):
    return [*taken(serial, at, **how), Ended([serial], [at], [serial])]


def retried(serial, at, **how):
    return [*taken(serial, at, **how), Ended([serial], [at], [])]


def broken(*parts, live=(), dead=(), effects=()):
    checker = Checker()
    checker.read(event for part in parts for event in part)
    return set(checker.finish(Remains(live, dead, effects)).violations)


def test_a_committed_message_is_handled_or_dead():
    assert broken(sent(0), handled(0, 10), sent(1), dead=[1]) == set()
    assert broken(sent(0)) == broken(sent(0), retried(0, 10)) == {"lost"}
    assert broken(sent(0), live=[0]) == {"stranded"}


def test_no_other_message_is_seen():
    undone = [Sending(0, 1), RolledBack(0, 1)]
    assert broken(undone) == set()
    assert broken(undone, handled(0, 10)) == broken(undone, dead=[0]) == {"rolled back, but seen"}
    assert broken(handled(0, 10)) == {"never sent, but seen"}
    assert broken(sent(0), handled(0, 10), handled(0, 20, id=7)) == {"duplicated"}


def test_a_commit_in_doubt_is_all_or_nothing():
    doubtful = [Sending(0, 2)]
    assert broken(doubtful) == broken(doubtful, handled(0, 10), handled(1, 10)) == set()
    assert broken(doubtful, handled(0, 10)) == {"lost"}


def test_a_message_has_one_lease():
    assert broken(sent(0), taken(0, 10), handled(0, 11)) == {"message leased twice"}
    assert broken(sent(0), retried(0, 10), handled(0, 10)) == {"receipt reused"}


@pytest.mark.parametrize(
    "first",
    [
        retried(0, 10),
        taken(0, 10, lease=0.5),
        taken(0, 10, asked_at=5),
        taken(0, 10, lease=None),
        [*taken(0, 10), ClockMoving(None)],
        [*taken(0, 10), ClockMoving(None), ClockMoving(10.5)],
    ],
)
def test_a_lease_that_may_have_ended_is_no_rival(first):
    assert broken(sent(0), first, handled(0, 11)) == set()


def test_leases_count_again_once_the_clock_has_moved():
    moved = [ClockMoving(None), ClockMoving(5)]
    assert broken(sent(0), moved, taken(0, 10), handled(0, 11)) == {"message leased twice"}


def test_a_key_has_one_lease_even_when_its_first_message_commits_late():
    both = sent(1, key="k"), taken(1, 10, key="k"), sent(0, at=10.5, key="k")
    ended = [Ended([1], [10], [1])]
    assert broken(*both, handled(0, 11, key="k"), ended) == {"key leased twice"}
    assert broken(*both, ended, handled(0, 11, key="k")) == set()


def test_a_key_keeps_its_order():
    both = sent(0, key="k"), sent(1, key="k")
    first, second = handled(0, 10, key="k"), handled(1, 20, key="k")
    assert broken(*both, first, second) == broken(*both, second, dead=[0]) == set()
    assert broken(*both, second, handled(0, 30, key="k")) == {"key order"}
    assert broken(*both, first, second, handled(0, 30, key="k")) == {"key order"}
    assert broken(*both, first, second, handled(0, 30, key="k", asked_at=5)) == set()  # thawed


def test_an_effect_happens_once_and_with_the_newest_receipt():
    twice = sent(0, queue=LEDGER), handled(0, 10, queue=LEDGER), handled(0, 20, queue=LEDGER)
    assert broken(*twice, effects=[(0, 20)]) == broken(*twice, dead=[0]) == set()
    assert broken(*twice) == {"ack without effect"}
    assert broken(*twice, effects=[(0, 10)]) == {"stale ack"}
    assert broken(*twice, effects=[(0, 20), (0, 20)]) == {"effect repeated"}
    assert broken(*twice, effects=[(0, 20)], dead=[0]) == {"effect without ack"}


def test_a_line_that_a_kill_cut_short_hides_no_other(tmp_path):
    with closing(History(tmp_path)) as history, closing(History(tmp_path)) as other:
        assert (history.draw_serials(3), other.draw_serials(2)) == (range(3), range(3, 5))
        history.record(Sending(0, 3))
        with (tmp_path / "history").open("ab") as file:
            file.write(b'\n["Sending",3')
        assert list(history.unread()) == [Sending(0, 3)]
        other.record(RolledBack(0, 3))
        assert list(history.unread()) == [RolledBack(0, 3)]
