"""The notice's rule lives in `core.causes`."""

from ..core.causes import outstanding

__all__ = ["outstanding"]
