"""Exports what dead processes left in a directory, and then removes it.

A file that can be locked has no living writer, and no other recovery has it. Progress is written to the
file after each batch, so a recovery that fails or dies is carried on by the next one.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from opentelemetry.sdk.trace import ReadableSpan

from ...core import guard
from ...core.threads import start_daemon
from ..losses import Losses
from ..sender import BATCH, Sender, jittered
from . import locks, records
from .dead_journal import DeadJournal
from .reading import NewerFormatError

DAMAGED_SUFFIX = ".damaged"

_ABANDONED_DRAFT_SECONDS = 60.0
_RESCAN_SECONDS = 60.0
# At exit, the time to find out whether there is anything to recover, and anyone to take it.
_LOOK_SECONDS = 1.0
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 1.0, 30.0


@dataclass
class Tally:
    processes: int = 0
    exported: int = 0
    unreadable_files: int = 0
    # The destinations that did not take all that they were offered, and are worth trying again.
    down: set[str] = field(default_factory=set)
    # What each destination refused for good.
    losses: dict[str, Losses] = field(default_factory=dict)
    # Whether the journal keeps spans that were offered.
    is_incomplete: bool = False


class Recovery:
    def __init__(self, directory: str, complain: Callable[[str], None]) -> None:
        self._directory = directory
        self._complain = complain
        # What one destination has taken and another has not, so that a retry does not send it twice.
        self._taken: dict[str, set[int]] = {}
        self._refused: dict[str, set[int]] = {}
        # Files that this recovery is done with: exported and not removable, or refused for good.
        self._finished: set[str] = set()
        self.stopped = False

    def run(self, senders: Sequence[Sender]) -> Tally:
        """Raises `OSError` if the directory cannot be listed."""
        tally = Tally()
        for path, file, journal in self.dead(tally):
            if self._export(file, journal, senders, tally):
                self._remove(path, keep=bool(journal.damaged_lines))
                continue
            tally.is_incomplete = True
            if self.stopped or tally.down:
                break  # each further file could take a whole timeout
            self._finished.add(path)
            self._taken.clear()
            self._refused.clear()
        return tally

    def dead(self, tally: Tally) -> Iterator[tuple[str, int, DeadJournal]]:
        """Each dead process's file, oldest first. It stays locked until the next is asked for."""
        for name in sorted(os.listdir(self._directory)):
            path = os.path.join(self._directory, name)
            if not name.endswith((locks.SUFFIX, locks.DRAFT_SUFFIX)) or path in self._finished:
                continue
            if locks.is_written_here(name):
                continue
            file = None
            try:
                if name.endswith(locks.DRAFT_SUFFIX):
                    _remove_abandoned(path)
                elif (file := _open(path)) is not None:
                    yield path, file, self._read(path, file, tally)
            except NewerFormatError as error:
                tally.unreadable_files += 1
                self._complain(f"{error.about(path)}; it is left for a newer truespan")
            except OSError as error:
                tally.unreadable_files += 1
                self._complain(f"cannot read {path}: {error.strerror}")
            finally:
                if file is not None:
                    locks.close(file)

    def _read(self, path: str, file: int, tally: Tally) -> DeadJournal:
        with open(file, "rb", closefd=False) as lines:
            journal = DeadJournal(os.path.basename(path), lines)
        if damaged := journal.damaged_lines:
            tally.unreadable_files += not journal.records
            more = f" and {len(damaged) - 1} more" if damaged[1:] else ""
            rest = "the rest is recovered" if journal.records else "nothing in it can be read"
            self._complain(f"{path} is damaged at line {damaged[0]}{more}; {rest}")
        elif journal.is_torn:
            self._complain(f"{path}: the last record is cut off; the rest is recovered")
        return journal

    def _export(self, file: int, journal: DeadJournal, senders: Sequence[Sender], tally: Tally) -> bool:
        spans, complete, exported_before = journal.spans(), True, tally.exported
        while batch := list(itertools.islice(spans, BATCH)):
            done = set() if self.stopped else self._send(batch, senders, tally)
            complete &= len(done) == len({span.context.span_id for span in batch})
            if done:
                _append(file, records.line_of([records.RECOVERED, sorted(done)]))
            if self.stopped or tally.down:
                complete = complete and next(spans, None) is None
                break
        tally.processes += tally.exported > exported_before
        return complete

    def _send(self, batch: list[ReadableSpan], senders: Sequence[Sender], tally: Tally) -> set[int]:
        """Returns the ids of the spans that every destination now has."""
        done, rejected = {span.context.span_id for span in batch}, 0
        for sender in senders:
            taken = self._taken.setdefault(sender.name, set())
            refused = self._refused.setdefault(sender.name, set())
            due = [
                span for span in batch if (key := span.context.span_id) not in taken and key not in refused
            ]
            left = sender.send_patiently(due, taken.update)
            refused.update(left.refused)
            if left.later:
                tally.down.add(sender.name)
            for reply, count in left.losses:
                losses = tally.losses.setdefault(sender.name, Losses(sender.name))
                losses.add_refused(count, reply)
            rejected = max(rejected, sum(count for _, count in left.losses) - len(left.refused))
            done &= taken
        tally.exported += max(len(done) - rejected, 0)
        for taken in self._taken.values():
            taken -= done
        return done

    def _remove(self, path: str, *, keep: bool) -> None:
        try:
            if keep:
                os.replace(path, path + DAMAGED_SUFFIX)
            else:
                os.unlink(path)
        except FileNotFoundError:
            pass
        except OSError as error:
            if not self._finished:
                self._complain(
                    f"cannot remove recovered files from {self._directory}: {error.strerror}; "
                    "their spans may be exported again"
                )
            self._finished.add(path)


