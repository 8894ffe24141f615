"""Microsoft Agent Framework agents with a scripted model. It has no synchronous entry point."""

import asyncio
import contextlib
import gc
import importlib
import itertools
import json
import logging
import sys
from unittest import mock

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    MCPStdioTool,
    Message,
    MiddlewareTermination,
    WorkflowBuilder,
    WorkflowContext,
    chat_middleware,
    executor,
    function_middleware,
    tool,
)
from agent_framework.exceptions import UserInputRequiredException
from agent_framework.observability import ChatTelemetryLayer, enable_instrumentation
from agent_framework.orchestrations import GroupChatBuilder, HandoffBuilder, SequentialBuilder
from pydantic import BaseModel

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
    OK,
    OUT_OF_BUDGET,
    PAUSED,
    RESEARCHER,
    SEND,
    WRITER,
    Expected,
    Step,
    error,
)

if not (IS_OLDEST := cast.set_up == "oldest"):
    from agent_framework import MiddlewareFailure

ENVIRONMENT = "agent-framework"
SWITCHES = {"AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true"}
NAMES = {"tool hand_off": "tool handoff_to_writer"}
SET_UPS = ("configure", "added", "beside")
LACKS = {
    "mcp_task_fails": "Its MCP client does not ask for tasks",
    "structured_answer_rejected": "It does not ask the model again: the answer never converts",
    "reply_flagged": "It flags no reply",
    "remote_failure_listed": "`A2AAgent` does not list tasks",
    "sibling_stopped": "A workflow stops its other executors only for a failure",
    "live_session_closed": "It has no live sessions",
    "durable_replay": "Its durable extension runs each agent outside the replayed code",
    "node_times_out": "An executor has no timeout",
}
NOT_ON_OLDEST = {
    "mcp_is_error": "the server needs MCP 2",
    "version_probe": "MCP 1 has no probe",
    "tool_server_down": "MCP is not installed",
    "remote_agent_fails": "the server needs a2a-sdk 1",
    "remote_refused_by_server": "the server needs a2a-sdk 1",
    "one_poll_fails": "the server needs a2a-sdk 1",
    "reader_leaves": "a stream cannot be closed",
    "reader_leaves_workflow": "a stream cannot be closed",
    "approval_cannot_climb": "it can",
    "delegation_with_invalid_arguments": "a tool does not say which agent it wraps",
    "workflow_behind_a_tool_fails": "the workflow's span keeps its generated name",
    "tool_raises": "no exception of a tool ends the run",
    "sibling_fails_in_delegation": "no exception of a tool ends the run",
}

TEAM = "agent team"
# The oldest version gives no sign that it was a limit that left the agent with no answer.
AT_LIMIT = Step(("unknown",)) if IS_OLDEST else OUT_OF_BUDGET
_call_ids = itertools.count()


def trace_alone(provider):
    """It traces by default. This adds content and reasons, which is the best that it can do."""
    enable_instrumentation(enable_sensitive_data=True)


class Scripted(FunctionInvocationLayer, ChatMiddlewareLayer, ChatTelemetryLayer, BaseChatClient):
    """Each reply is text, a call, an exception or a list of those. The last one repeats."""

    model = "scripted"

    def __init__(self, *replies, finish_reason=None, **limits):
        super().__init__(function_invocation_configuration=limits)
        self.replies, self.finish_reason = list(replies), finish_reason

    def contents(self):
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        for each in reply if isinstance(reply, list) else [reply]:
            if isinstance(each, Exception):
                raise each
            yield Content.from_text(each) if isinstance(each, str) else each()

    def _inner_get_response(self, *, messages, stream, options, **kwargs):
        def tokens():
            return dict(zip(("input_token_count", "output_token_count"), usage(), strict=True))

        async def whole():
            message = Message("assistant", list(self.contents()))
            return ChatResponse(messages=[message], usage_details=tokens(), finish_reason=self.finish_reason)

        async def updates():
            for content in self.contents():
                yield ChatResponseUpdate(role="assistant", contents=[content])
            yield ChatResponseUpdate(
                contents=[Content.from_usage(tokens())], finish_reason=self.finish_reason
            )

        return self._build_response_stream(updates()) if stream else whole()


