"""The OpenAI Agents SDK with a scripted model."""

from agents import set_tracing_disabled

from ...integrations.openai_agents.support import RUNNERS, agent, broken, call

# The import above has removed the SDK's uploader. The peers listen to its tracing, so that must be on.
set_tracing_disabled(False)


def play(name, mode, callbacks):
    set_tracing_disabled(name == "untraced")
    RUNNERS[mode or "run"](agent("lead", call("broken"), "Sorry.", tools=[broken]))
