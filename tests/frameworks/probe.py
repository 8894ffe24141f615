"""Runs in a framework's environment: what Pydantic AI and Agent Framework export under various options.

python -m tests.frameworks.probe FRAMEWORK   prints JSON
"""

import asyncio
import contextlib
import importlib
import json
import sys

from opentelemetry import trace

import truespan
from truespan.core import guard

from ..support.traces import Traces

SECRET = "hunter2"


def main(name):
    guard.strict = errors = []
    book = importlib.import_module(f".plays.{name}", __package__)
    traces, seen = Traces(truespan.DelegationSpanProcessor), {}
    # Pydantic AI is to follow the provider that it is given; Agent Framework only knows the global one.
    if name == "agent_framework":
        trace.set_tracer_provider(traces.provider)

    def note(title, running):
        asyncio.run(running)
        seen[title] = [json.loads(span.to_json()) for span in traces.spans]
        traces.exporter.clear()

    async def secrets(**options):
        def lookup():
            return f"the word is {SECRET}"

        def send():
            raise ConnectionError("cannot sign in as jo@example.com")

        lead = book.agent("lead", book.call("lookup"), book.call("send"), SECRET, tools=[lookup, send])
        with contextlib.suppress(ConnectionError):
            await lead.run(f"Is it {SECRET}?", **options)

    private = {"instructions": SECRET, "metadata": {"tenant": "acme", "key": SECRET}, "user_id": "jo"}
    truespan.instrument(traces.provider, metadata=["tenant"])
    note("default", secrets(**private if name == "pydantic_ai" else {}))
    note("resume", book.failure_before_pause("async"))
    patches = importlib.import_module(f"truespan.integrations.{name}").PATCHES
    for patch in patches.patches:
        importlib.import_module(patch.module)
    seen["missing"] = [patch.name for patch in patches.missing]

    truespan.instrument(traces.provider, capture_content=True)
    note("captured", secrets())
    truespan.instrument(redact=lambda text: text.replace(SECRET, "***").replace("jo@example.com", "***"))
    if name == "agent_framework":
        book.trace_alone(None)
    note("redacted", secrets())

    if name == "pydantic_ai":
        from pydantic_ai import Agent, InstrumentationSettings

        async def unnamed():
            concierge = Agent(book.Scripted("Hello"))
            await concierge.run("Go")

        note("unnamed", unnamed())
        silent = book.agent("lead", "Hello")
        silent.instrument = False
        note("opted_out", silent.run("Go"))

        async def elsewhere():
            Agent.instrument_all(InstrumentationSettings(tracer_provider=Traces().provider))
            with truespan.run("outer"):
                await book.pause("async")
                await book.unknown_tool("async")
            Agent.instrument_all(False)

        note("elsewhere", elsewhere())
    truespan.uninstrument()
    note("uninstrumented", book.unknown_tool("async"))
    assert not errors, errors
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
