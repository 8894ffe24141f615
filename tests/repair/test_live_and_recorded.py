"""A run that is judged live, and its file as `report` judges it, have the same causes and notices."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

import truespan
from truespan.analysis.runs import judged, runs_in
from truespan.analysis.store import stored
from truespan.conventions.span_record import record_of
from truespan.core.causes import causes, outstanding

from ..support.traces import Traces

OPERATION = "gen_ai.operation.name"
# Each sort of span: its scope, its name, and its attributes.
SORTS = {
    "agent": ("library", "invoke_agent {}", {OPERATION: "invoke_agent"}),
    "loop": ("pydantic-ai", "invoke_agent {}", {OPERATION: "invoke_agent"}),
    "unnamed": ("strands.telemetry.tracer", "invoke_agent Strands Agents", {OPERATION: "invoke_agent"}),
    "workflow": ("library", "invoke_workflow {}", {OPERATION: "invoke_workflow"}),
    "tool": ("library", "execute_tool {}", {OPERATION: "execute_tool"}),
    "peer's tool": ("peer", "{}", {"openinference.span.kind": "TOOL"}),
    "model": ("library", "chat {}", {OPERATION: "chat"}),
    "chain": ("peer", "{}", {"openinference.span.kind": "CHAIN"}),
    "plain": ("http", "GET {}", {}),
}
ENDINGS = st.sampled_from(["returns", "returns", "raises", "catches", "returns a failure"])
INPUTS = st.sampled_from([None, "Acme", "Globex"])


def spans(sorts, children):
    return st.tuples(st.sampled_from(sorts), st.sampled_from("ab"), INPUTS, ENDINGS, children)


TREES = st.recursive(
    spans(["tool", "model", "agent"], st.just([])),
    lambda inner: spans([sort for sort in SORTS if sort != "model"], st.lists(inner, max_size=4)),
    max_leaves=10,
)
RUNS = spans(["agent", "loop", "workflow"], st.lists(TREES, min_size=1, max_size=4))


def play(traces, tree):
    sort, name, input, ending, children = tree
    scope, title, attributes = SORTS[sort]
    if "tool" in sort and input:
        attributes = {**attributes, "input.value": input}
    with traces.provider.get_tracer(scope).start_as_current_span(
        title.format(name), attributes=attributes
    ) as span:
        for child in children:
            with contextlib.suppress(OSError) if ending != "returns" else contextlib.nullcontext():
                play(traces, child)
        if ending == "raises":
            raise OSError(f"{sort} {name} broke")
        if "tool" in sort and ending == "returns a failure":
            span.set_attribute("output.value", '{"error": "no such customer"}')


def from_file(traces):
    with stored(map(record_of, traces.spans)) as store:
        ((_, trace),) = store.traces()
        (steps,) = runs_in(trace)
    found, notice = judged(steps)
    return (
        [(step.kind, step.name, step.outcome) for step in steps],
        [(each.step.kind, each.step.name, each.made_good, each.hidden) for each in found],
        [step.target or step.name for step in notice],
    )


@settings(max_examples=300)
@given(RUNS)
def test_a_turn_and_a_report_agree_whether_or_not_truespan_wrote_the_file(tree):
    raw, repaired = Traces(), Traces()
    with contextlib.suppress(OSError):
        play(raw, tree)
    repaired.provider.add_span_processor(truespan.DelegationSpanProcessor())
    with truespan.watch() as turn, contextlib.suppress(OSError):
        play(repaired, tree)
    rows = list(turn.steps)
    notice = outstanding(rows, answering=[rows[0].id]) if rows[0].outcome == "success" else []
    live = (
        [(row.kind, row.name, row.outcome) for row in rows],
        [(each.step.kind, each.step.name, each.made_good, each.hidden) for each in causes(rows)],
        [row.target or row.name for row in notice],
    )

    assert from_file(repaired) == live
    assert from_file(raw) == live
