"""Keeps the application's handlers hearing the start of an async completion model's call.

Once any handler is inline, as ours must be, langchain-core sends that start to inline handlers only.
The application would lose the call from `astream_events`, and from its other tracers.
"""

from __future__ import annotations

import asyncio
import copy
import functools
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.callbacks import manager as callbacks

from .call_scopes import is_our_handler


class _Probe(AsyncCallbackHandler):
    """Shows whether this version of the library skips handlers, so that none is told twice."""

    was_told = False

    async def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        self.was_told = True


async def around_llm_start(function: Any, manager: Any, args: Any, kwargs: Any) -> Any:
    others = [each for each in manager.handlers if not each.run_inline]
    inline = [each for each in manager.handlers if each.run_inline]
    if not (others and inline and all(map(is_our_handler, inline))):
        return await function(*args, **kwargs)
    probed, probe = copy.copy(manager), _Probe()
    probed.handlers = [*manager.handlers, probe]
    runs = await function.__func__(probed, *args, **kwargs)
    for run in runs:
        run.handlers = manager.handlers
    if not probe.was_told:
        await _tell(others, manager, runs, *args, **kwargs)
    return runs


async def _tell(
    handlers: list[Any],
    manager: Any,
    runs: Any,
    serialized: Any,
    prompts: Any,
    run_id: Any = None,
    **kwargs: Any,
) -> None:
    kwargs.update(parent_run_id=manager.parent_run_id, tags=manager.tags, metadata=manager.metadata)
    tell = functools.partial(
        callbacks.ahandle_event, handlers, "on_llm_start", "ignore_llm", serialized, **kwargs
    )
    await asyncio.gather(*(tell([p], run_id=r.run_id) for p, r in zip(prompts, runs, strict=False)))
