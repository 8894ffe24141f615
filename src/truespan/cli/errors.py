"""How commands report trouble."""

from __future__ import annotations

import sys

from ..console import terminal
from ..core.text import escaped
from .screen import Screen

FAILED = 1
BAD_INPUT = 2


class CommandError(Exception):
    """Ends a command with a message and an exit code."""

    def __init__(self, message: str, exit_code: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def raise_if_unprinted(screen: Screen) -> None:
    """Raise if output could not be written. A broken pipe, as from `head`, is not an error."""
    if screen.error is not None and not isinstance(screen.error, BrokenPipeError):
        raise CommandError(f"cannot print: {screen.error.strerror or screen.error}", FAILED)


def complain(message: str) -> None:
    terminal.write(Screen(sys.stderr), f"truespan: {escaped(message)}\n")
