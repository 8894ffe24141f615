"""Exit, uncaught exceptions, Ctrl-C, SIGTERM and fork, in real processes."""

import importlib
import signal
import textwrap
import time

import pytest

from truespan.setup import sigterm

from ..support.processes import python
from ..support.traces import wait_until
from .apps import (
    KILLED,
    NO_TIMER,
    by_name,
    cut_off_as,
    default_journals,
    outcomes,
    receiver_env,
    run,
    started,
)

PIPELINES = {
    "configure": "truespan.configure(output='out.jsonl', journal='j')",
    "instrument": "own_pipeline(); truespan.instrument(journal='j')",
    "no-sdk-hook": "own_pipeline(shutdown_on_exit=False); truespan.instrument(journal='j')",
}
IN_A_THREAD = """
arrived = threading.Event()
threading.Thread(target=work, args=(lambda: (arrived.set(), time.sleep(100)),), daemon=True).start()
arrived.wait()
"""


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize(
    ("ending", "code", "outcome"),
    [
        ("", 0, "unknown"),
        ("sys.exit(3)", 3, "unknown"),
        ("os._exit(0)", 0, "unknown"),
        ("raise ValueError('bad plan')", 1, "error"),
        ("raise KeyboardInterrupt", -signal.SIGINT, "cancelled"),
    ],
)
def test_an_exit_ends_and_exports_what_is_open(tmp_path, pipeline, ending, code, outcome):
    result = run(f"{PIPELINES[pipeline]}\n{IN_A_THREAD}\n{ending}", tmp_path, check=code)

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as(f"{outcome}/shutdown")
    assert not list((tmp_path / "j").iterdir())
    assert "truespan" not in result.stderr
    if outcome == "error":
        assert "bad plan" in by_name(tmp_path / "out.jsonl")["execute_tool crawl"]["status"]["message"]


@pytest.mark.parametrize("pipeline", ["configure", "instrument"])
def test_sigterm_exports_the_hung_run_and_still_kills(tmp_path, pipeline):
    with started(f"{PIPELINES[pipeline]}\nwork(hang)", tmp_path) as process:
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as("cancelled/shutdown")


def test_the_application_sees_only_its_own_handlers(tmp_path):
    source = """
        from signal import SIG_DFL, SIG_IGN, SIGTERM, getsignal, signal
        truespan.configure(output="out.jsonl")
        assert getsignal(SIGTERM) is SIG_DFL and signal(SIGTERM, print) is SIG_DFL
        assert getsignal(SIGTERM) is print and signal(SIGTERM, SIG_IGN) is print
        os.kill(os.getpid(), SIGTERM)
        signal(SIGTERM, print)
        truespan.uninstrument()
        assert getsignal(SIGTERM) is print
    """
    run(source, tmp_path)


@pytest.mark.parametrize("undo", ["truespan.instrument(handle_sigterm=False)", "truespan.uninstrument()"])
def test_sigterm_can_be_left_alone(tmp_path, undo):
    source = f"{PIPELINES['configure']}\n{undo}\nwork(lambda: signal.raise_signal(signal.SIGTERM))"
    run(source, tmp_path, check=-signal.SIGTERM)

    assert outcomes(tmp_path / "out.jsonl") == {}


def test_a_set_up_off_the_main_thread_is_silent_and_hears_of_later_handlers(tmp_path):
    source = """
        thread = threading.Thread(target=truespan.configure, kwargs=dict(output="out.jsonl"))
        thread.start()
        thread.join()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        work(lambda: signal.raise_signal(signal.SIGTERM))
    """

    assert run(source, tmp_path, check=-signal.SIGTERM).stderr == ""
    assert outcomes(tmp_path / "out.jsonl") == cut_off_as("cancelled/shutdown")


HANDLERS = {
    "exits": ("sys.exit(7)", 7),
    "leaves at once": ("os._exit(7)", 7),
    "raises it again": ("(signal.signal(15, signal.SIG_DFL), os.kill(os.getpid(), 15))", -signal.SIGTERM),
}


@pytest.mark.parametrize("is_set_first", [True, False])
@pytest.mark.parametrize(("action", "code"), HANDLERS.values(), ids=HANDLERS)
def test_the_applications_handler_keeps_its_exit_status(tmp_path, is_set_first, action, code):
    lines = [f"signal.signal(signal.SIGTERM, lambda *_: {action})", PIPELINES["configure"]]
    source = "\n".join([*(lines if is_set_first else lines[::-1]), IN_A_THREAD, "hang()"])
    with started(source, tmp_path) as process:
        process.terminate()
        assert (process.wait(30), process.stderr.read()) == (code, "")

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as("cancelled/shutdown")


@pytest.mark.parametrize("before", [True, False])
def test_an_event_loops_handler_drains_and_a_kill_after_that_loses_nothing(tmp_path, before):
    source = f"""
        import asyncio
        async def main():
            stop = asyncio.Event()
            {before} and truespan.configure(output="out.jsonl", journal=False)
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            {before} or truespan.configure(output="out.jsonl", journal=False)
            with truespan.run("drained"):
                ready()
                await stop.wait()
            await asyncio.sleep(100)
        asyncio.run(main())
    """
    with started(source, tmp_path) as process:
        process.terminate()
        wait_until(lambda: (tmp_path / "out.jsonl").read_bytes().endswith(b"\n"))

    assert outcomes(tmp_path / "out.jsonl") == {"invoke_agent drained": "success"}