def _open(path: str) -> int | None:
    try:
        try:
            return locks.open_locked(path, os.O_RDWR | os.O_APPEND)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            return locks.open_locked(path, os.O_RDONLY)
    except FileNotFoundError:  # another recovery was quicker
        return None


def _append(file: int, line: bytes) -> None:
    """On a full or read-only disk the progress is lost, which costs duplicates at worst."""
    with contextlib.suppress(OSError):
        size = os.fstat(file).st_size
        data = line if os.pread(file, 1, size - 1) == b"\n" else records.TORN + line
        if os.write(file, data) < len(data):
            os.ftruncate(file, size)


def _remove_abandoned(draft: str) -> None:
    """A draft holds nothing that its journal lacks. A young one may be about to be locked."""
    with contextlib.suppress(OSError):
        is_old = time.time() - os.lstat(draft).st_mtime > _ABANDONED_DRAFT_SECONDS
        if is_old and (file := _open(draft)) is not None:
            try:
                os.unlink(draft)
            finally:
                locks.close(file)


class BackgroundRecovery:
    """Recovery inside an application: on a thread, and tried again until it works."""

    def __init__(self, directory: str, senders: Callable[[], Sequence[Sender]]) -> None:
        self._directory = directory
        self._senders = senders
        self._recovery = Recovery(directory, lambda message: guard.warn_once("truespan: %s", message))
        self._sending_to: Sequence[Sender] = ()
        self._stop = threading.Event()
        self._tried = threading.Event()
        self._tried.set()
        self._due_at = 0.0

    def start_if_due(self) -> None:
        if time.monotonic() >= self._due_at and not self._stop.is_set():
            self._due_at = float("inf")
            self._tried.clear()
            try:
                start_daemon(self._run, os.getpid())
            except RuntimeError:  # the interpreter is exiting
                self._tried.set()

    def has_tried(self, seconds: float) -> bool:
        """Wait for the attempt that is under way."""
        return self._tried.wait(seconds)

    def finish(self, since: float) -> None:
        """Give the attempt that is under way its time, and make no more."""
        self._stop.set()
        self.has_tried(since + _LOOK_SECONDS - time.monotonic())
        for sender in self._sending_to or self._senders():
            sender.wait(self.has_tried, since)
        self._recovery.stopped = True

    def _run(self, pid: int) -> None:
        seconds = _MIN_RETRY_SECONDS
        # Under gevent this lives on in a forked child, which has a recovery of its own.
        while os.getpid() == pid and not self._attempt() and not self._stop.wait(jittered(seconds)):
            seconds = min(seconds * 2, _MAX_RETRY_SECONDS)
        self._due_at = time.monotonic() + _RESCAN_SECONDS

    def _attempt(self) -> bool:
        self._tried.clear()
        try:
            self._sending_to = self._senders()
            if self._sending_to:
                tally = self._recovery.run(self._sending_to)
                for losses in tally.losses.values():
                    losses.log(at_once=True)
                return not tally.down
            if any(next(journal.spans(), None) for *_, journal in self._recovery.dead(Tally())):
                guard.warn_once(
                    "truespan: dead processes left spans in %s, and there is no exporter to take them; "
                    "run `truespan recover` on it",
                    self._directory,
                )
        except OSError:  # the journal has said what is wrong with the directory
            pass
        except Exception as error:
            guard.internal_error("recovery", error)
        finally:
            self._tried.set()
        return True
