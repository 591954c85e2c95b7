"""Everything that the operator's commands print. Users' text is made harmless here."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

import typer

from trunkline import humanize
from trunkline.cli.common import CommandError, Status
from trunkline.humanize import printable

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table
    from rich.text import Text

    from trunkline.records import Record

_BEYOND_ASCII = re.compile(r"[^\n -~]")
_LINE_BREAKS = re.compile(r"[\r\n]\s*")
_PREVIEW = 200  # characters of a body or an error that a table shows at most
_PIPE_WIDTH = 100_000


def write(data: bytes) -> None:
    """Return only when standard output has taken all of `data`."""
    if sys.stdout is None:
        raise CommandError("Standard output is closed.")
    try:
        rest = memoryview(data)
        while rest:  # an unbuffered stream may take only a part
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        # Or Python would try again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(int(Status.PIPE_CLOSED)) from None
        raise CommandError(f"Cannot write to standard output: {error.strerror}.") from None


def on_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def note(text: str) -> None:
    """A remark that is no part of the result."""
    typer.echo(printable(text), err=True)


def _write_text(text: str) -> None:
    write(text.encode(getattr(sys.stdout, "encoding", "utf-8"), "backslashreplace"))


def say(text: str) -> None:
    _write_text(printable(text) + "\n")


def report(sentence: str, as_json: bool, **facts: object) -> None:
    """What a command did: a sentence for people, or the facts for scripts."""
    if as_json:
        print_json(facts)
    else:
        say(sentence)


# JSON


def plain(value: Any) -> Any:
    """A value as `--json` has it: durations in seconds, and each body as its stored text."""
    import msgspec

    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict) and "raw_body" in value:
        return {
            name.removeprefix("raw_"): msgspec.Raw(v) if name == "raw_body" else _plain_field(v)
            for name, v in value.items()
        }
    if isinstance(value, dict):
        return {name: _plain_field(v) for name, v in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def _plain_field(value: Any) -> Any:
    return value.total_seconds() if isinstance(value, timedelta) else value


def _escape_in_json(match: re.Match[str]) -> str:
    character = match[0]
    if character in "\r\t":  # in JSON, these stand only between tokens
        return " "
    return character if character.isprintable() else json.dumps(character)[1:-1]


def write_json(text: bytes) -> None:
    """Write JSON text as it is. A terminal gets the same values, with its controls escaped."""
    write(_BEYOND_ASCII.sub(_escape_in_json, text.decode()).encode() if on_terminal() else text)


def print_json(value: object) -> None:
    import msgspec

    write_json(msgspec.json.encode(plain(value)) + b"\n")


def fields(record: "Record") -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__struct_fields__}


# Tables


def preview(text: str) -> str:
    """The start of a body or an error, on one line."""
    return _LINE_BREAKS.sub(" ", text[:_PREVIEW]) + ("..." if len(text) > _PREVIEW else "")


def cell(value: object, style: str = "") -> "Text":
    """A value as text that Rich never reads as markup."""
    from rich.text import Text

    match value:
        case Text():
            return value
        case None:
            return Text("-", "dim")
        case bool():
            shown = "yes" if value else "no"
        case timedelta():
            shown = humanize.duration(value)
        case datetime():
            shown = value.isoformat(" ", "seconds")
        case _:
            shown = printable(str(value))
    return Text(shown, style)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> "Table":
    """A heading that starts with > is for numbers. One that starts with ~ gives up its width."""
    from rich.table import Table

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        justify: Literal["left", "right"] = "right" if heading[0] == ">" else "left"
        grid.add_column(heading.lstrip(">~"), justify=justify, no_wrap=heading[0] != "~")
    for row in rows:
        cells = [cell(value) for value in row]
        for text in cells:
            text.no_wrap = True
        grid.add_row(*cells)
    return grid


def details(pairs: Mapping[str, object]) -> "Table":
    """Names and values, one pair to a line. A long value wraps."""
    from rich.table import Table

    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in pairs.items():
        grid.add_row(cell(name.replace("_", " ")), cell(value))
    return grid


def show(*parts: "RenderableType") -> None:
    """Fit the parts to a terminal. In a pipe, nothing is cut or wrapped."""
    from rich.console import Console, Group

    console = Console(width=None if on_terminal() else _PIPE_WIDTH)
    with console.capture() as captured:
        console.print(Group(*parts))
    _write_text("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))


def listing(
    items: Sequence[Any],
    columns: Mapping[str, Callable[[Any], object]],
    *,
    empty: str,
    as_json: bool,
) -> None:
    if as_json:
        print_json(list(items))
    elif items:
        show(table(list(columns), ([value(i) for value in columns.values()] for i in items)))
    else:
        note(empty)


@contextmanager
def progress(
    label: str, total: int | None = None, *, hidden: bool = False
) -> Iterator[Callable[[int, str], None]]:
    """A bar on standard error, if that is a terminal. Without a total it pulses.

    The block gets a function that takes how much is done, and the words for it.
    """
    if hidden or not sys.stderr.isatty():
        yield lambda done, words: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[words]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=total, words="")
        yield lambda done, words: bar.update(task, completed=done, words=words)
