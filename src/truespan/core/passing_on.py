"""Whether one failure only passes on another: by their exceptions if both have one, or else by reason."""

from __future__ import annotations

import traceback
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from .outcomes import Verdict
from .values import stored_fields

_MAX_CHAINED = 100
# A reason of so many words does not turn up inside another by chance.
_TELLING_WORDS = 3


class Origin(NamedTuple):
    """An error, in a form that keeps no exception or frame alive."""

    reason: str
    exception: Hashable


def origin_of(verdict: Verdict) -> Origin:
    return Origin(verdict.reason or "", None if verdict.exception is None else _identity(verdict.exception))


def passes_on(verdict: Verdict, beneath: Sequence[Origin]) -> bool:
    chain = set(map(_identity, _chain(verdict.exception))) if beneath else set()
    return any(
        each.exception in chain if each.exception and chain else quotes(verdict.reason or "", each.reason)
        for each in beneath
    )


def quotes(outer: str, inner: str) -> bool:
    """Whether one reason repeats another. A short one must stand apart, as in "search failed: timeout"."""
    inner = inner.rstrip("…")
    before, found, after = outer.rpartition(inner) if inner else ("", "", "")
    if not found or len(inner.split()) >= _TELLING_WORDS:
        return bool(found)
    return before.rstrip()[-1:] in "':\"([" and after[:1] in "'\")].,;\n…"


def _identity(exception: BaseException) -> Hashable:
    """A freed exception's `id` is soon used again, so the place where it was raised counts too."""
    places = [(id(frame.f_code), line) for frame, line in traceback.walk_tb(exception.__traceback__)]
    return id(exception), id(type(exception)), *places[-1:]


def _chain(exception: BaseException | None) -> Iterator[BaseException]:
    """An exception, with its causes and the members of its groups."""
    queue = [] if exception is None else [exception]
    for each in queue:
        yield each
        members = stored_fields(each)("exceptions")
        linked = (each.__cause__ or each.__context__, *(members if type(members) is tuple else ()))
        queue += [one for one in linked if isinstance(one, BaseException)][: _MAX_CHAINED - len(queue)]
