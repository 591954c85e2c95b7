"""Install the engine from an Alembic migration."""

from alembic import op

from trunkline import schema


def install(*, pgmq: bool = False, mq: bool = False, citus: bool = False) -> None:
    """Install or upgrade the engine and the facades named, in the migration's transaction."""
    # The SQL bypasses op.execute, which would take its colons and percent signs for parameters.
    context = op.get_context()
    sql = schema.install_sql(pgmq=pgmq, mq=mq, citus=citus)
    if context.as_sql:
        context.impl.static_output(sql.rstrip())
    else:
        op.get_bind().exec_driver_sql(sql, execution_options={"no_parameters": True})
