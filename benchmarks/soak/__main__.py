"""The command line: python -m benchmarks.soak."""

import argparse
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import contenders
from benchmarks.report.files import DIRECTORY
from benchmarks.soak import lane, report
from benchmarks.soak.record import Record

MINUTES = 30
CONTENDERS = ["trunkline", "pgmq:held"]


def main() -> None:
    options = _parse_arguments()
    full = options.minutes == MINUTES
    directory = DIRECTORY if full else Path(tempfile.mkdtemp(prefix="trunkline-soak-"))
    if not options.redraw:
        print(f"This takes {options.minutes + 2:g} minutes, and writes to {directory}", flush=True)
        _soak(options.minutes * 60, directory)
    records = [Record.load(directory, contenders.product(name)) for name in CONTENDERS]
    print(report.write(records, directory).read_text())
    sys.exit(any(record.error or record.lost for record in records))


def _soak(seconds: float, directory: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))
    lanes = []
    for number, name in enumerate(CONTENDERS):
        Record(contenders.product(name), seconds).save(directory)
        arguments = (name, cores[number * len(cores) // len(CONTENDERS)], seconds, directory)
        lanes.append(multiprocessing.get_context("spawn").Process(target=lane.run, args=arguments))
        lanes[-1].start()
    for process in lanes:
        process.join()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.soak", description="Soak Trunkline beside PGMQ."
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--minutes",
        type=float,
        default=MINUTES,
        help=f"default: {MINUTES}; any other length writes to a temporary directory",
    )
    choice.add_argument(
        "--redraw", action="store_true", help="only make the page and chart from the saved records"
    )
    options = parser.parse_args()
    if not options.minutes >= 0.5:
        parser.error("--minutes must be at least 0.5")
    return options


if __name__ == "__main__":
    main()
