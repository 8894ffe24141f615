"""LangChain's agents and LangGraph's graphs, with a scripted model."""

import asyncio
import contextlib
import sys
import uuid
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    wrap_tool_call,
)
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool, Tool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from langgraph_swarm import create_handoff_tool, create_swarm
from pydantic import BaseModel

from ..cast import ANSWER, DOWN, NOT_FOUND, OVERLOADED, Hang, scenario, usage
from ..expected import CANCELLED, FAILED, HAND_OFF, LEAD, LOOKUP, OK, PAUSED, RESEARCHER, error

SWITCHES = {"LANGSMITH_TRACING": "false"}
NAMES = {"tool code": "tool code_execution"}
LACKS = {
    "mcp_task_fails": "Its MCP adapters call a tool directly, and never as a task",
    "remote_agent_fails": "It has no A2A client. `RemoteGraph` is traced",
    "remote_failure_listed": "It has no A2A client. deepagents' list of background tasks is traced",
    "remote_refused_by_server": "It has no A2A client",
    "sibling_stopped": "A pause or a hand-off lets the other branches finish",
    "live_session_closed": "It has no live sessions",
    "version_probe": "It leaves the protocol's version to the MCP client",
    "one_poll_fails": "`RemoteGraph` reads a stream, and does not poll",
}

QUESTION = {"messages": [("user", "Go")]}
CONFIG = {"configurable": {"thread_id": "1"}}


def trace_alone(provider):
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument(tracer_provider=provider)


class Scripted(BaseChatModel):
    """Each line is a reply, a `Hang`, or the text of an exception. The last one repeats."""

    lines: list
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, *args, **kwargs):
        line = self.lines.pop(0) if len(self.lines) > 1 else self.lines[0]
        if isinstance(line, str):
            raise RuntimeError(line)
        spent, given = usage()
        fields = {
            "tool_calls": [{**each, "id": uuid.uuid4().hex} for each in line.tool_calls],
            "usage_metadata": {"input_tokens": spent, "output_tokens": given, "total_tokens": spent + given},
        }
        return ChatResult(generations=[ChatGeneration(message=line.model_copy(update=fields))])

    async def _agenerate(self, *args, **kwargs):
        return self._generate()


class Summary(BaseModel):
    days: int


def says(text=ANSWER, finish_reason="stop", **metadata):
    return AIMessage(text, response_metadata={"finish_reason": finish_reason, **metadata})


def calls(*names, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": None} for name in names])


def blocked():
    return says("", "content_filter")


def agent(name, *lines, tools=(), **options):
    return create_agent(Scripted(lines=list(lines)), tools, name=name, **options)


def tool(name, *endings, **options):
    """Each ending is a result, an exception, or a function that gives a result. The last one repeats."""
    endings = list(endings)

    async def function():
        ending = endings.pop(0) if len(endings) > 1 else endings[0]
        if isinstance(ending, Exception):
            raise ending
        return await ending() if callable(ending) else ending

    return StructuredTool.from_function(None, function, name, "A tool.", **options)


@wrap_tool_call
async def tell_the_model(request, handler):
    try:
        return await handler(request)
    except (OSError, RuntimeError) as failure:
        return ToolMessage(str(failure), tool_call_id=request.tool_call["id"], status="error")


def looks_up(ending, **options):
    return agent("lead", calls("lookup"), says(), tools=[tool("lookup", ending)], **options)


def looping(name):
    limit = ModelCallLimitMiddleware(run_limit=2)
    return agent(name, calls("lookup"), tools=[tool("lookup", "42")], middleware=[limit])


def hanging(hang):
    return agent("researcher", calls("lookup"), tools=[tool("lookup", hang.forever)])


def lead_of(researcher, *lines, tools=(), middleware=(tell_the_model,), **options):
    tools = [tool("ask", lambda: run("async", researcher, config=None)), *tools]
    return agent("lead", *(lines or [calls("ask")]), says(), tools=tools, middleware=middleware, **options)


def team(*members):
    nodes = [(member.name, member) for member in members]
    return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, members[0].name).compile(name="team")


