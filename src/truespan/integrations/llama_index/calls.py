"""A span of the dispatcher's that we follow."""

from __future__ import annotations

from typing import Any

from ...kit import INTEGRATIONS, Kind, Step, StepScope, context, values

LLAMA = INTEGRATIONS["llama_index"]


class Call(StepScope):
    span_id: object = None
    _attached: object = None

    def inside(self) -> Step | None:
        """The step that is current while the call runs."""
        return self.step

    def enter(self, span_id: object) -> None:
        self.span_id = span_id
        open_calls[span_id] = self
        if (step := self.inside()) is not None:
            self._attached = context.enter(step)

    def hear(self, name: str, event: Any) -> None:
        """Read an event of this span. `name` is its class's."""

    def leave(self) -> None:
        open_calls.pop(self.span_id, None)
        self.detach()

    def detach(self) -> None:
        attached, self._attached = self._attached, None
        if attached is not None:
            context.restore(attached)


def current_tool() -> Step | None:
    """The tool call that the running code is directly inside of."""
    step = context.current_step()
    if step is not None and step.kind is Kind.PLUMBING:
        step = step.owner()
    return step if step is not None and step.kind is Kind.TOOL else None


def is_of(value: object, name: str) -> bool:
    """Whether a value is of this class of LlamaIndex's. Many are slow to import."""
    return values.is_class(value, "llama_index", name) or values.is_class(value, "workflows", name)


# By the dispatcher's span id.
open_calls: dict[object, Call] = {}
