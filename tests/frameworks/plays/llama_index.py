"""LlamaIndex agents and workflows with a scripted model."""

import asyncio
import contextlib
import itertools

from llama_index.core import set_global_tokenizer
from llama_index.core.agent.workflow import AgentWorkflow, CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import TextBlock, ToolCallBlock
from llama_index.core.llms import ChatMessage, ChatResponse
from llama_index.core.llms.callbacks import llm_chat_callback
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.tools import FunctionTool, ToolOutput
from pydantic import BaseModel, PrivateAttr
from workflows import Context, Workflow, step
from workflows.errors import WorkflowCancelledByUser
from workflows.events import Event, HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent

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
    SEND,
    WRITER,
    Expected,
    error,
)

ENVIRONMENT = "llama-index"
NAMES = {"tool hand_off": "tool handoff"}
SET_UPS = ("configure", "added", "beside")
# OpenInference names a span after a class and its method, so each agent here has a class of its own name.
REQUESTS = {
    "agent lead": ("lead.run", "AgentWorkflow.run"),
    "agent researcher": ("researcher.run",),
    "agent writer": ("writer.run", "AgentWorkflow.run_agent_step"),
    "agent team": ("team.run",),
}
LACKS = {
    "call_refused": "It has no middleware, and no hook can refuse a call.",
    "tool_server_down": "The application lists a server's tools itself, before it builds the agent.",
    "mcp_task_fails": "Its MCP client does not start tasks.",
    "reply_flagged": "It sets no flag on a reply.",
    "remote_agent_fails": "It has no A2A client.",
    "remote_failure_listed": "It has no A2A client.",
    "remote_refused_by_server": "It has no A2A client.",
    "one_poll_fails": "It has no A2A client.",
    "live_session_closed": "Its agents and workflows have no live sessions.",
    "version_probe": "It speaks no protocol of its own.",
    "durable_replay": "Its core runtime resumes from a saved state, and replays nothing.",
}

BLOCKED, CUT_OFF = ("", "content_filter"), (ANSWER, "length")
_ids = itertools.count()
# Older releases copy the tokenizer at each step, which takes the default one a second.
set_global_tokenizer(str.split)


def trace_alone(provider):
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

    LlamaIndexInstrumentor().instrument(tracer_provider=provider)


class Scripted(MockFunctionCallingLLM):
    """A line is text, a tool call, an exception, or text with a finish reason. The last one repeats."""

    _lines: list = PrivateAttr()

    def reply(self):
        line = self._lines.pop(0) if len(self._lines) > 1 else self._lines[0]
        if isinstance(line, Exception):
            raise line
        if isinstance(line, dict):  # a response of OpenAI's Responses API
            return ChatResponse(message=ChatMessage(role="assistant", content=line.get("text", "")), raw=line)
        if isinstance(line, ToolCallBlock):
            block, reason = line.model_copy(update={"tool_call_id": f"call_{next(_ids)}"}), "tool_calls"
        else:
            text, reason = line if isinstance(line, tuple) else (line, "stop")
            block = TextBlock(text=text)
        tokens = dict(zip(("prompt_tokens", "completion_tokens"), usage(), strict=True))
        message = ChatMessage(role="assistant", blocks=[block])
        raw = {"choices": [{"finish_reason": reason}], "usage": tokens}
        return ChatResponse(message=message, delta=message.content, raw=raw)

    @llm_chat_callback()
    async def achat(self, messages, **kwargs):
        return self.reply()

    @llm_chat_callback()
    async def astream_chat(self, messages, **kwargs):
        async def chunks():
            yield self.reply()

        return chunks()


def model(*lines):
    llm = Scripted()
    llm._lines = list(lines)
    return llm


def call(name, **arguments):
    return ToolCallBlock(tool_name=name, tool_kwargs=arguments)


def agent(name, *lines, tools=(), mode="stream", base=FunctionAgent, **options):
    cls = type(name, (base,), {"__module__": __name__})
    options |= {"description": f"The {name}", "streaming": mode == "stream"}
    return cls(name=name, llm=model(*lines), tools=list(tools), **options)


def tool(name, *results, **options):
    """Returns or raises each result in turn. The last one repeats."""
    results = list(results)

    def function():
        result = results.pop(0) if len(results) > 1 else results[0]
        if isinstance(result, Exception):
            raise result
        return result

    return FunctionTool.from_defaults(function, name=name, description="Finds a customer", **options)


def failed_output():
    return ToolOutput(content=NOT_FOUND, tool_name="lookup", raw_input={}, raw_output=None, is_error=True)


async def go(runner, **options):
    return str(await runner.run(user_msg="Go", **options))


