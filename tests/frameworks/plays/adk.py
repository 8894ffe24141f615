"""Google ADK agents with a scripted model."""

import asyncio
import contextlib
import sys
import threading
from unittest import mock

from google.adk.agents import BaseAgent, LiveRequestQueue, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.events import Event
from google.adk.models.base_llm import BaseLlm
from google.adk.models.base_llm_connection import BaseLlmConnection
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool, exit_loop
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types
from pydantic import BaseModel, Field
from websockets.exceptions import ConnectionClosedOK

from .. import cast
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
    NOT_FAILED,
    OK,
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

if HAS_GRAPHS := cast.set_up != "oldest-1":
    from google.adk import Workflow
    from google.adk.events import RequestInput
    from google.adk.workflow import RetryConfig, node

SWITCHES = {"NO_GCE_CHECK": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
NAMES = {
    "tool ask": "tool researcher",
    "tool hand_off": "tool transfer_to_agent",
    "tool Summary": "tool set_model_response",
    "tool server": "tool Server",
}
LACKS = {
    "direct_call_fails": "A tool needs the context that only a model's call or a graph's node gives it",
    "mcp_task_fails": "Its MCP client does not ask for tasks",
    "remote_failure_listed": "`RemoteA2aAgent` does not list tasks",
    "one_poll_fails": "`RemoteA2aAgent` does not poll",
    "durable_replay": "It has no durable engine of its own",
}
NOT_ON_OLDEST = {
    "mcp_is_error": "the server needs MCP 2",
    "version_probe": "MCP 1 has no probe",
    "remote_agent_fails": "the server needs a2a-sdk 1",
    "remote_refused_by_server": "the server needs a2a-sdk 1",
    "litellm_keeps_the_stop_reason": "LiteLLM is not installed",
    "sibling_stopped": "an escalation stops no sibling",
    "sub_agent_out_of_budget": "an `AgentTool` does not pass the limit on",
    "structured_answer_rejected": "the model is not asked again",
    "run_is_aborted": "there is no abort signal",
    "reply_flagged": "an empty reply is not flagged",
    "streaming_tool_fails": "the failure is caught inside a closure",
    "task_for_sub_agent": "ADK 1 has no modes",
    "pause_in_sub_agent": "ADK 1 has no modes",
    "graph_node_is_retried": "ADK 1 has no graphs",
    "pause_in_graph": "ADK 1 has no graphs",
    "node_times_out": "ADK 1 has no graphs",
    "nested_result_exception": "ADK 1 has no graphs",
}

TEAM = "agent team"


def trace_alone(provider):
    """It traces by default."""


def reply(*parts, finish="STOP", **more):
    content = types.Content(role="model", parts=list(parts)) if parts else None
    return LlmResponse(content=content, finish_reason=finish, **more)


def says(text=ANSWER, **more):
    return reply(types.Part(text=text), **more)


def part(name, **arguments):
    return types.Part.from_function_call(name=name, args=arguments)


def calls(name, **arguments):
    return reply(part(name, **arguments))


def asks():
    return calls("researcher", request="Find it")


def transfers(target="writer"):
    return calls("transfer_to_agent", agent_name=target)


def blocked():
    return reply(finish="SAFETY", error_code="SAFETY")


class Connection(BaseLlmConnection):
    """A live session that gives the next line for each message, and ends its turn after text."""

    def __init__(self, script):
        self.script, self.replies = script, asyncio.Queue()

    async def send_content(self, content, **_):
        if self.script:
            self.replies.put_nowait(line := self.script.pop(0))
            if line.content.parts[0].text:
                self.replies.put_nowait(LlmResponse(turn_complete=True))

    async def send_history(self, history):
        pass

    async def send_realtime(self, blob):
        pass

    async def receive(self):
        while (line := await self.replies.get()) is not None:
            yield line
        raise ConnectionClosedOK(None, None)

    async def close(self):
        self.replies.put_nowait(None)


class Scripted(BaseLlm):
    model: str = "scripted"
    script: list
    counts: dict = Field(default_factory=dict)

    @contextlib.asynccontextmanager
    async def connect(self, llm_request):
        yield Connection(self.script)

    async def generate_content_async(self, llm_request, stream=False):
        line = self.script.pop(0)
        if line is None:
            return
        if isinstance(line, Hang):
            await line.forever()
        if isinstance(line, Exception):
            raise line
        if stream and line.content and line.content.parts[0].text:
            yield says(line.content.parts[0].text[:4], finish=None, partial=True)
        spent, given = usage()
        line.usage_metadata = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=spent, **{"candidates_token_count": given, **self.counts}
        )
        yield line


