"""How the demo looks, on a terminal and in a pipe."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

from trunkline.cli.common import CommandError

_READING_TIME = 0.3  # seconds for each line, on a terminal


class Narrator:
    def __init__(self) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._tick = "+" if self._console.options.ascii_only else "✓"
        self._scenes = 0

    def _line(self, *parts: str | tuple[str, str]) -> None:
        self._console.print(Text.assemble(*parts))
        if self._console.is_terminal:
            time.sleep(_READING_TIME)

    def title(self, name: str, tagline: str) -> None:
        self._line((name, "bold cyan"), f", {tagline}")

    def aside(self, text: str) -> None:
        self._line((text, "dim"))

    def scene(self, heading: str) -> None:
        self._scenes += 1
        self._line((f"\n{self._scenes}. ", "bold cyan"), (heading, "bold"))

    def step(self, label: str, text: str, *, bad: bool = False) -> None:
        self._line((f"   {label:<11}", "red" if bad else "cyan"), text)

    def proof(self, holds: bool, text: str) -> None:
        """End a scene with what the database shows, or end the demo if that is wrong."""
        if not holds:
            raise CommandError(f"The demo found something that should not be: {text}")
        self._line((f"   {self._tick} {text}", "green"))

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """Show a bar on a terminal. The block gets a function that takes the number done."""
        with Progress(
            TextColumn(f"   {label:<10}", style="cyan"),
            BarColumn(),
            TextColumn("{task.completed:,} of {task.total:,}"),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        ) as bar:
            task = bar.add_task(label, total=total)
            yield lambda done: bar.update(task, completed=done)

    def closing(self, text: str, commands: Mapping[str, str]) -> None:
        self._line(f"\n{text}")
        width = max(map(len, commands))
        for command, purpose in commands.items():
            self._line((f"   {command:<{width}}   ", "bold"), (purpose, "dim"))
