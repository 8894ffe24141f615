"""A `with trace(...)` block is one run, and the agents that it runs are its delegations."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ...core.guard import Guard
from ...core.outcomes import INTERRUPTED, SUCCESS, Kind, Verdict
from ...core.steps import Attributes
from ...runtime import ambient, pauses
from ...runtime.identity import run_attributes
from ...runtime.registry import INTEGRATIONS
from ...runtime.tracker import agent_kind, live
from . import peers
from .calls import SdkCall

# While the SDK's tracing is off, a trace does not keep its name, group or metadata.
_arguments: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
_entered: weakref.WeakKeyDictionary[Any, Workflow] = weakref.WeakKeyDictionary()


class Workflow(SdkCall):
    span_types = ("trace",)
    # The key and the waiting tools of an agent's pause, if no agent has started since.
    pause: tuple[object, list[object]] | None = None

    def __init__(self, trace: object, arguments: dict[str, Any]) -> None:
        attributes = identity(arguments.get("group_id"), arguments.get("metadata") or {})
        writes = peers.writes_in(trace)
        super().__init__(live.start(Kind.RUN, arguments.get("name"), None, attributes, writes=writes))

    def foreseen(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        return super().foreseen(span_data, error) or (INTERRUPTED if self.pause else None)

    def returned(self, _: object) -> None:
        if self.pause is not None:
            pauses.note(self.step, *self.pause)
        self.finish(INTERRUPTED if self.pause else SUCCESS)

    def leave(self, error: BaseException | None) -> None:
        self._task = ambient.task_id()  # a generator's block can be left in another task
        self.end(None, error)
        self.suspend()


def identity(conversation: object, metadata: dict[str, Any]) -> Attributes:
    tags = metadata.get("tags")
    tags = tags if isinstance(tags, (str, list, tuple)) else None
    return run_attributes(conversation, metadata.get("user_id"), tags, metadata)


def trace_created(trace: object, _: object, args: Any, kwargs: dict[str, Any]) -> None:
    _arguments[trace] = {**dict(zip(("name", "trace_id", "group_id"), args, strict=False)), **kwargs}


def entering(trace: object, *_: object) -> None:
    """A block inside another step adds none: its agents are already part of a run."""
    is_outermost = agent_kind(ambient.current_step()) is Kind.RUN
    if is_outermost and trace in _arguments and INTEGRATIONS["openai_agents"].is_tracing():
        workflow = _entered[trace] = Workflow(trace, _arguments.pop(trace))
        workflow.resume()


def leaving(function: Callable[..., Any], trace: object, args: Any, kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    finally:
        with Guard("ending a workflow"):
            if (workflow := _entered.pop(trace, None)) is not None:
                workflow.leave(args[1])
