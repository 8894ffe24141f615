"""`with trace(...)`, with the SDK's own tracing on and off."""

import asyncio
import contextlib

import pytest

pytest.importorskip("agents")

import agents
from agents import Runner, trace
from opentelemetry import context as otel_context

import truespan

from .support import agent, as_tool, ask, call, pay, reason


@pytest.fixture(autouse=True, params=["off", "on"])
def sdk_tracing(request):
    agents.set_tracing_disabled(request.param == "off")
    yield
    agents.set_tracing_disabled(True)


def test_a_block_is_one_run_and_a_swallowed_agent_is_a_hidden_failure(traces, run):
    with truespan.watch() as turn, trace("research"):
        run(agent("planner", "plan"))
        with contextlib.suppress(OSError):
            run(agent("searcher", OSError("search is down")))
        run(agent("writer", "report"))
    assert traces.tree() == [
        "run research success",
        "  delegation planner success",
        "  delegation searcher error",
        "    model ScriptedModel error",
        "  delegation writer success",
    ]
    assert len({span.context.trace_id for span in traces.spans}) == len(turn.hidden_failures) == 1
    assert "searcher" in turn.annotate("The report.")


@pytest.mark.parametrize(("second", "is_lost"), [("the price of Acme", False), ("weather in Oslo", True)])
def test_only_the_same_question_makes_a_failed_agent_good(traces, run, second, is_lost):
    searcher = agent("searcher", OSError("search is down"), "found")
    with truespan.watch() as turn, trace("research"):
        with contextlib.suppress(OSError):
            run(searcher, "the price of Acme")
        run(searcher, second)
    assert bool(turn.hidden_failures) is is_lost


def test_an_exception_that_leaves_the_block_fails_the_run(traces, run):
    before = otel_context.get_current()
    with pytest.raises(KeyError), trace("research"):
        run(agent("planner", "plan"))
        raise KeyError("searches")
    assert traces.tree() == ["run research error", "  delegation planner success"]
    assert reason(traces.one("research")) == "'searches'"
    assert otel_context.get_current() is before


def test_a_block_gives_its_conversation_and_user_to_every_step(traces, run):
    with trace("chat", group_id="c1", metadata={"user_id": "u1"}):
        run(agent("lead", "done"))
    keys = ("gen_ai.conversation.id", "user.id")
    assert {tuple(map(span.attributes.get, keys)) for span in traces.steps} == {("c1", "u1")}


def test_a_block_inside_another_step_adds_none(traces, run):
    with truespan.run("service"), trace("research"):
        run(agent("lead", "done"))
    assert traces.tree() == ["run service success", "  delegation lead success"]


def approved(result):
    state = result.to_state()
    state.approve(*state.get_interruptions())
    return state


def test_a_block_that_ends_at_a_pause_passes_its_failures_to_the_block_that_resumes(traces, run):
    helper = as_tool(agent("helper", OSError("down")))
    lead = agent("lead", ask("ask_helper"), call("pay"), "done", tools=[helper, pay])
    with trace("first"):
        paused = run(lead)
    assert traces.tree()[:2] == ["run first interrupted", "  delegation lead interrupted"]
    with truespan.watch() as turn, trace("second"):
        run(lead, approved(paused))
    assert "helper" in turn.annotate("done")
    assert traces.one("second").attributes["truespan.failed_delegations"] == 1


def test_a_pause_that_is_resumed_inside_the_block_does_not_interrupt_it(traces, run):
    lead = agent("lead", call("pay"), "done", tools=[pay])
    with trace("chat"):
        run(lead, approved(run(lead)))
    assert traces.tree()[0] == "run chat success"


def test_a_stream_that_begins_after_its_block_is_a_run_of_its_own(traces):
    async def main():
        with trace("chat"):
            result = Runner.run_streamed(agent("lead", OSError("down")), "hi")
        with pytest.raises(OSError):
            async for _ in result.stream_events():
                pass

    asyncio.run(main())
    assert traces.one("lead").attributes["truespan.kind"] == "run"


def test_a_reader_that_leaves_a_generator_interrupts_its_block(traces):
    async def answers():
        with trace("chat"):
            yield await Runner.run(agent("lead", "done"), "hi")

    async def main():
        reading = answers()
        await asyncio.ensure_future(anext(reading))
        await reading.aclose()

    asyncio.run(main())
    assert traces.tree() == ["run chat interrupted", "  delegation lead success"]
