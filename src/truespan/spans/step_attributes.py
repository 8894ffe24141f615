"""A step's attributes, as they go on a span."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from ..conventions import attributes as attr
from ..core import settings
from ..core.content import as_messages
from ..core.outcomes import AGENTS, Kind, Outcome
from ..core.steps import Step
from ..core.text import MAX_NAME_BYTES, name_of, printable, redacted

_NUMBERS = (int, float, bool)
_MAX_INTEGER = 2**63
_MAX_DESCRIPTION_BYTES = 500


def cleaned(given: Mapping[str, Any]) -> dict[str, Any]:
    """Values that OTLP can encode, and that are capped."""
    attributes: dict[str, Any] = {}
    for key, value in given.items():
        if value is None:
            continue
        kind = type(value)
        if key in attr.DESCRIPTIONS:
            value = _description(printable(value), settings.current)
        elif kind is str:
            if not (value and len(value) <= MAX_NAME_BYTES and value.isascii()) and key not in attr.CONTENT:
                value = name_of(value)
        elif kind in _NUMBERS:
            if kind is int and abs(value) >= _MAX_INTEGER:
                value = name_of(value)
        else:
            value = tuple(map(name_of, value)) if isinstance(value, (tuple, list)) else name_of(value)
        attributes[key] = value
    if attr.TARGET in attributes:
        attributes[attr.TRANSFER_TARGET] = attributes[attr.TARGET]
    return attributes


@functools.lru_cache(maxsize=256)
def _description(text: str, _settings: object) -> str:
    """It is the same at each call of a tool, and so is what one hook makes of it."""
    return redacted(text, _MAX_DESCRIPTION_BYTES)


def input_attributes(step: Step) -> dict[str, Any]:
    if step.input is None:
        return {}
    attributes = {attr.BY_KIND[step.kind].input: step.input}
    if step.kind is not Kind.MODEL:
        attributes[attr.INPUT_VALUE] = step.input
    if step.kind in AGENTS:
        attributes[attr.INPUT_MESSAGES] = as_messages("user", step.input)
    return attributes


def result_attributes(step: Step) -> dict[str, Any]:
    attributes = cleaned(step.end_attributes) if step.end_attributes else {}
    if step.output_size is not None:
        attributes[attr.OUTPUT_SIZE] = step.output_size
    if step.output is not None:
        attributes[attr.BY_KIND[step.kind].output] = step.output
        if step.kind in (*AGENTS, Kind.NODE, Kind.RETRIEVAL):
            attributes[attr.OUTPUT_VALUE] = step.output
        if step.kind in AGENTS:
            answered = step.verdict is None or step.verdict.outcome is Outcome.SUCCESS
            attributes[attr.OUTPUT_MESSAGES] = as_messages(
                "assistant", step.output, "stop" if answered else "error"
            )
    return attributes


def without_tokens(attributes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if not key.startswith(attr.USAGE_PREFIX)}


def count_attributes(failed_steps: int, failed_delegations: int) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        attr.FAILED_STEPS: failed_steps,
        attr.FAILED_DELEGATIONS: failed_delegations,
    }
    if failed_delegations:
        attributes[attr.HAS_FAILED_DELEGATION] = True
    return attributes