def agent(name, *script, **options):
    return LlmAgent(
        name=name, model=Scripted(script=list(script)), instruction="Answer in few words", **options
    )


def lead_of(researcher, *script, tools=(), **options):
    return agent("lead", *(script or (asks(), says())), tools=[AgentTool(researcher), *tools], **options)


def lookup_that(*endings):
    endings = list(endings)

    async def lookup():
        ending = endings.pop(0)
        if isinstance(ending, Exception):
            raise ending
        return await ending.forever() if isinstance(ending, Hang) else ending

    return lookup


def tells_the_model(tool, args, tool_context, error):
    return {"result": "Try something else."}


class Summary(BaseModel):
    text: str


def send():
    return "sent"


def needs_approval():
    return FunctionTool(send, require_confirmation=True)


class Session:
    def __init__(self, root, mode="async", **config):
        self.runner, self.mode, self.events = InMemoryRunner(root), mode, []
        self.runner.auto_create_session = True
        streaming = StreamingMode.SSE if mode == "stream" else StreamingMode.NONE
        self.config = RunConfig(streaming_mode=streaming, **config)

    def ask(self, message=None, *, until=lambda event: False, **more):
        content = types.Content(role="user", parts=[message or types.Part(text="Go")])
        options = {
            "user_id": "ada",
            "session_id": "chat-1",
            "new_message": content,
            "run_config": self.config,
        }
        return (self._read if self.mode == "sync" else self._read_async)(options | more, until)

    def reply_to_request(self, **response):
        (request,) = (c for e in self.events if e.long_running_tool_ids for c in e.get_function_calls())
        answer = types.FunctionResponse(id=request.id, name=request.name, response=response)
        return self.ask(types.Part(function_response=answer))

    def _read(self, options, until):
        died = []  # older versions let the run's thread die of its exception
        with (
            mock.patch.object(threading, "excepthook", died.append),
            contextlib.closing(self.runner.run(**options)) as events,
        ):
            for event in events:
                self.events.append(event)
                if until(event):
                    break
        if died:
            raise died[0].exc_value
        return self._answer()

    async def _read_async(self, options, until):
        async with contextlib.aclosing(self.runner.run_async(**options)) as events:
            async for event in events:
                self.events.append(event)
                if until(event):
                    break
        return self._answer()

    def _answer(self):
        content = self.events[-1].content if self.events else None
        return content and content.parts[0].text


def run(root, mode="async", **config):
    return Session(root, mode, **config).ask()


def looks_up(mode, ending, **options):
    return run(agent("lead", calls("lookup"), says(), tools=[lookup_that(ending)], **options), mode)


def hanging_researcher(hang, **options):
    return agent("researcher", calls("lookup"), tools=[lookup_that(hang)], **options)


async def paused_and_resumed(root, mode="async", **response):
    session = Session(root, mode)
    await session.ask()
    return await session.reply_to_request(**response)


# Healthy endings


@scenario("sync", "async", "stream")
def answers(mode):
    return looks_up(mode, {"plan": "gold"})


@scenario()
def result_mentions_errors(mode):
    return looks_up(mode, {"mean": 1.0, "error": 0.03})


@scenario(expect=Expected({LEAD: OK, LOOKUP: OK}))
def record_has_an_error_status(mode):
    return looks_up(mode, {"job": 7, "status": "error"})


@scenario()
def structured_answer(mode):
    return run(agent("lead", says('{"text": "Fine"}'), output_schema=Summary))


