"""The shape of the package: generated files, and the direction of imports."""

import ast

from tools.generate_sync import PACKAGE, SYNC, generate

# A part may import those in later layers, and itself. A generated file is in its source's part.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"sqs", "dashboard", "django", "alembic", "testing", "doctor"},
    {"__init__", "local", "serving"},
    {"supervisor", "monitor", "loading"},
    {"worker", "pgmq_import"},
    {"client", "schema"},
    {"tracing", "logs"},
    {"client.drivers"},
    {"models", "records"},
    {"codec"},
    {"redaction"},
    {"errors", "humanize"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def part_of(module):
    name = module.replace("._sync", "").removeprefix("trunkline").lstrip(".")
    if name.startswith("client.drivers"):
        return "client.drivers"
    return name.partition(".")[0] or "__init__"


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                if (name := prefix + alias.name).partition(".")[0] == "trunkline":
                    part = part_of(name)
                    yield part if part in DEPTH else "__init__"


def test_generated_files_are_current_and_alone():
    found = {file: file.read_text() for file in SYNC.rglob("*.py")}
    assert found == generate(), "run python -m tools.generate_sync"


def test_the_names_in_the_manual_of_release_0_1_still_import():
    from trunkline import AsyncClient, Client, monitor, records, supervisor

    assert (monitor.Monitor, monitor.AsyncMonitor) == (Client, AsyncClient)
    assert monitor.Overview is records.Overview
    assert callable(supervisor.serve)


def test_imports_run_one_way():
    backwards = []
    for file in PACKAGE.rglob("*.py"):
        path = file.relative_to(PACKAGE)
        part = part_of(".".join(["trunkline", *path.with_suffix("").parts]))
        assert part in DEPTH, f"give {part} a place in LAYERS"
        backwards += [
            f"{path} imports {other}"
            for other in imported_parts(file)
            if other != part and DEPTH[other] <= DEPTH[part]
        ]
    assert backwards == []
