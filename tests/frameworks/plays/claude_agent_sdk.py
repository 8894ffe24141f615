"""The Claude Agent SDK, on the CLI in its wheel. Each play starts the CLI anew."""

import asyncio
import contextlib
import os
import re
import signal
import threading

from claude_agent_sdk import (
    AgentDefinition,
    ClaudeAgentOptions,
    ClaudeSDKClient,
    HookMatcher,
    PermissionResultDeny,
    ResultMessage,
    create_sdk_mcp_server,
    query,
    tool,
)

import truespan

from .. import cast
from ..cast import ANSWER, DOWN, NOT_FOUND, OVERLOADED, scenario
from ..expected import (
    ASK,
    CANCELLED,
    LEAD,
    LOOKUP,
    MODEL,
    NO_SUCCESS,
    NOBODY,
    OK,
    OUT_OF_BUDGET,
    PAUSED,
    RESEARCHER,
    SEND,
    WRITER,
    Expected,
    error,
    maybe,
)
from . import _claude
from ._claude import call, http_error, say, together

ENVIRONMENT = "claude-agent-sdk"
SWITCHES = {"CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK": "1"}
SET_UPS = ("configure",)
NAMES = {
    "agent lead": "agent claude",
    "tool ask": "tool Agent",
    "tool lookup": "tool mcp__app__lookup",
    "tool send": "tool mcp__app__send",
    "tool code": "tool Bash",
    "tool Summary": "tool StructuredOutput",
}
LACKS = {
    "direct_call_fails": "Only the CLI's model calls a tool.",
    "mcp_task_fails": "The CLI makes the MCP calls, and its frames show only each call's result.",
    "team_out_of_rounds": "It has sub-agents, and no team that takes rounds.",
    "structured_answer_never_converts": "A sub-agent has no structured answer.",
    "remote_agent_fails": "It has no A2A client.",
    "remote_failure_listed": "It has no A2A client.",
    "remote_refused_by_server": "It has no A2A client.",
    "version_probe": "The CLI makes the MCP handshake, and no frame shows it.",
    "one_poll_fails": "It polls no remote agent.",
    "forced_answer": "At a limit it stops with no answer.",
    "durable_replay": "It has no durable engine.",
    "node_times_out": "It has no graph.",
    "nested_result_exception": "Its results are JSON, and hold no exception.",
}
NOT_ON_OLDEST = {
    "approval_rejected": "Its frames do not tell a denial from another error.",
    "call_refused": "Its frames do not tell a denial from another error.",
    "sub_agent_out_of_budget": "Its frames do not show the limit, so the sub-agent is unknown.",
}


def trace_alone(provider):
    from openinference.instrumentation.claude_agent_sdk import ClaudeAgentSDKInstrumentor

    ClaudeAgentSDKInstrumentor().instrument(tracer_provider=provider)


class World:
    """One session: its scripts, its tools, and the events that order them."""

    def __init__(self, **scripts):
        _claude.scripts.clear()
        _claude.scripts.update(scripts)
        _claude.counts_tokens = True
        self.hang = cast.Hang()
        self.agents = {name: AgentDefinition(name, f"<<{name}>>") for name in scripts if name != "lead"}

    async def lookup(self, arguments):
        if arguments["order"] == "hang":
            await self.hang.forever()
        if arguments["order"] == "raise":
            raise ConnectionError(DOWN)
        if arguments["order"] == "nest":
            with truespan.tool("inner"):
                pass
        text = f"Error: {NOT_FOUND}" if arguments["order"] == "fail" else "Error rates fell."
        return {"content": [{"type": "text", "text": text}]}

    def options(self, servers=None, **more):
        tools = [tool(name, name, {"order": str})(self.lookup) for name in ("lookup", "send")]
        return ClaudeAgentOptions(
            cli_path=_claude.launcher(),
            cwd=_claude.SCRATCH,
            setting_sources=[],
            system_prompt="<<lead>>",
            model="claude-sonnet-4-5",
            permission_mode="default",
            allowed_tools=["mcp__app__lookup", "Agent", "Bash", "TaskStop"],
            mcp_servers={"app": create_sdk_mcp_server("app", tools=tools), **(servers or {})},
            agents=self.agents,
            **more,
        )

    async def ask(self, mode="async", **options):
        if mode != "client":
            import claude_agent_sdk  # another instrumentation replaces `query` there

            return await answer_in(claude_agent_sdk.query(prompt="Go.", options=self.options(**options)))
        async with ClaudeSDKClient(self.options(**options)) as client:
            await client.query("Go.")
            return await answer_in(client.receive_response())


