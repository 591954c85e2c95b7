"""A script that installs conda-forge's PostgreSQL: `download.py VERSION PREFIX`."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def download(version: str, prefix: Path) -> None:
    # Files are hard-linked from the package cache with their modes. The user's own conda cache
    # may have been filled under a umask that would shut the server's account out.
    downloads = prefix.parent / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [f"postgresql {version}.*"],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(download(sys.argv[1], Path(sys.argv[2])))
    except Exception as error:  # rattler's errors share no other base
        sys.exit(str(error))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
