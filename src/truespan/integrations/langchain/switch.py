"""Adds the handler to every LangChain run in the process."""

from __future__ import annotations

from typing import Any, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from . import embeddings, peers
from .call_scopes import LANGCHAIN
from .handler import Callbacks
from .patches import PATCHES, apply_patches


class _Handler(Callbacks, BaseCallbackHandler):
    pass


class _Switch:
    """Stands in for the hook's ContextVar. A hook cannot be removed, and a ContextVar is not process-wide."""

    handler: _Handler | None = None

    def get(self) -> _Handler | None:
        return self.handler if LANGCHAIN.is_tracing() else None


_switch = _Switch()
register_configure_hook(cast(Any, _switch), inheritable=True, handle_class=cast(Any, Callbacks))


def install() -> None:
    _switch.handler = _Handler()
    apply_patches()
    peers.PATCHES.apply()


def uninstall() -> None:
    _switch.handler = None
    peers.PATCHES.undo()
    embeddings.PATCHES.undo()
    PATCHES.undo()
