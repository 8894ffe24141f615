"""Every form that people have their traces in gives the same spans."""

import base64
import gzip
import json
from dataclasses import replace
from datetime import datetime, timezone

import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode, set_span_in_context

from truespan.analysis.audit import audit
from truespan.console.tree import for_drawing
from truespan.conventions.evidence import repair_for
from truespan.conventions.span_record import record_of
from truespan.export.journal.records import HEADER, line_of
from truespan.export.otlp_json import request_line
from truespan.files.reader import read_spans
from truespan.files.records import InputError
from truespan.files.standard_otlp import decoded

from ..support.otlp import ERROR_MESSAGE, RESULT, START, TOOL, lines, request, span


def real_spans():
    exporter = InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("peer")
    run = tracer.start_span("Zürich 東京", start_time=START)
    attributes = {"rows": 3, "cached": False, "score": 0.5, "text": "é\u2028\n"}
    tool = tracer.start_span(
        "lookup", set_span_in_context(run), attributes=attributes, start_time=START + 1000
    )
    tool.add_event("exception", {"exception.type": "KeyError"})
    tool.set_status(StatusCode.ERROR, "not found")
    tool.end(START + 5000)
    run.set_status(StatusCode.OK)
    run.end(START + 9000)
    return exporter.get_finished_spans()


SPANS = real_spans()
OURS = json.loads(request_line(SPANS))
TEXT = json.dumps(OURS, ensure_ascii=False)
HALVES = [json.loads(request_line([each])) for each in SPANS]
PROTOBUF = MessageToDict(encode_spans(SPANS))


def rewritten(value, change):
    if isinstance(value, dict):
        return dict(change(key, rewritten(each, change)) for key, each in value.items())
    return [rewritten(each, change) for each in value] if isinstance(value, list) else value


def with_ids(write):
    return rewritten(OURS, lambda key, value: (key, write(value) if key.endswith("Id") else value))


def jaeger_download():
    def tags(attributes):
        return [{"key": key, "type": "string", "value": value} for key, value in attributes.items()]

    def convert(each):
        status = {"otel.status_code": each.status, "otel.status_description": each.status_message}
        link = {"refType": "FOLLOWS_FROM", "traceID": "7", "spanID": "7"}
        parent = {"refType": "CHILD_OF", "traceID": each.trace_id, "spanID": each.parent_id}
        return {
            "traceID": each.trace_id.lstrip("0"),
            "spanID": each.span_id,
            "operationName": each.name,
            "references": [link, parent] if each.parent_id else None,
            "startTime": each.start_ns // 1000,
            "duration": (each.end_ns - each.start_ns) // 1000,
            "tags": tags({**each.attributes, **status, "otel.scope.name": each.scope}),
            "logs": [{"fields": tags({"event": name, **fields})} for name, fields in each.events],
        }

    spans = [convert(record_of(each)) for each in SPANS]
    return {"data": [{"traceID": spans[0]["traceID"], "spans": spans, "processes": {}}], "errors": None}


def flat(each, time=int):
    return {
        "trace_id": each.trace_id,
        "span_id": each.span_id,
        "parent_span_id": each.parent_id or None,
        "name": each.name,
        "start_time": time(each.start_ns),
        "end_time": time(each.end_ns),
        "attributes": each.attributes,
        "scope": {"name": each.scope},
        "status": {"code": each.status, "description": each.status_message},
        "span_events": [{"event_name": name, "attributes": dict(fields)} for name, fields in each.events],
    }


def date(time_ns):
    return f"{datetime.fromtimestamp(time_ns // 10**9, timezone.utc):%Y-%m-%dT%H:%M:%S}.{time_ns % 10**9:09}Z"


