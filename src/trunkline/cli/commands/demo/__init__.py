"""`trunkline demo`: a tour of the delivery contract, on a server that is thrown away."""

from trunkline.cli.common import forget_libpq_variables


def demo() -> None:
    """Watch the queue work, on a throwaway PostgreSQL."""
    import logging

    from trunkline.cli.commands.demo import burst, scenes
    from trunkline.cli.commands.demo.narrator import Narrator
    from trunkline.cli.commands.demo.shop import open_shop
    from trunkline.local import temporary_postgres

    forget_libpq_variables()
    # The tour causes failures on purpose, and reports them from the database.
    logging.getLogger("trunkline").addHandler(logging.NullHandler())
    say = Narrator()
    say.title("Trunkline", "a message queue that lives inside PostgreSQL")
    with temporary_postgres() as server, open_shop(server.dsn) as shop:
        scenes.introduce(shop, say)
        for scene in (scenes.commit, scenes.rollback, scenes.crash, scenes.poison, burst.burst):
            scene(shop, say)
    say.closing(
        "That server is gone. To go on:",
        {
            "trunkline dev": "run a local PostgreSQL that keeps its data",
            "trunkline install --dsn DSN": "put the queue in your own database",
        },
    )
