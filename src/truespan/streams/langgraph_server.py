"""LangGraph Server's streams. The `events` mode wraps `astream_events`, and only it shows each step.

The server takes a run's pause and failure out of those events and sends them as parts of their own. They
are put back here, so that the LangChain reader needs to know nothing of the server.
"""

from __future__ import annotations

import re
from typing import Any

from .langchain import PAUSE
from .reader import Event

# A part's name is its mode, then `/` and a stage or `|` and a subgraph's namespace.
_MODE = re.compile(
    r"(events|metadata|error|end|gap|feedback|values|updates|messages|custom|checkpoints|tasks|debug|tools)"
    r"(?:[/|-].*)?"
)
_ABOUT_THE_RUN = ("events", "metadata", "error", "end", "gap", "feedback")
# What stands for a part that says nothing about any step.
NOTHING: Any = object()


class ServerParts:
    def __init__(self) -> None:
        # The id of the outermost run, while that is open.
        self._run_id: object = None
        self._modes: dict[str, None] = {}

    def event_in(self, record: Any) -> Any:
        """The event that a part holds or stands for. Any other record is given back."""
        if isinstance(record, dict):
            if "run_id" in record or "data" not in record:
                return record
            # A `StreamPart`'s fields, or a part of the SDK's second version.
            name, data, other = record.get("type" if "ns" in record else "event"), record["data"], record
        elif isinstance(record, (tuple, list)) and len(record) in (2, 3):
            name, data, other = record[0], record[1], record[1]
        else:
            return record
        match = _MODE.fullmatch(name) if isinstance(name, str) else None
        fields = data if isinstance(data, dict) else {}
        if match is None:
            return other
        mode = match[1]
        if mode == "events":
            self._note_run(fields)
            return data
        if mode not in _ABOUT_THE_RUN:
            self._modes[mode] = None
        elif mode == "metadata":
            self._run_id = None
        elif fields.keys() & {"type", "kind", "event"}:
            return other  # another format's event, which its server happened to name so
        if self._run_id is not None and mode == "error":
            run_id, self._run_id = self._run_id, None
            return {"event": "on_chain_error", "run_id": run_id, "data": {"error": data}}
        has_paused = PAUSE in fields or (isinstance(record, dict) and record.get("interrupts"))
        if self._run_id is not None and mode in ("values", "updates") and has_paused:
            return {"event": "on_chain_stream", "run_id": self._run_id, "data": {"chunk": {PAUSE: ()}}}
        return NOTHING

    def refusal(self) -> str | None:
        """What a stream was that held parts and no event."""
        if not self._modes:
            return None
        return (
            f"a LangGraph stream whose modes ({', '.join(self._modes)}) do not show each step: ask LangGraph "
            'Server for stream_mode=["events", "updates"], or a graph for astream_events'
        )

    def _note_run(self, event: Event) -> None:
        kind, run_id = event.get("event"), event.get("run_id")
        if self._run_id is None and kind == "on_chain_start" and not event.get("parent_ids"):
            self._run_id = run_id
        elif run_id == self._run_id and kind in ("on_chain_end", "on_chain_error"):
            self._run_id = None
