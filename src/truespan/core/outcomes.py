"""What can become of a step, and the rules for its children when it ends."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from . import settings
from .reasons import reason_from, shortened
from .text import name_of


class _Word(str, Enum):
    """Compares, hashes, prints and serialises as its value."""

    __str__ = str.__str__
    __hash__ = str.__hash__
    __format__ = str.__format__  # type: ignore[assignment]


class Kind(_Word):
    RUN = "run"
    DELEGATION = "delegation"
    TOOL = "tool"
    MODEL = "model"
    RETRIEVAL = "retrieval"
    NODE = "node"
    # Another library's span of a chain, a router or a turn of a loop. No row or attribute has this kind.
    PLUMBING = "plumbing"


class Outcome(_Word):
    SUCCESS = "success"
    ERROR = "error"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    UNKNOWN = "unknown"


class ForcedEnd(_Word):
    PARENT_FAILED = "parent_failed"
    PARENT_ENDED = "parent_ended"
    MAX_AGE = "max_age"
    SHUTDOWN = "shutdown"
    PROCESS_DIED = "process_died"
    STREAM_ENDED = "stream_ended"


AGENTS = frozenset({Kind.RUN, Kind.DELEGATION})
# These only hold other steps: an agent's calls are its own, whichever of these lie between.
CONTAINERS = frozenset({Kind.NODE, Kind.PLUMBING})
FAILURES = frozenset({Outcome.ERROR, Outcome.CANCELLED})
_OUTCOMES = {outcome.value: outcome for outcome in Outcome}

# The conventions' `error.type` for a failure of no known class.
OTHER_ERROR = "_OTHER"
# The reason of a cancellation whose cause is not known.
UNEXPLAINED = "cancelled"


class Verdict(NamedTuple):
    """How a step ended. A failure always has a reason, already redacted, and an error type."""

    outcome: Outcome
    reason: str | None = None
    error_type: str | None = None
    forced: ForcedEnd | None = None
    exception: BaseException | None = None

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES

    @property
    def is_error(self) -> bool:
        return self.outcome is Outcome.ERROR


SUCCESS = Verdict(Outcome.SUCCESS)
INTERRUPTED = Verdict(Outcome.INTERRUPTED)
UNKNOWN = Verdict(Outcome.UNKNOWN)


def shows_as_error(verdict: Verdict) -> bool:
    if verdict.outcome is Outcome.CANCELLED:
        return settings.current.cancelled_is_error
    return verdict.outcome is Outcome.ERROR


def read_outcome(value: object) -> Outcome:
    """Total and narrow: anything but one of the five words is `unknown`."""
    return _OUTCOMES.get(value, Outcome.UNKNOWN) if isinstance(value, str) else Outcome.UNKNOWN


def verdict_for(outcome: Outcome, reason: object = None, error_type: str | None = None) -> Verdict:
    """The verdict for an outcome that someone reported, with a reason of any shape."""
    if outcome not in FAILURES:
        return Verdict(outcome, None if reason is None or outcome is Outcome.SUCCESS else reason_from(reason))
    exception = reason if isinstance(reason, BaseException) else None
    if not error_type:
        error_type = OTHER_ERROR if exception is None else type_name(exception)
    text = reason_from(reason, UNEXPLAINED) if outcome is Outcome.CANCELLED else reason_from(reason)
    return Verdict(outcome, text, name_of(error_type), None, exception)


def failure(reason: object, error_type: str | None = None) -> Verdict:
    return verdict_for(Outcome.ERROR, reason, error_type)


def cancelled(reason: object = None, error_type: str = "CancelledError") -> Verdict:
    return verdict_for(Outcome.CANCELLED, reason, None if isinstance(reason, BaseException) else error_type)


def lost(why: ForcedEnd) -> Verdict:
    """The verdict for a step that we stop waiting for."""
    return Verdict(Outcome.UNKNOWN, forced=why)


def type_name(exception: BaseException) -> str:
    cls = type(exception)
    return cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"


# What an open child gets when its parent ends. With no row it keeps running: background work is legal.
_CHILD_IS_FORCED = {
    Outcome.ERROR: ForcedEnd.PARENT_FAILED,
    Outcome.CANCELLED: ForcedEnd.PARENT_FAILED,
    Outcome.INTERRUPTED: ForcedEnd.PARENT_ENDED,
}


def inherited(parent: Verdict) -> Verdict | None:
    """The verdict for the open descendants of a step that ended so, or None if they run on."""
    forced = _CHILD_IS_FORCED.get(parent.outcome)
    if forced is None:
        return None
    return Verdict(parent.outcome, parent.reason, parent.error_type, parent.forced or forced)


def explained(cancelled: Verdict, parent: Verdict) -> Verdict:
    """A cancelled step's verdict, once its parent's end has shown the cause."""
    if parent.outcome is Outcome.INTERRUPTED:
        return INTERRUPTED
    if parent.outcome is Outcome.ERROR:
        return cancelled._replace(reason=shortened(f"cancelled: {parent.reason}"))
    if parent.outcome is Outcome.CANCELLED and parent.reason != UNEXPLAINED:
        return cancelled._replace(reason=parent.reason)
    return cancelled
