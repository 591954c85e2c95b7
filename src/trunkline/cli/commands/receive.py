"""`trunkline receive`: print messages, and remove them only if asked to."""

import os
import stat
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trunkline.cli.common import CommandError, Dsn, QueueName, Status, connect, stop
from trunkline.cli.io import output, values
from trunkline.humanize import count

if TYPE_CHECKING:
    from trunkline import Client, Message

_PIPE_BATCHES = (1, 250)  # the first size, and the largest
_FILE_BATCHES = (250, 4000)
_BATCH_BYTES = 16 << 20
_QUICK = 0.5  # seconds to deliver a batch, under which the next is larger
_FOLLOW_WAIT = timedelta(minutes=1)


def receive(
    queue: QueueName,
    limit: Annotated[
        int | None,
        typer.Option("--max-messages", "-n", min=1, help="At most this many. Default: 1."),
    ] = None,
    ack: Annotated[
        bool, typer.Option("--ack", help="Remove each once it is written. Default: only lease it.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="With --ack, go on until none is ready.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="With --ack, go on until Ctrl-C.")
    ] = False,
    wait: Annotated[
        timedelta | None, values.duration_option("Wait this long whenever none is ready.")
    ] = None,
    lease: Annotated[timedelta | None, values.duration_option("Default: the queue's.")] = None,
    body_contains: Annotated[Any, values.object_option("Only bodies that contain this.")] = None,
    headers_contain: Annotated[Any, values.object_option("Only headers that contain this.")] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each whole message, with its id and headers.")
    ] = False,
    dsn: Dsn = None,
) -> None:
    """Lease messages and print their bodies, one to a line."""
    from trunkline.cli.io.pipes import watching_stdout
    from trunkline.client.calls import process_name

    if (everything or follow) and not ack:  # it would meet them again, until they were dead letters
        raise typer.BadParameter(
            "--all and --follow need --ack, which removes what is printed. To look, use `peek`."
        )
    most = limit or (sys.maxsize if everything or follow else 1)
    consumer = process_name()
    received = 0
    output.write(b"")  # a closed output fails before any message is taken
    # On a terminal, the messages themselves show the progress.
    bar = output.progress("Receiving", limit, hidden=most == 1 or output.on_terminal())
    watching = watching_stdout() if ack else nullcontext()
    with connect(dsn) as client, bar as advance, watching as await_reader:
        first, largest = _PIPE_BATCHES if await_reader else _FILE_BATCHES
        size = first if ack else most
        while received < most:
            messages: list[Message[Any]] = client.receive(
                queue,
                min(size, most - received),
                lease=lease,
                wait=_FOLLOW_WAIT if follow else wait or 0,
                body_contains=body_contains,
                headers_contain=headers_contain,
                consumer=consumer,
                max_bytes=_BATCH_BYTES,
            )
            if not messages:
                if follow or client.cut_short(queue):
                    continue
                break
            started = monotonic()
            _deliver(client, messages, await_reader, ack=ack, as_json=as_json)
            # A slow reader must not sit on leases that it has yet to reach.
            quick = monotonic() - started < _QUICK
            size = min(max(2 * len(messages), first), largest) if quick else first
            received += len(messages)
            advance(received, count(received, "message"))
            if not ack:
                break
    if not received:
        raise stop(Status.NOTHING_THERE, f"No message is ready in {queue}.")
    if not ack:
        output.note(f"Leased {count(received, 'message')}, and removed none. --ack removes them.")


def _deliver(
    client: "Client",
    messages: list["Message[Any]"],
    await_reader: Callable[[], None] | None,
    *,
    ack: bool,
    as_json: bool,
) -> None:
    """Give back the messages that do not reach the disk or a pipe's reader."""
    import psycopg

    taken = 0
    try:
        # A reader takes all that a pipe holds, so `head -1` would swallow a whole batch.
        for part in [[message] for message in messages] if await_reader else [messages]:
            output.write_json(b"".join(_line(message, as_json) for message in part))
            (await_reader or _sync)()
            taken += len(part)
    finally:
        with suppress(psycopg.OperationalError):  # then their leases lapse
            client.release_batch(messages[taken:])
        if ack and (late := taken - len(client.ack_batch(messages[:taken]))):
            output.note(
                f"Writing outlasted the lease, so {count(late, 'message')} may also have gone "
                "to another consumer. Use a longer --lease."
            )


def _sync() -> None:
    try:
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            os.fsync(sys.stdout.fileno())
    except OSError as error:
        raise CommandError(f"Cannot write to standard output: {error.strerror}.") from None


def _line(message: "Message[Any]", as_json: bool) -> bytes:
    import msgspec

    # JSON has line breaks only between its tokens, so the value stays the same.
    body = message.raw_body.replace("\r", " ").replace("\n", " ")
    if not as_json:
        return f"{body}\n".encode()
    whole = {
        name: getattr(message, name)
        for name in ("id", "receipt", "attempt", "key", "priority", "sent_at")
    }
    whole |= {"headers": message.headers, "body": msgspec.Raw(body)}
    if body != message.raw_body:
        whole["raw_body"] = message.raw_body
    return msgspec.json.encode(whole) + b"\n"
