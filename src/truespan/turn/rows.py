from ..core.rows import Row

__all__ = ["Row"]
