"""`configure()`, `instrument()` and the end of a process."""

from ..core.environment import usable_values_only

with usable_values_only():
    import opentelemetry.sdk.trace  # noqa: F401 (it reads a limit as it loads)
