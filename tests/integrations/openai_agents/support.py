"""Real agents with scripted models."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from agents import Agent, Runner, function_tool, set_trace_processors, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import Response, ResponseCompletedEvent

# The SDK's upload is off twice over, so that a test may undo either.
set_trace_processors([])
set_tracing_disabled(True)

_ids = itertools.count()


def call(name, arguments=None, call_id=None):
    return function_call(
        name, {} if arguments is None else arguments, call_id=call_id or f"call_{next(_ids)}"
    )


def ask(name):
    """A call to an agent that is used as a tool."""
    return call(name, {"input": "go"})


def agent(name, *turns, **options):
    """Each turn is an answer, an exception, a call, a list of calls or a `ModelStep`."""
    return Agent(name=name, model=ScriptedModel(map(_step, turns)), **options)


def _step(turn):
    if isinstance(turn, Exception):
        return ModelStep.raise_error(turn)
    if isinstance(turn, str):
        return [assistant_message(turn)]
    return turn if isinstance(turn, (list, ModelStep)) else [turn]


def as_tool(agent, **options):
    return agent.as_tool(f"ask_{agent.name}", "Ask.", **options)


def at_once(run, *items):
    """A turn with items that the scripted model cannot stream piece by piece."""
    response = Response.model_construct(id="r", output=list(items))
    event = ResponseCompletedEvent.model_construct(type="response.completed", response=response)
    return ModelStep.stream([event]) if run is RUNNERS["run_streamed"] else list(items)


async def read_stream(*args, **options):
    result = Runner.run_streamed(*args, **options)
    async for _ in result.stream_events():
        pass
    return result


def _run_sync(*args, **options):
    """In a thread, since `run_sync` leaves an event loop set and open."""

    def work():
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        try:
            return Runner.run_sync(*args, **options)
        finally:
            loop.close()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, work).result()


RUNNERS = {
    "run": lambda agent, input="hi", **options: asyncio.run(Runner.run(agent, input, **options)),
    "run_sync": lambda agent, input="hi", **options: _run_sync(agent, input, **options),
    "run_streamed": lambda agent, input="hi", **options: asyncio.run(read_stream(agent, input, **options)),
}


@function_tool
def add(a: int = 1, b: int = 2) -> int:
    return a + b


@function_tool
async def search() -> str:
    return "Error rates fell"


@function_tool
def broken() -> str:
    raise ValueError("rate limit exceeded")


@function_tool(name_override="broken")
async def broken_async() -> str:
    raise ValueError("rate limit exceeded")


@function_tool(needs_approval=True)
def pay() -> str:
    return "paid"


class Hang:
    """A tool and a model turn that never return, and a way to wait until one has begun."""

    def __init__(self, **tool_options):
        self.begun = False
        self.tool = function_tool(self.hang, name_override="hang", **tool_options)
        self.turn = ModelStep.respond(lambda _: self.hang())

    async def hang(self) -> str:
        self.begun = True
        await asyncio.Event().wait()

    async def wait(self):
        while not self.begun:
            await asyncio.sleep(0.002)


def reason(span):
    return span.status.description


def error_type(span):
    return span.attributes["error.type"]


def stack(span):
    (event,) = span.events
    return event.attributes.get("exception.stacktrace")
