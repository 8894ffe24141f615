"""Measures what one instrumentation adds to a LangGraph run, and prints it as JSON."""

import asyncio
import functools
import gc
import importlib
import itertools
import json
import logging
import os
import statistics
import sys
import time
import tracemalloc

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from . import contenders, turns, workload
from .forking import in_fork

_HISTORY = 200


class Sink(SpanExporter):
    """Counts spans and drops them."""

    def __init__(self, encode=False):
        self.spans = self.bytes = 0
        self._encode = encode

    def export(self, spans):
        self.spans += len(spans)
        self.bytes += encode_spans(spans).ByteSize() if self._encode else 0
        return SpanExportResult.SUCCESS


def _set_up(name, capture, sink=None):
    provider, callbacks = contenders.set_up(name, sink or Sink(), capture=capture)
    return provider, {"callbacks": callbacks} if callbacks else None


def _served(name, model=None, runs_in_an_export=None):
    provider, callbacks = contenders.set_up_to_receiver(name)
    served, loop = workload.served_run({"callbacks": callbacks}, model), asyncio.new_event_loop()
    runs = itertools.count(1)

    def run():
        loop.run_until_complete(served())
        if runs_in_an_export and next(runs) % runs_in_an_export == 0:
            provider.force_flush()

    return run, provider.force_flush


def _real_client(name):
    from langchain_openai import ChatOpenAI

    url = os.environ["BENCHMARK_MODEL"]
    return _served(name, ChatOpenAI(model="mock", base_url=url, api_key="none", stream_usage=True))


def _tool_calls(name, capture=False, history=0):
    """Once sync and once async."""
    provider, callbacks = contenders.set_up_to_receiver(name, capture=capture)
    config = {"callbacks": callbacks} if callbacks else None
    agent, loop, question = workload.agent(), asyncio.new_event_loop(), workload.question(history)

    def run():
        agent.invoke(question, config)
        loop.run_until_complete(agent.ainvoke(question, config))

    return run, provider.force_flush


_CASES = {
    "client": _real_client,
    "served": _served,
    "light": functools.partial(_served, runs_in_an_export=3),
    "tools": _tool_calls,
    "history": functools.partial(_tool_calls, history=_HISTORY),
    "captured": functools.partial(_tool_calls, capture=True),
}


def size(name, capture):
    sink = Sink(encode=True)
    provider, config = _set_up(name, capture, sink)
    workload.agent().invoke(workload.question(), config)
    provider.force_flush()
    return {"spans": sink.spans, "bytes": sink.bytes}


def retained(name, runs, cancel):
    """Bytes that each further run leaves behind, once caches have filled."""
    provider, config = _set_up(name, False)
    agent, loop = workload.agent(), asyncio.new_event_loop()
    run = workload.cancelled_run(config) if cancel else lambda: agent.ainvoke(workload.question(), config)
    readings = []
    tracemalloc.start()
    for _ in range(2):
        for _ in range(runs):
            loop.run_until_complete(run())
        loop.run_until_complete(asyncio.sleep(1))
        provider.force_flush()
        gc.collect()
        readings.append(tracemalloc.get_traced_memory()[0])
    return (readings[1] - readings[0]) / runs


def set_up_time(name):
    start = time.process_time()
    _set_up(name, False)
    return (time.process_time() - start) * 1000


def main(name, *cases):
    """Each case is `set_up`, `sizes:RUNS` or `CASE:SECONDS`. `set_up` times imports, so it comes first."""
    logging.disable()
    # Once, so that no fork pays for what LangChain loads on first use.
    workload.agent().invoke(workload.question())
    # Traceloop imports it if it is installed, as an application that has it would anyway.
    importlib.import_module("langchain_openai")
    results = {}
    for case, _, amount in (each.partition(":") for each in cases):
        gc.freeze()
        if case == "set_up":
            results[case] = statistics.median(in_fork(set_up_time, name) for _ in range(3))
            continue
        contenders.load(name)
        if case == "sizes":
            results.update(off=in_fork(size, name, False), on=in_fork(size, name, True))
            for ending in ("finished", "cancelled"):
                results[ending] = in_fork(retained, name, int(amount), ending == "cancelled")
        else:
            results[case] = turns.repeated(float(amount), turns.milliseconds, _CASES[case], "bare", name)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
