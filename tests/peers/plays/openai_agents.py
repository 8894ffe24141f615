"""The OpenAI Agents SDK, with a scripted model or with the real client on a mock."""

import contextlib

import agents
from agents import RunConfig, function_tool, set_tracing_disabled

import truespan

from ...integrations.openai_agents.replies import chat, served
from ...integrations.openai_agents.support import RUNNERS, add, agent, as_tool, ask, broken, call, pay

# The import above has removed the SDK's uploader. The peers listen to its tracing, so that must be on.
set_tracing_disabled(False)


def traced(run, **options):
    run(agent("lead", call("broken"), "Sorry.", tools=[broken]), **options)


def instrumented(run):
    """For a set-up that has only the processor. The plays after this one have the integration too."""
    truespan.instrument()
    traced(run)


def untraced(run):
    traced(run)


def untraced_run(run):
    traced(run, run_config=RunConfig(tracing_disabled=True))


def grouped(run):
    with agents.trace("chat"):
        traced(run)


def failed_helper(run):
    helper = agent("helper", RuntimeError("overloaded"))
    run(agent("lead", ask("ask_helper"), "Sorry.", tools=[as_tool(helper)]))


def hand_off(run):
    writer = agent("writer", call("add"), "Done.", tools=[add])
    run(agent("lead", call("transfer_to_writer"), handoffs=[writer]))


def failed_hand_off(run):
    with contextlib.suppress(RuntimeError):
        run(agent("lead", call("transfer_to_writer"), handoffs=[agent("writer", RuntimeError("down"))]))


def rescued(run):
    run(
        agent("lead", call("add"), tools=[add]), max_turns=1, error_handlers={"max_turns": lambda _: "Sorry."}
    )


def paused(run):
    run(agent("lead", call("pay"), tools=[pay]))


def unknown_tool(run):
    config = RunConfig(tool_not_found_behavior="return_error_to_model")
    run(agent("lead", call("nope"), "Sorry."), run_config=config)


def flagged(run):
    tool = function_tool(lambda: {"isError": True, "content": "denied"}, name_override="read")
    run(agent("lead", call("read"), "Sorry.", tools=[tool]))


def answered(run):
    run(agents.Agent(name="lead", model=served(chat("Hello."))))


def filtered(run):
    run(agents.Agent(name="lead", model=served(chat("Well,", "content_filter"))))


def play(name, mode, callbacks):
    set_tracing_disabled(name == "untraced")
    globals()[name](RUNNERS[mode or "run"])
