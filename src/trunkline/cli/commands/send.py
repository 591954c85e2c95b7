"""`trunkline send` and `trunkline topic publish`: one body, or a stream of them."""

import io
import os
import sys
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trunkline.cli.common import CommandError, Dsn, Json, Status, connect, stop, transaction
from trunkline.cli.io import output, values
from trunkline.errors import NoQueueBound
from trunkline.humanize import count

if TYPE_CHECKING:
    from msgspec import Raw

    from trunkline.cli.io.documents import Layout

Batches = Generator[list["Raw"], None, None]

Headers = Annotated[Any, values.object_option("A JSON object of headers.")]
Key = Annotated[str | None, typer.Option(help="Messages with one key go one at a time, in order.")]
Priority = Annotated[int, typer.Option(min=-2, max=2, help="Higher goes first.")]
Ttl = Annotated[timedelta | None, values.duration_option("Its time to live.")]


class Format(StrEnum):
    lines = "lines"
    array = "array"
    values = "values"
    single = "single"


def argument_body(text: str, hint: str = "") -> "Raw":
    """A body that was typed as an argument."""
    from trunkline.cli.io import documents

    try:
        return documents.body(text)
    except documents.BadRecord as error:
        raise CommandError(
            f"BODY: {error.problem}. Text needs JSON's quotes, as in '\"hello\"'.{hint}"
        ) from None


def _typed(text: str) -> Batches:
    yield [argument_body(text, " A file needs --file.")]


def _read(file: Path | None, layout: "Layout | None", encoding: str) -> Batches:
    """Batches of bodies from a file or standard input, with a progress bar."""
    from trunkline.cli.io import documents

    if file is None and sys.stdin is None:
        raise CommandError("Standard input is closed.")
    suffix = file.suffix.lower() if file else ""
    if layout is None and suffix in (".jsonl", ".ndjson"):
        layout = "lines"
    try:
        with ExitStack() as stack:
            source = stack.enter_context(file.open("rb")) if file else sys.stdin.buffer
            size = os.fstat(source.fileno()).st_size if source.seekable() else None
            # Bad bytes pass, to be refused with the line of their record.
            stream = io.TextIOWrapper(source, encoding, errors="surrogateescape", newline="")
            stack.callback(stream.detach)
            advance = stack.enter_context(output.progress("Sending", size, hidden=source.isatty()))
            reader = documents.Reader(stream, layout)
            total = 0
            for batch in reader.batches():
                yield batch
                total += len(batch)
                advance(source.tell() if size else 0, count(total, "message"))
    except documents.BadRecord as error:
        raise CommandError(f"{file or 'Standard input'}, {error}. Nothing was sent.") from None
    except (OSError, UnicodeError, LookupError) as error:
        reason = getattr(error, "strerror", error)
        raise CommandError(f"Cannot read {file or 'standard input'}: {reason}.") from None
    if layout is None and suffix != ".json" and reader.array_on_one_line:
        output.note(
            f"The one line was read as an array of {count(total, 'message')}. "
            "To send such a line as one message, use --format lines."
        )


