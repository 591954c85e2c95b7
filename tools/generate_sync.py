"""Write the sync modules from their async sources: `python -m tools.generate_sync`."""

import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "src" / "trunkline"
SOURCES = {
    "client.py": "async_client.py",
    "drivers/base_sync.py": "drivers/base_async.py",
    "drivers/psycopg_sync.py": "drivers/psycopg_async.py",
    "monitor/client_sync.py": "monitor/client_async.py",
    "worker/connections_sync.py": "worker/connections_async.py",
    "worker/holding_sync.py": "worker/holding_async.py",
    "worker/transaction_sync.py": "worker/transaction_async.py",
}
REPLACEMENTS = [
    (r"\basync (?=def|with|for)", ""),
    (r"\bawait ", ""),
    (r"__a(enter|exit)__", r"__\1__"),
    (r"\basynccontextmanager", "contextmanager"),
    (r"Async(?=[A-Z])", ""),
    (r"\bfrom asyncio import sleep", "from time import sleep"),
    (r"\bfrom asyncio import", "from threading import"),
    (r"_async\b", "_sync"),
    (r"\basync_client\b", "client"),
]


def generate(target):
    text = (PACKAGE / SOURCES[target]).read_text()
    for pattern, replacement in REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    text = f"# Generated from {SOURCES[target]} by tools/generate_sync.py. Edit that file.\n{text}"
    for step in (["check", "--select", "I", "--fix"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, "-q", "--stdin-filename", PACKAGE / target]
        text = subprocess.run(
            command, input=text, capture_output=True, text=True, check=True
        ).stdout
    return text


if __name__ == "__main__":
    for target in SOURCES:
        (PACKAGE / target).write_text(generate(target))