async def answer_in(messages):
    results = [message async for message in messages if isinstance(message, ResultMessage)]
    return results[-1].result if results[-1].result == ANSWER else None


def look(order):
    return call("mcp__app__lookup", order=order)


def ask(name="researcher", background=False):
    return call(
        "Agent", subagent_type=name, description="Work", prompt="Study Acme.", run_in_background=background
    )


def answer(*replies):
    return [*replies, say(ANSWER)]


def hook(decision):
    async def decide(*_):
        output = {"hookEventName": "PreToolUse", "permissionDecision": decision}
        return {"hookSpecificOutput": output}

    return {"PreToolUse": [HookMatcher(matcher="mcp__app__.*", hooks=[decide])]}


def after(event, reply):
    return lambda _: event.wait(60) and reply


def setting(event, reply):
    return lambda _: event.set() or reply


# A sub-agent in the foreground has no frame for its failed model call.
NO_MODEL = {MODEL: None}
_RESEARCHER = ("researcher",)


@scenario("async", "client")
def answers(mode):
    return World(lead=answer(together(say("Let me look."), look("7")))).ask(mode)


@scenario()
def delegation(mode):
    return World(lead=answer(ask()), researcher=[look("7"), say("Sales are up.")]).ask()


@scenario()
def tool_error_goes_to_model(mode):
    return World(lead=answer(look("raise"))).ask()


@scenario()
def tool_returns_failure(mode):
    return World(lead=answer(look("fail"))).ask()


@scenario(steps={LOOKUP: error(error_type="invalid_tool_call")})
def invalid_arguments(mode):
    return World(lead=answer(look(7))).ask()


@scenario(steps={"tool nobody": error(error_type="unknown_tool")})
def unknown_tool(mode):
    return World(lead=answer(call("nobody"))).ask()


@scenario()
def model_raises(mode):
    return World(lead=[http_error(OVERLOADED)]).ask()


@scenario()
def model_blocked(mode):
    return World(lead=[say("", "refusal")]).ask()


@scenario(steps={LEAD: OUT_OF_BUDGET})
def budget_exhausted(mode):
    return World(lead=[look("7")]).ask(max_turns=1)


@scenario(expect=Expected({LEAD: NO_SUCCESS}))
def lead_says_nothing(mode):
    return World(lead=[say("")]).ask()


@scenario(steps=NO_MODEL)
def sub_agent_fails(mode):
    return World(
        lead=answer(ask()), researcher=[together(say("So far."), look("7")), http_error(OVERLOADED)]
    ).ask()


@scenario(steps={RESEARCHER: OUT_OF_BUDGET})
def sub_agent_out_of_budget(mode):
    world = World(lead=answer(ask()), researcher=[look("7")])
    world.agents["researcher"].maxTurns = 1
    return world.ask()


@scenario(expect=Expected({LEAD: OK, ASK: [OK, error()], RESEARCHER: OK, WRITER: error()}, ("writer",)))
def nested_sub_agent_fails(mode):
    return World(lead=answer(ask()), researcher=[ask("writer"), say("Partly.")], writer=[say("")]).ask()


@scenario(expect=Expected({LEAD: OK, ASK: error(), NOBODY: error(error_type="unknown_agent")}, ("nobody",)))
def unknown_sub_agent(mode):
    return World(lead=answer(ask("nobody"))).ask()


