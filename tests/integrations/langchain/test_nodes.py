"""The nodes of a graph that the user wrote, and whose run it is."""

import json
import sys

import pytest
from langgraph import errors
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph

import truespan
from truespan.cli.demo.model import ScriptedModel

from ...scenarios import SCENARIOS, cast
from ...scenarios.playing import ASYNC, QUESTION, SYNC, Run


def pipeline(rerank=lambda state: {}):
    def generate(state, config):
        return {"messages": [ScriptedModel(script=["Fine."]).invoke("Well?", config)]}

    builder = StateGraph(MessagesState).add_node("rerank", rerank).add_node(generate)
    builder.add_conditional_edges(START, lambda state: "rerank")
    builder.add_conditional_edges("rerank", lambda state: "generate")
    return builder.compile(name="rag")


@pytest.mark.parametrize("mode", SYNC + ASYNC)
def test_each_node_is_a_step_and_no_router_is(traces, mode):
    Run(mode)(pipeline())

    assert traces.tree(models=True, nodes=True) == [
        "run rag success",
        "  node generate success",
        "    model scripted success",
        "  node rerank success",
    ]


@pytest.mark.parametrize(
    "name", ["deepagents_task", "agent_as_a_subgraph", "supervisor_hand_off", "react_agent_runs_out_of_steps"]
)
def test_a_prebuilt_loop_and_a_node_that_is_only_an_agent_make_no_node_step(traces, name):
    if not SCENARIOS[name].is_available:
        pytest.skip(f"needs {SCENARIOS[name].needs}")
    SCENARIOS[name].play("invoke", traces.tracer)

    assert traces.tree(nodes=True) == SCENARIOS[name].tree


@pytest.mark.parametrize("mode", SYNC if sys.version_info < (3, 11) else SYNC + ASYNC)
def test_a_task_is_a_step_and_is_current(traces, mode):
    @task
    def look():
        with traces.tracer.start_as_current_span("GET"):
            return "found"

    @entrypoint()
    def workflow(question):
        return [each.result() for each in (look(), look())]

    Run(mode)(workflow)

    expected = ["run workflow success", *["  node look success", "    span GET"] * 2]
    assert traces.tree(others=True, nodes=True) == expected


def test_a_node_that_passes_on_a_failure_is_not_counted_again(traces):
    with pytest.raises(RuntimeError):
        pipeline(lambda state, config: cast.fetch_report().invoke({}, config)).invoke(QUESTION)

    assert traces.tree(nodes=True) == ["run rag error", "  node rerank error", "    tool fetch_report error"]
    assert traces.one("rag").attributes["truespan.failed_steps"] == 1


def test_without_node_spans_only_a_failed_node_has_one(traces):
    truespan.instrument(node_spans=False)
    pipeline().invoke(QUESTION)
    assert traces.tree(models=True, nodes=True) == ["run rag success", "  model scripted success"]

    traces.exporter.clear()
    SCENARIOS["node_is_retried"].play("invoke", traces.tracer)
    assert traces.tree(nodes=True) == ["run lead success", *["  node charge error"] * 2]


@pytest.mark.parametrize("section", ["metadata", "configurable"])
def test_the_user_is_on_each_step_and_other_metadata_leaves_only_by_name(traces, section):
    truespan.instrument(metadata=["tenant"])
    pipeline().invoke(QUESTION, {section: {"user_id": 7, "tenant": "acme", "key": "hunter2"}, "tags": ["v7"]})

    assert {span.attributes.get("user.id") for span in traces.spans} == {"7"}
    run = traces.one("rag").attributes
    assert (run["truespan.tags"], run["truespan.metadata.tenant"]) == (("v7",), "acme")
    assert "hunter2" not in "".join(span.to_json() for span in traces.spans)


def test_each_agent_has_its_question_and_its_answer(traces):
    pytest.importorskip("deepagents")
    truespan.instrument(capture_content=True)
    cast.deep_agent([cast.researcher()], cast.task("researcher"), "Acme is fine.").invoke(QUESTION)

    said = {
        name: [traces.one(name).attributes[f"truespan.{side}"] for side in ("input", "output")]
        for name in ("lead", "researcher")
    }
    assert said == {
        "lead": ["How is Acme doing?", "Acme is fine."],
        "researcher": ["Look into Acme.", "Sales are up."],
    }
    tool = traces.one("task").attributes
    assert (tool["gen_ai.transfer.target.name"], tool["gen_ai.transfer.mode"]) == (
        "researcher",
        "return_to_caller",
    )


def test_a_node_has_the_state_that_it_read_and_wrote_without_the_history(traces):
    class State(MessagesState):
        query: str

    truespan.instrument(capture_content=True)
    builder = StateGraph(State).add_node("rewrite", lambda state: {"query": "anvils"})
    builder.add_edge(START, "rewrite").compile().invoke({"messages": ["Hello.", "Well?"], "query": "Acme"})

    node = traces.one("rewrite").attributes
    assert json.loads(node["truespan.input"]) == {"messages": "Well?", "query": "Acme"}
    assert json.loads(node["truespan.output"]) == {"query": "anvils"}


@pytest.mark.parametrize("as_subgraph", [False, True])
def test_a_node_that_times_out_says_so_though_its_handler_answers_at_once(traces, as_subgraph):
    if not hasattr(errors, "NodeTimeoutError") or sys.version_info < (3, 11):
        pytest.skip("needs LangGraph's timeouts for nodes")
    researcher = cast.Crawl().researcher()

    async def work(state):
        return await researcher.ainvoke(QUESTION)

    async def apologise(state):
        return {}

    builder = StateGraph(MessagesState)
    builder.add_node("work", researcher if as_subgraph else work, timeout=0.5, error_handler=apologise)
    Run("ainvoke")(builder.add_edge(START, "work").compile(name="lead"))

    for name in ("researcher",) if as_subgraph else ("researcher", "work"):
        assert "exceeded its run timeout" in traces.one(name).status.description
    run = traces.one("lead").attributes
    assert run["truespan.outcome"] == "success" and run["truespan.has_unrecovered_delegation"]
    assert run["truespan.failed_delegations"] == 1
