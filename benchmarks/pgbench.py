"""Drive SQL from pgbench, whose own cost is too small to hide the server's."""

import re
import subprocess
import tempfile
from collections.abc import Mapping

from benchmarks.database import VERSION
from trunkline.local.binaries import find_bin_dir


def turns_per_second(
    dsn: str, script: str, variables: Mapping[str, str], connections: int, seconds: float
) -> float:
    """Run a script over and over as prepared statements, each of which commits by itself."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(script)
        file.flush()
        output = subprocess.run(
            [
                find_bin_dir(VERSION) / "pgbench",
                *("--no-vacuum", "--protocol=prepared", f"--file={file.name}"),
                *(f"--client={connections}", f"--time={max(1, round(seconds))}"),
                *(f"--define={name}={value}" for name, value in variables.items()),
                dsn,
            ],
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout
    return float(re.findall(r"^tps = ([\d.]+)", output, re.MULTILINE)[0])