def using(lookup, mode="stream", **arguments):
    return go(agent("lead", call("lookup", **arguments), ANSWER, tools=[lookup], mode=mode))


def asking(researcher, around=lambda run: run, **options):
    async def ask():
        return await around(go(researcher, **options))

    return ask


def delegating(ask, mode="stream"):
    return go(agent("lead", call("ask"), ANSWER, tools=[ask], mode=mode))


def hanging(name, hang, **options):
    lookup = FunctionTool.from_defaults(async_fn=hang.forever, name="lookup")
    return agent(name, call("lookup"), ANSWER, tools=[lookup], **options)


def handing(target, *writer_lines, **options):
    lead = agent("lead", call("handoff", to_agent=target, reason="Yours"), ANSWER, **options)
    agents = [lead, agent("writer", *writer_lines), agent("researcher", ANSWER)]
    return go(AgentWorkflow(agents, root_agent="lead"))


@scenario("async", "stream")
def answers(mode):
    return using(tool("lookup", "Ada"), mode)


@scenario()
def result_mentions_errors(mode):
    return using(tool("lookup", "Error rates fell: 3 errors were logged"))


@scenario("async", "stream")
def reply_cut_off_with_text(mode):
    return go(agent("lead", CUT_OFF, mode=mode))


@scenario()
def delegation(mode):
    return delegating(asking(agent("researcher", ANSWER)))


@scenario()
def hand_off(mode):
    return handing("writer", ANSWER)


@scenario("async", "stream")
def tool_error_goes_to_model(mode):
    return using(tool("lookup", ConnectionError(DOWN)), mode)


@scenario(expect=Expected({LEAD: OK, LOOKUP: error(DOWN)}))
def react_tool_error_goes_to_model(mode):
    lines = "Thought: look\nAction: lookup\nAction Input: {}", f"Thought: done\nAnswer: {ANSWER}"
    return go(agent("lead", *lines, tools=[tool("lookup", ConnectionError(DOWN))], base=ReActAgent))


@scenario("returned", "callback", "in_words", "in_a_mapping")
def tool_returns_failure(mode):
    if mode == "callback":
        return using(tool("lookup", "", callback=lambda _: failed_output()))
    results = {"in_words": f"Error: {NOT_FOUND}", "in_a_mapping": {"error": NOT_FOUND}}
    return using(tool("lookup", results.get(mode) or failed_output()))


@scenario(expect=Expected({LEAD: error(NOT_FOUND), LOOKUP: error(NOT_FOUND)}))
def failure_is_returned_as_the_answer(mode):
    return using(tool("lookup", failed_output(), return_direct=True))


@scenario()
def invalid_arguments(mode):
    return using(tool("lookup", "Ada"), colour="red")


@scenario()
def unknown_tool(mode):
    return go(agent("lead", call("nobody"), ANSWER, tools=[tool("lookup", "Ada")]))


@scenario("async", "stream")
def model_raises(mode):
    return go(agent("lead", RuntimeError(OVERLOADED), mode=mode))


@scenario("async", "stream")
def model_blocked(mode):
    return go(agent("lead", BLOCKED, mode=mode))


@scenario(steps={LEAD: OUT_OF_BUDGET})
def budget_exhausted(mode):
    return go(agent("lead", call("lookup"), tools=[tool("lookup", "Ada")]), max_iterations=2)


@scenario()
def forced_answer(mode):
    lead = agent("lead", call("lookup"), call("lookup"), ANSWER, tools=[tool("lookup", "Ada")])
    return go(lead, max_iterations=2, early_stopping_method="generate")


@scenario("async", "stream")
def sub_agent_fails(mode):
    return delegating(asking(agent("researcher", RuntimeError(OVERLOADED), mode=mode)), mode)


@scenario(
    expect=Expected(
        {LEAD: OK, ASK: OK, RESEARCHER: error(OVERLOADED), MODEL: error(OVERLOADED)}, ("researcher",)
    )
)
def tool_swallows_sub_agent_failure(mode):
    async def swallowed(run):
        with contextlib.suppress(RuntimeError):
            return await run

    return delegating(asking(agent("researcher", RuntimeError(OVERLOADED)), swallowed))


@scenario()
def sub_agent_out_of_budget(mode):
    researcher = agent("researcher", call("lookup"), tools=[tool("lookup", "Ada")])
    return delegating(asking(researcher, max_iterations=2))


@scenario()
def sub_agent_blocked(mode):
    return delegating(asking(agent("researcher", BLOCKED)))


@scenario()
def sub_agent_times_out(mode):
    hang = Hang()
    return delegating(asking(hanging("researcher", hang), hang.time_out))


