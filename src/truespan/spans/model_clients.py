"""The instrumentations of model clients. Where one is on, its span of a call takes the place of ours."""

from __future__ import annotations

import sys

from ..conventions.dialects import is_client_instrumentation


def any_client_is_instrumented() -> bool:
    base = getattr(sys.modules.get("opentelemetry.instrumentation.instrumentor"), "BaseInstrumentor", None)
    return base is not None and any(
        is_client_instrumentation(cls.__module__)
        and getattr(getattr(cls, "_instance", None), "is_instrumented_by_opentelemetry", False)
        for cls in base.__subclasses__()
    )