def call(name, **arguments):
    return lambda: Content.from_function_call(
        call_id=f"call-{next(_call_ids)}", name=name, arguments=arguments
    )


def agent(name, *replies, tools=(), middleware=None, **model_options):
    return Agent(
        Scripted(*replies, **model_options),
        name=name,
        tools=list(tools),
        middleware=middleware,
        require_per_service_call_history_persistence=True,
    )


def lead(lookup, **options):
    """Calls its tool once, and then answers."""
    return agent("lead", call("lookup"), ANSWER, tools=[tool(lookup, name="lookup")], **options)


def leading(researcher, *replies, tools=(), **options):
    tools = [researcher.as_tool(name="ask"), *tools]
    return agent("lead", *replies or [call("ask", task="Go")], ANSWER, tools=tools, **options)


async def respond(mode, runner, *args, **options):
    running = runner.run(*args, stream=mode == "stream", **options)
    return await (running.get_final_response() if mode == "stream" else running)


async def run(mode, runner, **options):
    return getattr(await respond(mode, runner, "Go", **options), "text", None)


def raising(error):
    def lookup():
        raise error

    return lookup


def hanging(hang):
    async def lookup():
        await hang.forever()

    return agent("researcher", call("lookup"), tools=[lookup])


def overloaded(name):
    return agent(name, RuntimeError(OVERLOADED))


def send():
    return "sent"


def handing_off(writer, target="writer"):
    first = agent("lead", call(f"handoff_to_{target}"), ANSWER)
    builder = HandoffBuilder(
        name="team",
        participants=[first, writer],
        termination_condition=lambda messages: messages[-1].text == ANSWER,
    )
    return builder.with_start_agent(first).build()


def team_of(builder):
    workflow = builder.build()
    workflow.name = "team"
    return workflow


def in_sequence(*agents):
    return team_of(SequentialBuilder(participants=list(agents)))


@scenario("async", "stream")
def answers(mode):
    return run(mode, lead(lambda: "42"))


@scenario("async")
def result_mentions_errors(mode):
    return run(mode, lead(lambda: {"text": "Error rates fell by 3%", "error": 0.03}))


@scenario("async", "stream")
def structured_answer(mode):
    schema = {"type": "object", "properties": {"total": {"type": "integer"}}}
    return run(mode, agent("lead", '{"total": 3}'), options={"response_format": schema})


@scenario("async", "stream")
def reply_cut_off_with_text(mode):
    return run(mode, agent("lead", "Here is", finish_reason="length"))


@scenario("async")
def fallback_model_answers(mode):
    @chat_middleware
    async def again(context, call_next):
        try:
            await call_next()
        except RuntimeError:
            await call_next()

    return run(mode, agent("lead", RuntimeError(OVERLOADED), ANSWER, middleware=[again]))


@scenario("async", "stream")
def delegation(mode):
    return run(mode, leading(agent("researcher", ANSWER)))


@scenario("async", "stream", steps={TEAM: OK})
def hand_off(mode):
    return run(mode, handing_off(agent("writer", ANSWER)))


@scenario("async", "stream", steps={TEAM: OK})
def workflow(mode):
    return run(mode, in_sequence(agent("researcher", "Facts."), agent("writer", ANSWER)))


@scenario("async", "stream")
def tool_raises(mode):
    return run(mode, lead(raising(MiddlewareFailure(DOWN))))


@scenario("async", "stream")
def tool_error_goes_to_model(mode):
    return run(mode, lead(raising(ConnectionError(DOWN))))


@scenario("async", "stream", "text", "dict", "content")
def tool_returns_failure(mode):
    results = {
        "text": f"Error: {NOT_FOUND}",
        "dict": {"success": False, "error": NOT_FOUND},
        "content": [Content.from_text(f"Error: {NOT_FOUND}")],
    }
    return run(mode, lead(lambda: results.get(mode, Content.from_error(message=NOT_FOUND))))


@scenario("async", "stream")
def invalid_arguments(mode):
    def lookup(customer: int):
        return "42"

    return run(mode, lead(lookup))