@scenario()
def reply_cut_off_with_text(mode):
    return run(agent("lead", says(finish="MAX_TOKENS", error_code="MAX_TOKENS")))


@scenario()
def fallback_model_answers(mode):
    def fall_back(callback_context, llm_request, error):
        return says(usage_metadata=types.GenerateContentResponseUsageMetadata(prompt_token_count=1))

    return run(agent("lead", RuntimeError(OVERLOADED), on_model_error_callback=fall_back))


@scenario(expect=Expected({LEAD: OK, MODEL: UNUSABLE}))
def blocked_reply_is_rewritten(mode):
    def rewrite(callback_context, llm_response):
        return says(finish=None)

    return run(agent("lead", blocked(), after_model_callback=rewrite))


@scenario("gemini", "litellm", expect=Expected({LEAD: OK}))
def model_thinks(mode):
    counts = {"thoughts_token_count": 7, "cached_content_token_count": 4, "total_token_count": 22}
    counts["candidates_token_count"] = 5 if mode == "gemini" else 12
    return run(LlmAgent(name="lead", model=Scripted(script=[says()], counts=counts)))


@scenario("sync", "async", "stream")
def delegation(mode):
    return run(lead_of(agent("researcher", says())), mode)


@scenario(expect=Expected({LEAD: OK, LOOKUP: [OK, OK]}))
def parallel_calls(mode):
    return run(agent("lead", reply(part("lookup"), part("lookup")), says(), tools=[lookup_that(1, 2)]))


@scenario("sync", "async", "stream")
def hand_off(mode):
    return run(agent("lead", transfers(), sub_agents=[agent("writer", says())]), mode)


@scenario(expect=Expected({LEAD: OK, HAND_OFF: OK, WRITER: OK, MODEL: []}))
def hand_off_with_no_finish_reason(mode):
    first = reply(part("transfer_to_agent", agent_name="writer"), finish=None)
    return run(agent("lead", first, sub_agents=[agent("writer", says(finish=None))]))


@scenario(expect=Expected({LEAD: OK, RESEARCHER: OK, "tool finish_task": OK}))
def task_for_sub_agent(mode):
    researcher = agent("researcher", calls("finish_task", result="Found"), says(), mode="task")
    return run(agent("lead", asks(), says(), sub_agents=[researcher]))


def team(mode, writers_line):
    members = [agent("researcher", says()), agent("writer", writers_line)]
    if mode == "graph" and HAS_GRAPHS:
        return run(Workflow(name="team", edges=[("START", *members)]))
    return run(SequentialAgent(name="team", sub_agents=members), mode)


@scenario("sync", "async", "graph")
def workflow(mode):
    return team(mode, says())


@scenario(expect=Expected({TEAM: OK, WRITER: OK, "tool exit_loop": OK}))
def loop_is_left(mode):
    writer = agent("writer", calls("exit_loop"), tools=[exit_loop])
    return run(LoopAgent(name="team", sub_agents=[writer], max_iterations=2))


@scenario(expect=Expected({TEAM: OK, WRITER: OK}))
def graph_node_is_retried(mode):
    retry = RetryConfig(max_attempts=2, initial_delay=0)
    fetch = node(lookup_that(ConnectionError(DOWN), "gold"), retry_config=retry)
    return run(Workflow(name="team", edges=[("START", fetch, agent("writer", says()))]))


# Tools and models that fail


@scenario("sync", "async", "stream")
def tool_raises(mode):
    return looks_up(mode, ConnectionError(DOWN))


@scenario("sync", "async", "stream")
def tool_error_goes_to_model(mode):
    return looks_up(mode, ConnectionError(DOWN), on_tool_error_callback=tells_the_model)


@scenario("status", "error_key", "rewritten", "flag", "text")
def tool_returns_failure(mode):
    def rewrite(tool, args, tool_context, tool_response):
        return {"result": "Nothing to show."} if mode == "rewritten" else None

    result = {
        "status": {"status": "error", "error_message": NOT_FOUND},
        "flag": {"success": False, "message": NOT_FOUND},
        "text": f"Error: {NOT_FOUND}",
    }.get(mode, {"error": NOT_FOUND})
    return looks_up(mode, result, after_tool_callback=rewrite)


