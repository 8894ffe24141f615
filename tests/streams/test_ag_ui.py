import json

import pytest

import truespan

from .support import translated


def event(type, **fields):
    return {"type": type, **fields}


START = event("RUN_STARTED", threadId="t1", runId="r1")
DONE = event("RUN_FINISHED", threadId="t1", runId="r1")
CALL = [
    event("TOOL_CALL_START", toolCallId="c1", toolCallName="search"),
    event("TOOL_CALL_END", toolCallId="c1"),
]
RESULT = event("TOOL_CALL_RESULT", toolCallId="c1", messageId="m1", content="customer not found")
SUBAGENT = event("SUBAGENT_STARTED", subagentRunId="s1", name="researcher", parentToolCallId="c1")
PYDANTIC_AI = event(
    "REASONING_ENCRYPTED_VALUE",
    entityId="m1",
    encryptedValue=json.dumps({"pydantic_ai": {"outcome": "failed"}}),
)
SNAPSHOT = event("MESSAGES_SNAPSHOT", messages=[{"role": "tool", "toolCallId": "c1", "error": "not found"}])
PAUSE = event("CUSTOM", name="on_interrupt", value="Go on?")
LEAVES_CALL = {**DONE, "outcome": {"type": "success", "pendingToolCallIds": ["c1", "other"]}}


def ends(outcome):
    return {**DONE, "outcome": {"type": outcome}}


@pytest.mark.parametrize(
    ("rest", "run", "tool"),
    [
        pytest.param([RESULT, DONE], "success", "unknown", id="a result alone"),
        pytest.param([{**RESULT, "content": "Error: down"}, DONE], "success", "error", id="a complaint"),
        pytest.param([DONE], "success", "unknown", id="left to the front end"),
        pytest.param([RESULT, PYDANTIC_AI, DONE], "success", "error", id="pydantic-ai's outcome"),
        pytest.param(
            [RESULT, {**PYDANTIC_AI, "encryptedValue": "gAAA"}, DONE], "success", "unknown", id="opaque"
        ),
        pytest.param([RESULT, SNAPSHOT, DONE], "success", "error", id="a snapshot's error"),
        pytest.param(
            [event("RUN_ERROR", message="down"), DONE], "error", "error", id="an error, then a finish"
        ),
        pytest.param([RESULT, event("RUN_ERROR", message="down")], "error", "unknown", id="a later failure"),
        pytest.param([ends("interrupt")], "interrupted", "interrupted", id="interrupt"),
        pytest.param([PAUSE, DONE], "interrupted", "interrupted", id="ag-ui-langgraph's pause"),
        pytest.param([{**PAUSE, "name": "progress"}, DONE], "success", "unknown", id="another custom event"),
        pytest.param([PAUSE, event("RUN_ERROR", message="down")], "error", "error", id="a pause that fails"),
        pytest.param([LEAVES_CALL], "success", "interrupted", id="a pending call"),
        pytest.param([ends("cancelled")], "interrupted", "interrupted", id="cancelled"),
        pytest.param([ends("postponed")], "unknown", "unknown", id="an outcome that we do not know"),
        pytest.param([], "unknown", "unknown", id="the stream stops"),
    ],
)
def test_a_result_is_no_evidence_of_success(rest, run, tool):
    assert translated([START, *CALL, *rest]).tree() == [f"run agent {run}", f"  tool search {tool}"]


