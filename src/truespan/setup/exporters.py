"""Chooses exporters from the standard `OTEL_*` variables. A value that cannot be used is only a warning."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, TypeVar
from urllib.parse import urlsplit

from opentelemetry.sdk.trace.export import SpanExporter

from ..core import guard
from ..core.environment import usable_values_only
from ..export import otlp

T = TypeVar("T")

_GRPC_PORT = 4317


def has_otlp_endpoint() -> bool:
    return bool(_otlp_setting("ENDPOINT", "TRACES")[1])


def uses_grpc(signal: str, endpoint: str | None = None) -> bool:
    """Port 4317 means gRPC unless a variable says otherwise. Raises `ValueError` for a bad endpoint."""
    address = endpoint or _otlp_setting("ENDPOINT", signal)[1]
    try:
        url = urlsplit(address if "//" in address else f"//{address}")
        default = "grpc" if url.port == _GRPC_PORT else "http/protobuf"
    except ValueError as error:
        raise ValueError(f"the OTLP endpoint {address!r} is not a URL: {error}") from None
    variable, given = _otlp_setting("PROTOCOL", signal)
    protocol = given.lower() or default
    if protocol not in ("grpc", "http/protobuf"):
        protocol = "http/protobuf" if protocol.startswith("http") else default
        guard.warn_once("truespan: %s=%r is not supported; using %s", variable, given, protocol)
    if protocol != "grpc" and address and url.scheme not in ("http", "https"):
        raise ValueError(f"the OTLP endpoint {address!r} must start with http:// or https://")
    return protocol == "grpc"


def otlp_exporter(endpoint: str | None = None) -> SpanExporter:
    """An exporter to a base URL, or to the one in the environment."""
    is_grpc = uses_grpc("TRACES", endpoint)
    if endpoint and not is_grpc:
        endpoint = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"

    def build(hear: otlp.Hear) -> SpanExporter:
        with usable_values_only():
            return (otlp.over_grpc if is_grpc else otlp.over_http)(endpoint, hear)

    return otlp.OtlpExporter(build)


def exporters_from_environment() -> dict[str, SpanExporter] | None:
    """The exporters that the environment asks for, under names for messages. None if it asks for nothing."""
    exporters = named_exporters("TRACES", otlp_exporter)
    if exporters is None and has_otlp_endpoint():
        exporters = _built("TRACES", ["otlp"], otlp_exporter) or None
    return exporters


def named_exporters(signal: str, build_otlp: Callable[[], T]) -> dict[str, T] | None:
    """What `OTEL_<signal>_EXPORTER` names. None if nothing in it can be used, as if it were not set."""
    given = os.environ.get(f"OTEL_{signal}_EXPORTER", "").lower().split(",")
    names = [name for name in dict.fromkeys(map(str.strip, given)) if name]
    exporters = _built(signal, [name for name in names if name != "none"], build_otlp)
    return exporters if exporters or "none" in names else None


def _built(signal: str, names: list[str], build_otlp: Callable[[], T]) -> dict[str, T]:
    exporters = {}
    for name in names:
        try:
            exporters[f"the {name} exporter"] = build_otlp() if name == "otlp" else _by_name(signal, name)
        except Exception as error:
            guard.warn_once(
                "truespan: cannot use the %r exporter (OTEL_%s_EXPORTER): %s; ignored",
                name,
                signal,
                str(error),
            )
    return exporters


def _by_name(signal: str, name: str) -> Any:
    for entry_point in entry_points(group=f"opentelemetry_{signal.lower()}_exporter"):
        if entry_point.name.lower() == name:
            return entry_point.load()()
    raise LookupError("no installed package has it")


def _otlp_setting(name: str, signal: str) -> tuple[str, str]:
    """The variable that decides, and its value."""
    variable = f"OTEL_EXPORTER_OTLP_{signal}_{name}"
    if not os.environ.get(variable, "").strip():
        variable = f"OTEL_EXPORTER_OTLP_{name}"
    return variable, os.environ.get(variable, "").strip()
