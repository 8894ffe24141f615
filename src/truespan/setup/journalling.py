"""Chooses the journal's directory, and puts a journal beside a pipeline that is not `configure()`'s."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_NAMESPACE, Resource
from opentelemetry.sdk.trace import ReadableSpan, SynchronousMultiSpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

from ..core import guard, settings
from ..export.journal.directory import Directory
from ..export.journal.journal import Journal
from ..export.sender import FunctionExporter, Sender
from ..repair.processor import downstream_of
from ..spans import sdk
from .delivery import delivery_of
from .exporters import backend_identity
from .installation import installation


def chosen_path(option: Any) -> str | None:
    """What `journal=` or else the variable says. Empty is off, and None leaves it to the default."""
    if option is None:
        option = os.environ.get("TRUESPAN_JOURNAL")
    return None if option is None else os.fspath(option or "").strip()


def directory_for(option: Any, default_key: str | None) -> Directory | None:
    """With no `default_key`, there is a journal only if one was asked for."""
    path = chosen_path(option)
    if path == "" or settings.sdk_is_disabled():
        return None
    if os.name != "posix":
        if path:
            guard.warn_once("truespan: the journal needs POSIX file locks, so it is off on this system")
        return None
    if path is not None:
        return Directory(os.path.abspath(os.path.expanduser(path)))
    return None if default_key is None else Directory.default(default_key)


def backend_key(endpoint: str | None = None) -> str:
    """The first part of a key, which `truespan recover` can work out without knowing the service."""
    return _digest(backend_identity(endpoint))


def key_of(resource: Resource, output: str | os.PathLike[str] | None) -> str:
    """Processes recover each other's spans from the default directory only if their keys are equal."""
    service = [resource.attributes.get(name) for name in (SERVICE_NAMESPACE, SERVICE_NAME)]
    return backend_key() + _digest([*service, output and os.path.realpath(output)])


def _digest(identity: object) -> str:
    return "-" + hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]


def set_up(provider: TracerProvider) -> None:
    """Follow the settings, if they say anything of the journal. Doing so twice is harmless."""
    directory, delivery = directory_for(settings.current.journal, None), delivery_of(provider)
    if delivery is not None:
        remove()
        if chosen_path(settings.current.journal) is not None:
            delivery.use_journal(directory)
    elif (side := installation.side_journal) is None or (side[0].directory, side[1]) != (directory, provider):
        remove()
        if directory is not None:
            journal = Journal(directory, partial(_senders_into, provider))
            installation.side_journal = journal, provider
            provider.add_span_processor(journal)
            # It must forget a span before an exporter has it, or a kill in between would send that id twice.
            sdk.move_to_front(provider, journal)


def remove() -> None:
    """Take out a journal that sits beside a pipeline."""
    if installation.side_journal is not None:
        (journal, provider), installation.side_journal = installation.side_journal, None
        sdk.remove_processor(provider, journal)
        journal.shutdown()


def _senders_into(provider: TracerProvider) -> list[Sender]:
    """A sender of recovered spans for each of the application's processors."""
    return [
        Sender(FunctionExporter(partial(_hand_over, each)), f"{type(each).__name__} {id(each):x}")
        for each in foreign_processors(sdk.processors_of(provider))
    ]


def foreign_processors(given: Sequence[Any]) -> Iterator[Any]:
    """The application's own processors, also those that are wrapped in one of ours."""
    for processor in given:
        if (downstream := downstream_of(processor)) is not None:
            yield from foreign_processors([downstream])
        elif type(processor) is SynchronousMultiSpanProcessor:
            yield from foreign_processors(sdk.members_of(processor))
        elif not type(processor).__module__.startswith("truespan."):
            yield processor


def _hand_over(processor: Any, spans: Sequence[ReadableSpan]) -> SpanExportResult:
    if (found := sdk.exporter_of(processor)) is not None:
        exporter, lock = found
        with lock:
            return exporter.export(spans)  # type: ignore[no-any-return]
    for span in spans:
        processor.on_end(span)
    return SpanExportResult.FAILURE if processor.force_flush() is False else SpanExportResult.SUCCESS
