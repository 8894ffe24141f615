"""`truespan translate`."""

from __future__ import annotations

import argparse
import gc
import itertools
import os
import signal
import sys
from collections import Counter

import msgspec
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from ..console.printer import TreePrinter
from ..conventions import attributes as attr
from ..core.outcomes import Outcome
from ..export.file_exporter import FileExporter
from ..files.records import InputError, input_name
from ..files.source import is_pipe
from ..streams.formats import EXPECTED
from ..streams.timing import Clock
from ..streams.translator import Translator, context_of
from . import output
from .errors import FAILED, CommandError, complain, raise_if_unprinted
from .progress import Progress
from .screen import Screen

_MAX_REPORTS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("stream", metavar="STREAM", help=f"{EXPECTED}; - is standard input")
    output.add_arguments(parser)
    parser.add_argument("--traceparent", metavar="HEADER", help="put the runs under this W3C traceparent")
    parser.add_argument("--name", metavar="NAME", help="the name of a run whose stream gives none")
    parser.epilog = "FILE is replaced. With no destination, each trace is printed as a tree."


def run(arguments: argparse.Namespace) -> int:
    path = arguments.stream
    try:
        context = Context() if arguments.traceparent is None else context_of(arguments.traceparent)
    except ValueError as error:
        raise CommandError(str(error)) from None
    _refuse_to_overwrite(path, arguments.output)
    # The flags of a traceparent do not decide, since the user has asked for these very spans.
    sampler = None if os.environ.get("OTEL_TRACES_SAMPLER") else ALWAYS_ON
    provider = output.new_provider(sampler, {})
    clock, reports, tally = Clock(is_pipe(path)), _Reports(), _Tally()
    translator = Translator(input_name(path), reports.add, provider, context, clock, run_name=arguments.name)
    destination: output.Output | None = None
    screen, progress = Screen(sys.stdout), Progress()
    gc.set_threshold(20_000)  # parsing makes many objects, and few of them are in cycles
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        # An input of the wrong kind must not cost the user what is in the output file.
        records = translator.open(path, progress.show, msgspec.json.decode)
        exporters = output.open_exporters(arguments)
        if exporters:
            destination = output.Output(exporters, clock.is_live if is_pipe(path) else None)
        for processor in (tally, destination or TreePrinter(lambda: screen)):
            provider.add_span_processor(processor)
        # Once the only reader has left, as `head` does, a pipe that never ends must not be read on.
        if destination is None:
            records = itertools.takewhile(lambda _: screen.error is None, records)
        elif len(exporters) == 1 and isinstance(only := next(iter(exporters.values())), FileExporter):
            records = itertools.takewhile(lambda _: not only.has_no_reader, records)
        translator.read(records)
        translator.raise_if_no_events()
    except InputError as error:
        raise CommandError(str(error)) from None
    finally:
        progress.clear()
        translator.close()
        signal.signal(signal.SIGTERM, previous)
        provider.shutdown()
        reports.finish()
    if destination is not None and (losses := destination.losses()):
        raise CommandError("; ".join(losses), FAILED)
    raise_if_unprinted(screen)
    if not tally.outcomes or Screen(sys.stderr).isatty():
        complain(tally.summary(translator.events))
    return 0


def _terminate(number: int, _frame: object) -> None:
    """Leave as Ctrl-C does, so that open steps still end and are exported."""
    raise SystemExit(128 + number)


def _refuse_to_overwrite(stream: str, destination: str | None) -> None:
    if destination is None or destination == "-" or not os.path.isfile(destination):
        return
    try:
        is_same = os.path.samestat(os.stat(0 if stream == "-" else stream), os.stat(destination))
    except OSError:
        return
    if is_same:
        raise CommandError(f"{destination} is the input; name another file for --output")


class _Reports:
    """A program that logs between its events would otherwise fill the terminal."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, message: str) -> None:
        self._count += 1
        if self._count <= _MAX_REPORTS:
            complain(message)

    def finish(self) -> None:
        if self._count > _MAX_REPORTS:
            complain(f"{self._count - _MAX_REPORTS} more such messages are not shown")


class _Tally(SpanProcessor):
    def __init__(self) -> None:
        self.outcomes: Counter[object] = Counter()
        self._has_estimates = False

    def on_end(self, span: ReadableSpan) -> None:
        attributes = span.attributes or {}
        self.outcomes[attributes.get(attr.OUTCOME)] += 1
        self._has_estimates = self._has_estimates or attr.ESTIMATED_TIME in attributes

    def summary(self, events: int) -> str:
        counts = [f"{self.outcomes[each]:,} {each}" for each in Outcome if self.outcomes[each]]
        note = "; times are estimates" if self._has_estimates else ""
        return f"events read: {events:,}; steps: {', '.join(counts) or 'none'}{note}"
