"""The line that a person reads for a step."""

from __future__ import annotations

import functools
import json

from .end_user import without_markup
from .names import words_of
from .outcomes import AGENTS, Kind, Outcome
from .text import MAX_NAME_BYTES, capped

# By outcome, None being "running": the label of an agent, of a search, and of any other step.
_LABELS = {
    None: ("{name} is working", "Searching {query}", "{name} is running"),
    Outcome.SUCCESS: ("{name} finished", "Searched {query}", "{name} finished"),
    Outcome.ERROR: ("{name} could not finish", "Search failed {query}", "{name} failed"),
    Outcome.CANCELLED: ("{name} could not finish", "Search failed {query}", "{name} failed"),
    Outcome.INTERRUPTED: ("{name} was interrupted", "Search interrupted {query}", "{name} was interrupted"),
    Outcome.UNKNOWN: ("{name}: outcome unknown", "Search outcome unknown {query}", "{name}: outcome unknown"),
}
_QUERY_KEYS = ("query", "q", "search_query", "question", "input")


@functools.lru_cache(maxsize=1024)
def label_for(kind: Kind, name: str, outcome: Outcome | None, query: str | None) -> str:
    agent, search, other = _LABELS[outcome]
    form = agent if kind in AGENTS else search if _is_search(kind, name) else other
    return form.format(name=without_markup(name) or "A step", query=without_markup(query or "")).rstrip()


def query_of(kind: Kind, name: str, captured_input: str | None) -> str | None:
    """What a search looked for. The input is there only when capture is on, and is already redacted."""
    if captured_input is None or not _is_search(kind, name):
        return None
    query: object = captured_input
    if captured_input.startswith("{"):
        try:
            arguments = json.loads(captured_input)
        except (ValueError, RecursionError):  # cut off at the cap
            return None
        query = next((arguments[key] for key in _QUERY_KEYS if key in arguments), None)
    return capped(" ".join(query.split()), MAX_NAME_BYTES) if isinstance(query, str) else None


def _is_search(kind: Kind, name: str) -> bool:
    return kind is Kind.RETRIEVAL or (kind is Kind.TOOL and "search" in words_of(name))
