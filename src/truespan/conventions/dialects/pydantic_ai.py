"""The dialect of Pydantic AI."""

from __future__ import annotations

from ...core.outcomes import Outcome
from .dialect import Dialect

DIALECT = Dialect(
    "Pydantic AI",
    scopes=("pydantic-ai",),
    control_flow={
        "pydantic_ai.exceptions.ApprovalRequired": Outcome.INTERRUPTED,
        "pydantic_ai.exceptions.CallDeferred": Outcome.INTERRUPTED,
    },
)
