"""The events that a runtime gives to a `Recorder`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass

from .outcomes import Kind, Outcome

_KINDS = [kind for kind in Kind if kind is not Kind.PLUMBING]


@dataclass(frozen=True, slots=True)
class Started:
    """A step began. `kind` is `run`, `delegation`, `tool`, `model`, `retrieval` or `node`."""

    id: Hashable
    kind: Kind | str
    name: str
    _: KW_ONLY
    parent_id: Hashable | None = None
    time_ns: int | None = None
    input: object = None
    call_id: str | None = None
    conversation_id: str | None = None
    # For a tool that carries a delegation: the agent that takes the work.
    target: str | None = None
    # For a delegation that is meant to outlive its parent.
    detached: bool = False
    # For a run. The user passes to every step beneath it; only the keys that `metadata=` names are exported.
    user_id: str | None = None
    tags: Iterable[str] | None = None
    metadata: Mapping[str, object] | None = None

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ValueError(f"kind must be one of {', '.join(_KINDS)}, not {self.kind!r}")
        object.__setattr__(self, "kind", Kind(self.kind))


@dataclass(frozen=True, slots=True)
class Finished:
    """A step ended. There is no default outcome, and a word that is none of the five means `unknown`."""

    id: Hashable
    outcome: Outcome | str
    _: KW_ONLY
    reason: object = None
    error_type: str | None = None
    time_ns: int | None = None
    output: object = None
    input_tokens: int | None = None
    output_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.outcome is None:
            raise TypeError("a finished event needs an outcome; say 'unknown' if there is no evidence")
