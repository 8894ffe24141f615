import pytest

from .support import translated


def event(kind, run="r1", **fields):
    return {"kind": kind, "run": run, **fields}


START, DONE = event("started", thread=None, agent="lead"), event("finished", usage=None)
CALL, TOKEN = event("tool_call", call="c1", tool="search"), event("token", text="So")
FAILED = event("error", message="agent run failed")


def result(success, output="", run="r1"):
    return event("tool_call_finished", run, call="c1", success=success, output=output)


@pytest.mark.parametrize(
    ("events", "run", "tool"),
    [
        pytest.param(
            [START, CALL, result(True, "Error rates fell"), DONE], "success", "success", id="success"
        ),
        pytest.param([START, CALL, result(True, "Error: down"), DONE], "success", "error", id="a complaint"),
        pytest.param([START, CALL, result(False), DONE], "success", "error", id="a failure with no reason"),
        pytest.param(
            [START, CALL, result("yes"), DONE], "success", "unknown", id="a flag that is no boolean"
        ),
        pytest.param([START, CALL, TOKEN, DONE], "success", "unknown", id="no finish event"),
        pytest.param([START, CALL, FAILED], "error", "error", id="the run fails around the call"),
        pytest.param([START, CALL, TOKEN, FAILED], "error", "unknown", id="the run fails after the call"),
        pytest.param([START, CALL], "unknown", "unknown", id="the stream stops"),
        pytest.param(
            [START, START, CALL, CALL, result(False), result(True), DONE, FAILED],
            "success",
            "error",
            id="repeats",
        ),
    ],
)
def test_only_its_finish_event_makes_a_call_a_success(events, run, tool):
    assert translated(events).tree() == [f"run lead {run}", f"  tool search {tool}"]


def test_a_finish_event_gives_the_reason_and_the_size():
    usage = {"input_tokens": 20, "output_tokens": 7}
    traces = translated([START, CALL, result(False, "rate limit"), event("finished", usage=usage)])

    search = traces.one("search")
    assert (search.status.description, search.attributes["truespan.output.size"]) == ("rate limit", 10)
    assert traces.one("lead").attributes["gen_ai.usage.output_tokens"] == 7


def test_runs_may_interleave_and_share_call_ids():
    other = [event("started", "r2", agent="nightly"), event("tool_call", "r2", call="c1", tool="export")]

    traces = translated([START, CALL, *other, result(False, run="r2"), result(True), DONE])

    assert traces.tree() == [
        "run lead success",
        "  tool search success",
        "run nightly unknown",
        "  tool export error",
    ]


def test_a_failure_survives_the_loss_of_every_start():
    assert translated([result(False), DONE]).tree() == ["run unknown success", "  tool unknown error"]


@pytest.mark.parametrize("success", [True, False])
def test_an_empty_output_was_not_captured_and_has_no_size(success):
    search = translated([START, CALL, result(success, ""), DONE]).one("search")

    assert "truespan.output.size" not in search.attributes