@scenario("async", "stream")
def unknown_tool(mode):
    return run(mode, agent("lead", call("nobody"), ANSWER, tools=[send]))


@scenario("async")
def mcp_is_error(mode):
    return looks_up_over_mcp("_failing_mcp_server")


async def looks_up_over_mcp(module, *arguments):
    async with MCPStdioTool(
        "server", sys.executable, args=["-m", f"{__package__}.{module}", *arguments]
    ) as server:
        return await run("async", agent("lead", call("lookup"), ANSWER, tools=[server]))


@scenario("async", "stream")
def model_raises(mode):
    return run(mode, overloaded("lead"))


@scenario("async", "stream")
def model_blocked(mode):
    return run(mode, agent("lead", [], finish_reason="content_filter"))


@scenario("async", "stream", steps={LEAD: AT_LIMIT})
def budget_exhausted(mode):
    return run(mode, agent("lead", call("send"), tools=[send], max_iterations=2))


@scenario("async", "stream")
def sub_agent_fails(mode):
    return run(mode, leading(overloaded("researcher")))


@scenario("async", "stream", steps={ASK: AT_LIMIT, RESEARCHER: AT_LIMIT})
def sub_agent_out_of_budget(mode):
    return run(mode, leading(agent("researcher", call("send"), tools=[send], max_function_calls=1)))


@scenario("async", "stream")
def sub_agent_blocked(mode):
    return run(mode, leading(agent("researcher", "The first step is", finish_reason="content_filter")))


@scenario("async", "stream")
def sub_agent_times_out(mode):
    async def ask():
        hang = Hang()
        return await hang.time_out(run(mode, hanging(hang)))

    return run(mode, agent("lead", call("ask"), ANSWER, tools=[ask]))


@scenario("async", "stream")
async def run_times_out_in_delegation(mode):
    hang = Hang()
    await hang.time_out(run(mode, leading(hanging(hang))))


@scenario("async", "stream")
async def sibling_fails_in_delegation(mode):
    hang = Hang()

    async def send():
        await hang.started.wait()
        raise MiddlewareFailure(DOWN)

    await run(mode, leading(hanging(hang), [call("ask", task="Go"), call("send")], tools=[send]))


@scenario("async", "stream", steps={TEAM: error(OVERLOADED)})
def hand_off_target_fails(mode):
    return run(mode, handing_off(overloaded("writer")))


@scenario("async", "stream", steps={HAND_OFF: None, "tool handoff_to_nobody": error()})
def hand_off_to_nobody(mode):
    return run(mode, handing_off(agent("writer", ANSWER), "nobody"))


@scenario("async", "stream", steps={TEAM: error(OVERLOADED)})
def workflow_member_fails(mode):
    return run(mode, in_sequence(agent("researcher", "Facts."), overloaded("writer")))


@scenario("async")
def sub_agent_recovers(mode):
    errors = [ConnectionError(DOWN)]

    def lookup():
        if errors:
            raise errors.pop()
        return "42"

    return run(mode, leading(agent("researcher", call("lookup"), call("lookup"), ANSWER, tools=[lookup])))


@scenario("async")
def sub_agent_is_asked_again(mode):
    researcher = agent("researcher", RuntimeError(OVERLOADED), ANSWER)
    return run(mode, leading(researcher, call("ask", task="Go"), call("ask", task="Go")))


@scenario(
    expect=Expected(
        {LEAD: OK, ASK: [error(), OK], RESEARCHER: [error(OVERLOADED), OK], MODEL: error(OVERLOADED)},
        ("researcher",),
    )
)
def sub_agent_is_asked_for_other_work(mode):
    researcher = agent("researcher", RuntimeError(OVERLOADED), ANSWER)
    return run(mode, leading(researcher, call("ask", task="Find it"), call("ask", task="Book a room")))


@scenario(expect=Expected({LEAD: OK, ASK: error(), "agent ask": error(), MODEL: error()}, ("ask",)))
def unnamed_agent_is_named_after_its_tool(mode):
    return run(mode, leading(overloaded(None)))


def guarded():
    return tool(send, approval_mode="always_require")


