"""A turn's rows. Listens to the ledger, on any thread, and passes each change on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ..core import guard
from ..core.forks import after_fork
from ..core.hooks import call_hook
from ..core.labels import query_of
from ..core.outcomes import SUCCESS, ForcedEnd, Kind, Outcome, Verdict, inherited
from ..core.rows import Row, moved_beneath
from ..core.steps import Step
from ..runtime.step import History, TrackedStep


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
        self.history = History()
        self._open: dict[TrackedStep, None] = {}
        self._inherited = False
        self.changes: list[Row] = []
        self.wakers: set[Callable[[], None]] = set()
        after_fork(self._disown)

    @property
    def idle(self) -> bool:
        return bool(self.changes) and not self._open

    def rows(self) -> list[Row]:
        """In the order of their starts, so a parent is before its children."""
        with self._lock:
            rows = dict(self._rows)
            for step in list(self._open):
                # A task starts detached, and stops being so once its caller waits for it.
                if (row := rows.get(step.id)) and row.detached != step.detached:
                    rows[row.id] = replace(row, detached=step.detached)
                if row and (expected := step.expected):
                    rows[row.id] = self._row(step, *expected)
            rows.update((row.id, row) for row in self._held())
            return [self._shown(row) for row in rows.values() if row.id not in self._unshown]

    def started(self, step: Any) -> None:
        if self._inherited:
            return
        with self._lock:
            self._open[step] = None
            if not _has_row(step):
                self._unshown.add(step.id)
            is_shown = self._keep(row := self._row(step, None, 0))
        if is_shown:
            self._tell(row)

    def ended(self, step: Any) -> None:
        if step in self._open:
            if _has_row(step) or self._retries_a_node(step):
                self._unshown.discard(step.id)
            self.put([self._row(step, step.verdict, step.end_ns)], closing=step)

    def late(self, step: Any, verdict: Verdict, time_ns: int) -> None:
        """A late result replaces `unknown` or a timeout, but not a failure that came from the parent."""
        forced = step.verdict
        gave_up = forced and (forced.outcome is Outcome.UNKNOWN or forced.forced is ForcedEnd.MAX_AGE)
        if gave_up and step.id in self._rows:
            self.put([self._row(step, verdict, time_ns)])

    def put(self, rows: Iterable[Row], closing: TrackedStep | None = None) -> None:
        """Add rows, or replace those with the same ids."""
        with self._lock:
            changed = [row for row in rows if not self._inherited and self._keep(row)]
            if closing is not None:
                self._open.pop(closing, None)
        self.wake()
        for row in changed:
            self._tell(row)

    def put_beneath(self, step: Step, rows: list[Row]) -> None:
        """Add rows from elsewhere, such as a worker's. Those with no parent go directly under `step`."""
        if step.id in self._rows:
            self.put(moved_beneath(rows, step.id))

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
        decided: dict[TrackedStep | None, tuple[Verdict, int]] = {}
        for step in list(self._open):
            if step.verdict is not None:
                decided[step] = step.verdict, step.end_ns
            elif step.holder in decided and not step.detached:
                above, end_ns = decided[step.holder]
                if (verdict := inherited(above)) is not None:
                    decided[step] = verdict, end_ns
            if step in decided:
                rows.append(self._row(step, *decided[step]))
        return rows

    def _row(self, step: TrackedStep, verdict: Verdict | None, time_ns: int) -> Row:
        parent_id = None if step.parent is None or step.parent.id not in self._rows else step.parent.id
        if (earlier := self._rows.get(step.id)) is not None:
            parent_id = earlier.parent_id
        query = query_of(step.kind, step.name, step.input)
        return step.to_row(
            parent_id, verdict, time_ns, query=query, output=step.output, output_size=step.output_size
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
