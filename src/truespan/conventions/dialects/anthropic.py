"""The dialect of the Anthropic SDK, which traces its requests and its tool runner."""

from __future__ import annotations

from ...core.error_types import BUDGET_EXHAUSTED, UNKNOWN_TOOL
from ...core.outcomes import Outcome, Verdict
from .dialect import Dialect

STOP_REASON = "anthropic.message.stop_reason"

DIALECT = Dialect(
    "Anthropic SDK",
    scopes=("com.anthropic.sdk.python",),
    default_names=r"anthropic\.messages\.tool_runner",
    loops=True,
    # The runner goes on while the model asks for tools, and makes a span for each tool that it has.
    after_tools=Verdict(Outcome.ERROR, "it reached its limit on iterations", BUDGET_EXHAUSTED),
    lost_call=Verdict(Outcome.ERROR, "the model asked for a tool that did not run", UNKNOWN_TOOL),
    marks_success=True,
)
