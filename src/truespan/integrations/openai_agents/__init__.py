"""The OpenAI Agents SDK."""

import sys


def install() -> None:
    # An application may well have a package of its own by this name.
    if hasattr(sys.modules["agents"], "set_tracing_disabled"):
        from . import patches

        patches.apply()


def uninstall() -> None:
    if (patches := sys.modules.get(f"{__name__}.patches")) is not None:
        patches.undo()
