"""Embedding calls as steps. They send no callbacks, and each provider's class has methods of its own."""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any

from langchain_core.embeddings import Embeddings

from ...kit import SUCCESS, Kind, StepScope, attr, context, requests, scoped, values
from .call_scopes import LANGCHAIN, current_scope
from .clients import server_of

_METHODS = ("embed_query", "embed_documents", "aembed_query", "aembed_documents")
_classes: weakref.WeakSet[type] = weakref.WeakSet()
_wrappers: weakref.WeakSet[Any] = weakref.WeakSet()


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


def _traced(original: Any) -> Any:
    """A plain function, so that a bound method can still be pickled and copied."""
    call = scoped(_begin)(original)

    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return call(original.__get__(self), self, args, kwargs)

    async def async_method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return await method(self, *args, **kwargs)

    wrapper = functools.wraps(original)(async_method if inspect.iscoroutinefunction(original) else method)
    _wrappers.add(wrapper)
    return wrapper


@LANGCHAIN.guard
def _wrap(cls: type[Any]) -> None:
    if cls not in _classes:
        _classes.add(cls)
        for name in _METHODS:
            if inspect.isfunction(original := vars(cls).get(name)):
                setattr(cls, name, _traced(original))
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
    for cls in list(_classes):
        for name in _METHODS:
            if name in vars(cls) and (wrapper := vars(cls)[name]) in _wrappers:
                setattr(cls, name, wrapper.__wrapped__)
    _classes.clear()
