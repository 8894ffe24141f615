"""`truespan translate` beside a bare `json.loads` loop, over a large LangChain stream.

    python -m benchmarks.translate_speed [--megabytes 500] [--against COMMIT]

The stream is a real agent team's `astream_events`, repeated with fresh ids. The cost of translating goes
by the span and the cost of parsing by the byte, so there are two streams: one from a model that streams its
tokens, as providers' models do under `astream_events`, and one with no token events, which is all steps.
Each program runs as a process of its own, start-up included. Needs a Unix and the `demo` extra.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .commits import ROOT, source_of
from .usage import wait_for

MIN_SPEED = 0.5
MAX_MEMORY_MB = 150

_BARE_LOOP = "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)"
_UUID_END = re.compile(r"(?<=[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-)[0-9a-f]{6}")
_ANSWER = "Sales rose in each region, and costs held steady. " * 12  # 108 words
_PAGE = "Acme makes anvils, rockets and giant magnets. " * 20


def _record(streams_tokens: bool) -> str:
    """One run: a lead asks a researcher, who calls two tools, of which one fails. That is 9 steps."""
    from langchain.agents import create_agent
    from langchain_core.load import dumps
    from langchain_core.messages import AIMessageChunk
    from langchain_core.outputs import ChatGenerationChunk
    from langchain_core.tools import ToolException, tool

    from truespan.cli.demo.model import ScriptedModel, call

    class StreamingModel(ScriptedModel):
        async def _astream(self, messages, *args, **kwargs):
            reply = self._generate(messages).generations[0].message
            for word in re.findall(r"\S+ ?", reply.content):
                yield ChatGenerationChunk(message=AIMessageChunk(word, id=reply.id))
            last = AIMessageChunk(
                "", id=reply.id, tool_calls=reply.tool_calls, usage_metadata=reply.usage_metadata
            )
            yield ChatGenerationChunk(message=last)

    @tool
    async def search(query: str) -> str:
        """Search the web."""
        return _PAGE

    @tool
    async def lookup(customer: str) -> str:
        """Look a customer up."""
        raise ToolException("customer not found")

    @tool
    async def ask(question: str) -> str:
        """Ask the researcher."""
        return (await researcher.ainvoke({"messages": [("user", question)]}))["messages"][-1].content

    lookup.handle_tool_error = True
    model = StreamingModel if streams_tokens else ScriptedModel
    calls = [call("search", query="Acme"), call("lookup", customer="Acme")]
    researcher = create_agent(model(script=[calls, _ANSWER]), [search, lookup], name="researcher")
    lead = create_agent(model(script=[call("ask", question="Acme?"), _ANSWER]), [ask], name="lead")

    async def read() -> str:
        events = lead.astream_events({"messages": [("user", "How is Acme doing?")]}, version="v2")
        return "".join([dumps(event) + "\n" async for event in events])

    return asyncio.run(read())


def _write(path: Path, streams_tokens: bool, megabytes: int) -> int:
    pieces = _UUID_END.split(_record(streams_tokens))
    runs = 0
    with path.open("w", encoding="utf-8") as file:
        while file.tell() < megabytes * 10**6:
            file.write(f"{runs:06x}".join(pieces))
            runs += 1
    return runs


def _measure(*arguments: object, source: Path = ROOT / "src") -> tuple[float, float]:
    """A process's CPU seconds and peak megabytes."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=os.environ | {"PYTHONPATH": str(source)}
    )
    used = wait_for(process)
    if process.returncode:
        sys.exit(f"{arguments} ended with {process.returncode}")
    return used


def _count_spans(path: Path) -> int:
    with path.open(encoding="utf-8") as file:
        resources = (resource for line in file for resource in json.loads(line)["resourceSpans"])
        return sum(len(scope["spans"]) for resource in resources for scope in resource["scopeSpans"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--against", metavar="COMMIT", help="also give the ratio to this commit")
    options = parser.parse_args()
    megabytes = options.megabytes
    for name in list(os.environ):
        if name.startswith(("OTEL_", "LANGSMITH_", "LANGCHAIN_")):
            del os.environ[name]

    print(f"{megabytes} MB; CPU time; the aim is a speed of {MIN_SPEED} or more in under {MAX_MEMORY_MB} MB")
    print(f"{'stream':<18}{'spans':>9}{'json.loads':>12}{'translate':>11}{'speed':>7}{'memory':>9}")
    for title, streams_tokens in (("token events", True), ("no token events", False)):
        with tempfile.TemporaryDirectory() as directory:
            stream, output = Path(directory, "events.jsonl"), Path(directory, "spans.jsonl")
            # In another process, since a child's peak memory starts from its parent's.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                runs = pool.apply(_write, (stream, streams_tokens, megabytes))
            bare, _ = _measure("-c", _BARE_LOOP, stream)
            command = "-m", "truespan", "translate", stream, "--output", output
            seconds, memory = _measure(*command)
            if (spans := _count_spans(output)) != 9 * runs:
                sys.exit(f"{runs} runs gave {spans} spans, not {9 * runs}")
            ratio = ""
            if options.against:
                theirs, _ = _measure(*command, source=source_of(options.against, Path(directory)))
                ratio = f"  {seconds / theirs:.2f} of the other commit's time"
        is_met = bare / seconds >= MIN_SPEED and memory < MAX_MEMORY_MB
        figures = f"{spans:>9,}{bare:>10.1f} s{seconds:>9.1f} s{bare / seconds:>7.2f}{memory:>6.0f} MB"
        print(f"{title:<18}{figures}  {'met' if is_met else 'MISSED':<6}{ratio}", flush=True)


if __name__ == "__main__":
    main()
