"""Runs among the providers' SDKs. For each stop reason: whether an empty reply is usable, and a full one."""

import json
import typing

import anthropic.types
import botocore.session
from google.genai import types as gemini
from mistralai.client import models as mistral
from openai.types import chat, responses

from truespan.conventions.replies import Reply


def literals(annotation):
    return [
        word
        for each in typing.get_args(annotation)
        for word in ([each] if type(each) is str else literals(each))
    ]


def listed(model, name):
    return literals(model.model_fields[name].annotation)


def replies():
    for reason in listed(chat.chat_completion.Choice, "finish_reason"):
        yield "openai", reason, chat.ChatCompletion.construct(choices=[{"finish_reason": reason}])
    for reason in listed(responses.response.IncompleteDetails, "reason"):
        yield "openai", reason, responses.Response.construct(incomplete_details={"reason": reason})
    for reason in literals(anthropic.types.StopReason):
        yield "anthropic", reason, anthropic.types.Message.construct(stop_reason=reason)
    for reason in gemini.FinishReason:
        yield "gemini", reason.value, gemini.GenerateContentResponse(candidates=[{"finish_reason": reason}])
    for reason in (
        botocore.session.Session().get_service_model("bedrock-runtime").shape_for("StopReason").enum
    ):
        yield "bedrock", reason, {"stopReason": reason}
    for reason in literals(mistral.ChatCompletionChoiceFinishReason):
        choice = mistral.ChatCompletionChoice(index=0, finish_reason=reason)
        yield "mistral", reason, mistral.ChatCompletionResponse.model_construct(choices=[choice])


def is_usable(raw, text):
    reply = Reply()
    reply.text = text
    reply.read(raw)
    return reply.unusable() is None


if __name__ == "__main__":
    print(json.dumps([(*names, is_usable(raw, ""), is_usable(raw, "Hi")) for *names, raw in replies()]))
