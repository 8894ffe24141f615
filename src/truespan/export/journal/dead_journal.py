"""Reads a dead process's journal file, and says which spans it leaves.

the file holds                                  the span comes back
an end                                          as it ended
a start, and no end                             as `error`, ended at the process's last sign of life
a start, and damage where its end might be      as `unknown`, ended likewise
a record that forgets it                        not at all
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Iterator

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link

from ...conventions import attributes as attr
from ...core.outcomes import ForcedEnd, Kind, Outcome, Verdict, lost
from ...core.version import __version__
from ...repair.amending import ended_copy
from ...spans.copies import copy_of
from . import records

DIED = ForcedEnd.PROCESS_DIED
NOTICE_NAME = f"{attr.SCOPE}.{DIED}"

_DEATH = Verdict(Outcome.ERROR, "the process died while this span was open", DIED.value, DIED)
_MAX_LINKS = 128
# Jaeger warns of a span that takes no time at all.
_INSTANT_NS = 1000
_SHORTEST_FORGET = len(records.forget_line(10**18, [1]))
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class NewerFormatError(Exception):
    pass


class Remains:
    """Ended spans stay as lines until they are asked for, since the file can be large."""

    def __init__(self, name: str, lines: Iterable[bytes]) -> None:
        self._name = name
        self._origins: dict[int, records.Origin] = {}
        self._started: dict[int, records.Record] = {}
        self._ended: dict[int, bytes] = {}
        self._doubtful: set[int] = set()
        self._known_to_have_ended: set[int] = set()
        self._recovered: set[int] = set()
        self._now = time.time_ns()
        self._last_seen = 0
        self.records = 0
        self.damaged_lines: list[int] = []
        self.is_torn = False
        for number, line in enumerate(lines, 1):
            self._read(number, line)

    def spans(self) -> Iterator[ReadableSpan]:
        """What no earlier recovery has exported. The death comes first."""
        cut_off = self._cut_off()
        notice = [self._notice(cut_off)] if cut_off else []
        yield from (span for span in notice + cut_off if span.context.span_id not in self._recovered)
        for key, line in self._ended.items():
            if key not in self._recovered and (span := self._span_of(records.record_in(line))) is not None:
                yield span

    def _read(self, number: int, line: bytes) -> None:
        if number == 1 and (version := records.version_of(line)) is not None:
            if version > records.VERSION:
                raise NewerFormatError(version)
        elif line.strip() and not self._apply(line.removesuffix(records.TORN)):
            pieces = records.pieces_of(line)
            is_cut_off = line.endswith(records.TORN) or not line.endswith(b"\n")
            if is_cut_off and len(pieces) == 1 and number > 1:
                self.is_torn = True
                self._note_damage(line, may_hide_ends=False)
                return
            self.damaged_lines.append(number)
            for piece in pieces:
                if not self._apply(piece):
                    self._note_damage(piece, may_hide_ends=len(piece) >= _SHORTEST_FORGET)

    def _apply(self, line: bytes) -> bool:
        """False if the line is no record."""
        if line.startswith(records.STRUCK) and (named := records.span_named_in(line)) is not None:
            self._forget([named[1]])
            return True
        record = records.record_in(line)
        if record is None:
            return False
        try:
            tag = record[0]
            if tag == records.START:
                self._saw(record[7])
                self._started[record[1]] = record
                self._doubtful.discard(record[1])
            elif tag == records.END:
                self._saw(record[8])
                self._started.pop(record[1], None)
                self._ended[record[1]] = line
            elif tag == records.FORGET:
                self._saw(record[1])
                self._forget(record[2])
            elif tag == records.RECOVERED:
                self._recovered.update(record[1])
            elif tag == records.ORIGIN:
                self._origins[record[1]] = records.origin_of(record)
        except _MALFORMED:
            return False
        self.records += 1
        return True

    def _saw(self, time_ns: object) -> None:
        # An application can give a span any time that it likes.
        if isinstance(time_ns, int) and self._last_seen < time_ns <= self._now:
            self._last_seen = time_ns

    def _forget(self, span_ids: list[int]) -> None:
        for key in span_ids:
            self._started.pop(key, None)
            self._ended.pop(key, None)

    def _note_damage(self, piece: bytes, *, may_hide_ends: bool) -> None:
        named = records.span_named_in(piece)
        if named is not None and named[0] == records.END:
            self._known_to_have_ended.add(named[1])
        if may_hide_ends:
            self._doubtful.update(self._started)

    def _span_of(self, record: records.Record | None) -> ReadableSpan | None:
        try:
            return None if record is None else records.span_of(record, self._origins)
        except _MALFORMED:
            return None

    def _cut_off(self) -> list[ReadableSpan]:
        """The spans that were open, children first."""
        found = (self._span_of(record) for record in self._started.values())
        spans = {span.context.span_id: span for span in found if span is not None}
        doubtful = self._doubtful | self._known_to_have_ended
        above_delegation: set[int] = set()
        ended = []
        for key, span in reversed(spans.items()):
            parent, attributes = span.parent.span_id if span.parent else 0, span.attributes or {}
            died = key not in doubtful
            # A span waits for its children, unless they are detached.
            if died and parent not in self._known_to_have_ended and not attributes.get(attr.DETACHED):
                doubtful.discard(parent)
            kind = attributes.get(attr.KIND)
            if key in above_delegation and kind in (Kind.RUN, Kind.DELEGATION):
                span = copy_of(span, attributes={**attributes, attr.HAS_FAILED_DELEGATION: True})
            if key in above_delegation or (died and kind == Kind.DELEGATION):
                above_delegation.add(parent)
            ended.append(ended_copy(span, _DEATH if died else lost(DIED), self._last_seen + _INSTANT_NS))
        return ended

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
