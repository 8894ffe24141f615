import pytest

from truespan.conventions.replies import Reply

KEYS = ("input_tokens", "output_tokens", "cache_read.input_tokens")


def read(*chunks, text=""):
    reply = Reply()
    reply.text = text
    for chunk in chunks:
        reply.read(chunk)
    return reply


# Each is 100 tokens in, 60 of them cached, and 30 out.
USAGES = {
    "openai": {
        "prompt_tokens": 100,
        "completion_tokens": 30,
        "prompt_tokens_details": {"cached_tokens": 60},
    },
    "responses": {"input_tokens": 100, "output_tokens": 30, "input_tokens_details": {"cached_tokens": 60}},
    "anthropic": {
        "input_tokens": 25,
        "output_tokens": 30,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 15,
    },
    "anthropic by litellm": {"prompt_tokens": 100, "completion_tokens": 30, "cache_read_input_tokens": 60},
    "bedrock": {"inputTokens": 40, "outputTokens": 30, "cacheReadInputTokens": 60},
    "gemini": {
        "prompt_token_count": 100,
        "candidates_token_count": 10,
        "thoughts_token_count": 20,
        "cached_content_token_count": 60,
    },
    "langchain": {"input_tokens": 100, "output_tokens": 30, "input_token_details": {"cache_read": 60}},
}


@pytest.mark.parametrize("usage", USAGES.values(), ids=USAGES)
def test_input_includes_the_cache_and_output_the_thoughts(usage):
    attributes = read({"usage": usage}).attributes

    assert [attributes.get(f"gen_ai.usage.{key}") for key in KEYS] == [100, 30, 60]


def test_a_later_chunk_adds_to_what_an_earlier_one_said():
    reply = read(
        {"usage": {"input_tokens": 7}}, {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}}
    )

    assert (reply.finish_reason, list(reply.attributes.values())) == ("end_turn", [7, 3])


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        ({"finish_reason": "invented_next_month"}, "no content (invented_next_month)"),
        ({"status": "failed", "error": {"message": "the server broke"}}, "the server broke"),
        ({"prompt_feedback": {"block_reason": "OTHER"}}, "withheld"),
        ({"choices": [{"finish_reason": "stop", "message": {"refusal": "No."}}]}, "refused: No."),
        (
            {
                "choices": [
                    {"finish_reason": "stop", "provider_specific_fields": {"native_finish_reason": "SPII"}}
                ]
            },
            "withheld (spii)",
        ),
    ],
)
def test_an_empty_reply_with_no_good_ending_is_unusable(raw, words):
    verdict = read(raw).unusable()

    assert verdict.error_type == "unusable_reply" and words in verdict.reason


def test_a_reply_with_text_survives_an_unknown_reason():
    assert read({"finish_reason": "invented_next_month"}, text="Hello").unusable() is None
