"""A call of Strands' `A2AAgent`, which has no span and returns a failed task as an answer."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from ...kit import (
    INTERRUPTED,
    SUCCESS,
    UNKNOWN,
    Kind,
    Step,
    StepScope,
    Verdict,
    attr,
    cancelled,
    context,
    failure,
)
from .agents import STRANDS, current


class _RemoteCall(StepScope):
    step: Step
    # The task as it was last seen. A reply that is a plain message has none.
    _task: Any = None

    def yielded(self, event: Any) -> None:
        if type(event.get("event")) is tuple:
            self._task = event["event"][0]
        elif "result" in event:
            self.step.set_output(str(event["result"]))
            self.step.finish(SUCCESS if self._task is None else self._verdict_of_task(self._task))

    def returned(self, value: Any) -> None:
        self.step.finish(UNKNOWN)  # unless a result has ended it

    def _verdict_of_task(self, task: Any) -> Verdict:
        self.step.describe({"a2a.task.id": task.id})
        state, message = task.status.state.value, task.status.message
        said = " ".join(getattr(part.root, "text", "") for part in (message.parts if message else ())).strip()
        if state in ("failed", "rejected"):
            return failure(said or f"the task's state is {state}", f"task_{state}")
        if state == "canceled":
            return cancelled(said or "the task was cancelled")
        return {"completed": SUCCESS, "input-required": INTERRUPTED, "auth-required": INTERRUPTED}.get(
            state, UNKNOWN
        )


def remote_agent_runs(agent: Any, args: Any, kwargs: Any) -> StepScope | None:
    if not STRANDS.is_tracing():
        return None
    server, outer, inside = urlsplit(agent.endpoint), current.get(), context.current_step()
    node_id = outer and outer.node_of(agent)
    # Strands learns the name on the agent's card only during the first call.
    tool_name = inside.name if inside is not None and inside.kind is Kind.TOOL else None
    name = agent.name or node_id or tool_name or server.hostname
    attributes = {attr.SERVER_ADDRESS: server.hostname, attr.SERVER_PORT: server.port}
    step = STRANDS.start(Kind.DELEGATION, name, None, attributes, args[0] if args else kwargs.get("prompt"))
    if node_id:
        step.task = None  # a member's input is its team's state
    return _RemoteCall(step)
