"""Reads a journal file, whatever state it is in."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator
from typing import BinaryIO

from opentelemetry.sdk.trace import ReadableSpan

from . import locks, records

# No record is longer than this.
_MAX_LINE_BYTES = 2 * 2**20
_SHORTEST_FORGET = len(records.forget_line(10**18, [1]))
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class NewerFormatError(Exception):
    def about(self, path: str) -> str:
        return f"{path} has journal format version {self}, and this truespan reads {records.VERSION}"


class JournalFile:
    """Ended spans stay in the file until they are asked for, since it can be large."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._origins: dict[int, records.Origin] = {}
        self._started: dict[int, records.Record] = {}
        # The offset and length of each end record.
        self._ended: dict[int, tuple[int, int]] = {}
        # The open spans with no damage after their latest start, so that their end cannot be hidden.
        self._surely_open: set[int] = set()
        self._known_to_have_ended: set[int] = set()
        self._recovered: set[int] = set()
        self._now = time.time_ns()
        self._last_seen = 0
        # For each destination, the spans that it has while another lacks them.
        self.accepted: dict[str, set[int]] = {}
        self.records = self.damaged_lines = self.first_damaged_line = 0
        self.is_torn = False
        for number, (line, offset) in enumerate(_lines_of(file), 1):
            self._read(number, line, offset)

    def open_spans(self) -> list[ReadableSpan]:
        """The spans with a start and no end, oldest first."""
        found = (self._span_of(record) for record in self._started.values())
        return sorted(filter(None, found), key=lambda span: _time(span.start_time))

    def _ended_span(self, key: int) -> ReadableSpan | None:
        offset, length = self._ended[key]
        self._file.seek(offset)
        return self._span_of(records.record_in(self._file.read(length)))

    def _read(self, number: int, line: bytes, offset: int) -> None:
        if number == 1 and (version := records.version_of(line)) is not None:
            if version > records.VERSION:
                raise NewerFormatError(version)
        elif line.strip() and not self._apply(line.removesuffix(records.TORN), offset):
            pieces = records.pieces_of(line)
            is_cut_off = line.endswith(records.TORN) or not line.endswith(b"\n")
            if is_cut_off and len(pieces) == 1 and number > 1:
                self.is_torn = True
                self._note_damage(line, may_hide_ends=False)
                return
            self.damaged_lines += 1
            self.first_damaged_line = self.first_damaged_line or number
            for piece in pieces:
                if not self._apply(piece, offset):
                    self._note_damage(piece, may_hide_ends=len(piece) >= _SHORTEST_FORGET)
                offset += len(piece)

    def _apply(self, line: bytes, offset: int) -> bool:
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
                self._surely_open.add(record[1])
            elif tag == records.END:
                self._saw(record[8])
                self._forget([record[1]])
                self._ended[record[1]] = offset, len(line)
            elif tag == records.FORGET:
                self._saw(record[1])
                self._forget(record[2])
            elif tag == records.RECOVERED:
                self._recovered.update(record[1])
            elif tag == records.ACCEPTED:
                self.accepted.setdefault(record[1], set()).update(record[2])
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
            self._surely_open.discard(key)

    def _note_damage(self, piece: bytes, *, may_hide_ends: bool) -> None:
        named = records.span_named_in(piece)
        if named is not None and named[0] == records.END and named[1] in self._started:
            self._known_to_have_ended.add(named[1])
        if may_hide_ends:
            self._surely_open.clear()

    def _span_of(self, record: records.Record | None) -> ReadableSpan | None:
        try:
            return None if record is None else records.span_of(record, self._origins)
        except _MALFORMED:
            return None


def running_in(path: str) -> list[ReadableSpan] | None:
    """The open spans of a file's writer, or None if that is dead. Takes no lock and writes nothing."""
    try:
        while stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb") as file:
                if locks.is_live(file.fileno()):
                    return JournalFile(file).open_spans()
                # A writer that compacts its journal moves to a new file, and unlocks this one.
                if os.path.samestat(os.fstat(file.fileno()), os.lstat(path)):
                    break
    except FileNotFoundError:  # its process has exited, or it was recovered
        pass
    return None


def _lines_of(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Each line and its offset. Of an overlong line only the end is kept, where a record may be intact."""
    end = 0
    while line := file.readline(_MAX_LINE_BYTES):
        end += len(line)
        while not line.endswith(b"\n") and (more := file.readline(_MAX_LINE_BYTES)):
            end += len(more)
            line = line[-_MAX_LINE_BYTES:] + more
        yield line, end - len(line)


def above(span: ReadableSpan) -> int:
    """The id of the open span that this one was working under, or of its parent. Zero for a root."""
    stored = (span.attributes or {}).get(records.ABOVE)
    return stored if isinstance(stored, int) else span.parent.span_id if span.parent else 0


def _time(value: object) -> float:
    return value if isinstance(value, (int, float)) else 0
