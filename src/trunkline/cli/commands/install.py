"""`trunkline install`: put the schema in a database, or print its SQL."""

from typing import Annotated

import typer

from trunkline.cli.common import Dsn, resolve_dsn


def install(
    pgmq: Annotated[bool, typer.Option("--pgmq", help="Add the drop-in for PGMQ.")] = False,
    mq: Annotated[bool, typer.Option("--mq", help="Add the three-function queue.")] = False,
    citus: Annotated[
        bool, typer.Option("--citus", help="Distribute the tables over a Citus cluster.")
    ] = False,
    print_sql: Annotated[
        bool, typer.Option("--print", help="Print the SQL for a migration tool, and run nothing.")
    ] = False,
    dsn: Dsn = None,
) -> None:
    """Install the schema in a database. It is safe to repeat."""
    from trunkline import schema

    if print_sql:
        typer.echo(schema.install_sql(pgmq=pgmq, mq=mq, citus=citus), nl=False)
        return
    schema.install(resolve_dsn(dsn), pgmq=pgmq, mq=mq, citus=citus)
    typer.echo(f"Trunkline schema version {schema.SCHEMA_VERSION} is installed.")
