"""truespan's public name for A2A servers. Needs the `a2a` extra."""

from .integrations.a2a import server
from .runtime.registry import INTEGRATIONS

__all__ = ["send_reports"]


def send_reports() -> None:
    """Let this process's A2A servers tell their callers which of their steps failed.

    A report has each step's name, times, outcome and redacted reason, and never its input or output.
    """
    INTEGRATIONS["a2a"].enable(for_all=False)
    server.sends_reports = True
