"""Find or fetch a Node new enough for Graphile Worker, and install the npm packages."""

import asyncio
import functools
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT = Path(__file__).parent
OLDEST = "22.18"


@functools.cache
def prepare() -> Path:
    """Return the `node` to run, with the packages of package.json installed."""
    node = _installed_node() or _cached_node()
    wanted = _manifest(PROJECT)["dependencies"]["graphile-worker"]
    if installed_worker() != wanted:
        subprocess.run(
            ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--loglevel=error"],
            cwd=PROJECT,
            env=os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"},
            check=True,
        )
    return node


def version(node: Path) -> str:
    return subprocess.check_output([node, "--version"], text=True).strip().removeprefix("v")


def installed_worker() -> str | None:
    package = PROJECT / "node_modules" / "graphile-worker"
    return _manifest(package)["version"] if package.exists() else None


def _installed_node() -> Path | None:
    if not (found := shutil.which("node")) or not shutil.which("npm"):
        return None
    return Path(found) if _major_minor(version(Path(found))) >= _major_minor(OLDEST) else None


def _cached_node() -> Path:
    prefix = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trunkline-node"
    if not (prefix / "bin" / "node").exists():
        with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
            thread.submit(asyncio.run, _fetch_node(prefix)).result()
    return prefix / "bin" / "node"


async def _fetch_node(prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [f"nodejs >={OLDEST}"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)


def _manifest(directory: Path) -> dict:
    return json.loads((directory / "package.json").read_text())


def _major_minor(text: str) -> list[int]:
    return [int(part) for part in text.split(".")[:2]]
