"""CrewAI agents, crews and flows with a scripted model."""

import asyncio
import contextlib
import itertools
import json
import os
import socket
import tempfile
import threading
import time

from ..cast import ANSWER, DOWN, NOT_FOUND, OVERLOADED, scenario, usage
from ..expected import (
    ASK,
    CANCELLED,
    LEAD,
    LOOKUP,
    MODEL,
    NOBODY,
    OK,
    RESEARCHER,
    SEND,
    UNUSABLE,
    Expected,
    Step,
    error,
    maybe,
)

ENVIRONMENT = "crewai"
SWITCHES = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "NO_PROXY": "127.0.0.1",
}
NAMES = {"tool ask": "tool delegate_work_to_coworker"}
SET_UPS = ("configure", "added", "beside")
# OpenInference names a span after its subject and a verb, and makes one for each attempt.
REQUESTS = {
    "agent lead": ("lead.",),
    "agent researcher": ("researcher.",),
    "agent writer": ("writer.",),
    "agent team": ("team.kickoff",),
    "tool lookup": ("lookup.run",),
}
LACKS = {
    "code_executor_fails": "Its code execution is deprecated, and a sandbox is an ordinary tool.",
    "mcp_task_fails": "Its MCP client does not start tasks.",
    "reply_flagged": "It sets no flag on a reply.",
    "remote_failure_listed": "Its A2A client never lists tasks.",
    "remote_refused_by_server": "a2a-sdk 0.3, which it pins, refuses no order of events.",
    "one_poll_fails": "Its A2A client gives a task up at the first poll that fails.",
    "live_session_closed": "It has no live sessions.",
    "version_probe": "Its clients probe no protocol versions.",
    "durable_replay": "It resumes from a saved state, and replays nothing.",
    "node_times_out": "A flow's method has no timeout.",
}
NOT_ON_OLDEST = {
    "tool_raises": "1.15.1 has no `tool_failure_policy`.",
    "tool_returns_a_tool_failure": "1.15.1 has no `ToolFailure`.",
    "structured_answer_rejected": "1.15.1 raises in place of asking the model again.",
}

_storage = tempfile.TemporaryDirectory()
os.environ.update(SWITCHES, CREWAI_STORAGE_DIR=_storage.name)

from crewai import Agent, BaseLLM, Crew, Process, Task  # noqa: E402
from crewai.events import crewai_event_bus  # noqa: E402
from crewai.events.types.llm_events import LLMCallType  # noqa: E402
from crewai.flow import Flow, HumanFeedbackPending, human_feedback, listen, or_, router, start  # noqa: E402
from crewai.hooks import register_before_tool_call_hook, unregister_before_tool_call_hook  # noqa: E402
from crewai.llms.base_llm import llm_call_context  # noqa: E402
from crewai.tools import tool as as_tool  # noqa: E402
from pydantic import BaseModel  # noqa: E402

from .. import cast  # noqa: E402

TEAM = "agent team"
BLOCKED, CUT_OFF = ("", "content_filter"), (ANSWER, "length")
_ids = itertools.count()


def trace_alone(provider):
    """Its event listener is the more accurate of its two modes, and wrapping is its default."""
    from openinference.instrumentation.crewai import CrewAIInstrumentor

    CrewAIInstrumentor().instrument(tracer_provider=provider, use_event_listener=cast.set_up == "alone")


class Scripted(BaseLLM):
    """A line is text, a tool call, an exception, or text with a finish reason. The last one repeats."""

    lines: list = []  # noqa: RUF012
    in_text: bool = False

    def supports_function_calling(self):
        return not self.in_text

    def call(self, messages, tools=None, from_task=None, from_agent=None, **_):
        whose = {"from_task": from_task, "from_agent": from_agent}
        with llm_call_context():
            self._emit_call_started_event(messages, **whose)
            line = self.lines.pop(0) if len(self.lines) > 1 else self.lines[0]
            if isinstance(line, Exception):
                self._emit_call_failed_event(str(line), **whose)
                raise line
            reply, reason = line if isinstance(line, tuple) else (line, "stop")
            if isinstance(line, dict) and self.in_text:
                reply = f"Thought: act\nAction: {line['name']}\nAction Input: {line['arguments']}"
            elif isinstance(line, dict):
                reply, reason = [{"id": f"call_{next(_ids)}", "function": line}], "tool_calls"
            elif self.in_text and reply:
                reply = f"Thought: done\nFinal Answer: {reply}"
            tokens = dict(zip(("prompt_tokens", "completion_tokens"), usage(), strict=True))
            self._emit_call_completed_event(
                reply, LLMCallType.LLM_CALL, usage=tokens, finish_reason=reason, **whose
            )
            return reply


