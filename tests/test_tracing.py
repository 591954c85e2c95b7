"""OpenTelemetry spans, from a send to its handler."""

import asyncio

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from trunkline import InvalidArgument, Reject, Worker


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)  # a set one is for good
    return exporter.get_finished_spans


def drain(dsn, handler, batch=False):
    app = Worker(dsn)
    (app.batch_handler if batch else app.handler)("q")(handler)
    asyncio.run(app.run(until_empty=True))


def test_with_no_provider_nothing_is_added(client):
    client.send("q", 1)
    assert client.peek("q")[0].headers == {}


@pytest.mark.parametrize("kind", ["async", "sync"])
def test_a_handlers_span_is_the_child_of_the_send(spans, client, dsn, kind):
    inside = []

    def handle(message):
        span = trace.get_current_span().get_span_context()
        inside.append((span, baggage.get_baggage("tenant"), message.headers["mine"]))

    async def handle_async(message):
        handle(message)

    token = context.attach(baggage.set_baggage("tenant", "acme"))
    client.send("q", 1, headers={"mine": 7})
    context.detach(token)
    drain(dsn, handle if kind == "sync" else handle_async)

    send, process = spans()
    assert (send.name, send.kind) == ("send q", SpanKind.PRODUCER)
    assert (process.name, process.kind) == ("process q", SpanKind.CONSUMER)
    assert process.context.trace_id == send.context.trace_id
    assert process.parent.span_id == process.links[0].context.span_id == send.context.span_id
    assert inside == [(process.context, "acme", 7)]
    assert dict(process.attributes) == {
        "messaging.system": "trunkline",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "q",
        "messaging.message.id": "1",
        "messaging.trunkline.message.attempt": 1,
    }


def test_a_batch_links_to_each_send(spans, client, dsn):
    client.bind("q", "orders.#")
    client.send_batch("q", [1, 2], headers_each=[{"mine": 1}, None])
    client.publish("orders.paid", 3)
    client.publish_batch("orders.due", [4])
    drain(dsn, lambda batch: None, batch=True)
    *sends, process = spans()
    assert [span.name for span in sends] == ["send q", "publish orders.paid", "publish orders.due"]
    assert [link.context.span_id for link in process.links] == [s.context.span_id for s in sends]
    counts = [span.attributes.get("messaging.batch.message_count") for span in spans()]
    assert (counts, process.parent) == ([2, None, 1, 4], None)


def test_failures_are_recorded_and_odd_headers_do_no_harm(spans, client, dsn):
    def handle(message):
        raise Reject

    with pytest.raises(InvalidArgument):
        client.send("q", 1, headers=["not a mapping"])
    client.send("q", 1, headers={"traceparent": 5, "baggage": {}})
    drain(dsn, handle)
    refused, _, process = spans()
    assert [span.attributes["error.type"] for span in (refused, process)] == [
        "InvalidArgument",
        "Reject",
    ]
    assert (process.status.status_code, process.parent) == (StatusCode.ERROR, None)
