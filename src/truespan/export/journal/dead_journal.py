"""Reads a dead process's journal file, and says which spans it leaves.

the file holds                                  the span comes back
an end                                          as it ended
a start, and no end                             as `error`, ended at the process's last sign of life
a start, and damage where its end might be      as `unknown`, ended likewise
a record that forgets it                        not at all
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link

from ...conventions import attributes as attr
from ...core.outcomes import AGENTS, ForcedEnd, Kind, Outcome, Verdict, lost
from ...core.version import __version__
from ...repair.amending import ended_copy
from ...repair.exporter import repaired
from ...spans.copies import copy_of
from ...spans.step_attributes import count_attributes
from . import records
from .reading import JournalFile, above

DIED = ForcedEnd.PROCESS_DIED
NOTICE_NAME = f"{attr.SCOPE}.{DIED}"

_DEATH = Verdict(Outcome.ERROR, "the process died while this span was open", DIED.value, DIED)
_MAX_LINKS = 128
# Jaeger warns of a span that takes no time at all.
_INSTANT_NS = 1000
# The steps that count as failed when they die. A node is only stopped, as in the ledger.
_COUNTED = (Kind.RUN, Kind.DELEGATION, Kind.TOOL, Kind.MODEL, Kind.RETRIEVAL)


class DeadJournal(JournalFile):
    def __init__(self, name: str, file: BinaryIO) -> None:
        super().__init__(file)
        self._name = name

    def spans(self) -> Iterator[ReadableSpan]:
        """What no earlier recovery has exported. The record of the death comes first."""
        cut_off = self._cut_off()
        notice = [self._notice(cut_off)] if cut_off else []
        yield from (span for span in notice + cut_off if span.context.span_id not in self._recovered)
        for key in self._ended:
            if key not in self._recovered and (span := self._ended_span(key)) is not None:
                yield repaired(span)  # it may have been stored before its repair

    def _cut_off(self) -> list[ReadableSpan]:
        """The spans that were open, children first."""
        spans = {span.context.span_id: span for span in reversed(self.open_spans())}
        doubtful = (spans.keys() - self._surely_open) | self._known_to_have_ended
        steps: Counter[int] = Counter()
        delegations: Counter[int] = Counter()
        for key, span in spans.items():
            if key in doubtful:
                continue
            parent, attributes = span.parent.span_id if span.parent else 0, span.attributes or {}
            # A span waits for its children, unless they are detached.
            if parent not in self._known_to_have_ended and not attributes.get(attr.DETACHED):
                doubtful.discard(parent)
            kind, ancestors = attributes.get(attr.KIND), set()
            while kind in _COUNTED and (up := above(span)) in spans and up not in ancestors:
                ancestors.add(up)
                span = spans[up]
            steps.update(ancestors)
            delegations.update(ancestors if kind == Kind.DELEGATION else ())
        end_ns = self._last_seen + _INSTANT_NS
        return [
            ended_copy(
                _counted(span, steps[key], delegations[key]),
                lost(DIED) if key in doubtful else _DEATH,
                end_ns,
            )
            for key, span in spans.items()
        ]

    def _notice(self, cut_off: list[ReadableSpan]) -> ReadableSpan:
        """A span of the present, in a trace of its own, since backends hide or refuse old ones."""
        # From the file's name, so that a notice that is sent twice is the same span.
        digest = hashlib.sha256(self._name.encode(errors="replace")).digest()
        outermost = {span.context.trace_id: span.context for span in cut_off}
        notice = ReadableSpan(
            NOTICE_NAME,
            records.context_of(int.from_bytes(digest[:16], "big"), int.from_bytes(digest[16:24], "big")),
            resource=cut_off[-1].resource,
            links=[Link(context) for context in list(outermost.values())[:_MAX_LINKS]],
            start_time=self._now - _INSTANT_NS,
            instrumentation_scope=InstrumentationScope(attr.SCOPE, __version__),
        )
        reason = f"a process died with spans open: {len(cut_off)}, in traces: {len(outermost)}"
        # It is no step, so it has none of a step's attributes.
        attributes = {
            attr.RECORD: DIED.value,
            attr.ERROR_TYPE: DIED.value,
            attr.DIED_LAST_SEEN: self._last_seen,
            attr.DIED_OPEN_SPANS: len(cut_off),
        }
        return copy_of(ended_copy(notice, _DEATH._replace(reason=reason), self._now), attributes=attributes)


def _counted(span: ReadableSpan, steps: int, delegations: int) -> ReadableSpan:
    """The span with its failures from before the death, and with these that died beneath it."""
    attributes = {key: value for key, value in (span.attributes or {}).items() if key != records.ABOVE}
    before = attributes.get(attr.FAILED_STEPS), attributes.get(attr.FAILED_DELEGATIONS)
    if isinstance(before[0], int) and isinstance(before[1], int):
        attributes |= count_attributes(before[0] + steps, before[1] + delegations)
    elif delegations and attributes.get(attr.KIND) in tuple(AGENTS):
        # An older journal has no counts, and one that left out the earlier failures would be wrong.
        attributes[attr.HAS_FAILED_DELEGATION] = True
    return copy_of(span, attributes=attributes)
