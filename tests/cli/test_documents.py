"""Splitting input into bodies."""

import io
import json
import random
import tracemalloc

import pytest

from trunkline.cli.io import documents
from trunkline.cli.io.documents import BadRecord, Reader

EXACT = [
    '{"b": 1.10,  "a": null, "b": 2}',
    "9" * 5000,
    "1e999",
    '"\\u00e9 é \u2028 \x85 \\" ] , \\u0000"',
    "[1, [2]]",
    "false",
]


def read(text, layout=None):
    reader = Reader(io.StringIO(text, newline=""), layout)
    return [bytes(body).decode() for batch in reader.batches() for body in batch]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n\n \t\n"])
@pytest.mark.parametrize("final", [True, False])
def test_lines_keep_their_text(ending, final):
    assert read("\n " + ending.join(EXACT) + ending * final) == EXACT


@pytest.mark.parametrize("space", ["", " ", "\r\n  "])
def test_elements_keep_their_text(space):
    records = [*EXACT, '{\n  "a": 1\n}']
    assert read(f"{space}[{space}{f'{space},{space}'.join(records)}{space}]{space}") == records


@pytest.mark.parametrize("text", ["", " \n", "[]", "[\n]\n"])
def test_no_records(text):
    assert read(text) == []


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_indented_objects_are_a_message_each(ending):
    records = [f'{{{ending}  "a": [1.10,{ending}2]{ending}}}', "{}", "7"]
    assert read(ending.join(records)) == records
    with pytest.raises(BadRecord, match=r"line 1: a record takes one line.*--format values"):
        read(records[0], "lines")


def test_a_layout_that_is_named_wins():
    assert read("[1, 2]\n[3]\n", "lines") == ["[1, 2]", "[3]"]
    assert read("[1,\n 2]\n", "single") == ["[1,\n 2]"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('1\n\n{"a": }\n', "line 3: not valid JSON: Expecting value, near '{\"a\": }'"),
        ("\r\n1\r\n2 3\r\n", "line 3: not valid JSON: Extra data"),
        ("1\nNaN\n", "line 2: JSON has no NaN"),
        ('1\n"\udcff"\n', "line 2: the text is not UTF-8"),
        ("1\n" + "[" * 100_000, "line 2: the JSON is nested too deeply"),
        ('{\n "a": 1\n}\n{\n "a" 2}', "line 5: not valid JSON: Expecting ':'"),
        ("[1, 2]\n[3, 4]\n", "line 2: more follows.*--format lines"),
        ('[\n{\n"a": 1},\n{\n"b" 2}]', "line 5: not valid JSON: Expecting ':'"),
        ("[1,\n2,\n]", "line 3: not valid JSON"),
        ("[1,\n2", "line 2: expected , or ] .* the end of the input"),
        ("[1\n2]", "line 2: expected , or ] .* '2'"),
        ("[1,\nInfinity]", "line 2: "),
        ("[1,\n" + "[" * 100_000, "line 2: the JSON is nested too deeply"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_record_is_reported_with_its_line(text, problem):
    with pytest.raises(BadRecord, match=problem):
        read(text)


@pytest.fixture
def small_window(monkeypatch):
    monkeypatch.setattr(documents, "MAX_BODY_BYTES", 100)
    monkeypatch.setattr(documents, "_LONGEST", 120)
    monkeypatch.setattr(documents, "_BATCH_BYTES", 500)


def test_records_that_straddle_reads(small_window):
    chance = random.Random(1)
    values = [10 ** chance.randrange(99) for _ in range(300)]
    values += [{"s": "]," * chance.randrange(40)} for _ in range(300)]
    chance.shuffle(values)
    records = list(map(json.dumps, values))
    spaced = (" " * chance.randrange(400) + r + "\n" * chance.randrange(300) for r in records)
    assert read(f"[{','.join(spaced)}]") == records


@pytest.mark.parametrize("size", [101, 150, 1000])
@pytest.mark.parametrize("shape", ["1\n{}\n", "[1,\n{}]"])
def test_a_record_that_is_too_large(small_window, shape, size):
    for record in (f'"{"x" * size}"', f"[{'1,' * size}1]", "1" * size):
        with pytest.raises(BadRecord, match="line 2: a body takes at most"):
            read(shape.format(record))


@pytest.mark.parametrize(("start", "between", "end"), [("", "\n", ""), ("[", ",", "]")])
def test_memory_does_not_follow_the_input(small_window, tmp_path, start, between, end):
    file = tmp_path / "input"
    file.write_text(start + between.join([f'"{"x" * 90}"'] * 10_000) + end)
    with file.open() as stream:
        tracemalloc.start()
        total = sum(map(len, Reader(stream, None).batches()))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert total == 10_000
    assert peak < file.stat().st_size / 10