def swarm(*lines):
    hand_off = create_handoff_tool(agent_name="writer", name="hand_off")
    members = [agent("lead", calls("hand_off"), tools=[hand_off]), agent("writer", *lines)]
    return create_swarm(members, default_active_agent="lead").compile(name="team")


def approving():
    middleware = [tell_the_model, HumanInTheLoopMiddleware({"send": True})]
    return {"tools": [tool("send", "sent")], "middleware": middleware, "checkpointer": InMemorySaver()}


async def run(mode, graph, question=QUESTION, config=CONFIG):
    if mode == "async":
        state = await graph.ainvoke(question, config)
    else:
        state = [each async for each in graph.astream(question, config, stream_mode="values")][-1]
    return state["messages"][-1].content


async def decide(mode, lead, decision):
    await run(mode, lead)
    return await run(mode, lead, Command(resume={"decisions": [{"type": decision}]}))


@scenario("async", "stream")
def answers(mode):
    return run(mode, looks_up("42"))


@scenario("async")
def result_mentions_errors(mode):
    return run(mode, looks_up("Error rates fell by 3%"))


@scenario("async")
def structured_answer(mode):
    return run(mode, agent("lead", calls("Summary", days=2), response_format=ToolStrategy(Summary)))


@scenario("async")
def reply_cut_off_with_text(mode):
    return run(mode, agent("lead", says(finish_reason="length")))


@scenario("async")
def fallback_model_answers(mode):
    return run(
        mode, agent("lead", OVERLOADED, middleware=[ModelFallbackMiddleware(Scripted(lines=[says()]))])
    )


@scenario("async", "stream")
def delegation(mode):
    return run(mode, lead_of(agent("researcher", says())))


@scenario("async")
def hand_off(mode):
    return run(mode, swarm(says()))


@scenario("async")
def workflow(mode):
    return run(mode, team(agent("researcher", says()), agent("writer", says())))


@scenario("async", "stream")
def tool_raises(mode):
    return run(mode, looks_up(ConnectionError(DOWN)))


@scenario("async")
def tool_error_goes_to_model(mode):
    return run(mode, looks_up(ConnectionError(DOWN), middleware=[tell_the_model]))


@scenario("async")
def tool_returns_failure(mode):
    return run(mode, looks_up({"error": NOT_FOUND}))


@scenario("async")
def invalid_arguments(mode):
    lookup = tool("lookup", "found", args_schema=Summary)
    return run(mode, agent("lead", calls("lookup", days="soon"), says(), tools=[lookup]))


@scenario("async")
def unknown_tool(mode):
    return run(mode, agent("lead", calls("nobody"), says(), tools=[tool("lookup", "42")]))


@scenario("async")
async def mcp_is_error(mode):
    from langchain_mcp_adapters.tools import load_mcp_tools

    server = {"transport": "stdio", "command": sys.executable}
    server["args"] = [str(Path(__file__).parents[2] / "scenarios/mcp_server.py")]
    tools = await load_mcp_tools(None, connection=server)
    return await run(mode, agent("lead", calls("lookup"), says(), tools=tools))


@scenario("async")
def model_raises(mode):
    return run(mode, agent("lead", OVERLOADED))


@scenario("async")
def model_blocked(mode):
    return run(mode, agent("lead", blocked()))


@scenario("async")
def budget_exhausted(mode):
    return run(mode, looping("lead"))


@scenario("async", "stream")
def sub_agent_fails(mode):
    return run(mode, lead_of(agent("researcher", OVERLOADED)))


@scenario("async")
def sub_agent_out_of_budget(mode):
    return run(mode, lead_of(looping("researcher")))


@scenario("async")
def sub_agent_blocked(mode):
    return run(mode, lead_of(agent("researcher", blocked())))


@scenario("async")
def sub_agent_times_out(mode):
    hang = Hang()
    ask = tool("ask", lambda: hang.time_out(run(mode, hanging(hang), config=None)))
    return run(mode, agent("lead", calls("ask"), says(), tools=[ask], middleware=[tell_the_model]))


