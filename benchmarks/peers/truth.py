"""Plays every LangGraph scenario under one set-up, and prints what it got wrong in each mode, as JSON."""

import asyncio
import contextvars
import gc
import importlib
import json
import logging
import sys
import time

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.scenarios import SCENARIOS

from . import contenders, judge, workload
from .forking import in_fork


def play(name, scenario, modes):
    exporter = InMemorySpanExporter()
    provider, callbacks = contenders.set_up(name, exporter, capture=name != "truespan")

    def faults(mode):
        start = time.time_ns()
        try:
            scenario.play(mode, provider.get_tracer("application"), callbacks)
        except Exception as error:
            return [f"the run itself changed, and raised {type(error).__name__}"]
        gc.collect()
        provider.force_flush()
        request = encode_spans([span for span in exporter.get_finished_spans() if span.start_time >= start])
        messages = [s for each in request.resource_spans for scope in each.scope_spans for s in scope.spans]
        return judge.faults(scenario.group, judge.tree_of(scenario), judge.spans_of(messages))

    # Each in a context of its own, so that a span that one mode leaves current is not held against the next.
    return {mode: contextvars.copy_context().run(faults, mode) for mode in modes}


def main(name, most_modes, *only):
    logging.disable()
    scenarios = [SCENARIOS[each] for each in only or SCENARIOS]
    for module in {module for each in scenarios for module in each.needs}:
        importlib.import_module(module)
    # Once, so that no fork pays for what LangChain loads on first use.
    asyncio.run(workload.served_run(None)())
    contenders.load(name)
    gc.freeze()
    results = {
        each.name: {
            "group": judge.group_of(each),
            "has_failure": judge.has_failure(judge.tree_of(each)),
            "modes": in_fork(play, name, each, each.modes[: int(most_modes)]),
        }
        for each in scenarios
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
