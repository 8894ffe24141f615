"""`configure()`: a whole pipeline, and then `instrument()`."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExporter

from ..console.printer import TreePrinter
from ..core import guard, settings
from ..core.environment import usable_values_only
from ..export.file_exporter import FileExporter
from ..repair.processor import attach
from ..spans import sdk
from . import journalling, meters
from .delivery import Delivery, delivery_of
from .exporters import exporters_from_environment, is_to_otlp_endpoint, label_of
from .installation import installation
from .instrumentation import JournalOption, Options, instrument, with_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

_HINT = (
    "truespan: printing traces here. To send them elsewhere, set OTEL_EXPORTER_OTLP_ENDPOINT "
    "or call configure(output='traces.jsonl')."
)


def configure(
    service_name: str | None = None,
    output: str | os.PathLike[str] | None = None,
    journal: JournalOption = None,
    **options: Unpack[Options],
) -> TracerProvider:
    """Send traces to the file `output` and to what the `OTEL_*` variables name, or else print them.

    An SDK provider that is already the global one is joined, and keeps its exporters. A second call replaces
    the first's destinations, and the runs in progress go on.
    """
    with installation.lock:
        merged = with_options(options, journal)  # refuses a bad one before anything is opened
        with usable_values_only():
            exporters = _exporters(output)
            provider = _provider(service_name)
            meters.set_up(provider.resource)
        theirs = list(journalling.foreign_processors(sdk.processors_of(provider)))
        if exporters and any(is_to_otlp_endpoint(getattr(each, "span_exporter", None)) for each in theirs):
            exporters.pop(label_of("otlp"), None)  # or each span would arrive twice
        if exporters or not theirs or delivery_of(provider) is not None:
            printer = (
                TreePrinter(lambda: sys.stderr, hint=_HINT) if exporters is None and not theirs else None
            )
            key = None if _only_print(exporters or {}) else journalling.key_of(provider.resource, output)
            directory = journalling.directory_for(merged.get("journal"), key)
            _delivery(provider).send_to(exporters or {}, printer, directory)
        instrument(provider, journal=journal, **options)
    return provider


def _exporters(output: str | os.PathLike[str] | None) -> dict[str, SpanExporter] | None:
    """None if nothing says where spans go."""
    exporters = {} if settings.sdk_is_disabled() else exporters_from_environment()
    if output is None:
        return exporters
    return {**(exporters or {}), f"the file {os.fspath(output)}": FileExporter(output)}


def _only_print(exporters: dict[str, SpanExporter]) -> bool:
    return all(
        isinstance(each, ConsoleSpanExporter) or (isinstance(each, FileExporter) and each.is_terminal)
        for each in exporters.values()
    )


def _delivery(provider: TracerProvider) -> Delivery:
    if (delivery := delivery_of(provider)) is None:
        provider.add_span_processor(delivery := Delivery())
    return delivery


def _provider(service_name: str | None) -> TracerProvider:
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        if os.environ.get("OTEL_CONFIG_FILE"):
            guard.warn_once(
                "truespan: configure() does not read OTEL_CONFIG_FILE. To use that file, start the "
                "application with opentelemetry-instrument"
            )
        provider = TracerProvider(
            resource=Resource.create({SERVICE_NAME: service_name} if service_name else {})
        )
        attach(provider, drops_content=True)
        trace.set_tracer_provider(provider)
    elif service_name and provider.resource.attributes.get(SERVICE_NAME) != service_name:
        guard.warn_once(
            "truespan: a TracerProvider is already set, so service_name=%r is not used", service_name
        )
    return provider