@scenario(expect=Expected({LEAD: OK, ASK: error(), RESEARCHER: error("timed out")}, ("researcher",)))
def sub_agent_reaches_its_own_timeout(mode):
    class researcher(Workflow):
        @step
        async def wait(self, ev: StartEvent) -> StopEvent:
            await Hang().forever()

    return delegating(asking(researcher(timeout=0.05)))


@scenario()
def run_times_out_in_delegation(mode):
    hang = Hang()
    return hang.time_out(delegating(asking(hanging("researcher", hang))))


@scenario(expect=Expected({LEAD: CANCELLED, LOOKUP: FAILED}, raises=True))
async def run_is_cancelled(mode):
    hang = Hang()
    handler = hanging("lead", hang).run(user_msg="Go")
    await hang.started.wait()
    await handler.cancel_run(timeout=120)
    await handler


@scenario()
def hand_off_target_fails(mode):
    return handing("writer", RuntimeError(OVERLOADED))


@scenario()
def hand_off_to_nobody(mode):
    return handing("nobody", ANSWER)


@scenario(expect=Expected({LEAD: OK, HAND_OFF: error("cannot hand off"), WRITER: error()}, ("writer",)))
def hand_off_is_forbidden(mode):
    return handing("writer", ANSWER, can_handoff_to=["researcher"])


class Notes(Event):
    pass


def in_a_team(*writer_lines):
    class team(Workflow):
        @step
        async def research(self, ev: StartEvent) -> Notes:
            return Notes(text=await go(agent("researcher", ANSWER)))

        @step
        async def write(self, ev: Notes) -> StopEvent:
            return StopEvent(await go(agent("writer", *writer_lines)))

    return go(team(timeout=None))


@scenario()
def workflow(mode):
    return in_a_team(ANSWER)


@scenario()
def workflow_member_fails(mode):
    return in_a_team(RuntimeError(OVERLOADED))


@scenario()
def sub_agent_recovers(mode):
    lookup = tool("lookup", ConnectionError(DOWN), "Ada")
    return delegating(asking(agent("researcher", call("lookup"), call("lookup"), ANSWER, tools=[lookup])))


@scenario()
def sub_agent_is_asked_again(mode):
    ask = asking(agent("researcher", RuntimeError(OVERLOADED), ANSWER))
    return go(agent("lead", call("ask"), call("ask"), ANSWER, tools=[ask]))


@scenario(
    expect=Expected(
        {LEAD: OK, ASK: error(), "agent ask": error(), "agent write": OK, MODEL: error(OVERLOADED)}, ("ask",)
    )
)
def agents_with_no_name_are_named_after_their_tools(mode):
    def unnamed(name, line):
        return FunctionTool.from_defaults(async_fn=asking(FunctionAgent(llm=model(line))), name=name)

    tools = [unnamed("ask", RuntimeError(OVERLOADED)), unnamed("write", ANSWER)]
    return go(agent("lead", call("ask"), call("write"), ANSWER, tools=tools))


async def send(ctx: Context):
    reply = await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent(), "approval")
    return reply.response


async def until_asked(lead):
    handler = lead.run(user_msg="Go")
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            return handler


async def put_away(lead):
    handler = await until_asked(lead)
    saved = handler.ctx.to_dict()
    await handler.cancel_run(timeout=120)
    with contextlib.suppress(WorkflowCancelledByUser):
        await handler
    return saved


async def approved(handler):
    handler.ctx.send_event(HumanResponseEvent(response="yes"))
    return str(await handler)


async def resumed(lead):
    context = Context.from_dict(lead, await put_away(lead))
    await context.store.set("memory", ChatMemoryBuffer.from_defaults())  # a saved context leaves it out
    return await approved(lead.run(ctx=context))


@scenario()
async def pause(mode):
    await put_away(agent("lead", call("send"), ANSWER, tools=[send]))


@scenario(expect=Expected({LEAD: OK, SEND: [PAUSED, OK]}))
async def person_answers_while_the_run_waits(mode):
    return await approved(await until_asked(agent("lead", call("send"), ANSWER, tools=[send])))


@scenario()
def pause_and_resume(mode):
    return resumed(agent("lead", call("send"), ANSWER, tools=[send]))


@scenario()
def failure_before_pause(mode):
    ask = asking(agent("researcher", RuntimeError(OVERLOADED)))
    return resumed(agent("lead", call("ask"), call("send"), ANSWER, tools=[ask, send]))


# A run does not depend on its reader, and goes on to its answer.
@scenario(steps={LEAD: OK, MODEL: None})
async def reader_leaves(mode):
    handler = agent("lead", ANSWER).run(user_msg="Go")
    async with contextlib.aclosing(handler.stream_events()) as events:
        await anext(events)
    return str(await asyncio.shield(handler))


