"""The `trunkline` command.

Only the module of the command that was asked for is loaded. Each imports psycopg, Rich and the rest
of Trunkline inside its functions, so that `--help` stays quick.
"""

import atexit
import gc
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from trunkline.cli import common

# Each command's function, or its group's `app`, in the order of `--help`.
COMMANDS = {
    "demo": "demo.demo",
    "dev": "dev.dev",
    "install": "install.install",
    "sqs": "sqs.sqs",
    "worker": "worker.worker",
    "serve": "serve.serve",
    "send": "send.send",
    "receive": "receive.receive",
    "peek": "messages.peek",
    "explain": "messages.explain",
    "cancel": "messages.cancel",
    "archived": "archive.archived",
    "replay": "archive.replay",
    "upkeep": "upkeep.upkeep",
    "workers": "upkeep.workers",
    "top": "top.top",
    "doctor": "doctor.doctor",
    "import-pgmq": "import_pgmq.import_pgmq",
    "queue": "queues.app",
    "dead": "dead.app",
    "topic": "topics.app",
    "schedule": "schedules.app",
}
_UNIX_MODULES = ("fcntl", "grp", "pwd", "resource", "termios")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        from trunkline.schema import SCHEMA_VERSION

        typer.echo(f"Trunkline {version('trunkline')}, for schema version {SCHEMA_VERSION}")
        raise typer.Exit


def _trunkline(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A message queue that lives inside PostgreSQL."""


def build_app(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        callback=_trunkline,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        module, attribute = COMMANDS[name].split(".")
        command = getattr(import_module(f"trunkline.cli.commands.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    """Run the command line. A failure that the user can mend is one line and exit code 1."""
    asked = COMMANDS.keys() & sys.argv[1:2]
    if "worker" not in asked:  # a user's objects may need their finalizers
        atexit.register(gc.freeze)  # Python's last collections are an eighth of a short command
    try:
        build_app(asked or COMMANDS)(prog_name="trunkline")
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in _UNIX_MODULES:
            sys.exit("Error: This command needs Unix, such as Linux, macOS or WSL.")
        if not common.is_expected(error):
            raise
        sys.exit(f"Error: {common.describe(error)}")
