"""Turns the calls of the OpenAI Agents SDK's own A2A client into the requests of `client`."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ...kit import Kind, Patch, StepScope, after, context, scoped
from . import events
from .client import Cancel, Poll, Remote, Send
from .tasks import A2A

# A client keeps one name, by which its tasks are found again.
_remotes: weakref.WeakKeyDictionary[Any, Remote] = weakref.WeakKeyDictionary()


def _discovered(card: Any, client: Any, *_: object) -> None:
    _remotes.setdefault(client, Remote(card.name, card.description, client._url))


def _remote(client: Any) -> Remote:
    """A client that has only the URL of a card does not keep it. Its agent is named after its tool."""
    step, card = context.current_step(), client._card
    name = card.name or (step.name if step is not None and step.kind is Kind.TOOL else "remote agent")
    return _remotes.setdefault(client, Remote(name, card.description, client._url))


def _send(client: Any, args: Any, kwargs: Any) -> StepScope | None:
    if not A2A.is_tracing():
        return None
    content = args[0] if args else kwargs.get("content")
    question = content if isinstance(content, str) else events.text_of(content or ())
    is_polled = bool(kwargs.get("return_immediately"))
    return Send(_remote(client), kwargs.get("task_id", ""), question or None, is_polled=is_polled)


def _asking(request: Callable[[Remote, str], StepScope]) -> Any:
    def begin(client: Any, args: Any, kwargs: Any) -> StepScope | None:
        task_id = args[0] if args else kwargs.get("task_id", "")
        return request(_remote(client), task_id) if A2A.is_tracing() else None

    return scoped(begin)


PATCHES = [
    Patch("agents.extensions.a2a.client", f"A2AClient.{method}", wrap, hides=())
    for method, wrap in (
        ("discover", after(_discovered)),
        ("send_message", scoped(_send)),
        ("continue_task", scoped(_send)),
        ("get_task", _asking(Poll)),
        ("cancel_task", _asking(Cancel)),
    )
]
