"""The dialect of Microsoft Agent Framework."""

from __future__ import annotations

from .dialect import Dialect

DIALECT = Dialect("Microsoft Agent Framework", scopes=("agent_framework",))
