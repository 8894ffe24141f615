"""An agent's delegation over A2A, through CrewAI's own client. Each message is one delegation."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from ...kit import INTERRUPTED, SUCCESS, UNKNOWN, Kind, Step, attr, cancelled, context, failure, values
from .calls import CREW, Call

# The name of an agent whose card could not be read. Its address is not for an end user.
_UNNAMED = "remote agent"
_NO_FAILURES = {"completed": SUCCESS, "input-required": INTERRUPTED, "auth-required": INTERRUPTED}


class RemoteCall(Call):
    """Its step starts once CrewAI has read the agent's name from its card."""

    def __init__(self, endpoint: str, question: str) -> None:
        super().__init__(None, endpoint)
        self._address, self._question, self._start_ns = urlsplit(endpoint), question, CREW.now()

    def hear(self, event: Any) -> None:
        if event.type == "a2a_delegation_started":
            description = values.field(event.agent_card, "description")
            context.enter(self._started(event.a2a_agent_name, description))

    def returned(self, result: Any) -> None:
        step, state = self._started(), result["status"].value
        step.set_output(result.get("result"))
        if state == "canceled":
            step.finish_now(cancelled(result.get("error"), "task_canceled"))
        elif state in ("failed", "rejected"):
            step.finish(failure(result.get("error"), f"task_{state}"))
        else:
            step.finish(_NO_FAILURES.get(state, UNKNOWN))

    def raised(self, error: BaseException) -> None:
        self._started().raised(error)

    def _started(self, name: str | None = None, description: str | None = None) -> Step:
        if self.step is None:
            attributes = {
                attr.AGENT_DESCRIPTION: description,
                attr.SERVER_ADDRESS: self._address.hostname,
                attr.SERVER_PORT: self._address.port,
            }
            self.step = CREW.start(
                Kind.DELEGATION, name or _UNNAMED, None, attributes, self._question, time_ns=self._start_ns
            )
        return self.step


def delegation(_: object, _args: Any, kwargs: Any) -> Call | None:
    return RemoteCall(kwargs["endpoint"], kwargs["task_description"]) if CREW.is_tracing() else None
