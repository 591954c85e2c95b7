"""The most memory a worker holds while it drains a large backlog."""

import resource
import sys

from benchmarks.contenders.base import Contender
from benchmarks.model import Figures, Row, Run, Scenario, check_delivered
from benchmarks.process import in_fresh_process, resident_bytes
from benchmarks.scenarios.drain import preload

COUNT = 1_000_000
ROW = Row("peak resident size", unit="MB", lower_is_better=True, bound=150)


async def measure(contender: Contender, scale: float) -> Figures:
    count = round(COUNT * scale)
    await preload(contender, count)
    return {ROW.label: in_fresh_process(_drain, type(contender)(contender.dsn), count) / 1e6}


async def _drain(contender: Contender, count: int) -> int:
    _, ids = await contender.drain(count)
    peak = _peak_bytes()
    check_delivered(ids, count)
    return peak


def _peak_bytes() -> int:
    # Linux's ru_maxrss would count the parent's peak too.
    if sys.platform == "linux":
        return resident_bytes("VmHWM")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


SCENARIO = Scenario(
    title="Memory while draining a million messages",
    note="The whole worker process, from one round. It includes 8 MB of recorded ids.",
    runs=[Run("trunkline", measure, once=True)],
    rows=[ROW],
)
