"""Pydantic AI agents with a scripted model."""

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from ..cast import ANSWER, DOWN, scenario, usage

ENVIRONMENT = "pydantic-ai"
SWITCHES = {"PYDANTIC_AI_NO_VERSION_CHECK": "1", "PYDANTIC_AI_NO_BANNER": "1"}
SET_UPS = ("beside",)


def trace_alone(provider):
    Agent.instrument_all()


@scenario("sync", "async")
def tool_raises(mode):
    def reply(messages, info):
        spent, given = usage()
        part = ToolCallPart("lookup", {}) if len(messages) == 1 else TextPart(ANSWER)
        return ModelResponse([part], usage=RequestUsage(input_tokens=spent, output_tokens=given))

    def lookup():
        raise ConnectionError(DOWN)

    lead = Agent(FunctionModel(reply), name="lead", tools=[lookup])
    return lead.run_sync("Go") if mode == "sync" else lead.run("Go")
