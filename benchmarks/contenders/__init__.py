"""The queues under test. Each is a product, or `product:variant` for another way to use one."""

import pkgutil

from benchmarks.contenders.base import Contender

PRODUCTS = {
    "trunkline": "Trunkline",
    "graphile": "Graphile Worker",
    "pgmq": "PGMQ",
    "pgqueuer": "PgQueuer",
    "awa": "Awa",
    "procrastinate": "Procrastinate",
    "moto": "moto",
    "ministack": "MiniStack",
    "ceiling": "Ceiling",
    "table": "Bare table",
}

# Imported on demand, so that a run's process holds no other contender's code.
_CLASSES = {
    "trunkline": "trunkline:Trunkline",
    "trunkline:sync": "trunkline:SyncTrunkline",
    "trunkline:facade": "facade:Facade",
    "graphile": "graphile:Graphile",
    "pgmq": "pgmq:Pgmq",
    "pgmq:sync": "pgmq:SyncPgmq",
    "pgmq:held": "pgmq:HeldPgmq",
    "pgqueuer": "pgqueuer:PgQueuer",
    "awa": "awa:Awa",
    "procrastinate": "procrastinate:Procrastinate",
    "trunkline:sqs": "sqs:Trunkline",
    "moto": "sqs:Moto",
    "ministack": "sqs:MiniStack",
    "ministack:small": "sqs:SmallMiniStack",
    "ceiling": "ceiling:Ceiling",
    "ceiling:driver": "ceiling:BareDriver",
    "table": "table:Table",
}


def create(contender: str, dsn: str) -> Contender:
    return pkgutil.resolve_name(f"{__name__}.{_CLASSES[contender]}")(dsn)


def product(contender: str) -> str:
    return contender.partition(":")[0]
