"""`configure()`: a whole pipeline, and then `instrument()`."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter

from ..console.printer import TreePrinter
from ..core import guard, settings
from ..core.environment import usable_values_only
from ..export.file_exporter import FileExporter
from ..repair.processor import DelegationSpanProcessor, downstream_of
from ..spans import sdk
from . import meters, processors
from .delivery import Delivery
from .exporters import exporters_from_environment
from .installation import installation
from .instrumentation import Options, instrument, with_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

_HINT = (
    "truespan: printing traces here. To send them elsewhere, set OTEL_EXPORTER_OTLP_ENDPOINT "
    "or call configure(output='traces.jsonl')."
)


def configure(
    service_name: str | None = None,
    output: str | os.PathLike[str] | None = None,
    journal: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> TracerProvider:
    """Send traces to the file `output` and to what the `OTEL_*` variables name, or else print them.

    An SDK provider that is already the global one is joined. A second call replaces the first's destinations,
    and the runs in progress go on.
    """
    with installation.lock:
        with_options(options, journal)  # refuse a bad one before anything is opened
        with usable_values_only():
            exporters = _exporters(output)
            provider = _provider(service_name)
            meters.set_up(provider.resource)
        printer = TreePrinter(lambda: sys.stderr, hint=_HINT) if exporters is None else None
        if (delivery := processors.delivery_of(provider)) is not None:
            delivery.send_to(exporters or {}, printer)
        else:
            for each in processors.ours_in(provider):
                if isinstance(downstream_of(each), Delivery):  # the application has shut it down
                    sdk.remove_processor(provider, each)
            provider.add_span_processor(DelegationSpanProcessor(Delivery(exporters or {}, printer)))
        instrument(provider, journal=journal, **options)
    return provider


def _exporters(output: str | os.PathLike[str] | None) -> dict[str, SpanExporter] | None:
    """None if nothing says where spans go."""
    exporters = {} if settings.sdk_is_disabled() else exporters_from_environment()
    if output is None:
        return exporters
    return {**(exporters or {}), f"the file {os.fspath(output)}": FileExporter(output)}


def _provider(service_name: str | None) -> TracerProvider:
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        provider = TracerProvider(
            resource=Resource.create({SERVICE_NAME: service_name} if service_name else {})
        )
        trace.set_tracer_provider(provider)
    elif service_name and provider.resource.attributes.get(SERVICE_NAME) != service_name:
        guard.warn_once(
            "truespan: a TracerProvider is already set, so service_name=%r is not used", service_name
        )
    return provider
