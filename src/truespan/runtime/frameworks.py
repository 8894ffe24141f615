"""The frameworks that have an adapter, and switching those adapters on and off."""

from __future__ import annotations

import importlib
import sys
from typing import NamedTuple

from ..core import guard


class Framework(NamedTuple):
    distribution: str
    # This is loaded once the application has imported the framework.
    module: str
    # Our module with its `install()`, `install_for_watchers()` and `uninstall()`.
    adapter: str


_FRAMEWORKS = (
    Framework("langchain-core", "langchain_core", "truespan.integrations.langchain.install"),
    Framework("openai-agents", "agents.run", "truespan.integrations.openai_agents.install"),
)


def install() -> None:
    """Trace every run of each framework that is installed."""
    from importlib.metadata import distributions

    for framework in _FRAMEWORKS:
        # By distribution, since an application may well have a package of its own called `agents`.
        if any(distributions(name=framework.distribution)):
            _call(framework, "install")


def install_for_watchers() -> list[Framework]:
    """Trace the runs that someone watches.

    Returns the frameworks that the application has not imported. A plain worker should not pay for them.
    """
    not_imported = []
    for framework in _FRAMEWORKS:
        if framework.module in sys.modules:
            _call(framework, "install_for_watchers")
        else:
            not_imported.append(framework)
    return not_imported


def uninstall() -> None:
    for framework in _FRAMEWORKS:
        if framework.adapter in sys.modules:
            _call(framework, "uninstall")


def _call(framework: Framework, function: str) -> None:
    try:
        getattr(importlib.import_module(framework.adapter), function)()
    except Exception as error:
        guard.warn_once("truespan: cannot trace this version of %s", framework.distribution, error=error)
