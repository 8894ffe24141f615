import asyncio

import pytest

pytest.importorskip("agents")

from agents import MaxTurnsExceeded, Runner, RunState, function_tool, handoff

from .support import Hang, add, agent, as_tool, ask, broken, call, error_type, pay, reason

TARGET = "truespan.delegation.target"


@pytest.fixture(params=[{}, {"on_stream": lambda event: None}], ids=["plain", "on_stream"])
def how(request):
    """An agent used as a tool is itself run or streamed."""
    return request.param


def test_an_agent_used_as_a_tool_is_a_delegation_under_that_tool(traces, run, how):
    helper = agent("helper", call("broken"), "no luck", tools=[broken])
    run(agent("lead", ask("ask_helper"), "done", tools=[as_tool(helper, **how)]))
    assert traces.tree() == [
        "run lead success",
        "  tool ask_helper success",
        "    delegation helper success",
        "      tool broken error",
    ]
    assert traces.one("ask_helper").attributes[TARGET] == "helper"
    assert traces.one("broken").attributes["gen_ai.agent.name"] == "helper"


@pytest.mark.parametrize(
    ("turn", "why"), [(RuntimeError("overloaded"), "overloaded"), (call("add"), "Max turns (1) exceeded")]
)
def test_a_failed_agent_fails_its_tool_and_is_counted_on_the_run(traces, run, how, turn, why):
    tool = as_tool(agent("helper", turn, tools=[add]), max_turns=1, **how)
    run(agent("lead", ask("ask_helper"), "done", tools=[tool]))
    assert traces.tree()[:3] == ["run lead success", "  tool ask_helper error", "    delegation helper error"]
    assert reason(traces.one("helper")) == reason(traces.one("ask_helper")) == why
    assert traces.one("lead").attributes["truespan.failed_delegations"] == 1


def test_an_agent_that_never_started_is_a_failed_delegation(traces, run):
    run(agent("lead", call("ask_helper", {"wrong": 1}), "done", tools=[as_tool(agent("helper"))]))
    assert traces.tree() == ["run lead success", "  tool ask_helper error", "    delegation helper error"]
    assert traces.one("helper").attributes["truespan.inferred"]


def test_an_agent_whose_tool_times_out_is_cancelled_with_that_reason(traces, run):
    hang = Hang()
    tool = as_tool(agent("helper", call("hang"), tools=[hang.tool]))
    tool.timeout_seconds = 0.5
    run(agent("lead", ask("ask_helper"), "done", tools=[tool]))
    assert traces.tree()[:3] == [
        "run lead success",
        "  tool ask_helper cancelled",
        "    delegation helper cancelled",
    ]
    assert "timed out" in reason(traces.one("helper"))


def test_a_run_inside_an_ordinary_tool_is_a_delegation(traces, run):
    @function_tool
    async def consult() -> str:
        try:
            return (await Runner.run(agent("expert", RuntimeError("down")), "hi")).final_output
        except RuntimeError:
            return "my own guess"

    run(agent("lead", call("consult"), "done", tools=[consult]))
    assert traces.tree()[:3] == ["run lead success", "  tool consult success", "    delegation expert error"]
    assert traces.one("consult").attributes[TARGET] == "expert"


def test_a_hand_off_is_a_successful_tool_and_each_target_a_delegation(traces, run):
    editor = agent("editor", call("add"), "final", tools=[add])
    writer = agent("writer", call("transfer_to_editor"), handoffs=[editor])
    run(agent("lead", call("transfer_to_writer", call_id="h1"), handoffs=[writer]))
    assert traces.tree() == [
        "run lead success",
        "  tool transfer_to_writer success",
        "  delegation editor success",
        "    tool add success",
        "  delegation writer success",
        "    tool transfer_to_editor success",
    ]
    attributes = traces.one("transfer_to_writer").attributes
    assert (attributes[TARGET], attributes["gen_ai.tool.call.id"]) == ("writer", "h1")
    assert traces.one("writer").end_time <= traces.one("editor").start_time
    assert traces.one("editor").attributes["truespan.output.size"] == len("final")


