"""Reads JSON records: lines, indented documents, an array, or server-sent events.

The reader asks for another line only when the record at hand is incomplete, so the records of a live pipe
come out as they arrive.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import sse
from .held_reports import HeldReports
from .source import BeforeRead, InputError, Source, input_name
from .sse import DAMAGED, NamedEvent

__all__ = ["MAX_DEPTH", "MAX_RECORD_BYTES", "InputError", "input_name", "read_records"]

MAX_RECORD_BYTES = 32 << 20
MAX_DEPTH = 500

# Files that were joined have a BOM in the middle.
_BETWEEN = re.compile("[ \t,\ufeff]*")
_SPACE = re.compile(r"\s*")
_ARRAY_OF_RECORDS = re.compile(r"\[\s*(?:\{|\]\s*?(?:\n|\Z)|\Z)")
_END_OF_ELEMENT = re.compile(r"\s*[,\]]")
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))

# An incomplete record is parsed again when it has doubled, and a few times where it seems to end.
_LEAST_GROWTH = 1 << 16
_EARLY_TRIES = 8

_parse = json.JSONDecoder().raw_decode

Records = Iterator[tuple[int, Any]]


def read_records(
    path: str,
    report: Callable[[str], None],
    *,
    max_record_bytes: int = MAX_RECORD_BYTES,
    before_read: BeforeRead | None = None,
    unread: re.Pattern[str] | None = None,
    keeps_names: bool = False,
    decode: Callable[[str], Any] = json.loads,
) -> Records:
    """Each record with the number of its first line. `-` is standard input.

    A record is an object or an array's element; with `keeps_names`, it can also be a `NamedEvent`. What is
    skipped goes to `report`, as a whole message. Raises `InputError` past a limit, and for an input that
    cannot be read or holds no record.

    `unread` matches a line up to a value that the caller never reads. A line that differs from the last
    only in that value is checked, and gives the same object again. `decode` is for a faster parser of
    whole lines. A line that it refuses is parsed as usual.
    """
    reports = HeldReports(report)
    source = Source(path, reports.add, before_read)
    records = _Scanner(source, reports.add, max_record_bytes, keeps_names).records(unread, decode)
    first = next(records, None)
    if first is None:
        raise source.wrong_kind()
    reports.release()
    if reports.dropped:
        report(f"{source.name} line {first[0]}: {reports.dropped} more lines before this one are not JSON")
    yield first
    yield from records


class _Scanner:
    def __init__(
        self, source: Source, report: Callable[[str], None], max_size: int, keeps_names: bool
    ) -> None:
        self._name, self._report = source.name, report
        self._max_size, self._keeps_names = max_size, keeps_names
        self._lines = source.lines(max_size + 1)
        # The text that has been read and not used starts at `_at`, on line `_line`.
        self._text, self._at, self._line = "", 0, 1
        self._in_array = False

    def records(self, unread: re.Pattern[str] | None, decode: Callable[[str], Any]) -> Records:
        """A line that is one object is by far the commonest case, so it is parsed without scanning."""
        head, tail, value = "", "", None
        has_json = False
        for line in self._lines:
            is_whole = False
            if line[0] == "{" and line.endswith("}\n"):
                try:
                    if tail and line.startswith(head) and line.endswith(tail):
                        end = _parse(line, len(head))[1]
                        is_whole = end + len(tail) == len(line) and end - len(head) < MAX_DEPTH
                    if not is_whole:
                        tail = ""
                        value = decode(line)
                        is_whole = not (isinstance(value, dict) and _is_too_deep(line))
                        if is_whole and unread and (match := unread.match(line)):
                            head, tail = match[0], line[_parse(line, match.end())[1] :]
                except Exception:  # each parser has its own errors, and the scanner reports the fault
                    is_whole = False
            if is_whole:
                has_json = True
                yield self._line, value
                self._line += 1
                continue
            self._text, self._at = line, 0
            if not has_json and sse.FIELD.match(line):
                yield from self._server_sent_events()
            while self._at < len(self._text):
                for record in self._next_in_text():
                    has_json = True
                    yield record
        if self._in_array:
            self._report(f"{self._place(self._line)}: the array is never closed (cut off?)")

    def _server_sent_events(self) -> Records:
        """Read the rest of the input as server-sent events."""
        events = sse.EventReader(self._whole)
        while self._peek_line() is not None:
            line, text = self._line, self._take_line()
            self._check_size(events.size + len(text), line)
            is_field = sse.FIELD.match(text)
            yield from self._usable(events.take(text, line) if is_field else events.end())
            if not is_field and text.strip():
                self._skipped(line, "not a server-sent event")
        yield from self._usable(events.end())

    def _next_in_text(self) -> Records:
        self._at = _BETWEEN.match(self._text, self._at).end()  # type: ignore[union-attr]
        line, first = self._line, self._text[self._at : self._at + 1]
        if first in ("", "\n"):
            self._advance(self._at + len(first))
        elif first == "]" if self._in_array else first == "[" and self._opens_array():
            self._in_array = not self._in_array
            self._at += 1
        elif first == "{" or self._in_array:
            if (value := self._value()) is not DAMAGED:
                yield line, value
        elif (text := self._take_line()).startswith('["') and self._keeps_names:
            part = self._whole(text, line)  # as `json.dumps` writes a `StreamPart`
            is_part = part is not DAMAGED and len(part) in (2, 3)
            yield from self._usable([(line, NamedEvent(*part[:2]) if is_part else part)])
        else:
            self._skipped(line, "not a JSON object")

    def _usable(self, events: Iterable[tuple[int, Any]]) -> Records:
        for line, event in events:
            value = event.data if type(event) is NamedEvent and not self._keeps_names else event
            if isinstance(value, (dict, NamedEvent)):
                yield line, value
            else:
                self._skipped(line, "not JSON (cut off?)" if value is DAMAGED else "not a JSON object")

    def _value(self) -> Any:
        """The value that starts here, on however many lines."""
        for tries in itertools.count():
            try:
                value, end = self._checked(self._text, self._at, self._line)
                if isinstance(value, dict) or _END_OF_ELEMENT.match(self._text, end):
                    self._advance(end)
                    return value
                may_go_on = _SPACE.fullmatch(self._text, end) is not None
            except ValueError as error:
                # No token spans lines, so more text cannot mend a fault that has a line's end after it.
                may_go_on = self._text.find("\n", getattr(error, "pos", self._at)) < 0
            size = len(self._text) - self._at
            if not (may_go_on and self._read_more(max(size, _LEAST_GROWTH), tries < _EARLY_TRIES)):
                break
        self._skip_damaged()
        return DAMAGED

    def _whole(self, text: str, line: int) -> Any:
        text = text.strip()
        try:
            value, end = self._checked(text, 0, line)
        except ValueError:
            return DAMAGED
        return value if end == len(text) else DAMAGED

    def _checked(self, text: str, start: int, line: int) -> tuple[Any, int]:
        try:
            value, end = _parse(text, start)
            self._check_size(end - start, line)
            if not _is_too_deep(text[start:end]):
                return value, end
        except RecursionError:
            pass
        except json.JSONDecodeError as error:
            # How deep the parser can go before it meets a fault depends on Python's version.
            if not _is_too_deep(text[start : error.pos]):
                raise
        raise InputError(f"{self._place(line)}: nested more than {MAX_DEPTH} levels deep, the limit")

    def _skip_damaged(self) -> None:
        line, indent = self._line, self._at - self._text.rfind("\n", 0, self._at) - 1
        text = self._take_line()
        if text.strip() != "{":
            self._skipped(line, "not JSON (cut off?)" if text.startswith("{") else "not JSON")
            return
        # An indented document. The objects inside it are not records, so go on to its next sibling.
        sibling = re.compile(rf"[ \t]{{0,{indent}}}[\[{{\]]")
        while (following := self._peek_line()) is not None and not sibling.match(following):
            self._take_line()
        self._skipped(line, f"the document from here to line {self._line - 1} is not JSON (cut off?)")

    def _opens_array(self) -> bool:
        """Tells an array of records from a log line such as `[INFO] ready`."""
        while _SPACE.fullmatch(self._text, self._at + 1) and self._read_more():
            pass
        return _ARRAY_OF_RECORDS.match(self._text, self._at) is not None

    def _peek_line(self) -> str | None:
        while (end := self._text.find("\n", self._at)) < 0:
            if not self._read_more():
                return self._text[self._at :] or None
        return self._text[self._at : end]

    def _take_line(self) -> str:
        text = self._peek_line() or ""
        self._at = min(self._at + len(text) + 1, len(self._text))
        self._line += 1
        return text

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self, wanted: int = 1, stops_early: bool = False) -> bool:
        """Drop the text that is used, and add `wanted` characters or more. False at the end of the input.

        With `stops_early`, a line that seems to end a record is enough.
        """
        unused = size = len(self._text) - self._at
        self._check_size(unused, self._line)
        # A line's indentation stays, for `_skip_damaged`.
        kept = len(before := self._text[max(self._at - 16, 0) : self._at]) - len(before.rstrip(" \t"))
        pieces, enough = [self._text[self._at - kept :]], min(unused + wanted, self._max_size + 1)
        for piece in self._lines:
            pieces.append(piece)
            size += len(piece)
            if size >= enough:
                break
            if stops_early and piece[0] not in " \t" and piece.endswith("}\n"):
                break
        self._text, self._at = "".join(pieces), kept
        return size > unused

    def _check_size(self, size: int, line: int) -> None:
        if size > self._max_size:
            limit = f"{self._max_size / (1 << 20):g} MiB"
            raise InputError(f"{self._place(line)}: a line or record is longer than {limit}, the limit")

    def _skipped(self, line: int, cause: str) -> None:
        self._report(f"{self._place(line)}: {cause}; skipped")

    def _place(self, line: int) -> str:
        return f"{self._name} line {line}"


def _is_too_deep(text: str) -> bool:
    # Brackets inside strings are costly to leave out, so that is done only to confirm.
    return len(text) > MAX_DEPTH and _has_deep_brackets(text) and _has_deep_brackets(_STRING.sub("", text))


def _has_deep_brackets(text: str) -> bool:
    steps = text.encode("ascii", "ignore").translate(_BRACKETS_AS_STEPS, _NOT_BRACKETS)
    return steps.count(1) > MAX_DEPTH and max(itertools.accumulate(memoryview(steps).cast("b"))) > MAX_DEPTH
