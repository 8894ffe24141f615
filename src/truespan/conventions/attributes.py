"""Attribute names. The GenAI ones are spelled out because the SDK's constants for them are deprecated."""

from __future__ import annotations

from typing import NamedTuple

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
# Like the notice, this leaves out a failure that a retry made good.
HAS_UNRECOVERED_DELEGATION = "truespan.has_unrecovered_delegation"
# Calls of one name that have the same number do the same work; see `core.tasks`.
TASK = "truespan.task"
# On a paused agent: the tools whose calls wait for a person.
WAITING_FOR = "truespan.waiting_for"
INFERRED = "truespan.inferred"
FAILED_NODE = "truespan.failed_node"
ESTIMATED_TIME = "truespan.estimated_time"
TAGS = "truespan.tags"
METADATA_PREFIX = "truespan.metadata."
TRIMMED = "truespan.trimmed"

# On a repaired span: what was wrong, and what the span had said.
REPAIRED = "truespan.repaired"
ORIGINAL_STATUS = "truespan.original.status"
ORIGINAL_ERROR_TYPE = "truespan.original.error_type"

# Records are spans that are no steps.
RECORD = "truespan.record"
LATE_RESULT = "late_result"
STILL_RUNNING = "still_running"
STILL_RUNNING_PREFIX = "truespan.still_running."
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

USER_ID = "user.id"
AGENT_DESCRIPTION = "gen_ai.agent.description"

CALL_ID = "gen_ai.tool.call.id"
TOOL_TYPE = "gen_ai.tool.type"
TOOL_DESCRIPTION = "gen_ai.tool.description"
TRANSFER_TARGET = "gen_ai.transfer.target.name"
TRANSFER_MODE = "gen_ai.transfer.mode"
RETURN_TO_CALLER, PASS_CONTROL = "return_to_caller", "pass_control"

PROVIDER = "gen_ai.provider.name"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"
REQUEST_MODEL = "gen_ai.request.model"
# Before `temperature`, `top_p`, `top_k`, `max_tokens`, `seed`, `stream`, `choice.count` and the like.
REQUEST_PREFIX = "gen_ai.request."
OUTPUT_TYPE = "gen_ai.output.type"
RESPONSE_ID = "gen_ai.response.id"
RESPONSE_MODEL = "gen_ai.response.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
TOP_K = "gen_ai.retrieval.top_k"
NODE_NAME = "truespan.node.name"

# Values of `OPERATION` that a model step can have in place of `chat`.
TEXT_COMPLETION, EMBEDDINGS = "text_completion", "embeddings"

INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
DOCUMENTS = "gen_ai.retrieval.documents"
# Phoenix's own names, for the first documents of a retrieval that has no ids or no scores.
DOCUMENT_TEXTS = tuple(f"retrieval.documents.{index}.document.content" for index in range(20))
DOCUMENT_METADATA = tuple(key.replace(".content", ".metadata") for key in DOCUMENT_TEXTS)
# Phoenix and MLflow draw a step's input and output from these two.
INPUT_VALUE, OUTPUT_VALUE = "input.value", "output.value"


class Names(NamedTuple):
    """For one kind of step: its operation, and the attributes for its name, its input and its output."""

    operation: str
    name: str
    input: str
    output: str


_AGENT = Names("invoke_agent", AGENT_NAME, "truespan.input", "truespan.output")
BY_KIND = {
    Kind.RUN: _AGENT,
    Kind.DELEGATION: _AGENT,
    Kind.TOOL: Names("execute_tool", TOOL_NAME, "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
    Kind.MODEL: Names("chat", REQUEST_MODEL, INPUT_MESSAGES, OUTPUT_MESSAGES),
    Kind.RETRIEVAL: Names("retrieval", "gen_ai.data_source.id", "gen_ai.retrieval.query.text", _AGENT.output),
    Kind.NODE: Names("node", NODE_NAME, _AGENT.input, _AGENT.output),
}

# Their values come from `core.content`, redacted and capped. Any other text is capped as a name is.
CONTENT = frozenset(
    {SYSTEM_INSTRUCTIONS, TOOL_DEFINITIONS, DOCUMENTS, INPUT_VALUE, OUTPUT_VALUE}
    | {*DOCUMENT_TEXTS, *DOCUMENT_METADATA}
    | {key for names in BY_KIND.values() for key in (names.input, names.output)}
)
# Free text that is exported with capture off, and so goes through `redact` as it is written.
DESCRIPTIONS = frozenset({AGENT_DESCRIPTION, TOOL_DESCRIPTION})
# These say what a span is and whose, and are no one's text.
IDENTIFIERS = frozenset(
    {KIND, OUTCOME, FORCED_END, RECORD, REPAIRED, ORIGINAL_STATUS, OPERATION, ERROR_TYPE, EXCEPTION_TYPE}
    | {CALL_ID, CONVERSATION_ID, PROVIDER, RESPONSE_ID, RESPONSE_MODEL, FINISH_REASONS, TOOL_TYPE}
    | {TARGET, TRANSFER_TARGET, TRANSFER_MODE, FAILED_NODE, WAITING_FOR}
    | {names.name for names in BY_KIND.values()}
)
