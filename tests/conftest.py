import logging
import os
import tempfile

import pytest
from hypothesis import settings

import truespan
from truespan.core import guard, log
from truespan.core.outcomes import ForcedEnd, lost
from truespan.runtime.tracker import live

from .support.receiver import Receiver
from .support.traces import Traces

# Tests send nothing anywhere that they did not set up, whatever the developer's shell says.
for _name in list(os.environ):
    if _name.startswith(("OTEL_", "LANGSMITH_", "LANGCHAIN_", "TRUESPAN_JOURNAL")):
        del os.environ[_name]

# The default journal is kept there. This is for the processes of fixtures that outlive a test.
_scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ["TMPDIR"] = _scratch.name

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """For `--dist loadgroup`. A file's tests often share one play in another environment."""
    for item in items:
        if item.get_closest_marker("xdist_group") is None:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(autouse=True)
def own_default_journal(monkeypatch):
    """No test recovers the spans that another left."""
    monkeypatch.setenv("TMPDIR", tempfile.mkdtemp(dir=_scratch.name))


@pytest.fixture(autouse=True)
def strict():
    """The guard that hides our errors from applications must hide none from tests."""
    guard.strict = errors = []
    log._said.clear()
    yield errors
    live.close(lost(ForcedEnd.SHUTDOWN))  # or the spans that one test leaves open would be the next one's
    guard.strict = None
    truespan.uninstrument()
    if errors:
        raise errors[0]


@pytest.fixture
def traces(caplog):
    """An instrumented process whose spans are kept in memory. The SDK must have nothing to complain of."""
    traces = Traces()
    truespan.instrument(traces.provider)
    yield traces
    traces.provider.shutdown()
    complaints = [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.levelno >= logging.WARNING and record.name.startswith(("opentelemetry", "asyncio"))
        # Ctrl-C leaves such tasks behind on Python 3.10, with or without us.
        if "KeyboardInterrupt" not in record.getMessage()
    ]
    assert not complaints


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver
