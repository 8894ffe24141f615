"""Patches a method in every subclass that defines it, for a base class through which no call passes."""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any

from ..core import guard
from .scopes import Begin, scoped

_patching = guard.Guard("patching a library")


class Overrides:
    """Each call runs in the scope that `begin` gives, also in a class that is defined later."""

    def __init__(self, base: type[Any], names: tuple[str, ...], begin: Begin) -> None:
        self._base, self._names, self._begin = base, names, begin
        self._classes: weakref.WeakSet[type] = weakref.WeakSet()
        self._wrappers: weakref.WeakSet[Any] = weakref.WeakSet()

        def subclassed(cls: Any, /, **kwargs: Any) -> None:
            super(base, cls).__init_subclass__(**kwargs)
            self._patch(cls)

        self._hook: Any = classmethod(subclassed)

    def apply(self) -> None:
        if "__init_subclass__" not in vars(self._base):
            self._base.__init_subclass__ = self._hook
            for cls in self._base.__subclasses__():
                self._patch(cls)

    def undo(self) -> None:
        if vars(self._base).get("__init_subclass__") is self._hook:
            del self._base.__init_subclass__
        for cls in list(self._classes):
            for name in self._names:
                if name in vars(cls) and (wrapper := vars(cls)[name]) in self._wrappers:
                    setattr(cls, name, wrapper.__wrapped__)
        self._classes.clear()

    @_patching
    def _patch(self, cls: type[Any]) -> None:
        if cls not in self._classes:
            self._classes.add(cls)
            for name in self._names:
                if inspect.isfunction(original := vars(cls).get(name)):
                    setattr(cls, name, self._traced(original))
        for subclass in cls.__subclasses__():
            self._patch(subclass)

    def _traced(self, original: Any) -> Any:
        """A plain function, so that a bound method can still be pickled and copied."""
        call = scoped(self._begin)(original)

        def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
            return call(original.__get__(self), self, args, kwargs)

        async def async_method(self: object, /, *args: Any, **kwargs: Any) -> Any:
            return await method(self, *args, **kwargs)

        wrapper = functools.wraps(original)(async_method if inspect.iscoroutinefunction(original) else method)
        self._wrappers.add(wrapper)
        return wrapper
