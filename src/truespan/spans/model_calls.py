"""Keeps a model call to one span and one token count when its client library is instrumented too.

Whether a client's instrumentation covers a call shows only once the call is made. So where one is expected,
our span waits for the call's end, and is written only if no other came. Where one comes unexpected, ours
has started already: it leaves out the tokens, and waits from then on.
"""

from __future__ import annotations

import sys
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import StatusCode

from ..conventions import attributes as attr
from ..conventions.dialects import DIALECTS, role_of
from ..core.outcomes import Kind

_CLIENTS = (
    "anthropic",
    "bedrock",
    "cohere",
    "google_genai",
    "google_generativeai",
    "groq",
    "litellm",
    "mistralai",
    "ollama",
    "openai",
    "openai_v2",
    "together",
    "vertexai",
)
_CLIENT_PACKAGES = tuple(f"{each.package}.{name}." for each in DIALECTS if each.package for name in _CLIENTS)
_USAGE = tuple(each.usage for each in DIALECTS if each.usage)
_ROLE_KEYS = tuple(each.role_key for each in DIALECTS if each.role_key)
_MAX_SPANS = 64
_MAX_MODELS = 1000


class ModelCall:
    """The spans that start inside one of our model steps. `DelegationSpanProcessor` reports them."""

    # While our span waits: the context to start it in.
    context: Context | None = None
    _spans: tuple[Any, ...] = ()

    def saw(self, span: Any) -> None:
        if len(self._spans) < _MAX_SPANS:
            self._spans += (span,)

    def spans_of_others(self) -> list[Any]:
        """Read at the call's end, since a span may say what it is only then."""
        return [span for span in self._spans if _is_model_call(span)] if self._spans else []


class Clients:
    """Which models' calls get a span from another instrumentation."""

    def __init__(self) -> None:
        self._is_traced: dict[str, bool] = {}

    def may_trace(self, model: str) -> bool:
        known = self._is_traced.get(model)
        return _any_client_is_instrumented() if known is None else known

    def note(self, model: str, was_traced: bool) -> None:
        """A call that got no span proves little, as it may have come from a cache."""
        if was_traced or model not in self._is_traced:
            if len(self._is_traced) >= _MAX_MODELS:
                self._is_traced.clear()
            self._is_traced[model] = was_traced


def counts_tokens(span: Any) -> bool:
    return span.end_time is None or any(key.startswith(_USAGE) for key in span.attributes or ())


def can_show_failure(span: Any) -> bool:
    return span.end_time is None or span.status.status_code is StatusCode.ERROR


def _is_model_call(span: Any) -> bool:
    scope = (span.instrumentation_scope.name or "") if span.instrumentation_scope else ""
    attributes = span.attributes or {}
    if scope == attr.SCOPE:
        return False
    if span.end_time is None and f"{scope}.".startswith(_CLIENT_PACKAGES):
        return True
    # A semantic cache embeds the prompt, and that is a call of its own.
    embeds = any(str(attributes.get(key)).lower().startswith("embedding") for key in _ROLE_KEYS)
    return role_of(attributes, scope) is Kind.MODEL and not embeds


def _any_client_is_instrumented() -> bool:
    base = getattr(sys.modules.get("opentelemetry.instrumentation.instrumentor"), "BaseInstrumentor", None)
    return base is not None and any(
        f"{cls.__module__}.".startswith(_CLIENT_PACKAGES)
        and getattr(getattr(cls, "_instance", None), "is_instrumented_by_opentelemetry", False)
        for cls in base.__subclasses__()
    )
