"""A lead that delegates to an A2A server in another process."""

import asyncio
import contextlib

import httpx
from a2a.client import ClientCallContext, ClientConfig, ClientFactory
from a2a.helpers import new_text_message
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.errors import A2AError

import truespan

from ..cast import DOWN, NOT_FOUND, OVERLOADED, Hang, scenario
from ..expected import CANCELLED, LEAD, OK, PAUSED, RESEARCHER, WRITER, Expected, Step, error
from . import _servers
from ._a2a_server import card, trace_alone  # noqa: F401

ENVIRONMENT = "a2a"
SET_UPS = ("configure", "added", "beside")
REQUESTS = {"agent researcher": ("SendMessage", "SendStreamingMessage", "GetTask", "CancelTask", "Subscribe")}
LACKS = {"*": "A2A carries tasks between agents, and runs no models or tools itself."}

UNKNOWN = Step(("unknown",))
_UNDER_WAY = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)


def ends(*steps, notice=False):
    return Expected({LEAD: OK, RESEARCHER: list(steps)}, ("researcher",) * notice)


class Caller:
    """In the modes `sent`, `streamed`, `polled` and `rest`, which streams over HTTP+JSON."""

    def __init__(self, url, mode, http):
        config = ClientConfig(
            streaming=mode in ("streamed", "rest"),
            polling=mode == "polled",
            httpx_client=http,
            supported_protocol_bindings=["HTTP+JSON" if mode == "rest" else "JSONRPC"],
        )
        self.client, self.mode = ClientFactory(config).create(card(url)), mode
        self.task_id = self.state = None

    def send(self, text, context=None):
        message = new_text_message(text, role=Role.ROLE_USER, task_id=self.task_id)
        return self.client.send_message(SendMessageRequest(message=message), context=context)

    def note(self, response):
        event = getattr(response, response.WhichOneof("payload"))
        if hasattr(event, "status"):
            self.task_id, self.state = getattr(event, "id", None) or event.task_id, event.status.state

    async def launch(self, text, context=None):
        async for response in self.send(text, context):
            self.note(response)

    async def poll(self):
        self.state = (await self.client.get_task(GetTaskRequest(id=self.task_id))).status.state

    async def wait(self):
        while self.state in _UNDER_WAY:
            await asyncio.sleep(0.01)
            await self.poll()

    async def ask(self, text):
        await self.launch(text)
        if self.mode == "polled":
            await self.wait()
        return str(self.state)

    async def cancel(self):
        await self.client.cancel_task(CancelTaskRequest(id=self.task_id))


@contextlib.asynccontextmanager
async def connected(mode, server=None):
    with (server or _servers.shared("_a2a_server")).recorded() as server:
        async with httpx.AsyncClient(timeout=120, trust_env=False) as http:
            yield Caller(server.url, mode, http)


@contextlib.asynccontextmanager
async def lead(mode, server=None):
    """It answers whatever A2A raises."""
    async with connected(mode, server) as caller:
        with truespan.run("lead"), contextlib.suppress(A2AError):
            yield caller


async def ask(mode, text, server=None):
    async with lead(mode, server) as caller:
        return await caller.ask(text)


def reporting():
    return _servers.shared("_a2a_server", SEND_REPORTS="1")


@contextlib.contextmanager
def own_server():
    """For a scenario that leaves its task running. It is killed before it is asked for its spans."""
    server = _servers.Server("_a2a_server")
    server.recorded = lambda: contextlib.nullcontext(server)
    try:
        yield server
    finally:
        server.kill()


def forgotten():
    """A server whose spans are not read, so that its tasks may hang for ever."""
    server = _servers.shared("_a2a_server", FORGOTTEN="1")
    server.recorded = lambda: contextlib.nullcontext(server)
    return server


@scenario("sent", "streamed", "polled", "rest", expect=ends(OK))
def completed(mode):
    return ask(mode, "complete")


@scenario("sent", "streamed", "polled", expect=ends(OK))
def plain_message(mode):
    return ask(mode, "message")


@scenario("sent", "streamed", "polled", "rest", expect=ends(error(DOWN, "task_failed"), notice=True))
def failed(mode):
    return ask(mode, "fail")


@scenario("streamed")
def remote_agent_fails(mode):
    return ask(mode, "fail")


@scenario("polled")
async def remote_failure_listed(mode):
    async with lead(mode) as caller:
        await caller.launch("fail")
        while caller.state in _UNDER_WAY:
            listed = await caller.client.list_tasks(ListTasksRequest())
            caller.state = next(task.status.state for task in listed.tasks if task.id == caller.task_id)


@scenario("late_message", "early_status")
def remote_refused_by_server(mode):
    return ask("sent", mode)


@scenario("polled")
async def one_poll_fails(mode):
    async with lead(mode) as caller:
        await caller.launch("complete")
        with contextlib.suppress(A2AError):
            await caller.client.get_task(GetTaskRequest(id=caller.task_id, history_length=-1))
            raise AssertionError("the poll did not fail")
        await caller.wait()


@scenario("sent", expect=ends(error("the task failed"), notice=True))
def failed_with_no_reason(mode):
    return ask(mode, "fail_silently")


@scenario("sent", "streamed", "polled", expect=ends(error(NOT_FOUND, "task_rejected"), notice=True))
def rejected(mode):
    return ask(mode, "reject")


@scenario("sent", "streamed", "polled", expect=ends(CANCELLED, notice=True))
def canceled_by_server(mode):
    return ask(mode, "cancel")


@scenario("streamed", "polled", expect=ends(CANCELLED, notice=True))
async def canceled_by_caller(mode):
    async with lead(mode) as caller:
        async for response in caller.send("hang"):
            caller.note(response)
            if response.HasField("task"):
                await caller.cancel()


