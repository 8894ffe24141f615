"""The dialect of LlamaIndex."""

from __future__ import annotations

from .dialect import Dialect

DIALECT = Dialect("LlamaIndex")
