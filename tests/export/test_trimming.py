"""Spans that would cost their batch, through the real OTLP exporter."""

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits
from opentelemetry.trace import Link, StatusCode

from truespan.export.trimming import MAX_REQUEST_BYTES, requests_of
from truespan.setup.exporters import otlp_exporter

from ..support.receiver import attributes_of
from ..support.traces import Traces
from .delivered import burst, delivering

NO_LIMITS = SpanLimits(*[SpanLimits.UNSET] * 3, max_span_attributes=SpanLimits.UNSET)


def huge_exception(span):
    span.record_exception(ValueError("x" * 10**7))
    span.set_status(StatusCode.ERROR, "x" * 10**7)


def nested(span):
    value = "leaf"
    for _ in range(60):
        value = {"deeper": value}
    span._attributes._dict["nested"] = value  # not every SDK takes a map


SPOILERS = {
    "a huge exception": huge_exception,
    "a huge name": lambda span: span.update_name("é" * 10**6),
    "a long list": lambda span: span.set_attribute("list", ["word"] * 10**5),
    "many attributes": lambda span: span.set_attributes({f"key{n}": "v" * 100 for n in range(10**4)}),
    "many events": lambda span: [span.add_event("e" * 500) for _ in range(3000)],
    "a surrogate in the status": lambda span: span.set_status(StatusCode.ERROR, "\udcff"),
    "a surrogate in the name": lambda span: span.update_name("\udcff"),
    "a surrogate in an event": lambda span: span.add_event("\udcff"),
    "a surrogate in a link": lambda span: span.add_link(span.context, {"\udcff": "\udcff"}),
    "a name that is no text": lambda span: span.update_name(None),
    "a vast integer": lambda span: span.set_attribute("n", 10**5000),
    "a time that is no integer": lambda span: span.add_event("e", timestamp=1.5),
    "deep nesting": nested,
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_a_bad_span_is_trimmed_and_its_batch_arrives(receiver, tmp_path, monkeypatch, spoil):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    receiver.respond = lambda body: 413 if len(body) > 10**6 else 200
    exporter = otlp_exporter(receiver.endpoint)
    with delivering(exporter, journal=tmp_path, span_limits=NO_LIMITS) as (tracer, pipeline):
        burst(tracer, 10)
        with tracer.start_as_current_span("bad") as span:
            span.set_status(StatusCode.ERROR)
            spoil(span)
            span.set_attribute("error.type", "Kept")
            span.add_event("exception")
        assert pipeline.force_flush() is True

    (request,) = receiver.requests
    *healthy, bad = request.resource_spans[0].scope_spans[0].spans
    assert len(healthy) == 10 and not any(span.attributes for span in healthy)
    assert bad.status.code == 2 and "exception" in [event.name for event in bad.events]
    assert attributes_of(bad)["truespan.trimmed"] and attributes_of(bad)["error.type"] == "Kept"


def test_requests_are_split_by_size_and_spans_that_fit_are_untouched():
    traces = Traces()
    for number in range(200):
        attributes = {"text": "語" * (number * 100), "numbers": list(range(-number, 0))}
        span = traces.tracer.start_span("work", attributes=attributes)
        traces.tracer.start_span("linked", links=[Link(span.context, attributes)]).end()
        span.end()

    requests = [[each.span for each in request] for request in requests_of(traces.spans)]
    assert [id(span) for request in requests for span in request] == list(map(id, traces.spans))
    sizes = [encode_spans(request).ByteSize() for request in requests]
    assert MAX_REQUEST_BYTES / 2 < min(sizes[:-1]) <= max(sizes) <= 1_000_000