def pausing(name="lead"):
    return agent(name, call("send"), ANSWER, tools=[guarded()])


async def resumed(mode, lead, approved=True):
    session = lead.create_session()
    (request,) = (await respond(mode, lead, "Go", session=session)).user_input_requests
    answer = Message("user", [request.to_function_approval_response(approved)])
    return (await respond(mode, lead, answer, session=session)).text


@scenario("async", "stream")
def pause(mode):
    return run(mode, pausing())


@scenario("async", "stream")
def pause_and_resume(mode):
    return resumed(mode, pausing())


@scenario("async", "stream")
def approval_rejected(mode):
    return resumed(mode, pausing(), approved=False)


@scenario("async", "stream")
def failure_before_pause(mode):
    replies = call("ask", task="Go"), call("send")
    return resumed(mode, leading(overloaded("researcher"), *replies, tools=[guarded()]))


@scenario("async", "stream")
def pause_in_sub_agent(mode):
    def send():
        raise UserInputRequiredException([Content.from_oauth_consent_request("https://example.invalid")])

    return run(mode, leading(agent("researcher", call("send"), tools=[send])))


@scenario("close", "drop")
def reader_leaves(mode):
    async def read():
        stream = agent("lead", ["Here ", "is ", "more."]).run("Go", stream=True)
        await anext(stream)
        if mode == "close":
            await stream.close()
        del stream
        gc.collect()

    # The framework itself writes to a dropped stream's span after ending it.
    with mock.patch.object(logging.getLogger("opentelemetry.sdk.trace"), "disabled", mode == "drop"):
        asyncio.run(read())


@scenario(
    "async",
    expect=Expected({LEAD: OK, ASK: error("requested approval"), RESEARCHER: PAUSED}, ("researcher",)),
)
def approval_cannot_climb(mode):
    return run(mode, leading(pausing("researcher")))


@scenario("async", "stream", expect=Expected({TEAM: [PAUSED, OK], WRITER: [PAUSED, OK], SEND: OK}))
async def workflow_pauses_and_resumes(mode):
    team = in_sequence(pausing("writer"))
    (request,) = (await respond(mode, team, "Go")).get_request_info_events()
    await respond(
        mode, team, responses={request.request_id: request.data.to_function_approval_response(True)}
    )


@scenario(raises=True)
def nested_result_exception(mode):
    @executor(id="fetch")
    async def fetch(task: str, context: WorkflowContext) -> None:
        raise ConnectionError(DOWN)

    return run(mode, WorkflowBuilder(name="team", start_executor=fetch).build())


@scenario("stream", expect=Expected({TEAM: PAUSED, RESEARCHER: PAUSED, LOOKUP: PAUSED}))
async def reader_leaves_workflow(mode):
    hang = Hang()
    async with in_sequence(hanging(hang)).run("Go", stream=True) as events:
        while not hang.started.is_set():
            if "function_call" in [each.type for each in getattr((await anext(events)).data, "contents", ())]:
                await hang.started.wait()


@scenario("stream", expect=Expected({LEAD: error(OVERLOADED), MODEL: error(OVERLOADED)}, raises=True))
def model_fails_in_mid_stream(mode):
    return run(mode, agent("lead", ["Here is", RuntimeError(OVERLOADED)]))


@scenario("async", "stream")
def forced_answer(mode):
    return run(mode, agent("lead", call("send"), ANSWER, tools=[send], max_iterations=1))


@scenario("async", expect=Expected({LEAD: OK, ASK: AT_LIMIT, RESEARCHER: AT_LIMIT}, ("researcher",)))
def lead_repeats_the_limits_sentence(mode):
    researcher = agent("researcher", call("send"), tools=[send], max_iterations=1)
    sentence = "Function invocation limit reached before a final answer could be produced."
    return run(mode, leading(researcher, call("ask", task="Go"), sentence))


@scenario("async", expect=Expected({LEAD: OK, LOOKUP: error(DOWN)}))
def middleware_answers_for_failed_tool(mode):
    @function_middleware
    async def apologise(context, call_next):
        try:
            await call_next()
        except ConnectionError:
            context.result = "That did not work."

    return run(mode, lead(raising(ConnectionError(DOWN)), middleware=[apologise]))


