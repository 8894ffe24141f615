"""The processor on other instrumentations' spans, made by hand."""

import pytest
from opentelemetry import trace
from opentelemetry.trace import StatusCode

from ..support.traces import assert_truthful, outcome
from .test_processor import Pipeline, fail

TRACELOOP = "opentelemetry.instrumentation.langchain"


def start(pipeline, scope, name, attributes=None, parent=trace.INVALID_SPAN):
    tracer = pipeline.provider.get_tracer(scope)
    return tracer.start_span(name, trace.set_span_in_context(parent), attributes=attributes)


@pytest.mark.parametrize(
    ("scope", "agent", "tool"),
    [
        ("peer", {"openinference.span.kind": "AGENT"}, {"openinference.span.kind": "TOOL"}),
        ("openinference.instrumentation.langchain", None, None),
        ("peer", {"traceloop.span.kind": "workflow"}, {"traceloop.span.kind": "tool"}),
        ("peer", {"gen_ai.operation.name": "invoke_workflow"}, {"gen_ai.operation.name": "execute_tool"}),
        ("peer", {"langfuse.observation.type": "agent"}, {"langfuse.observation.type": "tool"}),
    ],
)
def test_a_failed_run_closes_the_steps_of_each_dialect_and_no_other_span(scope, agent, tool):
    pipeline = Pipeline("wrapping")
    run = start(pipeline, scope, "run", agent)
    pipeline.start(
        "http", None, start(pipeline, scope, "tool", tool, start(pipeline, scope, "agent", agent, run))
    )
    fail(run)

    assert pipeline.names == ["tool", "agent", "run"]
    assert_truthful(pipeline.spans["tool"])
    assert pipeline.spans["tool"].status.description == "provider unavailable"


def test_a_peers_pause_that_shows_as_an_error_is_passed_down_as_a_pause():
    pipeline = Pipeline("wrapping")
    run = pipeline.start("run", {"traceloop.span.kind": "workflow", "error.type": "GraphInterrupt"})
    pipeline.start("tool", {"traceloop.span.kind": "tool"}, run)
    fail(run, "(Interrupt(value='Send it?'),)")

    assert_truthful(pipeline.spans["tool"])
    assert outcome(pipeline.spans["tool"]) == "interrupted"


def test_a_child_that_traceloop_ends_with_its_failing_parent_gets_the_failure():
    pipeline = Pipeline("wrapping")
    node = start(pipeline, TRACELOOP, "node", {"traceloop.span.kind": "task"})
    tool = start(pipeline, TRACELOOP, "tool", {"traceloop.span.kind": "tool"}, node)
    node.set_attribute("gen_ai.task.status", "failure")
    node.set_status(StatusCode.ERROR, "provider unavailable")
    tool.end()
    node.end()

    assert pipeline.names == ["tool", "node"]
    assert_truthful(pipeline.spans["tool"])
    assert pipeline.spans["tool"].attributes["truespan.forced_end"] == "parent_failed"


def test_work_under_a_span_that_the_application_marked_early_keeps_its_own_end():
    pipeline = Pipeline("wrapping")
    request = pipeline.start("request")
    request.set_status(StatusCode.ERROR, "falling back to the model")
    start(pipeline, TRACELOOP, "model", {"gen_ai.operation.name": "chat"}, request).end()

    assert pipeline.spans["model"].status.status_code is StatusCode.UNSET


@pytest.mark.parametrize(
    ("scope", "reasons", "expected"),
    [
        ("peer", ["error"], "error"),
        ("peer", '["content-filter"]', "error"),
        ("peer", ["tool-calls"], "success"),
        ("opentelemetry.instrumentation.genai.langchain", ["error"], "success"),
    ],
)
def test_a_finish_reason_is_read_in_each_librarys_form(scope, reasons, expected):
    pipeline = Pipeline("wrapping")
    attributes = {"gen_ai.response.finish_reasons": reasons, "gen_ai.usage.output_tokens": 0}
    start(pipeline, scope, "chat", {"gen_ai.operation.name": "chat", **attributes}).end()

    assert outcome(pipeline.spans["chat"]) == expected


@pytest.mark.parametrize("scope", ["ai", "ai.agents", "gen_ai"])
def test_an_application_whose_scope_is_named_like_the_ai_sdks_keeps_its_outcomes(scope):
    pipeline = Pipeline("wrapping")
    start(pipeline, scope, "invoke_agent lead", {"gen_ai.operation.name": "invoke_agent"}).end()

    assert outcome(pipeline.spans["invoke_agent lead"]) == "success"
