"""An integration's record, and loading it when the application imports its framework."""

from __future__ import annotations

import importlib
import re
import sys
from dataclasses import dataclass, field
from types import ModuleType

import wrapt

from ..conventions.dialects import Dialect
from ..core import guard, settings
from ..core.hooks import SUPPRESSED
from . import ambient
from .modules import module_exists


@dataclass(eq=False)
class Integration:
    """`truespan.integrations.<name>` has its `install()` and `uninstall()`."""

    name: str
    distribution: str
    # The integration loads once this module has been imported.
    module: str
    # A module that the framework has, and that an application's own package of the same name would lack.
    marker: str
    # The oldest version that works.
    since: str
    # What its own spans look like, and its control-flow exceptions.
    dialect: Dialect | None = None

    # Without `instrument()`, only the runs that someone watches are traced.
    traces_all: bool = field(default=False, init=False)
    _is_wanted: bool = field(default=False, init=False)
    _is_hooked: bool = field(default=False, init=False)
    _installed: ModuleType | None = field(default=None, init=False)

    def is_tracing(self) -> bool:
        """Whether a call that starts here is to be a step."""
        if not (self.traces_all or (self._is_wanted and ambient.watchers.get())):
            return False
        return not ambient.CONTEXT.get().get(SUPPRESSED)

    def enable(self, *, for_all: bool) -> None:
        if self.name in settings.current.disabled_integrations:
            return self.disable()
        self.traces_all = self.traces_all or for_all
        if self._is_wanted:
            return
        self._is_wanted = True
        if self.module in sys.modules:
            self._imported(None)
        elif not self._is_hooked:
            self._is_hooked = True
            wrapt.register_post_import_hook(self._imported, self.module)

    def disable(self) -> None:
        self.traces_all = self._is_wanted = False
        installed, self._installed = self._installed, None
        if installed is not None:
            with guard.Guard(f"removing the {self.name} integration"):
                installed.uninstall()

    def _imported(self, module: ModuleType | None) -> None:
        self._is_hooked = self._is_hooked and module is None
        try:
            if self._is_wanted and self._is_supported():
                self._installed = importlib.import_module(f"truespan.integrations.{self.name}")
                self._installed.install()
        except Exception as error:
            guard.warn_once("truespan: cannot trace this version of %s", self.distribution, error=error)

    def _is_supported(self) -> bool:
        from importlib import metadata  # slow to load, and a program with no framework never needs it

        if not module_exists(self.marker):
            return False
        try:
            version = metadata.version(self.distribution)
        except metadata.PackageNotFoundError:  # a frozen application, or a bundle that was slimmed
            return True
        if _numbers(version) < _numbers(self.since):
            guard.warn_once(
                "truespan: %s %s is too old to be traced; install '%s>=%s'",
                *(self.distribution, version, self.distribution, self.since),
            )
            return False
        return True


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