def test_a_target_that_fails_does_not_fail_the_hand_off(traces, run):
    with pytest.raises(RuntimeError):
        run(agent("lead", call("transfer_to_writer"), handoffs=[agent("writer", RuntimeError("down"))]))
    assert traces.tree() == [
        "run lead error",
        "  tool transfer_to_writer success",
        "  delegation writer error",
        "    model ScriptedModel error",
    ]


def test_a_target_that_gets_no_turn_is_a_failed_delegation(traces, run):
    with pytest.raises(MaxTurnsExceeded):
        run(agent("lead", call("transfer_to_writer"), handoffs=[agent("writer")]), max_turns=1)
    assert traces.tree() == [
        "run lead error",
        "  tool transfer_to_writer success",
        "  delegation writer error",
    ]


def test_an_error_handler_rescues_the_run_but_not_the_delegation(traces, run):
    lead = agent("lead", call("transfer_to_writer"), handoffs=[agent("writer")])
    assert run(lead, max_turns=1, error_handlers={"max_turns": lambda _: "sorry"}).final_output == "sorry"
    assert traces.tree() == [
        "run lead success",
        "  tool transfer_to_writer success",
        "  delegation writer error",
    ]


def test_an_error_handler_for_a_wrong_answer_does_not_rescue_the_delegation(traces, run):
    lead = agent("lead", call("transfer_to_counter"), handoffs=[agent("counter", "many", output_type=int)])
    assert run(lead, error_handlers={"invalid_final_output": lambda _: 0}).final_output == 0
    assert traces.tree() == [
        "run lead success",
        "  tool transfer_to_counter success",
        "  delegation counter error",
        "    tool int error",
    ]


def refuse(context):
    raise PermissionError("off duty")


def test_a_hand_off_that_raises_fails_the_run(traces, run):
    with pytest.raises(PermissionError):
        run(agent("lead", call("transfer_to_writer"), handoffs=[handoff(agent("writer"), on_handoff=refuse)]))
    assert traces.tree() == [
        "run lead error",
        "  tool transfer_to_writer error",
        "    delegation writer error",
    ]


def test_a_hand_off_whose_error_became_text_keeps_its_exception(traces, run):
    def explain(context, error):
        return "Stay here"

    route = handoff(agent("writer"), on_handoff=refuse, failure_error_function=explain)
    lead = agent("lead", call("transfer_to_writer"), "done", handoffs=[route])
    run(lead)
    assert traces.tree() == [
        "run lead success",
        "  tool transfer_to_writer error",
        "    delegation writer error",
    ]
    assert error_type(traces.one("transfer_to_writer")) == "PermissionError"
    assert "Stay here" in str(lead.model.last_call.input)
    assert route.failure_error_function is explain


def test_a_second_hand_off_in_one_turn_is_a_delegation_that_was_lost(traces, run):
    calls = [call("transfer_to_writer"), call("transfer_to_editor")]
    run(agent("lead", calls, handoffs=[agent("writer", "done"), agent("editor")]))
    assert traces.tree() == [
        "run lead success",
        "  tool transfer_to_editor error",
        "    delegation editor error",
        "  tool transfer_to_writer success",
        "  delegation writer success",
    ]


def resume(traces, run, lead, result, approve=True):
    traces.exporter.clear()
    state = asyncio.run(RunState.from_json(lead, result.to_state().to_json()))
    for item in state.get_interruptions():
        (state.approve if approve else state.reject)(item)
    return run(lead, state)


