"""Applies the patches once the SDK is imported. That import is slow, so it is left to the application."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ...core import guard

_PACKAGE = "agents"
_PATCHES = f"{__name__.rpartition('.')[0]}.patches"


class _Finder:
    """Finds the package as the finders behind it would, and adds a step to its loading."""

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _PACKAGE or self not in (finders := list(sys.meta_path)):
            return None
        for finder in finders[finders.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        if spec is not None and spec.loader is self:
            module.__loader__ = spec.loader = self._loader
        self._loader.exec_module(module)
        if _finder in sys.meta_path:
            _patch(module)


_finder = _Finder()


def install() -> None:
    if _PACKAGE in sys.modules:
        _patch(importlib.import_module(_PACKAGE))  # waits for a thread that is still importing it
    elif _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def install_for_watchers() -> None:
    _patch(importlib.import_module(_PACKAGE), traces_all=False)


def uninstall() -> None:
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
    if _PATCHES in sys.modules:
        importlib.import_module(_PATCHES).undo()


def _patch(package: ModuleType, *, traces_all: bool = True) -> None:
    try:
        # An application may well have a package of its own by this name.
        if hasattr(package, "Runner") and hasattr(package, "set_tracing_disabled"):
            importlib.import_module(_PATCHES).apply(traces_all=traces_all)
    except Exception as error:
        guard.warn_once("truespan: cannot trace this version of %s", "openai-agents", error=error)
