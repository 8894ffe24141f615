"""How a swarm or a graph ended. Both can return their failure."""

from __future__ import annotations

from typing import Any

from ...kit import SUCCESS, Step, Verdict, failure
from .agents import Invocation, current


class TeamScope(Invocation):
    def node_of(self, member: object) -> str | None:
        return next((key for key, node in self.source.nodes.items() if node.executor is member), None)

    def session_id(self) -> object:
        return getattr(self.source.session_manager, "session_id", None)

    def verdict_of(self, step: Step, result: Any) -> Verdict:
        if result.status.name == "INTERRUPTED":
            return self.paused(step, result.interrupts)
        cause = _first_failure(result)
        if (cause is not None or result.status.name == "FAILED") and step.unanswered is None:
            # A swarm's member that timed out, or that a hook refused, leaves no result.
            node = getattr(self.source.state, "current_node", None)
            stopped = f"{node.node_id if node else 'it'} was stopped before it finished"
            step.gave_up(failure(stopped if cause is None else cause))
        return SUCCESS


def limits_checked(answer: tuple[bool, str], *_: object) -> None:
    if not answer[0] and isinstance(scope := current.get(), TeamScope) and scope.step is not None:
        scope.step.out_of_budget(answer[1])


def _first_failure(result: Any) -> object:
    """The exception of the first node that failed. A node can be a team, or a class of the application's."""
    for name, node in getattr(result, "results", {}).items():
        if isinstance(node.result, Exception):
            return node.result
        if "FAILED" in (node.status.name, getattr(node.result, "status", node.status).name):
            return _first_failure(node.result) or f"{name} failed"
    return None
