"""What the adapter's spans say, beyond their outcome."""

import json

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

import truespan
from truespan.cli.demo.model import ScriptedModel

from ...scenarios import SCENARIOS, cast
from ...scenarios.cast import agent, call
from ...scenarios.playing import QUESTION

THREAD = {"configurable": {"thread_id": "conversation-7"}}


def play(traces, name, mode="invoke"):
    if not SCENARIOS[name].is_available:
        pytest.skip(f"needs {SCENARIOS[name].needs}")
    SCENARIOS[name].play(mode, traces.tracer)


def test_spans_follow_the_genai_conventions(traces):
    agent("lead", [cast.search()], call("search"), "Sales are up.").invoke(QUESTION, THREAD)

    assert dict(traces.one("invoke_agent lead").attributes) == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "lead",
        "gen_ai.conversation.id": "conversation-7",
        "truespan.kind": "run",
        "truespan.outcome": "success",
        "truespan.output.size": len("Sales are up."),
        "truespan.failed_steps": 0,
        "truespan.failed_delegations": 0,
    }
    tool = dict(traces.one("execute_tool search").attributes)
    assert tool.pop("gen_ai.tool.call.id").startswith("call_")
    assert tool == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": "A tool.",
        "gen_ai.agent.name": "lead",
        "gen_ai.conversation.id": "conversation-7",
        "truespan.kind": "tool",
        "truespan.outcome": "success",
        "truespan.output.size": len("Error rates fell by 3%"),
    }
    model = traces.all("chat scripted")[-1].attributes
    assert model["gen_ai.request.model"] == "scripted" and model["gen_ai.provider.name"]
    assert (model["gen_ai.usage.input_tokens"], model["gen_ai.usage.output_tokens"]) == (60, 3)


def test_a_raised_tool_keeps_its_exception_and_the_run_names_the_node(traces):
    play(traces, "raised_tool")

    (event,) = traces.one("fetch_report").events
    assert event.attributes["exception.type"] == "RuntimeError"
    assert event.attributes["exception.stacktrace"].endswith("RuntimeError: rate limit exceeded\n")
    assert traces.one("lead").attributes["truespan.failed_node"] == "tools"


def test_an_answer_built_on_a_failed_hand_off_can_be_found(traces):
    play(traces, "failed_delegation_is_caught")

    run = traces.one("lead").attributes
    assert (run["truespan.failed_steps"], run["truespan.failed_delegations"]) == (3, 1)
    assert run["truespan.has_failed_delegation"] is True
    assert traces.one("ask").attributes["truespan.delegation.target"] == "researcher"


def test_a_call_that_never_ran_is_flagged_and_has_no_invented_stack(traces):
    play(traces, "unknown_tool")

    span = traces.one("no_such_tool")
    assert span.attributes["truespan.inferred"] is True
    assert span.attributes["error.type"] == "unknown_tool"
    assert "exception.stacktrace" not in span.events[0].attributes


def test_a_result_after_the_runs_failure_is_a_linked_record_and_later_calls_stay_in_the_trace(traces):
    play(traces, "step_timeout_leaves_a_thread", "ainvoke")

    crawl = traces.one("crawl")
    assert crawl.attributes["truespan.forced_end"] == "parent_failed"
    (late,) = (span for span in traces.all("truespan.late_result") if span.parent == crawl.context)
    assert late.attributes["truespan.late.outcome"] == "success"
    assert late.links[0].context == crawl.context and "truespan.kind" not in late.attributes
    last_call = traces.all("chat scripted")[-1]
    assert last_call.start_time > crawl.end_time
    assert traces.parent(last_call).name == "invoke_agent researcher"


def test_a_cancelled_step_keeps_its_own_end_time(traces):
    play(traces, "failing_sibling", "ainvoke")

    assert traces.one("crawl").end_time < traces.one("researcher").end_time < traces.one("team").end_time
    assert "truespan.forced_end" not in traces.one("crawl").attributes


def test_an_unknown_tool_after_a_resume_is_seen(traces):
    options = {"checkpointer": InMemorySaver(), "interrupt_before": ["tools"]}
    lead = agent("lead", [cast.search()], call("no_such_tool"), "Sorry.", **options)
    lead.invoke(QUESTION, THREAD)
    lead.invoke(None, THREAD)

    assert traces.tree() == ["run lead interrupted", "run lead success", "  tool no_such_tool error"]


def test_a_failure_in_the_history_is_not_reported_again(traces):
    worker = agent("worker", [cast.search()], call("no_such_tool"), "Sorry.")
    team = cast.graph("team", [("work", worker), ("echo", lambda state: state)], checkpointer=InMemorySaver())
    team.invoke(QUESTION, THREAD)
    team.invoke(QUESTION, THREAD)

    assert len(traces.all("no_such_tool")) == 2


def hand_off_team(goto, target):
    @tool
    def escalate():
        """Hand off."""
        return Command(goto=goto, graph=Command.PARENT)

    builder = StateGraph(MessagesState)
    builder.add_node("triage", agent("triage", [escalate], call("escalate")))
    builder.add_node("billing", target)
    builder.add_edge(START, "triage")
    return builder.compile(name="team")


