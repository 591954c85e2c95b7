"""The frame of the state machine: its connections, transactions, clock and queues."""

import itertools
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.sql.clock import HOUR, SECOND
from tests.sql.model import View
from tests.sql.model_state import Options, Queue

DURATIONS = {"lease", "delay", "ttl", "dedupe_window", "rate_period"}
AUTOCOMMIT = 0
STEP = 11  # the milliseconds between calls


def one_of(*values):
    return st.sampled_from(values)


queue_options = st.builds(
    Options,
    max_attempts=one_of(5, 2, 1),
    max_leased=one_of(None, None, None, 2),
    rate_limit=one_of(None, None, None, None, 3),
    rate_period=one_of(4 * STEP, 20 * SECOND),
    dead_letters_block_key=st.booleans(),
    dedupe_window=one_of(0, 20 * SECOND),
    archive=st.booleans(),
)
numbers = itertools.count(1)


class Machine(RuleBasedStateMachine):
    """Session 0 commits each call. The others stay in a transaction until a rule ends it."""

    def __init__(self, connections, clock):
        super().__init__()
        self.connections, self.clock = connections, clock
        self.topic = f"run{next(numbers)}"
        self.queues = []
        self.savepoints = {}  # for each open transaction, a stack of what it had done
        self.deliveries = [[], []]
        self.sound = True

    def call(self, session, function, *positional, select="*", **named):
        for name in DURATIONS & named.keys():
            named[name] = timedelta(milliseconds=named[name])
        arguments = ", ".join(["%s"] * len(positional) + [f"{name} => %s" for name in named])
        query = f"select {select} from trunkline.{function}({arguments})"
        return self.connections[session].rows(query, *positional, *named.values())

    def values(self, *arguments, **named):
        return [row[0] for row in self.call(*arguments, **named)]

    def arrivals(self, session, view):
        """The messages that are newer than any that the model knows."""
        return self.call(session, "peek", view.queue.name, view.queue.last_id, 10000)

    def deaths(self, session, view):
        dead = self.values(session, "dead_letters", view.queue.name, 0, 10000, select="id")
        return set(dead) - {m.id for m in view.all("dead")}

    @contextmanager
    def step(self, session, queue):
        self.sound = False
        self.clock.advance(STEP)
        if session != AUTOCOMMIT and session not in self.savepoints:
            self.connections[session].run("begin")
            self.savepoints[session] = []
        yield View(self.queues[queue], session), self.queues[queue].name
        for each in self.queues:
            each.commit(AUTOCOMMIT)
        self.sound = True

    @initialize(options=st.tuples(queue_options, queue_options))
    def create(self, options):
        self.bodies = ({"n": n, "third": n % 3} for n in itertools.count())
        for suffix, chosen in zip("ab", options, strict=True):
            name = self.topic + suffix
            self.call(AUTOCOMMIT, "create_queue", name, **asdict(chosen))
            self.call(AUTOCOMMIT, "bind", name, f"{self.topic}.{'#' if suffix == 'a' else '*'}")
            self.queues.append(Queue(name, chosen, self.clock))

    # Transactions and time

    @rule(session=one_of(1, 2, 3), ending=one_of("commit", "commit", "rollback"))
    def end(self, session, ending):
        if self.savepoints.pop(session, None) is not None:
            self.connections[session].run(ending)
            for queue in self.queues:
                if ending == "commit":
                    queue.commit(session)
                queue.open.pop(session, None)

    @rule(session=one_of(1, 2, 3), action=one_of("savepoint", "rollback to", "release"))
    def savepoint(self, session, action):
        with self.step(session, 0):
            stack = self.savepoints[session]
            if action == "savepoint" or not stack:
                self.connections[session].run("savepoint s")
                stack.append([queue.open[session].copy() for queue in self.queues])
                return
            self.connections[session].run(f"{action} s")
            if action == "release":
                stack.pop()
            else:
                for queue, work in zip(self.queues, stack[-1], strict=True):
                    queue.open[session] = work.copy()

    @rule(time=one_of(2 * SECOND, 11 * SECOND, 21 * SECOND, HOUR))
    def wait(self, time):
        self.clock.advance(time)