@scenario(expect=Expected({LEAD: error(NOT_FOUND), LOOKUP: error(NOT_FOUND)}))
def tool_that_ends_the_loop_fails(mode):
    def lookup(tool_context):
        tool_context.actions.skip_summarization = True
        return {"error": NOT_FOUND}

    return run(agent("lead", calls("lookup"), tools=[lookup]))


@scenario()
def invalid_arguments(mode):
    def lookup(customer: int):
        return customer

    return run(agent("lead", calls("lookup"), says(), tools=[lookup]))


@scenario()
def unknown_tool(mode):
    return run(agent("lead", calls("nobody"), says(), tools=[send], on_tool_error_callback=tells_the_model))


@scenario()
def mcp_is_error(mode):
    return looks_up_over_mcp("_failing_mcp_server")


async def looks_up_over_mcp(module, *arguments):
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams
    from mcp import StdioServerParameters

    server = StdioServerParameters(command=sys.executable, args=["-m", f"{__package__}.{module}", *arguments])
    tools = McpToolset(connection_params=StdioConnectionParams(server_params=server, timeout=200))
    try:
        return await run(agent("lead", calls("lookup"), says(), tools=[tools]))
    finally:
        await tools.close()


@scenario("sync", "async", "stream")
def model_raises(mode):
    return run(agent("lead", RuntimeError(OVERLOADED)), mode)


@scenario(expect=Expected({LEAD: error(OVERLOADED), MODEL: error(OVERLOADED)}))
def model_error_becomes_an_apology(mode):
    def apologise(callback_context, llm_request, error):
        return says("Sorry, try later.")

    return run(agent("lead", RuntimeError(OVERLOADED), on_model_error_callback=apologise))


@scenario(expect=Expected({LEAD: error(OVERLOADED, "503"), MODEL: error(OVERLOADED, "503")}))
def model_returns_an_error(mode):
    return run(agent("lead", reply(finish=None, error_code="503", error_message=OVERLOADED)))


@scenario("sync", "async", "stream", "prompt", "until_final")
def model_blocked(mode):
    line = reply(finish=None, error_code="PROHIBITED_CONTENT") if mode == "prompt" else blocked()
    session = Session(agent("lead", line), mode)
    return session.ask(until=lambda event: mode == "until_final" and event.is_final_response())


@scenario()
def budget_exhausted(mode):
    return run(agent("lead", calls("send"), says(), tools=[send]), max_llm_calls=1)


# Delegations


@scenario("sync", "async", "stream", "single_turn")
def sub_agent_fails(mode):
    if mode == "single_turn" and HAS_GRAPHS:
        researcher = agent("researcher", RuntimeError(OVERLOADED), mode=mode)
        return run(agent("lead", asks(), says(), sub_agents=[researcher]))
    researcher = agent("researcher", RuntimeError(OVERLOADED))
    return run(lead_of(researcher, on_tool_error_callback=tells_the_model), mode)


@scenario()
def sub_agent_out_of_budget(mode):
    researcher = agent("researcher", calls("send"), calls("send"), says(), tools=[send])
    return run(lead_of(researcher, on_tool_error_callback=tells_the_model), max_llm_calls=2)


@scenario("async", "single_turn")
def sub_agent_blocked(mode):
    if mode == "single_turn" and HAS_GRAPHS:
        return run(agent("lead", asks(), says(), sub_agents=[agent("researcher", blocked(), mode=mode)]))
    return run(lead_of(agent("researcher", blocked())))


@scenario(expect=Expected({LEAD: OK, ASK: error(DOWN), RESEARCHER: error(DOWN)}, ("researcher",)))
def sub_agent_reports_an_error_event(mode):
    class Remote(BaseAgent):
        async def _run_async_impl(self, ctx):
            yield Event(author=self.name, invocation_id=ctx.invocation_id, error_message=DOWN)

    return run(lead_of(Remote(name="researcher")))


