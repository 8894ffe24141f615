"""Chooses exporters from the standard `OTEL_*` variables. A value that cannot be used is only a warning."""

from __future__ import annotations

import os
import re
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
# The variables that choose a tenant for the OTLP exporter, and those that may do so for any other.
_OTLP_CREDENTIALS = re.compile(r"OTEL_EXPORTER_OTLP_(TRACES_)?(HEADERS|CLIENT_CERTIFICATE|CLIENT_KEY)")
_ANY_CREDENTIALS = re.compile(r".*(KEY|TOKEN|SECRET|CREDENTIAL|CONNECTION|DSN|ENDPOINT|HEADERS|PROJECT).*")


def label_of(name: str) -> str:
    """What messages and the journal call an exporter."""
    return f"the {name} exporter"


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
        endpoint = _base_url(endpoint) + "/v1/traces"

    def build(on_reply: otlp.OnReply) -> SpanExporter:
        with usable_values_only():
            return (otlp.over_grpc if is_grpc else otlp.over_http)(endpoint, on_reply)

    return otlp.OtlpExporter(build)


def _base_url(endpoint: str) -> str:
    return endpoint.rstrip("/").removesuffix("/v1/traces")


def is_to_otlp_endpoint(exporter: object) -> bool:
    """Whether an official exporter sends where the environment says. Each keeps its endpoint private."""
    theirs, ours = _base_url(str(getattr(exporter, "_endpoint", ""))), _otlp_setting("ENDPOINT", "TRACES")[1]
    return bool(theirs) and theirs in (_base_url(ours), _base_url(ours).partition("//")[2])


def backend_identity(endpoint: str | None = None) -> list[object]:
    """All that decides which backend and tenant get the spans. It holds credentials."""
    others = sorted(set(_exporter_names("TRACES")) - {"otlp", "console", "none"})
    is_unknown = others or any(map(os.environ.get, otlp.CREDENTIAL_VARIABLES))
    pattern = _ANY_CREDENTIALS if is_unknown else _OTLP_CREDENTIALS
    credentials = sorted(item for item in os.environ.items() if pattern.fullmatch(item[0]))
    return [_base_url(endpoint or _otlp_setting("ENDPOINT", "TRACES")[1]), others, credentials]


def exporters_from_environment() -> dict[str, SpanExporter] | None:
    """The exporters that the environment asks for, under names for messages. None if it asks for nothing."""
    exporters = named_exporters("TRACES", otlp_exporter)
    if exporters is None and has_otlp_endpoint():
        exporters = _built("TRACES", ["otlp"], otlp_exporter) or None
    return exporters


def named_exporters(signal: str, build_otlp: Callable[[], T]) -> dict[str, T] | None:
    """What `OTEL_<signal>_EXPORTER` names. None if nothing in it can be used, as if it were not set."""
    names = _exporter_names(signal)
    exporters = _built(signal, [name for name in names if name != "none"], build_otlp)
    return exporters if exporters or "none" in names else None


def _exporter_names(signal: str) -> list[str]:
    given = os.environ.get(f"OTEL_{signal}_EXPORTER", "").lower().split(",")
    return [name for name in dict.fromkeys(map(str.strip, given)) if name]


def _built(signal: str, names: list[str], build_otlp: Callable[[], T]) -> dict[str, T]:
    exporters = {}
    for name in names:
        try:
            exporters[label_of(name)] = build_otlp() if name == "otlp" else _by_name(signal, name)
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
