"""Where the commands that make spans send them: a file, OTLP, or both."""

from __future__ import annotations

import argparse
import queue
import threading
import time
from collections.abc import Callable, Sequence

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Sampler

from ..core import settings
from ..export.file_exporter import FileExporter
from ..export.trimming import requests_of
from ..setup.exporters import has_otlp_endpoint, otlp_exporter
from .errors import FAILED, CommandError

_BATCH = 256
_BACKLOG = 10_000
_GATHER_SECONDS = 0.02
# An exporter retries for seconds before it fails, so a long input would take hours to learn that it is down.
_FAILURES_BEFORE_REST = 3
_REST_SECONDS = 30.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="write OTLP JSON here; - is standard output")
    parser.add_argument(
        "--endpoint", metavar="URL", help="send OTLP here; the default is OTEL_EXPORTER_OTLP_ENDPOINT, if set"
    )


def new_provider(sampler: Sampler | None, resource: dict[str, str]) -> TracerProvider:
    if settings.sdk_is_disabled():
        raise CommandError("OTEL_SDK_DISABLED is true, so no span can be made; unset it")
    try:
        return TracerProvider(sampler, Resource.create(resource), shutdown_on_exit=False)
    except ValueError as error:  # it names the variable
        raise CommandError(str(error)) from None


def open_exporters(arguments: argparse.Namespace, *, append: bool = False) -> dict[str, SpanExporter]:
    """The exporters that the arguments and the environment ask for, each under a name for messages."""
    exporters: dict[str, SpanExporter] = {}
    try:
        if arguments.endpoint or has_otlp_endpoint():
            exporters[arguments.endpoint or "the OTLP endpoint"] = otlp_exporter(arguments.endpoint)
        if arguments.output:
            file = FileExporter(arguments.output, append=append)
            exporters[file.name] = file
    except OSError as error:
        raise CommandError(f"cannot write {arguments.output}: {error.strerror}") from None
    except ValueError as error:
        raise CommandError(str(error)) from None
    return exporters


class Output(SpanProcessor):
    """Exports in batches on the caller's thread. Unlike an application, a command waits for its exporters."""

    def __init__(self, exporters: dict[str, SpanExporter]) -> None:
        self._exporters = exporters
        self._lock = threading.RLock()
        self._batch: list[ReadableSpan] = []
        self._lost: dict[str, int] = {}
        # For each exporter: its failures in a row, and until when it rests if they are too many.
        self._failures: dict[str, tuple[int, float]] = {}

    def on_end(self, span: ReadableSpan) -> None:
        with self._lock:
            self._batch.append(span)
            if len(self._batch) >= _BATCH:
                self.force_flush()

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        with self._lock:
            batch, self._batch = self._batch, []
            if batch:
                self._export(batch)
        return not self._lost

    def shutdown(self) -> None:
        self.force_flush()
        for exporter in self._exporters.values():
            exporter.shutdown()

    def losses(self) -> list[str]:
        return [f"{count} spans did not reach {name}" for name, count in self._lost.items()]

    def raise_if_lost(self) -> None:
        if self._lost:
            raise CommandError("; ".join(self.losses()), FAILED)

    def _export(self, batch: Sequence[ReadableSpan]) -> None:
        for name, exporter in self._exporters.items():
            failures, rests_until = self._failures.get(name, (0, 0.0))
            if failures >= _FAILURES_BEFORE_REST and time.monotonic() < rests_until:
                self._lose(name, len(batch))
                continue
            for request in [batch] if isinstance(exporter, FileExporter) else requests_of(batch):
                try:
                    exported = exporter.export(request) is SpanExportResult.SUCCESS
                except Exception:
                    exported = False
                failures = 0 if exported else failures + 1
                if not exported:
                    self._lose(name, len(request))
            self._failures[name] = (failures, time.monotonic() + _REST_SECONDS)

    def _lose(self, name: str, count: int) -> None:
        with self._lock:
            self._lost[name] = self._lost.get(name, 0) + count


class LiveOutput(Output):
    """For a pipe: exports each span at once, on a thread, so that a slow endpoint does not delay the reading.

    When the backlog is full it waits, unless that would stall a program that `is_live`.
    """

    def __init__(self, exporters: dict[str, SpanExporter], is_live: Callable[[], bool]) -> None:
        super().__init__(exporters)
        self._is_live = is_live
        self._backlog: queue.Queue[ReadableSpan | None] = queue.Queue(_BACKLOG)
        self._thread = threading.Thread(target=self._work, name="truespan-output", daemon=True)
        self._thread.start()

    def on_end(self, span: ReadableSpan) -> None:
        while True:
            # Patience while requests succeed tells a slow copy of a recording from an endpoint that is down.
            is_down = self._is_live() and any(count for count, _ in list(self._failures.values()))
            try:
                return self._backlog.put(span, not is_down, _GATHER_SECONDS)
            except queue.Full:
                if is_down:
                    for name in self._exporters:
                        self._lose(name, 1)
                    return

    def shutdown(self) -> None:
        self._backlog.put(None)
        self._thread.join()
        super().shutdown()

    def _work(self) -> None:
        while True:
            taken = [self._backlog.get()]
            if taken[0] is not None and self._backlog.qsize() < _BATCH:
                time.sleep(_GATHER_SECONDS)
            taken += (self._backlog.get() for _ in range(min(self._backlog.qsize(), _BATCH - 1)))
            if batch := [span for span in taken if span is not None]:
                self._export(batch)
            if taken[-1] is None:
                return