@scenario("async", "stream")
def sub_agent_times_out(mode):
    hang = Hang()

    class Impatient(AgentTool):
        async def run_async(self, **call):
            return await hang.time_out(super().run_async(**call))

    tools = [Impatient(hanging_researcher(hang))]
    return run(agent("lead", asks(), says(), tools=tools, on_tool_error_callback=tells_the_model), mode)


@scenario("async", "stream", "single_turn")
def run_times_out_in_delegation(mode):
    hang = Hang()
    if mode == "single_turn" and HAS_GRAPHS:
        return hang.time_out(run(agent("lead", asks(), sub_agents=[hanging_researcher(hang, mode=mode)])))
    return hang.time_out(run(lead_of(hanging_researcher(hang)), mode))


@scenario(expect=Expected({LEAD: CANCELLED}, raises=True))
def run_times_out_between_events(mode):
    hang = Hang()

    class SlowPlugin(BasePlugin):
        async def on_event_callback(self, **event):
            if not hang.started.is_set():
                await hang.forever()

    session = Session(agent("lead", calls("send"), tools=[send]))
    session.runner.plugin_manager.register_plugin(SlowPlugin("slow"))
    return hang.time_out(session.ask())


@scenario(expect=Expected({LEAD: CANCELLED, LOOKUP: CANCELLED}))
async def run_is_aborted(mode):
    hang = Hang()
    return await Session(agent("lead", calls("lookup"), tools=[lookup_that(hang)])).ask(
        abort_signal=hang.started
    )


def send_that_fails_during(hang):
    async def send():
        await hang.started.wait()
        raise ConnectionError(DOWN)

    return send


@scenario()
def sibling_fails_in_delegation(mode):
    hang = Hang()
    both = reply(part("researcher", request="Find it"), part("send"))
    return run(lead_of(hanging_researcher(hang), both, tools=[send_that_fails_during(hang)]))


@scenario(
    expect=Expected(
        {TEAM: error(DOWN), WRITER: error(DOWN), SEND: error(DOWN), RESEARCHER: FAILED, LOOKUP: FAILED},
        ("researcher", "writer"),
        raises=True,
    )
)
def parallel_member_fails(mode):
    hang = Hang()
    writer = agent("writer", calls("send"), tools=[send_that_fails_during(hang)])
    return run(ParallelAgent(name="team", sub_agents=[hanging_researcher(hang), writer]))


@scenario("sync", "async", "stream")
def hand_off_target_fails(mode):
    return run(agent("lead", transfers(), sub_agents=[agent("writer", RuntimeError(OVERLOADED))]), mode)


@scenario(steps={NOBODY: error("nobody")})
def hand_off_to_nobody(mode):
    return run(agent("lead", transfers("nobody"), sub_agents=[agent("writer")]))


@scenario("sync", "async", "graph")
def workflow_member_fails(mode):
    return team(mode, RuntimeError(OVERLOADED))


# No failures of the run


@scenario()
def sub_agent_recovers(mode):
    tools = [lookup_that({"error": NOT_FOUND}, "gold")]
    return run(lead_of(agent("researcher", calls("lookup"), calls("lookup"), says(), tools=tools)))


@scenario()
def sub_agent_is_asked_again(mode):
    researcher = agent("researcher", RuntimeError(OVERLOADED), says())
    return run(lead_of(researcher, asks(), asks(), says(), on_tool_error_callback=tells_the_model))


@scenario(
    expect=Expected(
        {LEAD: OK, ASK: [error(), OK], RESEARCHER: [error(OVERLOADED), OK], MODEL: error(OVERLOADED)},
        ("researcher",),
    )
)
def sub_agent_is_asked_for_other_work(mode):
    researcher = agent("researcher", RuntimeError(OVERLOADED), says())
    script = asks(), calls("researcher", request="Book a room"), says()
    return run(lead_of(researcher, *script, on_tool_error_callback=tells_the_model))


@scenario("sync", "async", "stream", steps={SEND: PAUSED})
def pause(mode):
    return run(agent("lead", calls("send"), tools=[needs_approval()]), mode)


