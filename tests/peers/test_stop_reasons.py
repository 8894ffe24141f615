import json
import subprocess

import pytest

from ..support.processes import ROOT
from .support import peer_python

pytestmark = [pytest.mark.peers, pytest.mark.timeout(1800)]

GOOD = {
    "openai": {"stop", "tool_calls", "function_call"},
    "anthropic": {"end_turn", "stop_sequence", "tool_use", "pause_turn"},
    "gemini": {"STOP"},
    "bedrock": {"end_turn", "stop_sequence", "tool_use"},
    "mistral": {"stop", "tool_calls"},
}


def test_an_empty_reply_is_usable_only_with_a_good_ending():
    command = [peer_python("model-sdks"), "-m", "tests.peers.stop_reasons"]
    rows = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)

    usable_empty = {sdk: {reason for each, reason, ok, _ in rows if each == sdk and ok} for sdk in GOOD}
    usable_full = {reason for _, reason, _, ok in rows if ok}
    assert usable_empty == GOOD
    assert usable_full >= {"length", "max_output_tokens", "max_tokens", "MAX_TOKENS", "model_length", "OTHER"}
    assert usable_full.isdisjoint({"content_filter", "refusal", "SAFETY", "guardrail_intervened", "error"})
