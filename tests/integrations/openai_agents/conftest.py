import pytest

from truespan.runtime.tracker import live

from ...support.traces import wait_until


@pytest.fixture(params=["run", "run_sync", "run_streamed"])
def run(request):
    """Runs an agent to its end, in each of the SDK's three ways."""
    from .support import RUNNERS  # not at the top: without the SDK, the tests skip

    return RUNNERS[request.param]


@pytest.fixture(autouse=True)
def no_step_stays_open():
    before = len(live.ledger)
    yield
    wait_until(lambda: len(live.ledger) <= before, 5)
