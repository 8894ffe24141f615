"""Runs the deployment recipes in `docs/crashes.md`."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from ..support.processes import ROOT
from ..support.receiver import attributes_of
from ..support.traces import wait_until
from .apps import ENDED, KILLED, NO_TIMER, NOTICE, PRELUDE, cut_off_as, run, started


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
    (container,) = manifest["spec"]["template"]["spec"]["containers"]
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
        if path == "/die":
            die()
    return "done"
"""


@contextlib.contextmanager
def gunicorn(tmp_path, receiver, *options):
    """Yields a function that makes a request. Leaving the block stops the server gracefully."""
    pytest.importorskip("gunicorn")
    (tmp_path / "agent.py").write_text(PRELUDE + ANSWER + recipe("gunicorn", "python"))
    home = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}

    def get(path):
        with socket.create_connection(listener.getsockname(), timeout=60) as connection:
            connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            return connection.makefile("rb").read().endswith(b"done")

    command = [sys.executable, "-m", *shlex.split(recipe("gunicorn", "sh")), *options]
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(
            [*command, "--bind", f"fd://{listener.fileno()}"],
            cwd=tmp_path,
            env={**os.environ, **NO_TIMER, **home, "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint},
            pass_fds=[listener.fileno()],
        ) as server,
    ):
        try:
            yield get
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.mark.parametrize("preload", [(), ("--preload",)], ids=["plain", "preload"])
def test_gunicorn_loses_nothing_to_a_killed_worker_or_a_stop(tmp_path, receiver, preload):
    with gunicorn(tmp_path, receiver, "--workers", "1", *preload) as get:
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
    assert not list((tmp_path / "journal").iterdir())


def test_a_gunicorn_timeout_exports_the_hung_step(tmp_path, receiver):
    with gunicorn(tmp_path, receiver, "--preload", "--timeout", "3") as get:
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
