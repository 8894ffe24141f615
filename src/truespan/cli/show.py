"""`truespan show`."""

from __future__ import annotations

import argparse
import sys

from ..console.tree import for_drawing, print_trace
from ..conventions.evidence import FAILURE, repair_for
from ..conventions.span_record import SpanRecord
from ..files.records import input_name
from . import reading
from .errors import CommandError, raise_if_unprinted
from .screen import Screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reading.add_arguments(parser)
    parser.add_argument("--trace", metavar="ID", default="", help="only the traces whose id starts so")


def run(arguments: argparse.Namespace) -> int:
    spans = reading.Input(arguments.file)
    wanted = (arguments.trace, arguments.trace.lower())
    traces: dict[str, list[SpanRecord]] = {}
    for span in spans:
        if span.trace_id.startswith(wanted):
            traces.setdefault(span.trace_id, []).append(for_drawing(span, _note(span)))
    screen = Screen(sys.stdout)
    for trace in sorted(traces.values(), key=lambda trace: min(span.start_ns for span in trace)):
        print_trace(trace, screen)
        if screen.error is not None:
            break
    spans.raise_if_failed()
    raise_if_unprinted(screen)
    if not traces:
        raise CommandError(f"{input_name(arguments.file)}: no trace's id starts with {arguments.trace}")
    return 0


def _note(span: SpanRecord) -> str:
    """A note for a span whose own evidence contradicts its status, which is drawn unchanged."""
    repair = repair_for(span)
    if repair is None:
        return ""
    if repair.what == FAILURE:
        return f"really failed: {repair.verdict.reason}"
    return f"really a {repair.what.replace('_', '-')}"
