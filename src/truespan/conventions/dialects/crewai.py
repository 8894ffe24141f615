"""The dialect of CrewAI."""

from __future__ import annotations

from .dialect import Dialect

DIALECT = Dialect("CrewAI")
