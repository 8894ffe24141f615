"""Our encoder against the official one, and the settings of the exporters that send its bytes."""

import gzip
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from truespan.export import otlp_protobuf
from truespan.export.otlp_protobuf import encoded, request_of
from truespan.setup.exporters import otlp_exporter

from ..support.traces import Traces
from .delivered import burst, delivering

texts = st.text(max_size=8) | st.sampled_from(["é" * 64, "x" * 127, "x" * 20_000])
scalars = st.one_of(
    texts,
    st.sampled_from([0, 1, 0.0, -0.0, 1.0, False, True]),  # equal to a cache, and not on the wire
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.binary(max_size=4),
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner), max_leaves=4
)
attributes = st.dictionaries(st.sampled_from(["a", "gen_ai.é"]), values)
times = st.integers(0, 2**64 - 1)
contexts = st.builds(
    SpanContext,
    st.integers(1, 2**128 - 1),
    st.integers(1, 2**64 - 1),
    st.booleans(),
    st.sampled_from([TraceFlags(0), TraceFlags(1)]),
    st.sampled_from([TraceState(), TraceState([("vendor", "x"), ("other", "y")])]),
)
spans = st.builds(
    ReadableSpan,
    name=texts,
    context=contexts,
    parent=st.none() | contexts,
    resource=st.sampled_from([Resource({}), Resource({"service.name": "shop"}, "urn:resource")]),
    attributes=attributes,
    events=st.lists(st.builds(Event, texts, attributes, times), max_size=2),
    links=st.lists(st.builds(Link, contexts, attributes), max_size=2),
    kind=st.sampled_from(SpanKind),
    status=st.sampled_from([Status(), Status(StatusCode.OK)])
    | st.builds(Status, st.just(StatusCode.ERROR), texts),
    start_time=times,
    end_time=st.none() | times,
    instrumentation_scope=st.sampled_from(
        [None, InstrumentationScope("library", "1", "urn:scope", {"a": 1})]
    ),
)


def assert_same(spans):
    assert request_of(map(encoded, spans)).SerializeToString() == encode_spans(spans).SerializeToString()


@settings(max_examples=50)
@given(st.lists(spans, max_size=4))
def test_a_request_is_the_official_encoders(spans):
    assert_same(spans)


def test_what_the_sdk_dropped_is_counted_alike():
    traces, three = Traces(span_limits=SpanLimits(1, 1, 1, 1, 1, 1)), {"a": 1, "b": 2, "c": 3}
    with traces.tracer.start_as_current_span("work", attributes=three) as span:
        for _ in range(200):
            span.add_event("event", three)
            span.add_link(span.context, three)

    assert_same(traces.spans)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_each_exporter_sends_our_bytes(receiver, monkeypatch, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setattr(otlp_protobuf, "_HAS_IS_REMOTE", 0x1234)
    endpoint = receiver.serve_grpc() if protocol == "grpc" else receiver.endpoint
    with delivering(otlp_exporter(endpoint)) as (tracer, _):
        burst(tracer, 1)

    assert [span.flags for span in receiver.spans] == [0x1234]


@pytest.mark.parametrize(
    ("compression", "decompress"), [("gzip", gzip.decompress), ("deflate", zlib.decompress)]
)
def test_compression_applies_to_every_request(receiver, monkeypatch, compression, decompress):
    bodies = []
    receiver.respond = lambda body: bodies.append(decompress(body)) or 202
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    with delivering(otlp_exporter(receiver.endpoint)) as (tracer, pipeline):
        for name in ("first", "second"):
            tracer.start_span(name).end()
            assert pipeline.force_flush()

    assert [b"first" in bodies[0], b"second" in bodies[1]] == [True, True]
