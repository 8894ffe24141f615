"""Attribute names. The GenAI ones are spelled out because the SDK's constants for them are deprecated."""

from __future__ import annotations

from ..core.outcomes import Kind

SCOPE = "truespan"

KIND = "truespan.kind"
OUTCOME = "truespan.outcome"
FORCED_END = "truespan.forced_end"
DETACHED = "truespan.detached"
TARGET = "truespan.delegation.target"
OUTPUT_SIZE = "truespan.output.size"
FAILED_STEPS = "truespan.failed_steps"
FAILED_DELEGATIONS = "truespan.failed_delegations"
HAS_FAILED_DELEGATION = "truespan.has_failed_delegation"
TRIMMED = "truespan.trimmed"

# On a repaired span: what was wrong, and what the span had said.
REPAIRED = "truespan.repaired"
ORIGINAL_STATUS = "truespan.original.status"
ORIGINAL_ERROR_TYPE = "truespan.original.error_type"

# Records are spans that are no steps.
RECORD = "truespan.record"
LATE_RESULT = "late_result"
LATE_PREFIX = "truespan.late."
DIED_LAST_SEEN = "truespan.died.last_seen_unix_nano"
DIED_OPEN_SPANS = "truespan.died.open_spans"

OPERATION = "gen_ai.operation.name"
AGENT_NAME = "gen_ai.agent.name"
TOOL_NAME = "gen_ai.tool.name"
CONVERSATION_ID = "gen_ai.conversation.id"
USAGE_PREFIX = "gen_ai.usage."
ERROR_TYPE = "error.type"

EXCEPTION_EVENT = "exception"
EXCEPTION_TYPE = "exception.type"
EXCEPTION_MESSAGE = "exception.message"
EXCEPTION_STACKTRACE = "exception.stacktrace"

# A step's facts, by the neutral names that adapters use.
FACTS = {
    "call_id": "gen_ai.tool.call.id",
    "conversation_id": CONVERSATION_ID,
    "provider": "gen_ai.provider.name",
    "response_model": "gen_ai.response.model",
    "finish_reasons": "gen_ai.response.finish_reasons",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "target": TARGET,
    "detached": DETACHED,
    "inferred": "truespan.inferred",
    "failed_node": "truespan.failed_node",
    "estimated_time": "truespan.estimated_time",
}

# For each kind: its operation, and the attributes for its name, its input and its output.
_AGENT = ("invoke_agent", AGENT_NAME, "truespan.input", "truespan.output")
BY_KIND = {
    Kind.RUN: _AGENT,
    Kind.DELEGATION: _AGENT,
    Kind.TOOL: ("execute_tool", TOOL_NAME, "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
    Kind.MODEL: ("chat", "gen_ai.request.model", "gen_ai.input.messages", "gen_ai.output.messages"),
    Kind.RETRIEVAL: ("retrieval", "gen_ai.data_source.id", "gen_ai.retrieval.query.text", "truespan.output"),
}
