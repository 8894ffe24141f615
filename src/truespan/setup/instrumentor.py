"""The `opentelemetry_instrumentor` entry point. Shaped like `BaseInstrumentor`, without its package."""

from __future__ import annotations

from typing import Any

from .instrumentation import instrument, uninstrument


class Instrumentor:
    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, **kwargs: Any) -> None:
        instrument(kwargs.get("tracer_provider"))

    def uninstrument(self, **kwargs: Any) -> None:
        uninstrument()
