"""Whose run this is, as attributes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..conventions import attributes as attr
from ..core import settings
from ..core.steps import Attributes
from ..core.text import MAX_NAME_BYTES, REDACTION_MARGIN, redacted
from ..core.values import text_up_to

_MAX_TAGS = 32


def run_attributes(
    conversation_id: object = None,
    user_id: object = None,
    tags: Iterable[object] | None = None,
    metadata: Mapping[str, object] | None = None,
) -> Attributes:
    """The conversation and the user pass to every step beneath. Of `metadata`, only the named keys go out."""
    attributes: Attributes = {attr.CONVERSATION_ID: conversation_id}
    if user_id is not None and user_id != "":
        attributes[attr.USER_ID] = _text(user_id)
    if tags:
        attributes[attr.TAGS] = [
            _text(tag) for tag in ([tags] if isinstance(tags, str) else [*tags][:_MAX_TAGS])
        ]
    for key in settings.current.metadata if metadata else ():
        if metadata and (value := metadata.get(key)) is not None:
            attributes[attr.METADATA_PREFIX + key] = (
                value if type(value) in (bool, int, float) else _text(value)
            )
    return attributes


def _text(value: object) -> str:
    return redacted(text_up_to(value, REDACTION_MARGIN), MAX_NAME_BYTES)
