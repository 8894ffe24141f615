"""Our integration for the OpenAI Agents SDK beside each peer's."""

import pytest

from .support import played

pytestmark = [
    pytest.mark.peers,
    pytest.mark.timeout(900),
    pytest.mark.parametrize("peer", ["openinference", "traceloop", "otel-genai"]),
]

# Each play's steps, but for model calls that succeed, which not every peer traces.
STEPS = {
    "traced": ["run lead success", "tool broken error"],
    "grouped": ["delegation lead success", "run chat success", "tool broken error"],
    "flagged": ["run lead success", "tool read error"],
    "unknown_tool": ["run lead success", "tool nope error"],
    "paused": ["run lead interrupted", "tool pay interrupted"],
    "rescued": ["run lead success", "tool add success"],
    "answered": ["run lead success"],
    "filtered": ["model error", "run lead error"],
    "failed_helper": ["delegation helper error", "model error", "run lead success", "tool ask_helper error"],
    "hand_off": ["delegation writer success", "run lead success", "tool add success"],
    "failed_hand_off": ["delegation writer error", "model error", "run lead error"],
}
MODES = ("run", "run_streamed")
PLAYS = tuple(f"{name}:{mode}" for name in STEPS for mode in MODES)
# In these, the peer has a span for each step that fails.
TRACED = tuple(each for each in PLAYS if each.startswith(("traced", "flagged", "hand_off", "answered")))

each_set_up = pytest.mark.parametrize("set_up", ["instrument_first", "instrument_last", "wrapped"])


def beside(peer, set_up):
    first = ("instrumented",) if set_up == "wrapped" else ()
    return played(peer, "openai_agents", set_up, (*first, *PLAYS, "untraced", "untraced_run"))


def steps(play):
    found = []
    for attributes in (span.attributes for span in play.spans):
        kind, outcome = attributes.get("truespan.kind"), attributes.get("truespan.outcome")
        if kind == "model":
            found += ["model error"] * (outcome != "success")
        # One peer has no span for a hand-off's tool.
        elif kind and not (attributes.get("gen_ai.transfer.mode") == "pass_control" and outcome == "success"):
            name = attributes["gen_ai.tool.name" if kind == "tool" else "gen_ai.agent.name"]
            found.append(f"{kind} {name} {outcome}")
    return sorted(found)


@each_set_up
def test_each_step_has_one_span_with_its_true_outcome(peer, set_up):
    plays = beside(peer, set_up)
    assert {name: steps(plays[name]) for name in PLAYS} == {n: STEPS[n.partition(":")[0]] for n in PLAYS}


@each_set_up
def test_a_failure_is_counted_once_on_the_run(peer, set_up):
    for mode in MODES:
        spans = beside(peer, set_up)[f"failed_helper:{mode}"].spans
        (run,) = (span.attributes for span in spans if span.attributes.get("truespan.kind") == "run")
        assert (run["truespan.failed_steps"], run["truespan.failed_delegations"]) == (3, 1)


@each_set_up
def test_instrumenting_beside_a_peer_doubles_no_span(peer, set_up):
    alone, both = played(peer, "openai_agents", "alone", TRACED), beside(peer, set_up)
    for name in TRACED:
        assert both[name].shape == alone[name].shape
    for mode in MODES:
        assert len(both[f"traced:{mode}"].with_role("tool")) == 1
        assert len(both[f"answered:{mode}"].input_tokens) <= 1


@each_set_up
def test_a_run_that_the_peer_does_not_hear_of_has_our_spans(peer, set_up):
    for name in ("untraced", "untraced_run"):
        play = beside(peer, set_up)[name]
        assert steps(play) == STEPS["traced"] and {span.scope for span in play.spans} == {"truespan"}


def test_a_peer_on_another_provider_costs_us_no_span(peer):
    for play in played(peer, "openai_agents", "elsewhere", ("traced:run", "traced:run_streamed")).values():
        assert steps(play) == STEPS["traced"]
