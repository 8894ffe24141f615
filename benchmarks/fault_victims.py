"""The applications that `benchmarks.faults` kills, floods and cuts off. Each runs in a process of its own.

They are forked from one process that has imported this module, so the frameworks are loaded once.
"""

import asyncio
import logging
import os
import random
import time

from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import truespan
from truespan.cli.demo.model import ScriptedModel, call

_random = random.Random()


@tool
async def search() -> str:
    """Works."""
    await asyncio.sleep(_random.uniform(0, 0.02))
    return "3 pages"


@tool
async def fetch() -> str:
    """Fails."""
    await asyncio.sleep(_random.uniform(0, 0.02))
    raise ToolException("rate limit exceeded")


fetch.handle_tool_error = True
QUESTION = {"messages": [{"role": "user", "content": "How is Acme doing?"}]}


def _helper(name, *script):
    agent = create_agent(ScriptedModel(script=script), [search, fetch], name=name)

    @tool(f"ask_{name}")
    async def ask() -> str:
        """Delegates."""
        return (await agent.ainvoke(QUESTION))["messages"][-1].content

    return ask


LEAD = create_agent(
    ScriptedModel(script=[[call("ask_researcher"), call("ask_analyst")], call("search"), "Acme is fine."]),
    [
        _helper("researcher", [call("search"), call("fetch")], "Sales are up."),
        _helper("analyst", call("fetch"), call("search"), "Costs are down."),
        search,
    ],
    name="lead",
)
# Loads what the frameworks and truespan would load on first use.
truespan.instrument(TracerProvider(shutdown_on_exit=False))
asyncio.run(LEAD.ainvoke(QUESTION))
truespan.uninstrument()


def _set_up(pipeline, environment):
    os.environ.update(environment)
    logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
    if pipeline == "stock":
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
        return provider
    return truespan.configure() if pipeline == "journal" else truespan.configure(journal=False)


class _Witness(SpanProcessor):
    """Keeps its own account. It comes last, so what it saw start or end, the pipeline saw first."""

    def __init__(self, path):
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def _note(self, what, span):
        outcome = span.attributes.get("truespan.outcome")
        os.write(self._file, f"{what} {span.context.span_id:016x} {outcome}\n".encode())

    def on_start(self, span, parent_context=None):
        self._note("started", span)

    def _on_ending(self, span):
        self._note("finished", span)

    def on_end(self, span):
        self._note("ended", span)


def team(pipeline, environment, parent, witness, seed):
    """Answers requests until it is killed."""
    _random.seed(seed)
    provider = _set_up(pipeline, environment)
    truespan.instrument()
    provider.add_span_processor(_Witness(witness))

    async def serve():
        parent.send("ready")
        while True:
            with provider.get_tracer("web").start_as_current_span("POST /ask"):
                await LEAD.ainvoke(QUESTION)

    asyncio.run(serve())


def flood(pipeline, environment, parent, count, seconds):
    """Makes spans, 1% of them errors, over so many seconds. Flushes only when told to."""
    dropped = []
    logger = logging.getLogger("truespan")
    logger.addFilter(lambda record: "dropped" not in record.msg or dropped.append(record.args[0]))
    provider = _set_up(pipeline, environment)
    tracer = provider.get_tracer("flood")
    parent.send("ready")
    parent.recv()
    began = time.monotonic()
    for number in range(count):
        span = tracer.start_span("work", attributes={"number": number})
        if number % 100 == 50:
            span.set_status(trace.StatusCode.ERROR, "no")
        span.end()
        if (early := began + seconds * number / count - time.monotonic()) > 0:
            time.sleep(early)
    parent.send("made")
    parent.recv()
    flushed = provider.force_flush(600_000)
    provider.shutdown()
    parent.send((flushed, sum(dropped)))
