"""`trunkline upkeep` and `trunkline workers`: the background work, and who does it."""

from collections import Counter

from trunkline.cli.commands.messages import age
from trunkline.cli.common import Dsn, Json, OfQueue, connect
from trunkline.cli.io import output


def upkeep(as_json: Json = False, dsn: Dsn = None) -> None:
    """Run schedules, expiry, retention and statistics until none is due. Workers do this too."""
    done: Counter[str] = Counter()
    with connect(dsn) as client:
        while True:
            tasks = client.upkeep()
            done.update({task.task: task.done for task in tasks})
            if not any(task.more for task in tasks):
                break
    output.listing(
        [{"task": task, "done": number} for task, number in done.items()],
        {"TASK": lambda row: row["task"], ">DONE": lambda row: row["done"]},
        empty="Another round of upkeep is running.",
        as_json=as_json,
    )


def workers(queue: OfQueue = None, as_json: Json = False, dsn: Dsn = None) -> None:
    """List the workers of the last five minutes, with their queues."""
    with connect(dsn) as client:
        found = client.list_workers(queue)
    output.listing(
        found,
        {
            "~WORKER": lambda w: w.name,
            "~QUEUE": lambda w: w.queue_name,
            ">CONCURRENCY": lambda w: w.concurrency,
            ">STARTED": lambda w: f"{age(w.started_at)} ago",
            ">SEEN": lambda w: f"{age(w.seen_at)} ago",
            "ALIVE": lambda w: w.alive,
        },
        empty="There are no workers to show.",
        as_json=as_json,
    )
