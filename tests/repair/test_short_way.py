"""The processor's short way for plain spans only saves time: without it, every span comes out the same."""

import asyncio
import contextlib

from hypothesis import example, given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.trace import StatusCode

import truespan
from truespan.repair import processor

from ..support.traces import Traces

ROLES = {
    "plain": {},
    "agent": {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "lead"},
    "delegation": {"truespan.kind": "delegation", "gen_ai.agent.name": "researcher"},
    "tool": {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"},
}
PLACES = st.integers(0, 11)
STEP_ROLES = st.sampled_from(["agent", "delegation", "tool"])
STARTS = st.tuples(st.just("start"), PLACES, st.just("plain") | STEP_ROLES)
NAMINGS = st.tuples(st.just("name"), PLACES, STEP_ROLES)
ENDS = st.tuples(st.just("end"), PLACES, st.sampled_from(["ok", "error", "hidden error", "cancelled"]))
EVENTS = st.lists(st.one_of(STARTS, STARTS, NAMINGS, ENDS), min_size=4, max_size=25)
FAILS = ("end", 0, "error")
COMPARED = ("kind", "outcome", "forced_end", "failed_steps", "failed_delegations")


def play(events, wraps):
    traces = Traces(truespan.DelegationSpanProcessor) if wraps else Traces()
    if not wraps:
        traces.provider.add_span_processor(truespan.DelegationSpanProcessor())
    traces.tracer.start_span("first").end()  # a scope's first span always takes the long way
    spans, roles, ended = [traces.tracer.start_span("0")], ["plain"], set()
    for what, place, detail in events:
        place %= len(spans)
        span = spans[place]
        if what == "start":
            context = trace.set_span_in_context(span)
            spans.append(traces.tracer.start_span(str(len(spans)), context, attributes=ROLES[detail]))
            roles.append(detail)
        elif place in ended or not span.is_recording():
            continue
        elif what == "name" and roles[place] == "plain":
            span.set_attributes(ROLES[detail])
            roles[place] = detail
        elif what == "end":
            if detail == "error":
                span.set_status(StatusCode.ERROR, f"{place} broke")
            elif detail == "hidden error":
                span.set_attribute("error.type", "Timeout")
            with contextlib.suppress(asyncio.CancelledError), trace.use_span(span, end_on_exit=True):
                if detail == "cancelled":
                    raise asyncio.CancelledError
            ended.add(place)
    traces.provider.shutdown()
    return sorted(map(shown, traces.spans), key=str)


def shown(span):
    marks = (span.attributes.get(f"truespan.{key}") for key in COMPARED)
    return span.name, span.status.status_code, span.status.description, *marks


@settings(max_examples=200)
@given(EVENTS, st.booleans())
@example([("name", 0, "tool"), ("start", 0, "plain"), ("end", 0, "ok"), ("start", 1, "agent")], True)
@example([*[("start", n, "plain") for n in (0, 1)], ("name", 1, "tool"), ("name", 2, "agent"), FAILS], True)
def test_spans_come_out_the_same_with_and_without_the_short_way(events, wraps):
    scopes = processor._MAX_SCOPES
    short = play(events, wraps)
    processor._MAX_SCOPES = 0  # no scope is then known to be plain
    try:
        assert short == play(events, wraps)
    finally:
        processor._MAX_SCOPES = scopes
