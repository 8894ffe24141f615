"""Finds another instrumentation that already writes spans for a framework's run to our provider.

Theirs stays as it is and we write none, so nothing is doubled. The step itself goes on, for its watchers.
No hook tells a LangChain handler who its fellows are, so their manager is taken from the call stack.
That is done only in a process that has imported such an instrumentation.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from operator import attrgetter
from types import FrameType

from ..conventions.dialects import DIALECTS, Dialect
from ..core import guard
from ..core.steps import Step

_LANGCHAIN, _OPENAI_AGENTS = "truespan.integrations.langchain.", "truespan.integrations.openai_agents."
_CALLBACKS = "langchain_core.callbacks."
_PACKAGES = {
    f"{dialect.package}.{framework}": dialect
    for dialect in DIALECTS
    if dialect.package
    for framework in ("langchain", "openai_agents")
}
_NAMES = tuple(_PACKAGES)
_ATTACHING_LATE = tuple(f"{each.package}.langchain" for each in DIALECTS if each.attaches_late)


def is_traced_by_another(step: Step, tracer: object) -> bool:
    if sys.modules.keys().isdisjoint(_NAMES) or (ours := _destination(tracer)) is None:
        return False
    if step.facts.get("inferred") and step.parent is not None:
        return step.parent.span is None  # it may be found outside any callback
    for listener in _listeners_of_caller():
        dialect = _dialect_of(listener)
        if dialect is not None and _writes_to(listener, dialect, ours):
            guard.warn_once(
                "truespan: %s already traces these runs, so truespan adds no spans to them. Switch it off, "
                "or repair its spans: wrap your exporter in OutcomeSpanExporter, as configure() does",
                dialect.name,
            )
            return True
    return False


def would_leak_our_context() -> bool:
    """Whether a fellow handler's detach, which comes after ours, would bring back what we attach now.

    The step would then stay current in the application, and every later run would join its trace.
    """
    if sys.modules.keys().isdisjoint(_ATTACHING_LATE):
        return False
    return any(each is not None and each.attaches_late for each in map(_dialect_of, _listeners_of_caller()))


def _listeners_of_caller() -> Iterable[object]:
    """All who listen to the framework whose adapter is starting the step."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and (module := _module(frame)).startswith("truespan."):
        if module.startswith(_OPENAI_AGENTS):
            return _trace_processors()
        if module.startswith(_LANGCHAIN):
            return _callback_handlers(frame)
        frame = frame.f_back
    return ()


def _callback_handlers(frame: FrameType | None) -> Iterable[object]:
    while frame is not None and _module(frame).startswith(_LANGCHAIN):
        frame = frame.f_back
    while frame is not None and _module(frame).startswith(_CALLBACKS):
        handlers: Iterable[object] | None = getattr(frame.f_locals.get("self"), "handlers", None)
        if handlers is not None:
            return handlers
        frame = frame.f_back
    return ()


def _trace_processors() -> Iterable[object]:
    try:
        provider = sys.modules["agents.tracing"].get_trace_provider()
        return () if provider.is_disabled() else tuple(provider.get_processors())
    except (AttributeError, KeyError, NotImplementedError):  # a provider of the application's own
        return ()


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _dialect_of(listener: object) -> Dialect | None:
    for cls in type(listener).__mro__:
        for package, dialect in _PACKAGES.items():
            if f"{cls.__module__}.".startswith(f"{package}."):
                return dialect
    return None


def _writes_to(listener: object, dialect: Dialect, destination: object) -> bool:
    """Where its tracer has moved out of reach, it is taken to share our provider, as most do."""
    for path in dialect.tracers:
        try:
            return _destination(attrgetter(path)(listener)) is destination
        except AttributeError:
            pass
    return True


def _destination(tracer: object) -> object:
    """What all tracers of one SDK provider share. A tracer made before the provider was set is a proxy."""
    direct = getattr(tracer, "span_processor", None)
    return direct or getattr(getattr(tracer, "_tracer", None), "span_processor", None)