def test_a_hand_offs_target_is_a_delegation_even_as_a_plain_node(traces):
    with pytest.raises(ValueError, match="closed"):
        hand_off_team("billing", lambda state: cast.raising(ValueError("closed"))()).invoke(QUESTION)

    assert traces.tree() == [
        "run team error",
        "  delegation billing error",
        "  delegation triage success",
        "    tool escalate success",
    ]
    assert traces.one("escalate").attributes["truespan.delegation.target"] == "billing"


def test_a_hand_off_whose_target_never_starts_is_a_failed_delegation(traces):
    hand_off_team("sales", lambda state: {}).invoke(QUESTION)

    assert traces.tree()[:2] == ["run team success", "  delegation sales error"]
    assert "never started" in traces.one("sales").status.description


def test_a_tool_whose_name_only_looks_like_a_hand_off_delegates_nothing(traces):
    transfer = cast.make_tool("transfer_to_savings", lambda: "moved")
    agent("lead", [transfer], call("transfer_to_savings"), "Done.").invoke(QUESTION)

    assert traces.tree() == ["run lead success", "  tool transfer_to_savings success"]


def test_an_unnamed_agent_takes_the_name_of_its_node_or_tool_and_never_its_callers(traces):
    lead = agent("lead", [cast.as_tool(cast.researcher(None), "ask_expert")], call("ask_expert"), "Done.")
    cast.graph("team", [("lead", lead), ("review", cast.researcher(None))]).invoke(QUESTION)

    delegations = [line.split()[1] for line in traces.tree() if "delegation" in line]
    assert delegations == ["lead", "ask_expert", "review"]


def test_plumbing_makes_no_spans_but_a_chain_that_calls_a_model_is_a_run(traces):
    prompt = ChatPromptTemplate([("user", "{topic}")])
    (prompt | (lambda value: value)).invoke({"topic": "Acme"})
    assert not traces.spans

    chain = prompt | ScriptedModel(script=["Fine."]) | StrOutputParser()
    chain.with_config(run_name="summarise").invoke({"topic": "Acme"})
    assert traces.tree(models=True) == ["run summarise success", "  model scripted success"]


def test_the_functional_apis_tasks_are_no_delegations(traces):
    @task
    def look():
        return cast.search().invoke({})

    @entrypoint()
    def workflow(_):
        return look().result()

    workflow.invoke("go")

    assert traces.tree() == ["run workflow success", "  tool search success"]


def test_content_is_off_by_default(traces):
    play(traces, "agent_as_a_tool")

    everything = "".join(span.to_json() for span in traces.spans)
    assert "Acme" not in everything and "Sales" not in everything and "Error rates" not in everything


def test_captured_content_is_redacted_capped_and_valid_json(traces):
    truespan.instrument(capture_content=True, redact=lambda text: text.replace("Acme", "***"))
    history = [{"role": "user", "content": f"{number} Acme " + "é" * 900} for number in range(50)]
    agent("lead", [cast.search()], call("search", query="Acme"), "Acme " * 5000).invoke({"messages": history})

    assert "Acme" not in "".join(span.to_json() for span in traces.spans)
    assert traces.one("search").attributes["gen_ai.tool.call.arguments"] == '{"query": "***"}'
    assert traces.one("search").attributes["gen_ai.tool.call.result"] == "Error rates fell by 3%"
    first, last = (span.attributes for span in traces.all("chat scripted"))
    for text in (first["gen_ai.input.messages"], last["gen_ai.output.messages"]):
        assert len(text.encode()) <= 4000
    assert json.loads(first["gen_ai.input.messages"])[-1]["parts"][0]["content"].startswith("49 ***")
    assert json.loads(first["gen_ai.output.messages"])[0]["parts"][0]["name"] == "search"
    assert json.loads(last["gen_ai.output.messages"])[0]["role"] == "assistant"


def test_classify_sees_the_tools_own_envelope(traces):
    truespan.instrument(classify=lambda name, result: None if result["ok"] else ("error", result["why"]))
    lookup = cast.make_tool("lookup", lambda: {"ok": False, "why": "no such customer"})
    agent("lead", [lookup], call("lookup"), "Sorry.").invoke(QUESTION)

    assert traces.tree() == ["run lead success", "  tool lookup error"]
    assert traces.one("lookup").status.description == "no such customer"


class Hostile:
    def _refuse(self):
        raise RuntimeError("no")

    type = content = isError = property(_refuse)
    __str__ = _refuse


@pytest.mark.parametrize(
    "result", [None, b"\xff", {1: {2}}, [[[[[]]]]], {"goto": 1}, {"messages": 3}, Hostile()]
)
def test_an_odd_result_reaches_the_caller_and_is_a_success(traces, result):
    truespan.instrument(capture_content=True)

    assert cast.make_tool("odd", lambda: result).invoke({}) is result
    assert cast.make_tool("odd", lambda: [result]).invoke({})[0] is result
    assert traces.tree() == ["tool odd success"] * 2