def test_a_second_sigterm_does_not_cut_the_export_short(tmp_path, receiver):
    with started("truespan.configure(); work(hang)", tmp_path, env=receiver_env(receiver)) as process:
        receiver.respond = lambda body: process.terminate() or time.sleep(0.3) or 200
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM

    assert len(receiver.spans) == 6 and not default_journals()


def test_an_abort_is_not_delayed_and_comes_back_as_a_death(tmp_path):
    run("truespan.configure(output='out.jsonl'); work(lambda: os._exit(1))", tmp_path, check=1)
    run("truespan.configure(output='out.jsonl')", tmp_path)

    assert outcomes(tmp_path / "out.jsonl") == KILLED


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_pool_that_is_terminated_or_recycled_exports_every_job(tmp_path, method):
    (tmp_path / "app.py").write_text(f"""
import multiprocessing, truespan
truespan.configure(output="out.jsonl")
def job(number):
    with truespan.tool(str(number)):
        pass
if __name__ == "__main__":
    with multiprocessing.get_context("{method}").Pool(1, maxtasksperchild=2) as pool:
        pool.map(job, range(3), 1)
""")
    result = python("app.py", cwd=tmp_path, env=NO_TIMER, check=0)

    assert outcomes(tmp_path / "out.jsonl") == {f"execute_tool {number}": "success" for number in range(3)}
    assert result.stderr == ""


def terminated_worker(tmp_path, method, work, set_up="module"):
    """The exit code of a worker that is terminated once it calls `ready.set()`."""
    (tmp_path / "app.py").write_text(f"""
import multiprocessing, os, signal, time, truespan
if "{set_up}" == "module":
    truespan.configure(output="out.jsonl")
def work(ready):
    if "{set_up}" == "worker":
        truespan.configure(output="out.jsonl")
    with truespan.tool("job"):
{textwrap.indent(textwrap.dedent(work), " " * 8)}
if __name__ == "__main__":
    context = multiprocessing.get_context("{method}")
    is_ready = context.Event()
    worker = context.Process(target=work, args=(is_ready,))
    worker.start()
    is_ready.wait(20)
    time.sleep(0.1)
    worker.terminate()
    worker.join(20)
    print(worker.exitcode)
    worker.kill()
""")
    return python("app.py", cwd=tmp_path, env=NO_TIMER, check=0).stdout.strip()


@pytest.mark.parametrize("set_up", ["module", "worker"])
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_worker_whose_main_thread_never_runs_the_handler_exports_and_dies(tmp_path, method, set_up):
    work = """
        assert signal.set_wakeup_fd(-1) == -1  # as an event loop does when it closes
        signal.siginterrupt(signal.SIGTERM, False)  # as a C library that retries its call
        ready.set()
        os.read(os.pipe()[0], 1)
    """

    assert terminated_worker(tmp_path, method, work, set_up) == str(-signal.SIGTERM)
    assert outcomes(tmp_path / "out.jsonl") == {"execute_tool job": "cancelled/shutdown"}


def test_a_worker_outlives_its_childs_sigterm_and_one_that_it_handles(tmp_path):
    work = """
        if (child := os.fork()) == 0:
            time.sleep(20)
        os.kill(child, signal.SIGTERM)
        os.wait()
        time.sleep(0.5)
        signal.signal(signal.SIGTERM, lambda *_: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        ready.set()
        time.sleep(1)
    """

    assert terminated_worker(tmp_path, "fork", work) == "0"
    assert outcomes(tmp_path / "out.jsonl") == {"execute_tool job": "success"}


def test_a_child_that_is_terminated_as_it_starts_dies(tmp_path):
    source = """
        truespan.configure(output="out.jsonl")
        for _ in range(10):
            if (child := os.fork()) == 0:
                time.sleep(20)
                os._exit(0)
            os.kill(child, signal.SIGTERM)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGTERM
    """

    # Since 3.12, Python warns of a fork in any process that has a thread.
    assert run(source, tmp_path, env={"PYTHONWARNINGS": "ignore::DeprecationWarning"}).stderr == ""


def test_a_run_that_the_application_lets_finish_after_sigterm_is_a_success(tmp_path):
    source = f"""
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(1))
{PIPELINES["configure"]}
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
        truespan.configure(journal="j")
        work(hang)
    """
    with started(source, tmp_path, env=env) as process:
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
    run("truespan.configure(output='out.jsonl', journal='j')", tmp_path)

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as("cancelled/shutdown")


def test_sigterm_that_lands_inside_our_own_lock_loses_nothing(tmp_path):
    source = """
        truespan.configure(output="out.jsonl", journal="j")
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
    for prefix in sigterm._UNSAFE_MODULES:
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
{PIPELINES["configure"]}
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