FLAT = [flat(record_of(each)) for each in SPANS]
OLD_KEYS = {
    "resourceSpans": "batches",
    "scopeSpans": "instrumentationLibrarySpans",
    "scope": "instrumentationLibrary",
}
FORMS = {
    "lines": lines(*HALVES),
    "lines with an empty request": lines(HALVES[0], {}, HALVES[1]),
    "one document": json.dumps(OURS, indent=2),
    "documents one after another": "".join(json.dumps(each, indent=2) for each in HALVES),
    "an array": json.dumps(HALVES, indent="\t"),
    "an array on one line": json.dumps(HALVES),
    "gzip": gzip.compress(TEXT.encode()),
    "CRLF and a BOM": "\ufeff" + json.dumps(OURS, indent=2).replace("\n", "\r\n"),
    "UTF-16": TEXT.encode("utf-16"),
    "server-sent events": "".join(f"data: {json.dumps(each)}\n\n" for each in HALVES),
    "upper-case ids": lines(with_ids(str.upper)),
    "URL-safe base64 ids": lines(with_ids(lambda id: base64.urlsafe_b64encode(bytes.fromhex(id)).decode())),
    "protobuf's JSON, with base64 ids and enum names": lines(PROTOBUF),
    "protobuf's field names": lines(MessageToDict(encode_spans(SPANS), preserving_proto_field_name=True)),
    "numbers for 64 bits": lines(
        rewritten(OURS, lambda k, v: (k, int(v) if k.endswith(("Nano", "intValue")) else v))
    ),
    "lists of one as their element": lines(
        rewritten(OURS, lambda k, v: (k, v[0] if type(v) is list and len(v) == 1 else v))
    ),
    "Tempo's first API": lines(rewritten(PROTOBUF, lambda key, value: (OLD_KEYS.get(key, key), value))),
    "Tempo's second API": lines({"trace": PROTOBUF, "metrics": {}}),
    "Jaeger's API": lines(*({"result": each} for each in HALVES)),
    "Jaeger's download": json.dumps(jaeger_download(), indent=4),
    "a flat list": json.dumps(FLAT, indent=2),
    "a flat list in an object": lines({"spans": FLAT}),
    "flat lines with dates": lines(*(flat(record_of(each), date) for each in SPANS)),
    "flat lines with microseconds": lines(*(flat(record_of(each), lambda ns: ns // 1000) for each in SPANS)),
    "flat lines with the status beside the name": lines(
        *(
            {
                **each,
                "status": None,
                "status_code": each["status"]["code"],
                "status_message": each["status"]["description"],
            }
            for each in FLAT
        )
    ),
    "the SDK's console exporter": "\n".join(each.to_json() for each in SPANS),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path, problems = tmp_path / "traces.json", []
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_spans(str(path), problems.append)), problems

    return read


def plain(record):
    """Without what Jaeger adds to the attributes."""
    attributes = {key: value for key, value in record.attributes.items() if not key.startswith("otel.")}
    events = [(name, {k: v for k, v in fields.items() if k != "event"}) for name, fields in record.events]
    return replace(record, attributes=attributes, events=events)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_spans(read, form):
    spans, problems = read(FORMS[form])
    scope = "" if "console" in form else "peer"

    assert list(map(plain, spans)) == [replace(plain(record_of(each)), scope=scope) for each in SPANS]
    assert not problems


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (TEXT[:200] + "\n", "line 2: not JSON (cut off?)"),
        ("INFO exporter started\n", "line 2: not a JSON object"),
        (lines({"resourceLogs": []}), "line 2: looks like OTLP logs"),
        (
            lines(request({"name": "nameless"})),
            "line 2: the span 'nameless' cannot be read (it has no traceId)",
        ),
        (lines(request(span("odd", 1, code=9))), "its status code '9' is not unset, ok or error"),
        (lines({"resourceSpans": [7]}), "line 2: a part of the record cannot be read"),
    ],
)
def test_damage_is_reported_by_its_line_and_the_rest_is_read(read, damage, message):
    spans, (problem,) = read(lines(HALVES[0]) + damage + lines(HALVES[1]))
    assert len(spans) == 2 and message in problem


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (lines(request()), "holds no spans"),
        (lines({"resourceMetrics": []}), "OTLP metrics"),
        (lines({"event": "on_chain_start", "data": {}}), "truespan translate"),
        (lines([{"traceId": "1", "id": "1"}]), "Zipkin"),
        (lines({"data": None, "errors": [{"code": 404}]}), "an error reply"),
        (lines({"traces": [{"traceID": "1"}]}), "search results"),
        (lines({"data": [{"id": "1", "htmlPath": "/t/1", "observations": ["2"]}]}), "fetch each trace"),
        (lines({"run_type": "chain", "trace_id": "1", "start_time": "2026"}), "LangSmith .record the run"),
        (lines({"TraceId": "1"}), "file exporter writes OTLP JSON"),
        (HEADER + line_of(["O", 1]), "journal .give its directory to truespan recover"),
        (encode_spans(SPANS).SerializeToString(), "protobuf"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_of_the_wrong_kind_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_line_as_the_specification_spells_it_is_decoded_by_type_to_the_same_spans(read):
    values = [{"stringValue": ""}, {"intValue": "0"}, {"boolValue": False}, {"doubleValue": 0.5}, {}]
    values += [{"arrayValue": {"values": values.copy()}}, {"arrayValue": {}}]
    attributes = [{"key": str(index), "value": value} for index, value in enumerate(values)]
    record = request(span("all", 1, 2, flags=0x301, raised="KeyError", code=2) | {"attributes": attributes})

    assert decoded(lines(record)).spans() == read(json.dumps([record]))[0]
    assert decoded(lines(OURS)).spans() == read(json.dumps([OURS]))[0]


def test_a_span_from_jaeger_with_no_start_does_not_end_in_1970(read):
    (only,), _ = read(lines({"traceID": "1", "spanID": "1", "operationName": "lead", "duration": 5}))

    assert (only.start_ns, only.end_ns) == (0, 0)


def observation(id, type, name, parent=None, **fields):
    times = {"startTime": "2026-03-01T10:00:00.250Z", "endTime": "2026-03-01T10:00:01Z"}
    return {
        "id": id,
        "traceId": "t-1",
        "type": type,
        "name": name,
        "parentObservationId": parent,
        **times,
        **fields,
    }


OBSERVATIONS = [
    observation("o-1", "AGENT", "lead", level="WARNING", statusMessage="slow"),
    observation("o-2", "TOOL", "lookup", "o-1", level="ERROR", statusMessage="not found"),
    observation("o-3", "TOOL", "book", "o-1", output=ERROR_MESSAGE, metadata='{"attributes": {"rows": "3"}}'),
    observation("o-4", "GENERATION", "reply", "o-1", model="small", usageDetails={"input": 7}, endTime=None),
]
LANGFUSE_TRACE = {"id": "t-1", "userId": "ann", "sessionId": "chat-1", "observations": OBSERVATIONS}
LANGFUSE = {"trace": LANGFUSE_TRACE, "observations": OBSERVATIONS}


@pytest.mark.parametrize("export", [LANGFUSE, LANGFUSE_TRACE, {"data": OBSERVATIONS}, OBSERVATIONS])
def test_each_of_langfuse_s_observations_is_one_span_with_its_level_as_status(read, export):
    spans, problems = read(json.dumps(export, indent=2))

    assert [(each.name, each.parent_id, each.status, each.status_message) for each in spans] == [
        ("lead", "", "UNSET", ""),
        ("lookup", "o-1", "ERROR", "not found"),
        ("book", "o-1", "UNSET", ""),
        ("reply", "o-1", "UNSET", ""),
    ]
    assert (spans[0].end_ns - spans[0].start_ns, spans[3].end_ns, problems) == (750 * 10**6, 0, [])


def test_langfuse_s_download_keeps_its_user_usage_attributes_and_evidence(read):
    (lead, _, book, reply), _ = read(lines(LANGFUSE))

    assert (lead.attributes["user.id"], lead.attributes["gen_ai.conversation.id"]) == ("ann", "chat-1")
    assert (reply.attributes["gen_ai.request.model"], reply.attributes["gen_ai.usage.input_tokens"]) == (
        "small",
        7,
    )
    assert (book.attributes["rows"], repair_for(book).verdict.reason) == ("3", "not found")


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


ODD = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["key", "values"]), inner),
    max_leaves=3,
)
SHAPES = [
    OURS,
    request(span("lookup", 1, 2, {**TOOL, RESULT: ERROR_MESSAGE, "error.type": "x"}, raised="KeyError")),
    request(span("task", 1, 2, {"truespan.kind": "delegation", "truespan.outcome": "unknown"}, code=2)),
    jaeger_download(),
    LANGFUSE,
    FLAT[0],
    json.loads(SPANS[0].to_json()),
]


@settings(max_examples=400)
@given(st.sampled_from(SHAPES), st.data())
def test_no_value_in_any_field_crashes_the_reader_or_its_users(tmp_path_factory, shape, data):
    record = json.loads(json.dumps(shape))
    all_places = list(places(record))
    holder, key = all_places[data.draw(st.integers(0, len(all_places) - 1))]
    holder[key] = data.draw(ODD)
    path = tmp_path_factory.getbasetemp() / "odd.json"
    path.write_text(lines(record, HALVES[1]))

    spans = list(read_spans(str(path), lambda _: None))

    # An array takes the general way, and a line that fits the specification takes the typed one.
    path.write_text(json.dumps([record, HALVES[1]]))
    assert repr(list(read_spans(str(path), lambda _: None))) == repr(spans)
    assert for_drawing(spans[-1]).name == SPANS[1].name
    assert audit(spans).to_text().startswith(f"{len(spans)} span")
    assert all(map(for_drawing, spans))
