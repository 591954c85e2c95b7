"""The client. Each method is one call of the engine's SQL function of the same name."""

from trunkline.client.archive import AsyncArchive
from trunkline.client.dead_letters import AsyncDeadLetters
from trunkline.client.monitoring import AsyncMonitoring
from trunkline.client.queues import AsyncQueues
from trunkline.client.receiving import AsyncReceiving
from trunkline.client.routing import AsyncRouting
from trunkline.client.sending import AsyncSending
from trunkline.client.settling import AsyncSettling


class AsyncClient(
    AsyncQueues,
    AsyncSending,
    AsyncReceiving,
    AsyncSettling,
    AsyncDeadLetters,
    AsyncMonitoring,
    AsyncRouting,
    AsyncArchive,
):
    """Sends, receives and manages messages, through a DSN, psycopg, asyncpg, SQLAlchemy or Django.

    On a connection or session, calls join its transaction, and the caller commits. Otherwise
    each call commits by itself.
    """
