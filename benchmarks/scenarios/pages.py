"""Each of the dashboard's pages and buttons, on a small queue."""

from functools import partial
from typing import Any

from benchmarks import dashboard, timing
from benchmarks.contenders.base import QUEUE, Contender
from benchmarks.contenders.table import measure_bare
from benchmarks.model import Figures, Row, Run, Scenario
from benchmarks.operations.trunkline import BARE, OPERATIONS, reset
from trunkline import AsyncClient

# Each request, and the operation whose state and bare statement it takes.
REQUESTS = {
    "GET /": "stats",
    "GET /metrics": "stats",
    "GET /queue": "stats",
    "GET /messages": "peek",
    "GET /message": "explain",
    "GET /dead-letters": "dead_letters",
    "GET /workers": "list_queues",
    "POST /pause": "pause",
    "POST /resume": "resume",
    "POST /redrive": "redrive",
}


async def measure(contender: Contender, scale: float) -> Figures:
    async def call(request: str, _: Any) -> None:
        method, path = request.split(" /")
        fetch(f"{path}?queue={QUEUE}" + ("&id=1" if path == "message" else ""), method)

    figures = {}
    with dashboard.serving(contender.dsn) as fetch:
        async with AsyncClient(contender.dsn) as client:
            for request, operation in REQUESTS.items():
                await reset(client)
                given = partial(OPERATIONS[operation].given, client)
                figures[request] = await timing.median_ms(partial(call, request), given, scale)
    return figures


SCENARIO = Scenario(
    title="Each request to the dashboard",
    note=f"The median of {timing.CALLS} requests to `trunkline serve`, each on a new connection, "
    "for a queue of at most a few thousand messages. `monitoring` has the pages at five million.",
    runs=[
        Run("trunkline", measure),
        Run("table", partial(measure_bare, {label: BARE[op] for label, op in REQUESTS.items()})),
    ],
    rows=[Row.timed(request) for request in REQUESTS],
)