@pytest.mark.parametrize(
    ("end", "outcome"),
    [
        (event("SUBAGENT_FINISHED", subagentRunId="s1"), "success"),
        (event("SUBAGENT_FINISHED", subagentRunId="s1", outcome={"type": "suspended"}), "interrupted"),
        (event("SUBAGENT_ERROR", subagentRunId="s1", message="rate limit exceeded"), "error"),
    ],
)
def test_a_subagent_is_a_delegation_under_the_call_that_carries_it(end, outcome):
    inner = event("TOOL_CALL_CHUNK", toolCallId="c2", toolCallName="crawl", subagentRunId="s1")

    traces = translated(
        [START, *CALL, SUBAGENT, inner, event("TOOL_CALL_CHUNK", delta="{}"), end, RESULT, DONE]
    )

    assert traces.tree() == [
        "run agent success",
        "  tool search unknown",
        f"    delegation researcher {outcome}",
        f"      tool crawl {'unknown' if outcome == 'success' else outcome}",
    ]
    assert traces.one("search").attributes["truespan.delegation.target"] == "researcher"


def test_the_classify_hook_can_read_a_result(traces):
    truespan.instrument(classify=lambda name, result: "success")

    assert translated([START, *CALL, RESULT, DONE]).tree() == ["run agent success", "  tool search success"]


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_timestamps_are_used_in_any_unit(per_second):
    events = [
        {**START, "timestamp": 1_750_000_000 * per_second},
        {**DONE, "timestamp": 1_750_000_002 * per_second},
    ]

    (span,) = translated(events).steps

    assert (span.start_time, span.end_time) == (1_750_000_000 * 10**9, 1_750_000_002 * 10**9)
    assert "truespan.estimated_time" not in span.attributes


def test_snake_case_keys_are_read_too():
    events = [
        event("RUN_STARTED", run_id="r1"),
        event("TOOL_CALL_START", tool_call_id="c", tool_call_name="search"),
    ]

    assert translated(events).tree() == ["run agent unknown", "  tool search unknown"]


def test_a_pause_does_not_carry_over_to_the_next_run():
    assert translated([START, PAUSE, DONE, START, DONE]).tree() == [
        "run agent interrupted",
        "run agent success",
    ]


@pytest.mark.parametrize(("error", "reason"), [("error", "card declined"), ("timed out", "timed out")])
def test_a_message_that_is_only_flagged_has_its_text_for_a_reason(error, reason):
    message = {"role": "tool", "toolCallId": "c1", "content": "card declined", "error": error}

    traces = translated([START, *CALL, RESULT, {**SNAPSHOT, "messages": [message]}, DONE])

    assert traces.one("search").status.description == reason


def test_usage_is_summed_over_the_models_with_its_cache_tokens():
    usage = [{"inputTokens": 30, "cachedInputTokens": 20}, {"inputTokens": 4, "cacheWriteInputTokens": 3}]

    (run,) = translated([START, {**DONE, "usage": usage}]).steps

    assert {key: value for key, value in run.attributes.items() if "usage" in key} == {
        "gen_ai.usage.input_tokens": 34,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "gen_ai.usage.cache_write.input_tokens": 3,
    }


def test_a_call_s_arguments_are_captured_from_their_pieces(traces):
    truespan.instrument(capture_content=True)
    pieces = [event("TOOL_CALL_ARGS", toolCallId="c1", delta=each) for each in ('{"q": ', '"acme"}')]

    search = translated([START, CALL[0], *pieces, CALL[1], LEAVES_CALL]).one("search")

    assert search.attributes["gen_ai.tool.call.arguments"] == '{"q": "acme"}'


@pytest.mark.parametrize(("second", "hidden"), [("ACME", 0), ("GLOBEX", 1)])
def test_a_call_is_a_retry_only_with_the_same_arguments(traces, second, hidden):
    truespan.instrument(classify=lambda name, result: "success" if result == "7" else None)
    events = [START]
    for call_id, symbol, content in (("c1", "ACME", "Error: down"), ("c2", second, "7")):
        arguments = event("TOOL_CALL_ARGS", delta=json.dumps({"symbol": symbol}))
        calls = (CALL[0], arguments, CALL[1], {**RESULT, "content": content})
        events += [{**each, "toolCallId": call_id} for each in calls]

    with truespan.watch() as turn:
        truespan.translate([*events, DONE])

    assert len(turn.hidden_failures) == hidden
