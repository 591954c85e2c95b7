"""Print the oldest versions that pyproject.toml allows users, as constraints for pip."""

import re
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
OUR_OWN = ("all", "bench", "dev")


def constraints():
    extras = PROJECT["optional-dependencies"]
    needed = [*PROJECT["dependencies"], *(r for e in extras if e not in OUR_OWN for r in extras[e])]
    for requirement in sorted(set(needed)):
        found = re.match(r"([\w-]+)(?:\[\w+])?>=([\d.]+)", requirement)
        if not found:
            raise SystemExit(f"pyproject.toml: {requirement} needs a lower bound")
        yield f"{found[1]}=={found[2]}"


if __name__ == "__main__":
    print(*constraints(), sep="\n")
