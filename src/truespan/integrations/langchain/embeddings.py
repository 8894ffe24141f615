"""Embedding calls as steps. They send no callbacks, and each provider's class has methods of its own."""

from __future__ import annotations

import weakref
from typing import Any

import wrapt
from langchain_core.embeddings import Embeddings

from ...conventions import attributes as attr
from ...conventions.replies import provider_name
from ...core import guard
from ...core.outcomes import SUCCESS, Kind
from ...core.values import stored_fields
from ...runtime import ambient
from ...runtime.registry import INTEGRATIONS
from ...runtime.scopes import StepScope, scoped
from ...runtime.tracker import live
from ...spans.step import Writes
from .call_scopes import current_scope
from .clients import server_of

_METHODS = ("embed_query", "embed_documents", "aembed_query", "aembed_documents")
# For each class: the names of the methods that we wrapped.
_wrapped: weakref.WeakKeyDictionary[type, list[str]] = weakref.WeakKeyDictionary()


class _Scope(StepScope):
    def returned(self, value: Any) -> None:
        assert self.step is not None
        self.step.finish(SUCCESS)  # a vector is no text to measure or capture


class _Wrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """Of a class of our own, so that `uninstall` removes no one else's."""


def _begin(embedder: object, args: Any, kwargs: Any) -> StepScope | None:
    scope, read = current_scope.get(), stored_fields(embedder)
    is_traced = INTEGRATIONS["langchain"].is_tracing() or (scope is not None and scope.runs)
    if not is_traced or read("underlying_embeddings") is not None:  # a cache, which calls the real one
        return None
    named = (read(key) for key in ("model", "model_name", "model_id"))
    name = next((each for each in named if type(each) is str), type(embedder).__name__)
    inside = ambient.current_step()
    if inside is not None and inside.name == name and inside.attribute(attr.OPERATION) == attr.EMBEDDINGS:
        return None  # one of its methods calls another
    package = type(embedder).__module__.partition(".")[0]
    provider = package.removeprefix("langchain_") if package.startswith("langchain_") else None
    if type(embedder).__name__.startswith("AzureOpenAI"):
        provider = "azure"
    attributes = {
        attr.OPERATION: attr.EMBEDDINGS,
        attr.PROVIDER: None if provider in ("core", "community", "classic") else provider_name(provider),
        **server_of(embedder),
    }
    is_quiet = inside is not None and inside.foreign is not None and inside.writes is Writes.IF_FAILED
    step = live.start(
        Kind.MODEL, name, None, attributes, writes=Writes.IF_FAILED if is_quiet else Writes.ALWAYS
    )
    step.is_side_call = True
    return _Scope(step)


@guard.Guard("tracing an embedding model")
def _wrap(cls: type[Any]) -> None:
    if cls not in _wrapped:
        _wrapped[cls] = [name for name in _METHODS if callable(vars(cls).get(name))]
        for name in _wrapped[cls]:
            original = vars(cls)[name]
            setattr(cls, name, _Wrapper(original, scoped(_begin)(original)))
    for subclass in cls.__subclasses__():
        _wrap(subclass)


def _subclassed(cls: Any, /, **kwargs: Any) -> None:
    super(Embeddings, cls).__init_subclass__(**kwargs)
    _wrap(cls)


def install() -> None:
    if "__init_subclass__" not in vars(Embeddings):
        Embeddings.__init_subclass__ = classmethod(_subclassed)  # type: ignore[assignment]
        for cls in Embeddings.__subclasses__():
            _wrap(cls)


def uninstall() -> None:
    if getattr(vars(Embeddings).get("__init_subclass__"), "__func__", None) is _subclassed:
        del Embeddings.__init_subclass__
    for cls, names in list(_wrapped.items()):
        for name in names:
            if type(wrapper := vars(cls).get(name)) is _Wrapper:
                setattr(cls, name, wrapper.__wrapped__)
    _wrapped.clear()
