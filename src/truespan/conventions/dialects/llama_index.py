"""The dialect of LlamaIndex."""

from __future__ import annotations

from ...core.outcomes import Outcome
from .dialect import Dialect

DIALECT = Dialect(
    "LlamaIndex",
    control_flow={
        "workflows.WaitingForEvent": Outcome.INTERRUPTED,
        "workflows.WorkflowCancelledByUser": Outcome.CANCELLED,
    },
)
