"""Send, receive and acknowledge in SQL, from 1 to 64 connections."""

import json
from functools import partial

from benchmarks import payloads, pgbench
from benchmarks.contenders.base import QUEUE, Contender
from benchmarks.model import Figures, Row, Run, Scenario
from benchmarks.scenarios.facade import SCRIPTS

SECONDS = 3
# Each case's connections, and pgbench's option for it.
CASES = {
    "1 connection": (1, "--progress=1"),
    **{f"{count} connections": (count, "--progress=1") for count in [4, 16, 64]},
    "a new connection for each message": (1, "--connect"),
}
ENGINE, FACADE = INTERFACES = ["trunkline.*", "pgmq.*"]
_ENGINE_SCRIPT = f"""
select trunkline.send('{QUEUE}', :bodies::json);
select coalesce(max(id), 0) as id, coalesce(max(receipt), 0) as receipt,
       string_agg(body::text, '') is null as empty
from trunkline.receive('{QUEUE}') \\gset
select trunkline.ack('{QUEUE}', :id, :receipt);
"""


async def measure(
    script: str, interfaces: list[str], case: str, contender: Contender, scale: float
) -> Figures:
    variables = {"bodies": json.dumps(payloads.pool()[0]), "batch": "1"}
    length = pgbench.lasting(SECONDS * scale)
    turns, rate = pgbench.run(contender.dsn, script, variables, *CASES[case], length)
    finished = rate * (1 - contender.count_unfinished() / turns)
    return {f"`{interface}`, {case}": finished for interface in interfaces}


SCENARIO = Scenario(
    title="From 1 to 64 connections",
    note=f"Send, receive and acknowledge one message at a time from pgbench, for {SECONDS} "
    "seconds, of which the first warms the connections. Only acknowledged messages count. "
    "PGMQ's figure is the same in both halves.",
    runs=[
        Run(name, partial(measure, script, interfaces, case))
        for case in CASES
        for name, script, interfaces in [
            ("trunkline", _ENGINE_SCRIPT, [ENGINE]),
            ("pgmq", SCRIPTS[1], INTERFACES),
            ("trunkline:facade", SCRIPTS[1], [FACADE]),
        ]
    ],
    rows=[Row(f"`{interface}`, {case}") for interface in INTERFACES for case in CASES],
)