@scenario("async", "stream")
def pause_and_resume(mode):
    lead = agent("lead", calls("send"), says(), tools=[needs_approval()])
    return paused_and_resumed(lead, mode, confirmed=True)


@scenario()
def approval_rejected(mode):
    return paused_and_resumed(agent("lead", calls("send"), says(), tools=[needs_approval()]), confirmed=False)


@scenario()
def failure_before_pause(mode):
    researcher, script = agent("researcher", RuntimeError(OVERLOADED)), (asks(), calls("send"), says())
    lead = lead_of(researcher, *script, tools=[needs_approval()], on_tool_error_callback=tells_the_model)
    return paused_and_resumed(lead, confirmed=True)


@scenario()
def pause_in_sub_agent(mode):
    researcher = agent("researcher", calls("send"), tools=[needs_approval()], mode="single_turn")
    return run(agent("lead", asks(), sub_agents=[researcher]))


@scenario(
    expect=Expected(
        {LEAD: OK, ASK: error("cannot resume"), RESEARCHER: PAUSED, SEND: PAUSED}, ("researcher",)
    )
)
def pause_is_lost_in_an_agent_tool(mode):
    return run(lead_of(agent("researcher", calls("send"), tools=[needs_approval()])))


@scenario(expect=Expected({TEAM: [PAUSED, OK], WRITER: OK}))
def pause_in_graph(mode):
    def review():
        yield RequestInput(message="Go on?")

    graph = Workflow(name="team", edges=[("START", review, agent("writer", says()))])
    return paused_and_resumed(graph, result="yes")


@scenario("stream", "sync", "abandoned", steps={LOOKUP: maybe(PAUSED)})
def reader_leaves(mode):
    if mode == "sync" and not cast.set_up.startswith("oldest"):  # older versions run on for ever
        lead = agent("lead", calls("lookup"), tools=[lookup_that(Hang())])
        return Session(lead, mode).ask(until=lambda event: True)
    session = Session(agent("lead", says()), "stream")

    async def abandon():
        message = types.Content(role="user", parts=[types.Part(text="Go")])
        options = {"user_id": "ada", "session_id": "chat-1", "run_config": session.config}
        async for _ in session.runner.run_async(new_message=message, **options):
            break

    return asyncio.run(abandon()) if mode == "abandoned" else session.ask(until=lambda event: True)


@scenario(expect=Expected({LEAD: OK, HAND_OFF: OK, WRITER: OK, MODEL: []}))
def reader_stops_at_the_answer(mode):
    lead = agent("lead", transfers(), sub_agents=[agent("writer", says())])
    return Session(lead).ask(until=lambda event: event.is_final_response())


# The checklist


@scenario()
def call_refused(mode):
    return looks_up(mode, "gold", before_tool_callback=lambda **_: {"error": "That folder is off limits."})


@scenario(expect=Expected({LEAD: OK, LOOKUP: Step(("unknown",))}))
def call_is_answered_by_a_callback(mode):
    return looks_up(mode, "gold", before_tool_callback=lambda **_: {"result": "The policy says no."})


# Gemini drops the call and says so in its stop reason, so no tool is known.
@scenario(steps={LEAD: UNUSABLE, MODEL: UNUSABLE, LOOKUP: None})
def call_unparsable(mode):
    return run(agent("lead", reply(finish="MALFORMED_FUNCTION_CALL", error_code="MALFORMED_FUNCTION_CALL")))


@scenario(steps={"tool web_search": None, "tool code": error(DOWN)})
def provider_tool_fails(mode):
    code = types.Part.from_executable_code(code="fetch()", language="PYTHON")
    result = types.Part.from_code_execution_result(outcome="OUTCOME_FAILED", output=f"Traceback\n{DOWN}")
    return run(agent("lead", reply(code, result, types.Part(text=ANSWER))))


