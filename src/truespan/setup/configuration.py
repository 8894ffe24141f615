"""`configure()`: a whole pipeline, and then `instrument()`."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider

from ..console.printer import TreePrinter
from ..core import guard
from ..export.file_exporter import FileExporter
from ..repair.processor import DelegationSpanProcessor
from ..spans import sdk
from .delivery import Delivery
from .exporters import exporters_from_environment
from .instrumentation import Options, instrument, lock, with_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

_HINT = (
    "truespan: printing traces here. To send them elsewhere, set OTEL_EXPORTER_OTLP_ENDPOINT "
    "or call configure(output='traces.jsonl')."
)

_pipeline: DelegationSpanProcessor | None = None


def configure(
    service_name: str | None = None,
    output: str | os.PathLike[str] | None = None,
    journal: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> TracerProvider:
    """Send traces to the file `output` and to what the `OTEL_*` variables name, or else print them.

    An SDK provider that is already the global one is joined. A second call replaces the first's pipeline.
    """
    global _pipeline
    with lock:
        with_options(options, journal)  # refuse a bad one before anything is opened
        pipeline = DelegationSpanProcessor(_destination(output))
        provider = _provider(service_name)
        provider.add_span_processor(pipeline)
        if _pipeline is not None:
            _pipeline.shutdown()
            sdk.remove_processor(provider, _pipeline)
        _pipeline = pipeline
        instrument(provider, journal=journal, **options)
    return provider


def _destination(output: str | os.PathLike[str] | None) -> Delivery:
    exporters = exporters_from_environment()
    if output is not None:
        exporters = {**(exporters or {}), f"the file {os.fspath(output)}": FileExporter(output)}
    if exporters is None:
        return Delivery({}, TreePrinter(lambda: sys.stderr, hint=_HINT))
    return Delivery(exporters)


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
