"""Finds other libraries' modules without importing them."""

from __future__ import annotations

import pkgutil
import sys


def module_exists(name: str) -> bool:
    """Whether a module is loaded, or lies in a package that is."""
    return _search_path(name) is not None


def _search_path(name: str) -> list[str] | None:
    """The folders that hold a module's submodules. None if there is no such module."""
    if name in sys.modules:
        return list(getattr(sys.modules[name], "__path__", ()))
    package = name.rpartition(".")[0]
    finders = map(pkgutil.get_importer, (package and _search_path(package)) or ())
    specs = [spec for finder in finders if finder and (spec := finder.find_spec(name))]
    return [folder for spec in specs for folder in spec.submodule_search_locations or ()] if specs else None