def call(name, **arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def ask(coworker="researcher", task="Find it"):
    return call("delegate_work_to_coworker", coworker=coworker, task=task, context="None")


def agent(role, *lines, mode="native", **options):
    llm = Scripted(model="scripted", provider="openai", lines=list(lines), in_text=mode == "text")
    return Agent(
        role=role, goal=f"Be the {role}", backstory="None", llm=llm, **{"max_retry_limit": 0} | options
    )


def tool(*results):
    """Returns or raises each result in turn. The last one repeats."""
    results = list(results)

    @as_tool("lookup")
    def lookup(customer: str = ""):
        """Finds a customer"""
        result = results.pop(0) if len(results) > 1 else results[0]
        if isinstance(result, Exception):
            raise result
        return result() if callable(result) else result

    return lookup


def task(agent=None, **options):
    return Task(description="Go", expected_output="A summary", agent=agent, **options)


def crew(*agents, **options):
    return Crew(name="team", agents=list(agents), **{"tasks": [task(agents[0])]} | options)


@contextlib.contextmanager
def heard():
    """OpenInference's listener runs behind the events."""
    try:
        yield
    finally:
        crewai_event_bus.flush()


def go(runner, mode="sync"):
    """An agent works alone, and is the run. In a crew, the crew is."""
    arguments = ("Go",) if isinstance(runner, Agent) else ()

    async def awaited():
        with heard():
            return str(await runner.akickoff(*arguments))

    if mode == "async":
        return awaited()
    with heard():
        return str(runner.kickoff(*arguments))


def using(lookup, mode, line=None, **options):
    return go(agent("lead", line or call("lookup"), ANSWER, tools=[lookup], mode=mode, **options), mode)


def team(researcher, mode="native", lines=None, **options):
    lead = agent("lead", *(lines or [ask()]), ANSWER, mode=mode, allow_delegation=True)
    if mode == "hierarchical":
        return crew(researcher, tasks=[task()], process=Process.hierarchical, manager_agent=lead, **options)
    return crew(lead, researcher, **options)


class Held:
    """A tool that blocks its thread until the scenario lets it go."""

    def __init__(self):
        self.started, self.released = threading.Event(), threading.Event()

    def __call__(self):
        self.started.set()
        self.released.wait(120)
        return "Ada"


@scenario("native", "text", "async")
def answers(mode):
    return using(tool("Ada"), mode)


@scenario("native", "text")
def result_mentions_errors(mode):
    return using(tool("Error rates fell: 3 errors were logged"), mode)


@scenario("sync")
def reply_cut_off_with_text(mode):
    return go(agent("lead", CUT_OFF))


@scenario("native", "text", "async", "hierarchical")
def delegation(mode):
    return go(team(agent("researcher", ANSWER), mode), mode)


@scenario("native", "text")
def tool_raises(mode):
    return using(tool(ConnectionError(DOWN)), mode, tool_failure_policy="raise")


@scenario("native", "text", "async")
def tool_error_goes_to_model(mode):
    return using(tool(ConnectionError(DOWN)), mode)


@scenario("native", "text", "in_a_mapping")
def tool_returns_failure(mode):
    return using(tool({"error": NOT_FOUND} if mode == "in_a_mapping" else f"Error: {NOT_FOUND}"), mode)


@scenario("native", "text", "ignored", expect=Expected({LEAD: OK, LOOKUP: error(NOT_FOUND)}))
def tool_returns_a_tool_failure(mode):
    from crewai.tools.tool_failure import ToolFailure

    policy = {"tool_failure_policy": "ignore"} if mode == "ignored" else {}
    return using(tool(ToolFailure(message=NOT_FOUND)), mode, **policy)


@scenario("native", "text")
def invalid_arguments(mode):
    return using(tool("Ada"), mode, call("lookup", customer=[1]))


@scenario("native")
def call_unparsable(mode):
    return using(tool("Ada"), mode, {"name": "lookup", "arguments": "{oops"})


@scenario("sync", expect=Expected({LEAD: error("never run")}))
def unparsable_call_is_returned_as_the_answer(mode):
    return go(agent("lead", "Thought: look\nAction: lookup(customer=Ada)"))


@scenario("native", "text")
def unknown_tool(mode):
    return using(tool("Ada"), mode, call("nobody"))


@scenario("native", "text", steps={LOOKUP: error("blocked by")})
def call_refused(mode):
    def refuse(context):
        return False

    register_before_tool_call_hook(refuse)
    try:
        return using(tool("Ada"), mode)
    finally:
        unregister_before_tool_call_hook(refuse)


@scenario("sync", "async")
def model_raises(mode):
    return go(agent("lead", RuntimeError(OVERLOADED)), mode)


# Newer releases ask once more after an empty reply.
@scenario("sync", steps={LEAD: UNUSABLE, MODEL: [maybe(UNUSABLE), UNUSABLE]})
def model_blocked(mode):
    return go(agent("lead", BLOCKED))


@scenario("native", "text")
def forced_answer(mode):
    return using(tool("Ada"), mode, max_iter=1)


def never_answering(role):
    """Asked for its final answer at the limit, it calls its tool again."""
    return agent(role, call("lookup"), tools=[tool("Ada")], mode="text", max_iter=1)


@scenario("text")
def budget_exhausted(mode):
    return go(never_answering("lead"))


@scenario("native", "text", "async", "hierarchical")
def sub_agent_fails(mode):
    return go(team(agent("researcher", RuntimeError(OVERLOADED)), mode), mode)


@scenario(
    "native",
    "text",
    "hierarchical",
    expect=Expected({LEAD: OK, ASK: error("not found"), NOBODY: error()}, ("nobody",)),
)
def coworker_does_not_exist(mode):
    return go(team(agent("researcher", ANSWER), mode, [ask("nobody")]))


@scenario("sync", expect=Expected({LEAD: OK, ASK: [OK, OK], RESEARCHER: OK}))
def delegation_comes_from_the_cache(mode):
    return go(team(agent("researcher", ANSWER), lines=[ask(), ask()], cache=True))


@scenario(
    "sync",
    expect=Expected(
        {
            LEAD: OK,
            ASK: [error(), error()],
            RESEARCHER: [error(OVERLOADED), error(OVERLOADED)],
            MODEL: error(OVERLOADED),
        },
        ("researcher",),
    ),
)
def failed_delegation_comes_from_the_cache(mode):
    return go(team(agent("researcher", RuntimeError(OVERLOADED)), lines=[ask(), ask()], cache=True))


@scenario("sync")
def sub_agent_out_of_budget(mode):
    return go(team(never_answering("researcher")))


@scenario("sync", steps={MODEL: [maybe(UNUSABLE), UNUSABLE]})
def sub_agent_blocked(mode):
    return go(team(agent("researcher", BLOCKED)))


# `max_execution_time` raises an error and stops nothing. On a slow machine it falls before the tool starts.
@scenario("sync", steps={RESEARCHER: error("timed out"), LOOKUP: maybe(Step(("error", "success")))})
def sub_agent_times_out(mode):
    held, before = Held(), set(threading.enumerate())
    researcher = agent("researcher", call("lookup"), ANSWER, tools=[tool(held)], max_execution_time=1)
    try:
        return go(team(researcher))
    finally:
        held.released.set()
        for thread in set(threading.enumerate()) - before:
            if thread.name.startswith("ThreadPoolExecutor"):
                thread.join(120)
        crewai_event_bus.flush()


# In a crew, the lead is a delegation too.
@scenario("async", steps={TEAM: CANCELLED}, notice=("lead", "researcher"))
async def run_times_out_in_delegation(mode):
    held = Held()
    run = asyncio.ensure_future(
        go(team(agent("researcher", call("lookup"), ANSWER, tools=[tool(held)])), mode)
    )
    await asyncio.to_thread(held.started.wait, 120)
    run.cancel()
    try:
        await run
    finally:
        held.released.set()
        await asyncio.get_running_loop().shutdown_default_executor()
        crewai_event_bus.flush()


def in_turn(writer, mode):
    researcher = agent("researcher", ANSWER)
    if mode != "flow":
        return go(crew(researcher, writer, tasks=[task(researcher), task(writer)]), mode)

    class team(Flow):
        @start()
        def research(self):
            return go(researcher)

        @listen(research)
        async def write(self):
            return await go(writer, "async")

    return go(team())


@scenario("sync", "async", "flow")
def workflow(mode):
    return in_turn(agent("writer", ANSWER), mode)


@scenario("sync", "async", "flow")
def workflow_member_fails(mode):
    return in_turn(agent("writer", RuntimeError(OVERLOADED)), mode)


@scenario(
    "sync", expect=Expected({TEAM: error("too short"), LEAD: error("too short")}, ("lead",), raises=True)
)
def guardrail_rejects_the_answer(mode):
    lead = agent("lead", ANSWER)
    return go(
        crew(lead, tasks=[task(lead, guardrail=lambda _: (False, "too short"), guardrail_max_retries=1)])
    )


@scenario("sync")
def sub_agent_recovers(mode):
    lookup = tool(ConnectionError(DOWN), "Ada")
    return go(
        team(agent("researcher", call("lookup"), call("lookup", customer="Ada"), ANSWER, tools=[lookup]))
    )


# A span for the failed attempt would be true too.
@scenario(
    "sync", expect=Expected({LEAD: OK, ASK: OK, RESEARCHER: [maybe(error()), OK], MODEL: error(OVERLOADED)})
)
def sub_agent_is_retried(mode):
    return go(team(agent("researcher", RuntimeError(OVERLOADED), ANSWER, max_retry_limit=2)))


@scenario("sync")
def sub_agent_is_asked_again(mode):
    researcher = agent("researcher", RuntimeError(OVERLOADED), ANSWER)
    return go(team(researcher, lines=[ask(), ask(" Researcher", "Find it, please")]))


@scenario(
    "sync",
    expect=Expected(
        {LEAD: OK, ASK: [error(), OK], RESEARCHER: [error(OVERLOADED), OK], MODEL: error(OVERLOADED)},
        ("researcher",),
    ),
)
def sub_agent_finishes_another_task(mode):
    researcher = agent("researcher", RuntimeError(OVERLOADED), ANSWER)
    return go(team(researcher, lines=[ask(task="Price Acme shares"), ask(task="Book a room in Oslo")]))


class Later:
    def request_feedback(self, context, flow):
        raise HumanFeedbackPending(context=context)


def paused(work=lambda: "Draft"):
    """A flow named `lead`, and its pause."""

    class lead(Flow):
        @start()
        @human_feedback(message="Send it?", provider=Later())
        def draft(self):
            return work()

        @listen(draft)
        def finish(self, feedback):
            return ANSWER

    with heard():
        return lead, lead().kickoff()


def resumed(*work):
    flow, pending = paused(*work)
    with heard():
        return flow.from_pending(pending.context.flow_id).resume("yes")


@scenario("sync")
def pause(mode):
    paused()


@scenario("sync", steps={SEND: None})
def pause_and_resume(mode):
    return resumed()


@scenario("sync")
def failure_before_pause(mode):
    writer = agent("writer", ask(), ANSWER, allow_delegation=True)
    return resumed(lambda: go(crew(writer, agent("researcher", RuntimeError(OVERLOADED)))))


# A crew does not depend on its reader, and goes on to its answer.
@scenario("stream", steps={TEAM: OK, LEAD: OK, MODEL: None})
def reader_leaves(mode):
    class Streaming(Scripted):
        def call(self, messages, **options):
            self._emit_stream_chunk_event("Here", from_agent=options["from_agent"])
            return super().call(messages, **options)

    lead, before = agent("lead", ANSWER), set(threading.enumerate())
    lead.llm = Streaming(model="scripted", lines=[ANSWER])
    output = crew(lead, stream=True).kickoff()
    next(iter(output))
    output.close()
    for thread in set(threading.enumerate()) - before:
        if thread.name.startswith("Thread-"):
            thread.join(120)
    crewai_event_bus.flush()


@scenario("sync", "async", "returned")
def direct_call_fails(mode):
    @as_tool("lookup")
    async def lookup():
        """Finds a customer"""
        raise ConnectionError(DOWN)

    if mode == "async":
        return lookup.arun()
    return tool(f"Error: {DOWN}" if mode == "returned" else ConnectionError(DOWN)).run()


@scenario("sync")
def provider_tool_fails(mode):
    from crewai.llms.providers.openai.completion import ResponsesAPIResult

    class Searching(BaseLLM):
        def call(self, messages, **_):
            return ResponsesAPIResult(text=ANSWER, web_search_results=[{"id": "ws_1", "status": "failed"}])

    class lead(Flow):
        @start()
        def search(self):
            return Searching(model="scripted").call("Go").text

    return go(lead())


@scenario("sync", steps={"tool server": None, "tool connect_mcp_server": error()})
def tool_server_down(mode):
    from crewai.mcp import MCPServerStdio

    return go(agent("lead", ANSWER, mcps=[MCPServerStdio(command="/nonexistent/server")]))


class Summary(BaseModel):
    words: int


# No tool call carries the structure. In a crew, the lead is a delegation.
@scenario("sync", steps={"tool Summary": None, LEAD: error("to Summary")}, notice=("lead",))
def structured_answer_rejected(mode):
    lead = agent("lead", ANSWER)
    return go(crew(lead, tasks=[task(lead, output_pydantic=Summary)]))


@scenario("kickoff", "task")
def structured_answer(mode):
    lead = agent("lead", '{"words": 4}')
    if mode == "task":
        return go(crew(lead, tasks=[task(lead, output_json=Summary)]))
    return str(lead.kickoff("Go", response_format=Summary))


_IN_A_TOOL = {ASK: None, LOOKUP: Step(("error", "cancelled", "unknown"))}


@scenario("sync", steps=_IN_A_TOOL)
def structured_answer_never_converts(mode):
    researcher = agent("researcher", ANSWER)
    return using(tool(lambda: researcher.kickoff("Go", response_format=Summary).raw), mode)


@scenario("sync")
def reply_absent(mode):
    return go(team(agent("researcher", "")))


@scenario("sync", steps={MODEL: [maybe(UNUSABLE), UNUSABLE]})
def reply_failed(mode):
    return go(team(agent("researcher", ("", "error"))))


def cancelling_researcher(is_awaited):
    """A lead's tool cancels the researcher, whose own thread goes on."""
    held = Held()
    researcher = agent("researcher", call("lookup"), ANSWER, tools=[tool(held)])

    async def ask():
        work = asyncio.ensure_future(researcher.kickoff_async("Go"))
        await asyncio.to_thread(held.started.wait, 120)
        work.cancel()
        if is_awaited:
            await asyncio.wait([work])
        asyncio.get_running_loop().call_later(0.2, held.released.set)
        await asyncio.get_running_loop().shutdown_default_executor()
        raise TimeoutError("the researcher took too long")

    @as_tool("send")
    def send():
        """Asks the researcher"""
        return asyncio.run(ask())

    return go(agent("lead", call("send"), ANSWER, tools=[send]))


# Its tool's thread is not stopped, and may finish first.
_STOPPED = {ASK: None, SEND: error(), LOOKUP: Step(("cancelled", "success"))}


@scenario("sync", steps=_STOPPED)
def sub_agent_cancelled(mode):
    return cancelling_researcher(is_awaited=True)


@scenario("sync", steps=_STOPPED)
def parent_ends_before_child(mode):
    return cancelling_researcher(is_awaited=False)


@scenario("sync", steps={RESEARCHER: error(DOWN), MODEL: error(DOWN)}, notice=("researcher",))
def nested_result_exception(mode):
    class team(Flow):
        @start()
        def research(self):
            return go(agent("researcher", ConnectionError(DOWN)))

    return go(team())


@scenario("sync")
def team_out_of_rounds(mode):
    class team(Flow):
        @start()
        def begin(self):
            pass

        @router(or_(begin, "again"))
        def review(self):
            return "again"

    return go(team(max_method_calls=2))


@scenario("async")
async def sibling_stopped(mode):
    held = Held()

    class team(Flow):
        @start()
        def begin(self):
            pass

        @listen(begin)
        async def research(self):
            await asyncio.to_thread(held.started.wait, 120)
            return await go(agent("researcher", ANSWER), mode)

        @listen(begin)
        async def write(self):
            return await go(agent("writer", call("lookup"), ANSWER, tools=[tool(held)]), mode)

        @listen(or_(research, write))
        def finish(self):
            return ANSWER

    try:
        return await go(team(), mode)
    finally:
        asyncio.get_running_loop().call_later(0.2, held.released.set)
        await asyncio.get_running_loop().shutdown_default_executor()


@contextlib.contextmanager
def remote_researcher(ending):
    """An A2A server of a2a-sdk 0.3 in a thread. Gives the address of its card."""
    import uvicorn
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.apps import A2AStarletteApplication
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
    from a2a.types import AgentCapabilities, AgentCard, TextPart
    from a2a.utils import new_task

    class Researcher(AgentExecutor):
        async def execute(self, context, queue):
            await queue.enqueue_event(task := new_task(context.message))
            updater = TaskUpdater(queue, task.id, task.context_id)
            await getattr(updater, ending)(updater.new_agent_message([TextPart(text=DOWN)]))

        async def cancel(self, context, queue):
            pass

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    modes = dict.fromkeys(("default_input_modes", "default_output_modes"), ("text/plain",))
    capabilities = AgentCapabilities(streaming=True)
    card = AgentCard(
        name="researcher", description="", url=url, version="1", skills=[], capabilities=capabilities, **modes
    )
    app = A2AStarletteApplication(card, DefaultRequestHandler(Researcher(), InMemoryTaskStore())).build()
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while not server.started:
        time.sleep(0.01)
    try:
        yield f"{url}/.well-known/agent-card.json"
    finally:
        server.should_exit = True
        thread.join(120)


def asking_remotely(endpoint, mode, **options):
    from crewai.a2a import A2AClientConfig
    from crewai.a2a.updates import PollingConfig

    asks = {"a2a_ids": [endpoint], "message": "Find it", "is_a2a": True}
    answers = {"a2a_ids": [], "message": ANSWER, "is_a2a": False}
    if mode == "polled":
        options["updates"] = PollingConfig(interval=0.01)
    lead = agent(
        "lead", json.dumps(asks), json.dumps(answers), a2a=A2AClientConfig(endpoint=endpoint, **options)
    )
    if mode == "async":
        return asyncio.run(go(crew(lead), mode))
    return go(lead if mode == "kickoff" else crew(lead))


@scenario("sync", "async", "polled", "kickoff", steps={RESEARCHER: error(DOWN, "task_failed")})
def remote_agent_fails(mode):
    with remote_researcher("failed") as endpoint:
        return asking_remotely(endpoint, mode)


@scenario("sync", "polled", expect=Expected({LEAD: OK, RESEARCHER: OK}))
def remote_agent_answers(mode):
    with remote_researcher("complete") as endpoint:
        return asking_remotely(endpoint, mode)


@scenario("sync", expect=Expected({LEAD: OK, "tool fetch_agent_card": error()}))
def remote_agent_has_no_card(mode):
    with remote_researcher("complete") as endpoint:
        # Its answer quotes the port, which differs from run to run.
        asking_remotely(endpoint.replace("agent-card", "nobody"), mode, fail_fast=False)
