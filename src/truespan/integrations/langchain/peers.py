"""Beside another LangChain instrumentation, its spans stay and take our steps' outcomes.

A callback handler cannot see the other handlers, nor which span each makes for a run. So once such an
instrumentation is imported, we wrap the dispatch of callbacks. Our handler gets each event first, and the
span that the other handler then starts stands for that run's step.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ...kit import (
    Kind,
    Patch,
    Step,
    around,
    context,
)
from .call_scopes import LANGCHAIN, current_scope, peer_attaches_late, tree, verdict_of
from .handler import Callbacks
from .runs import RunRecord
from .starts import beside_peer

_guard = LANGCHAIN.guard
# Its handler makes a span current after LangChain's start callbacks, and undoes that after the call.
_ATTACHES_LATE = "opentelemetry.instrumentation.genai.langchain."
# For a run that has no step yet: the plumbing that the other handler's span is meanwhile.
_unpaired: weakref.WeakKeyDictionary[RunRecord, Step] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def _beside(handlers: list[Any]) -> Iterator[bool]:
    """Whether another handler writes to our provider. One that attaches late matters wherever it writes."""
    has_peer = bool(_guard.call(LANGCHAIN.has_peer, handlers))
    attaches_late = any(type(each).__module__.startswith(_ATTACHES_LATE) for each in handlers)
    if not (has_peer or attaches_late):
        yield False
        return
    tokens = beside_peer.set(has_peer), peer_attaches_late.set(attaches_late)
    try:
        yield has_peer
    finally:
        for token in tokens:
            context.restore(token)


@contextlib.contextmanager
def _pairing(event: str, run_id: Any) -> Iterator[None]:
    run = tree.get(getattr(run_id, "int", run_id)) if event.endswith("_start") else None
    if run is None:
        yield
        return
    _adopt_earlier_spans(run)
    with context.standing_for(run.step) as claim:
        yield
    if claim.plumbing is not None and run.step is None:
        _unpaired[run] = claim.plumbing
    elif claim.span is not None:
        _make_current(run, claim.span)


@_guard
def _make_current(run: RunRecord, span: Any) -> None:
    """OpenInference leaves a tool's span out of the context, which would split the application's trace."""
    scope = current_scope.get()
    if scope is None or scope.kind is not Kind.TOOL or scope.runs != (run,) or not scope.attaches:
        return
    is_openinference = span.instrumentation_scope.name == "openinference.instrumentation.langchain"
    if is_openinference and run.step is not None and context.step_of() is not run.step:
        context.enter(run.step, span)  # the call's scope undoes this


@_guard
def _explain_plumbing(event: str, args: Any, run_id: Any) -> None:
    """Langfuse shows a cancelled chain as it does a failed one, and we have the exception."""
    run = tree.get(getattr(run_id, "int", run_id)) if event == "on_chain_error" else None
    if run is not None and (plumbing := _unpaired.get(run)) is not None:
        plumbing.report(verdict_of(run.id, args[0]))


@_guard
def _adopt_earlier_spans(run: RunRecord) -> None:
    """An outermost chain gets its step late. Traceloop starts a graph's span before any callback."""
    if run.is_graph and run.step is not None and (outer := context.step_of()) and outer.borrowed.wraps_graph:
        # Only at the top is that span the parent of the others.
        (run.step.adopt if run.parent is None else run.step.share_status_with)(outer)
    above = run.parent
    while above is not None:
        if above.step is not None and (plumbing := _unpaired.pop(above, None)) is not None:
            above.step.adopt(plumbing)
        above = above.parent


def _split(handlers: list[Any]) -> tuple[list[Any], list[Any]]:
    ours = [each for each in handlers if isinstance(each, Callbacks)]
    return ours, [each for each in handlers if each not in ours]


def _dispatch(call: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    if len(args) < 2 or args[1] == "on_llm_new_token":
        return call(*args, **kwargs)
    with _beside(args[0]) as has_peer:
        if not has_peer:
            return call(*args, **kwargs)
        ours, others = _split(args[0])
        _explain_plumbing(args[1], args[3:], kwargs.get("run_id"))
        call(ours, *args[1:], **kwargs)
    with _pairing(args[1], kwargs.get("run_id")):
        return call(others, *args[1:], **kwargs)


async def _dispatch_async(call: Callable[..., Any], _: Any, args: Any, kwargs: Any) -> Any:
    if len(args) < 2 or args[1] == "on_llm_new_token":
        return await call(*args, **kwargs)
    with _beside(args[0]) as has_peer:
        if not has_peer:
            return await call(*args, **kwargs)
        ours, others = _split(args[0])
        _explain_plumbing(args[1], args[3:], kwargs.get("run_id"))
        await call(ours, *args[1:], **kwargs)
    with _pairing(args[1], kwargs.get("run_id")):
        return await call(others, *args[1:], **kwargs)


async def _model_starts(call: Callable[..., Any], manager: Any, args: Any, kwargs: Any) -> Any:
    """These two dispatch to each inline handler separately, so `_dispatch_async` never sees all handlers."""
    with _beside(manager.handlers) as has_peer:
        if has_peer:
            ours, others = _split(manager.handlers)
            manager.handlers = ours + others
        return await call(*args, **kwargs)


_MANAGER = "langchain_core.callbacks.manager"
PATCHES = LANGCHAIN.patches(
    [
        Patch(_MANAGER, "handle_event", around(_dispatch), hides=()),
        Patch(_MANAGER, "ahandle_event", around(_dispatch_async), hides=()),
        Patch(_MANAGER, "AsyncCallbackManager.on_chat_model_start", around(_model_starts), hides=()),
        Patch(_MANAGER, "AsyncCallbackManager.on_llm_start", around(_model_starts), hides=()),
    ],
    only_with_peers=True,
)
