"""Runs the recipes in `docs/crashes.md`, and the servers that it says need none."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading

import pytest

from ..support.processes import ROOT
from ..support.receiver import attributes_of
from ..support.traces import wait_until
from .apps import ENDED, KILLED, NO_TIMER, NOTICE, PRELUDE, cut_off_as, default_journals, run, started


def recipe(heading, language):
    section = (ROOT / "docs" / "crashes.md").read_text().split(f"\n## {heading}")[1]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


def arrived(receiver):
    keys = ("truespan.outcome", "truespan.forced_end")
    return sorted(
        (span.name, "/".join(filter(None, map(attributes_of(span).get, keys)))) for span in receiver.spans
    )


@pytest.fixture
def pod(tmp_path, receiver):
    """The manifest's variables, with its volume and its collector on this machine."""
    manifest = pytest.importorskip("yaml").safe_load(recipe("Kubernetes", "yaml"))
    (container,) = manifest["spec"]["containers"]
    mount = container["volumeMounts"][0]["mountPath"]
    env = {each["name"]: each["value"].replace(mount, str(tmp_path)) for each in container["env"]}
    assert env["TRUESPAN_JOURNAL"].startswith(str(tmp_path))
    return {**env, "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint}


def test_a_restarted_container_exports_the_killed_ones_trace(tmp_path, receiver, pod):
    run(recipe("Kubernetes", "python") + "work(die)", tmp_path, env=pod, check=-signal.SIGKILL)
    with started(recipe("Kubernetes", "python") + "hang()", tmp_path, env=pod):
        wait_until(lambda: receiver.spans)

    assert arrived(receiver) == sorted(KILLED.items())


def test_a_rollout_exports_the_open_run(tmp_path, receiver, pod):
    with started(recipe("Kubernetes", "python") + "work(hang)", tmp_path, env=pod) as process:
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM

    assert arrived(receiver) == sorted(cut_off_as("cancelled/shutdown").items())


def test_as_pid_1_sigterm_flushes_and_the_run_goes_on(tmp_path, receiver, pod):
    launcher = ["unshare", "--pid", "--fork", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a PID namespace")
    source = (
        recipe("Kubernetes", "python")
        + "work(lambda: (signal.raise_signal(signal.SIGTERM), ready(), input()))"
    )
    with started(source, tmp_path, env=pod, launcher=launcher) as process:
        wait_until(lambda: arrived(receiver) == sorted(ENDED.items()))
        process.communicate("\n", timeout=30)

    assert process.returncode == 0 and ("execute_tool crawl", "success") in arrived(receiver)


ANSWER = """
def answer(path):
    with truespan.tool(path[1:]):
        if path == "/hang":
            time.sleep(100)
        if path == "/slow":
            open("begun", "w").close()
            time.sleep(1)
        if path == "/die":
            die()
    return "done"
"""


@contextlib.contextmanager
def serving(tmp_path, receiver, command, application, code=0):
    """Yields a function that makes a request, and the server. Leaving the block stops that gracefully."""
    (tmp_path / "agent.py").write_text(PRELUDE + ANSWER + application)
    home = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}

    def get(path):
        with socket.create_connection(listener.getsockname(), timeout=60) as connection:
            connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            return connection.makefile("rb").read().endswith(b"done")

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(
            [sys.executable, "-m", *shlex.split(command.format(fd=listener.fileno()))],
            cwd=tmp_path,
            env={**os.environ, **NO_TIMER, **home, "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint},
            pass_fds=[listener.fileno()],
        ) as server,
    ):
        try:
            yield get, server
        finally:
            server.terminate()
    assert server.returncode == code


def gunicorn(tmp_path, receiver, *options):
    pytest.importorskip("gunicorn")
    command = " ".join(["gunicorn agent:app --bind fd://{fd}", *options])
    return serving(tmp_path, receiver, command, WSGI)


WSGI = """
truespan.configure()
def app(environ, start_response):
    with truespan.run("lead"):
        body = answer(environ["PATH_INFO"])
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [body.encode()]
"""
ASGI = """
import asyncio
truespan.configure(journal=False)
async def app(scope, receive, send):
    if scope["type"] == "http":
        with truespan.run("lead"):
            body = await asyncio.to_thread(answer, scope["path"])
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"4")]})
        await send({"type": "http.response.body", "body": body.encode()})
"""
UVICORN_WORKER = "gunicorn agent:app --bind fd://{fd} -k uvicorn.workers.UvicornWorker"
SERVERS = {
    "uvicorn": ("uvicorn agent:app --fd {fd}", ASGI, -signal.SIGTERM),
    "uvicorn worker": (UVICORN_WORKER, ASGI, 0),
    "uvicorn worker, preloaded": (f"{UVICORN_WORKER} --preload", ASGI, 0),
    "sync worker": ("gunicorn agent:app --bind fd://{fd}", WSGI, 0),
}


@pytest.mark.parametrize("name", SERVERS)
def test_a_server_drains_and_exports_every_run_that_it_answered(tmp_path, receiver, name):
    pytest.importorskip(SERVERS[name][0].split()[0])
    with serving(tmp_path, receiver, *SERVERS[name]) as (get, server):
        answers = [get("/before")]
        slow = threading.Thread(target=lambda: answers.append(get("/slow")))
        slow.start()
        wait_until((tmp_path / "begun").exists)
        server.terminate()
        slow.join()
        server.wait(60)

    assert answers == [True, True]
    names = ["execute_tool before", "execute_tool slow", "invoke_agent lead", "invoke_agent lead"]
    assert arrived(receiver) == [(name, "success") for name in names]


def test_celery_exports_the_tasks_of_a_recycled_child_and_of_its_last(tmp_path, receiver):
    """With this broker, the last child dies of SIGKILL when the thread that forked it ends."""
    pytest.importorskip("celery")
    (tmp_path / "queue").mkdir()
    tasks = """
import celery
truespan.configure()
app = celery.Celery("agent", broker="filesystem://")
app.conf.broker_transport_options = dict(data_folder_in="queue", data_folder_out="queue")
@app.task(name="job")
def job(number):
    answer(f"/{number}")
    open(f"done{number}", "w").close()
"""
    run(ANSWER + tasks + "for number in range(3): job.delay(number)", tmp_path)
    alone = "--without-mingle --without-gossip --without-heartbeat"
    with serving(tmp_path, receiver, f"celery -A agent worker -c 1 --max-tasks-per-child 2 {alone}", tasks):
        wait_until(lambda: len(list(tmp_path.glob("done*"))) == 3, 120)

    assert arrived(receiver) == [(f"execute_tool {number}", "success") for number in range(3)]


@pytest.mark.parametrize("preload", [(), ("--preload",)], ids=["plain", "preload"])
def test_gunicorn_loses_nothing_to_a_killed_worker_or_a_stop(tmp_path, receiver, preload):
    with gunicorn(tmp_path, receiver, "--workers", "1", *preload) as (get, _):
        assert [get("/before"), get("/die"), get("/after")] == [True, False, True]

    assert arrived(receiver) == [
        ("execute_tool after", "success"),
        ("execute_tool before", "success"),
        ("execute_tool die", "error/process_died"),
        ("invoke_agent lead", "error/process_died"),
        ("invoke_agent lead", "success"),
        ("invoke_agent lead", "success"),
        (NOTICE, ""),
    ]
    assert not default_journals()


def test_a_gunicorn_timeout_exports_the_hung_step(tmp_path, receiver):
    with gunicorn(tmp_path, receiver, "--preload", "--timeout", "3") as (get, _):
        assert not get("/hang")
        wait_until(lambda: receiver.spans)

    assert arrived(receiver) == [("execute_tool hang", "cancelled"), ("invoke_agent lead", "cancelled")]


def test_a_function_is_exported_before_each_freeze_and_before_its_time_limit(tmp_path, receiver):
    runtime = """
class Context:
    def get_remaining_time_in_millis(self):
        return 3000 if event == "/hang" else 60_000
while True:
    ready()
    event = input()
    handler(event, Context())
"""
    source = ANSWER + recipe("Lambda", "python") + runtime
    with started(source, tmp_path, env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint}) as process:
        for invocation in (1, 2):
            print("/quick", file=process.stdin, flush=True)
            process.stdout.readline()
            process.send_signal(signal.SIGSTOP)
            assert len(receiver.spans) == 2 * invocation
            process.send_signal(signal.SIGCONT)
        print("/hang", file=process.stdin, flush=True)
        wait_until(lambda: len(receiver.spans) == 6)

    assert ("execute_tool hang", "cancelled/shutdown") in arrived(receiver)
