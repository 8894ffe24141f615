"""What sets one library's spans apart."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final, Literal, NamedTuple

from ...core.outcomes import Kind, Outcome, Verdict
from ..span_record import SpanRecord

# Plumbing that is the run when it is outermost and holds real work, as a LangChain chain is.
CHAIN: Final = "chain"
# An agent reads as a run: only its ancestors show that it is a delegation.
Role = Kind | Literal["chain"]


class FailedCall(NamedTuple):
    """A failure that has no span, but that another span tells of."""

    # The tool's name. None means that the agent itself has failed.
    name: str | None
    reason: str
    error_type: str
    call_id: str | None = None
    # The agent that the call hands work to.
    target: str | None = None


def decoded(text: object) -> object:
    """The value of an attribute that holds JSON. None if it has none, or was cut off."""
    try:
        return json.loads(text) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return None


class Dialect(NamedTuple):
    name: str

    # The attribute that says what a span is, in any scope, and its values.
    role_key: str = ""
    roles: Mapping[str, Role] = {}
    # Attributes for a step's name, a tool's arguments, and a step's output.
    names: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    # The prefix of its token counts, and the attributes for input and output tokens.
    usage: str = ""
    tokens: tuple[str, ...] = ()
    # Exceptions that are no errors, by class name, with or without the module.
    control_flow: Mapping[str, Outcome] = {}

    # The fields from here to `leaks` hold for the spans of these scopes, and of the modules under them.
    scopes: tuple[str, ...] = ()
    # What a span is, by its name and attributes, before `role_key` is asked. Many start with no attributes.
    role: Callable[[str, Mapping[str, Any]], Role | None] | None = None
    # The verdict that an ended span's structure proves, whatever its status says.
    evidence: Callable[[SpanRecord, Role], Verdict | None] | None = None
    # Whether an attribute, of a span or of an event, holds content that the library records by default.
    is_content: Callable[[str], bool] | None = None
    # A regular expression for the names that it gives to agents that have none of their own.
    default_names: str = ""
    # Whether an agent's span is a model-and-tools cycle, to which the answer rule applies.
    loops: bool = False
    # The failed calls that a span tells of: a chain its own, and any other those of the reply before it.
    failed_calls: Callable[[SpanRecord], Iterable[FailedCall]] | None = None
    # The verdict of a loop that returns although its last reply asked for tools.
    after_tools: Verdict | None = None
    # The verdict of a call that was asked for, where the loop goes on and no tool has a span.
    lost_call: Verdict | None = None
    # It sets OK on each step that succeeds, so no status means no outcome.
    marks_success: bool = False
    # It records the conventions' metrics itself, such as `gen_ai.client.token.usage`.
    counts_tokens: bool = False
    # The kinds of span that it can leave open when their agent ends.
    leaks: tuple[Kind, ...] = ()

    # For an instrumentation of other libraries: the package that holds one subpackage for each.
    package: str = ""
    # The ways from its LangChain handler, or its processor for OpenAI Agents, to its tracer.
    tracers: tuple[str, ...] = ()
