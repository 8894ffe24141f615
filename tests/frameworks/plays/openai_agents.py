"""OpenAI Agents SDK agents, with the real client on a scripted transport."""

import asyncio
import contextlib
import itertools
import json
import sys

from agents import (
    Agent,
    AgentsException,
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    ShellTool,
    ToolGuardrailFunctionOutput,
    function_tool,
    set_trace_processors,
    tool_input_guardrail,
    trace,
)
from agents.mcp import MCPServerManager, MCPServerStdio
from agents.tool_context import ToolContext
from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic import BaseModel

from ..cast import ANSWER, DOWN, NOT_FOUND, OVERLOADED, Hang, scenario, usage
from ..expected import (
    CANCELLED,
    FAILED,
    LEAD,
    LOOKUP,
    MODEL,
    PAUSED,
    RESEARCHER,
    SCENARIOS,
    WRITER,
    error,
    maybe,
)

ENVIRONMENT = "openai-agents"
NAMES = {"tool hand_off": "tool transfer_to_writer"}
LACKS = {
    "mcp_task_fails": "Its MCP client does not start tasks.",
    "remote_failure_listed": "Its A2A client cannot list tasks.",
    "live_session_closed": "A realtime session does not use the runner, and has no spans in this process.",
    "version_probe": "MCP's own client makes the probe.",
    "node_times_out": "It has no graph.",
    "nested_result_exception": "It has no graph. A sub-agent's exception is raised.",
}
NOT_ON_OLDEST = {
    "structured_answer_rejected": "It has no handler for an invalid answer.",
    "remote_agent_fails": "It has no A2A client.",
    "remote_refused_by_server": "It has no A2A client.",
    "one_poll_fails": "It has no A2A client.",
    "durable_replay": "Temporal is played on the pinned version.",
    "failure_survives_replay": "Temporal is played on the pinned version.",
}

# The HTTP library that this version of the client is built on.
httpx = sys.modules[DefaultAsyncHttpxClient.__base__.__module__.partition(".")[0]]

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
    """Each line is a reply, a `Hang`, an exception, or the text of a server's error. The last one repeats."""
    lines = list(lines)

    async def answer(request):
        line = lines.pop(0) if len(lines) > 1 else lines[0]
        if isinstance(line, Hang):
            await line.forever()
        if isinstance(line, BaseException):
            raise line
        if isinstance(line, str):
            return httpx.Response(503, json={"error": {"message": line}})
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
            return httpx.Response(200, text=f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n")
        return httpx.Response(200, json=body)

    return OpenAIChatCompletionsModel("scripted", client_for(answer))


def client_for(answer):
    http = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    return AsyncOpenAI(api_key="none", base_url="https://model.invalid", http_client=http, max_retries=0)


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


def on_stream(mode):
    """With a listener, an agent that is a tool is streamed too."""
    return (lambda event: None) if mode == "stream" else None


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


def responding(*outputs, status="completed", **fields):
    """A model of the Responses API. Each output is a list of items, and the last one repeats."""
    outputs = list(outputs)

    def answer(request):
        output = outputs.pop(0) if len(outputs) > 1 else outputs[0]
        body = {"id": "reply", "model": "scripted", "status": status, "output": output, **fields}
        if not json.loads(request.content).get("stream"):
            return httpx.Response(200, json=body)
        return httpx.Response(
            200, text=f"data: {json.dumps({'type': f'response.{status}', 'response': body})}\n\n"
        )

    return OpenAIResponsesModel("scripted", client_for(answer))


def message(text=ANSWER):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"id": "m", "type": "message", "role": "assistant", "status": "completed", "content": content}


class Summary(BaseModel):
    total: int


@scenario("async", "stream")
def call_refused(mode):
    refuse = tool_input_guardrail(lambda _: ToolGuardrailFunctionOutput.reject_content("not allowed"))
    return run(mode, looks_up("42", tool_input_guardrails=[refuse]))


@scenario("async", "stream")
def call_unparsable(mode):
    broken = calls("lookup")
    broken[0]["tool_calls"][0]["function"]["arguments"] = '{"customer": '
    return run(mode, agent("lead", broken, says(), tools=[tool("lookup", "42")]))


@scenario("async", "stream")
def provider_tool_fails(mode):
    search = {
        "id": "w",
        "type": "web_search_call",
        "status": "failed",
        "action": {"type": "search", "query": "q"},
    }
    return run(mode, Agent(name="lead", model=responding([search, message()])))


@scenario("async", steps={"tool code": None, "tool shell": error(DOWN)})
def code_executor_fails(mode):
    def execute(request):
        raise ConnectionError(DOWN)

    command = {
        "id": "s",
        "call_id": "s",
        "type": "shell_call",
        "status": "completed",
        "action": {"commands": ["ls"]},
    }
    return run(
        mode,
        Agent(name="lead", model=responding([command], [message()]), tools=[ShellTool(executor=execute)]),
    )


@scenario("async")
async def direct_call_fails(mode):
    context = ToolContext(None, tool_name="lookup", tool_call_id="1", tool_arguments="{}")
    return await tool("lookup", ConnectionError(DOWN)).on_invoke_tool(context, "{}")


@scenario("async", "stream")
def structured_answer_rejected(mode):
    handlers = {"invalid_final_output": lambda _: Summary(total=0)}
    return run(mode, agent("lead", says("many"), output_type=Summary), error_handlers=handlers)


@scenario("connect", "list")
async def tool_server_down(mode):
    server = MCPServerStdio({"command": sys.executable, "args": ["-c", "pass"]}, name="server")
    if mode == "list":
        return await run("async", agent("lead", says(), mcp_servers=[server]))
    async with MCPServerManager([server]) as manager:
        return await run("async", agent("lead", says(), mcp_servers=manager.active_servers))


