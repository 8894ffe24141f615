"""Each peer's real spans of real LangGraph runs: wrong without us, and right with us."""

import pytest

from .support import played

pytestmark = [pytest.mark.peers, pytest.mark.timeout(900)]

PEERS = ("openinference", "traceloop", "otel-genai", "langfuse")
FORMS = ("wrapped", "added")

# Each returned failure: its tool, a part of its reason, and the peers that show it as healthy.
HIDDEN = {
    "tool_handles_its_own_error": ("lookup", "customer not found", {"openinference", "traceloop"}),
    "tool_returns_an_error_message": ("lookup", "customer not found", set(PEERS) - {"langfuse"}),
    "failed_delegation_is_caught": ("ask", "rate limit exceeded", {"openinference", "traceloop"}),
    "mcp_is_error": ("lookup", "customer not found", set(PEERS) - {"langfuse"}),
    "mcp_result_as_it_came": ("lookup", "customer not found", set(PEERS)),
    "error_inside_a_command": ("lookup", "customer not found", set(PEERS)),
    "error_inside_a_list": ("lookup", "customer not found", set(PEERS)),
    "unknown_subagent": ("task", "does not exist", set(PEERS)),
}
# Each piece of control flow: its outcome, and the peers that show it as an error.
FALSE_ERRORS = {
    "interrupt_and_resume": ("interrupted", {"traceloop", "otel-genai"}),
    "interrupt_inside_a_delegation": ("interrupted", {"traceloop", "otel-genai"}),
    "reader_leaves_between_steps": ("interrupted", {"openinference", "traceloop", "otel-genai"}),
    "supervisor_hand_off": ("success", {"traceloop", "otel-genai"}),
    "swarm_hand_off": ("success", {"traceloop", "otel-genai"}),
}
RIGHT = ("result_that_mentions_errors", "deepagents_task", "raised_tool", "model_error", "timeout")
NO_EVIDENCE = ("middleware_rejects_the_result", "unknown_tool")
MODES = tuple(f"agent_as_a_tool:{mode}" for mode in ("invoke", "stream", "ainvoke", "astream_events"))
# The last leaves a thread at work, whose spans would land in the next play.
PLAYS = (*HIDDEN, *FALSE_ERRORS, *RIGHT, *NO_EVIDENCE, *MODES, "delegation_never_returns")
BESIDE = (
    *MODES,
    "unknown_tool",
    "unknown_subagent",
    "interrupt_and_resume",
    "supervisor_hand_off",
    "timeout",
)


def play(peer, set_up, name):
    return played(peer, "langchain", set_up, PLAYS)[name]


def beside(peer, set_up, name):
    return played(peer, "langchain", set_up, (*BESIDE, "watched", "with_a_manual_step"))[name]


def cases(table):
    return [(peer, name) for peer in PEERS for name, row in table.items() if peer in row[-1]]


def errors(play):
    return [span for span in play.spans if span.status == "ERROR"]


@pytest.mark.parametrize(("peer", "name"), cases(HIDDEN))
def test_a_failure_shown_as_healthy_is_found_and_repaired(peer, name):
    tool, reason, _ = HIDDEN[name]
    alone, repaired = play(peer, "alone", name), play(peer, "wrapped", name)
    before, after = alone.one(tool), repaired.one(tool)

    assert before.status != "ERROR"
    assert alone.findings == {"failures_shown_as_healthy": {tool}}
    assert after.status == "ERROR" and reason in after.status_message
    assert reason in after.exceptions[0]["exception.message"] and after.attributes["error.type"]
    assert after.attributes["truespan.original.status"] == before.status
    assert not repaired.findings
    assert all(span.status != "ERROR" for span in repaired.all("lead")), "a handled failure does not climb"


