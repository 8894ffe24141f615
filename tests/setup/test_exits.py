"""Exit, uncaught exceptions, Ctrl-C, SIGTERM and fork, in real processes."""

import importlib
import signal
import time

import pytest

from truespan.setup import exits

from ..support.processes import python
from .apps import KILLED, by_name, cut_off_as, outcomes, run, started

PIPELINES = {
    "configure": "truespan.configure(output='out.jsonl', journal='j', **options)",
    "instrument": "own_pipeline(); truespan.instrument(journal='j', **options)",
    "no-sdk-hook": "own_pipeline(shutdown_on_exit=False); truespan.instrument(journal='j', **options)",
}
IN_A_THREAD = """
arrived = threading.Event()
threading.Thread(target=work, args=(lambda: (arrived.set(), time.sleep(100)),), daemon=True).start()
arrived.wait()
"""
SIGTERM = "options = dict(handle_sigterm=True)\n"


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize(
    ("ending", "code", "outcome"),
    [
        ("", 0, "unknown"),
        ("sys.exit(3)", 3, "unknown"),
        ("raise ValueError('bad plan')", 1, "error"),
        ("raise KeyboardInterrupt", -signal.SIGINT, "cancelled"),
    ],
)
def test_an_exit_ends_and_exports_what_is_open(tmp_path, pipeline, ending, code, outcome):
    result = run(f"options = {{}}\n{PIPELINES[pipeline]}\n{IN_A_THREAD}\n{ending}", tmp_path, check=code)

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as(f"{outcome}/shutdown")
    assert not list((tmp_path / "j").iterdir())
    assert "truespan" not in result.stderr
    if outcome == "error":
        assert "bad plan" in by_name(tmp_path / "out.jsonl")["execute_tool crawl"]["status"]["message"]


@pytest.mark.parametrize("pipeline", ["configure", "instrument"])
def test_sigterm_exports_the_hung_run_and_still_kills(tmp_path, pipeline):
    with started(f"{SIGTERM}{PIPELINES[pipeline]}\nwork(hang)", tmp_path) as process:
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as("cancelled/shutdown")


def test_sigterm_is_left_alone_unless_asked_for(tmp_path):
    run(
        """
        truespan.configure(output="out.jsonl", journal="j")
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        truespan.instrument(handle_sigterm=True)
        truespan.instrument()
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        truespan.uninstrument()
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        truespan.instrument(handle_sigterm=True)
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_IGN
        """,
        tmp_path,
    )


def test_asking_for_sigterm_from_another_thread_is_a_warning(tmp_path):
    source = """
        thread = threading.Thread(target=truespan.configure, kwargs=dict(handle_sigterm=True))
        thread.start()
        thread.join()
    """

    assert "only from the main thread" in run(source, tmp_path).stderr


def test_the_applications_handler_keeps_its_exit_status(tmp_path):
    handler = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\n"
    source = f"{handler}{SIGTERM}{PIPELINES['configure']}\n{IN_A_THREAD}\nhang()"
    with started(source, tmp_path) as process:
        process.terminate()
        assert process.wait(30) == 7

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as("cancelled/shutdown")


def test_a_run_that_the_application_lets_finish_after_sigterm_is_a_success(tmp_path):
    source = f"""
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(1))
{SIGTERM}{PIPELINES["configure"]}
def finish():
    ready()
    while not stopping:
        time.sleep(0.01)
work(finish)
"""
    with started(source, tmp_path) as process:
        process.terminate()
        assert process.wait(30) == 0

    assert outcomes(tmp_path / "out.jsonl") == {**cut_off_as("success"), "GET /": ""}


def test_a_hung_endpoint_cannot_hold_up_sigterm(tmp_path, receiver):
    receiver.respond = lambda body: time.sleep(60) or 503
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": "100"}
    source = """
        from truespan.setup import exits
        exits.SIGTERM_SECONDS = 1
        truespan.configure(handle_sigterm=True, journal="j")
        work(hang)
    """
    with started(source, tmp_path, env=env) as process:
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
    run("truespan.configure(output='out.jsonl', journal='j')", tmp_path)

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as("cancelled/shutdown")


def test_sigterm_that_lands_inside_our_own_lock_loses_nothing(tmp_path):
    source = """
        truespan.configure(output="out.jsonl", journal="j", handle_sigterm=True)
        write = os.pwrite
        def write_and_be_signalled(file, line, offset):
            if b"crawl" in line and b'["S"' in line:
                signal.raise_signal(signal.SIGTERM)
            return write(file, line, offset)
        os.pwrite = write_and_be_signalled
        work(lambda: print("the application ran on", flush=True))
    """
    result = run(source, tmp_path, check=-signal.SIGTERM)

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as("cancelled/shutdown")
    assert result.stdout == ""


