"""Whatever the order of events, each span ends once, and none is a success without evidence."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import StatusCode

import truespan
from truespan.runtime.tracker import live

from ..support.traces import Traces, assert_truthful, outcome

IDS = st.integers(0, 7)
KINDS = st.sampled_from(["run", "delegation", "tool", "model"])
WORDS = st.sampled_from(["success", "error", "cancelled", "interrupted", "unknown", "done"])
STARTS = st.tuples(st.just("start"), IDS, KINDS, st.none() | IDS, st.booleans())
EVENTS = st.lists(STARTS | st.tuples(st.just("finish"), IDS, WORDS), max_size=40)


class Starts(SpanProcessor):
    def __init__(self):
        self.ids = []
        self.is_shut_down = False

    def on_start(self, span, parent_context=None):
        if not self.is_shut_down:
            self.ids.append(span.context.span_id)

    def shutdown(self):
        self.is_shut_down = True


def pipeline(wraps):
    traces = Traces(truespan.DelegationSpanProcessor) if wraps else Traces()
    starts = Starts()
    traces.provider.add_span_processor(starts)
    truespan.instrument(traces.provider)
    return traces, starts


@settings(max_examples=300)
@given(EVENTS, st.booleans(), st.booleans())
def test_the_ledger_survives_any_order(events, wraps, shuts_down_first):
    traces, starts = pipeline(wraps)
    with truespan.Recorder() as recorder:
        for what, key, *rest in events:
            if what == "start":
                recorder.record(truespan.Started(key, rest[0], str(key), parent_id=rest[1], detached=rest[2]))
            else:
                recorder.record(truespan.Finished(key, rest[0]))
        if shuts_down_first:
            traces.provider.shutdown()

    assert Counter(span.context.span_id for span in traces.spans) == Counter(set(starts.ids))
    assert len(live.ledger) == 0
    evidence = Counter(str(event[1]) for event in events if event[0] == "finish" and event[2] == "success")
    successes = Counter(span.name.split()[1] for span in traces.steps if outcome(span) == "success")
    assert not successes - evidence
    for span in traces.steps:
        assert_truthful(span)
        assert not (outcome(span) == "success" and "truespan.forced_end" in span.attributes)


PLAIN_KINDS = st.sampled_from(["run", "delegation", "tool", None])
PLAIN_STARTS = st.tuples(st.just("start"), IDS, PLAIN_KINDS, st.none() | IDS)
PLAIN_EVENTS = st.lists(
    PLAIN_STARTS | st.tuples(st.just("end"), IDS, st.sampled_from(StatusCode)), max_size=40
)


@settings(max_examples=300)
@given(PLAIN_EVENTS, st.booleans())
def test_the_processor_survives_any_order(events, wraps):
    traces, _ = pipeline(wraps)
    spans, parents, ended_by_owner, ended_well = {}, {}, set(), set()

    def exported():
        return {span.name for span in traces.spans}

    for what, key, *rest in events:
        if what == "start" and key not in spans:
            parents[key] = rest[1] if rest[1] in spans and str(rest[1]) not in exported() else None
            context = trace.set_span_in_context(spans.get(parents[key], trace.INVALID_SPAN))
            spans[key] = traces.tracer.start_span(
                str(key), context, attributes=rest[0] and {"truespan.kind": rest[0]}
            )
        elif what == "end" and key in spans and key not in ended_by_owner:
            was_open = str(key) not in exported()
            ended_by_owner.add(key)
            if was_open and rest[0] is not StatusCode.ERROR:
                ended_well.add(key)
            spans[key].set_status(rest[0])
            spans[key].end()
            if was_open and rest[0] is StatusCode.ERROR and spans[key].attributes:
                beneath = {key}
                for child in parents:  # in order of start
                    beneath |= {child} if parents[child] in beneath else set()
                assert {str(each) for each in beneath if spans[each].attributes} <= exported()
    traces.provider.shutdown()

    due = {
        str(key) for key, span in spans.items() if key in ended_by_owner or "truespan.kind" in span.attributes
    }
    assert Counter(span.name for span in traces.spans if span.name.isdigit()) == Counter(due)
    for span in traces.spans:
        assert outcome(span) != "success" or int(span.name) in ended_well
        if "truespan.forced_end" in span.attributes:
            assert_truthful(span)
