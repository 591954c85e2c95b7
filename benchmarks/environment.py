"""The hardware, server and versions that a result was measured with."""

import datetime
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import psycopg

from benchmarks import contenders
from benchmarks.database import SETTINGS


def describe(dsn: str, names: Sequence[str], shown: Iterable[str] = SETTINGS) -> dict[str, str]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    versions = (_version(name, dsn) for name in names)
    return {
        "Date": datetime.date.today().isoformat(),
        "Machine": f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GB, {platform.system()}",
        "Server": _server(dsn, shown),
        "Python": f"{platform.python_version()}, on uvloop",
        "Versions": ", ".join(dict.fromkeys(versions)),
    }


def _version(name: str, dsn: str) -> str:
    try:
        return contenders.create(name, dsn).version()
    except Exception:  # its runs will fail too, and say why
        return f"{name} (not installed)"


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return named[1] if named else platform.machine()


def _server(dsn: str, shown: Iterable[str]) -> str:
    with psycopg.connect(dsn) as conn:
        settings = conn.execute(
            "select name || '=' || current_setting(name) from unnest(%s::text[]) name",
            [list(shown)],
        )
        version = conn.info.parameter_status("server_version")
        return f"PostgreSQL {version} ({', '.join(setting for (setting,) in settings)})"