def in_the_background(*replies):
    """The researcher replies only after the lead has."""
    answered = threading.Event()
    lead = answer(ask(background=True), setting(answered, say("It has started.")))
    return World(lead=lead, researcher=[look("7"), after(answered, *replies)])


@scenario(expect=Expected({LEAD: [OK, maybe(OK)], ASK: OK, RESEARCHER: OK}))
async def background_sub_agent(mode):
    await in_the_background(say("Sales are up.")).ask()


@scenario(
    expect=Expected(
        {LEAD: [OK, maybe(OK)], ASK: OK, RESEARCHER: error(OVERLOADED), MODEL: error(OVERLOADED)}, _RESEARCHER
    )
)
async def background_sub_agent_fails(mode):
    await in_the_background(http_error(OVERLOADED)).ask()


@scenario("async", "client", steps={LOOKUP: maybe(CANCELLED)})
def run_times_out_in_delegation(mode):
    world = World(lead=answer(ask()), researcher=[look("hang"), say("Late.")])
    return world.hang.time_out(world.ask(mode))


@scenario(
    expect=Expected(
        {LEAD: error("exit code"), ASK: error(), RESEARCHER: error(), LOOKUP: maybe(error())},
        _RESEARCHER,
        True,
    )
)
async def cli_is_killed(mode):
    world = World(lead=answer(ask()), researcher=[look("hang"), say("Late.")])
    run = asyncio.ensure_future(world.ask())
    await world.hang.started.wait()
    os.kill(_claude.process_id(), signal.SIGKILL)
    await run


@scenario(
    "lead",
    "researcher",
    expect=Expected({LEAD: [PAUSED, OK], ASK: maybe(PAUSED), RESEARCHER: maybe(PAUSED), LOOKUP: PAUSED}),
)
async def interrupt(mode):
    world = World(
        lead=answer(ask() if mode == "researcher" else look("hang")), researcher=[look("hang"), say("Late.")]
    )
    async with ClaudeSDKClient(world.options()) as client:
        await client.query("Go.")
        await world.hang.started.wait()
        await client.interrupt()
        await answer_in(client.receive_response())
        await client.query("Go on.")
        return await answer_in(client.receive_response())


@scenario()
def pause(mode):
    return World(lead=answer(call("mcp__app__send", order="7"))).ask(hooks=hook("defer"))


async def no_prompt():
    return
    yield


# The resumed call has no frame of its own, so only its MCP span shows it.
@scenario(steps={SEND: PAUSED, **NO_MODEL})
async def failure_before_pause(mode):
    world = World(lead=answer(ask(), call("mcp__app__send", order="7")), researcher=[http_error(OVERLOADED)])
    *_, paused = [each async for each in query(prompt="Go.", options=world.options(hooks=hook("defer")))]
    return await answer_in(
        query(prompt=no_prompt(), options=world.options(resume=paused.session_id, hooks=hook("allow")))
    )


# The callback answers within the run, so there is no pause.
@scenario(steps={LEAD: OK, SEND: error(error_type="approval_rejected")})
def approval_rejected(mode):
    async def deny(*_):
        return PermissionResultDeny(message="not now")

    return World(lead=answer(call("mcp__app__send", order="7"))).ask("client", can_use_tool=deny)


@scenario(steps={LOOKUP: maybe(PAUSED)})
async def reader_leaves(mode):
    world = World(lead=answer(look("hang")))
    async with contextlib.aclosing(query(prompt="Go.", options=world.options())) as messages:
        async for _ in messages:
            break
    # `query` leaves its inner generator for the loop to close, which ends the CLI.
    with contextlib.suppress(ProcessLookupError):
        while True:
            os.kill(_claude.process_id(), 0)
            await asyncio.sleep(0.05)


