"""The one table of exceptions that are no errors, and the verdict for any exception."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..core.outcomes import FAILURES, INTERRUPTED, UNEXPLAINED, Outcome, Verdict, verdict_for
from ..core.reasons import shortened
from .dialects import DIALECTS

# By name, with or without the module, because spans and recorded streams have only names.
_NOT_ERRORS = {
    "CancelledError": Outcome.CANCELLED,
    "KeyboardInterrupt": Outcome.CANCELLED,
    "SystemExit": Outcome.CANCELLED,
    "trio.Cancelled": Outcome.CANCELLED,
    "GreenletExit": Outcome.CANCELLED,
    "gevent.timeout.Timeout": Outcome.CANCELLED,
    "GeneratorExit": Outcome.INTERRUPTED,
    "ParentCommand": Outcome.SUCCESS,  # a LangGraph hand-off
    "GraphBubbleUp": Outcome.INTERRUPTED,  # the base of LangGraph's control flow
    "GraphInterrupt": Outcome.INTERRUPTED,
    "NodeInterrupt": Outcome.INTERRUPTED,
    "GraphDrained": Outcome.INTERRUPTED,
    **{name: outcome for dialect in DIALECTS for name, outcome in dialect.control_flow.items()},
}
# What anyio, trio and LangGraph put in a cancellation: a scope's id, a task's repr, an opaque object.
_MECHANICAL = re.compile(r"cancel scope|<Task |<object object|\bTask-\d+|^cancelled due to ", re.IGNORECASE)


def outcome_of_exception_type(class_names: Iterable[str]) -> Outcome:
    """The outcome of raising a class, given its name and then those of its bases."""
    for name in class_names:
        if outcome := _NOT_ERRORS.get(name) or _NOT_ERRORS.get(name.rpartition(".")[2]):
            return outcome
    return Outcome.ERROR


def outcome_of_exception(exception: BaseException) -> Outcome:
    return outcome_of_exception_type(f"{cls.__module__}.{cls.__name__}" for cls in type(exception).__mro__)


def cancellation_reason(message: object) -> str | None:
    """A cancellation's message, if a person wrote it."""
    return message if isinstance(message, str) and message and not _MECHANICAL.search(message) else None


def verdict_of_exception(exception: BaseException) -> Verdict:
    classes = [cls.__name__ for cls in type(exception).__mro__]
    if "BaseExceptionGroup" in classes:
        # A group's own message says only how many failed, so its worst member speaks for it.
        members = [verdict_of_exception(member) for member in getattr(exception, "exceptions", ())]
        if members:
            return min(members, key=lambda member: (not member.is_error, not member.failed))
    outcome = outcome_of_exception(exception)
    if outcome not in FAILURES:
        return INTERRUPTED if outcome is Outcome.INTERRUPTED else Verdict(outcome)
    verdict = verdict_for(outcome, exception)
    if outcome is Outcome.ERROR or "KeyboardInterrupt" in classes:
        return verdict
    if "SystemExit" in classes:
        return verdict._replace(reason=shortened(f"the process is exiting ({verdict.reason})"))
    if "Timeout" in classes:
        return verdict._replace(reason=shortened(f"timed out ({verdict.reason})"))
    is_explained = cancellation_reason(exception.args[0] if exception.args else None)
    return verdict if is_explained else verdict._replace(reason=UNEXPLAINED)
