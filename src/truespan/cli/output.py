"""Where the commands that make spans send them: a file, OTLP, or both."""

from __future__ import annotations

import argparse
import threading
import time
from collections.abc import Callable

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.sdk.trace.sampling import Sampler

from ..core import settings
from ..core.environment import usable_values_only
from ..export.file_exporter import FileExporter
from ..export.queue import ExportQueue
from ..export.sender import Sender
from ..setup.exporters import has_otlp_endpoint, otlp_exporter
from .errors import FAILED, CommandError

_QUEUE_SIZE = 5000
_PIPE_DELAY_SECONDS = 0.02
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 30.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="write OTLP JSON here; - is standard output")
    parser.add_argument(
        "--endpoint", metavar="URL", help="send OTLP here; the default is OTEL_EXPORTER_OTLP_ENDPOINT, if set"
    )


def new_provider(sampler: Sampler | None, resource: dict[str, str]) -> TracerProvider:
    if settings.sdk_is_disabled():
        raise CommandError("OTEL_SDK_DISABLED is true, so no span can be made; unset it")
    with usable_values_only():
        return TracerProvider(sampler, Resource.create(resource), shutdown_on_exit=False)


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
    """Sends spans through export queues. Unlike an application, a command waits when a queue is full."""

    def __init__(self, exporters: dict[str, SpanExporter], is_live: Callable[[], bool] | None = None) -> None:
        """`is_live` is for a pipe, whose spans leave as they end. It says whether a program is writing."""
        self._is_live = is_live or (lambda: False)
        self._began = time.monotonic()
        delay = _PIPE_DELAY_SECONDS if is_live else None
        self._queues = [
            ExportQueue(Sender(each, name, trims=not isinstance(each, FileExporter)), _QUEUE_SIZE, delay)
            for name, each in exporters.items()
        ]
        for queue in self._queues:
            queue.logs_losses = False

    def on_end(self, span: ReadableSpan) -> None:
        for queue in self._queues:
            while self._is_worth_waiting_for(queue.sender) and not queue.wait_for_room(_POLL_SECONDS):
                pass
            queue.on_end(span)

    def shutdown(self) -> None:
        for queue in self._queues:
            accepted_at = None
            while accepted_at != queue.sender.accepted_at:
                accepted_at = queue.sender.accepted_at
                queue.begin_flush(time.monotonic() + _PATIENCE_SECONDS)(threading.TIMEOUT_MAX)
                if not queue.is_behind():
                    break
            queue.close()

    def losses(self) -> list[str]:
        return [
            f"{count} spans did not reach {queue.sender.name}, which {cause}"
            for queue in self._queues
            for count, cause in queue.losses.take()
        ]

    def raise_if_lost(self) -> None:
        if losses := self.losses():
            raise CommandError("; ".join(losses), FAILED)

    def _is_worth_waiting_for(self, sender: Sender) -> bool:
        """Wait a while for an endpoint that asks for a retry, unless that would stall a live program."""
        if (outage := sender.outage) is None:
            return True
        limit = max(sender.accepted_at, self._began) + _PATIENCE_SECONDS
        return (
            bool(outage.status) and max(time.monotonic(), sender.paused_until) < limit and not self._is_live()
        )
