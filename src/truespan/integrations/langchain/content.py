"""LangChain's messages and documents as the conventions' content."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ...conventions.langchain import messages
from ...kit import attr, requests, values
from . import models

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "developer": "system"}
_MEDIA = {"image": "image", "image_url": "image", "audio": "audio", "input_audio": "audio", "video": "video"}


def documents(found: Sequence[object]) -> dict[str, Any]:
    """Phoenix drops a list in which a document has no id or score, so their texts also go under its names."""
    text = requests.captured_list(map(_document, found))
    kept = json.loads(text)
    if all("id" in each and "score" in each for each in kept):
        return {attr.DOCUMENTS: text}
    attributes = {attr.DOCUMENTS: text}
    for each, text_key, metadata_key in zip(kept, attr.DOCUMENT_TEXTS, attr.DOCUMENT_METADATA, strict=False):
        attributes[text_key] = each.get("content")
        if type(each.get("metadata")) is dict:  # once cut, it is text that Phoenix cannot read
            attributes[metadata_key] = json.dumps(each["metadata"], ensure_ascii=False, separators=(",", ":"))
    return attributes


def _role(message: object) -> str:
    role = values.field(message, "role") or values.field(message, "type") or "user"
    return _ROLES.get(role, role)


def as_message(message: object) -> requests.Message:
    answers, parts = values.field(message, "tool_call_id"), parts_of(models.blocks_of(message))
    return requests.Message(_role(message), messages.text(message), calls_of(message), answers, parts=parts)


def calls_of(message: object) -> list[tuple[object, object, object]]:
    asked = (*messages.tool_calls(message), *messages.invalid_tool_calls(message))
    return [(call.get("id") or "", call.get("name"), call.get("args")) for call in asked]


def parts_of(blocks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [part for block in blocks if (part := _part(block))]


def _part(block: dict[str, Any]) -> dict[str, Any] | None:
    kind = str(block.get("type"))
    if kind in ("thinking", "reasoning"):
        summary = "".join(values.field(each, "text") or "" for each in block.get("summary") or ())
        thought = block.get(kind) or summary
        return {"type": "reasoning", "content": thought} if thought else None
    if kind == "refusal":
        return {"type": "text", "content": block.get(kind) or ""}
    if kind not in _MEDIA and kind not in ("file", "document"):
        return None
    source = block.get("image_url") or block.get("source") or block
    url, modality = (
        source if type(source) is str else values.field(source, "url"),
        _MEDIA.get(kind, "document"),
    )
    if type(url) is str and not url.startswith("data:"):
        return {"type": "uri", "modality": modality, "uri": url}
    # The start of a file's bytes would show nothing, and would push the text out of the cap.
    return {"type": "text", "content": f"[{modality} left out]"}


def _document(document: object) -> dict[str, Any]:
    read = values.stored_fields(document)
    metadata = read("metadata") if type(read("metadata")) is dict else {}
    scores: Any = (metadata.get(name) for name in ("score", "relevance_score"))
    return {
        "id": read("id"),
        "score": next((each for each in scores if type(each) in (int, float) and abs(each) < 1e300), None),
        "content": read("page_content"),
        "metadata": metadata or None,
    }
