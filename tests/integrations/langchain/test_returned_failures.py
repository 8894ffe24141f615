"""Failures that a parser raises and a graph returns, and which later success makes one good."""

from typing import TypedDict

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import JsonOutputParser, PydanticToolsParser, StrOutputParser
from langchain_core.tools import ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph

import truespan

from ...scenarios import SCENARIOS, cast
from ...scenarios.hidden import Rating
from ...streams.support import recorded


def test_a_parser_of_text_is_named_when_it_rejects(traces):
    chain = FakeListChatModel(responses=["No JSON here."]) | JsonOutputParser()

    with pytest.raises(ValueError):
        chain.with_config(run_name="rate").invoke("Well?")

    assert traces.tree() == ["run rate error", "  tool JsonOutputParser error"]


def test_a_model_that_fails_in_a_stream_is_no_failure_of_its_parser(traces):
    chain = FakeListChatModel(responses=["Fine."], error_on_chunk_number=2) | StrOutputParser()

    with pytest.raises(Exception, match=r"^$"):
        list(chain.with_config(run_name="write").stream("Well?"))

    assert [line.split()[::2] for line in traces.tree()] == [["run", "error"], ["model", "error"]]


def test_arguments_that_are_no_json_fail_once(traces):
    raw = {"id": "1", "type": "function", "function": {"name": "Rating", "arguments": "{"}}
    model = cast.Replies(script=[AIMessage("", additional_kwargs={"tool_calls": [raw]})])

    with pytest.raises(ValueError):
        (model | PydanticToolsParser(tools=[Rating])).with_config(run_name="rate").invoke("Well?")

    assert traces.tree() == ["run rate error", "  tool Rating error"]


@pytest.mark.parametrize(
    ("name", "hidden"), [("parser_rejects_an_answer", ["Rating"]), ("parser_accepts_the_next_answer", [])]
)
def test_only_an_accepted_answer_makes_a_rejected_one_good(traces, name, hidden):
    with truespan.watch() as turn:
        SCENARIOS[name].play("invoke", traces.tracer)

    assert [step.name for step in turn.hidden_failures] == hidden


class Report(MessagesState):
    question: str
    report: str


@pytest.mark.parametrize(
    ("written", "outcome"),
    [
        ({"report": "Error generating the report", "messages": [AIMessage("Done.")]}, "error"),
        ({"report": "Restart the server."}, "success"),
    ],
)
def test_a_graph_is_judged_by_the_texts_that_it_wrote_and_not_by_its_question(traces, written, outcome):
    def write(state):
        with pytest.raises(RuntimeError):
            cast.fetch_report().invoke({})
        return written

    question = "Error: cannot connect to the database"
    graph = StateGraph(Report).add_node(write).add_edge(START, "write").compile(name="lead")
    graph.invoke({"question": question, "messages": [question]})

    assert traces.tree() == [f"run lead {outcome}", "  tool fetch_report error"]


def watched_live_and_translated(graph, input):
    with truespan.watch() as live:
        streams = recorded(lambda run: run(graph, input))
    yield live
    for events in streams.values():
        with truespan.watch() as turn:
            truespan.translate(events)
        yield turn


@pytest.mark.parametrize(("second", "hidden"), [("ACME", 0), ("GLOBEX", 1)])
def test_a_tool_call_is_a_retry_only_with_the_same_arguments(traces, second, hidden):
    failures = [ToolException("the vendor answered 500")]

    @tool
    def price(symbol: str):
        """Gives a price."""
        if failures:
            raise failures.pop()
        return "7"

    price.handle_tool_error = True
    calls = cast.call("price", symbol="ACME"), cast.call("price", symbol=second)

    for turn in watched_live_and_translated(cast.agent("lead", [price], *calls, "Done."), {"messages": "Hi"}):
        assert len(turn.hidden_failures) == hidden


@pytest.mark.parametrize(("second", "has_notice"), [("Acme's debts", False), ("Globex's history", True)])
def test_a_subgraph_is_a_retry_only_with_the_same_task(traces, second, has_notice):
    class Task(TypedDict):
        topic: str

    replies = ["Error: the archive is down", "Found."]

    def look(state, config):
        return {"topic": cast.make_tool("look", lambda: replies.pop(0)).invoke({}, config)}

    def ask(state, config):
        for topic in ("Acme's debts", second):
            researcher.invoke({"topic": topic}, config)

    researcher = StateGraph(Task).add_node(look).add_edge(START, "look").compile(name="researcher")

    for turn in watched_live_and_translated(cast.graph("lead", [("ask", ask)]), {"messages": "Hi"}):
        assert ("Note:" in turn.annotate("Done.")) is has_notice


@pytest.mark.parametrize(("target", "delegations"), [("savings", []), ("billing", ["billing"])])
def test_a_failed_transfer_is_a_hand_off_only_if_its_target_is_a_node(traces, target, delegations):
    transfer = cast.make_tool(f"transfer_to_{target}", lambda: "Error: the service is down")
    triage = cast.agent("triage", [transfer], cast.call(transfer.name), "Sorry.")

    cast.graph("team", [("triage", triage), ("billing", lambda state: {})]).invoke({"messages": "Hi"})

    failed = [line.split() for line in traces.tree() if line.endswith("error")]
    assert [name for kind, name, _ in failed if kind == "delegation"] == delegations
