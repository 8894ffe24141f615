"""Chooses exporters from the standard `OTEL_*` variables."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib.metadata import entry_points
from urllib.parse import urlsplit

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

_GRPC_PORT = 4317


def _otlp_setting(name: str) -> str:
    specific, general = (os.environ.get(f"OTEL_EXPORTER_OTLP_{p}{name}", "").strip() for p in ("TRACES_", ""))
    return specific or general


def has_otlp_endpoint() -> bool:
    return bool(_otlp_setting("ENDPOINT"))


def otlp_exporter(endpoint: str | None = None) -> SpanExporter:
    """An exporter to a base URL, or to the one in the environment. Port 4317 means gRPC unless told."""
    address = endpoint or _otlp_setting("ENDPOINT")
    try:
        url = urlsplit(address if "//" in address else f"//{address}")
        protocol = _otlp_setting("PROTOCOL") or ("grpc" if url.port == _GRPC_PORT else "http/protobuf")
    except ValueError as error:
        raise ValueError(f"the OTLP endpoint {address!r} is not a URL: {error}") from None
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter(endpoint)
    if protocol != "http/protobuf":
        raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not {protocol!r}")
    if address and url.scheme not in ("http", "https"):
        raise ValueError(f"the OTLP endpoint {address!r} must start with http:// or https://")
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    if endpoint and not endpoint.rstrip("/").endswith("/v1/traces"):
        endpoint = endpoint.rstrip("/") + "/v1/traces"
    return http.OTLPSpanExporter(endpoint)


def exporters_from_environment() -> dict[str, SpanExporter] | None:
    """The exporters that the environment names, each under a name for messages. None if it says nothing."""
    names = [name.strip() for name in os.environ.get("OTEL_TRACES_EXPORTER", "").split(",") if name.strip()]
    if not names and not has_otlp_endpoint():
        return None
    return {
        f"the {name} exporter": _OtlpPerProcess() if name == "otlp" else _by_name(name)
        for name in names or ["otlp"]
        if name != "none"
    }


class _OtlpPerProcess(SpanExporter):
    """A forked child that shared its parent's connection could take the parent's answer for its own."""

    def __init__(self) -> None:
        self._exporters = {os.getpid(): otlp_exporter()}

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if (pid := os.getpid()) not in self._exporters:
            self._exporters[pid] = otlp_exporter()
        return self._exporters[pid].export(spans)

    def shutdown(self) -> None:
        if (exporter := self._exporters.get(os.getpid())) is not None:
            exporter.shutdown()


def _by_name(name: str) -> SpanExporter:
    for entry_point in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry_point.load()()
        return exporter
    raise ValueError(f"OTEL_TRACES_EXPORTER names {name!r}, and no installed package has that exporter")
