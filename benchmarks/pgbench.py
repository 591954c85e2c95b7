"""Drive SQL from pgbench, whose own cost is too small to hide the server's."""

import re
import statistics
import subprocess
import tempfile
from collections.abc import Mapping

from benchmarks.database import VERSION
from trunkline.local.binaries import find_bin_dir


def run(
    dsn: str, script: str, variables: Mapping[str, str], connections: int, *options: str
) -> tuple[int, float]:
    """Repeat a script as prepared statements. Return the turns made, and how many a second.

    With `--progress=1` among pgbench's `options`, the rate leaves out the first second.
    """
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(script)
        file.flush()
        done = subprocess.run(
            [
                find_bin_dir(VERSION) / "pgbench",
                *("--no-vacuum", "--protocol=prepared", f"--file={file.name}"),
                *(f"--client={connections}", *options),
                *(f"--define={name}={value}" for name, value in variables.items()),
                dsn,
            ],
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise RuntimeError(f"pgbench failed: {done.stderr}")
    [made] = re.findall(r"actually processed: (\d+)", done.stdout)
    warm = re.findall(r"^progress: [\d.]+ s, ([\d.]+) tps", done.stderr, re.MULTILINE)[1:]
    rates = warm or re.findall(r"^tps = ([\d.]+)", done.stdout, re.MULTILINE)
    return int(made), statistics.fmean(map(float, rates))


def lasting(seconds: float) -> str:
    return f"--time={max(1, round(seconds))}"
