"""One run: the workload, under one fault after another, and the check."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from random import Random
from time import monotonic

from faults import workload
from faults.checker import Checker, Verdict
from faults.crew import Crew
from faults.history import History
from faults.kinds import callers
from faults.patience import wait_for
from faults.scene import Fault, Scene
from faults.workload import STREAMS, Stream
from trunkline import Client

TOGETHER = "two at once"
DEADLOCKS = "deadlocks, at least"


@dataclass(frozen=True)
class Options:
    """A run goes on until it has had both `faults` and `messages`, or `seconds` have passed."""

    seed: int = 1
    faults: int = 0  # by default, one round of the kinds
    messages: int = 0
    seconds: float = float("inf")
    rate: float = 1000  # messages a second
    overlap: float = 0  # the share of faults that strike during a caller's open transaction
    patience: float = 120  # the seconds that a recovery may take


@dataclass
class Result:
    verdict: Verdict
    injected: Counter[str] = field(default_factory=Counter)
    recoveries: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    seconds: float = 0


def schedule(kinds: list[str], options: Options) -> Iterator[list[str]]:
    """Rounds in which each kind comes once, alone or with a caller beside it."""
    rng = Random(options.seed)
    company = [kind for kind in kinds if kind in callers.FAULTS]
    while True:
        for kind in rng.sample(kinds, len(kinds)):
            together = company and rng.random() < options.overlap
            yield [rng.choice(company), kind] if together else [kind]


def run(
    dsn: str,
    faults: Mapping[str, Fault],
    directory: Path,
    options: Options,
    *,
    crew_dsn: str | None = None,
    log: Callable[[str], object] = print,
) -> Result:
    """Run on a database that has the engine. The history and logs go in an empty `directory`.

    Producers and workers connect to `crew_dsn` if it is given, which may lead through a proxy.
    """
    workload.set_up(dsn)
    checker, began_at = Checker(), monotonic()
    result, verdict = Result(checker.verdict), checker.verdict
    crew = Crew(crew_dsn or dsn, directory, options.seed, options.rate)
    with closing(History(directory)) as history, closing(crew), Client(dsn) as client:
        scene = Scene(dsn, crew, history, Random(options.seed))
        crew.start()
        try:
            _recover(scene, client, Options.patience)
            for kinds in schedule(list(faults), options):
                seconds = _strike(scene, client, [faults[kind] for kind in kinds], options)
                result.injected.update(kinds)
                result.recoveries[TOGETHER if kinds[1:] else kinds[0]].append(seconds)
                checker.read(history.unread())
                # A crash resets the server's count.
                verdict.counts[DEADLOCKS] = max(verdict.counts[DEADLOCKS], _deadlocks(scene))
                struck, sent = result.injected.total(), verdict.counts["committed"]
                log(f"{struck:4} {' + '.join(kinds):36} {seconds:5.1f} s {sent:11,} messages")
                enough = struck >= (options.faults or len(faults)) and sent >= options.messages
                late = monotonic() - began_at > options.seconds
                if enough or late or verdict.violations or crew.failures():
                    break
            crew.stop("producer")
            _recover(scene, client, options.patience)
        except NoRecovery as error:
            verdict.violate("no recovery", str(error))
        crew.stop("producer", "worker", "consumer")
        for failure in crew.failures():
            verdict.violate("process failed", failure)
        checker.read(history.unread())
    checker.finish(workload.read_remains(dsn))
    result.seconds = monotonic() - began_at
    return result


def _strike(scene: Scene, client: Client, faults: list[Fault], options: Options) -> float:
    """Returns the seconds from the end of the faults to the recovery."""
    scenes = [replace(scene, rng=Random(scene.rng.random())) for _ in faults]
    with ThreadPoolExecutor() as pool:
        beside = [pool.submit(*pair) for pair in zip(faults[:-1], scenes, strict=False)]
        if beside:
            scene.hold(0.4)
        repairs = [faults[-1](scenes[-1]), *(future.result() for future in beside)]
    ended_at = monotonic()
    _recover(replace(scene, rng=scenes[-1].rng), client, options.patience)
    seconds = monotonic() - ended_at
    for repair in filter(None, repairs):
        repair()
    return seconds


def _deadlocks(scene: Scene) -> int:
    """The processes take a deadlock for an outage and try again, so ask the server."""

    def ask() -> list[tuple[int]]:
        with scene.connect() as connection:
            query = "select deadlocks from pg_stat_database where datname = current_database()"
            return connection.execute(query).fetchall()

    return wait_for("the count of deadlocks", ask)[0][0]


class NoRecovery(Exception):
    pass


def _recover(scene: Scene, client: Client, patience: float) -> None:
    """Send a message to each queue, and wait until it and all before it are acked or dead."""

    def send(stream: Stream) -> int:
        shipment = scene.shipment({stream: 1})
        shipment.send(client)
        shipment.committed()
        return shipment.last_ids[stream]

    def passed(stream: Stream, id: int) -> bool:
        if scene.crew.failures():
            raise NoRecovery("a process failed")
        return all(oldest.id > id for oldest in client.peek(stream.name, max_messages=1))

    try:
        ids = {s: wait_for(f"a send to {s.name}", partial(send, s), patience) for s in STREAMS}
        for stream, id in ids.items():
            wait_for(f"{stream.name} to pass id {id}", partial(passed, stream, id), patience)
    except TimeoutError as error:
        raise NoRecovery(error) from error
