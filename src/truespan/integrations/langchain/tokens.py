"""Takes our handler out of a model call's tokens after the first, which is the only one that it reads.

LangChain's dispatch to one more handler is the largest cost of a streamed call, and no flag turns it off for
tokens alone.
"""

from __future__ import annotations

import copy
from types import MethodType
from typing import Any

from ...core import guard

_guard = guard.Guard("the LangChain integration")


def around_token(function: Any, manager: Any, args: Any, kwargs: Any) -> Any:
    _guard.call(_leave, function, manager)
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
    return getattr(method, "__module__", None) == f"{__package__}.handler"
