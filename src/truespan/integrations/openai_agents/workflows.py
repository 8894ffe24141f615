"""A `with trace(...)` block is one run, and the agents that it runs are its delegations."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ...kit import INTERRUPTED, SUCCESS, Kind, Verdict, context, pauses, run_attributes
from . import peers
from .calls import SDK, SdkCall

# While the SDK's tracing is off, a trace does not keep its name, group or metadata.
_arguments: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
_entered: weakref.WeakKeyDictionary[Any, Workflow] = weakref.WeakKeyDictionary()


class Workflow(SdkCall):
    span_types = ("trace",)
    # The key and the waiting tools of an agent's pause, if no agent has started since.
    pause: tuple[object, list[object]] | None = None

    def __init__(self, trace: object, arguments: dict[str, Any]) -> None:
        attributes = identity(arguments.get("group_id"), arguments.get("metadata") or {})
        super().__init__(
            SDK.start(Kind.RUN, arguments.get("name"), None, attributes, beside=peers.hear_of(trace))
        )

    def predicted_verdict(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        return super().predicted_verdict(span_data, error) or (INTERRUPTED if self.pause else None)

    def returned(self, _: object) -> None:
        if self.pause is not None:
            pauses.note(self.step, *self.pause)
        self.finish(INTERRUPTED if self.pause else SUCCESS)


def identity(conversation: object, metadata: dict[str, Any]) -> dict[str, Any]:
    tags = metadata.get("tags")
    tags = tags if isinstance(tags, (str, list, tuple)) else None
    return run_attributes(conversation, metadata.get("user_id"), tags, metadata)


def trace_created(trace: object, _: object, args: Any, kwargs: dict[str, Any]) -> None:
    _arguments[trace] = {**dict(zip(("name", "trace_id", "group_id"), args, strict=False)), **kwargs}


def entering(trace: object, *_: object) -> None:
    """A block inside another step adds none: its agents are already part of a run."""
    step = context.current_step()
    is_outermost = step is None or (step.kind is Kind.PLUMBING and step.owner() is None)
    if is_outermost and trace in _arguments and SDK.is_tracing():
        workflow = _entered[trace] = Workflow(trace, _arguments.pop(trace))
        workflow.resume()


def leaving(function: Callable[..., Any], trace: object, args: Any, kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    finally:
        with SDK.guard:
            if (workflow := _entered.pop(trace, None)) is not None:
                workflow.end_from_any_task(None, args[1])  # a generator can be closed in another task
                workflow.suspend()
