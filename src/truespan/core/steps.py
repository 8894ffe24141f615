"""The record of one run, delegation, node, tool call, model call or retrieval."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any, Protocol, TypeVar

from .forks import after_fork
from .outcomes import Kind, Verdict
from .passing_on import Origin, origin_of, passes_on

# By the names in `conventions.attributes`. A value of None is left out.
Attributes = dict[str, Any]

S = TypeVar("S", bound="Step")

# A deeper step is placed beside its parent, which bounds every walk over a step's ancestors.
MAX_DEPTH = 2000

# Our own, since the application may seed the module's. `os.urandom` would give up the GIL for each step.
_ids = random.Random()
after_fork(_ids.seed)


class Listener(Protocol):
    """Hears `started` and then `ended`, once each, for a step. Never called under the ledger's lock."""

    def started(self, step: Any) -> None:
        return

    def ended(self, step: Any) -> None:
        return

    def late(self, step: Any, verdict: Verdict, time_ns: int) -> None:
        """The real result of a step that had been force-ended."""
        return


class Step:
    """The defaults are on the class, so that a step pays only for the fields that it sets."""

    # Captured content: redacted and capped, or None when capture is off.
    input: str | None = None
    output: str | None = None
    output_size: int | None = None
    # It outlives a parent that fails.
    detached = False
    # False for plumbing, and for a second span of one call: those get no row, count or metric.
    # An observed step may say what it is only at its end, so this, `kind` and `name` can change until then.
    is_counted = True

    # How much longer than the ledger's limit it may stay open.
    grace_ns = 0.0

    # The answer rule's; see `answers`.
    is_loop = False
    is_side_call = False
    unanswered: Verdict | None = None
    unanswered_ns = 0
    # For an agent, until it ends: its output as it was given, or True for other evidence of an answer.
    result: object = None
    # For an open step whose work is done: how and when it will have ended, unless a later verdict comes.
    expected: tuple[Verdict, int] | None = None

    # The rest is the ledger's to write.
    verdict: Verdict | None = None
    end_ns = 0
    failed_steps = 0
    failed_delegations = 0
    # False for a node that was stopped, or that only passes on a failure beneath it.
    counts_as_failure = False
    # For a node: the latest errors beneath it, but not beneath another node.
    errors_beneath: tuple[Origin, ...] = ()
    # The ledger's open steps, while this is one of them.
    registry: dict[Step, None] | None = None
    # The nearest open ancestor. `children` are the open steps for which this step is that.
    holder: Step | None = None
    # Whether a child was cancelled, and waits for this step's end to show why.
    holds_cancelled = False
    # Whether the listeners have heard of its start.
    announced = False
    # Whether it was ended by force, and its real result may still come.
    awaits_result = False

    def __init__(
        self,
        kind: Kind,
        name: str,
        parent: Step | None,
        start_ns: int,
        listeners: tuple[Listener, ...],
        start_attributes: Attributes,
    ) -> None:
        if parent is not None and parent.depth >= MAX_DEPTH:
            parent = parent.parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.id = _ids.randbytes(8).hex()
        self.kind = kind
        self.name = name
        self.parent: Step | None = parent
        self.start_ns = start_ns
        self.listeners = listeners
        self.start_attributes = start_attributes
        self.end_attributes: Attributes = {}
        self.children: dict[Step, None] = {}

    def attribute(self, key: str) -> Any:
        value = self.end_attributes.get(key)
        return self.start_attributes.get(key) if value is None else value

    def count_own_failure(self, verdict: Verdict) -> None:
        """Count this step's failure in its ancestors."""
        is_own = verdict.is_error and not verdict.forced
        is_node = self.kind is Kind.NODE
        self.counts_as_failure = not is_node or (is_own and not passes_on(verdict, self.errors_beneath))
        if self.counts_as_failure and self.parent is not None:
            self.parent.count_failures(1, self.kind is Kind.DELEGATION)
        node = self.parent if is_own else None
        while node is not None and node.kind is not Kind.NODE:
            node = node.parent
        if node is not None:
            node.errors_beneath = (*node.errors_beneath[-15:], origin_of(verdict))

    def count_failures(self, steps: int, delegations: int) -> None:
        """Count failures beneath this step, and so beneath each of its ancestors."""
        step: Step | None = self
        while step is not None:
            step.failed_steps += steps
            step.failed_delegations += delegations
            step = step.parent

    def drop_references(self) -> None:
        """Let go of the application's objects, since work that outlives an ended step keeps that step."""
        if self.verdict is not None and self.verdict.exception is not None:
            self.verdict = self.verdict._replace(exception=None)
        self.result = self.expected = None

    def is_within(self, ancestor: Step) -> bool:
        step: Step | None = self
        while step is not None and step.depth > ancestor.depth:
            step = step.parent
        return step is ancestor

    def open_descendants(self: S) -> Iterator[S]:
        """Parents before children. A detached step and its work are left out."""
        queue: list[Any] = [self]
        for step in queue:
            for child in list(step.children):
                if not child.detached:
                    queue.append(child)
                    yield child
