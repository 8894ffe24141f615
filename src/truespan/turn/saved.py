"""The stored form of a turn, which a worker's report shares."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from ..core.outcomes import FAILURES, Kind, Outcome, read_outcome
from ..core.reasons import NO_REASON
from ..core.rows import Row
from ..core.text import name_of
from .notice import Given

VERSION = 1
TURN = "truespan.turn"

_KINDS = [kind for kind in Kind if kind is not Kind.PLUMBING]
_STORED = tuple(each.name for each in fields(Row) if each.init)
_TEXTS = (
    "parent_id",
    "reason",
    "error_type",
    "output",
    "query",
    "forced_end",
    "target",
    "call_id",
    "reply_id",
)
_NUMBERS = ("start_ns", "end_ns", "output_size", "task")


def encoded(format: str, rows: Iterable[Row], **more: object) -> str:
    """One line of ASCII, which survives any pipe, column or queue."""
    steps = [_stored(row) for row in rows]
    return json.dumps({"format": format, "version": VERSION, **more, "steps": steps}, separators=(",", ":"))


def _stored(row: Row) -> dict[str, object]:
    values = ((name, getattr(row, name)) for name in _STORED)
    return {name: value for name, value in values if value is not None and value is not False}


def decoded(format: str, data: object) -> tuple[Mapping[str, Any], list[Row]]:
    """The document, and its rows with parents first. A `ValueError` says what is wrong with it."""
    if isinstance(data, (str, bytes, bytearray)):
        try:
            data = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"not JSON (cut off?): {error}") from None
    if not isinstance(data, Mapping):
        raise ValueError(f"a JSON object was expected, not {type(data).__name__}")
    if data.get("format") != format:
        raise ValueError(f"its format is {name_of(data.get('format'))!r}, not {format!r}")
    if data.get("version") != VERSION:
        version = name_of(repr(data.get("version")))
        raise ValueError(f"its version is {version}, and this truespan reads {VERSION}")
    if not isinstance(data.get("steps"), list):
        raise ValueError("it has no list of steps")
    rows: dict[str, Row] = {}
    for number, step in enumerate(data["steps"], 1):
        row = _row(number, step)
        if row.id not in rows:
            rows[row.id] = row if row.parent_id in rows else replace(row, parent_id=None)
        elif row.outcome is not Outcome.UNKNOWN:  # a recorded state wins over none, in either order
            rows[row.id] = replace(row, parent_id=rows[row.id].parent_id)
    return data, list(rows.values())


def _row(number: int, step: object) -> Row:
    if not isinstance(step, Mapping):
        raise ValueError(f"step {number} is {type(step).__name__}, not an object")
    if step.get("kind") not in _KINDS:
        raise ValueError(f"step {number} has the unknown kind {name_of(step.get('kind'))!r}")
    # Earlier releases stored a node as a tool.
    kind = Kind.NODE if step.get("exact_kind") == Kind.NODE else Kind(step["kind"])
    known: dict[str, Any] = {name: step[name] for name in _TEXTS if isinstance(step.get(name), str)}
    # A document store may give a whole number back as a float.
    numbers = (name for name in _NUMBERS if type(step.get(name)) in (int, float))
    known.update((name, int(step[name])) for name in numbers if 0 <= step[name] < 2**63)
    outcome = read_outcome(step.get("outcome"))
    if outcome in FAILURES and not known.get("reason"):
        known["reason"] = NO_REASON
    return Row(
        id=str(step.get("id") or f"step-{number}"),
        kind=kind,
        name=name_of(step.get("name") or ""),
        outcome=outcome,
        detached=step.get("detached") is True,
        **known,
    )


def notices_in(document: Mapping[str, Any]) -> set[Given]:
    listed = document.get("notices")
    return {
        Given(*each)
        for each in (listed if isinstance(listed, list) else ())
        if isinstance(each, list) and list(map(type, each)) == [str, bool, str] and each[2]
    }
