"""A turn's rows. Listens to the ledger, on any thread, and passes each change on."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import Any

from ..conventions import attributes as attr
from ..core import guard
from ..core.forks import after_fork
from ..core.hooks import call_hook
from ..core.outcomes import SUCCESS, ForcedEnd, Kind, Outcome, Verdict, inherited
from ..core.steps import Step
from ..core.tasks import Tasks
from ..core.text import name_of
from .labels import query_of
from .rows import Row


class RowStore:
    def __init__(self, on_change: Callable[[Row], object] | None = None) -> None:
        self._on_change = on_change
        # Re-entrant, because the garbage collector ends steps at any moment.
        self._lock = threading.RLock()
        self._rows: dict[str, Row] = {}
        # The ids of rows that are not shown: plumbing and nodes. One is shown if its step ends as counted.
        self._unshown: set[str] = set()
        self._failed_nodes: set[str] = set()
        self.is_watching = True
        self.tasks = Tasks()
        self._open: dict[Step, None] = {}
        # By `id(step)`, since holding an ended step would hold its span too.
        self._ids: dict[int, str] = {}
        # For each parent, its latest model call.
        self._replies: dict[str | None, str] = {}
        self._prefix = os.urandom(4).hex()
        self._count = itertools.count(1)
        self._inherited = False
        self.changes: list[Row] = []
        self.wakers: set[Callable[[], None]] = set()
        after_fork(self._disown)

    def new_id(self) -> str:
        return f"{self._prefix}-{next(self._count)}"

    def id_of(self, step: Step | None) -> str | None:
        return self._ids.get(id(step)) if step is not None and self in step.listeners else None

    @property
    def idle(self) -> bool:
        return bool(self.changes) and not self._open

    def rows(self) -> list[Row]:
        """In the order of their starts, so a parent is before its children."""
        with self._lock:
            rows = dict(self._rows)
            for step in list(self._open):
                # A task starts detached, and stops being so once its caller waits for it.
                if (row := rows.get(self._ids[id(step)])) and row.detached != step.detached:
                    rows[row.id] = replace(row, detached=step.detached)
                if row and (last_word := step.last_word):
                    rows[row.id] = self._ended_row(step, *last_word)
            rows.update((row.id, row) for row in self._held())
            return [self._shown(row) for row in rows.values() if row.id not in self._unshown]

    def started(self, step: Step) -> None:
        if self._inherited:
            return
        with self._lock:
            row_id = self._ids[id(step)] = self.new_id()
            parent_id = self.id_of(step.parent)
            self._open[step] = None
            if not _has_row(step):
                self._unshown.add(row_id)
            agent_id = self._shown_id(parent_id)
            if step.kind is Kind.MODEL:
                self._replies[agent_id] = row_id
            row = Row(
                id=row_id,
                parent_id=parent_id,
                kind=step.kind,
                name=step.name,
                start_ns=step.start_ns,
                query=query_of(step.kind, step.name, step.input),
                detached=step.detached,
                target=_text(step, attr.TARGET),
                call_id=_text(step, attr.CALL_ID),
                reply_id=self._replies.get(agent_id) if step.kind is Kind.TOOL else None,
            )
            is_shown = self._keep(row)
        if is_shown:
            self._tell(row)

    def ended(self, step: Step) -> None:
        if step.verdict is not None and step in self._open:
            if _has_row(step) or self._retries_a_node(step):
                self._unshown.discard(self._ids[id(step)])
            self.put([self._ended_row(step, step.verdict, step.end_ns)], closing=step)

    def late(self, step: Step, verdict: Verdict, time_ns: int) -> None:
        """A late result replaces `unknown` or a timeout, but not a failure that came from the parent."""
        forced = step.verdict
        gave_up = forced and (forced.outcome is Outcome.UNKNOWN or forced.forced is ForcedEnd.MAX_AGE)
        if gave_up and self.id_of(step):
            self.put([self._ended_row(step, verdict, time_ns)])

    def put(self, rows: Iterable[Row], closing: Step | None = None) -> None:
        """Add rows, or replace those with the same ids."""
        with self._lock:
            changed = [row for row in rows if not self._inherited and self._keep(row)]
            if closing is not None:
                self._open.pop(closing, None)
        self.wake()
        for row in changed:
            self._tell(row)

    def put_beneath(self, step: Step, rows: Iterable[Row]) -> None:
        """Add rows from elsewhere, such as a worker's. Those with no parent go directly under `step`."""
        if top := self.id_of(step):
            self.put(
                replace(
                    row,
                    id=f"{top}/{row.id}",
                    parent_id=top if row.parent_id is None else f"{top}/{row.parent_id}",
                )
                for row in rows
            )

    def add_beneath(self, step: Step, attempts: Iterable[Any]) -> None:
        """Add the attempts that a resumed run takes over. One that was open at the pause is `interrupted`."""
        rows = [Row(**asdict(each)) for each in attempts]
        self.put_beneath(step, [replace(row, outcome=row.outcome or Outcome.INTERRUPTED) for row in rows])

    def announce_held(self) -> None:
        with self._lock:
            changed = [row for row in self._held() if self._keep(row)]
        for row in changed:
            self._tell(row)

    def wake(self) -> None:
        for waker in list(self.wakers):
            waker()

    def _retries_a_node(self, step: Step) -> bool:
        """A healthy node gets a row after one of its name has failed, or that failure would look hidden."""
        return step.kind is Kind.NODE and step.name in self._failed_nodes and step.verdict == SUCCESS

    def _held(self) -> list[Row]:
        """Ended rows for the cancelled steps that the ledger still holds, since an answer cannot wait."""
        rows = []
        for step in list(self._open):
            decided: Step | None = step
            while decided is not None and decided.verdict is None:
                decided = None if decided.detached else decided.holder
            if decided is not None and decided.verdict is not None:
                verdict = decided.verdict if decided is step else inherited(decided.verdict)
                if verdict is not None:
                    rows.append(self._ended_row(step, verdict, decided.end_ns))
        return rows

    def _ended_row(self, step: Step, verdict: Verdict, time_ns: int) -> Row:
        return replace(
            self._rows[self._ids[id(step)]],
            kind=step.kind,
            name=step.name,
            outcome=verdict.outcome,
            reason=verdict.reason,
            forced_end=verdict.forced,
            detached=step.detached,
            end_ns=max(time_ns, step.start_ns),
            error_type=verdict.error_type,
            task=step.attribute(attr.TASK),
            output=step.output,
            output_size=step.output_size,
            target=_text(step, attr.TARGET),
            call_id=_text(step, attr.CALL_ID),
        )

    def _keep(self, row: Row) -> bool:
        if self._rows.get(row.id) == row:
            return False
        self._rows[row.id] = row
        if row.id in self._unshown:
            return False
        if row.kind is Kind.NODE and row.failed:
            self._failed_nodes.add(row.name)
        self.changes.append(self._shown(row))
        return True

    def _shown_id(self, row_id: str | None) -> str | None:
        while row_id in self._unshown:
            row_id = self._rows[row_id].parent_id
        return row_id

    def _shown(self, row: Row) -> Row:
        return (
            replace(row, parent_id=self._shown_id(row.parent_id)) if row.parent_id in self._unshown else row
        )

    def _tell(self, row: Row) -> None:
        self.wake()
        if self._on_change is not None:
            try:
                call_hook(self._on_change, self._shown(row))
            except Exception as error:
                guard.foreign_error("on_change", error)

    def _disown(self) -> None:
        """A pool's worker is forked in the middle of some turn, and must not write to that turn's reader."""
        self._lock = threading.RLock()
        self._inherited = True
        self._open.clear()
        self.wakers.clear()


def _has_row(step: Step) -> bool:
    return step.counts_as_failure if step.kind is Kind.NODE else step.is_counted


def _text(step: Step, key: str) -> str | None:
    value = step.attribute(key)
    return None if value is None else name_of(value)
