"""Messages that were sent, and comparing them with what a test expects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypedDict, TypeVar

from trunkline.client import calls
from trunkline.codec import UNTYPED
from trunkline.humanize import count
from trunkline.models import Duration

T = TypeVar("T")

_MOST_SHOWN = 10
_LONGEST_VALUE = 300


class Wanted(TypedDict, total=False):
    """What a message must have besides its body. It may have more headers than these."""

    key: str | None
    dedupe: str | None
    priority: int
    delay: Duration
    headers: Mapping[str, Any]


@dataclass(frozen=True)
class Sent(Generic[T]):
    """A message as it was sent, whatever has become of it since."""

    queue: str
    id: int
    body: T
    headers: dict[str, Any]
    key: str | None
    dedupe: str | None
    priority: int
    delay: timedelta


def differences(message: Sent[Any], wanted: Mapping[str, Any]) -> Iterator[str]:
    """A line for each way in which a message is not as wanted."""
    for name, value in wanted.items():
        got = getattr(message, name)
        if name == "delay":
            value = timedelta(seconds=calls.seconds(name, value))
        elif name == "headers":
            got = {header: got[header] for header in value if header in got}
        if got != value:
            yield from _compare(name, _plain(got), _plain(value))


def _plain(value: Any) -> Any:
    """As JSON would carry it, so that a dictionary can stand for a typed body."""
    if isinstance(value, timedelta):
        return value
    try:
        return UNTYPED.decode(UNTYPED.encode(value))
    except ValueError:  # it is or holds a matcher, such as mock.ANY
        return value


def _compare(path: str, got: Any, wanted: Any) -> Iterator[str]:
    if isinstance(got, dict) and isinstance(wanted, dict):
        for name in {**wanted, **got}:
            place = f"{path}[{name!r}]"
            if name not in got:
                yield f"{place} is missing"
            elif name not in wanted:
                yield f"{place} is {_show(got[name])}, and was not expected"
            else:
                yield from _compare(place, got[name], wanted[name])
    elif got != wanted:
        yield f"{path} is {_show(got)}, not {_show(wanted)}"


def _show(value: object) -> str:
    text = str(value) if isinstance(value, timedelta) else repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def report(queue: str, times: int, wanted: Mapping[str, Any], sent: Sequence[Sent[Any]]) -> str:
    """Why an expectation failed: the queue's messages, the nearest first, and how each differs."""
    compared = sorted(((m, list(differences(m, wanted))) for m in sent), key=lambda p: len(p[1]))
    found = sum(not unlike for _, unlike in compared)
    conditions = ", ".join(f"{name}={_show(value)}" for name, value in wanted.items())
    lines = [
        f"Expected {count(times, 'message')} on {queue!r}"
        f"{conditions and f' with {conditions}'}, found {found}."
    ]
    for message, unlike in compared[:_MOST_SHOWN]:
        lines.append(f"  message {message.id}: {_show(message.body)}")
        lines += [f"    {line}" for line in unlike[:_MOST_SHOWN]]
    if len(sent) > _MOST_SHOWN:
        lines.append(f"  and {len(sent) - _MOST_SHOWN} more")
    if not sent:
        lines.append("  Nothing was sent to it. A send counts once its transaction has committed.")
    return "\n".join(lines)
