"""The dialect of LlamaIndex."""

from __future__ import annotations

from ...core.outcomes import Outcome
from .dialect import Dialect

DIALECT = Dialect(
    "LlamaIndex",
    control_flow={"WaitingForEvent": Outcome.INTERRUPTED, "WorkflowCancelledByUser": Outcome.CANCELLED},
)
