"""Pydantic AI agents with a scripted model."""

import asyncio
import contextlib
import json
import sys
import unittest

import pydantic_ai
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    ModelRetry,
    PromptedOutput,
    RunContext,
    Tool,
    ToolOutput,
    UsageLimits,
)
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.exceptions import ModelAPIError, SkipToolExecution
from pydantic_ai.messages import (
    ModelResponse,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.run import AgentRunResult
from pydantic_ai.usage import RequestUsage

from ..cast import ANSWER, DOWN, NOT_FOUND, OVERLOADED, Hang, scenario, usage
from ..expected import (
    ASK,
    CANCELLED,
    FAILED,
    HAND_OFF,
    LEAD,
    LOOKUP,
    MODEL,
    OK,
    OUT_OF_BUDGET,
    PAUSED,
    RESEARCHER,
    SCENARIOS,
    SEND,
    UNUSABLE,
    WRITER,
    Expected,
    error,
    maybe,
)

ENVIRONMENT = "pydantic-ai"
SWITCHES = {
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
SET_UPS = ("configure", "added", "beside")
LACKS = {
    "direct_call_fails": "A tool is called only by a run. Called directly, it is a plain function.",
    "team_out_of_rounds": "It has no teams.",
    "remote_agent_fails": "It has no A2A client.",
    "remote_failure_listed": "It has no A2A client.",
    "remote_refused_by_server": "It has no A2A client.",
    "one_poll_fails": "It has no A2A client.",
    "version_probe": "MCP's own client makes the probe.",
    "forced_answer": "A limit raises.",
    "node_times_out": "An agent's graph has no timeouts for nodes.",
    "nested_result_exception": "A result holds no exception. A sub-agent's is raised.",
}
NOT_ON_OLDEST = {
    "model_blocked": "It asks again after a reply that has only thoughts.",
    "sub_agent_out_of_budget": "A capability recovers only after the agent's span has ended as an error.",
    "capability_answers_for_tool": "A call that a capability answers has no span.",
    "sync_reader_leaves": "`run_stream_sync` has no block to leave.",
    "reader_leaves_a_generator": "It raises `GeneratorExit` out of the event loop.",
    "tool_cancels_its_run": "It has no `RunContext.cancel`.",
    "sub_agent_cancelled": "It has no `RunContext.cancel`.",
    "mcp_task_fails": "Its MCP has no extension for tasks.",
    "live_session_closed": "It has no realtime sessions.",
    "durable_replay": "Temporal is played on the pinned version.",
    "failure_survives_replay": "Temporal is played on the pinned version.",
}

# In older versions a tool can give its failure to the model only as a retry.
ToolFailed = getattr(pydantic_ai, "ToolFailed", ModelRetry)


def trace_alone(provider):
    Agent.instrument_all()


class Scripted(FunctionModel):
    """Each reply is text, a call, a list of those, a whole response or an exception. The last one repeats."""

    def __init__(self, *replies):
        super().__init__(self.reply, stream_function=self.stream, model_name="scripted")
        self.replies = list(replies)

    def next(self):
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        if not isinstance(reply, ModelResponse):
            parts = reply if isinstance(reply, list) else [reply]
            reply = ModelResponse([TextPart(each) if isinstance(each, str) else each for each in parts])
        return reply

    async def reply(self, messages, info):
        reply = self.next()
        spent, given = usage()
        tokens = RequestUsage(input_tokens=spent, output_tokens=given)
        return ModelResponse(reply.parts, usage=tokens, finish_reason=reply.finish_reason)

    async def stream(self, messages, info):
        self.streamed = self.next()
        for index, part in enumerate(self.streamed.parts):
            if isinstance(part, Exception):
                raise part
            if isinstance(part, TextPart):
                for word in part.content.split(" "):
                    yield f"{word} "
            elif isinstance(part, ThinkingPart):
                yield {index: DeltaThinkingPart(content=part.content)}
            else:
                yield {index: DeltaToolCall(part.tool_name, json.dumps(part.args))}

    @contextlib.asynccontextmanager
    async def request_stream(self, *args, **kwargs):
        async with super().request_stream(*args, **kwargs) as response:
            response.finish_reason = self.streamed.finish_reason
            response._usage.input_tokens = usage()[0]
            yield response


def call(name, **arguments):
    return ToolCallPart(name, arguments)


def agent(name, *replies, tools=(), **options):
    return Agent(Scripted(*replies), name=name, tools=tools, **options)


def lead(tool, **options):
    """Calls its tool once, and then answers."""
    tool = tool if isinstance(tool, Tool) else Tool(tool)
    return agent("lead", call(tool.name), ANSWER, tools=[tool], **options)


def named(name, function):
    return Tool(function, name=name)


def run(mode, agent, prompt="Go", **options):
    async def output():
        if mode == "async":
            return (await agent.run(prompt, **options)).output
        if mode == "stream":
            async with agent.run_stream(prompt, **options) as stream:
                return await stream.get_output()
        async with agent.run_stream_events(prompt, **options) as events:
            return [event async for event in events][-1].result.output

    if mode != "sync":
        return output()
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        asyncio.set_event_loop(loop)
        return agent.run_sync(prompt, **options).output


def raising(error):
    def lookup():
        raise error

    return lookup


def asking(researcher, **options):
    """A tool that hands the researcher's failure to the model."""

    async def ask():
        try:
            return (await researcher.run("Go", **options)).output
        except Exception as error:
            raise ToolFailed(str(error)) from error

    return ask


def hanging(hang):
    return agent("researcher", call("lookup"), tools=[named("lookup", hang.forever)])


def blocked(*parts):
    return ModelResponse(list(parts), finish_reason="content_filter")


def overloaded():
    return ModelAPIError("scripted", OVERLOADED)


def send():
    return "sent"


class Apologises(AbstractCapability):
    async def on_tool_execute_error(self, ctx, **_):
        return "That did not work."


class Recovers(AbstractCapability):
    async def on_run_error(self, ctx, *, error):
        return AgentRunResult("Sorry, I ran out of time.")


class Summary(BaseModel):
    total: int


@scenario("sync", "async", "stream", "events")
def answers(mode):
    return run(mode, lead(named("lookup", lambda: "42")))


@scenario("async")
def result_mentions_errors(mode):
    return run(mode, lead(named("lookup", lambda: {"text": "Error rates fell by 3%", "error": 0.03})))


@scenario("async", "stream")
def structured_answer(mode):
    return run(mode, agent("lead", call("final_result", total=3), output_type=Summary))


@scenario("async", "stream")
def reply_cut_off_with_text(mode):
    return run(mode, agent("lead", ModelResponse([TextPart("Here is")], finish_reason="length")))


@scenario("async", "stream")
def fallback_model_answers(mode):
    return run(mode, Agent(FallbackModel(Scripted(overloaded()), Scripted(ANSWER)), name="lead"))


@scenario("sync", "async", "stream")
def delegation(mode):
    return run(mode, lead(asking(agent("researcher", ANSWER))))


def handing_off(writer):
    async def hand_off(task: str):
        return (await writer.run(task)).output

    return agent("lead", call("hand_off", task="Go"), output_type=ToolOutput(hand_off, name="hand_off"))


@scenario("async")
def hand_off(mode):
    return run(mode, handing_off(agent("writer", ANSWER)))


@scenario("sync", "async", "stream", "events")
def tool_raises(mode):
    return run(mode, lead(raising(ConnectionError(DOWN))))


@scenario("sync", "async", "stream")
def tool_error_goes_to_model(mode):
    return run(mode, lead(raising(ConnectionError(DOWN)), capabilities=[Apologises()]))


@scenario("async", "stream")
def tool_returns_failure(mode):
    return run(mode, lead(raising(ToolFailed(NOT_FOUND))))


@scenario("async", "stream", steps={LOOKUP: error("customer: Field required")})
def invalid_arguments(mode):
    def lookup(customer: int):
        return "42"

    return run(mode, lead(lookup))


@scenario("sync", "async", "stream")
def unknown_tool(mode):
    return run(mode, agent("lead", call("nobody"), ANSWER, tools=[send]))


@scenario("async")
def mcp_is_error(mode):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    server = MCPToolset(
        StdioTransport(sys.executable, ["-m", f"{__package__}._failing_mcp_server"]), init_timeout=120
    )
    return run(mode, agent("lead", call("lookup"), ANSWER, toolsets=[server]))


@scenario("sync", "async", "stream", "events")
def model_raises(mode):
    return run(mode, agent("lead", overloaded()))


@scenario("async", "events")
def model_blocked(mode):
    return run(mode, agent("lead", blocked(ThinkingPart(ANSWER))))


@scenario("sync", "async", "stream")
def budget_exhausted(mode):
    return run(mode, agent("lead", call("send"), tools=[send]), usage_limits=UsageLimits(request_limit=2))


@scenario("sync", "async", "stream", "events")
def sub_agent_fails(mode):
    return run(mode, lead(asking(agent("researcher", overloaded()))))


@scenario("async", steps={RESEARCHER: OUT_OF_BUDGET})
def sub_agent_out_of_budget(mode):
    researcher = agent("researcher", call("send"), tools=[send], capabilities=[Recovers()])
    return run(mode, lead(asking(researcher, usage_limits=UsageLimits(request_limit=2))))


@scenario("async", "stream")
def sub_agent_blocked(mode):
    return run(mode, lead(asking(agent("researcher", blocked(TextPart("The first step is"))))))


@scenario("async", "stream")
def sub_agent_times_out(mode):
    async def ask():
        hang = Hang()
        try:
            return await hang.time_out(hanging(hang).run("Go"))
        except TimeoutError:
            raise ToolFailed("no answer in time") from None

    return run(mode, lead(ask))


@scenario("async", "stream", "events")
async def run_times_out_in_delegation(mode):
    hang = Hang()
    await hang.time_out(run(mode, lead(asking(hanging(hang)))))


@scenario("async", "stream")
async def sibling_fails_in_delegation(mode):
    hang = Hang()

    async def send():
        await hang.started.wait()
        raise ConnectionError(DOWN)

    await run(mode, agent("lead", [call("ask"), call("send")], tools=[asking(hanging(hang)), send]))


# An output function runs its target inside itself, and so fails with it.
@scenario("async", steps={HAND_OFF: error(OVERLOADED)})
def hand_off_target_fails(mode):
    return run(mode, handing_off(agent("writer", overloaded())))


@scenario("async")
def sub_agent_recovers(mode):
    def lookup(context: RunContext):
        if not context.retry:
            raise ModelRetry(DOWN)
        return "42"

    researcher = agent("researcher", call("lookup"), call("lookup"), ANSWER, tools=[lookup])
    return run(mode, lead(asking(researcher)))


@scenario("async")
def sub_agent_is_asked_again(mode):
    ask = asking(agent("researcher", overloaded(), ANSWER))
    return run(mode, agent("lead", call("ask"), call("ask"), ANSWER, tools=[ask]))


def pausing(*replies, name="lead", tools=()):
    tools = [Tool(send, requires_approval=True), *tools]
    return agent(name, *replies, call("send"), ANSWER, tools=tools, output_type=[str, DeferredToolRequests])


async def resumed(mode, lead, approved=True):
    paused = await lead.run("Go")
    answers = {each.tool_call_id: approved for each in paused.output.approvals}
    results = paused.output.build_results(approvals=answers)
    return await run(mode, lead, None, message_history=paused.all_messages(), deferred_tool_results=results)


@scenario("sync", "async", "stream", "events")
def pause(mode):
    return run(mode, pausing())


@scenario("async", "stream")
def pause_and_resume(mode):
    return resumed(mode, pausing())


@scenario("async")
def approval_rejected(mode):
    return resumed(mode, pausing(), approved=False)


@scenario("async")
def failure_before_pause(mode):
    return resumed(mode, pausing(call("ask"), tools=[asking(agent("researcher", overloaded()))]))


@scenario("async", "stream")
def pause_in_sub_agent(mode):
    async def ask():
        await pausing(name="researcher").run("Go")
        raise ApprovalRequired

    return run(mode, lead(ask, output_type=[str, DeferredToolRequests]))


@scenario("stream", "events")
async def reader_leaves(mode):
    lead = agent("lead", ANSWER * 20)
    if mode == "stream":
        async with lead.run_stream("Go") as stream:
            await anext(stream.stream_text(debounce_by=None))
    else:
        async with lead.run_stream_events("Go") as events:
            await anext(events)


@scenario("sync", expect=SCENARIOS["reader_leaves"])
def sync_reader_leaves(mode):
    with agent("lead", ANSWER * 20).run_stream_sync("Go") as stream:
        next(stream.stream_text(debounce_by=None))


@scenario("stream", expect=SCENARIOS["reader_leaves"])
async def reader_leaves_a_generator(mode):
    async def texts():
        async with agent("lead", ANSWER * 20).run_stream("Go") as stream:
            async for text in stream.stream_text(debounce_by=None):
                yield text

    async with contextlib.aclosing(texts()) as reading:
        await anext(reading)


@scenario("events", expect=Expected({LEAD: OK}))
async def agent_is_named_after_its_variable(mode):
    lead = Agent(Scripted(ANSWER))
    async with lead.run_stream_events("Go") as events:
        return [event async for event in events][-1].result.output


@scenario("async", expect=Expected({LEAD: OK, ASK: error(), "agent ask": error(), MODEL: error()}, ("ask",)))
def nameless_agent_is_named_after_its_tool(mode):
    return run(mode, lead(asking(Agent(Scripted(overloaded())), infer_name=False)))


@scenario("events", expect=Expected({LEAD: PAUSED, ASK: PAUSED, RESEARCHER: PAUSED, LOOKUP: PAUSED}))
async def reader_leaves_in_delegation(mode):
    hang = Hang()
    async with lead(asking(hanging(hang))).run_stream_events("Go") as events:
        while (await anext(events)).event_kind != "function_tool_call":
            pass
        await hang.started.wait()


@scenario(
    "stream", "events", expect=Expected({LEAD: error(OVERLOADED), MODEL: error(OVERLOADED)}, raises=True)
)
def model_fails_in_mid_stream(mode):
    return run(mode, agent("lead", ["Here is", overloaded()]))


@scenario("stream", expect=Expected({LEAD: error(DOWN), MODEL: CANCELLED}, raises=True))
async def reader_raises(mode):
    async with agent("lead", ANSWER).run_stream("Go"):
        raise ConnectionError(DOWN)


@scenario("async", expect=Expected({LEAD: error(), MODEL: UNUSABLE}, raises=True))
def reply_cut_off_while_thinking(mode):
    return run(mode, agent("lead", ModelResponse([ThinkingPart("Hm.")], finish_reason="length")))


@scenario("async", expect=Expected({LEAD: OK, "tool final_result": [error("total"), OK]}))
def answer_breaks_its_schema_once(mode):
    replies = call("final_result", total="many"), call("final_result", total=3)
    return run(mode, agent("lead", *replies, output_type=Summary))


@scenario("async", expect=Expected({LEAD: OK, LOOKUP: error(NOT_FOUND)}))
def mcp_result_passed_on(mode):
    result = {"content": [{"type": "text", "text": NOT_FOUND}], "isError": True}
    return run(mode, lead(named("lookup", lambda: result)))


@scenario("async", expect=Expected({LEAD: PAUSED, SEND: PAUSED}))
def pause_in_older_format(mode):
    """Versions of its span format before the fifth show the wait for approval as an error."""
    older = Instrumentation(InstrumentationSettings(version=4, include_content=False))
    waiting = named("send", raising(ApprovalRequired()))
    return run(mode, lead(waiting, output_type=[str, DeferredToolRequests], capabilities=[older]))


@scenario(
    "async",
    expect=Expected(
        {LEAD: OK, ASK: [error(), OK], RESEARCHER: [error(), OK], MODEL: error()}, ("researcher",)
    ),
)
def sub_agent_is_asked_something_else(mode):
    researcher = agent("researcher", overloaded(), ANSWER)

    async def ask(question: str):
        return await asking(researcher)()

    calls = call("ask", question="the price of Acme"), call("ask", question="weather in Oslo")
    return run(mode, agent("lead", *calls, ANSWER, tools=[ask]))


@scenario("async", expect=Expected({LEAD: OK, LOOKUP: error(NOT_FOUND)}))
def tool_returns_its_failure_as_text(mode):
    return run(mode, lead(named("lookup", lambda: f"Error: {NOT_FOUND}")))


@scenario("async", expect=Expected({LEAD: FAILED, LOOKUP: FAILED}))
async def tool_cancels_its_run(mode):
    """The agent's span ends before its tool's."""

    async def lookup(context: RunContext):
        context.cancel()
        await asyncio.Event().wait()

    with unittest.TestCase().assertNoLogs("opentelemetry"), contextlib.suppress(RuntimeError):
        await run(mode, lead(lookup))


@scenario("async", expect=Expected({LEAD: OK, SEND: OK}))
def capability_answers_for_tool(mode):
    class Cache(AbstractCapability):
        async def before_tool_execute(self, ctx, **_):
            raise SkipToolExecution("sent before")

    return run(mode, lead(send, capabilities=[Cache()]))


@scenario(
    "async",
    expect=Expected(
        {LEAD: error(DOWN), ASK: error(DOWN), RESEARCHER: error(DOWN), LOOKUP: error(DOWN)},
        ("researcher",),
        True,
    ),
)
async def delegation_outlives_its_run(mode):
    hang, tasks = Hang(), []

    async def ask():
        tasks.append(asyncio.ensure_future(hanging(hang).run("Go")))
        await hang.started.wait()
        raise ConnectionError(DOWN)

    await run(mode, lead(ask))


@scenario("validation", "execution")
def call_refused(mode):
    class Refuses(AbstractCapability):
        async def before_tool_validate(self, ctx, *, args, **_):
            if mode == "validation":
                raise ModelRetry("not allowed")
            return args

        async def before_tool_execute(self, ctx, **_):
            raise ModelRetry("not allowed")

    return run("async", lead(named("lookup", send), capabilities=[Refuses()]))


@scenario("async")
def call_unparsable(mode):
    return run(
        mode, agent("lead", ToolCallPart("lookup", '{"customer": '), ANSWER, tools=[named("lookup", send)])
    )


def provider_ran(name, result, call_id="1", **options):
    same = {"tool_call_id": call_id, "provider_name": "function"}
    return [
        NativeToolCallPart(name, {"query": "prices"}, **same),
        NativeToolReturnPart(name, result, **same, **options),
    ]


@scenario("outcome", "openai", "anthropic")
def provider_tool_fails(mode):
    anthropics = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    result = {"outcome": {}, "openai": {"status": "failed"}, "anthropic": anthropics}[mode]
    parts = provider_ran("web_search", result, outcome="failed" if mode == "outcome" else "success")
    return run(
        "async", agent("lead", [*provider_ran("web_fetch", {"status": "completed"}, "0"), *parts, ANSWER])
    )


@scenario("async", expect=Expected({LEAD: OK, "tool web_search": [error(), OK]}))
def provider_tries_again(mode):
    tries = [
        *provider_ran("web_search", {"status": "failed"}),
        *provider_ran("web_search", {"status": "completed"}, "2"),
    ]
    return run(mode, agent("lead", [*tries, ANSWER]))


@scenario("async")
def code_executor_fails(mode):
    return run(mode, agent("lead", [*provider_ran("code", {"outcome": "OUTCOME_FAILED"}), ANSWER]))


# The answer that is then accepted makes the failure good.
@scenario("schema", "validator", steps={"tool Summary": [error("total"), OK]})
def structured_answer_rejected(mode):
    first = "{}" if mode == "schema" else '{"total": 0}'
    lead = agent("lead", first, '{"total": 3}', output_type=PromptedOutput(Summary))

    @lead.output_validator
    def check(summary: Summary):
        if not summary.total:
            raise ModelRetry("the total is missing")
        return summary

    return run("async", lead)


@scenario("async", steps={LEAD: maybe(FAILED)})
def tool_server_down(mode):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    server = MCPToolset(StdioTransport(sys.executable, ["-c", "pass"]), id="server")
    return run(mode, agent("lead", ANSWER, toolsets=[server]))


@scenario("async")
def mcp_task_fails(mode):
    from fastmcp import FastMCP
    from fastmcp.utilities.tasks import TaskConfig
    from fastmcp_tasks import TasksExtension
    from pydantic_ai.mcp import MCPToolset

    server = FastMCP("billing")
    server.add_extension(TasksExtension())

    @server.tool(task=TaskConfig(mode="required"))
    async def lookup() -> str:
        raise ConnectionError(DOWN)

    return run(mode, agent("lead", call("lookup"), ANSWER, toolsets=[MCPToolset(server)]))


@scenario("async", steps={"tool final_result": [error("total"), error("total")]})
def structured_answer_never_converts(mode):
    return run(
        mode, lead(asking(agent("researcher", call("final_result", total="many"), output_type=Summary)))
    )


@scenario("async")
def reply_absent(mode):
    return run(mode, lead(asking(agent("researcher", []))))


@scenario("async")
def reply_failed(mode):
    return run(
        mode, lead(asking(agent("researcher", ModelResponse([TextPart("The first")], finish_reason="error"))))
    )


@scenario("async")
def reply_flagged(mode):
    return run(mode, lead(asking(agent("researcher", blocked()))))


@scenario("async", steps={LOOKUP: CANCELLED})
def sub_agent_cancelled(mode):
    async def lookup(context: RunContext):
        context.cancel()
        await asyncio.Event().wait()

    return run(mode, lead(asking(agent("researcher", call("lookup"), tools=[lookup]))))


@scenario("async", steps={WRITER: None})
def sibling_stopped(mode):
    """The first answer of a reply ends the run, so the writer is never started."""
    researcher, writer = agent("researcher", ANSWER), agent("writer", ANSWER)

    async def answer():
        return (await researcher.run("Go")).output

    calls, tools = [call("ask"), call("send")], [named("send", asking(writer))]
    return run(
        mode,
        agent("lead", calls, tools=tools, output_type=ToolOutput(answer, name="ask"), end_strategy="early"),
    )


@scenario("async")
async def live_session_closed(mode):
    from pydantic_ai.realtime import RealtimeModel
    from pydantic_ai.realtime.codec import RealtimeConnection

    class Silent(RealtimeConnection):
        async def send(self, content):
            pass

        async def frames(self):
            await asyncio.Event().wait()
            yield []

    class Listening(RealtimeModel):
        model_name = system = "scripted"

        def connect(self, **_):
            return contextlib.nullcontext(Silent())

    async with Agent(name="lead").realtime(Listening()).session():
        await asyncio.sleep(0)


@scenario("cached", "evicted")
def durable_replay(mode):
    from ._temporal_pydantic_ai import durability, run

    async def lookup():
        return "42"

    return run(mode, lead(lookup, capabilities=[durability()]))


@scenario(
    "evicted", expect=Expected({RESEARCHER: error(DOWN), LOOKUP: error(DOWN), WRITER: OK}, ("researcher",))
)
def failure_survives_replay(mode):
    from ._temporal_pydantic_ai import durability, run

    async def lookup():
        raise ConnectionError(DOWN)

    researcher = agent("researcher", call("lookup"), tools=[lookup], capabilities=[durability()])
    return run(mode, researcher, agent("writer", ANSWER, capabilities=[durability()]))


@scenario("async")
def parent_ends_before_child(mode):
    async def ask():
        hang = Hang()
        task = asyncio.ensure_future(hanging(hang).run("Go"))
        await hang.started.wait()
        task.cancel()
        await asyncio.wait([task])
        raise ModelRetry("no answer in time")

    return run(mode, lead(ask))
