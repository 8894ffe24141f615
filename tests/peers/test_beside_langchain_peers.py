"""Beside a peer, every scenario has its true outcomes, on the peer's own spans."""

import pytest

from ..scenarios import SCENARIOS
from .support import played

pytestmark = [pytest.mark.peers, pytest.mark.timeout(900)]

PEERS = ("openinference", "traceloop", "otel-genai", "langfuse")
# One sync and one async mode of each: the modes differ in our callbacks, and not in the pairing.
PLAYS = tuple(
    f"{name}:{mode}"
    for name, scenario in SCENARIOS.items()
    for mode in [each for each in ("invoke", "astream") if each in scenario.modes] or scenario.modes[:1]
)
# A healthy step for which the peer makes no span gets none of ours.
NO_SPAN = {("otel-genai", "own_graph_in_a_tool_falls_back"): "delegation desk success"}
# A name that the peer gave its own span stays.
ITS_OWN_NAME = {("traceloop", "task_error_is_caught"): ("run workflow", "run LangGraph")}


def without(line, steps):
    return _sorted(
        step
        for each, children in steps
        for step in (children if each == line else [(each, without(line, children))])
    )


def nested(lines):
    """A scenario's lines as `Play.tree` has them: without the application's spans."""
    top, path = [], []
    for line in lines:
        del path[(len(line) - len(line.lstrip())) // 2 :]
        siblings = path[-1] if path else top
        kind, *_, outcome = line.split()
        line = f"model any {outcome}" if kind == "model" else line
        if kind == "span" or (kind, outcome) == ("model", "success"):
            path.append(siblings)
        else:
            siblings.append((line.strip(), []))
            path.append(siblings[-1][1])
    return _sorted(top)


def flat(steps):
    return sorted(each for line, children in steps for each in (line, *flat(children)))


def _sorted(steps):
    return sorted((line, _sorted(children)) for line, children in steps)


def plays_of(peer):
    """In async runs, Traceloop loses what a middleware's sync hook returns, with or without us."""
    broken = (
        "middleware_answers_on_purpose:astream",
        "middleware_ends_the_run_after_a_failed_tool:astream",
        "middleware_mends_a_tool_call:astream",
    )
    return tuple(name for name in PLAYS if peer != "traceloop" or name not in broken)


@pytest.mark.parametrize(("peer", "name"), [(peer, name) for peer in PEERS for name in plays_of(peer)])
def test_each_step_is_counted_once_with_its_true_outcome(peer, name):
    play, scenario = (
        played(peer, "langchain", "together", plays_of(peer))[name],
        SCENARIOS[name.partition(":")[0]],
    )

    ours, its = ITS_OWN_NAME.get((peer, scenario.name), ("", ""))
    expected = nested([line.replace(ours, its) for line in scenario.tree])
    if (peer, scenario.name) in NO_SPAN:
        expected = without(NO_SPAN[peer, scenario.name], expected)
    assert flat(play.tree) == flat(expected)
    nodes = [span for span in play.with_role("node") if span.attributes["truespan.outcome"] == "error"]
    assert sorted(span.attributes["truespan.node.name"] for span in nodes) == sorted(scenario.failed_nodes)
    # A failed step for which the peer has no span gets ours, which cannot become the parent of the peer's.
    if not any(span.scope == "truespan" and not is_made_up(span) for span in play.spans):
        assert play.tree == expected
    assert play.shape and not play.findings
    for span in play.spans:
        assert span.scope != "truespan" or span.status == "ERROR" or is_made_up(span), "a call has two spans"


def is_made_up(span):
    return "truespan.inferred" in span.attributes or "truespan.record" in span.attributes
