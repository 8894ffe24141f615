"""A workflow that runs an agent of the OpenAI Agents SDK."""

from datetime import timedelta
from types import SimpleNamespace

from agents import Agent, ModelProvider, Runner, trace
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.contrib.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.contrib.openai_agents.workflow import activity_as_tool

from . import _temporal

_ONCE = {"start_to_close_timeout": timedelta(minutes=1), "retry_policy": RetryPolicy(maximum_attempts=1)}


@activity.defn
async def lookup() -> str:
    return "42"


@workflow.defn
class Ask:
    @workflow.run
    async def run(self, carrier: dict[str, str]) -> list[str]:
        import truespan  # as a workflow's own file would, in the sandbox

        ask = Agent(name="researcher", model="researcher").as_tool("ask", "Ask the researcher.")
        lead = Agent(name="lead", model="lead", tools=[activity_as_tool(lookup, **_ONCE), ask])
        with truespan.watch(carrier=carrier) as turn, trace("team"):
            result = await Runner.run(lead, "Go")
        return [result.final_output, turn.report()]


class _Models(ModelProvider):
    def __init__(self, models):
        self._models = models

    def get_model(self, name):
        # Temporal's converter turns a message's text into an iterator that this client cannot send.
        answer = self._models[name].get_response
        return SimpleNamespace(get_response=lambda **options: answer(**options | {"input": "Go"}))


def run(mode, **models):
    plugin = OpenAIAgentsPlugin(ModelActivityParameters(**_ONCE), _Models(models))
    return _temporal.execute(mode, Ask, plugin, activities=[lookup])
