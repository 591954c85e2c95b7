"""The facades reach the engine only through its public functions and the listed interface."""

import re
from importlib.resources import files

SQL = files("trunkline") / "sql"


def code(folder):
    text = "\n".join(file.read_text("utf-8") for file in folder.iterdir())
    return re.sub(r"--[^\n']*$", "", text, flags=re.MULTILINE)


FACADES = "\n".join(code(SQL / "facades" / name) for name in ("pgmq", "mq", "sqs"))
HEADER = (SQL / "facades/interface.sql").read_text("utf-8").partition("\n\n")[0]
LISTED = {name for line in re.findall(r"^--   (.*)", HEADER, re.MULTILINE) for name in line.split()}


def test_the_facades_call_exactly_the_listed_internals():
    called = set(re.findall(r"trunkline\.(_(?!sqs_)\w+)\(", FACADES))
    assert called == {name for name in LISTED if name.startswith("_")}


def test_the_facades_touch_only_the_listed_tables_and_their_own():
    tables = set(re.findall(r"create (?:unlogged )?table trunkline\.(\w+)", code(SQL / "tables")))
    touched = re.findall(r"(?:from|join|into|update|,)\s+trunkline\.(\w+)\b(?!\()", FACADES)
    assert tables & set(touched) == tables & LISTED == {"queue", "binding"}


def test_a_facade_writes_only_its_own_columns_of_a_queue():
    assert not re.search(r"(?:into|delete from) trunkline\.(?:queue|binding)\b", FACADES)
    written = re.findall(r"update trunkline\.(?:queue|binding) \w+\s+set (\w+)", FACADES)
    assert set(written) == {"channel", "grouped"}
