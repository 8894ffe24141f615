"""The notice as a LangChain agent middleware."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from langchain.agents.middleware.types import AgentMiddleware, AgentState, PrivateStateAttr
from typing_extensions import NotRequired

from ..core import guard
from ..core.rows import Row
from ..turn import notice
from ..turn.watching import WatchedTurn, watch

_KEY = "truespan_turn_id"
# A run that dies or stays paused never reaches `after_agent`, so the oldest are forgotten.
_MAX_RUNS = 1024
_guard = guard.Guard("the notice middleware")


class _State(AgentState[Any]):
    truespan_turn_id: NotRequired[Annotated[str, PrivateStateAttr]]


class _ToolCall(NamedTuple):
    turn: WatchedTurn
    call_id: str | None
    reply_id: str | None

    def rows(self) -> Iterator[Row]:
        """The model's call is outside this turn, so the state says which reply asked for the tool."""
        for row in self.turn.steps:
            yield row if row.parent_id else replace(row, call_id=self.call_id, reply_id=self.reply_id)


class NoticeMiddleware(AgentMiddleware[_State, Any]):
    """Annotates an agent's last message as `Turn.annotate` does. Needs no `watch()` or `instrument()`."""

    state_schema = _State

    def __init__(self, *, wording: notice.Wording | None = None) -> None:
        super().__init__()
        notice.check_wording(wording)
        self._wording = wording
        self._lock = threading.Lock()
        self._runs: dict[str, list[_ToolCall]] = {}

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any]:
        return {_KEY: uuid.uuid4().hex}

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        with self._watch(request):
            return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        with self._watch(request):
            return await handler(request)

    def after_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        with self._lock:
            calls = self._runs.pop(state.get("truespan_turn_id", ""), None)
        if not calls:
            return None
        with _guard:
            rows = [row for call in calls for row in call.rows()]
            last = state["messages"][-1]
            content = notice.annotated(last.content, rows, self._wording, set())
            if content is not last.content:
                return {"messages": [last.model_copy(update={"content": content})]}
        return None

    def _watch(self, request: Any) -> WatchedTurn:
        """Hooks run in separate contexts, so no one block can span the run. Each tool call gets its own."""
        turn = watch()
        with _guard:
            if (run_id := request.state.get(_KEY)) is None:
                return turn
            reply_id = next(
                (each.id for each in reversed(request.state["messages"]) if each.type == "ai"), None
            )
            with self._lock:
                calls = self._runs.setdefault(run_id, [])
                if calls:
                    turn.share_history(calls[0].turn)
                calls.append(_ToolCall(turn, request.tool_call.get("id"), reply_id))
                if len(self._runs) > _MAX_RUNS:
                    del self._runs[next(iter(self._runs))]
        return turn
