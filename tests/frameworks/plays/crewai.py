"""CrewAI agents, crews and flows with a scripted model."""

import asyncio
import contextlib
import itertools
import json
import os
import tempfile
import threading

from ..cast import ANSWER, DOWN, NOT_FOUND, OVERLOADED, scenario, usage
from ..expected import (
    ASK,
    CANCELLED,
    LEAD,
    LOOKUP,
    MODEL,
    NOBODY,
    OK,
    OUT_OF_BUDGET,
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

_storage = tempfile.TemporaryDirectory()
os.environ.update(SWITCHES, CREWAI_STORAGE_DIR=_storage.name)

from crewai import Agent, BaseLLM, Crew, Process, Task  # noqa: E402
from crewai.events import crewai_event_bus  # noqa: E402
from crewai.events.types.llm_events import LLMCallType  # noqa: E402
from crewai.flow import Flow, HumanFeedbackPending, human_feedback, listen, start  # noqa: E402
from crewai.hooks import register_before_tool_call_hook, unregister_before_tool_call_hook  # noqa: E402
from crewai.llms.base_llm import llm_call_context  # noqa: E402
from crewai.tools import tool as as_tool  # noqa: E402
from crewai.tools.tool_failure import ToolFailure  # noqa: E402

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


@scenario("native", "text", "ignored", "in_words", "in_a_mapping")
def tool_returns_failure(mode):
    if mode.startswith("in_"):
        return using(tool(f"Error: {NOT_FOUND}" if mode == "in_words" else {"error": NOT_FOUND}), mode)
    policy = {"tool_failure_policy": "ignore"} if mode == "ignored" else {}
    return using(tool(ToolFailure(message=NOT_FOUND)), mode, **policy)


@scenario("native", "text", "not_json")
def invalid_arguments(mode):
    line = {"name": "lookup", "arguments": "{oops"} if mode == "not_json" else call("lookup", customer=[1])
    return using(tool("Ada"), mode, line)


@scenario("native", "text")
def unknown_tool(mode):
    return using(tool("Ada"), mode, call("nobody"))


@scenario("native", "text", expect=Expected({LEAD: OK, LOOKUP: error("blocked by a hook")}))
def hook_blocks_tool(mode):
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


# CrewAI asks once more after an empty reply.
@scenario("sync", steps={LEAD: UNUSABLE, MODEL: [UNUSABLE, UNUSABLE]})
def model_blocked(mode):
    return go(agent("lead", BLOCKED))


@scenario("native", "text", steps={LEAD: OUT_OF_BUDGET})
def budget_exhausted(mode):
    return using(tool("Ada"), mode, max_iter=1)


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
    return go(team(agent("researcher", call("lookup"), ANSWER, tools=[tool("Ada")], max_iter=1)))


@scenario("sync", steps={MODEL: [UNUSABLE, UNUSABLE]})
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
