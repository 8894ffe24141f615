import base64
import json

from google.protobuf import json_format
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from truespan.export.otlp_json import request_line

from ..support.traces import Traces


def with_base64_ids(fields):
    """OTLP JSON differs from protobuf's own mapping in its ids alone."""
    ids = {
        key: base64.b64encode(bytes.fromhex(value)).decode()
        for key, value in fields.items()
        if key.endswith("Id")
    }
    return {**fields, **ids}


def test_a_line_says_what_the_official_encoder_says():
    traces = Traces()
    values = {
        "text": "é",
        "int": -7,
        "float": 1.5,
        "infinite": float("inf"),
        "bool": True,
        "list": ["a", "b"],
    }
    with traces.tracer.start_as_current_span("parent", kind=trace.SpanKind.SERVER) as parent:
        links = [trace.Link(parent.get_span_context(), {"why": "cause"})]
        with traces.tracer.start_as_current_span("child", attributes=values, links=links) as child:
            child.record_exception(ValueError("no"))
            child.set_status(trace.StatusCode.ERROR, "no")

    written = json.loads(request_line(traces.spans), object_hook=with_base64_ids)
    ours, official = json_format.ParseDict(written, ExportTraceServiceRequest()), encode_spans(traces.spans)
    for request in (ours, official):  # encoders differ in which flags they carry
        for span in request.resource_spans[0].scope_spans[0].spans:
            for each in (span, *span.links):
                each.flags = 0
    assert ours == official


def test_schema_urls_are_kept():
    provider = TracerProvider(resource=Resource({}, "urn:resource"), shutdown_on_exit=False)
    with provider.get_tracer("library", schema_url="urn:scope").start_span("work") as span:
        pass

    (resource,) = json.loads(request_line([span]))["resourceSpans"]
    assert (resource["schemaUrl"], resource["scopeSpans"][0]["schemaUrl"]) == ("urn:resource", "urn:scope")
