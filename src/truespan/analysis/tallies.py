"""The counts that a report keeps for each step, and for each of its causes."""

from __future__ import annotations

import hashlib
import json
from array import array
from collections import Counter
from typing import NamedTuple

from ..core.outcomes import Kind

_EXAMPLES = 3
# A group counts this many different reasons, and then forgets the rarer half.
_REASONS = 64


class RunId(NamedTuple):
    trace_id: str
    # Its place among the runs of that trace.
    place: int

    def __str__(self) -> str:
        return f"{self.trace_id}.{self.place}"


class Call(NamedTuple):
    """A call that failed, or whose outcome is unknown."""

    run: RunId
    # Zero when not known.
    time_ns: int
    user: str | None
    made_good: bool = False
    hidden: bool = False


class Tally:
    """Some calls of one step: how many there were, when, whose, and the best examples."""

    def __init__(self, kind: Kind, name: str, *identity: str) -> None:
        self.kind, self.name = kind, name
        # The same in every report, so that a link to a cause outlives the page.
        self.key = hashlib.sha256(json.dumps([kind, name, *identity]).encode()).hexdigest()[:12]
        self.count = self.hidden = self.made_good = 0
        self.times_ns = array("q")
        self.users: set[str] = set()
        self._examples: dict[str, Call] = {}

    def add(self, call: Call) -> None:
        self.count += 1
        self.hidden += call.hidden
        self.made_good += call.made_good
        if call.time_ns:
            self.times_ns.append(call.time_ns)
        if call.user is not None:
            self.users.add(call.user)
        if _rank(call) > _rank(self._examples.setdefault(call.run.trace_id, call)):
            self._examples[call.run.trace_id] = call
        if len(self._examples) > _EXAMPLES:
            del self._examples[min(reversed(self._examples.values()), key=_rank).run.trace_id]

    def examples(self) -> list[RunId]:
        """One run from each of a few traces."""
        return [call.run for call in sorted(self._examples.values(), key=_rank, reverse=True)]


class Group(Tally):
    """The failures that began in one step, with one error type and one pattern of reason."""

    def __init__(self, kind: Kind, name: str, error_type: str, pattern: str) -> None:
        super().__init__(kind, name, error_type, pattern)
        self.error_type, self.pattern = error_type, pattern
        self.reasons: dict[str, int] = {}

    def add_reason(self, reason: str) -> None:
        self.reasons[reason] = self.reasons.get(reason, 0) + 1
        if len(self.reasons) > _REASONS:
            self.reasons = dict(Counter(self.reasons).most_common(_REASONS // 2))

    @property
    def reason(self) -> str:
        """The commonest."""
        return max(self.reasons, key=self.reasons.__getitem__)


class Total(Tally):
    """Every failed call of one step, wherever its failure began."""

    def __init__(self, kind: Kind, name: str) -> None:
        super().__init__(kind, name)
        # Its own causes, by error type and pattern.
        self.groups: dict[tuple[str, str], Group] = {}
        # How many of its failures each cause explains, whether its own or one beneath it.
        self.causes: Counter[Group] = Counter()
        # The calls whose outcome is unknown, which are no failures.
        self.unknown: Group | None = None

    @property
    def unknown_count(self) -> int:
        return self.unknown.count if self.unknown else 0

    @property
    def stopped(self) -> int:
        """The calls that only ended because another step failed."""
        return self.count - self.causes.total()


def _rank(call: Call) -> tuple[bool, bool, int]:
    """The best example is a hidden failure, then any other that was not made good, then the latest."""
    return call.hidden, not call.made_good, call.time_ns
