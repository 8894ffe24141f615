"""The dialect of Google ADK."""

from __future__ import annotations

from .dialect import Dialect

DIALECT = Dialect("Google ADK", scopes=("gcp.vertex.agent",))
