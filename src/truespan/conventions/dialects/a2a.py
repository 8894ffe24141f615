"""The dialect of A2A."""

from __future__ import annotations

from .dialect import Dialect

DIALECT = Dialect("A2A")
