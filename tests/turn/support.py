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


def unknown_notice(name="researcher"):
    return f"Note: it is not known whether {name} finished, so this answer may be incomplete."


def outcomes(turn):
    return [f"{step.kind} {step.name} {step.outcome}" for step in turn.steps if step.kind != "model"]


def ask(topic):
    return call("ask_researcher", topic=topic)


def lead(*script, tools=(), **options):
    """A real agent, whose researcher fails for the topic "bad"."""
    create_agent = pytest.importorskip("langchain.agents").create_agent

    def researcher(line):
        return create_agent(ScriptedModel(script=[line]), [], name="researcher")

    good, bad = researcher("Sales are up."), researcher(RuntimeError("rate limit exceeded"))

    @tool
    def ask_researcher(topic: str) -> str:
        """Ask the researcher."""
        try:
            return (bad if topic == "bad" else good).invoke(QUESTION)["messages"][-1].content
        except RuntimeError as error:
            raise ToolException(str(error)) from error

    ask_researcher.handle_tool_error = True
    return create_agent(ScriptedModel(script=script), [ask_researcher, *tools], name="lead", **options)
