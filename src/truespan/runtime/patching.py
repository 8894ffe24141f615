"""Patches another library with `wrapt`, and undoes only our own wrappers."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import wrapt

from ..core import guard
from ..core.outcomes import Kind
from .modules import module_exists
from .scopes import Wrapper
from .wrappers import wrapped

Function = Callable[..., Any]
Wrap = Callable[[Function], Wrapper]

ALL_KINDS = frozenset(Kind)

# Patches are applied inside the application's imports.
_patching = guard.Guard("patching a library")
_listening = guard.Guard("an integration")


@dataclass(frozen=True, eq=False)
class Patch:
    module: str
    # A function of that module, or `Class.method`.
    name: str
    # `scoped(...)`, `before(...)`, `after(...)`, `on_error(...)` or `around(...)`.
    wrap: Wrap
    # The kinds of step whose failures go unseen on a version that lacks the target. Empty if none do.
    hides: Collection[Kind] = ALL_KINDS
    # Patches with the same label do one job on different versions, so any one of them is enough.
    either: str = ""


class PatchSet:
    """Each patch is applied once the application has imported its module, so we import nothing for it.

    With `only_with`, none is applied until the application has also imported one of those modules.
    """

    def __init__(
        self,
        patches: Iterable[Patch],
        only_with: Iterable[str] = (),
        cannot_see: Callable[[Iterable[Kind], str], None] | None = None,
    ) -> None:
        self._cannot_see = cannot_see
        self._only_with = tuple(only_with)
        self.patches = list(patches)
        # The patches whose target this version of the library lacks.
        self.missing: set[Patch] = set()
        self._lock = threading.RLock()
        self._is_on = False
        self._waiting: set[str] = set()
        self._ours: set[int] = set()
        # For each patch: its owner, what was there, and what we put there.
        self._applied: dict[Patch, tuple[Any, Any, Any]] = {}

    def apply(self) -> None:
        if self._is_on:
            return
        self._is_on = True
        if not self._only_with or not sys.modules.keys().isdisjoint(self._only_with):
            return self._patch_all()
        for name in set(self._only_with) - self._waiting:
            self._waiting.add(name)
            wrapt.register_post_import_hook(lambda _: self._patch_all(), name)

    @_patching
    def _patch_all(self) -> None:
        for name in dict.fromkeys(patch.module for patch in self.patches):
            if name in sys.modules:
                module = importlib.import_module(name)  # waits for another thread that imports it
                if not _once_run(module, functools.partial(self._module_loaded, name, module)):
                    self._patch_module(name, module)
            elif name.partition(".")[0] in sys.modules and not module_exists(name):
                self.missing.update(patch for patch in self.patches if patch.module == name)
            elif name not in self._waiting:
                self._waiting.add(name)
                wrapt.register_post_import_hook(functools.partial(self._module_loaded, name), name)
        self._report_missing()

    @_patching
    def _module_loaded(self, name: str, module: ModuleType) -> None:
        self._patch_module(name, module)
        self._report_missing()

    def _report_missing(self) -> None:
        done = {patch.either for patch in self.patches if patch.either and patch not in self.missing}
        lost = [
            each for each in self.patches if each in self.missing and each.hides and each.either not in done
        ]
        if lost and self._is_on and self._cannot_see is not None:
            names = ", ".join(dict.fromkeys(patch.name for patch in lost))
            self._cannot_see((kind for patch in lost for kind in patch.hides), f"it has no {names}")

    def undo(self) -> None:
        with self._lock:
            self._is_on = False
            for patch, (owner, original, wrapper) in list(self._applied.items()):
                # Under someone else's later patch ours has to stay, and then it only passes the call on.
                name = patch.name.rpartition(".")[2]
                if vars(owner).get(name) is wrapper:
                    setattr(owner, name, original)
                if not _is_beneath(wrapper, vars(owner).get(name)):  # also if someone's undoing removed ours
                    del self._applied[patch]
                    self._ours.discard(id(wrapper))

    def _patch_module(self, name: str, module: ModuleType) -> None:
        with self._lock:
            self._waiting.discard(name)
            for patch in self.patches if self._is_on else ():
                if patch.module == name and patch not in self._applied:
                    try:
                        self._patch(patch, module)
                    except Exception:
                        self.missing.add(patch)

    def _patch(self, patch: Patch, module: ModuleType) -> None:
        *classes, name = patch.name.split(".")
        owner = functools.reduce(getattr, classes, module)
        original = vars(owner)[name]
        # If another library wrapped our old wrapper, keep ours disabled after reinstalling.
        wrapper: Any = wrapped(
            patch.module, owner, name, patch.wrap, lambda: self._is_on and id(wrapper) in self._ours
        )
        self._ours.add(id(wrapper))
        setattr(owner, name, wrapper)
        self._applied[patch] = owner, original, wrapper


def _is_beneath(wrapper: object, function: object) -> bool:
    """Someone else's wrapper that does not say what it wraps is taken to have replaced ours."""
    while function is not None and function is not wrapper:
        function = getattr(function, "__wrapped__", None)
    return function is not None


def _once_run(module: ModuleType, then: Callable[[], None]) -> bool:
    """If a module is still running, call `then` when it has finished. False if it has already.

    An integration can load in the middle of a module that it patches, when that imports the framework.
    No import hook can be added so late. The import system does mark the module's spec once it has run.
    """
    spec = module.__spec__
    if not getattr(spec, "_initializing", False):
        return False

    class Watched(type(spec)):  # type: ignore[misc]
        def __setattr__(self, name: str, value: object) -> None:
            super().__setattr__(name, value)
            if name == "_initializing" and not value:
                then()

    spec.__class__ = Watched
    return True


def around(wrapper: Wrapper) -> Wrap:
    """A wrapper of `wrapt`'s own form. It has to guard its own work."""
    return lambda _: wrapper


def before(hear: Callable[[Any, tuple[Any, ...], dict[str, Any]], object]) -> Wrap:
    """`hear` is given the instance and the arguments, and may add to the keyword arguments."""
    guarded = _listening(hear)

    def wrapper(function: Function, instance: Any, args: Any, kwargs: Any) -> Any:
        guarded(instance, args, kwargs)
        return function(*args, **kwargs)

    return around(wrapper)


def after(hear: Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], object]) -> Wrap:
    """`hear` is given the result, the instance and the arguments."""
    return _hearing(_listening(hear), None)


def on_error(hear: Callable[[BaseException, Any, tuple[Any, ...], dict[str, Any]], object]) -> Wrap:
    """`hear` is given the exception, the instance and the arguments."""
    return _hearing(None, _listening(hear))


def _hearing(returned: Function | None, raised: Function | None) -> Wrap:
    def call(function: Function, instance: Any, args: Any, kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            if raised is not None:
                raised(error, instance, args, kwargs)
            raise
        if returned is not None:
            returned(result, instance, args, kwargs)
        return result

    async def call_async(function: Function, instance: Any, args: Any, kwargs: Any) -> Any:
        try:
            result = await function(*args, **kwargs)
        except BaseException as error:
            if raised is not None:
                raised(error, instance, args, kwargs)
            raise
        if returned is not None:
            returned(result, instance, args, kwargs)
        return result

    return lambda original: call_async if inspect.iscoroutinefunction(inspect.unwrap(original)) else call
