"""Times a run of ten tool calls in a framework that traces itself, and prints the result as JSON.

The run is timed untraced, with the framework's own tracing, and with `configure()`.
"""

import asyncio
import functools
import gc
import importlib
import json
import logging
import os
import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.frameworks.cast import ANSWER

from . import turns

_TOOL_CALLS = 10


async def lookup():
    """Find the customer."""
    return "Sales in the north rose by three percent over the quarter. " * 8


def _adk(book):
    script = [*(book.calls("lookup") for _ in range(_TOOL_CALLS)), book.says()]
    return book.Session(book.agent("lead", *script, tools=[lookup])).ask()


def _strands(book):
    script = [*[book.calls("lookup")] * _TOOL_CALLS, book.says()]
    return book.run(book.agent("lead", *script, tools=[book.tool(lookup)]))


def _pydantic_ai(book):
    script = [*(book.call("lookup") for _ in range(_TOOL_CALLS)), ANSWER]
    return book.run("async", book.agent("lead", *script, tools=[lookup]))


def _agent_framework(book):
    script = [*[book.call("lookup")] * _TOOL_CALLS, ANSWER]
    return book.run("async", book.agent("lead", *script, tools=[lookup]))


RUNS = {"adk": _adk, "strands": _strands, "pydantic_ai": _pydantic_ai, "agent_framework": _agent_framework}


def _prepare(name, book, set_up):
    if set_up == "truespan":
        import truespan

        provider = truespan.configure()
    else:
        provider = TracerProvider()
    if set_up == "alone":
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
        if name == "pydantic_ai":
            book.Agent.instrument_all(book.InstrumentationSettings(include_content=False))
    loop = asyncio.new_event_loop()

    def run():
        answer = loop.run_until_complete(RUNS[name](book))
        assert answer.strip() in (ANSWER, "end_turn"), answer

    return run, provider.force_flush


def main(name, endpoint, seconds):
    logging.disable()
    os.environ.update(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS="false")
    prepare = functools.partial(_prepare, name, importlib.import_module(f"tests.frameworks.plays.{name}"))
    gc.freeze()
    print(json.dumps(turns.repeated(float(seconds), turns.milliseconds, prepare, "off", "alone", "truespan")))


if __name__ == "__main__":
    main(*sys.argv[1:])
