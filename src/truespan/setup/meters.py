"""Builds a `MeterProvider`, only when `OTEL_METRICS_EXPORTER` asks, since many backends take no metrics."""

from __future__ import annotations

import importlib
import os
from typing import Any

from opentelemetry import metrics
from opentelemetry.sdk.resources import Resource

from ..core import settings
from .exporters import named_exporters, uses_grpc
from .installation import installation


def set_up(resource: Resource) -> None:
    """A provider that is already the global one is left alone."""
    if not os.environ.get("OTEL_METRICS_EXPORTER") or settings.sdk_is_disabled():
        return
    # Until one is set, the API hands out a proxy of its own, whose class is private.
    if type(metrics.get_meter_provider()).__name__ != "_ProxyMeterProvider":
        return
    if exporters := named_exporters("METRICS", _otlp_exporter):
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader

        # An exporter that is scraped, such as Prometheus's, is its own reader.
        readers = [
            each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each)
            for each in exporters.values()
        ]
        installation.meter_provider = MeterProvider(readers, resource)
        metrics.set_meter_provider(installation.meter_provider)


def _otlp_exporter() -> Any:
    protocol = "grpc" if uses_grpc("METRICS") else "http"
    module = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.metric_exporter")
    return module.OTLPMetricExporter()
