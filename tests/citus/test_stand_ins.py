"""These need no cluster, so a change to the engine that leaves Citus behind fails everywhere."""

import re
from pathlib import Path

import trunkline

SQL = Path(trunkline.__file__).with_name("sql")
HEADER = re.compile(r"create or replace function ([\w.]+)(\(.*?)\slanguage ", re.DOTALL)


def headers(*patterns):
    return {
        (name, "".join(rest.split()))
        for pattern in patterns
        for file in SQL.glob(pattern)
        for name, rest in HEADER.findall(file.read_text("utf-8"))
    }


def test_each_stand_in_has_the_signature_of_the_function_that_it_replaces():
    """With another, it would stand beside that function and not in its place."""
    engine = headers("[!c]*/*.sql", "common/*.sql", "facades/*/*.sql")
    differing = {name for name, _ in headers("citus/coordinator/*", "citus/shard/*") - engine}
    only_on_citus = {
        *("_one_server_mark", "_unmark_functions", "_stop_latecomer", "_upkeep_parts"),
        *("_tell", "_here", "_enter", "_leave"),
    }
    assert differing == {f"trunkline.{name}" for name in only_on_citus}
