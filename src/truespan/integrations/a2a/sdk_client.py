"""Turns the calls of a2a-sdk's client into the requests of `client`."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ...kit import Kind, context, scoped
from . import events, tasks
from .client import Cancel, Poll, Remote, Send, Stream, Subscribe
from .tasks import A2A


def send(client: Any, args: Any, kwargs: Any) -> Stream | None:
    if (request := _request(args, kwargs)) is None:
        return None
    is_streamed, message = _is_streamed(client), request.message
    is_polled = not is_streamed and (client._config.polling or request.configuration.return_immediately)
    question = events.text_of(message.parts) or None
    return Send(_remote(client), message.task_id, question, is_polled=is_polled, is_streamed=is_streamed)


def subscribe(client: Any, args: Any, kwargs: Any) -> Stream | None:
    request = _request(args, kwargs)
    return None if request is None else Subscribe(_remote(client), request.id)


def poll(client: Any, args: Any, kwargs: Any) -> Poll | None:
    request = _request(args, kwargs)
    return None if request is None else Poll(_remote(client), request.id)


def cancel(client: Any, args: Any, kwargs: Any) -> Poll | None:
    request = _request(args, kwargs)
    return None if request is None else Cancel(_remote(client), request.id)


def listed(response: Any, client: Any, *_: object) -> None:
    """A list is a poll of each task in it that this process has sent or heard of."""
    remote = _remote(client)
    for task in response.tasks if A2A.is_tracing() else ():
        if tasks.find(remote.name, task.id) is not None:
            Poll(remote, task.id).returned(task)


def sent_unseen(*_: object) -> None:
    """For a2a-sdk 0.3. A framework that pins it has its own signal, and makes the request in a delegation."""
    step = context.current_step()
    if A2A.is_tracing() and (step is None or step.kind is not Kind.DELEGATION):
        A2A.cannot_see([Kind.DELEGATION], "a client is traced from a2a-sdk 1.0 on")


def streamed(begin: Callable[[Any, Any, Any], Stream | None]) -> Callable[..., Any]:
    """Like `scoped`. The loop closes a dropped stream only later, so this ends its request at once."""

    def wrapper(function: Any, client: Any, args: Any, kwargs: Any) -> Any:
        begun: list[Stream] = []

        def begin_noted(*call: Any) -> Stream | None:
            if (request := begin(*call)) is not None:
                begun.append(request)
            return request

        stream = scoped(begin_noted)(function)(function, client, args, kwargs)
        weakref.finalize(stream, lambda: [request.dropped() for request in begun]).atexit = False
        return stream

    return wrapper


def add_headers(_client: Any, _args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    from a2a.client import ClientCallContext

    if A2A.is_tracing() and (fields := context.headers()):
        given = kwargs["context"] or ClientCallContext()
        headers = {k: v for k, v in (given.service_parameters or {}).items() if k.lower() not in fields}
        kwargs["context"] = given.model_copy(update={"service_parameters": headers | fields})


def _request(args: Any, kwargs: Any) -> Any:
    if not A2A.is_tracing():
        return None
    return args[0] if args else kwargs.get("request")


def _is_streamed(client: Any) -> bool:
    return bool(client._config.streaming and client._card.capabilities.streaming)


def _remote(client: Any) -> Remote:
    card = client._card
    interface = getattr(client, "_interface", None) or next(iter(card.supported_interfaces), None)
    return Remote(card.name, card.description, interface.url if interface else "")
