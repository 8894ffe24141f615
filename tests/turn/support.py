"""Small agents, and steps that end as a test needs."""

import pytest
from langchain_core.tools import ToolException, tool

import truespan
from truespan.cli.demo.model import ScriptedModel, call

QUESTION = {"messages": [{"role": "user", "content": "How is Acme doing?"}]}


def fail(name, reason="rate limit exceeded"):
    with truespan.delegation(name) as step:
        step.fail(reason)


def succeed(name):
    with truespan.delegation(name):
        pass


def turn_with_failure(name="researcher", reason="rate limit exceeded"):
    with truespan.watch() as turn:
        fail(name, reason)
    return turn


def notices(turn, answer="Fine."):
    return turn.annotate(answer).split("\n\n")[1:]


def failure_notice(name="researcher", reason="rate limit exceeded"):
    return f"Note: {name} could not finish ({reason}), so nothing from that step is in this answer."


def partial_notice(name="researcher", reason="rate limit exceeded"):
    return (
        f"Note: {name} could not finish one task ({reason}) but finished another, "
        "so this answer may be incomplete."
    )


def unknown_notice(name="researcher"):
    return f"Note: it is not known whether {name} finished, so this answer may be incomplete."


def outcomes(turn):
    return [f"{step.kind} {step.name} {step.outcome}" for step in turn.steps if step.kind != "model"]


def ask(luck, topic="Acme"):
    return call("ask_researcher", topic=topic, is_up=luck != "bad")


def lead(*script, tools=(), **options):
    """A real agent, whose researcher fails for `ask("bad")`."""
    create_agent = pytest.importorskip("langchain.agents").create_agent

    def researcher(line):
        return create_agent(ScriptedModel(script=[line]), [], name="researcher")

    good, bad = researcher("Sales are up."), researcher(RuntimeError("rate limit exceeded"))

    @tool
    def ask_researcher(topic: str, is_up: bool) -> str:
        """Ask the researcher."""
        try:
            return (good if is_up else bad).invoke(QUESTION)["messages"][-1].content
        except RuntimeError as error:
            raise ToolException(str(error)) from error

    ask_researcher.handle_tool_error = True
    return create_agent(ScriptedModel(script=script), [ask_researcher, *tools], name="lead", **options)
