"""examples/chat over HTTP. Its page is tested in tests/browser."""

import http.client
import json

import pytest

from ..support.traces import wait_until
from .chat import serving
from .support import failure_notice

for name in ("langchain", "starlette", "uvicorn"):
    pytest.importorskip(name)

JSON = {"Content-Type": "application/json"}


def request(address, method, path, body=None, headers=JSON):
    connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=120)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def test_a_turn_is_one_trace_over_two_processes_and_a_bad_request_starts_none(tmp_path, receiver):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    with serving(tmp_path, pause=0, env=env) as address:
        for body in ("{", "[]", '{"question": 7}', '{"question": " "}', '{"question": "\\ud800"}'):
            status, text = request(address, "POST", "/turns", body)
            assert status == 400 and '"question"' in text
        assert request(address, "GET", "/turns/none/events")[0] == 404
        assert request(address, "GET", "/turns") == (200, "[]")

        turn = json.loads(request(address, "POST", "/turns", '{"question": "Acme\\n\\ndata: 1"}')[1])
        *_, answer, _ = request(address, "GET", f"/turns/{turn['id']}/events")[1].split("\n\n")
        wait_until(lambda: any(span.name == "invoke_agent lead" for span in receiver.spans))

    notice = failure_notice("fact_checker", "service unavailable")
    assert json.loads(answer.removeprefix("event: answer\ndata: ")).endswith(notice)
    spans = {span.span_id: span for span in receiver.spans}
    assert "invoke_agent fact_checker" in {span.name for span in spans.values()}
    assert [span.name for span in spans.values() if span.parent_span_id not in spans] == ["invoke_agent lead"]