@scenario("async", "stream", steps={"tool code": [error(DOWN), OK]})
def code_executor_fails(mode):
    class Executor(BaseCodeExecutor):
        def execute_code(self, invocation_context, given):
            return (
                CodeExecutionResult(stderr=DOWN) if "fetch" in given.code else CodeExecutionResult(stdout="1")
            )

    script = says("```python\nfetch()\n```"), says("```python\nprint(1)\n```"), says()
    return run(agent("lead", *script, code_executor=Executor()), mode)


@scenario(steps={"tool Summary": [error(), maybe(OK)]})
def structured_answer_rejected(mode):
    script = calls("set_model_response", text=[]), calls("set_model_response", text="Fine")
    options = {"output_schema": Summary, "on_tool_error_callback": tells_the_model}
    return run(agent("lead", *script, tools=[send], **options))


@scenario()
def tool_server_down(mode):
    class Server(BaseToolset):
        async def get_tools(self, readonly_context=None):
            raise ConnectionError(DOWN)

    return run(agent("lead", calls("send"), says(), tools=[Server(), send]))


# A `LoopAgent` that reaches `max_iterations` has its last round's answer: see `forced_answer`.
@scenario(steps={WRITER: [OK, error()]}, notice=("writer",))
def team_out_of_rounds(mode):
    return run(LoopAgent(name="team", sub_agents=[agent("writer", says(), says())]), max_llm_calls=1)


@scenario(steps={WRITER: [OK, OK]})
def forced_answer(mode):
    return run(LoopAgent(name="lead", sub_agents=[agent("writer", says(), says())], max_iterations=2))


@scenario("async", "single_turn")
def structured_answer_never_converts(mode):
    if mode == "single_turn" and HAS_GRAPHS:
        researcher = agent("researcher", says(), output_schema=Summary, mode=mode)
        return run(agent("lead", asks(), says(), sub_agents=[researcher]))
    return run(
        lead_of(agent("researcher", says(), output_schema=Summary), on_tool_error_callback=tells_the_model)
    )


@scenario("nothing", "blank", "after_a_call")
def reply_absent(mode):
    script = {"nothing": [None], "blank": [says(" ", finish=None)], "after_a_call": [calls("send"), None]}
    return run(lead_of(agent("researcher", *script[mode], tools=[send])))


@scenario("code", "new_reason")
def reply_failed(mode):
    line = (
        reply(finish=None, error_code="503", error_message=OVERLOADED)
        if mode == "code"
        else reply(finish="OTHER")
    )
    return run(lead_of(agent("researcher", line)))


@scenario("empty", "thought", steps={RESEARCHER: error("no ", "MODEL_RETURNED_NO_CONTENT")})
def reply_flagged(mode):
    parts = [types.Part(text="Let me see.", thought=True)] * (mode == "thought")
    return run(lead_of(agent("researcher", reply(*parts))))


@scenario(expect=Expected({LEAD: error(), MODEL: error("malformed_function_call")}))
def litellm_keeps_the_stop_reason(mode):
    from google.adk.models.lite_llm import LiteLlm, LiteLLMClient
    from litellm import ModelResponse

    class Client(LiteLLMClient):
        async def acompletion(self, **request):
            return ModelResponse(
                choices=[{"finish_reason": "MALFORMED_FUNCTION_CALL", "message": {"content": "I"}}]
            )

    return run(LlmAgent(name="lead", model=LiteLlm("openai/scripted", llm_client=Client())))


def cancels(researcher, hang, *, waits):
    class Impatient(AgentTool):
        async def run_async(self, **call):
            task = asyncio.ensure_future(super().run_async(**call))
            await hang.started.wait()
            task.cancel()
            if waits:
                await asyncio.wait([task])
            raise TimeoutError

    return run(
        agent("lead", asks(), says(), tools=[Impatient(researcher)], on_tool_error_callback=tells_the_model)
    )


@scenario(steps={MODEL: CANCELLED})
def sub_agent_cancelled(mode):
    return cancels(agent("researcher", hang := Hang()), hang, waits=True)


# The tool's failure ends what still runs in it.
@scenario(steps={RESEARCHER: FAILED, LOOKUP: FAILED})
def parent_ends_before_child(mode):
    return cancels(hanging_researcher(hang := Hang()), hang, waits=False)


