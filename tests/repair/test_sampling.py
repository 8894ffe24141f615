"""A sampler decides what is exported and propagated, and not which steps are seen."""

import contextlib

import pytest
from opentelemetry import context, propagate, trace
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, Decision, StaticSampler

import truespan

from .test_observed import Library

UNSAMPLED = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-00", "tracestate": "vendor=1"}


class Listening(SpanProcessor):
    """Unlike the SDK's processors, it does not ask whether a span is sampled."""

    def __init__(self):
        self.heard = []

    def on_start(self, span, parent_context=None):
        self.heard.append(span.name)

    on_end = on_start


def library(**options):
    lib = Library(**options)
    lib.listening = Listening()
    lib.provider.add_span_processor(lib.listening)
    truespan.instrument(lib.provider)
    return lib


@pytest.fixture(params=["a sampler", "an unsampled request"])
def lib(request):
    if request.param == "a sampler":
        yield library(sampler=ALWAYS_OFF)
    else:
        token = context.attach(propagate.extract(UNSAMPLED))
        yield library()
        context.detach(token)


def test_a_dropped_run_has_rows_and_the_notice_and_no_processor_hears_of_it(lib):
    with truespan.watch() as turn, lib.agent("lead"), contextlib.suppress(OSError), lib.tool("ask"):
        with lib.tracer.start_as_current_span("http"), lib.tracer.start_as_current_span("late") as span:
            span.set_attributes({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "researcher"})
            left_open = lib.tracer.start_span("chat small", attributes={"gen_ai.operation.name": "chat"})
            raise OSError("provider is down")
    left_open.end()

    assert [(row.name, row.outcome) for row in turn.steps] == [
        *[("lead", "success"), ("ask", "error"), ("researcher", "error"), ("small", "error")]
    ]
    assert "researcher could not finish" in turn.annotate("Fine.")
    assert lib.listening.heard == lib.spans == []


def test_a_dropped_step_propagates_as_not_sampled():
    lib, headers = library(), {}
    attributes = {"gen_ai.operation.name": "invoke_agent"}
    with lib.tracer.start_as_current_span(
        "lead", propagate.extract(UNSAMPLED), attributes=attributes
    ) as span:
        propagate.inject(headers)
        assert span.is_recording()

    assert headers["traceparent"].endswith("-00") and headers["tracestate"] == "vendor=1"


@pytest.mark.parametrize(
    ("scope", "is_recorded"),
    [
        ("strands.telemetry.tracer", True),
        ("openinference.instrumentation.langchain", True),
        ("opentelemetry.instrumentation.openai.v1", True),
        ("opentelemetry.instrumentation.requests", False),
        ("agent_framework_of_ours", False),
    ],
)
def test_outside_turns_and_steps_only_agent_libraries_are_recorded(lib, scope, is_recorded):
    with lib.provider.get_tracer(scope).start_as_current_span("work"):
        assert trace.get_current_span().is_recording() == is_recorded


def test_spans_that_the_application_records_without_sampling_still_reach_its_processors():
    lib = library(sampler=StaticSampler(Decision.RECORD_ONLY))
    with lib.tool("search"):
        pass

    assert lib.listening.heard == ["execute_tool search"] * 2
