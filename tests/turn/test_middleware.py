import asyncio

import pytest

pytest.importorskip("langchain.agents.middleware")

from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import truespan
from truespan.cli.demo.model import call
from truespan.langchain import NoticeMiddleware, middleware

from ..support.processes import script
from .support import QUESTION, ask, failure_notice, lead, partial_notice

ANNOTATED = f"Fine.\n\n{failure_notice()}"
PARTIAL = f"Fine.\n\n{partial_notice()}"
THREAD = {"configurable": {"thread_id": "1"}}


def answer(state):
    return state["messages"][-1].content


@pytest.mark.parametrize("instrumented", [False, True])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([ask("bad")], ANNOTATED),
        ([ask("good")], "Fine."),
        ([ask("bad"), ask("good")], "Fine."),
        ([[ask("bad"), ask("good")]], PARTIAL),
        ([ask("bad"), ask("good", "Globex")], PARTIAL),
        ([ask("good", "Globex"), ask("bad")], PARTIAL),
    ],
    ids=["failure", "success", "retry", "parallel", "other work", "other work first"],
)
def test_the_last_message_is_annotated_in_place(request, instrumented, lines, expected):
    if instrumented:
        request.getfixturevalue("traces")
    agent = lead(*lines, "Fine.", middleware=[NoticeMiddleware()])
    for state in (agent.invoke(QUESTION, {"max_concurrency": 1}), asyncio.run(agent.ainvoke(QUESTION))):
        assert answer(state) == expected and list(state) == ["messages"]
        assert sum(each.content.startswith("Fine.") for each in state["messages"]) == 1


def test_runs_that_share_the_middleware_keep_their_failures_apart():
    shared = NoticeMiddleware(wording=lambda step: f"No {step.name}.")
    agents = [lead(ask(topic), "Fine.", middleware=[shared]) for topic in ("bad", "good")]

    async def main():
        return await asyncio.gather(*(agent.ainvoke(QUESTION) for agent in agents * 4))

    assert list(map(answer, asyncio.run(main()))) == ["Fine.\n\nNo researcher.", "Fine."] * 4
    assert not shared._runs


def test_a_watch_around_the_agent_adds_no_second_notice():
    with truespan.watch() as turn:
        state = lead(ask("bad"), "Fine.", middleware=[NoticeMiddleware()]).invoke(QUESTION)
    assert turn.annotate(answer(state)) == ANNOTATED


def test_a_failure_outlasts_a_pause_but_not_the_turn():
    @tool
    def approve() -> str:
        """Ask a person."""
        return interrupt("ok?")

    options = {"tools": [approve], "middleware": [NoticeMiddleware()], "checkpointer": InMemorySaver()}
    agent = lead(ask("bad"), call("approve"), "Fine.", **options)
    agent.invoke(QUESTION, THREAD)
    assert answer(agent.invoke(Command(resume="yes"), THREAD)) == ANNOTATED
    assert answer(lead("Hello.", **options).invoke(QUESTION, THREAD)) == "Hello."


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("retry", [False, True])
def test_other_middleware_may_catch_or_retry_on_either_side(order, retry):
    errors = [RuntimeError("rate limit exceeded")]

    @tool
    @truespan.delegation("researcher")
    def flaky() -> str:
        """Fail once."""
        if errors:
            raise errors.pop()
        return "Sales are up."

    @wrap_tool_call
    def catch(request, handler):
        try:
            return handler(request)
        except RuntimeError:
            return ToolMessage("Nothing found.", tool_call_id=request.tool_call["id"])

    other = ToolRetryMiddleware(initial_delay=0) if retry else catch
    agent = lead(call("flaky"), "Fine.", tools=[flaky], middleware=[other, NoticeMiddleware()][::order])
    assert answer(agent.invoke(QUESTION)) == ("Fine." if retry else ANNOTATED)


def test_runs_that_die_are_not_kept_for_ever(monkeypatch):
    monkeypatch.setattr(middleware, "_MAX_RUNS", 2)
    notice = NoticeMiddleware()
    agent = lead(ask("bad"), OSError("model down"), middleware=[notice])
    for _ in range(4):
        with pytest.raises(OSError, match="model down"):
            agent.invoke(QUESTION)
    assert len(notice._runs) == 2


def test_langchain_core_alone_is_enough_for_the_rest_of_the_module():
    result = script(
        """
        import sys
        sys.modules["langchain"] = None
        from truespan.langchain import *
        print(CallbackHandler.__name__)
        from truespan.langchain import NoticeMiddleware
        """,
        check=1,
    )
    assert result.stdout == "CallbackHandler\n" and "pip install 'langchain>=1'" in result.stderr
