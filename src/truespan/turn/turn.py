"""`Turn`: the steps behind one answer."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, overload

from opentelemetry import context as otel_context

from ..core.causes import causes
from ..core.outcomes import Kind, Verdict, failure
from ..core.rows import Row
from ..core.text import escaped
from ..runtime import ambient
from . import notice, report, saved, tree
from .row_store import RowStore

_CAUSES_IN_REPR = 3


class Turn:
    """Made by `watch()` or by `Turn.from_json()`. Safe to read from any thread."""

    def __init__(self, on_change: Callable[[Row], object] | None = None) -> None:
        self._store = RowStore(on_change)
        self._given: set[notice.Given] = set()
        # What left the watched block, if an exception did.
        self._raised: Verdict | None = None

    @property
    def steps(self) -> list[Row]:
        """Each step as it stands now, in the order of their starts."""
        return self._store.rows()

    @property
    def has_failure(self) -> bool:
        """Whether any step has failed so far, even one that was then retried."""
        return any(row.failed for row in self.steps)

    @property
    def hidden_failures(self) -> list[Row]:
        """The steps that caused a failure which no retry made good, in a run that still succeeded."""
        return [cause.step for cause in causes(self.steps, one_answer=True) if cause.hidden]

    def __str__(self) -> str:
        return tree.drawn(self.steps) or "(no steps)"

    def __repr__(self) -> str:
        rows = self.steps
        parts = [f"{len(rows)} step{'s' * (len(rows) != 1)}"]
        found = causes(rows, one_answer=True)
        for cause in found[:_CAUSES_IN_REPR]:
            what = "hidden failure" if cause.hidden else "made good" if cause.made_good else "failed"
            parts.append(f"{what}: {cause.step.kind} {cause.step.name} ({cause.step.reason})")
        if len(found) > _CAUSES_IN_REPR:
            parts.append(f"and {len(found) - _CAUSES_IN_REPR} more")
        return f"<Turn of {escaped('; '.join(parts))}>"

    @overload
    def annotate(self, answer: str, *, wording: notice.Wording | None = None) -> str: ...
    @overload
    def annotate(self, answer: list[Any], *, wording: notice.Wording | None = None) -> list[Any]: ...
    @overload
    def annotate(self, answer: None, *, wording: notice.Wording | None = None) -> str | None: ...
    def annotate(self, answer: Any, *, wording: notice.Wording | None = None) -> Any:
        """The answer, plus a sentence for each delegation that failed or whose outcome is unknown.

        `wording` takes such a step and returns its sentence: None for the usual one, and "" for none.
        """
        notice.check_wording(wording)
        answering = set()
        step = ambient.current_step(otel_context.get_current())
        while step is not None:
            if step.verdict is None:
                answering.add(step.id)
            step = step.parent
        return notice.annotated(answer, self.steps, wording, self._given, answering)

    def to_json(self) -> str:
        """The turn as it stands now. A step that is still running will load as `unknown`."""
        rows = self.steps
        failed = any(row.failed for row in rows)
        return saved.encoded(saved.TURN, rows, has_failure=failed, notices=sorted(self._given))

    @staticmethod
    def from_json(data: str | bytes | Mapping[str, Any]) -> Turn:
        """Load what `to_json` gave, as text or already parsed. Anything else is a `ValueError`."""
        try:
            document, rows = saved.decoded(saved.TURN, data)
        except ValueError as error:
            raise ValueError(f"cannot load this saved turn: {error}") from None
        turn = Turn()
        turn._store.put(rows)
        turn._given = saved.notices_in(document)
        if document.get("has_failure") is True and not turn.has_failure:
            turn._add_failure(failure(None))
        return turn

    def report(self) -> str:
        """In a worker: one line of JSON for the caller's `merge`."""
        return report.written(self.steps, self._raised)

    async def __aiter__(self) -> AsyncIterator[Row]:
        """Every change from the turn's first, until its block ends."""
        import asyncio  # a worker that never needs it starts sooner

        store, loop, changed = self._store, asyncio.get_running_loop(), asyncio.Event()
        reader = asyncio.current_task()

        def wake() -> None:
            try:
                loop.call_soon_threadsafe(changed.set)
            except RuntimeError:  # the reader's loop has closed
                store.wakers.discard(wake)

        store.wakers.add(wake)
        try:
            seen = 0
            while True:
                changed.clear()
                over = self._is_over_for(reader)
                if seen < len(store.changes):
                    seen += 1
                    yield store.changes[seen - 1]
                elif over:
                    return
                else:
                    await changed.wait()
        finally:
            store.wakers.discard(wake)

    def _is_over_for(self, reader: object) -> bool:
        return True

    def _add_failure(self, verdict: Verdict) -> None:
        """Add a row for a failure that no step shows."""
        outcome, reason, error_type = verdict[:3]
        name, row_id = "This turn", os.urandom(8).hex()
        row = Row(id=row_id, kind=Kind.RUN, name=name, outcome=outcome, reason=reason, error_type=error_type)
        self._store.put([row])
