"""The exporter's rules, on the real SDK. `tests/peers` has the same on each peer's real spans."""

import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import ToolMessage, message_to_dict
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

import truespan
from truespan import OutcomeSpanExporter

from ..support.otlp import AGENT, RESULT, TOOL
from ..support.traces import assert_truthful, outcome

OK, UNSET, ERROR = StatusCode.OK, StatusCode.UNSET, StatusCode.ERROR
FAILED = ToolMessage("Error: customer not found", tool_call_id="1", name="lookup", status="error")
SIBLING = ToolMessage("down", tool_call_id="2", name="other", status="error")
FINE = ToolMessage("3 rows", tool_call_id="1", name="lookup")
MCP = {"content": [{"type": "text", "text": "customer not found"}], "isError": True}


def command(*messages):
    return json.dumps({"goto": [], "update": {"messages": [each.model_dump() for each in messages]}})


DIALECTS = {
    "OpenInference": ({"openinference.span.kind": "TOOL"}, "output.value"),
    "OpenInference, named as an agent": (
        {"openinference.span.kind": "AGENT", "tool.name": "lookup"},
        "output.value",
    ),
    "Traceloop": ({"traceloop.span.kind": "tool"}, "traceloop.entity.output"),
    "GenAI": (TOOL, RESULT),
    "Pydantic AI": (TOOL, "tool_response"),
    "Langfuse": ({"langfuse.observation.type": "tool"}, "langfuse.observation.output"),
    "Google ADK": (TOOL, "gcp.vertex.agent.tool_response"),
}
EVIDENCE = {
    "message": FAILED.model_dump_json(),
    "message with its type outside": json.dumps(message_to_dict(FAILED)),
    "constructor in a wrapper": json.dumps({"output": dumpd(FAILED), "kwargs": {}}),
    "str": str(FAILED),
    "repr": repr(FAILED),
    "command": command(FAILED),
    "MCP": json.dumps(MCP),
    "MCP as str": "meta=None content=[TextContent(type='text', text='customer not found')] isError=True",
    "MCP in a message": ToolMessage(json.dumps(MCP), tool_call_id="1").model_dump_json(),
}
NO_EVIDENCE = {
    "free text": "Error rates fell by 3%",
    "prose about a status": "The job ended with status='error' and isError: true",
    "data with a status": json.dumps({"status": "error", "job": 7}),
    "data with an error key": json.dumps({"error": "none", "rows": [{"isError": True}]}),
    "MCP success": json.dumps({**MCP, "isError": False}),
    "a message that quotes a failed one": ToolMessage(str(FAILED), tool_call_id="1").model_dump_json(),
    "str of a message that quotes a failed one": str(ToolMessage(str(FAILED), tool_call_id="1")),
    "a sibling's failure": command(FINE, SIBLING),
    "a history": json.dumps({"messages": [FAILED.model_dump()]}),
    "cut off": FAILED.model_dump_json()[:-5],
    "nested too deep to parse": '{"error":' + "[" * 100_000,
}


def exported(attributes, status=UNSET, message=None, raised=None, **options):
    """A span as the SDK ended it, and as it was exported."""
    raw, repaired = InMemorySpanExporter(), InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False, **options)
    provider.add_span_processor(SimpleSpanProcessor(raw))
    provider.add_span_processor(SimpleSpanProcessor(OutcomeSpanExporter(repaired)))
    span = provider.get_tracer("peer").start_span("lookup", attributes=attributes)
    if raised:
        span.add_event("exception", {"exception.type": raised, "exception.message": "what it raised"})
    span.set_status(status, message)
    span.end()
    return raw.get_finished_spans()[0], repaired.get_finished_spans()[0]


@pytest.mark.parametrize("output", EVIDENCE.values(), ids=list(EVIDENCE))
@pytest.mark.parametrize(("marks", "key"), DIALECTS.values(), ids=list(DIALECTS))
def test_structured_evidence_makes_a_healthy_tool_an_error(marks, key, output):
    before, after = exported({**marks, key: output}, OK)

    assert_truthful(after)
    assert (outcome(after), after.status.description) == ("error", "customer not found")
    assert after.attributes["truespan.repaired"] == "failure"
    assert after.attributes["truespan.original.status"] == "OK"
    assert before.status.status_code is OK and not before.events, "the original is not changed"


@pytest.mark.parametrize("output", NO_EVIDENCE.values(), ids=list(NO_EVIDENCE))
def test_what_only_looks_like_a_failure_passes_uncopied(output):
    before, after = exported({**TOOL, RESULT: output})
    assert after is before


