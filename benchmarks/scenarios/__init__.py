"""The scenarios, in the order they run and are reported. Each module defines a SCENARIO."""

from benchmarks.scenarios import cycle, drain, flat, memory, send, wake

SCENARIOS = {
    "drain": drain.SCENARIO,
    "send": send.SCENARIO,
    "cycle": cycle.SCENARIO,
    "flat": flat.SCENARIO,
    "wake": wake.SCENARIO,
    "memory": memory.SCENARIO,
}
