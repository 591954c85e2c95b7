"""`trunkline queue create` and `trunkline queue configure`."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any

import typer

from trunkline.cli.common import Dsn, Json, QueueName, Yes, confirm, connect
from trunkline.cli.io import output, values
from trunkline.cli.io.values import duration_option


class Storage(StrEnum):
    shared = "shared"
    unlogged = "unlogged"
    dedicated = "dedicated"


def _switchable(parse: Callable[[str], object], metavar: str, help: str) -> Any:
    return typer.Option(parser=values.or_none(parse), metavar=f"{metavar}|none", help=help)


def _limit(help: str) -> Any:
    return _switchable(values.whole_number, "N", help)


def setter(*, creating: bool) -> Callable[..., None]:
    """`create` and `configure` take the same options."""

    def command(
        queue: QueueName,
        lease: Annotated[timedelta | None, duration_option("How long a receive hides it.")] = None,
        max_attempts: Annotated[Any, _limit("Deliveries before it is a dead letter.")] = None,
        backoff: Annotated[timedelta | None, duration_option("The first wait to retry.")] = None,
        max_backoff: Annotated[timedelta | None, duration_option("The longest wait.")] = None,
        dead_letter_queue: Annotated[
            Any, _switchable(str, "QUEUE", "The queue that gets its dead letters.")
        ] = None,
        dead_letters_block_key: Annotated[
            bool | None, typer.Option(help="Whether a dead letter holds up its key.")
        ] = None,
        dedupe_window: Annotated[
            timedelta | None, duration_option("How long a dedupe key outlasts its message.")
        ] = None,
        max_leased: Annotated[Any, _limit("The most leases at once.")] = None,
        rate_limit: Annotated[Any, _limit("The most deliveries in a period.")] = None,
        rate_period: Annotated[timedelta | None, duration_option("That period.")] = None,
        archive: Annotated[
            bool | None, typer.Option(help="Whether acked messages are kept.")
        ] = None,
        retention: Annotated[
            Any, _switchable(values.duration, "DURATION", "How long they are kept.")
        ] = None,
        storage: Annotated[
            Storage | None, typer.Option(hidden=not creating, help="Its table. It cannot change.")
        ] = None,
        yes: Yes = False,
        as_json: Json = False,
        dsn: Dsn = None,
    ) -> None:
        given = {
            "lease": lease,
            "max_attempts": max_attempts,
            "backoff": backoff,
            "max_backoff": max_backoff,
            "dead_letter_queue": dead_letter_queue,
            "dead_letters_block_key": dead_letters_block_key,
            "dedupe_window": dedupe_window,
            "max_leased": max_leased,
            "rate_limit": rate_limit,
            "rate_period": rate_period,
            "archive": archive,
            "retention": retention,
            "storage": storage and storage.value,
        }
        options = {k: None if v is values.OFF else v for k, v in given.items() if v is not None}
        if not creating and (storage or not options):
            problem = "A queue's storage cannot change." if storage else "Name an option to set."
            raise typer.BadParameter(problem)
        _set_options(dsn, queue, options, creating=creating, yes=yes, as_json=as_json)

    return command


def _set_options(
    dsn: str | None,
    queue: str,
    options: dict[str, Any],
    *,
    creating: bool,
    yes: bool,
    as_json: bool,
) -> None:
    from trunkline import QueueNotFound

    with connect(dsn) as client:
        if (retention := options.get("retention")) is not None:
            with suppress(QueueNotFound):
                before = client.describe_queue(queue).retention
                shorter = before is None or retention < before
                if shorter and client.archived(queue, max_messages=1):
                    cutoff = output.cell(retention)
                    confirm(f"have upkeep delete what {queue} archived over {cutoff} ago", yes)
        if creating:
            created = client.create_queue(queue, **options)
        else:
            created = False
            client.configure_queue(queue, **options)
    outcome = "was created" if created else "was configured" if options else "already exists"
    output.report(f"Queue {queue} {outcome}.", as_json, queue=queue, created=created)
