"""The one table of exceptions that are no errors, and the verdict for any exception."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..core.outcomes import FAILURES, INTERRUPTED, UNEXPLAINED, Outcome, Verdict, verdict_for
from ..core.reasons import shortened
from .dialects import DIALECTS

# By top-level package and class, since libraries move classes between their modules.
# Streams and some spans record only a bare name, which is enough for these alone.
_SHARED = {
    "builtins.KeyboardInterrupt": Outcome.CANCELLED,
    "builtins.SystemExit": Outcome.CANCELLED,
    "builtins.GeneratorExit": Outcome.INTERRUPTED,
    "asyncio.CancelledError": Outcome.CANCELLED,
    "concurrent.CancelledError": Outcome.CANCELLED,
    "greenlet.GreenletExit": Outcome.CANCELLED,
    "langgraph.ParentCommand": Outcome.SUCCESS,  # a hand-off
    "langgraph.GraphBubbleUp": Outcome.INTERRUPTED,  # the base of LangGraph's control flow
    "langgraph.GraphInterrupt": Outcome.INTERRUPTED,
    "langgraph.NodeInterrupt": Outcome.INTERRUPTED,
    "langgraph.GraphDrained": Outcome.INTERRUPTED,
}
_QUALIFIED_ONLY = {
    "trio.Cancelled": Outcome.CANCELLED,
    "gevent.Timeout": Outcome.CANCELLED,
    "temporalio.CancelledError": Outcome.CANCELLED,
    "temporalio.ContinueAsNewError": Outcome.INTERRUPTED,
    "twisted.CancelledError": Outcome.CANCELLED,
    **{name: outcome for dialect in DIALECTS for name, outcome in dialect.control_flow.items()},
}


def _split(class_name: str) -> tuple[str, str]:
    """The top-level package, which is empty for a bare name, and the class."""
    module, _, name = class_name.rpartition(".")
    return module.partition(".")[0], name


_NOT_ERRORS = {
    **{_split(name): outcome for name, outcome in (_SHARED | _QUALIFIED_ONLY).items()},
    **{("", _split(name)[1]): outcome for name, outcome in _SHARED.items()},
}
_GROUPS = (("builtins", "BaseExceptionGroup"), ("exceptiongroup", "BaseExceptionGroup"))
# These say only that something failed elsewhere. Their cause says what.
_CARRIERS = (("temporalio", "ActivityError"), ("temporalio", "ChildWorkflowError"))
_WORST_FIRST = (Outcome.ERROR, Outcome.CANCELLED, Outcome.INTERRUPTED, Outcome.SUCCESS)
# What anyio, trio and LangGraph put in a cancellation: a scope's id, a task's repr, an opaque object.
_MECHANICAL = re.compile(r"cancel scope|<Task |<object object|\bTask-\d+|^cancelled due to ", re.IGNORECASE)


def outcome_of_exception_type(class_names: Iterable[str]) -> Outcome:
    """The outcome of raising a class, given its name and then those of its bases."""
    for name in class_names:
        if outcome := _NOT_ERRORS.get(_split(name)):
            return outcome
    return Outcome.ERROR


def outcome_of_recorded(class_names: Iterable[str]) -> Outcome:
    """The worst outcome of the exceptions that a span names. A qualified name overrules its bare form."""
    names = set(class_names)
    names -= {name.rpartition(".")[2] for name in names if "." in name}
    outcomes = (outcome_of_exception_type([name]) for name in names)
    return min(outcomes, key=_WORST_FIRST.index, default=Outcome.ERROR)


def outcome_of_exception(exception: BaseException) -> Outcome:
    return outcome_of_exception_type(f"{cls.__module__}.{cls.__name__}" for cls in type(exception).__mro__)


def cancellation_reason(message: object) -> str | None:
    """A cancellation's message, if a person wrote it."""
    return message if isinstance(message, str) and message and not _MECHANICAL.search(message) else None


def verdict_of_exception(exception: BaseException) -> Verdict:
    classes = {_split(f"{cls.__module__}.{cls.__name__}") for cls in type(exception).__mro__}
    if not classes.isdisjoint(_GROUPS):
        # A group's own message says only how many failed, so its worst member speaks for it.
        members = [verdict_of_exception(member) for member in getattr(exception, "exceptions", ())]
        if members:
            return min(members, key=lambda member: (not member.is_error, not member.failed))
    if exception.__cause__ is not None and not classes.isdisjoint(_CARRIERS):
        return verdict_of_exception(exception.__cause__)
    outcome = outcome_of_exception(exception)
    if outcome not in FAILURES:
        return INTERRUPTED if outcome is Outcome.INTERRUPTED else Verdict(outcome)
    verdict = verdict_for(outcome, exception)
    if outcome is Outcome.ERROR or isinstance(exception, KeyboardInterrupt):
        return verdict
    if isinstance(exception, SystemExit):
        return verdict._replace(reason=shortened(f"the process is exiting ({verdict.reason})"))
    if ("gevent", "Timeout") in classes:
        return verdict._replace(reason=shortened(f"timed out ({verdict.reason})"))
    is_explained = cancellation_reason(exception.args[0] if exception.args else None)
    return verdict if is_explained else verdict._replace(reason=UNEXPLAINED)
