"""The legacy executor, in the ways that only a live run shows."""

import asyncio

import pytest
from langchain_core.tools import ToolException

from ...scenarios import cast
from ...scenarios.executors import QUESTION, SEARCH, executor
from ...scenarios.playing import ASYNC, SYNC, Run

pytest.importorskip("langchain_classic")


def sold_out(query):
    raise ToolException("sold out")


@pytest.mark.parametrize("mode", SYNC + ASYNC)
def test_a_named_executor_whose_direct_tool_fails_has_no_answer(traces, mode):
    Run(mode)(executor(SEARCH, search=sold_out, return_direct=True, name="clerk"), QUESTION)

    assert traces.tree() == ["run clerk error", "  tool search error"]
    assert traces.one("clerk").status.description == "sold out"


def test_an_executor_in_a_tool_is_a_delegation_and_its_limit_fails_that_tool(traces):
    clerk = executor(SEARCH, max_iterations=1, name="clerk")
    cast.make_tool("ask", lambda: clerk.invoke(QUESTION)["output"]).invoke({})

    assert traces.tree() == ["tool ask error", "  delegation clerk error", "    tool search success"]


def test_an_executor_that_runs_out_of_time_has_spent_its_budget(traces):
    clerk = executor(SEARCH, max_execution_time=0.2, max_iterations=None)
    clerk.tools[0].coroutine = lambda query: asyncio.sleep(30)
    asyncio.run(clerk.ainvoke(QUESTION))

    assert traces.one("AgentExecutor").attributes["error.type"] == "budget_exhausted"


def test_an_executor_whose_model_says_the_fixed_sentence_has_answered(traces):
    executor("Final Answer: Agent stopped due to max iterations.").invoke(QUESTION)

    assert traces.tree() == ["run AgentExecutor success"]