@scenario()
def call_unparsable(mode):
    lines = "Thought: look\nAction: lookup(customer=Ada)", f"Thought: done\nAnswer: {ANSWER}"
    return go(agent("lead", *lines, tools=[tool("lookup", "Ada")], base=ReActAgent))


@scenario("async", "stream")
def provider_tool_fails(mode):
    output = [{"type": "web_search_call", "id": "ws_1", "status": "failed"}]
    return go(agent("lead", {"status": "completed", "output": output, "text": ANSWER}, mode=mode))


@scenario("raised", "returned", steps={"tool code": None, "tool execute": error(DOWN)})
def code_executor_fails(mode):
    def execute(code: str):
        if mode == "raised":
            raise ConnectionError(DOWN)
        return f'Error: {DOWN}\nTraceback (most recent call last):\n  File "a", line 1\nOSError: {DOWN}\n'

    return go(
        agent("lead", "<execute>print(1)</execute>", ANSWER, base=CodeActAgent, code_execute_fn=execute)
    )


@scenario("sync", "async", "returned")
def direct_call_fails(mode):
    lookup = tool("lookup", f"Error: {DOWN}" if mode == "returned" else ConnectionError(DOWN))
    return lookup.acall() if mode == "async" else lookup()


class Summary(BaseModel):
    words: int


def summarising(name, mode):
    def summarise(messages):
        return Summary.model_validate_json(messages[-1].content)

    options = {"structured_output_fn": summarise} if mode == "function" else {"output_cls": Summary}
    return agent(name, ANSWER, **options)


# No tool call carries the structure, and the agent does not ask again.
@scenario("function", steps={"tool Summary": None, LEAD: error("could not be converted")})
def structured_answer_rejected(mode):
    return go(summarising("lead", mode))


@scenario("function", "class")
def structured_answer_never_converts(mode):
    return delegating(asking(summarising("researcher", mode)))


# The starting agent is the run.
@scenario(steps={"agent team": None, LEAD: OUT_OF_BUDGET, WRITER: OUT_OF_BUDGET}, notice=("writer",))
def team_out_of_rounds(mode):
    lead = agent("lead", call("handoff", to_agent="writer", reason="Yours"))
    writer = agent("writer", call("lookup"), tools=[tool("lookup", "Ada")])
    return go(AgentWorkflow([lead, writer], root_agent="lead"), max_iterations=3)


@scenario()
def reply_absent(mode):
    return delegating(asking(agent("researcher", "")))


@scenario("async", "stream")
def reply_failed(mode):
    response = {"status": "failed", "error": {"message": OVERLOADED}}
    return delegating(asking(agent("researcher", response, mode=mode)))


@scenario(steps={LOOKUP: FAILED})
def sub_agent_cancelled(mode):
    async def ask():
        hang = Hang()
        handler = hanging("researcher", hang).run(user_msg="Go")
        await hang.started.wait()
        await handler.cancel_run(timeout=120)
        return await handler

    return delegating(ask)


@scenario()
def sibling_stopped(mode):
    hang = Hang()

    class team(Workflow):
        @step
        async def research(self, ev: StartEvent) -> StopEvent:
            await hang.started.wait()
            return StopEvent(await go(agent("researcher", ANSWER)))

        @step
        async def write(self, ev: StartEvent) -> StopEvent:
            return StopEvent(await go(hanging("writer", hang)))

    return go(team(timeout=None))


# A step has no timeout of its own, only its workflow.
@scenario(steps={"agent team": error("timed out")})
def node_times_out(mode):
    class team(Workflow):
        @step
        async def wait(self, ev: StartEvent) -> StopEvent:
            await Hang().forever()

    return go(team(timeout=0.05))


@scenario(steps={RESEARCHER: error(DOWN)}, notice=("researcher",))
def nested_result_exception(mode):
    class researcher(Workflow):
        @step
        async def research(self, ev: StartEvent) -> StopEvent:
            raise ConnectionError(DOWN)

    class team(Workflow):
        @step
        async def delegate(self, ev: StartEvent) -> StopEvent:
            return StopEvent(await go(researcher()))

    return go(team())


# The tool fails first, so the open steps in it take its error.
@scenario(steps={RESEARCHER: FAILED, LOOKUP: FAILED})
def parent_ends_before_child(mode):
    async def ask():
        hang = Hang()
        work = asyncio.ensure_future(go(hanging("researcher", hang)))
        await hang.started.wait()
        work.cancel()
        raise TimeoutError("the researcher took too long")

    return delegating(ask)
