"""`truespan demo`: the command, its team and the scripted model."""

from .command import add_arguments, run

__all__ = ["add_arguments", "run"]
