"""A real FastAPI service on loopback, whose client leaves."""

import asyncio
import socket
import threading

import httpx
import pytest

import truespan

from ..support.traces import outcome, wait_until

fastapi, uvicorn = pytest.importorskip("fastapi"), pytest.importorskip("uvicorn")
BackgroundTask = pytest.importorskip("starlette.background").BackgroundTask


@truespan.run("lead")
async def words():
    with truespan.tool("write"):
        while True:
            yield "word "
            await asyncio.sleep(0.01)


@truespan.run("lead")
async def hang():
    await asyncio.Event().wait()


async def time_out():
    try:
        await asyncio.wait_for(hang(), 0.05)
    except asyncio.TimeoutError:
        pass


@pytest.fixture(params=[False, True], ids=["plain", "behind middleware"])
def url(traces, request):
    app = fastapi.FastAPI()
    app.get("/stream")(lambda: fastapi.responses.StreamingResponse(words()))
    app.get("/timeout")(time_out)
    app.get("/later")(lambda: fastapi.Response(background=BackgroundTask(time_out)))
    if request.param:
        app.middleware("http")(lambda request, call_next: call_next(request))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join(30)


def test_a_client_that_leaves_a_stream_is_no_failure(traces, url):
    with httpx.stream("GET", f"{url}/stream", trust_env=False, timeout=30) as reply:
        next(reply.iter_bytes())
    wait_until(lambda: traces.all("lead"))

    assert traces.tree() == ["run lead interrupted", "  tool write interrupted"]


@pytest.mark.parametrize("path", ["timeout", "later"])
def test_a_timeout_stays_cancelled_during_a_request_and_after_it(traces, url, path):
    httpx.get(f"{url}/{path}", trust_env=False, timeout=30)

    assert outcome(wait_until(lambda: traces.all("lead"))[0]) == "cancelled"


def test_uvicorn_does_not_take_a_starlette_application_for_a_factory(traces):
    config = uvicorn.Config(app := fastapi.applications.Starlette(), proxy_headers=False)
    config.load()

    assert config.loaded_app is app
