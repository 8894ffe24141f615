"""The instrumentations of model clients. Where one is on, its span of a call takes the place of ours."""

from __future__ import annotations

import sys

from ..conventions.dialects import is_client_instrumentation


def active_instrumentors() -> list[object]:
    """The other instrumentations that are on. Each is a singleton of a subclass of OpenTelemetry's base."""
    base = getattr(sys.modules.get("opentelemetry.instrumentation.instrumentor"), "BaseInstrumentor", None)
    instances = [getattr(cls, "_instance", None) for cls in base.__subclasses__()] if base else ()
    return [each for each in instances if getattr(each, "is_instrumented_by_opentelemetry", False)]


def any_client_is_instrumented() -> bool:
    return any(is_client_instrumentation(type(each).__module__) for each in active_instrumentors())
