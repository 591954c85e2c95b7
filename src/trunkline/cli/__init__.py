"""The `trunkline` command.

Each command group has a module, which imports psycopg, Rich and the rest of Trunkline inside its
functions, so that `--help` stays quick.
"""

import sys

import typer

from trunkline.cli import common, demo, dev, install, worker

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def trunkline() -> None:
    """A message queue that lives inside PostgreSQL."""


app.command()(demo.demo)
app.command()(dev.dev)
app.command()(install.install)
app.command()(worker.worker)


def main() -> None:
    """Run the command line. A failure that the user can mend is one line and exit code 1."""
    try:
        app(prog_name="trunkline")
    except Exception as error:
        if not common.is_expected(error):
            raise
        sys.exit(f"Error: {common.describe(error)}")
