"""An A2A agent, `researcher`, which does what the message names."""

import asyncio
import contextlib
import logging
import os
import warnings

from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from starlette.applications import Starlette

import truespan
import truespan.a2a

from ..cast import ANSWER, DOWN, NOT_FOUND, OVERLOADED
from . import _servers

SECRET = "the customer's balance"


def card(url):
    return AgentCard(
        name="researcher",
        description="Finds things out.",
        capabilities=AgentCapabilities(streaming=True),
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
    )


def trace_alone(provider):
    from a2a import plugins
    from a2a.plugins.otel import OpenTelemetryPlugin

    with warnings.catch_warnings(action="ignore"):
        plugins.set_global(plugins.sequential(OpenTelemetryPlugin(provider)))


def ask_writer(fails):
    with contextlib.suppress(RuntimeError), truespan.delegation("writer", input=SECRET) as writer:
        with truespan.tool("search", input={"query": SECRET}, call_id="call-1") as search:
            search.set_output(SECRET)
        if fails:
            raise RuntimeError(OVERLOADED)
        writer.set_output(SECRET)


class Researcher(AgentExecutor):
    async def execute(self, context, queue):
        orders = context.get_user_input().split()
        if "writer_fails" in orders:
            ask_writer(fails=True)
        if "writer_answers" in orders:
            ask_writer(fails=False)
        if "message" in orders:
            return await queue.enqueue_event(new_text_message(ANSWER))
        task = context.current_task or new_task_from_user_message(context.message)
        updater = TaskUpdater(queue, task.id, task.context_id)
        if "early_status" in orders:
            return await updater.complete()
        await queue.enqueue_event(task)
        if "late_message" in orders:
            return await queue.enqueue_event(new_text_message(ANSWER))
        await updater.start_work()
        for order in orders:
            await self.obey(order, updater)

    async def obey(self, order, updater):
        def saying(text):
            return updater.new_agent_message([new_text_part(text)])

        match order:
            case "complete":
                await updater.add_artifact([new_text_part(ANSWER)])
                await updater.complete()
            case "complete_inside_agent":
                with truespan.delegation("writer"):
                    await updater.complete()
            case "fail":
                await updater.failed(saying(DOWN))
            case "fail_silently":
                await updater.failed()
            case "reject":
                await updater.reject(saying(NOT_FOUND))
            case "cancel":
                await updater.cancel()
            case "ask":
                await updater.requires_input(saying("Which customer?"))
            case "sign_in":
                await updater.requires_auth(saying("Please sign in."))
            case "raise":
                raise ConnectionError(DOWN)
            case "hang":
                await asyncio.Event().wait()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def application(url, executor=None):
    handler = DefaultRequestHandler(executor or Researcher(), InMemoryTaskStore(), card(url))
    return Starlette(routes=[*create_jsonrpc_routes(handler, "/"), *create_rest_routes(handler)])


if __name__ == "__main__":
    logging.getLogger("a2a").setLevel(logging.CRITICAL)
    open_spans = _servers.set_up(trace_alone)
    if os.environ.get("SEND_REPORTS") and _servers.cast.set_up != "alone":
        truespan.a2a.send_reports()
    _servers.serve(application("http://127.0.0.1"), _servers.listener(), open_spans)
