"""The values of `error.type` for failures that no exception class names."""

# A failure that a tool returned.
TOOL_ERROR = "tool_error"
# A call that a person declined.
APPROVAL_REJECTED = "approval_rejected"
# A call whose arguments do not parse, or a structured answer that does not fit its schema.
INVALID_CALL = "invalid_tool_call"
UNKNOWN_TOOL = "unknown_tool"
UNKNOWN_AGENT = "unknown_agent"
# An agent that a limit stopped before it answered.
BUDGET_EXHAUSTED = "budget_exhausted"
# A model's reply that was refused, withheld, malformed or empty.
UNUSABLE_REPLY = "unusable_reply"
