"""What an A2A event says of its task. A failed task is a good response, so only its state tells."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...kit import INTERRUPTED, SUCCESS, Outcome, Verdict, failure

TASK_ID = "a2a.task.id"
NO_FINAL_STATE = Verdict(Outcome.UNKNOWN, "the task was left with no final state")

# The values of the protocol's `TaskState`. In any other state a task is still under way.
_COMPLETED, _FAILED, _CANCELED, _INPUT_REQUIRED, _REJECTED, _AUTH_REQUIRED = range(3, 9)
_NO_FAILURES = {_COMPLETED: SUCCESS, _INPUT_REQUIRED: INTERRUPTED, _AUTH_REQUIRED: INTERRUPTED}
# The outcome, the reason if the status gives none, and the error type.
_FAILURES = {
    _FAILED: (Outcome.ERROR, "the task failed", "task_failed"),
    _REJECTED: (Outcome.ERROR, "the task was rejected", "task_rejected"),
    _CANCELED: (Outcome.CANCELLED, "the task was canceled", "task_canceled"),
}


def is_message(event: Any) -> bool:
    return bool(event.DESCRIPTOR.name == "Message")


def is_task(event: Any) -> bool:
    return bool(event.DESCRIPTOR.name == "Task")


def verdict_of(event: Any) -> Verdict | None:
    """For a message, a task, or an update of its status or artifacts. None if the work goes on."""
    if is_message(event):
        return SUCCESS
    if (status := getattr(event, "status", None)) is None:
        return None
    if status.state not in _FAILURES:
        return _NO_FAILURES.get(status.state)
    outcome, reason, error_type = _FAILURES[status.state]
    return failure(text_of(status.message.parts) or reason, error_type)._replace(outcome=outcome)


def text_of(parts: Iterable[Any]) -> str:
    return "\n".join(part.text for part in parts if part.text)


class Answer:
    """The text of a task's result: its artifacts, or else its last message."""

    def __init__(self) -> None:
        self._artifacts: dict[str, list[str]] = {}
        self._message = ""

    def add(self, event: Any) -> None:
        if is_message(event):
            self._message = text_of(event.parts)
        elif hasattr(event, "status"):
            self._message = text_of(event.status.message.parts)
            for artifact in getattr(event, "artifacts", ()):
                self._artifacts[artifact.artifact_id] = [text_of(artifact.parts)]
        elif event.append:
            self._artifacts.setdefault(event.artifact.artifact_id, []).append(text_of(event.artifact.parts))
        else:
            self._artifacts[event.artifact.artifact_id] = [text_of(event.artifact.parts)]

    @property
    def text(self) -> str | None:
        return "\n".join(map("".join, self._artifacts.values())) or self._message or None