@pytest.mark.parametrize(("peer", "name"), cases(FALSE_ERRORS))
def test_control_flow_shown_as_an_error_is_found_and_cleared(peer, name):
    outcome, _ = FALSE_ERRORS[name]
    alone, repaired = play(peer, "alone", name), play(peer, "wrapped", name)
    cleared = [span for span in repaired.spans if "truespan.repaired" in span.attributes]

    assert errors(alone)
    assert set(alone.findings) == {
        "hand_offs_shown_as_errors" if outcome == "success" else "pauses_shown_as_errors"
    }
    assert not errors(repaired) and len(cleared) == len(errors(alone))
    for span in cleared:
        assert span.attributes["truespan.outcome"] == outcome
        assert not span.exceptions and "error.type" not in span.attributes


@pytest.mark.parametrize("peer", PEERS)
def test_what_a_peer_gets_right_is_left_alone(peer):
    tables = {**HIDDEN, **FALSE_ERRORS}
    for name in (*RIGHT, *MODES, *(name for name, row in tables.items() if peer not in row[-1])):
        alone, with_us = play(peer, "alone", name), play(peer, "wrapped", name)
        assert not alone.findings, name
        assert with_us.shape == alone.shape, name
        assert len(errors(with_us)) == len(errors(alone)), name
        assert not any(
            "truespan.repaired" in span.attributes for span in with_us.spans if span.status != "ERROR"
        ), name


@pytest.mark.parametrize("peer", PEERS)
def test_where_a_peer_records_no_evidence_nothing_is_repaired(peer):
    """Without `instrument()`, these are the limits that the manual states."""
    assert play(peer, "wrapped", "middleware_rejects_the_result").one("lookup").status != "ERROR"
    assert not play(peer, "wrapped", "unknown_tool").all("no_such_tool")
    assert bool(errors(play(peer, "wrapped", "reader_leaves_between_steps"))) == (peer == "langfuse")
    handled = play(peer, "wrapped", "tool_handles_its_own_error").one("lookup")
    assert (handled.status == "ERROR") == (peer != "otel-genai")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("peer", PEERS)
def test_a_delegation_that_outlives_its_run_is_closed(peer, form):
    alone, closed = (play(peer, each, "delegation_never_returns") for each in ("alone", form))

    assert not alone.all("crawl") and all(span.status != "ERROR" for span in alone.all("ask"))
    assert "parent_never_arrived" in alone.findings
    for span in (closed.one("ask"), closed.one("crawl"), *closed.all("researcher")):
        assert span.status == "ERROR" and span.exceptions
        assert span.attributes["truespan.outcome"] == ("error" if peer == "langfuse" else "cancelled")
        assert span.attributes["truespan.forced_end"] == "parent_failed"
    assert closed.all("researcher") and closed.shape and not closed.findings


@pytest.mark.parametrize("order", ["instrument_first", "instrument_last"])
@pytest.mark.parametrize("peer", PEERS)
def test_instrumenting_beside_a_peer_doubles_no_span_and_no_token_count(peer, order):
    for name in BESIDE:
        alone, both = play(peer, "alone", name), beside(peer, order, name)
        ours = [span for span in both.spans if span.scope == "truespan"]
        assert [each for each in both.shape if each[0] != "truespan"] == alone.shape, name
        assert all(span.status == "ERROR" for span in ours) and bool(ours) == name.startswith("unknown"), name
        assert sorted(both.input_tokens) == sorted(alone.input_tokens), name


@pytest.mark.parametrize("peer", PEERS)
def test_a_turn_and_manual_steps_still_work_beside_a_peer(peer):
    assert not any(span.scope == "truespan" for span in beside(peer, "instrument_first", "watched").spans)
    spans = beside(peer, "instrument_first", "with_a_manual_step").spans
    assert [span.name for span in spans if span.scope == "truespan"] == ["execute_tool index"]


@pytest.mark.parametrize("peer", PEERS)
def test_a_peer_on_another_provider_costs_us_no_span(peer):
    for name in MODES:
        ours = beside(peer, "elsewhere", name)
        assert {span.scope for span in ours.spans} == {"truespan"}
        assert [len(ours.with_role(role)) for role in ("run", "delegation", "tool", "model")] == [1, 1, 2, 4]
