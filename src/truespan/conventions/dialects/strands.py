"""The dialect of Strands."""

from __future__ import annotations

from .dialect import Dialect

DIALECT = Dialect("Strands", scopes=("strands.telemetry.tracer",))
