"""A run's `error_handlers`. An answer from one of them looks like the agent's own."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

from . import tools
from .calls import SDK
from .runs import Run

_INVALID_ANSWER = "invalid_final_output"


def listening(run: Run, handlers: dict[str, Any] | None) -> dict[str, Any]:
    """The application's handlers, wrapped. One is added to hear of invalid answers, and never answers."""
    given = {kind: each for kind, each in (handlers or {}).items() if each is not None}
    return {
        kind: partial(_handle, run, kind, each) for kind, each in {_INVALID_ANSWER: None, **given}.items()
    }


async def _handle(run: Run, kind: str, handler: Any, failed: Any) -> Any:
    if kind == _INVALID_ANSWER:
        SDK.guard.call(tools.answer_was_invalid, run, failed)
    answer = None if handler is None else handler(failed)
    if inspect.isawaitable(answer):
        answer = await answer
    if answer is not None:
        SDK.guard.call(run.rescue, failed.error)
    return answer
