"""The `trunkline` command.

Each command group has a module, which imports psycopg, Rich and the rest of Trunkline inside its
functions, so that `--help` stays quick.
"""

import sys
from typing import Annotated

import typer

from trunkline.cli import (
    archive,
    common,
    dead,
    demo,
    dev,
    doctor,
    import_pgmq,
    install,
    messages,
    queues,
    receive,
    schedules,
    send,
    serve,
    sqs,
    top,
    topics,
    upkeep,
    worker,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        from trunkline.schema import SCHEMA_VERSION

        typer.echo(f"Trunkline {version('trunkline')}, for schema version {SCHEMA_VERSION}")
        raise typer.Exit


@app.callback()
def trunkline(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A message queue that lives inside PostgreSQL."""


app.command()(demo.demo)
app.command()(dev.dev)
app.command()(install.install)
app.command()(sqs.sqs)
app.command()(worker.worker)
app.command()(serve.serve)
app.command("send")(send.send)
app.command()(receive.receive)
app.command()(messages.peek)
app.command()(messages.explain)
app.command()(messages.cancel)
app.command()(archive.archived)
app.command()(archive.replay)
app.command()(upkeep.upkeep)
app.command()(upkeep.workers)
app.command()(top.top)
app.command()(doctor.doctor)
app.command()(import_pgmq.import_pgmq)
app.add_typer(queues.app, name="queue")
app.add_typer(dead.app, name="dead")
app.add_typer(topics.app, name="topic")
app.add_typer(schedules.app, name="schedule")


def main() -> None:
    """Run the command line. A failure that the user can mend is one line and exit code 1."""
    try:
        app(prog_name="trunkline")
    except Exception as error:
        if not common.is_expected(error):
            raise
        sys.exit(f"Error: {common.describe(error)}")
