"""Reads a model's reply, in any provider's form: its usage, why it stopped, and whether it can be used."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.error_types import UNUSABLE_REPLY
from ..core.outcomes import Verdict, failure
from ..core.reasons import reason_from, shortened
from ..core.steps import Attributes
from ..core.values import field, fields
from . import attributes as attr

_WITHHELD = "the model's reply was withheld"
_REFUSED = "the model refused"
_MALFORMED = "the model's reply was malformed"
_FAILED = "the model's reply failed"
_CUT_OFF = "the model's reply was cut off with no content"
_EMPTY = "the model stopped with no content"

# Stop reasons, in lower case. With any reason but a good one, a reply needs content to be of use.
_GOOD_ENDINGS = {
    *("stop", "end_turn", "stop_sequence", "complete", "completed", "eos", "eos_token"),
    *("tool_call", "tool_calls", "tool_use", "function_call"),
    *("pause_turn", "compaction"),  # Anthropic's: the next call goes on with this reply
}
# With these it is of no use even if it has some.
_BAD_ENDINGS = {
    "refusal": _REFUSED,
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened", "model_armor"), _WITHHELD),
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii"), _WITHHELD),
    **dict.fromkeys(("image_safety", "image_prohibited_content", "image_recitation"), _WITHHELD),
    **dict.fromkeys(("malformed_function_call", "unexpected_tool_call", "too_many_tool_calls"), _MALFORMED),
    **dict.fromkeys(("malformed_model_output", "malformed_tool_use", "malformed_response"), _MALFORMED),
    **dict.fromkeys(("error", "failed"), _FAILED),
}
_LIMITS = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}

_PROVIDERS = {
    **dict.fromkeys(("amazon_bedrock", "bedrock", "bedrock_converse", "aws"), "aws.bedrock"),
    **dict.fromkeys(("azure", "azure_openai"), "azure.ai.openai"),
    "azure_ai": "azure.ai.inference",
    **dict.fromkeys(("google_genai", "google"), "gcp.gen_ai"),
    "gemini": "gcp.gemini",
    **dict.fromkeys(("google_vertexai", "vertex_ai", "vertexai"), "gcp.vertex_ai"),
    **dict.fromkeys(("mistralai", "mistral_ai"), "mistral"),
    **dict.fromkeys(("moonshot", "moonshotai"), "moonshot_ai"),
    "xai": "x_ai",
    **dict.fromkeys(("ibm", "watsonx"), "ibm.watsonx.ai"),
}

# Fields, in the words of OpenAI, Anthropic, Gemini, Bedrock and Ollama, and of the frameworks above them.
_STOP_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_USAGES = ("usage", "usage_metadata", "token_usage")
_INPUT = ("prompt_tokens", "input_tokens", "prompt_token_count", "inputTokens", "prompt_eval_count")
_OUTPUT = ("output_tokens", "completion_tokens", "candidates_token_count", "outputTokens", "eval_count")
_INPUT_DETAILS = ("input_token_details", "prompt_tokens_details", "input_tokens_details")
_OUTPUT_DETAILS = ("output_token_details", "completion_tokens_details", "output_tokens_details")

_Read = Callable[[str], Any]


class Reply:
    """What is known of one reply. An integration sets the content, and `read`s the provider's objects."""

    text = ""
    # Each call's id, tool name and arguments.
    tool_calls: Sequence[tuple[object, object, object]] = ()
    # For capture: other parts in the conventions' form, such as `reasoning`.
    parts: Sequence[Mapping[str, Any]] = ()
    # Whether it has content that is neither text nor a call, such as an image. Thoughts are none.
    has_other_content = False
    finish_reason: str | None = None
    # The provider's own stop reason, where a gateway or a framework has mapped it to another.
    native_reason: str | None = None
    refusal = ""
    # What the provider says went wrong.
    error: object = None

    def __init__(self) -> None:
        self.attributes: Attributes = {}

    def read(self, raw: object) -> None:
        """Take what there is from a response, a chunk of one, or its metadata. Later values win."""
        read = fields(raw)
        reason = _first(read, _STOP_REASONS)
        if choices := read("choices") or read("candidates"):
            choice = fields(choices[0])
            reason = choice("finish_reason") or reason
            self.refusal += field(choice("message") or choice("delta"), "refusal") or ""
            native = field(choice("provider_specific_fields") or choices[0], "native_finish_reason")
            self.native_reason = _word(native) or self.native_reason
        elif delta := read("delta"):
            reason = reason or field(delta, "stop_reason")
        elif native := read("native_finish_reason"):
            self.native_reason = _word(native)
        if details := read("incomplete_details"):
            reason = field(details, "reason") or reason
        elif not reason and (status := read("status")) in ("failed", "incomplete", "cancelled"):
            reason, self.error = status, read("error")
        elif not reason and (feedback := read("prompt_feedback")):  # Gemini blocked the prompt
            blocked = field(feedback, "block_reason")
            reason = "SAFETY" if blocked and blocked != "BLOCKED_REASON_UNSPECIFIED" else None
        self.finish_reason = _word(reason) or self.finish_reason
        reply_id = read("id") or read("response_id")
        if type(reply_id) is str and reply_id and not reply_id.startswith(("lc_", "run-", "__fake")):
            self.attributes[attr.RESPONSE_ID] = reply_id  # frameworks make the others up
        if type(model := _first(read, ("model_name", "model", "model_version"))) is str:
            self.attributes[attr.RESPONSE_MODEL] = model
        if usage := _first(read, _USAGES):
            self.count(usage)

    def count(self, usage: object) -> None:
        """Take the token counts. Input includes what was cached, and output includes thoughts."""
        read = fields(usage)
        spent, made = _first(read, _INPUT) or 0, _first(read, _OUTPUT) or 0
        cached = read("cache_read_input_tokens") or read("cacheReadInputTokens") or 0
        written = read("cache_creation_input_tokens") or read("cacheWriteInputTokens") or 0
        thoughts = read("thoughts_token_count") or 0
        if not (spent or made or cached or thoughts):
            return  # frameworks count zero where a model reports nothing
        if not read("prompt_tokens"):  # Anthropic and Bedrock count the cache apart, and Gemini its tools
            spent += cached + written + (read("tool_use_prompt_token_count") or 0)
        made += thoughts
        if details := _first(read, _INPUT_DETAILS):
            cached = _first(fields(details), ("cache_read", "cached_tokens")) or cached
            written = _first(fields(details), ("cache_creation", "cache_write_tokens")) or written
        if details := _first(read, _OUTPUT_DETAILS):
            thoughts = _first(fields(details), ("reasoning", "reasoning_tokens")) or thoughts
        attributes = self.attributes
        # A stream may give the input's count first, and then only the output's.
        attributes[attr.INPUT_TOKENS] = spent or attributes.get(attr.INPUT_TOKENS, 0)
        attributes[attr.OUTPUT_TOKENS] = made
        if cached := cached or read("cached_content_token_count"):
            attributes[attr.CACHE_READ_TOKENS] = cached
        if written:
            attributes[attr.CACHE_WRITE_TOKENS] = written
        if thoughts:
            attributes[attr.REASONING_TOKENS] = thoughts

    def unusable(self) -> Verdict | None:
        """The failure that this reply is, if nobody can use it."""
        has_text = bool(self.text) and not self.text.isspace()
        has_content = has_text or bool(self.tool_calls) or self.has_other_content
        refusal = None if self.tool_calls else self.refusal
        verdict = unusable_reply(self.finish_reason, has_content=has_content, refusal=refusal)
        verdict = verdict or unusable_reply(self.native_reason, has_content=has_content)
        if verdict is not None and self.error:
            return verdict._replace(reason=shortened(f"{verdict.reason}: {reason_from(self.error)}"))
        return verdict


