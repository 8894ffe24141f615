"""Runs in a framework's environment: plays its scenarios under one set-up, and saves what each exported.

python -m tests.frameworks.player FRAMEWORK SET_UP DIRECTORY SCENARIO:MODE...

    alone       the framework's own tracing, or the best that exists
    configure   `truespan.configure()` and nothing else
    beside      both
    added       `truespan.instrument()` on the application's own pipeline
    secrets     `configure()`, and each reason holds a password
    unsampled   `configure()`, under a sampler that keeps nothing
    oldest      `configure()`, on the oldest supported version
"""

import asyncio
import contextlib
import copy
import faulthandler
import gc
import importlib
import inspect
import logging
import operator
import os
import pickle
import sys
import traceback
import types
import weakref
from pathlib import Path

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import truespan
from truespan.core import guard
from truespan.export.file_exporter import FileExporter
from truespan.runtime.patching import PatchSet
from truespan.runtime.tracker import live

from . import cast
from .expected import SCENARIOS


class Starts(SpanProcessor):
    def __init__(self):
        self.names = {}

    def on_start(self, span, parent_context=None):
        self.names[f"{span.context.span_id:016x}"] = "".join(
            span.name
        )  # it can be a member of the framework's enum

    def force_flush(self, timeout_millis=0):
        return True


class Harm(logging.Handler):
    """Hears the SDK's complaints about ended spans, and each step's end."""

    def __init__(self):
        super().__init__(logging.WARNING)
        self.complaints, self.steps = [], weakref.WeakSet()
        logging.getLogger("opentelemetry.sdk.trace").addHandler(self)
        live.listeners += (self,)

    def emit(self, record):
        self.complaints.append(f"the SDK says: {record.getMessage()}")

    def ended(self, step):
        self.steps.add(step)

    def started(self, *_):
        pass

    late = started

    def take(self):
        found = self.complaints + [
            f"{step.name} keeps {kept!r}" for step in self.steps for kept in _kept(step)
        ]
        self.complaints, self.steps = [], weakref.WeakSet()
        return found


def _kept(step):
    """The exceptions and frames that a step leads to, through plain containers and our own objects."""
    seen, queue = {id(step)}, [step]
    for value in queue:
        if isinstance(value, (BaseException, types.FrameType)):
            yield value
        elif type(value) in (dict, list, tuple) or type(value).__module__.startswith("truespan"):
            fresh = [each for each in gc.get_referents(value) if id(each) not in seen and each is not live]
            seen.update(map(id, fresh))
            queue += [each for each in fresh if each is not step.listeners]


def uncopyable_patches(framework):
    """The patched functions that can no longer be pickled or copied."""
    modules = [module for name, module in sys.modules.items() if name.startswith("truespan.integrations.")]
    sets = {each for module in modules for each in vars(module).values() if type(each) is PatchSet}
    assert sets or cast.set_up == "alone", f"{framework} is not patched"
    for patch in (patch for each in sets for patch in each.patches if patch not in each.missing):
        if patch.module in sys.modules and cast.set_up != "beside":  # a peer's wrapper may be outermost
            function = operator.attrgetter(patch.name)(sys.modules[patch.module])
            if not pickle.loads(pickle.dumps(function)) == copy.deepcopy(function) == function:
                yield f"a copy of {patch.name} differs"


def set_up(name, output):
    if name == "unsampled":
        os.environ["OTEL_TRACES_SAMPLER"] = "always_off"
    if name not in ("alone", "added"):
        return truespan.configure(output=output)
    provider = TracerProvider()
    trace.set_tracer_provider(provider)
    if name == "alone":
        provider.add_span_processor(SimpleSpanProcessor(FileExporter(output)))
    else:
        provider.add_span_processor(SimpleSpanProcessor(truespan.OutcomeSpanExporter(FileExporter(output))))
        truespan.instrument()
    return provider


def expectation(function):
    expected = (function.expect or SCENARIOS[function.__name__])._replace(**function.changes)
    steps = {name: step for name, step in (expected.steps | function.steps).items() if step is not None}
    return expected._replace(steps=steps)


def play(function, mode):
    async def awaited(awaitable):
        return await awaitable

    result = {"answer": None, "raised": None, "traceback": ""}
    watching = contextlib.nullcontext() if cast.set_up == "alone" else truespan.watch()
    try:
        with watching as turn:
            answer = function(mode)
            answer = asyncio.run(awaited(answer)) if inspect.isawaitable(answer) else answer
            result["answer"] = answer if isinstance(answer, str) else None
    except (Exception, asyncio.CancelledError) as error:
        result.update(raised=type(error).__name__, traceback=traceback.format_exc())
    return result | {"turn": turn and turn.to_json()}


def metered_tokens(reader):
    """A framework may record its tokens under the conventions' old name, the new one, or both."""
    data, totals = reader.get_metrics_data(), [0, 0]
    scopes = (
        scope for resource in (data.resource_metrics if data else ()) for scope in resource.scope_metrics
    )
    for metric in (metric for scope in scopes for metric in scope.metrics):
        points = metric.data.data_points
        if metric.name == "gen_ai.client.token.usage":
            totals[0] += sum(each.sum for each in points if each.attributes["gen_ai.token.type"] == "input")
        elif metric.name == "gen_ai.client.inference.usage.input_tokens":
            totals[1] += sum(each.value for each in points)
    return max(totals)


def main(framework, set_up_name, directory, *plays):
    guard.strict = errors = []
    cast.set_up = set_up_name
    output = Path(directory, "spans.jsonl")
    output.touch()
    reader = InMemoryMetricReader(dict.fromkeys((Counter, Histogram), AggregationTemporality.DELTA))
    metrics.set_meter_provider(MeterProvider([reader]))
    provider = set_up(set_up_name, output)
    provider.add_span_processor(starts := Starts())
    harm = Harm()
    book = importlib.import_module(f".plays.{framework}", __package__)
    if set_up_name in ("alone", "beside"):
        book.trace_alone(provider)
    with output.open("rb") as exported:
        for each in plays:
            name, _, mode = each.partition(":")
            function = getattr(book, name)
            faulthandler.dump_traceback_later(300, exit=True)
            result = play(function, mode)
            if set_up_name != "alone":
                truespan.flush(60)
            result.update(
                expected=expectation(function),
                started=dict(starts.names),
                spent_tokens=sum(cast.replies),
                metered_tokens=metered_tokens(reader),
                harm=[*harm.take(), *uncopyable_patches(framework)],
                own_errors=["".join(traceback.format_exception(error)) for error in errors],
            )
            lines = exported.read() + b"".join(Path(path).read_bytes() for path in cast.span_files)
            Path(directory, f"{name}-{mode}.jsonl").write_bytes(lines)
            Path(directory, f"{name}-{mode}.pickle").write_bytes(pickle.dumps(result))
            for used in (starts.names, cast.replies, cast.span_files, errors):
                used.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
