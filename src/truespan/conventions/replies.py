"""When a model's reply is unusable, in each provider's words, and the providers' listed names."""

from __future__ import annotations

from ..core.answers import UNUSABLE_REPLY
from ..core.outcomes import Verdict, failure

_WITHHELD = "the model's reply was withheld"
_REFUSED = "the model refused"
_MALFORMED = "the model's reply was malformed"
_CUT_OFF = "the model's reply was cut off with no content"

# By finish reason, in lower case.
_UNUSABLE = {
    # OpenAI's Chat Completions, and the reasons of an incomplete reply in its Responses API.
    "content_filter": _WITHHELD,
    "length": _CUT_OFF,
    "max_output_tokens": _CUT_OFF,
    # Anthropic.
    "refusal": _REFUSED,
    "max_tokens": _CUT_OFF,
    "model_context_window_exceeded": _CUT_OFF,
    # Gemini.
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii"), _WITHHELD),
    **dict.fromkeys(
        ("image_safety", "image_prohibited_content", "image_recitation", "model_armor"), _WITHHELD
    ),
    **dict.fromkeys(("malformed_function_call", "unexpected_tool_call", "too_many_tool_calls"), _MALFORMED),
    # Bedrock.
    **dict.fromkeys(("content_filtered", "guardrail_intervened"), _WITHHELD),
    **dict.fromkeys(("malformed_model_output", "malformed_tool_use"), _MALFORMED),
}

_PROVIDERS = {
    **dict.fromkeys(("amazon_bedrock", "bedrock", "bedrock_converse", "aws"), "aws.bedrock"),
    **dict.fromkeys(("azure", "azure_openai"), "azure.ai.openai"),
    "azure_ai": "azure.ai.inference",
    **dict.fromkeys(("google_genai", "google"), "gcp.gen_ai"),
    "gemini": "gcp.gemini",
    **dict.fromkeys(("google_vertexai", "vertex_ai", "vertexai"), "gcp.vertex_ai"),
    **dict.fromkeys(("mistral", "mistralai"), "mistral_ai"),
    "xai": "x_ai",
    **dict.fromkeys(("ibm", "watsonx"), "ibm.watsonx.ai"),
}


def unusable_reply(finish_reason: object, *, has_content: bool, refusal: object = None) -> Verdict | None:
    """The verdict for a reply that nobody can use. `has_content` is whether it has text or a tool call."""
    if refusal and isinstance(refusal, str):
        return failure(f"{_REFUSED}: {refusal}", UNUSABLE_REPLY)
    word = finish_reason.rpartition(".")[2].lower() if isinstance(finish_reason, str) else ""
    what = _UNUSABLE.get(word)
    if what is None or (what is _CUT_OFF and has_content):
        return None
    return failure(f"{what} ({word})", UNUSABLE_REPLY)


def provider_name(word: object) -> str | None:
    """The conventions' value for a framework's word for a provider. One that they do not list stays."""
    return _PROVIDERS.get(word.lower(), word) if isinstance(word, str) and word else None