def _first(read: _Read, names: tuple[str, ...]) -> Any:
    for name in names:
        if value := read(name):
            return value
    return None


def _word(value: object) -> str | None:
    """A stop reason as text. Some SDKs give a member of an enum."""
    if value is None or type(value) is str:
        return value
    words = (getattr(value, "value", None), getattr(value, "name", None))
    return next((word for word in words if type(word) is str), None)


def unusable_reply(finish_reason: object, *, has_content: bool, refusal: object = None) -> Verdict | None:
    """The verdict for a reply that nobody can use. `has_content` is whether it has text or a tool call."""
    if refusal and isinstance(refusal, str):
        return failure(f"{_REFUSED}: {refusal}", UNUSABLE_REPLY)
    if not (word := _word(finish_reason)):
        return None
    word = word.partition(":")[0].rpartition(".")[2].lower()
    if word in _GOOD_ENDINGS or (has_content and word not in _BAD_ENDINGS):
        return None
    what = _BAD_ENDINGS.get(word) or (_CUT_OFF if word in _LIMITS else _EMPTY)
    return failure(f"{what} ({word})", UNUSABLE_REPLY)


def provider_name(word: object) -> str | None:
    """The conventions' value for a framework's word for a provider. One that they do not list stays."""
    return _PROVIDERS.get(word.lower(), word) if isinstance(word, str) and word else None
