"""Runs the CLI alone, as a program in any language would, and saves its frames and its own spans."""

import json
import subprocess
import sys
from pathlib import Path

from ..cast import OVERLOADED
from ..plays import _claude
from ..plays._claude import call, http_error, say
from ..plays.claude_agent_sdk import answer, ask

OWN_TRACING = {
    "CLAUDE_CODE_ENABLE_TELEMETRY": 1,
    "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": 1,
    "OTEL_TRACES_EXPORTER": "otlp",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
    "OTEL_EXPORTER_OTLP_ENDPOINT": _claude.URL,
}


def main(directory, traceparent):
    researcher = [call("Bash", command="exit 3"), http_error(OVERLOADED)]
    _claude.scripts.update(lead=answer(ask(), ask("writer")), researcher=researcher, writer=[say("A draft.")])
    agents = {name: {"description": name, "prompt": f"<<{name}>>"} for name in ("researcher", "writer")}
    command = [
        *(_claude.launcher(**OWN_TRACING), "-p", "Go.", "--output-format=stream-json", "--verbose"),
        *("--setting-sources=", "--system-prompt=<<lead>>", "--model=claude-sonnet-4-5"),
        *("--permission-mode=default", "--allowedTools=Agent,Bash", f"--agents={json.dumps(agents)}"),
    ]
    with Path(directory, "frames.jsonl").open("wb") as frames:
        environment = {"TRACEPARENT": traceparent, "PATH": "/usr/bin:/bin"}
        subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=frames, cwd=_claude.SCRATCH, env=environment, check=True
        )
    Path(directory, "own.jsonl").write_bytes(b"\n".join([*_claude.posted_spans, b""]))


if __name__ == "__main__":
    main(*sys.argv[1:])
