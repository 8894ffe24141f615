"""OpenTelemetry traces of AI agents that tell the truth. Only the names in `__all__` are public."""

import importlib
from typing import TYPE_CHECKING

from .core.version import __version__

if TYPE_CHECKING:
    from .core.events import Finished, Started
    from .core.outcomes import Outcome
    from .repair.exporter import OutcomeSpanExporter
    from .repair.processor import DelegationSpanProcessor
    from .runtime.manual import delegation, run, tool
    from .runtime.recorder import Recorder
    from .setup.configuration import configure
    from .setup.instrumentation import instrument, uninstrument
    from .setup.lifecycle import deadline, flush
    from .streams.translation import translate
    from .turn.remote import remote
    from .turn.turn import Turn
    from .turn.watching import watch

# Each name loads on first use, so that a program pays only for the parts that it uses.
_HOMES = {
    "DelegationSpanProcessor": "repair.processor",
    "Finished": "core.events",
    "Outcome": "core.outcomes",
    "OutcomeSpanExporter": "repair.exporter",
    "Recorder": "runtime.recorder",
    "Started": "core.events",
    "Turn": "turn.turn",
    "configure": "setup.configuration",
    "deadline": "setup.lifecycle",
    "delegation": "runtime.manual",
    "flush": "setup.lifecycle",
    "instrument": "setup.instrumentation",
    "remote": "turn.remote",
    "run": "runtime.manual",
    "tool": "runtime.manual",
    "translate": "streams.translation",
    "uninstrument": "setup.instrumentation",
    "watch": "turn.watching",
}

__all__ = [
    "DelegationSpanProcessor",
    "Finished",
    "Outcome",
    "OutcomeSpanExporter",
    "Recorder",
    "Started",
    "Turn",
    "__version__",
    "configure",
    "deadline",
    "delegation",
    "flush",
    "instrument",
    "remote",
    "run",
    "tool",
    "translate",
    "uninstrument",
    "watch",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'truespan' has no attribute {name!r}")
        from .core.environment import usable_values_only

        with usable_values_only():  # OpenTelemetry reads some variables as it loads, and raises for a bad one
            value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
