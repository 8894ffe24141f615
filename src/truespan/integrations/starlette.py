"""Starlette and FastAPI cancel a stream whose client has left. A user who presses Stop is no failure."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from ..kit import INTEGRATIONS, Patch, Reader, around

# The cancellation follows at once. A later one, in work that the request left running, has another cause.
_SECONDS = 5.0


class _Client(Reader):
    """Overhears one request's ASGI messages."""

    attaches = False
    _left_at: float | None = None
    _is_answered = False

    def __init__(self, receive: Callable[[], Any], send: Callable[[Any], Any]) -> None:
        super().__init__()
        self._receive, self._send = receive, send

    @property
    def has_left(self) -> bool:
        return self._left_at is not None and time.monotonic() - self._left_at < _SECONDS

    async def receive(self) -> Any:
        message = await self._receive()
        # A server also says this after the whole response has gone out.
        if message.get("type") in ("http.disconnect", "websocket.disconnect") and not self._is_answered:
            self._left_at = time.monotonic()
        return message

    async def send(self, message: Any) -> None:
        if message.get("type") == "http.response.body" and not message.get("more_body"):
            self._is_answered = True
        try:
            await self._send(message)
        except OSError:  # since ASGI 2.4, how a server says that the client has gone
            self._left_at = time.monotonic()
            raise


def _serve(call: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """No coroutine function: uvicorn takes an application for a factory unless `app()` raises at once."""
    if len(args) != 3 or args[0].get("type") == "lifespan":
        return call(*args, **kwargs)
    return _serve_client(call, args, kwargs)


async def _serve_client(call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    client = _Client(*args[1:])
    with client:
        return await call(args[0], client.receive, client.send, **kwargs)


# No hook is told of a disconnect, and a middleware would have to be added to each application.
PATCHES = INTEGRATIONS["starlette"].patches(
    [Patch("starlette.applications", "Starlette.__call__", around(_serve), hides=())]
)
install, uninstall = PATCHES.apply, PATCHES.undo
