"""Real LangGraph runs with known outcomes. The adapter's tests and the peer benchmark both play them.

Nothing here knows which instrumentation is watching. The expected outcomes are model-labelled.
"""

# Each of these registers its scenarios.
from . import deaths, endings, executors, failures, hidden, non_failures, structure  # noqa: F401
from .playing import SCENARIOS

__all__ = ["SCENARIOS"]
