"""Puts the journal into the pipeline that `configure()` built, or beside someone else's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.trace import ReadableSpan, SynchronousMultiSpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

from ..core import guard, settings
from ..repair.processor import downstream_of
from ..spans import sdk
from . import processors
from .installation import installation

if TYPE_CHECKING:
    from ..export.sender import Sender


def set_up(provider: TracerProvider) -> None:
    """Follow the settings. Doing so twice is harmless."""
    directory = _directory()
    if directory is None:
        return
    from ..export.journal.journal import Journal

    side = installation.side_journal
    if (delivery := processors.delivery_of(provider)) is not None:
        remove()
        if (old := delivery.journal) is None or old.directory != directory:
            delivery.use_journal(Journal(directory, delivery.senders))
            if old is not None:
                old.shutdown()
    elif side is None or side[0].directory != directory or side[1] is not provider:
        remove()
        journal = Journal(directory, partial(_senders_into, provider))
        installation.side_journal = journal, provider
        provider.add_span_processor(journal)
        # It must forget a span before an exporter has it, or a kill in between would send that id twice.
        for processor in (journal, *processors.add_ons_of(provider)):
            sdk.move_to_front(provider, processor)


def remove() -> None:
    """Take out a journal that sits beside a pipeline."""
    if installation.side_journal is not None:
        (journal, provider), installation.side_journal = installation.side_journal, None
        sdk.remove_processor(provider, journal)
        journal.shutdown()


def _directory() -> str | None:
    directory = settings.current.journal or os.environ.get("TRUESPAN_JOURNAL", "").strip()
    if not directory or settings.sdk_is_disabled():
        return None
    if os.name != "posix":
        guard.warn_once("truespan: the journal needs POSIX file locks, so it is off on this system")
        return None
    return os.path.abspath(os.path.expanduser(directory))


def _senders_into(provider: TracerProvider) -> list[Sender]:
    """Ways into someone else's pipeline, for recovered spans."""
    from ..export.sender import FunctionExporter, Sender

    return [
        Sender(FunctionExporter(partial(_hand_over, each)), f"{type(each).__name__} {id(each):x}")
        for each in _foreign(sdk.processors_of(provider))
    ]


def _foreign(given: Sequence[Any]) -> Iterator[Any]:
    for processor in given:
        if (downstream := downstream_of(processor)) is not None:
            yield from _foreign([downstream])
        elif type(processor) is SynchronousMultiSpanProcessor:
            yield from _foreign(sdk.members_of(processor))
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
