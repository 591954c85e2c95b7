"""The shape of the package: generated files, and the direction of imports."""

import ast

import pytest

from tools.generate_sync import PACKAGE, SOURCES, generate

# A part may import those in later layers, and itself.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"sqs", "dashboard", "django", "alembic", "testing", "doctor"},
    {"__init__", "local", "serving"},
    {"supervisor", "loading"},
    {"worker", "monitor", "pgmq_import"},
    {"client", "async_client", "schema"},
    {"calls", "tracing", "logs"},
    {"drivers"},
    {"models", "records"},
    {"codec"},
    {"errors", "humanize"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, part, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "trunkline":
                    yield part if part in DEPTH else "__init__"


@pytest.mark.parametrize("target", SOURCES)
def test_generated_files_are_current(target):
    assert (PACKAGE / target).read_text() == generate(target), "run python -m tools.generate_sync"


def test_imports_run_one_way():
    backwards = []
    for file in PACKAGE.rglob("*.py"):
        path = file.relative_to(PACKAGE)
        part = path.parts[0].removesuffix(".py")
        assert part in DEPTH, f"give {part} a place in LAYERS"
        backwards += [
            f"{path} imports {other}"
            for other in imported_parts(file)
            if other != part and DEPTH[other] <= DEPTH[part]
        ]
    assert backwards == []