@scenario("async")
def run_times_out_in_delegation(mode):
    hang = Hang()
    return hang.time_out(run(mode, lead_of(hanging(hang))))


@scenario("async")
def sibling_fails_in_delegation(mode):
    hang = Hang()

    async def fail():
        await hang.started.wait()
        raise ConnectionError(DOWN)

    return run(mode, lead_of(hanging(hang), calls("ask", "send"), tools=[tool("send", fail)], middleware=()))


@scenario("async", steps={"agent team": error(OVERLOADED), LEAD: OK, HAND_OFF: OK})
def hand_off_target_fails(mode):
    """A swarm is a graph around its agents."""
    return run(mode, swarm(OVERLOADED))


@scenario("async")
def workflow_member_fails(mode):
    return run(mode, team(agent("researcher", says()), agent("writer", OVERLOADED)))


@scenario("async")
def sub_agent_recovers(mode):
    lookup = tool("lookup", ToolException(DOWN), "42", handle_tool_error=True)
    return run(mode, lead_of(agent("researcher", calls("lookup"), calls("lookup"), says(), tools=[lookup])))


@scenario("async")
def sub_agent_is_asked_again(mode):
    return run(mode, lead_of(agent("researcher", OVERLOADED, says()), calls("ask"), calls("ask")))


@scenario("async", "stream")
def pause(mode):
    return run(mode, agent("lead", calls("send"), **approving()))


@scenario("async")
def pause_and_resume(mode):
    return decide(mode, agent("lead", calls("send"), says(), **approving()), "approve")


@scenario("async")
def approval_rejected(mode):
    return decide(mode, agent("lead", calls("send"), says(), **approving()), "reject")


@scenario("async")
def failure_before_pause(mode):
    lead = lead_of(agent("researcher", OVERLOADED), calls("ask"), calls("send"), **approving())
    return decide(mode, lead, "approve")


@scenario("async")
def pause_in_sub_agent(mode):
    async def ask_a_person():
        return interrupt("Send it?")

    researcher = agent("researcher", calls("send"), tools=[tool("send", ask_a_person)])
    return run(mode, lead_of(researcher, checkpointer=InMemorySaver()))


@scenario("stream")
async def reader_leaves(mode):
    updates = looks_up("42").astream(QUESTION)
    await anext(updates)
    await updates.aclose()


# The checklist


@scenario("async")
def call_refused(mode):
    @wrap_tool_call
    async def refuse(request, handler):
        return ToolMessage("Not allowed.", tool_call_id=request.tool_call["id"], status="error")

    return run(mode, looks_up("42", middleware=[refuse]))


@scenario("async")
def call_unparsable(mode):
    reply = calls("send")
    reply.invalid_tool_calls = [{"name": "lookup", "args": "{", "id": "1", "error": "not JSON"}]
    return run(mode, agent("lead", reply, says(), tools=[tool("lookup", "42"), tool("send", "sent")]))


@scenario("async")
def provider_tool_fails(mode):
    call = {"type": "server_tool_call", "id": "1", "name": "web_search", "args": {}}
    result = {"type": "server_tool_result", "tool_call_id": "1", "status": "error", "output": DOWN}
    return run(mode, agent("lead", says([call, result, {"type": "text", "text": ANSWER}])))


@scenario("async")
def code_executor_fails(mode):
    result = {"type": "code_execution_result", "code_execution_result": DOWN, "outcome": "OUTCOME_FAILED"}
    return run(mode, agent("lead", says([result, {"type": "text", "text": ANSWER}])))


@scenario("async")
def direct_call_fails(mode):
    return tool("lookup", ConnectionError(DOWN)).ainvoke({})


@scenario("async", steps={"tool Summary": [error(), OK]})
def structured_answer_rejected(mode):
    answers = calls("Summary", days="soon"), calls("Summary", days=2)
    return run(mode, agent("lead", *answers, response_format=ToolStrategy(Summary)))


