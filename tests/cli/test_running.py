"""`truespan running`, beside real processes."""

import fcntl
import re
import signal

import pytest

from truespan.cli import main

from ..setup.apps import KILLED, outcomes, run, started

CONFIGURE = "truespan.configure('shop', 'first.jsonl', 'j')\n"


@pytest.fixture
def running(tmp_path, capsys):
    def running(code=0):
        assert main(["running", str(tmp_path / "j")]) == code
        printed = capsys.readouterr()
        return re.sub(r"trace \w+\n|open for [\d.]+ s", "", printed.out), printed.err

    return running


def test_the_open_steps_of_a_frozen_process_are_a_tree_with_ages(tmp_path, running):
    # The flush waits for the process's own look for dead files, which must not cost it its mark.
    with started(CONFIGURE + "work(lambda: (truespan.flush(30), hang()))", tmp_path) as process:
        process.send_signal(signal.SIGSTOP)
        printed, said = running()

    assert said == "" and printed.splitlines() == [
        f"process {process.pid}  shop",
        "GET /  ()",
        "└─ invoke_agent lead  ()",
        "   └─ invoke_agent researcher  ()",
        "      └─ execute_tool crawl  ()",
        "",
    ]


def test_a_dead_process_is_not_running_even_while_a_recovery_has_its_file(tmp_path, running, monkeypatch):
    run(CONFIGURE + "work(die)", tmp_path, check=-9)
    (path,) = (tmp_path / "j").iterdir()
    with path.open("rb") as file, monkeypatch.context() as patch:
        fcntl.flock(file, fcntl.LOCK_EX)
        patch.delattr(fcntl, "flock")  # a lock that is taken for an instant can make a recovery skip the file
        printed, said = running()

    assert printed == "" and "nothing is running" in said and said.endswith(": 0\n")
    assert main(["recover", str(path.parent), "-o", str(tmp_path / "out.jsonl")]) == 0
    assert outcomes(tmp_path / "out.jsonl") == KILLED


def test_a_process_is_always_found_while_it_rewrites_its_file(tmp_path, running):
    source = """
from truespan.export.journal import journal, log
journal.HEARTBEAT_SECONDS, log._MIN_GARBAGE = 0.005, 100
truespan.configure('shop', os.devnull, 'j')
with truespan.run("lead"):
    ready()
    while True:
        tracer.start_span("work").end()
        truespan.flush()
"""
    files = set()
    with started(source, tmp_path) as process:
        for _ in range(200):
            assert "invoke_agent lead" in running()[0]
            files |= {(path.stat().st_ino, path.name) for path in tmp_path.glob("j/*.journal")}
        process.kill()
        assert process.stderr.read() == ""

    assert len(files) > 1


def test_a_forked_worker_shows_its_own_steps(tmp_path, running):
    source = """
with truespan.run("lead"):
    if os.fork() == 0:
        with truespan.tool("in child"):
            ready()
            sys.stdin.read()
        os._exit(0)
    os.wait()
"""
    with started(CONFIGURE + source, tmp_path):
        printed, _ = running()

    steps = [part.splitlines()[1:-1] for part in printed.split("process ")[1:]]
    assert steps == [["invoke_agent lead  ()"], ["execute_tool in child  ()"]]


def test_a_missing_directory_is_named(running):
    assert "cannot read the journal directory" in running(2)[1]
