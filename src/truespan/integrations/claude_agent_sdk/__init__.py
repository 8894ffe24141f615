"""The Claude Agent SDK. Its agents run in the Claude Code CLI, whose frames `session` reads.

The SDK's hooks and typed messages leave out a sub-agent's failure, a denial and the times. So the raw frames
are read from the transport.
"""

from __future__ import annotations

import contextvars
import os
from collections.abc import AsyncIterator
from typing import Any

from ...kit import (
    INTEGRATIONS,
    INTERRUPTED,
    UNKNOWN,
    Outcome,
    Patch,
    StepScope,
    Verdict,
    before,
    scoped,
    verdict_of_exception,
)
from .session import Session

CLAUDE = INTEGRATIONS["claude_agent_sdk"]
# With both set, the CLI's own spans have the tokens.
_OWN_TRACING = ("CLAUDE_CODE_ENABLE_TELEMETRY", "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA")

_opening: contextvars.ContextVar[_Opening | None] = contextvars.ContextVar("truespan-claude", default=None)


class _Connection:
    """One process of the CLI."""

    is_read = False
    # The last prompt's context, if that is traced. The SDK's reading task has the context of `connect()`.
    _context: contextvars.Context | None = None
    # How the run ends if the client disconnects now.
    on_leaving = INTERRUPTED

    def __init__(self, options: Any) -> None:
        variables = {**os.environ, **getattr(options, "env", {})}
        traces_itself = all(variables.get(name) in ("1", "true") for name in _OWN_TRACING)
        self.session = Session(CLAUDE, counts_tokens=not (traces_itself or CLAUDE.has_peer()))
        self._resumes = getattr(options, "resume", None)

    def prompted(self, prompt: object) -> None:
        if CLAUDE.is_tracing():
            self._context, self.on_leaving = contextvars.copy_context(), INTERRUPTED
            self.session.prompted(prompt if isinstance(prompt, str) else None, self._resumes)
        else:
            self.close(UNKNOWN)

    def close(self, verdict: Verdict) -> None:
        self._context = None
        self.session.close(verdict)

    async def read(self, frames: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            async for frame in frames:
                if self._context is not None:
                    CLAUDE.guard.call(self._context.run, self.session.read, frame)
                yield frame
        except Exception as error:
            with CLAUDE.guard:
                self.close(verdict_of_exception(error))
            raise
        CLAUDE.guard.call(self.close, UNKNOWN)


class _Transport:
    """Stands in for the transport, which may be the application's own, and overhears its frames."""

    def __init__(self, transport: Any, connection: _Connection) -> None:
        self._transport, self.connection = transport, connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def read_messages(self) -> AsyncIterator[Any]:
        return self.connection.read(self._transport.read_messages())


class _Opening(StepScope):
    """`query()` from its start to its end, or a client's `connect()`."""

    variable = _opening

    def __init__(self, options: Any, prompt: object) -> None:
        self.connection = _Connection(options)
        if prompt is not None:
            self.connection.prompted(prompt)
        super().__init__(self.connection.session.step_for())

    def returned(self, value: Any) -> None:
        pass

    def raised(self, error: BaseException) -> None:
        self.connection.close(verdict_of_exception(error))


class _Receive(StepScope):
    """The CLI works on when its reader is cancelled. If the client then disconnects, that was the cause."""

    attaches = False

    def __init__(self, connection: _Connection) -> None:
        super().__init__(None)
        self._connection, connection.on_leaving = connection, INTERRUPTED

    def raised(self, error: BaseException) -> None:
        if (verdict := verdict_of_exception(error)).outcome is Outcome.CANCELLED:
            self._connection.on_leaving = verdict._replace(exception=None)


class _Inside(StepScope):
    """Makes a tool current while its handler runs. Its result's frame ends it."""

    def end(self, value: object, error: BaseException | None) -> None:
        pass


def _connection_of(query: Any) -> _Connection | None:
    transport = getattr(query, "transport", None)
    return transport.connection if isinstance(transport, _Transport) else None


def _prompt_in(args: Any, kwargs: Any) -> object:
    return args[0] if args else kwargs.get("prompt")


def _queried(_: Any, args: Any, kwargs: Any) -> StepScope:
    return _Opening(kwargs.get("options"), _prompt_in(args, kwargs))


def _connects(client: Any, args: Any, kwargs: Any) -> StepScope:
    return _Opening(client.options, _prompt_in(args, kwargs))


def _starts_reading(query: Any, *_: Any) -> None:
    if (scope := _opening.get()) is not None and not scope.connection.is_read:
        scope.connection.is_read, query.transport = True, _Transport(query.transport, scope.connection)


def _prompted(client: Any, args: Any, kwargs: Any) -> None:
    if (connection := _connection_of(client._query)) is not None:
        connection.prompted(_prompt_in(args, kwargs))


def _receives(client: Any, *_: Any) -> StepScope | None:
    return None if (connection := _connection_of(client._query)) is None else _Receive(connection)


def _disconnects(client: Any, *_: Any) -> None:
    # A `connect()` that fails disconnects first, and then has the better reason.
    if (connection := _connection_of(client._query)) is not None and client._query._initialized:
        connection.close(connection.on_leaving)


def _tool_is_called(query: Any, args: Any, kwargs: Any) -> StepScope | None:
    connection, message = _connection_of(query), args[1]
    if connection is None or message.get("method") != "tools/call":
        return None
    call_id = (message["params"].get("_meta") or {}).get("claudecode/toolUseId")
    return _Inside(connection.session.step_for(call_id))


_CLIENT, _QUERY = "claude_agent_sdk.client", "claude_agent_sdk._internal.query"
PATCHES = CLAUDE.patches(
    [
        # Applications import `query` by name, perhaps before we load.
        Patch("claude_agent_sdk._internal.client", "InternalClient.process_query", scoped(_queried)),
        Patch(_QUERY, "Query.start", before(_starts_reading)),
        Patch(_QUERY, "Query._handle_sdk_mcp_request", scoped(_tool_is_called), hides=()),
        Patch(_CLIENT, "ClaudeSDKClient.connect", scoped(_connects)),
        Patch(_CLIENT, "ClaudeSDKClient.query", before(_prompted)),
        Patch(_CLIENT, "ClaudeSDKClient.receive_messages", scoped(_receives), hides=()),
        Patch(_CLIENT, "ClaudeSDKClient.receive_response", scoped(_receives), hides=()),
        Patch(_CLIENT, "ClaudeSDKClient.disconnect", before(_disconnects)),
    ]
)
install, uninstall = PATCHES.apply, PATCHES.undo