@pytest.mark.parametrize("pipeline", ["configure", "instrument"])
def test_a_forked_child_neither_ends_nor_exports_its_parents_spans(tmp_path, pipeline):
    source = f"""
options = {{}}
{PIPELINES[pipeline]}
def fork():
    if os.fork() == 0:
        with truespan.tool("in child"):
            pass
        sys.exit()
    os.wait()
with truespan.run("lead"):
    with truespan.tool("search"):
        pass
    with truespan.tool("fork"):
        fork()
"""
    run(source, tmp_path)

    names = ("invoke_agent lead", "execute_tool search", "execute_tool fork", "execute_tool in child")
    assert outcomes(tmp_path / "out.jsonl") == dict.fromkeys(names, "success")
    assert not list((tmp_path / "j").iterdir())


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_multiprocessing_child_exports_before_it_goes(tmp_path, method):
    (tmp_path / "job.py").write_text(
        "import truespan\n"
        "truespan.configure(output='out.jsonl', journal='j')\n"
        "def job():\n"
        "    with truespan.tool('job'):\n"
        "        pass\n"
    )
    source = f"""
        import multiprocessing, job
        child = multiprocessing.get_context("{method}").Process(target=job.job)
        child.start()
        child.join()
    """
    run(source, tmp_path)

    assert outcomes(tmp_path / "out.jsonl") == {"execute_tool job": "success"}
    assert not list((tmp_path / "j").iterdir())


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_parent_and_child_both_export_after_a_fork(tmp_path, receiver, protocol):
    endpoint = receiver.serve_grpc() if protocol == "grpc" else receiver.endpoint
    source = """
        truespan.configure()
        def send(name):
            tracer.start_span(name).end()
            assert truespan.flush(20)
        send("before")
        if os.fork() == 0:
            send("child")
            os._exit(0)
        assert os.wait()[1] == 0
        send("after")
    """
    run(
        source,
        tmp_path,
        env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol},
    )

    assert [span.name for span in receiver.spans] == ["before", "child", "after"]


def test_a_living_child_does_not_shield_its_dead_parents_journal(tmp_path):
    source = """
        truespan.configure(output="unused.jsonl", journal="j")
        def fork_and_die():
            parent = os.getpid()
            if os.fork():
                die()
            while os.getppid() == parent:
                time.sleep(0.01)
            ready()
            sys.stdin.read()
            os._exit(0)
        work(fork_and_die)
    """
    with started(source, tmp_path):
        run("truespan.configure(output='out.jsonl', journal='j')", tmp_path)

    assert outcomes(tmp_path / "out.jsonl") == KILLED


def test_the_modules_that_sigterm_waits_for_exist():
    for prefix in exits._UNSAFE_MODULES:
        assert importlib.import_module(prefix.rstrip(".")).__name__ == prefix.rstrip(".")


def test_a_child_that_sets_itself_up_exports_all_that_its_threads_did(tmp_path):
    (tmp_path / "app.py").write_text("""
import multiprocessing, threading, truespan
def late(method):
    threading.main_thread().join()
    with truespan.tool(f"{method} thread"):
        pass
def job(method):
    truespan.configure(output="out.jsonl", journal="j")
    with truespan.tool(method):
        threading.Thread(target=late, args=(method,)).start()
if __name__ == "__main__":
    for method in ("fork", "forkserver", "spawn"):
        child = multiprocessing.get_context(method).Process(target=job, args=(method,))
        child.start()
        child.join()
""")
    result = python("app.py", cwd=tmp_path, check=0)

    names = [f"execute_tool {m}{end}" for m in ("fork", "forkserver", "spawn") for end in ("", " thread")]
    assert outcomes(tmp_path / "out.jsonl") == dict.fromkeys(names, "success")
    assert result.stderr == "" and not list((tmp_path / "j").iterdir())


GEVENT = "from gevent import monkey; monkey.patch_all()\n"


@pytest.mark.parametrize(
    ("handler", "code"), [("signal.SIG_DFL", -signal.SIGTERM), ("lambda *_: sys.exit(7)", 7)]
)
def test_under_gevent_sigterm_exports_and_raises_nothing(tmp_path, handler, code):
    source = f"""
signal.signal(signal.SIGTERM, {handler})
{SIGTERM}{PIPELINES["configure"]}
import gevent
gevent.spawn(work, lambda: (gevent.get_hub().loop.run_callback(ready), time.sleep(100)))
time.sleep(100)
"""
    with started(source, tmp_path, first=GEVENT) as process:
        time.sleep(0.2)  # so that the signal finds the hub waiting
        process.terminate()
        assert (process.wait(30), process.stderr.read()) == (code, "")

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as("cancelled/shutdown")


def test_under_gevent_a_fork_is_silent_and_each_span_is_exported_once(tmp_path):
    source = """
        truespan.configure(output="out.jsonl", journal="j")
        with truespan.tool("before"):
            pass
        if os.fork() == 0:
            with truespan.tool("child"):
                time.sleep(2.5)
            sys.exit()
        os.wait()
    """
    result = run(source, tmp_path, first=GEVENT, env={"OTEL_BSP_SCHEDULE_DELAY": "1000"})

    assert result.stderr == "" and not list((tmp_path / "j").iterdir())
    assert outcomes(tmp_path / "out.jsonl") == {
        "execute_tool before": "success",
        "execute_tool child": "success",
    }
