"""A secret is planted in each place that text enters, and each place that text leaves is searched."""

import re

import pytest

import truespan

from ..support.processes import truespan_command
from .apps import run

APP = r'''
import asyncio, io, json, logging, pathlib, re
from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool
from truespan.cli.demo.model import ScriptedModel, call

logging.basicConfig(filename="log.txt", level=logging.INFO)

def key(place):
    """The source of a frame is in its stack trace, so no line holds a secret."""
    return PREFIX + "SECRET_" + place

def pem(place):
    return f"-----BEGIN {BLOCK}-----\n{key(place)[3:]}\n-----END {BLOCK}-----"

def redact(text):
    return re.sub(r"(?s)-----BEGIN KEY.*?END KEY-----|\bzz-\w+", "[hidden]", text)

def classify(name, result):
    return int(result) if name == "classified" else None

def failing(step, error):
    try:
        with step:
            raise error
    except Exception:
        pass

def manual():
    truespan.tool("result")(lambda query: {"file": "keys:\n" + key("nested_result")})(key("argument"))
    truespan.tool("encoded")(lambda: json.dumps({"pem": pem("encoded_result")}))()
    truespan.tool("classified")(lambda: key("classify_raises"))()
    with truespan.delegation("researcher", input=key("input")) as step:
        step.set_output([key("output").encode()])
        step.fail({"detail": "\n" + key("reason")})
    error = ValueError(key("exception"))
    error.__notes__, error.__cause__ = [pem("note")], KeyError("\n" + key("cause"))
    failing(truespan.tool("raises"), error)
    with truespan.remote("worker", input=key("remote_input")) as worker:
        worker.fail(key("remote_reason"))

def recorded():
    recorder = truespan.Recorder()
    recorder.record(truespan.Started("1", "tool", "recorded", input=key("recorded_input")))
    end = truespan.Finished("1", "error", reason=key("recorded_reason"), output=key("recorded_output"))
    recorder.record(end)
    recorder.close()

def observed():
    attributes = {"openinference.span.kind": "TOOL", "tool.name": "theirs", "input.value": key("their_input")}
    failing(tracer.start_as_current_span("theirs", attributes=attributes), ValueError(key("their_exception")))
    with tracer.start_as_current_span("theirs", attributes=attributes) as span:
        span.set_attribute("output.value", json.dumps({"text": "\n" + key("their_output")}))
        span.add_event("chunk", {"text": key("their_event")})
    with tracer.start_as_current_span("late") as span:
        span.set_attributes({**attributes, "input.value": key("their_late_input")})

def agent():
    @tool
    def fetch(url: str) -> str:
        """Fails."""
        raise ToolException(key("tool_error"))

    fetch.handle_tool_error = True
    model = ScriptedModel(script=[call("fetch", url=key("tool_call")), key("answer")])
    lead = create_agent(model, [fetch], name="agent", system_prompt=key("system_prompt"))
    lead.invoke({"messages": [{"role": "user", "content": key("question")}]})

def copy_journal():
    time.sleep(1.5)  # a heartbeat stores the open spans again
    with open("journal.txt", "ab") as copy:
        for path in pathlib.Path("j").glob("*.journal"):
            copy.write(path.read_bytes())

SET_UP(journal="j", capture_content=True, classify=classify, metadata=["token"], **OPTIONS)
with truespan.watch(on_change=lambda step: step.outcome and 1 / 0) as turn:
    with truespan.run("lead", input=key("run_input"), tags=[key("tag")], metadata={"token": key("metadata")}):
        manual(), recorded(), observed(), agent()
        copy_journal()
        try:
            with truespan.tool("last"):
                truespan.uninstrument()
                raise ValueError(key("after_uninstrument"))
        except ValueError:
            copy_journal()
pathlib.Path("turn.txt").write_text(
    "\n".join([turn.to_json(), turn.report(), turn.annotate("Done."), str(turn), repr(turn.steps)])
)
'''
SET_UPS = {
    "configure": "SET_UP = lambda **options: truespan.configure(output='out.jsonl', **options)",
    "instrument": "own_pipeline(); SET_UP = truespan.instrument",
}
# The form of the secrets, the options that should hide them, and what stands in their place.
HIDERS = {
    "by default": ("PREFIX, BLOCK, OPTIONS = 'sk-', 'PRIVATE KEY', {}", "***"),
    "by redact": ("PREFIX, BLOCK, OPTIONS = 'zz-', 'KEY', {'redact': lambda text: redact(text)}", "[hidden]"),
}


@pytest.mark.parametrize(("secrets", "mask"), HIDERS.values(), ids=HIDERS)
@pytest.mark.parametrize("set_up", SET_UPS.values(), ids=SET_UPS)
def test_no_secret_leaves_the_process(tmp_path, set_up, secrets, mask):
    result = run(f"{set_up}\n{secrets}{APP}", tmp_path)
    places = {
        name: (tmp_path / name).read_text() for name in ("out.jsonl", "log.txt", "journal.txt", "turn.txt")
    }
    places["report"] = truespan_command("report", "out.jsonl", cwd=tmp_path, check=0).stdout

    assert [name for name, text in places.items() if mask not in text] == []
    places["the terminal"] = result.stdout + result.stderr
    leaks = {name: sorted(set(re.findall(r"SECRET_(\w+)", text))) for name, text in places.items()}
    assert {name: found for name, found in leaks.items() if found} == {}


def test_the_journal_stays_redacted_after_uninstrument(tmp_path):
    source = """
        truespan.configure(output="out.jsonl", journal="j", redact=lambda s: s.replace("hunter2", "***"))
        truespan.uninstrument()
        tracer.start_span("GET /hunter2").end()
        die()
    """
    run(source, tmp_path, check=-9)

    (path,) = (tmp_path / "j").glob("*.journal")
    assert b"GET /***" in path.read_bytes() and b"hunter2" not in path.read_bytes()


def test_redact_is_forgotten_once_nothing_is_open(traces):
    truespan.instrument(redact=lambda text: "[hidden]")
    truespan.uninstrument()
    truespan.instrument(traces.provider)
    with truespan.tool("search") as call:
        call.fail("not found")

    assert traces.one("search").status.description == "not found"
