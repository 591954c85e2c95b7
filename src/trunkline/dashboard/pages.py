"""A handler for each page and action."""

import re
from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from trunkline.dashboard import charts, metrics
from trunkline.dashboard.database import Database, Server
from trunkline.dashboard.formats import link
from trunkline.dashboard.rendering import logger, render
from trunkline.errors import InvalidArgument
from trunkline.records import Overview, VacuumHolder

PAGE_SIZE = 25
SPANS = {"15m": 900, "1h": 3600, "24h": 86_400, "7d": 604_800}
LAG = 300  # seconds, as in the alert rules
OLD_SNAPSHOT = timedelta(minutes=10)


def status(queue: Overview) -> str:
    if queue.paused:
        return "paused"
    if queue.ready and not queue.has_consumer:
        return "no consumer"
    if queue.lag > LAG:
        return "lagging"
    return "active" if queue.ready or queue.leased or queue.finish_rate else "idle"


_URGENCY = ["no consumer", "lagging", "paused", "active", "idle"]
_ORDERS: dict[str, Callable[[Overview], Any]] = {
    "status": lambda q: (_URGENCY.index(status(q)), -q.dead),
    "name": lambda q: q.name,
    "ready": lambda q: -q.ready,
    "leased": lambda q: -q.leased,
    "waiting": lambda q: -q.delayed - q.blocked,
    "dead": lambda q: -q.dead,
    "age": lambda q: -q.lag,
    "sent": lambda q: -(q.send_rate or 0),
    "finished": lambda q: -(q.finish_rate or 0),
}


def _name(request: Request) -> str:
    if "queue" not in request.query_params:
        raise InvalidArgument("The address names no queue.")
    return request.query_params["queue"]


def _whole(request: Request, name: str, default: str = "") -> int:
    given = request.query_params.get(name, default).strip()
    if not re.fullmatch("[0-9]{1,19}", given) or int(given) >= 2**63:
        raise InvalidArgument(f"{name} must be a whole number, zero or more.")
    return int(given)


def _choice(request: Request, name: str, choices: Collection[str], default: str) -> str:
    given = request.query_params.get(name, default)
    if given not in choices:
        raise InvalidArgument(f"{name} must be one of {', '.join(choices)}.")
    return given


def _paged(request: Request, rows: list[Any]) -> dict[str, Any]:
    start = min(_whole(request, "start", "0"), max(len(rows) - 1, 0))
    return {"rows": rows[start : start + PAGE_SIZE], "start": start, "found": len(rows)}


class Pages:
    def __init__(self, database: Database, read_only: bool) -> None:
        self._database = database
        self._read_only = read_only

    def _render(self, template: str, server: Server, **context: Any) -> Response:
        shared: dict[str, Any] = {"status_of": status, "spans": SPANS, "page_size": PAGE_SIZE}
        read_only = self._read_only or server.standby
        return render(template, server=server, read_only=read_only, **shared, **context)

    async def _queue(self, request: Request) -> tuple[Overview, Server]:
        [queue] = await self._database.overview(_name(request))
        return queue, await self._database.server()

    async def _holders(self, queues: list[Overview]) -> list[VacuumHolder]:
        """A role that may monitor no queue may not see these either."""
        return await self._database.vacuum_holders() if queues else []

    async def _listing(self, request: Request, kind: str) -> dict[str, Any]:
        after = _whole(request, "after", "0")
        rows = await self._database.listed(kind, _name(request), after, PAGE_SIZE + 1)
        return {"rows": rows[:PAGE_SIZE], "after": after, "more": len(rows) > PAGE_SIZE}

    async def queues(self, request: Request) -> Response:
        span = _choice(request, "span", SPANS, "1h")
        only_dead = _choice(request, "show", ("all", "dead"), "all") == "dead"
        order = _choice(request, "sort", _ORDERS, "dead" if only_dead else "status")
        search = request.query_params.get("search", "")

        queues = await self._database.overview()
        server = await self._database.server()
        wanted = search.casefold()
        matching = [q for q in queues if wanted in q.name.casefold() and (q.dead or not only_dead)]
        page = _paged(request, sorted(matching, key=_ORDERS[order]))
        window = charts.Window(server.now.timestamp(), SPANS[span])
        sampled = [q.name for q in page["rows"] if q.sampled_at]
        histories = await self._database.samples(sampled, window.span)
        return self._render(
            "queues",
            server,
            **page,
            queues=queues,
            view={"span": span, "sort": order, "search": search or None}
            | {"show": "dead" if only_dead else None},
            sent=charts.total(q.send_rate for q in queues),
            finished=charts.total(q.finish_rate for q in queues),
            oldest=max(queues, key=lambda q: q.lag, default=None),
            holders=[h for h in await self._holders(queues) if h.age and h.age > OLD_SNAPSHOT],
            charts=charts.charts(charts.combined(histories.values(), window), window),
            sparklines={name: charts.sparkline(each, window) for name, each in histories.items()},
        )

    async def queue(self, request: Request) -> Response:
        span = _choice(request, "span", SPANS, "1h")
        queue, server = await self._queue(request)
        window = charts.Window(server.now.timestamp(), SPANS[span])
        history = await self._database.samples([queue.name], window.span)
        return self._render(
            "queue",
            server,
            queue=queue,
            span=span,
            charts=charts.charts(history[queue.name], window),
            options=await self._database.describe_queue(queue.name),
            workers=await self._database.workers(queue.name),
        )

    async def messages(self, request: Request) -> Response:
        queue, server = await self._queue(request)
        return self._render("messages", server, queue=queue, **await self._listing(request, "live"))

    async def message(self, request: Request) -> Response:
        id = _whole(request, "id")
        queue, server = await self._queue(request)
        explanation = await self._database.explain(queue.name, id)
        state = explanation.state
        unreadable = state in ("gone", "unknown") or (state, queue.access) == (
            "archived",
            "monitor",
        )
        contents = None if unreadable else await self._database.contents(queue.name, id, state)
        return self._render(
            "message", server, queue=queue, id=id, explanation=explanation, contents=contents
        )

    async def dead_letters(self, request: Request) -> Response:
        queue, server = await self._queue(request)
        return self._render(
            "dead_letters",
            server,
            queue=queue,
            causes=await self._database.dead_letter_causes(queue.name),
            redriven=_whole(request, "redriven") if "redriven" in request.query_params else None,
            **await self._listing(request, "dead"),
        )

    async def workers(self, request: Request) -> Response:
        page = _paged(request, await self._database.workers())
        return self._render("workers", await self._database.server(), **page)

    async def metrics(self, request: Request) -> Response:
        queues = await self._database.overview()
        text = metrics.exposition(queues, await self._holders(queues))
        return Response(text, media_type=metrics.CONTENT_TYPE)

    async def pause(self, request: Request) -> Response:
        await self._database.pause(name := _name(request))
        logger.info("Paused %r", name)
        return RedirectResponse(link("queue", queue=name), 303)

    async def resume(self, request: Request) -> Response:
        await self._database.resume(name := _name(request))
        logger.info("Resumed %r", name)
        return RedirectResponse(link("queue", queue=name), 303)

    async def redrive(self, request: Request) -> Response:
        """One dead letter, those of one cause, or all."""
        name, given = _name(request), request.query_params
        if "cause" in given:
            count = await self._database.redrive_cause(name, given["cause"])
        else:
            ids = [_whole(request, "id")] if "id" in given else None
            count = await self._database.redrive(name, ids)
        logger.info("Redrove %d of %r", count, name)
        return RedirectResponse(link("dead-letters", queue=name, redriven=count), 303)
