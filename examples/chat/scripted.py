"""Stands in for your model, so that the chat needs no key."""

import uuid

from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage


class ScriptedModel(FakeMessagesListChatModel):
    model: str = "scripted"

    def bind_tools(self, tools, **kwargs):
        return self


def scripted(*replies):
    """A model that gives these replies in order. Each is a `call` or the text of an answer."""
    return ScriptedModel(responses=[AIMessage(each) if isinstance(each, str) else each for each in replies])


def call(tool, /, **arguments):
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": uuid.uuid4().hex}])