@scenario("sent", "streamed", "polled", expect=ends(error(), notice=True))
def executor_raises(mode):
    return ask(mode, "raise")


@scenario("sent", "streamed", expect=ends(UNKNOWN, notice=True))
def no_final_state(mode):
    return ask(mode, "nothing")


@scenario("sent", "streamed", "polled", expect=ends(PAUSED))
def input_required(mode):
    return ask(mode, "ask")


@scenario("sent", "streamed", "polled", expect=ends(PAUSED))
def sign_in_required(mode):
    return ask(mode, "sign_in")


@scenario("streamed", expect=ends(PAUSED, error(DOWN), notice=True))
async def fails_after_input(mode):
    async with lead(mode) as caller:
        await caller.ask("ask")
        return await caller.ask("fail")


@scenario("sent", "streamed", "polled", expect=ends(error(DOWN), OK))
async def asked_again(mode):
    async with lead(mode) as caller:
        await caller.ask("fail to find the share price of Acme")
        caller.task_id = None
        return await caller.ask("complete to find the share price of Acme")


@scenario("sent", expect=ends(error(DOWN), OK, notice=True))
async def finishes_another_task(mode):
    async with lead(mode) as caller:
        await caller.ask("fail to find the share price of Acme")
        caller.task_id = None
        return await caller.ask("complete a booking in Oslo")


@scenario("streamed", expect=ends(error(DOWN), notice=True))
async def finished_task_is_fetched_again(mode):
    async with lead(mode) as caller:
        await caller.ask("fail")
        await caller.poll()
        await caller.cancel()


@scenario("sent", "polled", expect=ends(error("not found"), notice=True))
async def unknown_task(mode):
    async with lead(mode) as caller:
        caller.task_id = f"no-such-task-{mode}"
        await (caller.poll() if mode == "polled" else caller.ask("complete"))


@scenario("sent", "streamed", expect=ends(error("timed out"), notice=True))
async def request_times_out(mode):
    async with lead(mode, forgotten()) as caller:
        await caller.launch("hang", ClientCallContext(timeout=0.2))


@scenario("streamed", expect=ends(CANCELLED, notice=True))
async def caller_times_out(mode):
    async def read():
        async for response in caller.send("hang"):
            if response.HasField("status_update"):
                hang.started.set()

    hang = Hang()
    async with lead(mode, forgotten()) as caller:
        with contextlib.suppress(TimeoutError):
            await hang.time_out(read())


@scenario("polled", expect=ends(UNKNOWN, notice=True))
async def caller_gives_up_polling(mode):
    async with lead(mode, forgotten()) as caller:
        await caller.launch("hang")
        await caller.poll()


@scenario("polled", expect=ends(UNKNOWN))
async def nobody_awaits(mode):
    async with lead(mode, forgotten()) as caller:
        with truespan.tool("launch"):
            await caller.launch("hang")
        with truespan.tool("check"):
            await caller.poll()


@scenario("streamed", expect=ends(PAUSED))
async def reader_leaves(mode):
    async with lead(mode, forgotten()) as caller:
        async for _ in caller.send("hang"):
            break


@scenario("streamed", expect=ends(PAUSED, CANCELLED, notice=True))
async def reader_comes_back(mode):
    async with lead(mode) as caller:
        async with contextlib.aclosing(caller.send("hang")) as responses:
            caller.note(await anext(responses))
        async for response in caller.client.subscribe(SubscribeToTaskRequest(id=caller.task_id)):
            if response.HasField("task"):
                await caller.cancel()


@scenario("polled", expect=ends(OK))
async def subscribes_too_late(mode):
    async with lead(mode) as caller:
        await caller.launch("complete")
        async with httpx.AsyncClient(timeout=120, trust_env=False) as http:
            streaming = Caller(_servers.shared("_a2a_server").url, "streamed", http).client
            with contextlib.suppress(A2AError):
                async for _ in streaming.subscribe(SubscribeToTaskRequest(id=caller.task_id)):
                    pass
        await caller.wait()


@scenario("streamed", "polled", expect=ends(error("Network"), notice=True))
async def server_is_killed(mode):
    with own_server() as server:
        async with lead(mode, server) as caller:
            async for response in caller.send("hang"):
                caller.note(response)
                server.kill()
            for _ in range(3):
                with contextlib.suppress(A2AError):
                    await caller.poll()


@scenario(
    "sent",
    "streamed",
    "polled",
    expect=Expected({LEAD: OK, RESEARCHER: OK, WRITER: error(OVERLOADED)}, ("writer",)),
)
def report_of_failed_sub_agent(mode):
    return ask(mode, "writer_fails complete", reporting())


@scenario("sent", expect=Expected({LEAD: OK, RESEARCHER: OK, WRITER: error(OVERLOADED)}, ("writer",)))
def report_in_plain_message(mode):
    return ask(mode, "writer_fails message", reporting())


@scenario("sent", expect=Expected({LEAD: OK, RESEARCHER: OK, WRITER: [error(OVERLOADED), OK]}))
def report_of_sub_agent_asked_again(mode):
    return ask(mode, "writer_fails writer_answers complete", reporting())


@scenario("streamed", expect=ends(OK))
def report_from_inside_an_agent(mode):
    return ask(mode, "complete_inside_agent", reporting())


@scenario(
    "sent",
    expect=Expected(
        {LEAD: OK, RESEARCHER: [PAUSED, CANCELLED], WRITER: error(OVERLOADED)}, ("researcher", "writer")
    ),
)
async def report_of_a_pause_is_told_once(mode):
    async with lead(mode, reporting()) as caller:
        await caller.ask("writer_fails ask")
        await caller.cancel()
