"""Embedding calls as steps. They send no callbacks, and each provider's class has methods of its own."""

from __future__ import annotations

from typing import Any

from langchain_core.embeddings import Embeddings

from ...kit import SUCCESS, Kind, Overrides, StepScope, attr, context, requests, values
from .call_scopes import LANGCHAIN, current_scope
from .clients import server_of

_METHODS = ("embed_query", "embed_documents", "aembed_query", "aembed_documents")


class _Scope(StepScope):
    def returned(self, value: Any) -> None:
        assert self.step is not None
        self.step.finish(SUCCESS)  # a vector is no text to measure or capture


def _begin(embedder: object, args: Any, kwargs: Any) -> StepScope | None:
    scope, read = current_scope.get(), values.stored_fields(embedder)
    is_traced = LANGCHAIN.is_tracing() or (scope is not None and scope.runs)
    if not is_traced or read("underlying_embeddings") is not None:  # a cache, which calls the real one
        return None
    named = (read(key) for key in ("model", "model_name", "model_id"))
    name = next((each for each in named if type(each) is str), type(embedder).__name__)
    inside = context.current_step()
    if inside is not None and inside.name == name and inside.attribute(attr.OPERATION) == attr.EMBEDDINGS:
        return None  # one of its methods calls another
    package = type(embedder).__module__.partition(".")[0]
    provider = package.removeprefix("langchain_") if package.startswith("langchain_") else None
    if type(embedder).__name__.startswith("AzureOpenAI"):
        provider = "azure"
    attributes = {
        attr.OPERATION: attr.EMBEDDINGS,
        attr.PROVIDER: None
        if provider in ("core", "community", "classic")
        else requests.provider_name(provider),
        **server_of(embedder),
    }
    step = LANGCHAIN.start(Kind.MODEL, name, None, attributes, beside=scope is not None and scope.has_peer)
    step.is_side_call = True
    return _Scope(step)


PATCHES = Overrides(Embeddings, _METHODS, _begin)
