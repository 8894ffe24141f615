"""`truespan running`."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from opentelemetry.sdk.resources import SERVICE_NAME
from opentelemetry.sdk.trace import ReadableSpan

from ..console import terminal
from ..console.tree import for_drawing, print_trace
from ..conventions.span_record import SpanRecord, record_of
from ..core.text import escaped
from ..export.journal import locks
from ..export.journal.directory import pid_in
from ..export.journal.reading import NewerFormatError, above, running_in
from .errors import BAD_INPUT, complain, raise_if_unprinted
from .recover import add_directory, journal_in
from .screen import Screen

add_arguments = add_directory


def run(arguments: argparse.Namespace) -> int:
    directory, names = journal_in(arguments)

    screen, processes, spans_shown, unreadable = Screen(sys.stdout), 0, 0, 0
    for name in (name for name in names if name.endswith(locks.SUFFIX)):
        path = os.path.join(directory.path, name)
        try:
            spans = running_in(path)
        except (NewerFormatError, OSError) as error:
            unreadable += 1
            complain(
                f"cannot read {path}: {error.strerror}" if isinstance(error, OSError) else error.about(path)
            )
            continue
        processes += spans is not None
        if spans:
            spans_shown += len(spans)
            _print_process(pid_in(name), spans, screen)
    raise_if_unprinted(screen)
    if not spans_shown and not unreadable:
        complain(f"nothing is running; live processes with a journal in {directory.path}: {processes}")
    return BAD_INPUT if unreadable else 0


def _print_process(pid: str, spans: Sequence[ReadableSpan], screen: Screen) -> None:
    service = spans[0].resource.attributes.get(SERVICE_NAME, "unknown_service")
    terminal.write(screen, escaped(f"process {pid}  {service}") + "\n")
    now, open_ids = time.time_ns(), {span.context.span_id for span in spans}
    traces: dict[str, list[SpanRecord]] = {}
    for span in spans:
        record = for_drawing(record_of(span), f"open for {_age((now - (span.start_time or now)) / 1e9)}")
        parent_id = f"{above(span):016x}" if above(span) in open_ids else ""
        traces.setdefault(record.trace_id, []).append(replace(record, parent_id=parent_id))
    for records in traces.values():
        print_trace(records, screen)


def _age(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0):.1f} s"
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
