"""What the commands print and write from a file that holds secrets."""

import os

import pytest

from ..support.otlp import AGENT, RESULT, TOOL, Commands, pairs, request, span

SECRET = "hunter2pw"
URL = f"postgres://svc:{SECRET}@db/orders"
# Each is cut inside the password, at the length of a name, a reason or a quoted span.
TEXTS = [URL, *("x" * (length - 23) + f" {URL}" for length in (40, 80, 200, 300))]


def spans_that_quote(text):
    whose = {"user.id": text, "gen_ai.conversation.id": text}
    late = {"truespan.record": "late_result", "truespan.late.outcome": text, "truespan.late.reason": text}
    raised = [{"name": "exception", "attributes": pairs({"exception.message": text})}]
    return [
        span(text, 1, 0, AGENT | whose),
        span(text, 2, 1, AGENT, code=2, message=text),
        span("a", 3, 1, TOOL | {"gen_ai.tool.name": text, "error.type": URL}),
        span("b", 4, 1, TOOL | {"truespan.delegation.target": text}, code=2, events=raised),
        span("c", 5, 1, TOOL | {RESULT: f'{{"isError": true, "content": "{text}"}}'}),
        span("d", 6, 1, {"truespan.kind": "delegation", "truespan.forced_end": text}),
        span("e", 7, 1, late | {"truespan.original.status": text}),
        span(text, 8, 99),
        span(text, 9, 1, code=text),
    ]


@pytest.mark.parametrize("text", TEXTS, ids=len)
@pytest.mark.parametrize(
    "arguments", ["show", "audit", "audit --json", "report", "report --json --html page"]
)
def test_no_part_of_a_secret_is_printed(tmp_path, capsys, monkeypatch, arguments, text):
    monkeypatch.chdir(tmp_path)
    name, *options = arguments.split()
    _, output, complaints = Commands(tmp_path, capsys)(name, request(*spans_that_quote(text)), *options)
    page = (tmp_path / "page").read_text(encoding="utf-8") if "page" in options else ""

    assert SECRET[:3] not in output + complaints + page
    assert "postgres://svc:" in output


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX's")
def test_the_page_is_private(tmp_path, capsys):
    Commands(tmp_path, capsys)("report", request(span("lead", 1, 0, AGENT)), "--html", str(tmp_path / "page"))

    assert (tmp_path / "page").stat().st_mode & 0o777 == 0o600