@scenario("async", steps={"agent team": None, LEAD: error(), WRITER: error()}, notice=("writer",))
def team_out_of_rounds(mode):
    """A team is the agents of one run, which share its limit on turns."""
    writer = agent("writer", calls("lookup"), tools=[tool("lookup", "42")])
    return run(mode, agent("lead", calls("transfer_to_writer"), handoffs=[writer]), max_turns=2)


@scenario("async", steps={"tool Summary": maybe(error())})
def structured_answer_never_converts(mode):
    return run(mode, lead_of(agent("researcher", says("many"), output_type=Summary)))


@scenario("async", "stream")
def reply_absent(mode):
    return run(mode, lead_of(agent("researcher", says(None)), on_stream=on_stream(mode)))


@scenario("async", "stream")
def reply_failed(mode):
    model = responding([], status="failed", error={"code": "server_error", "message": OVERLOADED})
    return run(mode, lead_of(Agent(name="researcher", model=model), on_stream=on_stream(mode)))


@scenario("async", "stream")
def reply_flagged(mode):
    refusal = {"content": None, "refusal": "I cannot help."}, "stop"
    return run(mode, lead_of(agent("researcher", refusal), on_stream=on_stream(mode)))


@scenario("async", "stream", steps={MODEL: CANCELLED})
def sub_agent_cancelled(mode):
    researcher = agent("researcher", asyncio.CancelledError())
    return run(mode, lead_of(researcher, on_stream=on_stream(mode)))


def remote(*replies, knows_card=True):
    """The SDK's own A2A client. Each reply is the state of a task, or an HTTP status."""
    from a2a.types import AgentCard
    from agents.extensions.a2a import A2AClient
    from google.protobuf.json_format import ParseDict

    url, task_id, replies = "http://127.0.0.1/", f"task_{next(_call_ids)}", list(replies)
    interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    card = {"name": "researcher", "supportedInterfaces": [interface]}

    def answer(request):
        body = card
        if request.method == "POST":
            asked, reply = json.loads(request.content), replies.pop(0)
            if isinstance(reply, int):
                return httpx.Response(reply)
            task = {"id": task_id, "contextId": "c", "status": {"state": f"TASK_STATE_{reply}"}}
            body = {
                "jsonrpc": "2.0",
                "id": asked["id"],
                "result": task if asked["method"] == "GetTask" else {"task": task},
            }
        return httpx.Response(200, stream=httpx.ByteStream(json.dumps(body).encode()))

    def http():
        return httpx.AsyncClient(transport=httpx.MockTransport(answer))

    if knows_card:
        return A2AClient(rpc_url=url, card=ParseDict(card, AgentCard()), http_client=http())
    return A2AClient(rpc_url=url, card_url=f"{url}card", http_client=http(), card_http_client=http())


def asking_remote(client, *, polls=0):
    @function_tool
    async def ask():
        await client.discover()
        task = await client.send_message("Go", return_immediately=bool(polls))
        for _ in range(polls):
            with contextlib.suppress(AgentsException):
                await client.refresh_task(task)
        return "Done."

    return run("async", agent("lead", calls("ask"), says(), tools=[ask]))


@scenario("sent", "polled", "discovered")
def remote_agent_fails(mode):
    if mode == "polled":
        return asking_remote(remote("WORKING", "WORKING", "FAILED"), polls=2)
    return asking_remote(remote("FAILED", knows_card=mode == "sent"))


@scenario("async")
def remote_refused_by_server(mode):
    return asking_remote(remote(403))


@scenario("async")
def one_poll_fails(mode):
    return asking_remote(remote("WORKING", 503, "COMPLETED"), polls=2)


@scenario("stream", steps={MODEL: PAUSED})
async def sibling_stopped(mode):
    hang = Hang()
    with trace("team"):
        writing = Runner.run_streamed(agent("writer", hang), "Go")
        await hang.started.wait()
        answer = await run(mode, agent("researcher", says()))
        writing.cancel()
        await asyncio.wait([writing.run_loop_task])
    return answer


@scenario("async", "stream")
def forced_answer(mode):
    lead = agent("lead", calls("lookup"), tools=[tool("lookup", "42")])
    return run(mode, lead, max_turns=1, error_handlers={"max_turns": lambda _: ANSWER})


@scenario("cached", "evicted")
def durable_replay(mode):
    from . import _temporal_openai_agents

    return _temporal_openai_agents.run(mode, lead=scripted(calls("lookup"), says()))


# Temporal rewords the client's error.
@scenario(
    "evicted", expect=SCENARIOS["sub_agent_fails"], steps={RESEARCHER: error("503"), MODEL: error("503")}
)
def failure_survives_replay(mode):
    from . import _temporal_openai_agents

    lead = scripted(asks(), calls("lookup"), says())
    return _temporal_openai_agents.run(mode, lead=lead, researcher=scripted(OVERLOADED))


# If the tool fails before the researcher hears of its cancellation, the researcher ends with the tool.
@scenario("async", steps={RESEARCHER: FAILED._replace(reason="no answer in time"), LOOKUP: FAILED})
def parent_ends_before_child(mode):
    hang = Hang()

    @function_tool
    async def ask():
        task = asyncio.ensure_future(run(mode, hanging(hang)))
        await hang.started.wait()
        task.cancel()
        raise TimeoutError("no answer in time")

    return run(mode, agent("lead", calls("ask"), says(), tools=[ask]))