def test_a_pause_is_interrupted_and_the_approved_call_runs_once(traces, run):
    lead = agent("lead", [call("pay", call_id="p1"), call("add")], "done", tools=[pay, add])
    result = run(lead)
    assert traces.tree() == ["run lead interrupted", "  tool add success", "  tool pay interrupted"]
    resume(traces, run, lead, result)
    assert traces.tree() == ["run lead success", "  tool pay success"]
    assert traces.one("pay").attributes["gen_ai.tool.call.id"] == "p1"


def test_a_rejected_call_is_an_error_that_does_not_climb(traces, run):
    lead = agent("lead", call("pay", call_id="p1"), "done", tools=[pay])
    resume(traces, run, lead, run(lead), approve=False)
    assert traces.tree() == ["run lead success", "  tool pay error"]
    span = traces.one("pay")
    assert (error_type(span), span.attributes["gen_ai.tool.call.id"]) == ("approval_rejected", "p1")


def test_a_standing_rejection_fails_each_call_once(traces, run):
    lead = agent("lead", call("pay"), call("pay"), "done", tools=[pay])
    state = run(lead).to_state()
    state.reject(*state.get_interruptions(), always_reject=True)
    traces.exporter.clear()
    run(lead, state)
    assert traces.tree() == ["run lead success", "  tool pay error", "  tool pay error"]


def test_a_timeout_beside_a_pause_stays_a_timeout(traces, run):
    run(agent("lead", [call("pay"), call("hang")], tools=[pay, Hang(timeout=0.01).tool]))
    assert traces.tree() == ["run lead interrupted", "  tool hang cancelled", "  tool pay interrupted"]


@pytest.mark.parametrize(("approve", "outcome"), [(True, "success"), (False, "error")])
def test_a_pause_inside_an_agent_tool_interrupts_all_above_it(traces, run, how, approve, outcome):
    tool = as_tool(agent("helper", call("pay"), "ok", tools=[pay]), **how)
    lead = agent("lead", ask("ask_helper"), "done", tools=[tool])
    result = run(lead)
    shape = ["run lead {0}", "  tool ask_helper {0}", "    delegation helper {0}", "      tool pay {1}"]
    assert traces.tree() == [line.format("interrupted", "interrupted") for line in shape]
    resume(traces, run, lead, result, approve)
    assert traces.tree() == [line.format("success", outcome) for line in shape]


def test_a_rejected_agent_tool_is_a_failed_delegation(traces, run):
    lead = agent("lead", ask("ask_helper"), "done", tools=[as_tool(agent("helper"), needs_approval=True)])
    resume(traces, run, lead, run(lead), approve=False)
    assert traces.tree() == ["run lead success", "  tool ask_helper error", "    delegation helper error"]


def test_a_run_resumed_after_a_hand_off_goes_on_in_the_delegation(traces, run):
    lead = agent(
        "lead", call("transfer_to_clerk"), handoffs=[agent("clerk", call("pay"), "done", tools=[pay])]
    )
    result = run(lead)
    assert traces.tree()[2:] == ["  delegation clerk interrupted", "    tool pay interrupted"]
    resume(traces, run, lead, result)
    assert traces.tree() == ["run lead success", "  delegation clerk success", "    tool pay success"]


def test_an_agent_that_answers_with_its_tools_error_has_not_recovered(traces, run):
    helper = agent("helper", call("broken"), tools=[broken], tool_use_behavior="stop_on_first_tool")
    run(agent("lead", ask("ask_helper"), "done", tools=[as_tool(helper)]))
    assert traces.tree() == [
        "run lead success",
        "  tool ask_helper error",
        "    delegation helper error",
        "      tool broken error",
    ]
    assert reason(traces.one("helper")) == "rate limit exceeded"


def test_an_agent_that_answers_with_a_result_beside_an_error_succeeds(traces, run):
    calls = [call("add"), call("broken")]
    run(agent("lead", calls, tools=[add, broken], tool_use_behavior="stop_on_first_tool"))
    assert traces.tree() == ["run lead success", "  tool add success", "  tool broken error"]
