"""What only the object of a live model or retriever shows."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from ...kit import attr, values

_URL_FIELDS = ("azure_endpoint", "openai_api_base", "anthropic_api_url", "base_url", "endpoint_url")
_NOTHING: dict[str, Any] = {}


def server_of(model: object) -> Mapping[str, Any]:
    for url in map(values.stored_fields(model), _URL_FIELDS):
        if type(url) is str:
            return _server(url)
    return _NOTHING


@functools.lru_cache(maxsize=64)
def _server(url: str) -> Mapping[str, Any]:
    try:
        parts = urlsplit(url)
        port = parts.port or {"https": 443, "http": 80}.get(parts.scheme)
    except ValueError:
        return _NOTHING
    return {attr.SERVER_ADDRESS: parts.hostname, attr.SERVER_PORT: port} if parts.hostname else _NOTHING


def top_k_of(retriever: object) -> Mapping[str, Any]:
    read = values.stored_fields(retriever)
    given = (values.stored_fields(read("search_kwargs"))("k"), read("k"), read("top_k"))
    return {attr.TOP_K: next((each for each in given if type(each) is int), None)}
