"""The dialect of Mastra."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...core.answers import NO_ANSWER
from ...core.outcomes import AGENTS, INTERRUPTED, UNKNOWN, Kind, Outcome, Verdict, verdict_for
from ..span_record import SpanRecord
from . import vercel
from .dialect import Dialect, FailedCall, Role, decoded


def _role(name: str, attributes: Mapping[str, Any]) -> Role | None:
    """A processor's span has the prompt, which the model's span lacks."""
    return Kind.PLUMBING if attributes.get("mastra.span.type") == "processor_run" else None


def _evidence(span: SpanRecord, role: Role) -> Verdict | None:
    """It sets OK on a run however that returned."""
    if role not in AGENTS or span.status == "ERROR":
        return None
    match decoded(span.attributes.get("mastra.agent_run.output")):
        case {"status": "aborted"}:
            return verdict_for(Outcome.CANCELLED, "the run was aborted", "AbortError")
        case {"status": "suspended"}:
            return INTERRUPTED
    return None


def _failed_calls(span: SpanRecord) -> Iterator[FailedCall]:
    match decoded(span.attributes.get("mastra.processor_run.input")):
        case {"prompt": messages}:
            yield from vercel.refused_calls(messages)


DIALECT = Dialect(
    "Mastra",
    scopes=("@mastra/otel-exporter", "@mastra/otel-bridge"),
    role=_role,
    evidence=_evidence,
    failed_calls=_failed_calls,
    loops=True,
    after_tools=NO_ANSWER,
    lost_call=UNKNOWN,
    marks_success=True,
)
