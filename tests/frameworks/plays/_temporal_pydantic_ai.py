"""A workflow that runs an agent of Pydantic AI."""

from datetime import timedelta

from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
from temporalio import workflow
from temporalio.common import RetryPolicy

from . import _temporal

_agents = []


def durability():
    once = {"start_to_close_timeout": timedelta(minutes=1), "retry_policy": RetryPolicy(maximum_attempts=1)}
    return TemporalDurability(activity_config=once)


@workflow.defn
class Ask:
    @workflow.run
    async def run(self, carrier: dict[str, str]) -> list[str]:
        import truespan  # as a workflow's own file would, in the sandbox

        with truespan.watch(carrier=carrier) as turn, truespan.run("team"):
            for agent in _agents:
                try:
                    answer = (await agent.run("Go")).output
                except Exception:
                    answer = ""
        return [answer, turn.report()]


def run(mode, *agents):
    """Runs each agent in turn, and swallows their failures."""
    _agents[:] = agents
    return _temporal.execute(mode, Ask, PydanticAIPlugin(), plugins=[AgentPlugin(each) for each in agents])
