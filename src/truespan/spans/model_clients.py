"""The instrumentations of model clients. Where one is on, its span of a call takes the place of ours."""

from __future__ import annotations

import sys

from ..conventions.dialects import DIALECTS

_CLIENTS = (
    *("anthropic", "bedrock", "cohere", "google_genai", "google_generativeai", "groq", "litellm"),
    *("mistralai", "ollama", "openai", "openai_v2", "together", "vertexai"),
)
_PACKAGES = tuple(f"{each.package}.{name}." for each in DIALECTS if each.package for name in _CLIENTS)


def is_client_instrumentation(module_or_scope: str) -> bool:
    return f"{module_or_scope}.".startswith(_PACKAGES)


def any_client_is_instrumented() -> bool:
    base = getattr(sys.modules.get("opentelemetry.instrumentation.instrumentor"), "BaseInstrumentor", None)
    return base is not None and any(
        is_client_instrumentation(cls.__module__)
        and getattr(getattr(cls, "_instance", None), "is_instrumented_by_opentelemetry", False)
        for cls in base.__subclasses__()
    )
