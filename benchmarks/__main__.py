"""The command line: python -m benchmarks [scenario ...]."""

import argparse

from rich.console import Console

from benchmarks import contenders, database, environment, report, runner
from benchmarks.scenarios import SCENARIOS

QUICK_SCALE = 0.1


def main() -> None:
    options = _parse_arguments()
    rounds = options.rounds or (1 if options.quick else 3)
    scale = QUICK_SCALE if options.quick else 1
    products = options.only or contenders.PRODUCTS
    console, progress = Console(), Console(stderr=True, markup=False, style="dim", soft_wrap=True)

    with database.server(options.dsn) as dsn:
        for name in options.scenarios or SCENARIOS:
            scenario = SCENARIOS[name]
            runs = [run for run in scenario.runs if contenders.product(run.contender) in products]
            if not runs:
                continue
            samples = runner.collect(runs, dsn, rounds, scale, progress.print)
            facts = environment.describe(dsn, [run.contender for run in runs])
            result = report.judge(scenario, samples, facts | {"Rounds": str(rounds)})
            console.print(report.terminal_table(result))
            if not (options.quick or options.only):
                progress.print(f"Updated {report.save(name, result)}")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Measure Trunkline beside other queues."
    )
    parser.add_argument("scenarios", nargs="*", help=f"{', '.join(SCENARIOS)} (default: all)")
    parser.add_argument("--rounds", type=int, metavar="N", help="default: 3, or 1 with --quick")
    parser.add_argument("--quick", action="store_true", help="a tenth of the work; writes nothing")
    parser.add_argument(
        "--only",
        type=lambda text: text.split(","),
        metavar="CONTENDER,...",
        help=f"{', '.join(contenders.PRODUCTS)}; writes nothing",
    )
    parser.add_argument("--dsn", help="a superuser's URL (default: start a temporary server)")
    options = parser.parse_args()

    for kind, given, known in [
        ("scenario", options.scenarios, SCENARIOS),
        ("contender", options.only or [], contenders.PRODUCTS),
    ]:
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown {kind} {unknown[0]!r}; choose from {', '.join(known)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.dsn and "://" not in options.dsn:
        parser.error("--dsn must be a postgresql:// URL, the only form that every peer reads")
    return options


if __name__ == "__main__":
    main()
