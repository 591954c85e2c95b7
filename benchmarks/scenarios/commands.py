"""Each command, from its start to its exit."""

import json
import os
import shlex
import subprocess
import sys
from functools import partial
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import Any

from benchmarks import payloads, timing
from benchmarks.contenders.base import QUEUE as Q
from benchmarks.contenders.base import Contender
from benchmarks.contenders.table import Table
from benchmarks.model import Figures, Row, Run, Scenario, check_count
from benchmarks.operations import PATTERN, TOPIC
from benchmarks.operations.trunkline import BARE, CRON, OPERATIONS, ROLE, reset
from trunkline import AsyncClient

CALLS = 3
LINES = 100_000
SEND_FILE, RECEIVE_ALL = (
    f"`send --file`, {LINES:,} lines",
    f"`receive --ack --all`, {LINES:,} messages",
)

# Each command's arguments, and the operation whose state and bare statement it takes.
COMMANDS = {
    "send": (f"{Q} 118", "send"),
    "receive": (Q, "receive"),
    "peek": (Q, "peek"),
    "explain": (f"{Q} 1", "explain"),
    "cancel": (f"{Q} ID --yes", "cancel"),
    "archived": (Q, "archived"),
    "upkeep": ("", "upkeep"),
    "workers": ("", "list_workers"),
    "replay": (f"{Q} --yes", "replay"),
    "top": ("--json", "stats"),
    "doctor": ("", "stats"),
    "install": ("", "describe_queue"),
    "queue list": ("", "stats"),
    "queue show": (Q, "stats"),
    "queue history": (Q, "history"),
    "queue create": (Q, "create_queue"),
    "queue configure": (f"{Q} --lease 1m", "configure_queue"),
    "queue pause": (Q, "pause"),
    "queue resume": (Q, "resume"),
    "queue grant": (f"{Q} {ROLE} produce", "grant"),
    "queue revoke": (f"{Q} {ROLE}", "revoke"),
    "queue purge": (f"{Q} --yes", "purge"),
    "queue drop": (f"{Q} --yes", "drop_queue"),
    "dead list": (Q, "dead_letters"),
    "dead causes": (Q, "dead_letter_causes"),
    "dead redrive": (Q, "redrive"),
    "dead purge": (f"{Q} --yes", "purge_dead_letters"),
    "topic bind": (f"{Q} {PATTERN}", "bind"),
    "topic unbind": (f"{Q} {PATTERN} --yes", "unbind"),
    "topic list": ("", "list_bindings"),
    "topic publish": (f"{TOPIC} 118", "publish"),
    "schedule create": (f"digest {Q} '{CRON}' 118", "schedule"),
    "schedule list": ("", "list_schedules"),
    "schedule next": (f"'{CRON}'", "next_ticks"),
    "schedule drop": ("digest --yes", "unschedule"),
}

_STATEMENT = """
import json, sys, psycopg
with psycopg.connect(sys.argv[1]) as conn:
    print(conn.execute(sys.argv[2], json.loads(sys.argv[3])).fetchall())
"""
_COPY_IN = """
import sys, psycopg
with psycopg.connect(sys.argv[1]) as conn, conn.cursor().copy("copy plain (body) from stdin") as to:
    to.write(open(sys.argv[2], "rb").read())
"""
_DELETE_ALL = """
import sys, psycopg
with psycopg.connect(sys.argv[1]) as conn:
    print(*(body for (body,) in conn.execute("delete from plain returning body::text")), sep="\\n")
"""


async def _python(arguments: list[str]) -> bytes:
    """Its output goes to a file. It may cache bytecode, as an installed package has."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    with TemporaryFile() as output:
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, input=b"", stdout=output, stderr=subprocess.PIPE, env=environment
        )
        if done.returncode and "doctor" not in arguments:  # it exits with 1 on a finding
            raise RuntimeError(f"{arguments[2:4]} failed: {done.stderr.decode()}")
        output.seek(0)
        return output.read()


async def _bulk(send: list[str], receive: list[str], scale: float) -> Figures:
    """The file's name is added to `send`."""
    count = round(LINES * scale)

    async def take() -> None:
        check_count("printed", (await _python(receive)).count(b"\n"), count)

    with NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(body) + "\n" for body in payloads.batches(count, count)[0])
        file.flush()
        return {
            SEND_FILE: await timing.once_ms(partial(_python, [*send, file.name])),
            RECEIVE_ALL: await timing.once_ms(take),
        }


async def measure(contender: Contender, scale: float) -> Figures:
    def command(name: str, arguments: str) -> list[str]:
        return ["-m", "trunkline", *name.split(), "--dsn", contender.dsn, *shlex.split(arguments)]

    figures = await _bulk(
        command("send", f"{Q} --file"), command("receive", f"{Q} --all --ack"), scale
    )
    async with AsyncClient(contender.dsn) as client:
        for name, (arguments, operation) in COMMANDS.items():

            async def given(
                name: str = name, arguments: str = arguments, op: str = operation
            ) -> Any:
                if messages := await OPERATIONS[op].given(client):
                    arguments = arguments.replace("ID", str(messages[0].id))
                return command(name, arguments)

            await reset(client)
            figures[f"`{name}`"] = await timing.median_ms(_python, given, scale, 0, CALLS)
    return figures


async def measure_script(table: Table, scale: float) -> Figures:
    figures = await _bulk(["-c", _COPY_IN, table.dsn], ["-c", _DELETE_ALL, table.dsn], scale)
    await table.install()
    table.fill()

    async def given(statement: str) -> list[str]:
        return ["-c", _STATEMENT, table.dsn, statement, json.dumps(await table.parameters())]

    kinds = {f"`{name}`": BARE[operation] for name, (_, operation) in COMMANDS.items()}
    times = {
        kind: await timing.median_ms(_python, partial(given, kind.value), scale, 0, CALLS)
        for kind in set(kinds.values())
    }
    return figures | {label: times[kind] for label, kind in kinds.items()}


SCENARIO = Scenario(
    title="Each command",
    note=f"From start to exit, the median of {CALLS} runs. Beside each is a Python script that "
    "imports psycopg and runs the bare statement, which for a file is `COPY`.",
    runs=[Run("trunkline", measure, once=True), Run("table", measure_script, once=True)],
    rows=[Row.timed(label) for label in [*(f"`{n}`" for n in COMMANDS), SEND_FILE, RECEIVE_ALL]],
)
