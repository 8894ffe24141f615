"""The record of a step, as a turn shows it and as the rules in `causes` read it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from .labels import label_for
from .outcomes import FAILURES, Kind, Outcome


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    """One step at one moment. `dataclasses.asdict` of it is ready for `json.dumps`."""

    id: str
    parent_id: str | None = None
    kind: Kind
    name: str
    # None while the step runs.
    outcome: Outcome | None = None
    reason: str | None = None
    error_type: str | None = None
    label: str = field(init=False)
    start_ns: int | None = None
    end_ns: int | None = None
    # In seconds.
    duration: float | None = field(init=False)
    output_size: int | None = None
    # These two are there only when capture is on.
    output: str | None = None
    query: str | None = None
    forced_end: str | None = None
    detached: bool = False
    # For a tool: the agent that it hands work to, its call's id, and the model reply that asked for it.
    target: str | None = None
    call_id: str | None = None
    reply_id: str | None = None
    # Steps of one name that have different numbers do other work; see `core.tasks`.
    task: int | None = None

    def __post_init__(self) -> None:
        start, end = self.start_ns, self.end_ns
        object.__setattr__(self, "duration", None if start is None or end is None else (end - start) / 1e9)
        object.__setattr__(self, "label", label_for(self.kind, self.name, self.outcome, self.query))

    def __repr__(self) -> str:
        """Short, since a failed assertion on a list of steps prints it."""
        reason = f": {self.reason!r}" if self.reason else ""
        return f"<{self.kind} {self.name!r} {self.outcome or 'running'}{reason}>"

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES


def with_ancestors(rows: Sequence[Row], wanted: Iterable[Row]) -> list[Row]:
    """The wanted rows and those above them. `rows` has parents before children."""
    ids: set[str | None] = {row.id for row in wanted}
    for row in reversed(rows):
        if row.id in ids:
            ids.add(row.parent_id)
    return [row for row in rows if row.id in ids]


def moved_beneath(rows: Sequence[Row], top_id: str) -> list[Row]:
    """Rows from elsewhere, such as a worker's, with ids that no other row has."""
    ids = {row.id: f"{top_id}/{row.id}" for row in rows}
    return [replace(row, id=ids[row.id], parent_id=ids.get(row.parent_id or "", top_id)) for row in rows]
