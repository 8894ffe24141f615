"""Two changes to how LangChain dispatches a model's callbacks, which both undo an effect of our handler."""

from __future__ import annotations

import asyncio
import copy
import functools
from types import MethodType
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.callbacks import manager as callbacks

from .call_scopes import LANGCHAIN
from .handler import Callbacks


def around_token(function: Any, manager: Any, args: Any, kwargs: Any) -> Any:
    """Take our handler out of the tokens after the first, which is the only one that it reads.

    Dispatch to one more handler is the largest cost of a streamed call, and no flag turns it off for tokens.
    """
    LANGCHAIN.guard.call(_leave, function, manager)
    return function(*args, **kwargs)


def _leave(function: Any, manager: Any) -> None:
    """A run manager serves one call. Its later tokens go to a copy of it that has only the other handlers."""
    if "on_llm_new_token" in vars(manager):
        return  # the model took the method before its first token, and goes on calling that
    original = getattr(function, "__func__", function)
    outermost = type(manager).on_llm_new_token
    if getattr(outermost, "__wrapped__", outermost) is not original:
        return  # someone else's patch or subclass must go on seeing them
    others = copy.copy(manager)
    others.handlers = [each for each in manager.handlers if not _reads_only_the_first(each)]
    manager.on_llm_new_token = MethodType(original, others)


def _reads_only_the_first(handler: object) -> bool:
    """Not so for an application's subclass of our handler that has a method of its own for tokens."""
    method = getattr(handler, "on_llm_new_token", None)
    return getattr(method, "__func__", None) is Callbacks.on_llm_new_token


class _Probe(AsyncCallbackHandler):
    """Shows whether this version of the library skips handlers, so that none is told twice."""

    was_told = False

    async def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        self.was_told = True


async def around_llm_start(function: Any, manager: Any, args: Any, kwargs: Any) -> Any:
    """Tell the application's handlers of the start of an async completion model's call.

    Once any handler is inline, as ours must be, langchain-core sends that start to inline handlers only.
    The application would lose the call from `astream_events`, and from its other tracers.
    """
    others = [each for each in manager.handlers if not each.run_inline]
    inline = [each for each in manager.handlers if each.run_inline]
    if not (others and inline and all(isinstance(each, Callbacks) for each in inline)):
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
