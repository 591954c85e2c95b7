"""Install the engine from an Alembic migration."""

from alembic import op

from trunkline import schema


def install(*, pgmq: bool = False, mq: bool = False) -> None:
    """Install or reload the engine and the facades named, in the migration's transaction."""
    # The SQL bypasses op.execute, which would take its colons and percent signs for parameters.
    context = op.get_context()
    if context.as_sql:
        context.impl.static_output(schema.install_sql(pgmq=pgmq, mq=mq).rstrip())
        return
    connection = op.get_bind()
    has_pgmq, has_mq = connection.exec_driver_sql(schema.FACADES_PRESENT).one()
    sql = schema.install_sql(pgmq=pgmq or has_pgmq, mq=mq or has_mq)
    connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
