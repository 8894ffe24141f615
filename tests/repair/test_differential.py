"""One tree of events, played as written steps and as another library's spans, tells one story."""

import asyncio

from hypothesis import example, given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.trace import StatusCode

import truespan
from truespan.core.outcomes import ForcedEnd, lost
from truespan.runtime import tracker

from ..support.traces import Traces, assert_truthful

IDS = st.integers(0, 7)
STARTS = st.tuples(
    st.just("start"), IDS, st.sampled_from(["agent", "agent", "tool", "model"]), IDS, st.booleans()
)
ENDS = st.tuples(st.just("end"), IDS, st.sampled_from(["success", "error", "cancelled", "interrupted"]))
EVENTS = st.lists(STARTS | STARTS | ENDS, min_size=4, max_size=30)

OPERATIONS = {
    "agent": ("invoke_agent", "gen_ai.agent.name"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
    "model": ("chat", "gen_ai.request.model"),
}
RAISED = {"cancelled": asyncio.CancelledError, "interrupted": GeneratorExit}
COMPARED = ("kind", "outcome", "forced_end", "failed_steps", "failed_delegations", "has_failed_delegation")


class Written:
    def __init__(self, traces):
        self.recorder = truespan.Recorder()

    def start(self, key, kind, name, parent, detached):
        kind = kind if kind != "agent" else "run" if parent is None else "delegation"
        self.recorder.record(truespan.Started(key, kind, name, parent_id=parent, detached=detached))

    def end(self, key, outcome):
        self.recorder.record(
            truespan.Finished(key, outcome, reason=f"{key} broke" if outcome == "error" else None)
        )


class Observed:
    def __init__(self, traces):
        self.tracer, self.spans = traces.tracer, {}

    def start(self, key, kind, name, parent, detached):
        operation, name_key = OPERATIONS[kind]
        attributes = {
            "gen_ai.operation.name": operation,
            name_key: name,
            **({"truespan.detached": True} if detached else {}),
        }
        context = trace.set_span_in_context(self.spans.get(parent, trace.INVALID_SPAN))
        self.spans[key] = self.tracer.start_span(f"{operation} {name}", context, attributes=attributes)

    def end(self, key, outcome):
        span = self.spans[key]
        try:
            with trace.use_span(span, end_on_exit=True):
                if outcome != "success":
                    raise RAISED.get(outcome, OSError)(*[f"{key} broke"] * (outcome == "error"))
        except BaseException:
            pass


def story(player, events):
    traces = Traces()
    truespan.instrument(traces.provider)
    player, kinds, ended = player(traces), {}, set()
    with truespan.watch() as turn:
        for what, key, *rest in [("start", 0, "agent", None, False), *events]:
            if what == "start" and key not in kinds:
                parent = None if not kinds else rest[1] if kinds.get(rest[1], "model") != "model" else 0
                kinds[key] = rest[0]
                # Two agents share each name, so that one can make the other's failure good.
                name = f"{rest[0]}{key % 3 if rest[0] == 'agent' and key else key + 10}"
                player.start(key, rest[0], name, parent, rest[2] and rest[0] == "agent")
            elif what == "end" and key in kinds and key not in ended:
                ended.add(key)
                player.end(key, rest[0])
        notice = turn.annotate("Fine.")
        tracker.live.close(lost(ForcedEnd.SHUTDOWN))
    for span in traces.steps:
        assert_truthful(span)
    places = {row.id: place for place, row in enumerate(turn.steps)}
    rows = [(r.kind, r.name, r.outcome, r.reason, r.target, places.get(r.parent_id)) for r in turn.steps]
    spans = [
        (
            span.name,
            *(span.attributes.get(f"truespan.{key}") for key in (*COMPARED, "has_unrecovered_delegation")),
        )
        for span in sorted(traces.steps, key=lambda span: span.start_time)
    ]
    reasons = [
        (span.status.description or "").removeprefix("OSError: ")
        for span in sorted(traces.steps, key=lambda span: span.start_time)
        if span.status.status_code is StatusCode.ERROR
    ]
    return {"notice": notice, "rows": rows, "spans": spans, "reasons": reasons}


@settings(max_examples=300)
@given(EVENTS)
@example([("start", 1, "agent", 0, False), ("end", 1, "error"), ("end", 0, "success")])
def test_written_and_observed_steps_get_the_same_outcomes_reasons_counts_and_notice(events):
    hold, tracker.HOLD_SECONDS = tracker.HOLD_SECONDS, 60  # so that a slow machine releases nothing early
    try:
        written = story(Written, events)
        assert story(Observed, events) == written
    finally:
        tracker.HOLD_SECONDS = hold
