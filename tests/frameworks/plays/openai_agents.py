"""OpenAI Agents SDK agents, with the real client on a scripted transport."""

import itertools
import json
import sys

import httpx2
from agents import (
    Agent,
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    function_tool,
    set_trace_processors,
)
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from pydantic import BaseModel

from ..cast import ANSWER, DOWN, NOT_FOUND, OVERLOADED, Hang, scenario, usage

ENVIRONMENT = "openai-agents"
NAMES = {"tool hand_off": "tool transfer_to_writer"}

# The SDK's only processor by default is its upload to OpenAI.
set_trace_processors([])
_call_ids = itertools.count()


def trace_alone(provider):
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)


def says(text=ANSWER, finish_reason="stop"):
    return {"content": text}, finish_reason


def calls(*names, **arguments):
    functions = ({"name": name, "arguments": json.dumps(arguments)} for name in names)
    made = [{"index": index, "type": "function", "function": each} for index, each in enumerate(functions)]
    return {"tool_calls": made}, "tool_calls"


def asks(*others):
    return calls("ask", *others, input="Go")


def blocked():
    return says(None, "content_filter")


def scripted(*lines):
    """Each line is a reply, a `Hang`, or the text of a server's error. The last one repeats."""
    lines = list(lines)

    async def answer(request):
        line = lines.pop(0) if len(lines) > 1 else lines[0]
        if isinstance(line, Hang):
            await line.forever()
        if isinstance(line, str):
            return httpx2.Response(503, json={"error": {"message": line}})
        message = {"role": "assistant", **line[0]}
        if "tool_calls" in message:
            message["tool_calls"] = [
                {**each, "id": f"call_{next(_call_ids)}"} for each in message["tool_calls"]
            ]
        spent, given = usage()
        body = {
            "id": "reply",
            "created": 1,
            "model": "scripted",
            "usage": {"prompt_tokens": spent, "completion_tokens": given, "total_tokens": spent + given},
            "choices": [{"index": 0, "finish_reason": line[1], "message": message, "delta": message}],
        }
        if json.loads(request.content).get("stream"):
            return httpx2.Response(200, text=f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n")
        return httpx2.Response(200, json=body)

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    client = AsyncOpenAI(api_key="none", base_url="https://model.invalid", http_client=http, max_retries=0)
    return OpenAIChatCompletionsModel("scripted", client)


def agent(name, *lines, **options):
    return Agent(name=name, model=scripted(*lines), **options)


def tool(name, *endings, **options):
    """Each ending is a result, an exception or a `Hang`. The last one repeats."""
    endings = list(endings)

    async def function():
        ending = endings.pop(0) if len(endings) > 1 else endings[0]
        if isinstance(ending, Exception):
            raise ending
        return await ending.forever() if isinstance(ending, Hang) else ending

    return function_tool(function, name_override=name, **options)


def looks_up(ending, **options):
    return agent("lead", calls("lookup"), says(), tools=[tool("lookup", ending, **options)])


def lead_of(researcher, *lines, tools=(), **options):
    ask = researcher.as_tool("ask", "Ask the researcher.", **options)
    return agent("lead", *(lines or [asks()]), says(), tools=[ask, *tools])


def hanging(hang):
    return agent("researcher", calls("lookup"), tools=[tool("lookup", hang)])


def send():
    return tool("send", "sent", needs_approval=True)


def sending(name="lead"):
    return agent(name, calls("send"), says(), tools=[send()])


async def result_of(mode, root, question="Go", **options):
    if mode == "async":
        return await Runner.run(root, question, **options)
    result = Runner.run_streamed(root, question, **options)
    async for _ in result.stream_events():
        pass
    return result


async def run(mode, root, question="Go", **options):
    return (await result_of(mode, root, question, **options)).final_output


async def decide(mode, root, is_approved):
    state = (await result_of(mode, root)).to_state()
    (state.approve if is_approved else state.reject)(*state.get_interruptions())
    return await run(mode, root, state)


@scenario("async", "stream")
def answers(mode):
    return run(mode, looks_up("42"))


@scenario("async")
def result_mentions_errors(mode):
    return run(mode, looks_up("Error rates fell by 3%"))


@scenario("async")
def structured_answer(mode):
    class Days(BaseModel):
        days: int

    return run(mode, agent("lead", says('{"days": 2}'), output_type=Days))


@scenario("async", "stream")
def reply_cut_off_with_text(mode):
    return run(mode, agent("lead", says(finish_reason="length")))


@scenario("async", "stream")
def fallback_model_answers(mode):
    """The SDK has no fallback model, and a retry is the nearest."""
    retry = ModelRetrySettings(max_retries=1, policy=lambda _: True, backoff={"initial_delay": 0})
    return run(mode, agent("lead", OVERLOADED, says(), model_settings=ModelSettings(retry=retry)))


@scenario("async", "stream")
def delegation(mode):
    return run(mode, lead_of(agent("researcher", says())))


@scenario("async", "stream")
def hand_off(mode):
    return run(mode, agent("lead", calls("transfer_to_writer"), handoffs=[agent("writer", says())]))


@scenario("async", "stream")
def tool_raises(mode):
    return run(mode, looks_up(ConnectionError(DOWN), failure_error_function=None))


@scenario("async", "stream")
def tool_error_goes_to_model(mode):
    return run(mode, looks_up(ConnectionError(DOWN)))


@scenario("async")
def tool_returns_failure(mode):
    return run(mode, looks_up({"isError": True, "content": [{"type": "text", "text": NOT_FOUND}]}))


@scenario("async")
def invalid_arguments(mode):
    @function_tool
    def lookup(customer: int):
        return "found"

    return run(mode, agent("lead", calls("lookup", customer="Acme"), says(), tools=[lookup]))


@scenario("async", "stream")
def unknown_tool(mode):
    config = RunConfig(tool_not_found_behavior="return_error_to_model")
    return run(mode, agent("lead", calls("nobody"), says()), run_config=config)


@scenario("async")
async def mcp_is_error(mode):
    command = {"command": sys.executable, "args": ["-m", f"{__package__}._failing_mcp_server"]}
    async with MCPServerStdio(command, client_session_timeout_seconds=120) as server:
        return await run(mode, agent("lead", calls("lookup"), says(), mcp_servers=[server]))


@scenario("async", "stream")
def model_raises(mode):
    return run(mode, agent("lead", OVERLOADED))


@scenario("async", "stream")
def model_blocked(mode):
    return run(mode, agent("lead", blocked()))


@scenario("async", "stream")
def budget_exhausted(mode):
    return run(mode, agent("lead", calls("lookup"), tools=[tool("lookup", "42")]), max_turns=2)


@scenario("async", "stream")
def sub_agent_fails(mode):
    return run(mode, lead_of(agent("researcher", OVERLOADED)))


@scenario("async")
def sub_agent_out_of_budget(mode):
    return run(mode, lead_of(agent("researcher", calls("lookup"), tools=[tool("lookup", "42")]), max_turns=2))


@scenario("async")
def sub_agent_blocked(mode):
    return run(mode, lead_of(agent("researcher", blocked())))


@scenario("async")
def sub_agent_times_out(mode):
    hang = Hang()

    @function_tool
    async def ask():
        return await hang.time_out(run(mode, hanging(hang)))

    return run(mode, agent("lead", calls("ask"), says(), tools=[ask]))


@scenario("async")
def run_times_out_in_delegation(mode):
    hang = Hang()
    return hang.time_out(run(mode, lead_of(hanging(hang))))


@scenario("async")
def sibling_fails_in_delegation(mode):
    hang = Hang()

    @function_tool(name_override="send", failure_error_function=None)
    async def failing(input: str):
        await hang.started.wait()
        raise ConnectionError(DOWN)

    return run(mode, lead_of(hanging(hang), asks("send"), tools=[failing]))


@scenario("async", "stream")
def hand_off_target_fails(mode):
    return run(mode, agent("lead", calls("transfer_to_writer"), handoffs=[agent("writer", OVERLOADED)]))


@scenario("async")
def sub_agent_recovers(mode):
    lookup = tool("lookup", ConnectionError(DOWN), "42")
    return run(mode, lead_of(agent("researcher", calls("lookup"), calls("lookup"), says(), tools=[lookup])))


@scenario("async")
def sub_agent_is_asked_again(mode):
    return run(mode, lead_of(agent("researcher", OVERLOADED, says()), asks(), asks()))


@scenario("async", "stream")
def pause(mode):
    return run(mode, sending())


@scenario("async", "stream")
def pause_and_resume(mode):
    return decide(mode, sending(), True)


@scenario("async", "stream")
def approval_rejected(mode):
    return decide(mode, sending(), False)


@scenario("async")
def failure_before_pause(mode):
    return decide(mode, lead_of(agent("researcher", OVERLOADED), asks(), calls("send"), tools=[send()]), True)


@scenario("async")
def pause_in_sub_agent(mode):
    return run(mode, lead_of(sending("researcher")))


@scenario("stream")
async def reader_leaves(mode):
    hang = Hang()
    result = Runner.run_streamed(agent("lead", hang), "Go")
    await hang.started.wait()
    result.cancel()
    async for _ in result.stream_events():
        pass
