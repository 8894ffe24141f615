"""The public names are pinned, so that a change to them is made on purpose."""

import argparse
import dataclasses
import importlib
import inspect
import re

import truespan
import truespan.a2a
import truespan.langchain
from truespan.cli import COMMANDS
from truespan.conventions.attributes import BY_KIND
from truespan.core.outcomes import ForcedEnd
from truespan.core.rows import Row
from truespan.setup.instrumentation import Options

from .support.processes import ROOT, truespan_command

FIXTURES = ROOT / "tests" / "fixtures"
SOURCE = "\n".join(path.read_text(encoding="utf-8") for path in sorted((ROOT / "src").rglob("*.py")))


def parameters(function):
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature([each for each in plain if each.name != "self"]))


def members(title, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("truespan.")]
    for name in sorted({name for base in ours for name in vars(base) if not name.startswith("_")}):
        member = getattr(cls, name)
        yield f"{title}.{name}{parameters(member) if inspect.isroutine(member) else ''}"


def python_names():
    for name in truespan.__all__:
        value = getattr(truespan, name)
        if name == "Outcome" or not callable(value):
            yield name
            continue
        yield name + parameters(value)
        if inspect.isclass(value) and not dataclasses.is_dataclass(value):
            yield from members(name, value)
    yield "langchain.CallbackHandler" + parameters(truespan.langchain.CallbackHandler)
    yield "langchain.NoticeMiddleware" + parameters(truespan.langchain.NoticeMiddleware)
    yield "a2a.send_reports" + parameters(truespan.a2a.send_reports)
    with truespan.translate() as translation:
        results = {
            "tool()": truespan.tool("search"),
            "remote()": truespan.remote("researcher"),
            "deadline()": truespan.deadline(1),
            "translate()": translation,
        }
    for title, result in results.items():
        yield from members(title, type(result))
        yield from (f"{title}.{name}" for name in vars(result) if not name.startswith("_"))
    yield from members("a turn's step", Row)
    yield from (f"option {name}" for name in Options.__annotations__)


def flags():
    for command in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"truespan.cli.{command}").add_arguments(parser)
        for action in parser._actions:
            yield f"truespan {command} {' '.join(action.option_strings) or action.metavar}"


def attributes():
    """Every quoted name in the source that is no module's."""
    packages = "|".join(path.name for path in (ROOT / "src" / "truespan").iterdir() if path.is_dir())
    names = set(re.findall(rf'"(truespan\.(?!(?:{packages})\.)[a-z_.]+)"', SOURCE))
    table = (ROOT / "src" / "truespan" / "conventions" / "attributes.py").read_text(encoding="utf-8")
    return sorted(
        names
        | set(re.findall(r'"((?:gen_ai|error|exception|user|server|input|output)\.[a-z_.]*[a-z])"', table))
    )


def surface():
    yield from python_names()
    yield from flags()
    yield from (f"name {each}" for each in attributes())
    yield from (f"variable {each}" for each in sorted(set(re.findall(r'"(TRUESPAN_[A-Z_]+)"', SOURCE))))
    yield from (
        f"pytest {each}" for each in sorted(set(re.findall(r'"(--fail-on-[a-z-]+|allow_[a-z_]+)"', SOURCE)))
    )
    for title, values in {"outcome": truespan.Outcome, "kind": BY_KIND, "forced_end": ForcedEnd}.items():
        yield from (f"{title} {each}" for each in values)


def test_the_public_surface_is_as_pinned():
    assert sorted(surface()) == sorted((FIXTURES / "public-surface.txt").read_text().splitlines())


def test_every_attribute_option_and_flag_is_documented():
    docs = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    long_flags = {line.split()[-1] for line in flags()}
    prefixes = tuple(re.findall(r"`(gen_ai\.\w+\.)\*`", docs))
    names = (*attributes(), *Options.__annotations__, *long_flags)

    assert [each for each in names if each not in docs and not each.startswith(prefixes)] == []


def test_a_trace_file_from_the_first_release_opens_whole():
    path = FIXTURES / "traces-v1.jsonl"

    shown = truespan_command("show", path, check=0).stdout

    steps = re.findall(
        r"(?:invoke_agent|execute_tool|chat) \w+  (?:success|error|cancelled|interrupted)", shown
    )
    assert len(steps) == path.read_text().count('"spanId"') > 30
    assert re.search(r"invoke_agent researcher  error .* rate limit exceeded", shown)
    truespan_command("audit", path, check=0)


def test_each_link_in_the_docs_leads_somewhere():
    broken = []
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")

    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