@scenario("async", expect=Expected({LEAD: OK, ASK: error(), RESEARCHER: error()}, ("researcher",)))
def delegation_with_invalid_arguments(mode):
    return run(mode, leading(agent("researcher", ANSWER), call("ask")))


@scenario(
    expect=Expected(
        {
            LEAD: OK,
            ASK: error(OVERLOADED),
            "agent ask": error(OVERLOADED),
            RESEARCHER: error(OVERLOADED),
            MODEL: error(OVERLOADED),
        },
        ("ask", "researcher"),
    )
)
def workflow_behind_a_tool_fails(mode):
    workflow = SequentialBuilder(participants=[agent("researcher", RuntimeError(OVERLOADED))]).build()
    return run(mode, leading(workflow.as_agent(name="team")))


# The checklist


@scenario("async", "stream", "with_result", steps={LEAD: Step(("unknown",)), LOOKUP: error("off limits")})
def call_refused(mode):
    @function_middleware
    async def refuse(context, call_next):
        context.result = "Ask someone else." if mode == "with_result" else None
        raise MiddlewareTermination("that folder is off limits")

    return run(mode, lead(lambda: "42", middleware=[refuse]))


@scenario(expect=Expected({LEAD: OK, LOOKUP: OK}))
def middleware_ends_the_loop_with_a_result(mode):
    @function_middleware
    async def finish(context, call_next):
        await call_next()
        raise MiddlewareTermination

    return run(mode, lead(lambda: "42", middleware=[finish]))


@scenario(expect=Expected({LEAD: error(), "tool nobody": error(error_type="unknown_tool")}, raises=True))
def unknown_tool_ends_the_run(mode):
    return run(mode, agent("lead", call("nobody"), tools=[send], terminate_on_unknown_calls=True))


@scenario()
def call_unparsable(mode):
    def lookup(customer: int):
        return "42"

    def cut_off():
        return Content.from_function_call(call_id="call-1", name="lookup", arguments='{"customer": ')

    return run(mode, agent("lead", cut_off, ANSWER, tools=[lookup]))


def on_responses_api(name, *items, **response):
    """An agent on the real OpenAI client, whose provider gives this one response."""
    from agent_framework.openai import OpenAIChatClient
    from openai import AsyncOpenAI

    httpx2 = importlib.import_module("httpx" if IS_OLDEST else "httpx2")
    whole = {"id": "1", "object": "response", "created_at": 1, "model": "scripted", "status": "completed"}
    whole |= {"output": list(items), **response}

    def handle(request):
        if not json.loads(request.content).get("stream"):
            return httpx2.Response(200, json=whole)
        events = [{"type": "response.created", "response": whole | {"output": [], "status": "in_progress"}}]
        for index, item in enumerate(items):
            begun = (
                item
                | {"status": "in_progress", "error": None}
                | ({"content": []} if "content" in item else {})
            )
            events.append({"type": "response.output_item.added", "output_index": index, "item": begun})
            if "content" in item:
                part = {"output_index": index, "content_index": 0, "item_id": item["id"]}
                events.append({"type": "response.content_part.added", "part": item["content"][0], **part})
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        events.append({"type": f"response.{whole['status']}", "response": whole})
        text = "".join(f"data: {json.dumps(each | {'sequence_number': 0})}\n\n" for each in events)
        return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(handle))
    client = AsyncOpenAI(api_key="none", base_url="http://127.0.0.1", http_client=http)
    return Agent(OpenAIChatClient(model="scripted", async_client=client), name=name)


_TEXT = {"type": "output_text", "text": ANSWER, "annotations": []}
_MESSAGE = {"type": "message", "id": "2", "role": "assistant", "status": "completed", "content": [_TEXT]}


@scenario("async", "stream", "search")
def provider_tool_fails(mode):
    item = {"type": "mcp_call", "name": "web_search", "server_label": "crm", "arguments": "{}", "error": DOWN}
    if mode == "search":
        item = {"type": "web_search_call", "action": {"type": "search", "query": "plans"}}
    return run(mode, on_responses_api("lead", item | {"id": "3", "status": "failed"}, _MESSAGE))


