import pytest

from ..backends.programs import wait_for
from ..backends.servers import Jaeger
from .apps import ENDED, NOTICE, OPEN, run

pytestmark = pytest.mark.backends


def test_a_killed_run_is_one_whole_trace_in_jaeger_and_its_notice_links_to_it(tmp_path):
    (tmp_path / "jaeger").mkdir()
    jaeger = Jaeger(tmp_path / "jaeger")
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": jaeger.otlp_url, "TRUESPAN_JOURNAL": "j"}
    try:
        jaeger.start()
        run("truespan.configure('shop'); work(die)", tmp_path, env=env, check=-9)
        run("truespan.configure('shop')", tmp_path, env=env)
        found = wait_for(lambda: jaeger.search("shop"), lambda traces: len(traces) == 2)
    finally:
        jaeger.kill()

    (notice,), spans = sorted((trace["spans"] for trace in found), key=len)
    assert sorted(span["operationName"] for span in spans) == sorted([*ENDED, *OPEN])
    assert not any(span["warnings"] for span in spans)
    assert notice["operationName"] == NOTICE and notice["references"][0]["traceID"] == spans[0]["traceID"]