def _command(target_argument: Any, *, to_topic: bool) -> Callable[..., None]:
    """The two commands differ only in where the messages go."""

    def command(
        target: Annotated[str, target_argument],
        body: Annotated[
            str | None,
            typer.Argument(metavar="[BODY]", help="One body, as JSON. Default: standard input."),
        ] = None,
        file: Annotated[
            Path | None,
            typer.Option("--file", "-f", help="JSON Lines or a JSON array. - is standard input."),
        ] = None,
        layout: Annotated[
            Format | None,
            typer.Option("--format", help="A message for each line, element or value, or all."),
        ] = None,
        encoding: Annotated[
            str, typer.Option(show_default=False, help="The input's encoding. Default: UTF-8.")
        ] = "utf-8-sig",
        headers: Headers = None,
        delay: Annotated[timedelta | None, values.duration_option("Deliver after this.")] = None,
        deliver_at: Annotated[datetime | None, values.time_option("Deliver at this time.")] = None,
        key: Key = None,
        dedupe: Annotated[str | None, typer.Option(help="A dedupe key for BODY.")] = None,
        replace: Annotated[
            bool,
            typer.Option("--replace", hidden=to_topic, help="Update the holder of the dedupe key."),
        ] = False,
        allow_unbound: Annotated[
            bool,
            typer.Option(
                "--allow-unbound", hidden=not to_topic, help="Succeed even if no queue is bound."
            ),
        ] = False,
        priority: Priority = 0,
        ttl: Ttl = None,
        as_json: Json = False,
        dsn: Dsn = None,
    ) -> None:
        if replace and (to_topic or dedupe is None):
            raise typer.BadParameter("--replace is for `send` with --dedupe.")
        if allow_unbound and not to_topic:
            raise typer.BadParameter("--allow-unbound is for `topic publish`.")
        if body is not None and body != "-":
            if file or layout:
                raise typer.BadParameter("BODY is one message, and takes no --file or --format.")
            batches = _typed(body)
        elif dedupe is not None:
            raise typer.BadParameter("--dedupe is for one BODY. It would drop all records but one.")
        elif not (body or file) and sys.stdin and sys.stdin.isatty():
            raise typer.BadParameter("Give a BODY or a --file, or pipe messages in.")
        else:
            batches = _read(
                None if file == Path("-") else file, layout.value if layout else None, encoding
            )

        options: dict[str, Any] = {
            "headers": headers,
            "key": key,
            "priority": priority,
            "ttl": ttl,
            "delay": delay,
            "deliver_at": deliver_at,
        }
        with closing(batches):  # so that the progress bar is gone before an error is shown
            if to_topic:
                options["dedupes"] = None if dedupe is None else [dedupe]
                options["allow_unbound"] = allow_unbound
                _publish(dsn, target, batches, options, as_json)
            elif dedupe is None:
                _send(dsn, target, batches, options, as_json)
            else:
                options |= {"dedupe": dedupe, "replace": replace}
                _send_once(dsn, target, next(batches)[0], options, as_json)

    return command


def _send(
    dsn: str | None,
    queue: str,
    batches: Batches,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    sent, first, last = 0, None, None
    with transaction(dsn) as client:
        client.send_batch(queue, [])  # a wrong name or right fails before any input is read
        for batch in batches:
            ids = client.send_batch(queue, batch, **options)
            sent, first, last = sent + len(ids), first or ids[0], ids[-1]
    what = f"message {first}" if sent == 1 else count(sent, "message")
    output.report(
        f"Sent {what} to {queue}.", as_json, queue=queue, sent=sent, first_id=first, last_id=last
    )


def _send_once(
    dsn: str | None, queue: str, body: "Raw", options: dict[str, Any], as_json: bool
) -> None:
    """The engine does not say whether the message is new, so neither does this."""
    with connect(dsn) as client:
        id = client.send(queue, body, **options)
    sentence = f"Message {id} of {queue} has the dedupe key {options['dedupe']!r}."
    output.report(sentence, as_json, queue=queue, sent=1, first_id=id, last_id=id)


def _publish(
    dsn: str | None,
    topic: str,
    batches: Batches,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    copies: Counter[str] = Counter()
    with transaction(dsn) as client:
        for batch in batches:
            try:
                reached = client.publish_batch(topic, batch, **options)
            except NoQueueBound:
                reason = f"No queue is bound to {topic}. Nothing was sent."
                raise stop(Status.NOTHING_THERE, reason) from None
            copies.update({queue: len(ids) for queue, ids in sorted(reached.items())})
    where = ", ".join(f"{count(n, 'message')} to {queue}" for queue, n in copies.items())
    output.report(f"Published {where or '0 messages'}.", as_json, topic=topic, sent=dict(copies))


send = _command(typer.Argument(metavar="QUEUE", help="The queue's name."), to_topic=False)
send.__doc__ = "Send a message, or a file of them, all or nothing."
publish = _command(typer.Argument(metavar="TOPIC", help="Such as orders.eu.paid."), to_topic=True)
publish.__doc__ = "Send messages to every queue that is bound to a topic."
