"""One process's file. It holds the latest line of each span, and is compacted as spans are forgotten.

Each record is one `pwrite`, with no `fsync`. The kernel has it when the call returns, which outlasts the
process and not the machine.

The lock is re-entrant, because a signal handler or the garbage collector can end a span at any moment.
So a write claims its place in the file before it makes any call.
"""

from __future__ import annotations

import contextlib
import errno
import os
import threading
import time
from collections.abc import Iterable, Iterator

from ...core import guard
from . import locks, records
from .directory import Directory

MAX_FILE_BYTES = 64 * 2**20

_CHUNK = 2**20
_MIN_GARBAGE = 2**20
# A place in the file is one number, to keep a long backlog small in memory: offset * _MAX_LENGTH + length.
_MAX_LENGTH = 2**32


class Log:
    """A write that fails is reported once, and returns False."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._stem = directory.new_stem()
        self.lock = threading.RLock()
        self._rewriting = threading.Lock()
        self._file = -1
        self._size = 0
        # No room until there is a file.
        self._limit = 0
        self._closed = False
        self._struck: set[int] = set()
        # Span ids are positive keys. Negative ones hold lines that spans refer to, and zero is not kept.
        self.places: dict[int, int] = {}

    @property
    def has_file(self) -> bool:
        return self._file >= 0

    def put(self, key: int, line: bytes, share: float = 1.0) -> bool:
        """Store a line in place of the key's last, if the file stays within this share of its cap."""
        with self.lock:
            offset = self._size
            self._size = end = offset + len(line)
            try:
                if end > self._limit * share:
                    raise OSError(errno.EFBIG, "it has reached its size limit")
                if (written := os.pwrite(self._file, line, offset)) < end - offset:
                    _write(self._file, line[written:], offset + written)
            except OSError as error:
                self._undo(offset, end, error)
                return False
            if key:
                self.places[key] = offset * _MAX_LENGTH + end - offset
            return True

    def _undo(self, offset: int, end: int, error: OSError) -> None:
        if self._size == end:
            self._size = offset
            with contextlib.suppress(OSError):
                os.ftruncate(self._file, offset)
        if self.has_file:
            self._warn(error)

    def forget(self, keys: Iterable[int]) -> None:
        """With no keys, this only shows that the process is alive."""
        with self.lock:
            places = {key: place for key in keys if (place := self.places.pop(key, None)) is not None}
            if not self.put(0, records.forget_line(time.time_ns(), places)):
                self._struck.update(places.values())
                for place in places.values():
                    with contextlib.suppress(OSError):
                        os.pwrite(self._file, records.STRUCK, place // _MAX_LENGTH)

    def get(self, keys: Iterable[int]) -> list[bytes]:
        with self.lock:
            places = sorted(self.places[key] for key in keys if key in self.places)
            try:
                return list(_lines_at(self._file, places))
            except OSError as error:
                self._warn(error)
                return []

    def maintain(self) -> bool:
        """Create the file if there is none, measure the directory, and clear out old lines.

        True if the file was written anew, without the lines that have no key.
        """
        if not self._rewriting.acquire(blocking=False):
            return False
        try:
            self._directory.create()
            limit = min(MAX_FILE_BYTES, self._directory.room() + self._size)
            with self.lock:
                if self._closed:
                    return False
                exists = self.has_file and os.fstat(self._file).st_nlink > 0
                if exists:
                    self._limit = limit
                    locks.mark_as_live(self._file)  # again, in case the application has read the file
                    self._truncate_if_empty()
            if not exists and limit < MAX_FILE_BYTES // 64:
                raise OSError(errno.EFBIG, "the directory is at its size limit; run `truespan recover` on it")
            if not exists or self._is_worth_rewriting():
                self._rewrite(limit)
                return True
        except OSError as error:
            self._warn(error)
        finally:
            self._rewriting.release()
        return False

    def has_spans(self) -> bool:
        return any(key > 0 for key in self.places.copy())

    def _truncate_if_empty(self) -> None:
        """The usual way to clear out old lines at light traffic. It is far cheaper than a new file."""
        if not self.has_spans():
            places = [divmod(place, _MAX_LENGTH) for place in self.places.copy().values()]
            size = len(records.HEADER) + sum(length for _, length in places)
            if size < self._size and all(offset + length <= size for offset, length in places):
                self._size = size
                os.ftruncate(self._file, size)

    def _is_worth_rewriting(self) -> bool:
        enough = min(_MIN_GARBAGE, self._limit // 8)
        has_spans, size = self.has_spans(), self._size
        if has_spans and size < enough:
            return False
        garbage = (
            size - len(records.HEADER) - sum(place % _MAX_LENGTH for place in self.places.copy().values())
        )
        return garbage > (max(enough, min(size // 2, self._limit // 8)) if has_spans else 0)

    def _rewrite(self, limit: int) -> None:
        """Replace the file by one that has only what is not forgotten."""
        draft = self._stem + locks.DRAFT_SUFFIX
        locks.written_here.add(os.path.basename(self._stem))
        spare = locks.open_locked(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC)
        if spare is None:
            return
        try:
            locks.mark_as_live(spare)
            spare = self._move_to(spare, limit)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            if spare >= 0:
                locks.close(spare)

    def _move_to(self, new: int, limit: int) -> int:
        """Returns whichever descriptor is left over. Writers wait only while the last lines are copied."""
        with self.lock:
            old, copied, places = self._file, self._size, sorted(self.places.copy().values())
            self._struck.clear()
        moved, size = {}, len(records.HEADER)
        # No file object: a forked child would inherit its buffer, and write that out in the end.
        written, chunk = 0, bytearray(records.HEADER)
        for place, line in zip(places, _lines_at(old, places), strict=True):
            moved[place] = size * _MAX_LENGTH + len(line)
            size += len(line)
            chunk += line
            if len(chunk) >= _CHUNK:
                _write(new, chunk, written)
                written, chunk = size, bytearray()
        _write(new, chunk, written)
        with self.lock:
            end, shift = self._size, (size - copied) * _MAX_LENGTH
            if self._closed:
                return new
            tail = os.pread(old, end - copied, copied) if end > copied else b""
            _write(new, tail, size)
            # What was struck out in the old file meanwhile must be so in the new one.
            for place in self._struck & moved.keys():
                os.pwrite(new, records.STRUCK, moved[place] // _MAX_LENGTH)
            relocated = {key: moved.get(place) or place + shift for key, place in self.places.copy().items()}
            if self._size != end:  # a finalizer has written from this very thread
                return new
            os.replace(self._stem + locks.DRAFT_SUFFIX, self._stem + locks.SUFFIX)
            self._file, self._size, self._limit, self.places = new, size + len(tail), limit, relocated
        return old

    def close(self) -> None:
        """The file stays only if it holds spans."""
        with self.lock:
            file, self._file, self._limit, self._closed = self._file, -1, 0, True
            if file >= 0:
                if not self.has_spans():
                    with contextlib.suppress(OSError):
                        os.unlink(self._stem + locks.SUFFIX)
                locks.close(file)
            locks.written_here.discard(os.path.basename(self._stem))

    def _warn(self, error: OSError) -> None:
        # Nobody asked for the default journal, so a process that has nowhere to write it says nothing.
        if not self._closed and (self.has_file or not self._directory.is_default):
            guard.warn_once(
                "truespan: cannot write the journal in %s: %s. Spans are still exported, "
                "but those that it could not take will not survive a crash",
                self._directory.path,
                error.strerror,
            )


def _write(file: int, data: bytes | bytearray, offset: int) -> None:
    if (written := os.pwrite(file, data, offset)) < len(data):
        _write(file, data[written:], offset + written)  # which raises the cause


def _lines_at(file: int, ascending: list[int]) -> Iterator[bytes]:
    """Reads in large pieces, since each system call lets another thread have the interpreter for a while."""
    chunk, start = b"", 0
    for place in ascending:
        offset, length = divmod(place, _MAX_LENGTH)
        if offset + length > start + len(chunk):
            chunk, start = os.pread(file, max(length, _CHUNK), offset), offset
        yield chunk[offset - start : offset - start + length]
