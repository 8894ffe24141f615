import asyncio
import contextlib

import pytest

pytest.importorskip("agents")

from agents import (
    Agent,
    AgentsException,
    ModelRefusalError,
    RunState,
    ToolsToFinalOutputResult,
    function_tool,
)
from openai.types.responses import ResponseFunctionWebSearch

import truespan

from .replies import chat, response, served
from .support import add, agent, as_tool, ask, at_once, broken, call, error_type, pay, reason

UNUSABLE = {
    "chat filtered": (chat(None, "content_filter"), "withheld"),
    "chat filtered midway": (chat("Well,", "content_filter"), "withheld"),
    "chat refused": (chat(None, refusal="I cannot."), "refused: I cannot."),
    "chat cut off": (chat(None, "length"), "cut off"),
    "response filtered": (response(incomplete="content_filter"), "withheld"),
    "response refused": (response(refusal="I cannot."), "refused: I cannot."),
    "response cut off": (response(incomplete="max_output_tokens"), "cut off"),
}


@pytest.mark.parametrize(("reply", "why"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_reply_fails_the_call_its_agent_and_the_tool_that_asked(traces, run, reply, why):
    helper = Agent(name="helper", model=served(reply))
    run(agent("lead", ask("ask_helper"), "done", tools=[as_tool(helper)]))
    assert traces.tree() == [
        "run lead success",
        "  tool ask_helper error",
        "    delegation helper error",
        "      model gpt-x error",
    ]
    assert why in reason(traces.one("gpt-x"))


@pytest.mark.parametrize(("reply", "why"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_reply_has_its_type_and_its_tokens(traces, run, reply, why):
    with contextlib.suppress(AgentsException):
        run(Agent(name="lead", model=served(reply)))
    assert traces.tree() == ["run lead error", "  model gpt-x error"]
    span = traces.one("gpt-x")
    assert (error_type(span), span.attributes["gen_ai.usage.output_tokens"]) == ("unusable_reply", 5)
    assert why in reason(span)


@pytest.mark.parametrize("reply", [chat("Once upon", "length"), chat(""), response(""), response("Hi.")])
def test_a_cut_off_text_and_an_empty_reply_that_stopped_normally_are_answers(traces, run, reply):
    run(Agent(name="lead", model=served(reply)))
    assert traces.tree(models=True) == ["run lead success", "  model gpt-x success"]


def test_a_withheld_reply_that_the_sdk_returns_fails_the_agent_handed_to_and_the_run(traces, run):
    writer = Agent(name="writer", model=served(chat("Well,", "content_filter")))
    assert run(agent("lead", call("transfer_to_writer"), handoffs=[writer])).final_output == "Well,"
    assert error_type(traces.one("lead")) == error_type(traces.one("writer")) == "unusable_reply"


def test_what_an_error_handler_supplies_for_a_refusal_is_an_answer(traces, run):
    lead = Agent(name="lead", model=served(*[response(refusal="No.")] * 2))
    assert run(lead, error_handlers={"model_refusal": lambda _: "Sorry."}).final_output == "Sorry."
    assert traces.tree() == ["run lead success", "  model gpt-x error"]
    with pytest.raises(ModelRefusalError):
        run(lead, error_handlers={"model_refusal": lambda _: None})


def test_an_invalid_structured_answer_is_one_failed_tool_under_a_rescued_run(traces, run):
    run(agent("lead", "many", output_type=int), error_handlers={"invalid_final_output": lambda _: 0})
    assert traces.tree(models=True) == [
        "run lead success",
        "  model ScriptedModel success",
        "  tool int error",
    ]


def test_an_empty_structured_answer_that_the_sdk_asks_for_again_is_no_failure(traces, run):
    assert run(agent("lead", "", '{"response": 3}', output_type=int)).final_output == 3
    assert traces.tree() == ["run lead success"]


def test_arguments_that_do_not_parse_fail_the_tool_and_not_the_model(traces, run):
    run(agent("lead", call("add", '{"a": '), tools=[add], tool_use_behavior="stop_on_first_tool"))
    assert traces.tree() == ["run lead error", "  tool add error"]
    assert error_type(traces.one("lead")) == error_type(traces.one("add"))


def test_a_failed_hosted_search_does_not_fail_the_reply_that_reports_it(traces, run):
    search = ResponseFunctionWebSearch(
        id="w", type="web_search_call", status="failed", action={"type": "search", "query": "acme"}
    )
    run(agent("lead", at_once(run, search), "done"))
    assert traces.tree() == ["run lead success", "  tool web_search error"]
    assert traces.one("web_search").attributes["gen_ai.tool.type"] == "extension"


@pytest.mark.parametrize(
    ("answer", "outcome"), [(lambda text: text, "error"), (lambda _: "Later.", "success")]
)
def test_an_application_that_ends_the_loop_in_its_own_words_has_answered(traces, run, answer, outcome):
    def decide(_, results):
        return ToolsToFinalOutputResult(True, answer(results[0].output))

    run(agent("lead", call("broken"), tools=[broken], tool_use_behavior=decide))
    assert traces.tree() == [f"run lead {outcome}", "  tool broken error"]


def test_no_code_of_a_tools_result_is_run_for_us(traces, run):
    ran = []

    class Lazy:
        def __str__(self):
            ran.append("str")
            return "rows"

        def __eq__(self, other):
            ran.append("eq")
            return False

    def play():
        tool = function_tool(lambda: Lazy(), name_override="query")
        run(agent("lead", call("query"), tools=[tool], tool_use_behavior="stop_on_first_tool"))
        calls, ran[:] = ran[:], []
        return calls

    truespan.instrument(classify=lambda *_: ("error", "stale"))
    with_us = play()
    assert traces.tree() == ["run lead error", "  tool query error"]
    truespan.uninstrument()
    assert with_us == play()


def test_a_resume_links_to_its_pause_and_tells_of_the_hand_off_that_failed_before(traces, run):
    helper = as_tool(agent("helper", RuntimeError("overloaded")))
    lead = agent("lead", ask("ask_helper"), call("pay"), "done", tools=[helper, pay])
    state = asyncio.run(RunState.from_json(lead, run(lead).to_state().to_json()))
    state.approve(*state.get_interruptions())
    with truespan.watch() as turn:
        run(lead, state)
    paused, resumed = traces.all("lead")
    assert paused.attributes["truespan.waiting_for"] == ("pay",)
    assert [link.context.span_id for link in resumed.links] == [paused.context.span_id]
    assert resumed.attributes["truespan.has_failed_delegation"]
    assert "overloaded" in turn.annotate("done")
