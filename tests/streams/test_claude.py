"""Frames of Claude Code's stream-json that the CLI seldom writes. `tests/frameworks` runs the real one."""

import pytest

import truespan

INIT = {"type": "system", "subtype": "init", "model": "claude"}
RESULT = {"type": "result", "subtype": "success", "is_error": False, "result": "Done."}
USE = {"type": "tool_use", "id": "call", "name": "Agent", "input": {"subagent_type": "researcher"}}
ASK = {"type": "assistant", "message": {"id": "reply", "model": "claude", "content": [USE]}}


def task(subtype, **more):
    return {"type": "system", "subtype": f"task_{subtype}", "task_id": "task", "tool_use_id": "call", **more}


def returned(text, status="completed"):
    content = [{"type": "text", "text": text}] if text else []
    block = {"type": "tool_result", "tool_use_id": "call", "content": content}
    return {
        "type": "user",
        "message": {"content": [block]},
        "tool_use_result": {"status": status, "content": content},
    }


def translate(*frames, session="one"):
    assert truespan.translate([{"session_id": session, **each} for each in frames]).problems == []


@pytest.mark.parametrize(
    ("ending", "report", "outcome"),
    [
        ({"status": "completed"}, "Error rates fell.", "success"),
        ({"status": "failed", "summary": "overloaded"}, "So far, so good.", "error"),
        ({"status": "completed"}, "API Error: 529 overloaded", "error"),
        ({"status": "completed"}, None, "unknown"),
    ],
)
def test_a_tool_with_no_is_error_has_its_sub_agents_outcome(traces, ending, report, outcome):
    translate(INIT, ASK, task("started"), task("notification", **ending), returned(report), RESULT)

    assert traces.tree() == [
        "run claude success",
        f"  tool Agent {outcome}",
        f"    delegation researcher {outcome}",
    ]


def test_a_sub_agent_in_the_background_keeps_its_run_open_and_its_tokens_add_up(traces):
    def result(tokens):
        return {**RESULT, "modelUsage": {"claude": {"inputTokens": tokens, "cacheReadInputTokens": 1}}}

    launched = (INIT, ASK, task("started"), returned("Launched.", "async_launched"), result(10))
    translate(*launched, task("notification", status="failed"), INIT, result(30), INIT, result(35))

    first, second = (span for span in traces.steps if span.name == "invoke_agent claude")
    assert first.attributes["truespan.has_unrecovered_delegation"] is True
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in (first, second)] == [31, 5]


def test_sessions_in_one_stream_stay_apart_and_other_frames_are_skipped(traces):
    others = [
        {"type": "keep_alive"},
        {"type": "rate_limit_event", "uuid": "1"},
        {"type": "system", "subtype": "new"},
    ]
    translate(INIT, {**INIT, "session_id": "two"}, *others, RESULT)

    runs = {
        span.attributes["gen_ai.conversation.id"]: span.attributes["truespan.outcome"]
        for span in traces.steps
    }
    assert runs == {"one": "success", "two": "unknown"}
