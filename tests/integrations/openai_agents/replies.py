"""The real OpenAI client, on a transport that gives scripted replies of either API."""

import json

import httpx2
from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel
from openai import AsyncOpenAI


def chat(text, finish_reason="stop", **more):
    message = {"role": "assistant", "content": text, **more}
    usage = {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14}
    usage["completion_tokens_details"] = {"reasoning_tokens": 3}
    choice = {"index": 0, "finish_reason": finish_reason, "message": message, "delta": message}
    return {"id": "reply-1", "created": 1, "model": "gpt-x-1", "usage": usage, "choices": [choice]}


def response(text=None, incomplete=None, refusal=None):
    parts = [{"type": "output_text", "text": text, "annotations": []}] if text is not None else []
    parts += [{"type": "refusal", "refusal": refusal}] if refusal else []
    message = {"id": "m", "type": "message", "role": "assistant", "status": "completed", "content": parts}
    usage = {"input_tokens": 9, "output_tokens": 5, "total_tokens": 14}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 3}
    return {
        "id": "reply-1",
        "model": "gpt-x-1",
        "status": "incomplete" if incomplete else "completed",
        "incomplete_details": incomplete and {"reason": incomplete},
        "output": [message] if parts else [],
        "usage": usage,
    }


def served(*replies, client=AsyncOpenAI, **options):
    is_chat, waiting = "choices" in replies[0], list(replies)

    def answer(request):
        body = waiting.pop(0)
        if not json.loads(request.content).get("stream"):
            return httpx2.Response(200, json=body)
        event = body if is_chat else {"type": f"response.{body['status']}", "response": body}
        return httpx2.Response(200, text=f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n")

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    connected = client(api_key="none", base_url="https://model.invalid", http_client=http, **options)
    return (OpenAIChatCompletionsModel if is_chat else OpenAIResponsesModel)("gpt-x", connected)
