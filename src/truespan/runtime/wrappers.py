"""What a patch puts in a function's place.

`wrapt`'s own wrapper binds to a proxy that cannot be pickled, copied or weakly referenced. This one binds
to a real method, as a function does.
"""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable
from types import MethodType
from typing import Any

import wrapt

from .scopes import Wrapper


class _Patched(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Has the name, signature and code flags of the function that it wraps."""

    def __init__(self, function: Any, call: Callable[[Any, Any], Any], place: str) -> None:
        super().__init__(function)
        self._self_call, self._self_place = call, place

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._self_call(args, kwargs)

    def __get__(self, instance: object, _owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce_ex__(self, _protocol: object) -> Any:
        return pkgutil.resolve_name, (self._self_place,)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, _memo: object) -> Any:
        return self


def wrapped(
    module: str, owner: Any, name: str, wrap: Callable[[Any], Wrapper], is_on: Callable[[], bool]
) -> Any:
    """The replacement for a function of a module or a class. Unless `is_on`, it only passes calls on."""
    original, wrapper = vars(owner)[name], wrap(getattr(owner, name))

    def call_function(args: Any, kwargs: Any) -> Any:
        return wrapper(original, None, args, kwargs) if is_on() else original(*args, **kwargs)

    def call_method(args: Any, kwargs: Any) -> Any:
        if not (args and is_on()):
            return original.__get__(None, owner)(*args, **kwargs)
        return wrapper(original.__get__(args[0], type(args[0])), args[0], args[1:], kwargs)

    def call_class_method(args: Any, kwargs: Any) -> Any:
        method = original.__get__(None, args[0])
        return wrapper(method, args[0], args[1:], kwargs) if is_on() else method(*args[1:], **kwargs)

    if inspect.ismodule(owner):
        return _Patched(original, call_function, f"{module}:{name}")
    place = f"{owner.__module__}:{owner.__qualname__}.{name}"
    if isinstance(original, classmethod):
        return classmethod(_Patched(original.__func__, call_class_method, place))
    if isinstance(original, staticmethod):
        return staticmethod(_Patched(original.__func__, call_function, place))
    return _Patched(original, call_method, place)
