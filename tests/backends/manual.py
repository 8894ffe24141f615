"""Reads queries and settings out of the docs, so that the tests run what a reader copies."""

from __future__ import annotations

import re

from .programs import ROOT


def _page(name: str) -> str:
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def table(page: str, heading: str) -> dict[str, list[str]]:
    """The first table under a heading: each row's first cell, and the `code` in the rest of it."""
    section = _page(page).split(f"# {heading}\n", 1)[1]
    found = re.search(r"(^\|.*\n)+", section, re.MULTILINE)
    assert found, f"{page} has no table under {heading}"
    rows = [row.split("|", 2)[1:] for row in found.group().splitlines()[2:]]
    return {first.strip(): re.findall(r"`([^`]+)`", rest) for first, rest in rows}


def promql() -> dict[str, str]:
    """Every PromQL block in the docs, by the comment on its first line."""
    text = "".join(_page(path.name) for path in sorted((ROOT / "docs").glob("*.md")))
    blocks = [block.split("\n", 1) for block in re.findall(r"```promql\n(.*?)```", text, re.DOTALL)]
    return {title.removeprefix("# "): query for title, query in blocks}


def jaeger_tags(title: str) -> dict[str, str]:
    tags, _traceql = table("alerts.md", "Searches")[title]
    return dict(tag.split("=") for tag in tags.split())