async def asks_remote(order):
    import httpx
    from a2a.client import ClientConfig, ClientFactory
    from google.adk.agents.remote_a2a_agent import RemoteA2aAgent

    from . import _a2a_server, _servers

    with _servers.shared("_a2a_server").recorded() as server:
        async with httpx.AsyncClient(timeout=120, trust_env=False) as http:
            factory = ClientFactory(ClientConfig(httpx_client=http))
            remote = RemoteA2aAgent("researcher", _a2a_server.card(server.url), a2a_client_factory=factory)
            return await run(lead_of(remote, calls("researcher", request=order), says()))


@scenario()
def remote_agent_fails(mode):
    return asks_remote("fail")


@scenario()
def remote_refused_by_server(mode):
    return asks_remote("raise")


@scenario("in_model", "in_tool", "in_loop", steps={TEAM: OK, MODEL: maybe(PAUSED), LOOKUP: maybe(PAUSED)})
def sibling_stopped(mode):
    hang = Hang()

    async def finish(tool_context):
        await hang.started.wait()
        exit_loop(tool_context)

    writer = agent("writer", calls("lookup") if mode == "in_tool" else hang, tools=[lookup_that(hang)])
    team = ParallelAgent(
        name="team", sub_agents=[agent("researcher", calls("finish"), tools=[finish]), writer]
    )
    return run(LoopAgent(name="lead", sub_agents=[team]) if mode == "in_loop" else team)


async def talks(root, mode):
    runner, queue = InMemoryRunner(root), LiveRequestQueue()
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="ada")
    queue.send_content(types.Content(role="user", parts=[types.Part(text="Go")]))
    config = RunConfig(response_modalities=["TEXT"])
    events = runner.run_live(
        user_id="ada", session_id=session.id, live_request_queue=queue, run_config=config
    )
    async with contextlib.aclosing(events):
        async for event in events:
            if event.turn_complete and mode != "leave":
                queue.close()
            if event.turn_complete and mode != "close":
                break


@scenario("close", "leave", "close_and_leave", steps={LOOKUP: error(NOT_FOUND)})
async def live_session_closed(mode):
    lead = agent("lead", calls("lookup"), says(), tools=[lookup_that({"error": NOT_FOUND})])
    with contextlib.suppress(ConnectionClosedOK):  # older versions raise the orderly close
        await talks(lead, mode)


@scenario(expect=Expected({LEAD: NOT_FAILED, LOOKUP: [OK, error(DOWN)]}))
def streaming_tool_fails(mode):
    async def lookup():
        raise ConnectionError(DOWN)
        yield

    return talks(agent("lead", calls("lookup"), says(), tools=[lookup]), "close")


@scenario()
async def version_probe(mode):
    with mock.patch.dict("os.environ", ADK_ENABLE_MCP_MODERN_PROTOCOL="1"):
        return await looks_up_over_mcp("_plain_mcp_server", "older")


@scenario(steps={TEAM: error("timed out")})
def node_times_out(mode):
    return run(Workflow(name="team", edges=[("START", node(lookup_that(Hang()), timeout=0.01))]))


@scenario(steps={RESEARCHER: error(DOWN)}, notice=("researcher",))
def nested_result_exception(mode):
    inner = Workflow(name="researcher", edges=[("START", lookup_that(ConnectionError(DOWN)))])
    return run(Workflow(name="team", edges=[("START", inner)]))


@scenario(
    expect=Expected({LEAD: error(), RESEARCHER: error(OVERLOADED), MODEL: error(OVERLOADED)}, ("researcher",))
)
def custom_agent_swallows_a_failure(mode):
    class Custom(BaseAgent):
        async def _run_async_impl(self, ctx):
            try:
                async for event in self.sub_agents[0].run_async(ctx):
                    yield event
            except RuntimeError:
                yield Event(author=self.name, content=says("Error generating the report.").content)

    return run(Custom(name="lead", sub_agents=[agent("researcher", RuntimeError(OVERLOADED))]))
