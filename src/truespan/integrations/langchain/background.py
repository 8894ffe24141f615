"""deepagents' background sub-agents. They run on a server, so only the agent's state shows them."""

from __future__ import annotations

import json
from typing import Any

from ...kit import SUCCESS, UNKNOWN, Kind, Step, Verdict, attr, failure, values
from .runs import GraphRecord
from .starts import Starter

STATE_KEY = "async_tasks"
TOOLS = ("start_async_task", "check_async_task", "list_async_tasks")


def note_tasks(starter: Starter, graph: GraphRecord, parent: Step, tasks: Any, answer: str = "") -> None:
    """Write a delegation for each launch, whose outcome is unknown, and one for each newly seen end."""
    for task_id, task in tasks.items() if type(tasks) is dict else ():
        known = graph.tasks.get(task_id)
        graph.tasks = {**graph.tasks, task_id: task}
        is_same = all(values.field(known, key) == values.field(task, key) for key in ("status", "run_id"))
        if is_same or values.field(task, "last_updated_at") != values.field(task, "last_checked_at"):
            continue
        verdict = UNKNOWN if parent.name == TOOLS[0] else _ending(values.field(task, "status"), answer)
        if verdict is not None:
            name = values.field(task, "agent_name")
            starter.infer(Kind.DELEGATION, name, parent, {attr.DETACHED: True}).finish(verdict)


def _ending(status: object, answer: str) -> Verdict | None:
    if status == "timeout":
        return failure("the background task ran too long and was stopped", "timeout")
    if status == "error":
        detail = json.loads(answer).get("error") if answer.startswith('{"status": "error"') else None
        return failure(detail or "the background task failed")
    return SUCCESS if status == "success" else None