@scenario("async")
def tool_server_down(mode):
    """The application lists the tools before any run, so the run finds the server down at a call."""
    from langchain_mcp_adapters.tools import convert_mcp_tool_to_langchain_tool
    from mcp import types

    server = {"transport": "stdio", "command": sys.executable, "args": ["-c", "input()"]}
    definition = types.Tool(name="server", inputSchema={"type": "object", "properties": {}})
    tools = [convert_mcp_tool_to_langchain_tool(None, definition, connection=server)]
    return run(mode, agent("lead", calls("server"), says(), tools=tools))


@scenario("async")
def team_out_of_rounds(mode):
    graph = StateGraph(MessagesState).add_node("researcher", agent("researcher", says()))
    graph.add_edge(START, "researcher").add_edge("researcher", "researcher")
    return run(mode, graph.compile(name="team"), config={"recursion_limit": 3})


@scenario("async", steps={"tool Summary": error(error_type="invalid_tool_call")})
def structured_answer_never_converts(mode):
    """The answer that was rejected is a failed call too."""
    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0, jitter=False)
    researcher = agent("researcher", says(), response_format=ProviderStrategy(Summary), middleware=[retry])
    return run(mode, lead_of(researcher))


@scenario("async")
def reply_absent(mode):
    return run(mode, lead_of(agent("researcher", AIMessage(""))))


@scenario("async")
def reply_failed(mode):
    return run(mode, lead_of(agent("researcher", says("", None, status="failed"))))


@scenario("async")
def reply_flagged(mode):
    flagged = says("Sales are", "LANGUAGE", normalized_finish_reason="content_filter")
    return run(mode, lead_of(agent("researcher", flagged)))


@scenario("async", steps={LOOKUP: CANCELLED})
def sub_agent_cancelled(mode):
    """The researcher is in a tool when it is cancelled."""
    hang = Hang()

    async def ask():
        with contextlib.suppress(TimeoutError):
            await hang.time_out(run(mode, hanging(hang), config=None))
        return "Sales are flat."

    return run(mode, agent("lead", calls("ask"), says(), tools=[tool("ask", ask)]))


@scenario("async")
async def forced_answer(mode):
    from langchain_classic.agents import initialize_agent

    model = Scripted(lines=[says("Action: lookup\nAction Input: Acme"), says(f"Final Answer: {ANSWER}")])
    lookup = Tool("lookup", lambda text: "42", "A tool.")
    executor = initialize_agent(
        [lookup], model, max_iterations=1, early_stopping_method="generate", name="lead"
    )
    return (await executor.ainvoke({"input": "Go"}))["output"]


@scenario("async", steps={LEAD: [PAUSED, OK]})
async def durable_replay(mode):
    """A resumed `@entrypoint` runs again from its start, and takes its tasks' results from the checkpoint."""

    @task
    async def look():
        return await tool("lookup", "42").ainvoke({})

    @entrypoint(checkpointer=InMemorySaver())
    async def lead(question):
        return await look() + interrupt("Go on?")

    await lead.ainvoke("Go", CONFIG)
    return await lead.ainvoke(Command(resume="yes"), CONFIG)


@scenario("async")
def node_times_out(mode):
    async def work(state):
        await Hang().forever()

    graph = StateGraph(MessagesState).add_node(work, timeout=0.05).add_edge(START, "work")
    return run(mode, graph.compile(name="team"))


@scenario("async", steps={RESEARCHER: error(DOWN), LOOKUP: error(DOWN)}, notice=("researcher",))
def nested_result_exception(mode):
    """The exception comes from a member's tool."""
    return run(
        mode, team(agent("researcher", calls("lookup"), tools=[tool("lookup", ConnectionError(DOWN))]))
    )


@scenario("async", steps={RESEARCHER: FAILED, LOOKUP: FAILED})
def parent_ends_before_child(mode):
    """The tool fails before the cancellation arrives, so the steps in it end with its error."""
    hang = Hang()

    async def ask():
        research = asyncio.ensure_future(run(mode, hanging(hang), config=None))
        await hang.started.wait()
        research.cancel()
        raise TimeoutError

    return run(
        mode, agent("lead", calls("ask"), says(), tools=[tool("ask", ask)], middleware=[tell_the_model])
    )
