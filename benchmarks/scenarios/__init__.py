"""The scenarios, in the order they run and are reported. Each module defines a SCENARIO."""

from benchmarks.scenarios import (
    cycle,
    drain,
    drivers,
    facade,
    features,
    flat,
    functions,
    handlers,
    memory,
    monitoring,
    scale,
    send,
    sqs,
    wake,
)

SCENARIOS = {
    "drain": drain.SCENARIO,
    "handlers": handlers.SCENARIO,
    "send": send.SCENARIO,
    "cycle": cycle.SCENARIO,
    "flat": flat.SCENARIO,
    "wake": wake.SCENARIO,
    "drivers": drivers.SCENARIO,
    "features": features.SCENARIO,
    "scale": scale.SCENARIO,
    "facade": facade.SCENARIO,
    "facade-flat": flat.FACADE_SCENARIO,
    "functions": functions.SCENARIO,
    "sqs": sqs.SCENARIO,
    "memory": memory.SCENARIO,
    "monitoring": monitoring.SCENARIO,
}
