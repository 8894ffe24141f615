"""The plugin, in a pytest of its own, on a project with no SDK and no set-up."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

FLAG = "--fail-on-hidden-failures"
PROJECT = """
import asyncio, threading, unittest
import pytest, truespan

def agent(*outcomes):
    with truespan.run("lead"):
        for outcome in outcomes:
            with truespan.delegation("researcher") as researcher:
                if outcome == "fails":
                    researcher.fail("rate limit exceeded")

@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"

@pytest.fixture(scope="module")
async def shared_loop(anyio_backend):
    yield

def test_hides_sync():
    agent("works")
    agent("fails")

def test_fine_after_a_test_that_hid_one():
    agent("works")

def test_fine_with_a_retry():
    agent("fails", "works")

def test_fine_when_the_run_raises():
    with pytest.raises(KeyError), truespan.run("lead"), truespan.tool("lookup"):
        raise KeyError("customer")

@pytest.mark.allow_hidden_failures
def test_fine_when_allowed():
    agent("fails")

@pytest.mark.anyio
async def test_hides_async(shared_loop):
    await asyncio.sleep(0)
    agent("fails")

def test_hides_in_a_thread():
    thread = threading.Thread(target=agent, args=["fails"])
    thread.start()
    thread.join()

def test_hides_inside_its_own_watch():
    with truespan.watch() as turn:
        agent("fails")
    assert len(turn.steps) == 2

class Case(unittest.IsolatedAsyncioTestCase):
    async def test_hides_in_unittest(self):
        agent("fails")

def test_breaks_by_itself():
    agent("fails")
    assert 1 == 2
"""
LANGCHAIN = """
from concurrent.futures import ThreadPoolExecutor

def test_hides_in_langchain():
    from langchain_core.runnables import RunnableLambda
    from langchain_core.tools import ToolException, tool

    @tool
    def lookup(name: str) -> str:
        "Look a customer up."
        raise ToolException("customer not found")

    lookup.handle_tool_error = True
    call = {"type": "tool_call", "id": "1", "name": "lookup", "args": {"name": "Acme"}}
    with ThreadPoolExecutor() as pool:
        pool.submit(RunnableLambda(lambda call: lookup.invoke(call), name="lead").invoke, call).result()
"""


def failures(folder, source, *options):
    """Each test's message; None if it passed."""
    (folder / "test_project.py").write_text(source)
    plugins = ["-p", "truespan.pytest_plugin", "-p", "anyio.pytest_plugin", "-p", "xdist.plugin"]
    command = [sys.executable, "-m", "pytest", *plugins, "--strict-markers", "--junitxml=out.xml", *options]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
    cases = ElementTree.parse(folder / "out.xml").iter("testcase")
    return {case.get("name"): next((each.text for each in case), None) for case in cases}


@pytest.mark.parametrize("options", [(), ("-n", "1")], ids=["alone", "xdist"])
def test_the_flag_fails_just_the_tests_that_hid_a_failure_and_shows_the_run(tmp_path, options):
    results = failures(tmp_path, PROJECT, FLAG, *options)

    assert len(results) == 10
    assert "assert 1 == 2" in results.pop("test_breaks_by_itself")
    for name, message in results.items():
        if "fine" in name:
            assert message is None, name
            continue
        headline, _, run, researcher, _, way_out = message.splitlines()
        assert headline == "hidden failure in delegation researcher: rate limit exceeded"
        assert run.startswith("run lead  success")
        assert researcher.startswith("└─ delegation researcher  error")
        assert "allow_hidden_failures" in way_out


def test_a_framework_that_a_test_imports_and_runs_in_a_pool_is_seen(tmp_path):
    pytest.importorskip("langchain_core")
    (message,) = failures(tmp_path, LANGCHAIN, FLAG).values()

    assert message.startswith("hidden failure in tool lookup: customer not found")


def test_another_librarys_spans_are_seen_before_and_after_a_test_sets_its_own_provider(tmp_path):
    source = """
import contextlib
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

tracer = trace.get_tracer("library")

def agent(name):
    return tracer.start_as_current_span(name, attributes={"gen_ai.operation.name": "invoke_agent"})

def test_hides_with_no_sdk():
    with agent("lead"), contextlib.suppress(OSError), agent("researcher"):
        raise OSError("down")

def test_fine_sets_a_provider():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    with agent("lead"):
        assert trace.get_tracer_provider() is provider
    assert len(exporter.get_finished_spans()) == 1

def test_hides_on_that_provider():
    test_hides_with_no_sdk()
"""
    headlines = [message and message.splitlines()[0] for message in failures(tmp_path, source, FLAG).values()]

    hidden = "hidden failure in delegation researcher: down"
    assert headlines == [hidden, None, hidden]


def test_without_the_flag_it_fails_nothing_and_imports_nothing_heavy(tmp_path):
    first = """
import sys

LOADED = [name for name in sys.modules if name.startswith(("opentelemetry", "wrapt", "truespan.runtime"))]

def test_fine_imports():
    assert LOADED == []
"""
    results = failures(tmp_path, first + PROJECT)

    assert [name for name, message in results.items() if message] == ["test_breaks_by_itself"]


UNSEEN = """
import langchain_core.tools.base
from langchain_core.runnables import RunnableLambda

del langchain_core.tools.base._handle_tool_error

def test_runs_the_framework():
    RunnableLambda(str).invoke(1)

def test_runs_no_framework():
    assert str(1) == "1"
"""


def test_the_flag_fails_a_test_that_runs_a_framework_which_cannot_be_seen(tmp_path):
    results = failures(tmp_path, UNSEEN, FLAG)

    assert results["test_runs_no_framework"] is None
    assert "truespan cannot see" in results["test_runs_the_framework"]
    assert "it has no _handle_tool_error" in results["test_runs_the_framework"]
