"""Fork hooks that do not keep their owner alive."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any, cast

_hooks: weakref.WeakKeyDictionary[object, list[Callable[[Any], None]]] = weakref.WeakKeyDictionary()


def after_fork(method: Callable[[], None]) -> None:
    """Call a bound method in the child of each fork, for as long as its object lives."""
    bound = cast(MethodType, method)
    _hooks.setdefault(bound.__self__, []).append(bound.__func__)


class ForkSafeLock:
    """A re-entrant lock, in `held`. A forked child gets a new one, since its owner may not exist there."""

    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self.held = threading.RLock()


def _in_child() -> None:
    for owner, functions in list(_hooks.items()):
        for function in functions:
            function(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
