"""CPU time for each message on a Citus coordinator, on its nodes, and on one plain server.

    python -m benchmarks.citus [--seconds 5] [--rounds 3]

The cluster in TRUNKLINE_TEST_CITUS_DSN must be on this Linux machine, and otherwise idle.
"""

import argparse
import json
import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import psycopg

from benchmarks import payloads, pgbench
from tests.citus import cluster as citus
from trunkline import schema

BODY = json.dumps(payloads.pool()[0], separators=(",", ":"))
SEND = "select count(*) from trunkline.send_batch('q', array_fill((:body)::json, array[SIZE]))"
TAKE = """
    select coalesce(array_agg(id), '{}') as ids, coalesce(array_agg(receipt), '{}') as receipts,
           sum(length(body::text)) as bytes from trunkline.receive('q', SIZE) \\gset
    select count(*) from trunkline.ack_batch('q', :ids, :receipts);
"""
ORDER = "begin;\ninsert into orders default values;\n{};\ncommit;"
# Each is a batch size, the shards for the queue, and whether a row goes with the send.
CASES = {
    "One at a time": (1, 1, False),
    "One at a time, sent with a row on the coordinator": (1, 1, True),
    "Batches of 10": (10, 1, False),
    "Batches of 100": (100, 1, False),
    "Batches of 1,000": (1000, 1, False),
    "Batches of 100, spread over 2 shards": (100, 2, False),
}


def postmaster(dsn: str) -> int:
    with psycopg.connect(dsn) as connection:
        return int(_stat(connection.info.backend_pid)[1])


def _stat(pid: int | str) -> list[str]:
    """The fields of a process's status, from its state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_seconds(server: int) -> float:
    """The user and system time of a server's processes, those that have ended included."""

    def ticks() -> Iterator[str]:
        for child in Path(f"/proc/{server}/task/{server}/children").read_text().split():
            try:
                yield from _stat(child)[11:13]
            except FileNotFoundError:
                continue
        yield from _stat(server)[11:15]

    return sum(map(int, ticks())) / os.sysconf("SC_CLK_TCK")


def measure(dsn: str, servers: list[int], case: str, seconds: float) -> list[float]:
    """Microseconds on each server for a message that is sent, received and acknowledged."""
    batch, shards, ordering = CASES[case]
    send = SEND.replace("SIZE", str(batch))
    script = ORDER.format(send) if ordering else f"{send};"
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute("create table if not exists orders (id bigserial primary key)")
        connection.execute("select trunkline.drop_queue('q')")
        connection.execute("select trunkline.create_queue('q')")
        if shards > 1 and len(servers) > 1:
            connection.execute("select trunkline.spread_queue('q', %s)", [shards])
        before = [cpu_seconds(server) for server in servers]
        script += TAKE.replace("SIZE", str(batch))
        turns, _ = pgbench.run(dsn, script, {"body": BODY}, 1, pgbench.lasting(seconds))
        used = [cpu_seconds(server) - was for server, was in zip(servers, before, strict=True)]
        counts = connection.execute("select sent, ready + leased from trunkline.stats('q')")
        assert counts.fetchone() == (turns * batch, 0)
    return [1e6 * time / (turns * batch) for time in used]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not citus.DSN:
        parser.error(f"set {citus.VARIABLE}")

    print("| µs of CPU for each message | Coordinator | Nodes | Without Citus |\n|---|--:|--:|--:|")
    with citus.connected(citus.DSN) as cluster, cluster.databases() as create:
        servers = [postmaster(cluster.admin_dsn(node)) for node in cluster.nodes]
        distributed, plain = create(), create(installed=False)
        schema.install(plain)
        for case in CASES:
            rounds = []
            for _ in range(options.rounds):
                coordinator, *nodes = measure(distributed, servers, case, options.seconds)
                [alone] = measure(plain, servers[:1], case, options.seconds)
                rounds.append((coordinator, sum(nodes), alone))
            medians = (f"{statistics.median(column):,.1f}" for column in zip(*rounds, strict=True))
            print(f"| {case} | {' | '.join(medians)} |", flush=True)


if __name__ == "__main__":
    main()
