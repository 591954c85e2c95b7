"""The same `pgmq.*` SQL on PGMQ and on the facade, from four connections."""

import json
from functools import partial

import psycopg

from benchmarks import payloads, pgbench
from benchmarks.contenders.base import QUEUE, Contender
from benchmarks.cycling import describe
from benchmarks.model import Figures, Row, Run, Scenario, check_count

CONNECTIONS = 4
SECONDS = {1: 4, 100: 30}

# A read can come short while a rival holds the rows, so each deletes whatever it was given.
_READ = f"""
select coalesce(array_agg(msg_id), '{{}}') as ids, coalesce(max(msg_id), 0) as id,
       string_agg(message::text, '') is null as empty
from pgmq.read('{QUEUE}', 30, :batch) \\gset
"""
SCRIPTS = {
    1: f"""
select pgmq.send('{QUEUE}', :bodies::jsonb); {_READ}
select pgmq.delete('{QUEUE}', :id::bigint);
""",
    100: f"""
select pgmq.send_batch('{QUEUE}', :bodies::jsonb[]); {_READ}
select pgmq.delete('{QUEUE}', :ids::bigint[]);
""",
}


async def measure(batch: int, contender: Contender, scale: float) -> Figures:
    bodies = [json.dumps(body) for body in payloads.pool()[:batch]]
    literal = bodies[0] if batch == 1 else "{" + ",".join(map(json.dumps, bodies)) + "}"
    variables = {"bodies": literal, "batch": str(batch)}
    length = pgbench.lasting(SECONDS[batch] * scale)
    _, turns = pgbench.run(contender.dsn, SCRIPTS[batch], variables, CONNECTIONS, length)
    with psycopg.connect(contender.dsn) as conn:
        [(sent, left, read)] = conn.execute(
            f"select total_messages, queue_length, "
            f"(select count(*) from pgmq.q_{QUEUE} where read_ct > 0) from pgmq.metrics(%s)",
            [QUEUE],
        )
    check_count("read and not deleted", read, 0)
    return {describe(batch): turns * batch * (sent - left) / sent}


SCENARIO = Scenario(
    title="The same pgmq.* SQL",
    note=f"Send, read and delete from {CONNECTIONS} pgbench connections, three commits a turn. "
    "Only messages that were read and deleted count. The batches run once, for "
    f"{SECONDS[100]} seconds.",
    runs=[
        Run(name, partial(measure, batch), once=batch > 1)
        for batch in SCRIPTS
        for name in ["trunkline:facade", "pgmq"]
    ],
    rows=[Row(describe(1), ratio=1.5), Row(describe(100), ratio=2)],
)
