"""Strands agents with a scripted model."""

import asyncio
import contextlib
import itertools
import json
import sys
import uuid
from unittest import mock

from pydantic import BaseModel
from strands import Agent, ModelRetryStrategy, tool
from strands.hooks import AfterToolCallEvent, BeforeInvocationEvent, BeforeModelCallEvent, BeforeToolCallEvent
from strands.models import Model
from strands.multiagent import GraphBuilder, Status, Swarm
from strands.multiagent.base import MultiAgentBase, MultiAgentResult, NodeResult
from strands.types.exceptions import ModelThrottledException

from ..cast import ANSWER, DOWN, NOT_FOUND, OVERLOADED, Hang, scenario, usage
from ..expected import (
    ASK,
    CANCELLED,
    FAILED,
    HAND_OFF,
    LEAD,
    LOOKUP,
    MODEL,
    NOBODY,
    OK,
    OUT_OF_BUDGET,
    PAUSED,
    RESEARCHER,
    SEND,
    UNUSABLE,
    WRITER,
    Expected,
    Step,
    error,
    maybe,
)

SWITCHES = {"AWS_EC2_METADATA_DISABLED": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
NAMES = {"tool hand_off": "tool handoff_to_agent", "tool server": "tool MCPClient"}
LACKS = {
    "code_executor_fails": "Code runs in an ordinary tool",
    "remote_failure_listed": "`A2AAgent` does not list tasks",
    "one_poll_fails": "`A2AAgent` does not poll",
    "sibling_stopped": "A graph stops its other nodes only for a failure",
    "forced_answer": "At a limit it returns with no further model call",
    "durable_replay": "It has no durable engine of its own",
}
NOT_ON_OLDEST = {
    "mcp_is_error": "the server needs MCP 2",
    "mcp_task_fails": "the server speaks MCP 2's tasks",
    "litellm_keeps_the_stop_reason": "LiteLLM is not installed",
    "provider_tool_fails": "Anthropic's own tools are not supported",
    "live_session_closed": "`BidiAgent` is experimental",
    "tool_ends_the_loop": "there is no `after_current_tools`",
    "pause_before_the_model": "that hook cannot interrupt",
    "application_cancels": "a tool that is about to start still runs",
    "invalid_tool_name": "no hook hears of the call",
}

# Strands gives neither a name.
SWARM, GRAPH = "agent swarm", "agent graph"


def trace_alone(provider):
    """It traces by default."""


def says(text=ANSWER, stop="end_turn"):
    return [text] if text else [], stop


def calls(name, **arguments):
    return [(name, arguments)], "tool_use"


def asks():
    return calls("ask", input="Find it")


def hands_to(target):
    return calls("handoff_to_agent", agent_name=target, message="Yours")


def blocked():
    return says("", "content_filtered")


class Scripted(Model):
    def __init__(self, script):
        self.script, self.config = list(script), {"model_id": "scripted"}

    def get_config(self):
        return self.config

    def update_config(self, **config):
        self.config.update(config)

    async def structured_output(self, *args, **kwargs):
        raise NotImplementedError
        yield

    async def stream(self, *args, **kwargs):
        line = self.script.pop(0)
        if isinstance(line, Exception):
            raise line
        if isinstance(line, Hang):
            await line.forever()
        blocks, stop = line
        yield {"messageStart": {"role": "assistant"}}
        for block in blocks:
            if isinstance(block, str):
                yield {"contentBlockDelta": {"delta": {"text": block}}}
            else:
                use = {"name": block[0], "toolUseId": uuid.uuid4().hex}
                given = block[1] if isinstance(block[1], str) else json.dumps(block[1])
                yield {"contentBlockStart": {"start": {"toolUse": use}}}
                yield {"contentBlockDelta": {"delta": {"toolUse": {"input": given}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": stop}}
        spent, given = usage()
        tokens = {"inputTokens": spent, "outputTokens": given, "totalTokens": spent + given}
        yield {"metadata": {"usage": tokens, "metrics": {"latencyMs": 1}}}


def agent(name, *script, on=None, **options):
    made = Agent(
        name=name,
        model=Scripted(script),
        system_prompt="Answer in few words",
        callback_handler=None,
        **options,
    )
    for event, hook in (on or {}).items():
        made.hooks.add_callback(event, hook)
    return made


def lead_of(researcher, *script, tools=(), **options):
    tools = [researcher.as_tool(name="ask"), *tools]
    return agent("lead", *(script or (asks(), says())), tools=tools, **options)


def lookup_that(*endings):
    endings = list(endings)

    @tool
    async def lookup():
        """Find the customer."""
        ending = endings.pop(0)
        if isinstance(ending, Exception):
            raise ending
        return await ending.forever() if isinstance(ending, Hang) else ending

    return lookup


@tool
def send():
    """Send it."""
    return "sent"


@tool(name="send", context=True)
def send_that_asks(tool_context):
    """Send it."""
    return tool_context.interrupt("approval")


class Summary(BaseModel):
    text: str


def ask_before_sending(event):
    if event.tool_use["name"] == "send" and event.interrupt("approval") != "yes":
        event.cancel_tool = "The user said no."


def needs_approval(mode):
    return {"tools": [send_that_asks]} if mode == "in_tool" else {"tools": [send], "on": APPROVAL}


def die_of_tool_errors(event):
    if event.exception is not None:
        raise event.exception


APPROVAL, FATAL = {BeforeToolCallEvent: ask_before_sending}, {AfterToolCallEvent: die_of_tool_errors}


def run(root, mode="async", prompt="Go", **options):
    async def invoke():
        return text_of(await root.invoke_async(prompt, **options))

    async def stream():
        async with contextlib.aclosing(root.stream_async(prompt, **options)) as events:
            async for event in events:
                if "result" in event and mode == "until_result":
                    break
        return text_of(event["result"])

    if mode == "sync":
        return text_of(root(prompt, **options))
    return stream() if mode in ("stream", "until_result") else invoke()


def text_of(result):
    return result.status.name if hasattr(result, "status") else result.stop_reason


def looks_up(mode, ending, **options):
    return run(agent("lead", calls("lookup"), says(), tools=[lookup_that(ending)], **options), mode)


def hanging_researcher(hang):
    return agent("researcher", calls("lookup"), tools=[lookup_that(hang)])


def graph_of(*members):
    builder = GraphBuilder()
    nodes = [builder.add_node(member, member.name) for member in members]
    for first, second in itertools.pairwise(nodes):
        builder.add_edge(first, second)
    builder.set_entry_point(members[0].name)
    return builder


async def paused_and_resumed(root, response, mode="async", **options):
    (interrupt,) = (await root.invoke_async("Go", **options)).interrupts
    answer = [{"interruptResponse": {"interruptId": interrupt.id, "response": response}}]
    return await run(root, mode, answer, **options)


# Healthy endings


@scenario("sync", "async", "stream", "until_result")
def answers(mode):
    return looks_up(mode, "gold")


@scenario()
def result_mentions_errors(mode):
    return looks_up(mode, {"mean": 1.0, "error": 0.03, "note": "Error: none"})


@scenario()
def structured_answer(mode):
    return run(agent("lead", calls("Summary", text="Fine")), structured_output_model=Summary)


# Strands raises when a reply is cut off, though the reply itself is usable.
@scenario(steps={LEAD: error("maximum token limit"), MODEL: []}, raises=True)
def reply_cut_off_with_text(mode):
    return run(agent("lead", says(stop="max_tokens")))


@scenario(expect=Expected({LEAD: error(), MODEL: UNUSABLE}, raises=True))
def reply_cut_off_with_nothing(mode):
    return run(agent("lead", says("", "max_tokens")))


@scenario()
def fallback_model_answers(mode):
    retries = ModelRetryStrategy(initial_delay=0)
    return run(agent("lead", ModelThrottledException(OVERLOADED), says(), retry_strategy=retries))


@scenario(expect=Expected({LEAD: OK, SEND: OK}))
def tool_ends_the_loop(mode):
    @tool(context=True)
    def send(tool_context):
        """Send it."""
        tool_context.agent.cancel(after_current_tools=True)

    return run(agent("lead", calls("send"), tools=[send]))


@scenario("sync", "async", "stream")
def delegation(mode):
    lead = lead_of(agent("researcher", says()))
    return run(lead, mode, invocation_state={"user_id": "ada", "session_id": "chat-1"})


@scenario("sync", "async", "stream", "until_result", steps={SWARM: OK})
def hand_off(mode):
    return run(Swarm([agent("lead", hands_to("writer"), says()), agent("writer", says())]), mode)


@scenario("sync", "async", "stream", steps={GRAPH: OK})
def workflow(mode):
    return run(graph_of(agent("researcher", says()), agent("writer", says())).build(), mode)


# Tools and models that fail


@scenario("sync", "async", "stream")
def tool_raises(mode):
    return looks_up(mode, ConnectionError(DOWN), on=FATAL)


@scenario("sync", "async", "stream")
def tool_error_goes_to_model(mode):
    return looks_up(mode, ConnectionError(DOWN))


@scenario("async", "text", "dict", "blocks", steps={LOOKUP: error("not found", "tool_error")})
def tool_returns_failure(mode):
    results = {
        "async": {"status": "error", "content": [{"text": NOT_FOUND}]},
        "text": f"Error: {NOT_FOUND}",
        "dict": {"success": False, "error": NOT_FOUND},
        "blocks": {"status": "success", "content": [{"text": f"Error: {NOT_FOUND}"}, {"text": "Try later."}]},
    }
    return looks_up(mode, results[mode])


@scenario()
def invalid_arguments(mode):
    @tool
    def lookup(customer: int):
        """Find the customer."""

    return run(agent("lead", calls("lookup", customer="Ada"), says(), tools=[lookup]))


@scenario()
def unknown_tool(mode):
    return run(agent("lead", calls("nobody"), says(), tools=[send]))


@scenario(expect=Expected({LEAD: OK, "tool no body": error("invalid tool name")}))
def invalid_tool_name(mode):
    return run(agent("lead", calls("no body"), says(), tools=[send]))


@scenario()
def mcp_is_error(mode):
    return looks_up_over_mcp("_failing_mcp_server")


def looks_up_over_mcp(module, *arguments, **options):
    from mcp import StdioServerParameters, stdio_client
    from strands.tools.mcp import MCPClient

    server = StdioServerParameters(command=sys.executable, args=["-m", f"{__package__}.{module}", *arguments])
    with MCPClient(lambda: stdio_client(server), startup_timeout=200, **options) as client:
        return run(agent("lead", calls("lookup"), says(), tools=client.list_tools_sync()), "sync")


@scenario("sync", "async", "stream")
def model_raises(mode):
    return run(agent("lead", RuntimeError(OVERLOADED)), mode)


@scenario("sync", "async", "stream", "until_result")
def model_blocked(mode):
    return run(agent("lead", blocked()), mode)


@scenario("sync", "async", "stream", "until_result", steps={LEAD: OUT_OF_BUDGET})
def budget_exhausted(mode):
    return run(agent("lead", calls("send"), says(), tools=[send]), mode, limits={"turns": 1})


@scenario(expect=Expected({LEAD: CANCELLED, MODEL: CANCELLED}, raises=True))
def run_times_out_in_model(mode):
    hang = Hang()
    return hang.time_out(run(agent("lead", hang)))


@scenario(expect=Expected({LEAD: CANCELLED, SEND: CANCELLED}))
def application_cancels(mode):
    on = {BeforeToolCallEvent: lambda event: event.agent.cancel()}
    return run(agent("lead", calls("send"), tools=[send], on=on))


# Delegations


@scenario("sync", "async", "stream")
def sub_agent_fails(mode):
    return run(lead_of(agent("researcher", RuntimeError(OVERLOADED))), mode)


def lead_that_calls(ask_researcher):
    @tool
    async def ask(input: str):
        """Ask the researcher."""
        return str(await ask_researcher())

    return agent("lead", asks(), says(), tools=[ask])


@scenario(steps={ASK: OUT_OF_BUDGET, RESEARCHER: OUT_OF_BUDGET})
def sub_agent_out_of_budget(mode):
    researcher = agent("researcher", calls("send"), says(), tools=[send])
    return run(lead_that_calls(lambda: researcher.invoke_async("Go", limits={"turns": 1})))


@scenario("async", "in_function")
def sub_agent_blocked(mode):
    researcher = agent("researcher", blocked())
    return run(lead_of(researcher) if mode == "async" else lead_that_calls(lambda: run(researcher)))


@scenario("sync", "async", "stream")
def sub_agent_times_out(mode):
    hang = Hang()
    return run(lead_that_calls(lambda: hang.time_out(run(hanging_researcher(hang)))), mode)


@scenario("async", "stream")
def run_times_out_in_delegation(mode):
    hang = Hang()
    return hang.time_out(run(lead_of(hanging_researcher(hang)), mode))


@scenario()
def sibling_fails_in_delegation(mode):
    hang = Hang()

    @tool
    async def send():
        """Send it."""
        await hang.started.wait()
        raise ConnectionError(DOWN)

    both = [("ask", {"input": "Find it"}), ("send", {})], "tool_use"
    return run(lead_of(hanging_researcher(hang), both, tools=[send], on=FATAL))


@scenario("sync", "async", "stream", "until_result", steps={SWARM: error(OVERLOADED)})
def hand_off_target_fails(mode):
    members = [agent("lead", hands_to("writer"), says()), agent("writer", RuntimeError(OVERLOADED))]
    return run(Swarm(members), mode)


@scenario(steps={NOBODY: error("nobody")})
def hand_off_to_nobody(mode):
    return run(Swarm([agent("lead", hands_to("nobody"), says()), agent("writer")]))


@scenario(expect=Expected({SWARM: error("researcher"), RESEARCHER: FAILED}, ("researcher",)))
def swarm_member_times_out(mode):
    async def hang(event):
        await Hang().forever()

    return run(Swarm([agent("researcher", on={BeforeModelCallEvent: hang})], node_timeout=0))


@scenario("sync", "async", "stream", steps={GRAPH: error(OVERLOADED)})
def workflow_member_fails(mode):
    return run(graph_of(agent("researcher", says()), agent("writer", RuntimeError(OVERLOADED))).build(), mode)


@scenario(expect=Expected({GRAPH: OUT_OF_BUDGET, RESEARCHER: OK, WRITER: []}))
def graph_out_of_budget(mode):
    return run(graph_of(agent("researcher", says()), agent("writer")).set_max_node_executions(1).build())


@scenario(
    expect=Expected({GRAPH: CANCELLED, RESEARCHER: CANCELLED, LOOKUP: CANCELLED}, ("researcher",), True)
)
async def graph_is_cancelled(mode):
    hang = Hang()
    task = asyncio.ensure_future(run(graph_of(hanging_researcher(hang)).build()))
    await hang.started.wait()
    while task.cancel():  # a graph polls with `wait_for`, which can swallow a cancellation
        await asyncio.wait([task], timeout=1)
    await task


# No failures of the run


@scenario()
def sub_agent_recovers(mode):
    tools = [lookup_that(ConnectionError(DOWN), "gold")]
    return run(lead_of(agent("researcher", calls("lookup"), calls("lookup"), says(), tools=tools)))


@scenario()
def sub_agent_is_asked_again(mode):
    return run(lead_of(agent("researcher", RuntimeError(OVERLOADED), says()), asks(), asks(), says()))


@scenario(
    expect=Expected(
        {LEAD: OK, ASK: [error(), OK], RESEARCHER: [error(OVERLOADED), OK], MODEL: error(OVERLOADED)},
        ("researcher",),
    )
)
def sub_agent_is_asked_for_other_work(mode):
    researcher = agent("researcher", RuntimeError(OVERLOADED), says())
    return run(lead_of(researcher, asks(), calls("ask", input="Book a room"), says()))


@scenario(
    "function",
    "as_tool",
    expect=Expected(
        {LEAD: OK, ASK: error(), "agent ask": error(OVERLOADED), "agent send": OK, MODEL: error(OVERLOADED)},
        ("ask",),
    ),
)
def unnamed_agents_are_named_after_their_tools(mode):
    def carrying(name, unnamed):
        def function(input: str):
            """Ask an agent."""
            return str(unnamed(input))

        return unnamed.as_tool(name=name) if mode == "as_tool" else tool(name=name)(function)

    tools = [carrying("ask", agent(None, RuntimeError(OVERLOADED))), carrying("send", agent(None, says()))]
    return run(agent("lead", asks(), calls("send", input="Find it"), says(), tools=tools))


@scenario(
    expect=Expected(
        {GRAPH: error(), RESEARCHER: OK, WRITER: error(OVERLOADED), MODEL: error(OVERLOADED)},
        ("writer",),
        True,
    )
)
def unnamed_agents_are_named_after_their_nodes(mode):
    builder = GraphBuilder()
    builder.add_node(agent(None, says()), "researcher")
    builder.add_node(agent(None, RuntimeError(OVERLOADED)), "writer")
    builder.add_edge("researcher", "writer")
    return run(builder.build())


@scenario("sync", "async", "stream", "in_tool")
def pause(mode):
    return run(agent("lead", calls("send"), **needs_approval(mode)), mode)


@scenario(expect=Expected({LEAD: PAUSED}))
def pause_before_the_model(mode):
    return run(agent("lead", on={BeforeModelCallEvent: lambda event: event.interrupt("approval")}))


@scenario("async", "stream", "in_tool")
def pause_and_resume(mode):
    return paused_and_resumed(agent("lead", calls("send"), says(), **needs_approval(mode)), "yes", mode)


@scenario()
def approval_rejected(mode):
    return paused_and_resumed(agent("lead", calls("send"), says(), **needs_approval(mode)), "no")


@scenario()
def failure_before_pause(mode):
    researcher, script = agent("researcher", RuntimeError(OVERLOADED)), (asks(), calls("send"), says())
    return paused_and_resumed(lead_of(researcher, *script, **needs_approval(mode)), "yes")


@scenario("async", "in_tool")
def pause_in_sub_agent(mode):
    return run(lead_of(agent("researcher", calls("send"), **needs_approval(mode))))


@scenario(expect=Expected({SWARM: [PAUSED, OK], LEAD: [PAUSED, OK], SEND: [maybe(PAUSED), OK]}))
def pause_in_swarm(mode):
    return paused_and_resumed(Swarm([agent("lead", calls("send"), says(), **needs_approval(mode))]), "yes")


@scenario("stream", "abandoned", "swarm", "graph", steps={SWARM: maybe(PAUSED), GRAPH: maybe(PAUSED)})
def reader_leaves(mode):
    lead = agent("lead", Hang() if mode == "graph" else says())
    root = Swarm([lead]) if mode == "swarm" else graph_of(lead).build() if mode == "graph" else lead

    async def read(events):
        async for event in events:
            said = event if root is lead else event.get("event", {})
            if ("start_event_loop" if mode == "graph" else "data") in said:
                break

    async def read_and_close():
        async with contextlib.aclosing(root.stream_async("Go")) as events:
            await read(events)

    return asyncio.run(read(root.stream_async("Go"))) if mode == "abandoned" else read_and_close()


@scenario(expect=Expected({LEAD: PAUSED, ASK: PAUSED, RESEARCHER: PAUSED, MODEL: maybe(PAUSED)}))
async def reader_leaves_in_delegation(mode):
    async with contextlib.aclosing(lead_of(agent("researcher", says())).stream_async("Go")) as events:
        async for event in events:
            if "data" in event.get("tool_stream_event", {}).get("data", {}):
                break


# The checklist


@scenario(steps={LOOKUP: error("off limits", "tool_error")})
def call_refused(mode):
    def refuse(event):
        event.cancel_tool = "That folder is off limits."

    return looks_up(mode, "gold", on={BeforeToolCallEvent: refuse})


@scenario()
def call_unparsable(mode):
    @tool
    def lookup(customer: int):
        """Find the customer."""

    return run(agent("lead", ([("lookup", '{"customer": ')], "tool_use"), says(), tools=[lookup]))


def http_client(library, answer):
    """`answer` gives a request's server-sent events, or its JSON."""

    def handle(request):
        body = answer(request)
        if isinstance(body, dict):
            return library.Response(200, json=body)
        text = "".join(f"event: {each.get('type', 'message')}\ndata: {json.dumps(each)}\n\n" for each in body)
        return library.Response(200, text=text, headers={"content-type": "text/event-stream"})

    return library.AsyncClient(transport=library.MockTransport(handle))


@scenario(steps={"tool web_search": error("unavailable")})
def provider_tool_fails(mode):
    import httpx2
    from strands.models.anthropic import AnthropicModel

    failed = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    blocks = [
        {"type": "server_tool_use", "id": "call-1", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "call-1", "content": failed},
        {"type": "text", "text": ""},
    ]
    message = {"id": "1", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    events = [
        {"type": "message_start", "message": message | {"usage": {"input_tokens": 0, "output_tokens": 0}}}
    ]
    for index, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        if "text" in block:
            events.append(
                {
                    "type": "content_block_delta",
                    "index": index,
                    "delta": {"type": "text_delta", "text": ANSWER},
                }
            )
        events.append({"type": "content_block_stop", "index": index})
    events.append(
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 0}}
    )
    events.append({"type": "message_stop"})
    client = {
        "api_key": "none",
        "base_url": "http://127.0.0.1",
        "http_client": http_client(httpx2, lambda _: events),
    }
    model = AnthropicModel(client_args=client, model_id="scripted", max_tokens=100)
    return run(Agent(name="lead", model=model, callback_handler=None))


@scenario("raises", "returns")
def direct_call_fails(mode):
    ending = ConnectionError(DOWN) if mode == "raises" else f"Error: {DOWN}"
    lead = agent("lead", tools=[lookup_that(ending)])
    return lead.tool.lookup()["status"]


@scenario(steps={"tool Summary": [error(), OK]})
def structured_answer_rejected(mode):
    return run(
        agent("lead", calls("Summary"), calls("Summary", text="Fine")), structured_output_model=Summary
    )


@scenario()
def tool_server_down(mode):
    from strands.tools.mcp import MCPClient

    def connect():
        raise ConnectionError(DOWN)

    return run(agent("lead", says(), tools=[MCPClient(connect)]))


@scenario(steps={LOOKUP: error("unreachable")})
def mcp_task_fails(mode):
    return looks_up_over_mcp("_plain_mcp_server", "tasks", tasks_config={})


@scenario()
def version_probe(mode):
    return looks_up_over_mcp("_plain_mcp_server", "older")


@scenario(steps={"agent team": None, SWARM: OUT_OF_BUDGET, LEAD: OK, HAND_OFF: OK})
def team_out_of_rounds(mode):
    return run(Swarm([agent("lead", hands_to("writer"), says()), agent("writer")], max_handoffs=1))


@scenario()
def structured_answer_never_converts(mode):
    return run(lead_of(agent("researcher", says(), says(), structured_output_model=Summary)))


@scenario("empty", "blank")
def reply_absent(mode):
    return run(lead_of(agent("researcher", says(" " * (mode == "blank")))))


@scenario("malformed_model_output", "a_new_reason")
def reply_failed(mode):
    return run(lead_of(agent("researcher", says("", mode))))


@scenario("invocation", "model_call", steps={RESEARCHER: error("not allowed")})
def reply_flagged(mode):
    def deny(event):
        event.cancel = "That topic is not allowed."

    hook = BeforeInvocationEvent if mode == "invocation" else BeforeModelCallEvent
    return run(lead_of(agent("researcher", on={hook: deny})))


@scenario(expect=Expected({LEAD: error(), MODEL: error("malformed_function_call")}))
async def litellm_keeps_the_stop_reason(mode):
    import litellm
    from strands.models.litellm import LiteLLMModel

    response = litellm.ModelResponse(
        choices=[{"finish_reason": "MALFORMED_FUNCTION_CALL", "message": {"content": "I"}}]
    )
    model = LiteLLMModel(model_id="openai/scripted", params={"stream": False})
    with mock.patch.object(litellm, "acompletion", mock.AsyncMock(return_value=response)):
        return await run(Agent(name="lead", model=model, callback_handler=None))


@scenario(steps={MODEL: maybe(CANCELLED)})
def sub_agent_cancelled(mode):
    return run(
        lead_of(agent("researcher", says(), on={BeforeModelCallEvent: lambda event: event.agent.cancel()}))
    )


# The tool's failure ends what still runs in it.
@scenario(steps={RESEARCHER: FAILED, LOOKUP: FAILED})
def parent_ends_before_child(mode):
    async def ask():
        hang = Hang()
        task = asyncio.ensure_future(run(hanging_researcher(hang)))
        await hang.started.wait()
        task.cancel()
        raise TimeoutError

    return run(lead_that_calls(ask))


def remote_researcher(state):
    import httpx
    from a2a.client import ClientConfig
    from strands.agent.a2a_agent import A2AAgent

    def answer(request):
        if request.method == "GET":
            card = {
                "name": "researcher",
                "description": "Finds.",
                "url": "http://127.0.0.1",
                "version": "1",
                "skills": [],
            }
            return card | {
                "capabilities": {"streaming": True},
                "defaultInputModes": [],
                "defaultOutputModes": [],
            }
        if state == "refused":
            return [{"jsonrpc": "2.0", "id": "1", "error": {"code": -32603, "message": DOWN}}]
        said = {
            "kind": "message",
            "messageId": "1",
            "role": "agent",
            "parts": [{"kind": "text", "text": DOWN}],
        }
        task = {"kind": "task", "id": "1", "contextId": "1", "status": {"state": "submitted"}}
        update = {"kind": "status-update", "taskId": "1", "contextId": "1", "final": True}
        results = (
            [said] if state == "message" else [task, update | {"status": {"state": state, "message": said}}]
        )
        return [{"jsonrpc": "2.0", "id": "1", "result": each} for each in results]

    config = ClientConfig(httpx_client=http_client(httpx, answer))
    return A2AAgent("http://127.0.0.1", name="researcher", client_config=config)


def asks_remote(state):
    return run(lead_that_calls(lambda: remote_researcher(state).invoke_async("Find it")))


@scenario("failed", "rejected")
def remote_agent_fails(mode):
    return asks_remote(mode)


@scenario()
def remote_refused_by_server(mode):
    return asks_remote("refused")


@scenario("completed", "message", expect=Expected({LEAD: OK, ASK: OK, RESEARCHER: OK}))
def remote_agent_answers(mode):
    return asks_remote(mode)


@scenario(expect=Expected({GRAPH: OK, RESEARCHER: Step(("unknown",)), WRITER: OK}, ("researcher",)))
def remote_task_is_left_working(mode):
    return run(graph_of(remote_researcher("working"), agent("writer", says())).build())


@scenario(
    steps={"agent team": None, GRAPH: error("timed out"), RESEARCHER: FAILED, MODEL: maybe(FAILED)},
    notice=("researcher",),
)
def node_times_out(mode):
    return run(graph_of(agent("researcher", Hang())).set_node_timeout(0.5).build())


@scenario(steps={"agent team": None, GRAPH: error(DOWN)})
def nested_result_exception(mode):
    class Check(MultiAgentBase):
        id = name = "check"

        async def invoke_async(self, task, invocation_state=None, **options):
            found = NodeResult(result=ConnectionError(DOWN), status=Status.FAILED)
            return MultiAgentResult(status=Status.FAILED, results={"check": found})

    return run(graph_of(Check()).build())


@scenario()
async def live_session_closed(mode):
    from strands.bidi import BidiAgent
    from strands.bidi.models import BidiModel

    class Silent(Scripted, BidiModel):
        start = stop = send = mock.AsyncMock()

        async def receive(self):
            yield await hang.forever()

    hang = Hang()
    lead = BidiAgent(name="lead", model=Silent([]))
    await lead.start()
    await hang.started.wait()
    await lead.stop()
