import re

import pytest

from .support.processes import ROOT, python

SHOWS = {
    "langgraph_agent.py": "execute_tool lookup  error",
    "manual_api.py": "billing database unreachable  (forced: parent_failed)",
    "plain_otel.py": "researcher: provider unavailable",
    "untouched_app.py": "I could not find Acme.",
}


@pytest.mark.parametrize("name", SHOWS)
def test_an_example_shows_what_it_says(name):
    result = python(ROOT / "examples" / name, check=0)

    assert SHOWS[name] in result.stdout + result.stderr


def test_the_examples_import_only_public_modules():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "examples").rglob("*.py"))
    imported = set(re.findall(r"^\s*(?:from|import) (truespan\S*)", source, re.MULTILINE))

    assert imported <= {"truespan", "truespan.langchain", "truespan.a2a"}
