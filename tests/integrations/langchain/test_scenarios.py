import gc

import pytest
from opentelemetry import context

from truespan.integrations.langchain.call_scopes import tree
from truespan.runtime.tracker import live

from ...scenarios import SCENARIOS, crowd
from ...support.traces import outcome, wait_until


def cases():
    return [
        pytest.param(scenario, mode, id=f"{name}-{mode}")
        for name, scenario in SCENARIOS.items()
        for mode in scenario.modes
    ]


@pytest.mark.parametrize(("scenario", "mode"), cases())
def test_each_step_has_its_true_outcome_and_parent(traces, scenario, mode):
    if not scenario.is_available:
        pytest.skip(f"needs {scenario.needs}")
    before = context.get_current()

    scenario.play(mode, traces.tracer)

    assert traces.tree(others=True) == scenario.tree
    for name, reason in scenario.reasons.items():
        failed = [span for span in traces.all(name) if outcome(span) in ("error", "cancelled")]
        assert failed and all(reason in span.status.description for span in failed)
    for name, error_type in scenario.types.items():
        assert {span.attributes.get("error.type") for span in traces.all(name)} - {None} == {error_type}
    nodes = [span for span in traces.steps if span.attributes["truespan.kind"] == "node"]
    assert [
        span.name.partition(" ")[2] for span in nodes if outcome(span) == "error"
    ] == scenario.failed_nodes
    runs = sum(line.startswith("run") for line in scenario.tree)
    assert len({span.context.trace_id for span in traces.spans}) == runs
    assert context.get_current() is before
    assert len(live.ledger) == 0
    wait_until(lambda: not len(tree) or (gc.collect() and False), 5)


@pytest.mark.parametrize("on_threads", [False, True], ids=["tasks", "threads"])
def test_concurrent_runs_keep_their_own_trees(traces, on_threads):
    crowd.play(30, on_threads)

    assert crowd.count_right(traces.spans) == 30