@pytest.mark.parametrize(
    ("attributes", "status", "raised"),
    [
        ({"http.route": "/", "error.type": "404"}, UNSET, None),
        ({"output.value": FAILED.model_dump_json()}, OK, None),
        ({**AGENT, "gen_ai.output.messages": FAILED.model_dump_json()}, UNSET, None),
        (TOOL, OK, "ValueError"),
        (TOOL, ERROR, "ValueError"),
        (TOOL, ERROR, "asyncio.exceptions.CancelledError"),
        (TOOL, ERROR, None),
        ({**TOOL, "error.type": "ValueError"}, ERROR, "GraphInterrupt"),
        ({**TOOL, "truespan.outcome": "success", RESULT: FAILED.model_dump_json()}, UNSET, None),
        ({"gen_ai.operation.name": ("execute_tool",), "error.type": 7}, UNSET, None),
    ],
)
def test_other_spans_pass_uncopied(attributes, status, raised):
    before, after = exported(attributes, status, raised=raised)
    assert after is before


@pytest.mark.parametrize(("raised", "reason"), [(None, "TimeoutError"), ("TimeoutError", "what it raised")])
def test_an_error_type_is_evidence_and_the_exception_is_recorded_once(raised, reason):
    _, after = exported({**TOOL, "error.type": "TimeoutError"}, raised=raised)

    assert_truthful(after)
    assert (after.status.description, after.attributes["error.type"]) == (reason, "TimeoutError")


@pytest.mark.parametrize(
    ("attributes", "message", "raised", "expected"),
    [
        (TOOL, "(Interrupt(value='Send it?'),)", "langgraph.errors.GraphInterrupt", "interrupted"),
        ({**TOOL, "error.type": "GraphInterrupt"}, None, None, "interrupted"),
        ({}, "GraphInterrupt: (Interrupt(value='Send it?'),)", None, "interrupted"),
        (AGENT, "GeneratorExit()", None, "interrupted"),
        ({**AGENT, "error.type": "_OTHER"}, "abandoned stream", None, "interrupted"),
        (TOOL, None, "pydantic_ai.exceptions.ApprovalRequired", "interrupted"),
        (AGENT, "Command(graph='__parent__')", "langgraph.errors.ParentCommand", "success"),
    ],
)
def test_control_flow_shown_as_an_error_is_cleared(attributes, message, raised, expected):
    _, after = exported(attributes, ERROR, message, raised)

    assert_truthful(after)
    assert outcome(after) == expected and after.attributes["truespan.original.status"] == "ERROR"


def test_a_copy_keeps_all_else_and_needs_no_second_repair():
    attributes = {"dropped": 1, "kept": 2, **TOOL, RESULT: EVIDENCE["MCP"]}
    before, after = exported(attributes, span_limits=SpanLimits(max_span_attributes=3))

    assert after.attributes.items() >= before.attributes.items() and after.dropped_attributes == 1
    for field in ("name", "context", "kind", "start_time", "end_time", "resource", "instrumentation_scope"):
        assert getattr(after, field) == getattr(before, field)
    again = InMemorySpanExporter()
    OutcomeSpanExporter(again).export([after])
    assert again.get_finished_spans()[0] is after


def test_the_users_hooks_apply_to_a_repair():
    truespan.instrument(
        TracerProvider(shutdown_on_exit=False),
        redact=lambda text: text.replace("Acme", "***"),
        classify=lambda name, result: None if result["ok"] else ("error", result["why"]),
    )
    _, after = exported({**TOOL, RESULT: json.dumps({"ok": False, "why": "Acme is unknown"})})

    assert after.status.description == after.events[0].attributes["exception.message"] == "*** is unknown"


def test_the_wrapped_exporters_result_and_shutdown_go_through():
    exporter = OutcomeSpanExporter(InMemorySpanExporter())
    assert exporter.export([]) is SpanExportResult.SUCCESS and exporter.force_flush()
    exporter.shutdown()
    assert exporter.export([]) is SpanExportResult.FAILURE


@pytest.mark.parametrize("wrong", [InMemorySpanExporter, SimpleSpanProcessor(InMemorySpanExporter()), None])
def test_what_is_no_exporter_is_refused(wrong):
    with pytest.raises(TypeError, match="must be a span exporter"):
        OutcomeSpanExporter(wrong)
