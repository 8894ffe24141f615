"""deepagents' background sub-agents, on a loopback stand-in for their server."""

import asyncio

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

import truespan

from ...scenarios import cast
from ...scenarios.cast import call
from ...scenarios.non_failures import THREAD
from ...scenarios.playing import QUESTION
from ...support.traces import outcome

pytest.importorskip("deepagents")

LAUNCH = call("start_async_task", subagent_type="scout", description="Look into Acme.")
CHECK = call("check_async_task", task_id="t1")


def server(serve, status):
    def reply(method, path):
        if "/runs" not in path:
            return {"thread_id": "t1", "status": "idle", "values": {}}
        return {"run_id": "r1", "status": "pending" if method == "POST" else status, "error": "out of memory"}

    return serve(reply)


def scouts(traces):
    return [outcome(span) for span in traces.all("invoke_agent scout")]


def test_a_launch_that_the_server_refuses_is_a_failed_delegation(traces, serve):
    cast.background_lead(serve(lambda *_: 404), LAUNCH, "Started.").invoke(QUESTION)

    assert traces.tree() == [
        "run lead success",
        "  tool start_async_task error",
        "    delegation scout error",
    ]


@pytest.mark.parametrize(
    ("status", "ending"),
    [("running", []), ("success", ["success"]), ("error", ["error"]), ("timeout", ["error"])],
)
def test_a_tasks_end_is_one_delegation_however_often_it_is_reported(traces, serve, status, ending):
    script = LAUNCH, CHECK, CHECK, call("list_async_tasks"), "Done."
    with truespan.watch() as turn:
        cast.background_lead(server(serve, status), *script).invoke(QUESTION)

    assert scouts(traces) == ["unknown", *ending]
    assert {outcome(span) for span in traces.steps if "scout" not in span.name} == {"success"}
    assert (turn.annotate("Done.") != "Done.") == (ending == ["error"])


def test_only_the_turn_that_learns_of_a_failure_has_a_notice(traces, serve):
    url, saver, noticed = server(serve, "error"), InMemorySaver(), []
    for asked in (LAUNCH, CHECK, CHECK):
        with truespan.watch() as turn:
            cast.background_lead(url, asked, "Done.", checkpointer=saver).invoke(QUESTION, THREAD)
        noticed.append(turn.annotate("Done.") != "Done.")

    assert noticed == [False, True, False]
    assert traces.all("invoke_agent scout")[-1].status.description == "out of memory"


def test_a_failure_that_the_middleware_pulls_in_is_seen(traces, serve):
    from deepagents import create_deep_agent

    model = cast.Replies(script=[AIMessage("", tool_calls=[{**LAUNCH, "id": "c1"}]), "Done."])
    scout = {
        "name": "scout",
        "description": "A specialist.",
        "graph_id": "scout",
        "url": server(serve, "error"),
    }
    asyncio.run(create_deep_agent(model, subagents=[scout]).ainvoke(QUESTION, {"recursion_limit": 50}))

    assert scouts(traces) == ["unknown", "error"]


def test_a_check_of_no_known_task_fails_and_blames_no_agent(traces, serve):
    cast.background_lead(server(serve, "error"), CHECK, "Done.").invoke(QUESTION)

    assert traces.tree() == ["run lead success", "  tool check_async_task error"]
