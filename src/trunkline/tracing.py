"""OpenTelemetry spans, named by its conventions for messaging. Headers carry the context."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from trunkline.models import Message, SendOptions

_UNTRACED = nullcontext()


def enabled() -> bool:
    """Whether the program has set a tracer provider, which takes importing OpenTelemetry."""
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
    )


def sending(
    operation: str, destination: str, options: SendOptions, count: int | None = None
) -> AbstractContextManager[None]:
    """A span around a send, which adds its context to the headers in `options`."""
    return _sending(operation, destination, options, count) if enabled() else _UNTRACED


@contextmanager
def _sending(
    operation: str, destination: str, options: SendOptions, count: int | None
) -> Iterator[None]:
    from opentelemetry import propagate, trace

    details = {} if count is None else {"messaging.batch.message_count": count}
    with _span(operation, "send", destination, details, kind=trace.SpanKind.PRODUCER):
        given = options.get("headers")
        context: dict[str, str] = {}
        propagate.inject(context)
        if context and isinstance(given, Mapping | None):  # anything else is refused later
            options["headers"] = context | dict((given or {}).items())
        yield


def processing(work: Message[Any] | list[Message[Any]]) -> Iterator[None]:
    """Middleware: a span that links to each message's send, and is the child of a single one."""
    from opentelemetry import propagate, trace

    messages = work if isinstance(work, list) else [work]
    contexts = [
        propagate.extract({name: v for name, v in message.headers.items() if isinstance(v, str)})
        for message in messages
    ]
    spans = [trace.get_current_span(each).get_span_context() for each in contexts]
    sends = {(span.trace_id, span.span_id): span for span in spans if span.is_valid}
    details: dict[str, Any]
    if isinstance(work, list):
        parent, details = propagate.extract({}), {"messaging.batch.message_count": len(work)}
    else:
        parent, details = contexts[0], {"messaging.message.id": str(work.id)}
        details["messaging.trunkline.message.attempt"] = work.attempt
    links = [trace.Link(send) for send in sends.values()]
    how = {"kind": trace.SpanKind.CONSUMER, "links": links}
    with _within(parent), _span("process", "process", messages[0].queue, details, **how):
        yield


@contextmanager
def _within(parent: Any) -> Iterator[None]:
    """Makes the whole context current, so that the sender's baggage reaches the handler."""
    from opentelemetry import context

    token = context.attach(parent)
    try:
        yield
    finally:
        context.detach(token)


@contextmanager
def _span(
    operation: str, operation_type: str, destination: str, details: dict[str, Any], **how: Any
) -> Iterator[None]:
    from opentelemetry import trace

    attributes = {
        "messaging.system": "trunkline",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation_type,
        "messaging.destination.name": destination,
        **details,
    }
    name = f"{operation} {destination}"
    with _tracer(trace.get_tracer_provider()).start_as_current_span(
        name, attributes=attributes, **how
    ) as span:
        try:
            yield
        except BaseException as error:  # a cancelled handler has failed too
            span.set_status(trace.StatusCode.ERROR)
            span.set_attribute("error.type", type(error).__qualname__)
            raise


@cache
def _tracer(provider: Any) -> Any:
    return provider.get_tracer("trunkline")
