"""The command line: python -m benchmarks [name ...]."""

import argparse
import sys
import time
from pathlib import Path

from rich.console import Console

from benchmarks import contenders, database, environment, report
from benchmarks.runner import Rounds
from benchmarks.scenarios import SCENARIOS

QUICK_SCALE = 0.1
MINUTES = 27
MARGIN = 45  # seconds kept in hand, since a round's length is only an estimate


def main() -> None:
    options = _parse_arguments()
    deadline = time.monotonic() + 60 * options.minutes - MARGIN
    more_rounds = (options.rounds or (1 if options.quick else 3)) - 1
    scale = QUICK_SCALE if options.quick else 1
    directory = options.output or (None if options.quick else report.DIRECTORY)
    only = [name for name in options.names if name in contenders.PRODUCTS]
    chosen = [name for name in options.names if name in SCENARIOS]
    console, progress = Console(), Console(stderr=True, markup=False, style="dim", soft_wrap=True)
    made: dict[str, Rounds] = {}
    facts: dict[str, dict[str, str]] = {}

    def add_rounds(name: str, count: int) -> None:
        progress.rule(name)
        for _ in range(count):
            made[name].add()
        result = report.judge(SCENARIOS[name], made[name].samples, facts[name], made[name].failures)
        if directory:
            result = report.save(name, result, directory, only)
        console.print(report.terminal_table(result))

    with database.server(options.dsn) as dsn:
        for name in chosen or SCENARIOS:
            runs = [
                run
                for run in SCENARIOS[name].runs
                if not only or contenders.product(run.contender) in only
            ]
            if runs:
                made[name] = Rounds(runs, dsn, scale, progress.print)
                facts[name] = environment.describe(dsn, [run.contender for run in runs])
                add_rounds(name, 1)
        for name, rounds in made.items():
            if 0 < more_rounds * rounds.next_seconds < deadline - time.monotonic():
                add_rounds(name, more_rounds)

    if directory:
        progress.print(f"Updated {directory}")
    if failures := [f"{name}, {why}" for name, rounds in made.items() for why in rounds.failures]:
        sys.exit("\n".join(["These runs failed:", *failures]))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Measure Trunkline beside other queues."
    )
    parser.add_argument("names", nargs="*", help=f"{', '.join(SCENARIOS)} (default: all)")
    parser.add_argument(
        "--only",
        type=lambda text: text.split(","),
        default=[],
        metavar="NAME,...",
        help=f"scenarios, or any of {', '.join(contenders.PRODUCTS)}; other saved figures stay",
    )
    parser.add_argument("--rounds", type=int, metavar="N", help="default: 3, or 1 with --quick")
    parser.add_argument(
        "--minutes",
        type=float,
        default=MINUTES,
        help=f"leave out the later rounds that would end after this (default: {MINUTES})",
    )
    parser.add_argument("--quick", action="store_true", help="a tenth of the work; writes nothing")
    parser.add_argument("--output", type=Path, metavar="DIR", help="write the results here")
    parser.add_argument("--dsn", help="a superuser's URL (default: start a temporary server)")
    options = parser.parse_args()

    options.names = list(dict.fromkeys(options.names + options.only))
    known = [*SCENARIOS, *contenders.PRODUCTS]
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"unknown name {unknown[0]!r}; choose from {', '.join(known)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.dsn and "://" not in options.dsn:
        parser.error("--dsn must be a postgresql:// URL, the only form that every peer reads")
    return options


if __name__ == "__main__":
    main()
