"""A span of the dispatcher's that we follow."""

from __future__ import annotations

from typing import Any

from opentelemetry import context as otel_context

from ...runtime import ambient
from ...runtime.scopes import StepScope
from ...runtime.step import TrackedStep


class Call(StepScope):
    span_id: object = None
    _attached: object = None

    def inside(self) -> TrackedStep | None:
        """The step that is current while the call runs."""
        return self.step

    def enter(self, span_id: object) -> None:
        self.span_id = span_id
        open_calls[span_id] = self
        if (step := self.inside()) is not None:
            self._attached = otel_context.attach(ambient.context_inside(step))

    def hear(self, name: str, event: Any) -> None:
        """The dispatcher has an event for this span. `name` is its class's."""

    def leave(self) -> None:
        open_calls.pop(self.span_id, None)
        self.detach()

    def detach(self) -> None:
        attached, self._attached = self._attached, None
        if attached is not None:
            ambient.restore(attached)


def classes_of(value: object) -> set[str]:
    """The names of LlamaIndex's own classes that a value is of. Many are slow to import."""
    return {cls.__name__ for cls in type(value).__mro__ if cls.__module__.startswith(_PACKAGES)}


_PACKAGES = ("llama_index.", "workflows.")
# By the dispatcher's span id.
open_calls: dict[object, Call] = {}