@scenario(steps={"tool code": None, "tool code_interpreter": error()})
def code_executor_fails(mode):
    item = {
        "type": "code_interpreter_call",
        "id": "3",
        "container_id": "4",
        "code": "1 / 0",
        "status": "failed",
    }
    return run(mode, on_responses_api("lead", item, _MESSAGE))


@scenario()
def direct_call_fails(mode):
    return tool(raising(ConnectionError(DOWN))).invoke()


@scenario()
def tool_server_down(mode):
    return run(mode, agent("lead", ANSWER, tools=[MCPStdioTool("server", sys.executable, args=["-c", ""])]))


@scenario()
def version_probe(mode):
    return looks_up_over_mcp("_plain_mcp_server", "older")


@scenario("async", "stream", steps={TEAM: OUT_OF_BUDGET, WRITER: [OK, OK]})
def team_out_of_rounds(mode):
    builder = GroupChatBuilder(
        participants=[agent("writer", ANSWER)], selection_func=lambda _: "writer", max_rounds=2
    )
    return run(mode, team_of(builder))


@scenario()
def structured_answer_never_converts(mode):
    class Summary(BaseModel):
        text: str

    return run(
        mode,
        leading(
            Agent(Scripted('{"title": 1}'), name="researcher", default_options={"response_format": Summary})
        ),
    )


@scenario("empty", "blank")
def reply_absent(mode):
    return run(mode, leading(agent("researcher", [" "] * (mode == "blank"), finish_reason="stop")))


@scenario("async", "in_function", steps={MODEL: error(OVERLOADED)})
def reply_failed(mode):
    researcher = on_responses_api(
        "researcher", status="failed", error={"code": "server_error", "message": OVERLOADED}
    )

    async def ask():
        return (await researcher.run("Go")).text

    return run(
        mode, leading(researcher) if mode == "async" else agent("lead", call("ask"), ANSWER, tools=[ask])
    )


def cancels(mode, *, waits):
    async def ask():
        hang = Hang()
        task = asyncio.ensure_future(run(mode, hanging(hang)))
        await hang.started.wait()
        task.cancel()
        if waits:
            await asyncio.wait([task])
        raise TimeoutError

    return run(mode, agent("lead", call("ask"), ANSWER, tools=[ask]))


@scenario("async", "stream", steps={LOOKUP: CANCELLED})
def sub_agent_cancelled(mode):
    return cancels(mode, waits=True)


# The tool's failure ends what still runs in it.
@scenario(steps={RESEARCHER: FAILED, LOOKUP: FAILED})
def parent_ends_before_child(mode):
    return cancels(mode, waits=False)


@contextlib.asynccontextmanager
async def remote_researcher(*request_hooks):
    import httpx
    from agent_framework.a2a import A2AAgent

    from . import _a2a_server, _servers

    with _servers.shared("_a2a_server").recorded() as server:
        async with httpx.AsyncClient(
            timeout=120, trust_env=False, event_hooks={"request": request_hooks}
        ) as http:
            yield A2AAgent(name="researcher", agent_card=_a2a_server.card(server.url), http_client=http)


@scenario()
async def remote_agent_fails(mode):
    async with remote_researcher() as researcher:
        return await run(mode, leading(researcher, call("ask", task="fail")))


@scenario()
async def remote_refused_by_server(mode):
    async with remote_researcher() as researcher:
        return await run(mode, leading(researcher, call("ask", task="raise")))


@scenario()
async def one_poll_fails(mode):
    failures = [ConnectionError(DOWN)]

    async def drop_first_poll(request):
        if b"GetTask" in request.content and failures:
            raise failures.pop()

    async with remote_researcher(drop_first_poll) as researcher:

        async def ask():
            response = await researcher.run("complete", background=True)
            while response.continuation_token is not None:
                with contextlib.suppress(ConnectionError):
                    response = await researcher.poll_task(response.continuation_token)
            assert not failures
            return response.text

        return await run(mode, agent("lead", call("ask"), ANSWER, tools=[ask]))