@scenario(expect=Expected({LEAD: [OK, OK], LOOKUP: [OK, OK], "tool inner": OK}))
async def each_prompt_of_a_client_is_a_run_in_its_own_turn(mode):
    async def turn_of(client):
        with truespan.watch() as turn:
            await client.query("Go.")
            await answer_in(client.receive_response())
        return turn

    world = World(lead=[look("7"), say(ANSWER), look("nest"), say(ANSWER)])
    client = ClaudeSDKClient(world.options())
    with truespan.watch() as connecting:
        await client.connect()
    first, second = await turn_of(client), await turn_of(client)
    await client.disconnect()
    if cast.set_up != "alone":
        names = {step.id: step.name for step in second.steps}
        assert [names[step.parent_id] for step in second.steps if step.name == "inner"] == [
            "mcp__app__lookup"
        ]
        assert (len(connecting.steps), len(first.steps), len(second.steps)) == (0, 4, 5)


@scenario(steps={LOOKUP: error(error_type="approval_rejected")})
def call_refused(mode):
    return World(lead=answer(look("7"))).ask(hooks=hook("deny"))


@scenario()
def call_unparsable(mode):
    reply = look("7")
    reply["blocks"][0]["raw"] = '{"order": '
    return World(lead=answer(reply)).ask()


@scenario()
def provider_tool_fails(mode):
    used = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "Acme"}}
    failed = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    result = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": failed}
    return World(lead=[together({"blocks": [used, result]}, say(ANSWER))]).ask()


@scenario()
def code_executor_fails(mode):
    return World(lead=answer(call("Bash", command="exit 3"))).ask()


@scenario(steps={"tool Summary": [error(error_type="invalid_tool_call"), OK]})
def structured_answer_rejected(mode):
    schema = {"type": "object", "properties": {"rating": {"type": "integer"}}, "required": ["rating"]}
    world = World(lead=answer(call("StructuredOutput", rating="high"), call("StructuredOutput", rating=3)))
    return world.ask(output_format={"type": "json_schema", "schema": schema})


@scenario()
def tool_server_down(mode):
    return World(lead=answer()).ask(servers={"server": {"type": "stdio", "command": "false"}})


@scenario()
def reply_absent(mode):
    return World(lead=answer(ask()), researcher=[say("")]).ask()


@scenario(steps=NO_MODEL)
def reply_failed(mode):
    return World(lead=answer(ask()), researcher=[http_error(OVERLOADED)]).ask()


@scenario()
def reply_flagged(mode):
    return World(lead=answer(ask()), researcher=[say("", "refusal")]).ask()


def left_in_the_background():
    world = World(lead=answer(ask(background=True)), researcher=[look("hang"), say("Late.")])
    _claude.counts_tokens = False  # no `result` comes for those that are spent after the lead's answer
    return world


def task_id_in(request):
    return re.findall(r"agentId: (\w+)", str(request["messages"]))[-1]


# Its tool only launched it.
@scenario(steps={LEAD: [OK, maybe(OK)], ASK: OK, LOOKUP: NO_SUCCESS})
async def sub_agent_cancelled(mode):
    world = left_in_the_background()
    async with ClaudeSDKClient(world.options()) as client:
        await client.query("Go.")
        messages = [each async for each in client.receive_response()]
        await world.hang.started.wait()
        await client.stop_task(next(each.task_id for each in messages if hasattr(each, "task_id")))


@scenario(steps={LEAD: [OK, maybe(OK)]})
def sibling_stopped(mode):
    stop = lambda request: call("TaskStop", task_id=task_id_in(request))  # noqa: E731
    never = threading.Event()
    lead = answer(ask(), ask("writer", background=True), stop)
    return World(lead=lead, researcher=[say("Sales are up.")], writer=[after(never, say("Late."))]).ask()


@scenario(steps={LOOKUP: PAUSED})
async def live_session_closed(mode):
    world = World(lead=answer(look("hang")))
    async with ClaudeSDKClient(world.options()) as client:
        await client.query("Go.")
        await world.hang.started.wait()


# The lead has answered when the client disconnects. Its tool only launched the researcher.
@scenario(steps={ASK: OK})
async def parent_ends_before_child(mode):
    world = left_in_the_background()
    async with ClaudeSDKClient(world.options()) as client:
        await client.query("Go.")
        text = await answer_in(client.receive_response())
        await world.hang.started.wait()
    return text
