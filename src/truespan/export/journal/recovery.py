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
from typing import BinaryIO

from opentelemetry.sdk.trace import ReadableSpan

from ...core import guard
from ...core.threads import start_daemon
from ..losses import Losses
from ..sender import BATCH, Sender, jittered
from . import locks, records
from .dead_journal import DeadJournal
from .directory import Directory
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
    def __init__(self, directory: Directory, complain: Callable[[str], None]) -> None:
        self._directory = directory
        self._complain = complain
        # What each destination has refused for good. It is not offered that again by this recovery.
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
            self._refused.clear()
        return tally

    def dead(self, tally: Tally) -> Iterator[tuple[str, int, DeadJournal]]:
        """Each dead process's file, oldest first. It stays locked until the next is asked for."""
        for name in self._directory.names():
            path = os.path.join(self._directory.path, name)
            if self._directory.key not in name or path in self._finished or locks.is_written_here(name):
                continue
            file = None
            try:
                if name.endswith(locks.DRAFT_SUFFIX):
                    self._remove_if_abandoned(name)
                elif name.endswith(locks.SUFFIX) and (file := _open(path)) is not None:
                    with open(file, "rb", closefd=False) as opened:
                        yield path, file, self._read(path, opened, tally)
            except NewerFormatError as error:
                tally.unreadable_files += 1
                self._complain(f"{error.about(path)}; it is left for a newer truespan")
            except OSError as error:
                tally.unreadable_files += 1
                self._complain(f"cannot read {path}: {error.strerror}")
            finally:
                if file is not None:
                    locks.close(file)

    def _remove_if_abandoned(self, draft: str) -> None:
        """A draft holds nothing that its journal lacks. A young one may be about to be locked."""
        with contextlib.suppress(OSError):
            changed_at = os.lstat(os.path.join(self._directory.path, draft)).st_mtime
            if time.time() - changed_at > _ABANDONED_DRAFT_SECONDS:
                self._directory.remove_if_dead(draft)

    def _read(self, path: str, file: BinaryIO, tally: Tally) -> DeadJournal:
        journal = DeadJournal(os.path.basename(path), file)
        if journal.damaged_lines:
            tally.unreadable_files += not journal.records
            more = f" and {journal.damaged_lines - 1} more" if journal.damaged_lines > 1 else ""
            rest = "the rest is recovered" if journal.records else "nothing in it can be read"
            self._complain(f"{path} is damaged at line {journal.first_damaged_line}{more}; {rest}")
        elif journal.is_torn:
            self._complain(f"{path}: the last record is cut off; the rest is recovered")
        return journal

    def _export(self, file: int, journal: DeadJournal, senders: Sequence[Sender], tally: Tally) -> bool:
        spans, complete, exported_before = journal.spans(), True, tally.exported
        while batch := list(itertools.islice(spans, BATCH)):
            done = set() if self.stopped else self._send(batch, file, journal, senders, tally)
            complete &= len(done) == len({span.context.span_id for span in batch})
            if done:
                _append(file, records.line_of([records.RECOVERED, sorted(done)]))
            if self.stopped or tally.down:
                complete = complete and next(spans, None) is None
                break
        tally.processes += tally.exported > exported_before
        return complete

    def _send(
        self,
        batch: list[ReadableSpan],
        file: int,
        journal: DeadJournal,
        senders: Sequence[Sender],
        tally: Tally,
    ) -> set[int]:
        """Returns the ids of the spans that every destination now has."""
        done, rejected = {span.context.span_id for span in batch}, 0
        for sender in senders:
            taken = journal.accepted.setdefault(sender.name, set())
            refused = self._refused.setdefault(sender.name, set())
            due = [
                span for span in batch if (key := span.context.span_id) not in taken and key not in refused
            ]
            accepted: list[int] = []
            left = sender.send_patiently(due, accepted.extend)
            taken.update(accepted)
            if accepted and len(senders) > 1:
                _append(file, records.accepted_line(sender.name, accepted))
            refused.update(left.refused)
            if left.later:
                tally.down.add(sender.name)
            for reply, count in left.losses:
                losses = tally.losses.setdefault(sender.name, Losses(sender.name))
                losses.add_refused(count, reply)
            rejected = max(rejected, sum(count for _, count in left.losses) - len(left.refused))
            done &= taken
        tally.exported += max(len(done) - rejected, 0)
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
                    f"cannot remove recovered files from {self._directory.path}: {error.strerror}; "
                    "their spans may be exported again"
                )
            self._finished.add(path)


def _open(path: str) -> int | None:
    try:
        try:
            return locks.open_locked(path, os.O_RDWR)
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
        if os.pwrite(file, data, size) < len(data):
            os.ftruncate(file, size)


class BackgroundRecovery:
    """Recovery inside an application: on a thread, at the start, about once a minute, and at the end.

    The last look finds the children that were killed as their pool stopped, as Celery's can be.
    """

    def __init__(self, directory: Directory, senders: Callable[[], Sequence[Sender]]) -> None:
        self._directory = directory
        self._senders = senders
        self._recovery = Recovery(directory, lambda message: guard.warn_once("truespan: %s", message))
        self._sending_to: Sequence[Sender] = ()
        self._stop = threading.Event()
        # Each is clear while an attempt, or the thread, is under way.
        self._tried, self._ended = threading.Event(), threading.Event()
        self._tried.set()
        self._ended.set()

    def start(self) -> None:
        self._tried.clear()
        self._ended.clear()
        try:
            start_daemon(self._run, os.getpid())
        except RuntimeError:  # the interpreter is exiting
            self._tried.set()
            self._ended.set()

    def has_tried(self, seconds: float) -> bool:
        """Wait for the attempt that is under way."""
        return self._tried.wait(seconds)

    def finish(self, since: float, until: float) -> None:
        """Give the last attempt its time."""
        self._stop.set()
        self._ended.wait(min(since + _LOOK_SECONDS, until) - time.monotonic())
        for sender in self._sending_to or self._senders():
            sender.wait(self._ended.wait, since, until)
        self._recovery.stopped = True

    def _run(self, pid: int) -> None:
        backoff = _MIN_RETRY_SECONDS
        # Under gevent this lives on in a forked child, which has a recovery of its own.
        while os.getpid() == pid:
            is_last, is_complete = self._stop.is_set(), self._attempt()
            is_stopped = self._stop.wait(jittered(_RESCAN_SECONDS if is_complete else backoff))
            if is_last or (is_stopped and not is_complete):
                break
            backoff = _MIN_RETRY_SECONDS if is_complete else min(backoff * 2, _MAX_RETRY_SECONDS)
        self._ended.set()

    def _attempt(self) -> bool:
        self._tried.clear()
        try:
            self._directory.expire()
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
                    self._directory.path,
                )
        except OSError:  # the journal has said what is wrong with the directory
            pass
        except Exception as error:
            guard.internal_error("recovery", error)
        finally:
            self._tried.set()
        return True
