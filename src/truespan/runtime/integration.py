"""An integration: loading it when the application imports its framework, and what it can see there."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable
from types import ModuleType

import wrapt
from opentelemetry.trace import TracerProvider

from ..conventions.dialects import Dialect
from ..core import guard, settings
from ..core.hooks import SUPPRESSED
from ..core.outcomes import Kind
from . import ambient, coexistence
from .modules import module_exists
from .patching import ALL_KINDS, Patch, PatchSet
from .source import Source
from .tracker import live


class Integration(Source):
    """`truespan.integrations.<name>` has its `install()` and `uninstall()`."""

    # Without `instrument()`, only the runs that someone watches are traced.
    traces_all = False
    # Why `unseen` is not empty.
    blind_spot = ""
    warn_once = staticmethod(guard.warn_once)
    _is_wanted = _is_hooked = False
    _installed: ModuleType | None = None

    def __init__(
        self,
        name: str,
        distribution: str,
        module: str,
        marker: str,
        dialect: Dialect | None = None,
        *,
        fills_gaps: bool = False,
    ) -> None:
        """It loads once `module` is imported. `marker` is a module that only the real framework has."""
        super().__init__(live)
        self.name, self.distribution, self.module, self.marker = name, distribution, module, marker
        self.dialect, self.fills_gaps = dialect, fills_gaps
        self.guard = guard.Guard(f"the {name} integration")

    @property
    def tracer_provider(self) -> TracerProvider | None:
        """For a framework whose own tracing we switch on. None is the global one."""
        return live.writer.provider

    def is_tracing(self) -> bool:
        """Whether a call that starts here is to be a step."""
        if not (self.traces_all or (self._is_wanted and ambient.watchers.get())):
            return False
        return not ambient.CONTEXT.get().get(SUPPRESSED)

    def has_peer(self, listeners: Iterable[object] | None = None) -> bool:
        """Whether another instrumentation of this framework writes to our provider.

        It is looked for among the framework's `listeners`, or else among the instrumentors that are on.
        """
        return coexistence.has_peer(self.name, listeners)

    def patches(self, patches: Iterable[Patch], *, only_with_peers: bool = False) -> PatchSet:
        only_with = coexistence.peer_packages(self.name) if only_with_peers else ()
        return PatchSet(patches, only_with, self.cannot_see)

    def cannot_see(self, kinds: Iterable[Kind], why: str) -> None:
        """Say that this version hides failures of these kinds of step. None of them is then a success."""
        if (unseen := self.unseen.union(kinds)) == self.unseen:
            return
        self.unseen = unseen
        steps = "" if unseen >= ALL_KINDS else f"{', '.join(sorted(unseen - {Kind.PLUMBING}))} "
        self.blind_spot = f"cannot see how {steps}steps end in {self._release()}: {why}"
        guard.warn_once(
            "truespan: %s. Those that show no failure are traced as unknown. A later release of %s or of "
            "truespan may mend this",
            self.blind_spot,
            self.distribution,
        )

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
        self.unseen, self.blind_spot = frozenset(), ""
        installed, self._installed = self._installed, None
        if installed is not None:
            self.guard.call(installed.uninstall)

    def _imported(self, module: ModuleType | None) -> None:
        self._is_hooked = self._is_hooked and module is None
        try:
            if self._is_wanted and module_exists(self.marker):
                self._installed = importlib.import_module(f"truespan.integrations.{self.name}")
                self._installed.install()
        except Exception as error:
            self.cannot_see(ALL_KINDS, f"the integration did not load ({type(error).__name__}: {error})")

    def _release(self) -> str:
        from importlib import metadata  # slow to load, and seldom needed

        try:
            return f"{self.distribution} {metadata.version(self.distribution)}"
        except metadata.PackageNotFoundError:  # a frozen application, or a bundle that was slimmed
            return f"this version of {self.distribution}"
