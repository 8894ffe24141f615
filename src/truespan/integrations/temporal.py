"""Temporal runs a workflow's code in a sandbox, and runs it again from its start after each eviction.

A step is exported by the one execution in which it ends for the first time. Each execution gives its spans
the same ids, so those from several executions form one trace.
"""

from __future__ import annotations

import asyncio
import builtins
import random
import weakref
from typing import Any

from temporalio import workflow  # type: ignore[import-not-found]

from ..kit import INTEGRATIONS, Patch, around, attr

TEMPORAL = INTEGRATIONS["temporal"]
# The scopes of the spans that are steps in a workflow.
_SCOPES = (attr.SCOPE, "pydantic-ai")

# By execution, which is its own event loop.
_ids: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, random.Random] = weakref.WeakKeyDictionary()


def _is_replaying() -> bool:
    """Temporal counts an eviction as a replay too."""
    return bool(workflow.in_workflow() and workflow.unsafe.is_replaying_history_events())


class _WorkflowIds:
    """In a workflow, its ids follow from the run id. It leaves the workflow's own random numbers alone."""

    def __init__(self, usual: Any) -> None:
        self._usual = usual

    def __getattr__(self, name: str) -> Any:
        return getattr(self._usual, name)

    def generate_span_id(self) -> Any:
        return _next_id(64) or self._usual.generate_span_id()

    def generate_trace_id(self) -> Any:
        return _next_id(128) or self._usual.generate_trace_id()


def _next_id(bits: int) -> int | None:
    if not workflow.in_workflow() or workflow.unsafe.is_read_only():  # a query is never replayed
        return None
    if (loop := asyncio.get_running_loop()) not in _ids:
        _ids[loop] = random.Random(workflow.info().run_id)
    return _ids[loop].getrandbits(bits)


def _start_span(function: Any, tracer: Any, args: Any, kwargs: Any) -> Any:
    """A span that starts in a replay gets the id and, from the history, the time that it first had."""
    with TEMPORAL.guard:
        # Without `instrument()` nothing drops a framework's replayed spans, so they must not share an id.
        if TEMPORAL.traces_all and workflow.in_workflow() and tracer._instrumentation_scope.name in _SCOPES:
            # Temporal's own tracer provider has such a generator.
            if type(tracer.id_generator).__name__ not in ("_WorkflowIds", "TemporalIdGenerator"):
                tracer.id_generator = _WorkflowIds(tracer.id_generator)
            if _is_replaying():
                names = ("name", "context", "kind", "attributes", "links", "start_time")
                named = {**dict(zip(names, args, strict=False)), **kwargs, "start_time": workflow.time_ns()}
                args, kwargs = (), named
    return function(*args, **kwargs)


def _import(function: Any, importer: Any, args: Any, kwargs: Any) -> Any:
    """The sandbox would make a second copy of truespan, and of whatever one of our functions imports."""
    name, caller = args[0], args[1] if len(args) > 1 else kwargs.get("globals")
    if "truespan" not in (name.partition(".")[0], str((caller or {}).get("__name__")).partition(".")[0]):
        return function(*args, **kwargs)
    with importer._unapplied():
        return builtins.__import__(*args, **kwargs)


PATCHES = TEMPORAL.patches(
    [
        # An id generator can only be given to a provider as it is made, and then serves every span.
        Patch("opentelemetry.sdk.trace", "Tracer.start_span", around(_start_span), ()),
        # The list of modules that pass through belongs to each worker, and does not say who imports.
        Patch("temporalio.worker.workflow_sandbox._importer", "Importer._import", around(_import)),
    ]
)


def install() -> None:
    TEMPORAL.replays_when(_is_replaying)
    PATCHES.apply()


def uninstall() -> None:
    TEMPORAL.replays_when(None)
    PATCHES.undo()
