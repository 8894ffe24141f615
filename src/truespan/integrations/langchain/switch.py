"""Adds the handler to every LangChain run in the process."""

from __future__ import annotations

from typing import Any, cast

from langchain_core.tracers.context import register_configure_hook

from ...runtime.registry import INTEGRATIONS
from . import embeddings, peers
from .handler import CallbackHandler
from .patches import PATCHES


class _Switch:
    """Stands in for the hook's ContextVar. A hook cannot be removed, and a ContextVar is not process-wide."""

    handler: CallbackHandler | None = None

    def get(self) -> CallbackHandler | None:
        return self.handler if INTEGRATIONS["langchain"].is_tracing() else None


_switch = _Switch()
register_configure_hook(cast(Any, _switch), inheritable=True, handle_class=CallbackHandler)


def install() -> None:
    _switch.handler = CallbackHandler()
    peers.PATCHES.apply()


def uninstall() -> None:
    _switch.handler = None
    peers.PATCHES.undo()
    embeddings.uninstall()
    PATCHES.undo()
