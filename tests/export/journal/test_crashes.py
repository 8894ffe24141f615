"""Processes that are killed, and what `truespan recover` or the next process makes of them."""

import json
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ...setup.apps import ENDED, KILLED, NOTICE, OPEN, by_name, outcomes, run, started
from ...support.processes import spans_in_file, truespan_command
from ...support.traces import wait_until

CONFIGURE = "truespan.configure('shop', 'first.jsonl', 'j')\n"
OPEN_ONLY = {name: outcome for name, outcome in KILLED.items() if name not in ENDED}


def crash(tmp_path, source=CONFIGURE + "work(die)", **options):
    return run(source, tmp_path, check=-9, **options)


def recover(tmp_path, *arguments, check=0):
    return truespan_command("recover", "j", *(arguments or ("-o", "out.jsonl")), cwd=tmp_path, check=check)


def test_a_killed_run_comes_back_whole_with_a_fresh_notice(tmp_path):
    result = crash(
        tmp_path,
        CONFIGURE + "work(lambda: (print(trace.get_current_span().context.span_id, flush=True), die()))",
    )
    killed_at = time.time_ns()
    recover(tmp_path)

    spans = by_name(tmp_path / "out.jsonl")
    assert outcomes(tmp_path / "out.jsonl") == KILLED
    chain = [spans[name] for name in OPEN]
    assert [span["parentSpanId"] for span in chain[1:]] == [span["spanId"] for span in chain[:-1]]
    assert int(chain[-1]["spanId"], 16) == int(result.stdout)
    for span in chain:
        assert span["status"]["code"] == 2 and span["attributes"]["error.type"] == "process_died"
        assert [event["name"] for event in span["events"]] == ["exception"]
        assert int(chain[-1]["startTimeUnixNano"]) <= int(span["endTimeUnixNano"]) < killed_at
    assert chain[1]["attributes"]["truespan.has_failed_delegation"] is True
    notice = spans[NOTICE]
    assert int(notice["startTimeUnixNano"]) > killed_at and notice["status"]["code"] == 2
    assert notice["attributes"]["truespan.record"] == "process_died"
    assert "truespan.kind" not in notice["attributes"]
    assert [link["traceId"] for link in notice["links"]] == [chain[0]["traceId"]] != [notice["traceId"]]
    for resource in json.loads((tmp_path / "out.jsonl").read_text())["resourceSpans"]:
        assert {"key": "service.name", "value": {"stringValue": "shop"}} in resource["resource"]["attributes"]
    assert "nothing to recover" in recover(tmp_path).stderr
    assert outcomes(tmp_path / "out.jsonl") == KILLED and not list((tmp_path / "j").iterdir())


def test_what_was_exported_does_not_come_again(tmp_path):
    crash(tmp_path, CONFIGURE + "work(lambda: (truespan.flush(30), die()))")
    recover(tmp_path)

    assert outcomes(tmp_path / "first.jsonl") == ENDED
    assert outcomes(tmp_path / "out.jsonl") == OPEN_ONLY


def test_a_long_step_ends_at_the_last_heartbeat_with_what_it_had_learnt(tmp_path):
    source = """
def learn():
    trace.get_current_span().set_attribute("pages", 3)
    import pathlib
    while b"pages" not in next(pathlib.Path("j").glob("*.journal")).read_bytes():
        time.sleep(0.05)
    die()
work(learn)
"""
    crash(tmp_path, CONFIGURE + source)
    recover(tmp_path)

    crawl = by_name(tmp_path / "out.jsonl")["execute_tool crawl"]
    assert crawl["attributes"]["pages"] == "3"
    assert int(crawl["endTimeUnixNano"]) > int(crawl["startTimeUnixNano"])


@pytest.mark.parametrize(
    "next_process", ["truespan.configure(output='out.jsonl')", "own_pipeline(); truespan.instrument()"]
)
def test_the_next_process_recovers_however_short_its_life(tmp_path, next_process):
    crash(tmp_path)
    result = run(next_process, tmp_path, env={"TRUESPAN_JOURNAL": "j"})

    assert outcomes(tmp_path / "out.jsonl") == KILLED
    assert result.stderr == "" and not list((tmp_path / "j").iterdir())


def test_beside_someone_elses_exporter_only_open_spans_are_kept(tmp_path):
    crash(tmp_path, "own_pipeline('first.jsonl'); truespan.instrument(journal='j'); work(die)")
    recover(tmp_path)

    assert outcomes(tmp_path / "out.jsonl") == OPEN_ONLY


def test_printing_is_no_export_so_it_keeps_the_journal(tmp_path):
    crash(tmp_path, "truespan.configure(journal='j')\nwith truespan.run('printed'): pass\nwork(die)")

    assert "run `truespan recover`" in run("truespan.configure(journal='j')", tmp_path).stderr
    shown = truespan_command("recover", "j", cwd=tmp_path, check=0)
    assert "execute_tool crawl" in shown.stdout and "the journal is kept" in shown.stderr
    recover(tmp_path)
    assert outcomes(tmp_path / "out.jsonl") == KILLED


def test_a_live_journal_is_private_and_never_touched(tmp_path):
    with started(CONFIGURE + "work(hang)", tmp_path):
        (path,) = (tmp_path / "j").glob("*.journal")
        before = path.read_bytes()
        assert "nothing to recover" in recover(tmp_path).stderr
        assert path.read_bytes().startswith(before)
        assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    recover(tmp_path)

    assert outcomes(tmp_path / "out.jsonl") == KILLED


def test_recoveries_at_once_export_once(tmp_path, receiver):
    crash(tmp_path)
    with ThreadPoolExecutor(2) as pool:
        # The winner is kept waiting until the loser has come and gone.
        receiver.respond = lambda body: wait_until(lambda: any(each.done() for each in both)) and 200
        both = []
        both += [pool.submit(recover, tmp_path, "--endpoint", receiver.endpoint) for _ in range(2)]

    assert sorted("nothing to recover" in each.result().stderr for each in both) == [False, True]
    assert sorted(span.name for span in receiver.spans) == sorted(KILLED)


def test_a_failed_export_keeps_the_data_and_the_next_try_goes_on_from_there(tmp_path, receiver):
    crash(tmp_path, CONFIGURE + "work(die)")
    receiver.respond = lambda body: 413 if b"crawl" in body else 200

    assert "keeps what was not accepted" in recover(tmp_path, "--endpoint", receiver.endpoint, check=1).stderr
    assert len(receiver.spans) == len(KILLED) - 1
    recover(tmp_path)
    assert outcomes(tmp_path / "out.jsonl") == {"execute_tool crawl": "error/process_died"}


def test_a_process_goes_on_trying_to_recover_until_its_endpoint_is_back(tmp_path, receiver):
    crash(tmp_path)
    refused = []
    receiver.respond = lambda body: refused.append(body) or 503
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": "0.7"}
    with started("truespan.configure(journal='j'); assert truespan.flush(30); hang()", tmp_path, env=env):
        assert refused
        receiver.respond = lambda body: 200
        wait_until(lambda: len(receiver.spans) == len(KILLED))

    assert sorted(span.name for span in receiver.spans) == sorted(KILLED)


def test_spans_that_an_exit_could_not_send_are_kept_and_are_no_death(tmp_path, receiver):
    receiver.respond = lambda body: 503
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": "0.7"}
    result = run("truespan.configure(journal='j'); work(lambda: None)", tmp_path, env=env)
    recover(tmp_path)

    assert "6 spans did not reach the otlp exporter; the journal" in result.stderr
    assert sorted(by_name(tmp_path / "out.jsonl")) == sorted([*ENDED, *OPEN])


def test_the_file_holds_only_redacted_text_whoever_wrote_it(tmp_path):
    source = """
        truespan.configure(
            output="first.jsonl", journal="j", capture_content=True,
            redact=lambda text: text.replace("hunter2", "***").replace("once", "once!"),
        )
        with truespan.run("lead", input="once hunter2"):
            trace.get_current_span().set_attribute("mine", ["hunter2"])
            trace.get_current_span().add_event("hunter2", {"why": "hunter2"})
            for step in (tracer.start_as_current_span("GET /hunter2", attributes={"url": "hunter2"}),
                         truespan.tool("search")):
                try:
                    with step:
                        raise ValueError("once hunter2")
                except ValueError:
                    pass
        die()
    """
    crash(tmp_path, source, env={"OTEL_RESOURCE_ATTRIBUTES": "process.command_line=run hunter2"})

    (path,) = (tmp_path / "j").glob("*.journal")
    assert b"hunter2" not in path.read_bytes()
    recover(tmp_path)
    spans = by_name(tmp_path / "out.jsonl")
    assert spans["GET /***"]["attributes"]["url"] == "***"
    assert spans["execute_tool search"]["status"]["message"] == "once! ***"
    assert spans["invoke_agent lead"]["attributes"]["truespan.input"] == "once! ***"


def test_a_directory_that_cannot_be_made_costs_one_message(tmp_path):
    (tmp_path / "file").touch()
    result = run("truespan.configure(output='out.jsonl', journal='file/j'); work(lambda: None)", tmp_path)

    assert len(result.stderr.splitlines()) == 1 and "cannot write the journal in" in result.stderr
    assert len(by_name(tmp_path / "out.jsonl")) == 6


def test_a_full_disk_costs_one_message_and_invents_no_death(tmp_path):
    source = """
        import resource
        truespan.configure(journal="j")
        with truespan.run("lead"):
            with truespan.tool("fits"):
                pass
            with truespan.tool("ends on a full disk"):
                room = sum(os.path.getsize(each) for each in os.scandir("j")) + 10
                resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
            for _ in range(3):
                with truespan.tool("does not fit"):
                    pass
            die()
    """
    result = crash(tmp_path, source)
    recover(tmp_path)

    assert result.stderr.count("cannot write the journal") == 1
    assert outcomes(tmp_path / "out.jsonl") == {
        "invoke_agent lead": "error/process_died",
        "execute_tool fits": "success",
        NOTICE: "",
    }


def test_a_huge_open_span_is_trimmed_and_still_comes_back_as_open(tmp_path):
    crash(tmp_path, CONFIGURE + "span = tracer.start_span('big', attributes={'x': 'x' * 10**7}); die()")

    assert sum(each.stat().st_size for each in (tmp_path / "j").iterdir()) < 300_000
    recover(tmp_path)
    assert [span["status"]["code"] for span in spans_in_file(tmp_path / "out.jsonl")] == [2, 2]


COUNTS = ("truespan.failed_steps", "truespan.failed_delegations", "truespan.has_failed_delegation")
STEPS = {
    "written": """
def step(kind, name):
    return getattr(truespan, kind)(name)
""",
    "observed": """
def step(kind, name):
    role, key = ("TOOL", "tool.name") if kind == "tool" else ("AGENT", "agent.name")
    return tracer.start_as_current_span(name, attributes={"openinference.span.kind": role, key: name})
""",
}


def counts(path):
    return {
        name.split()[-1]: tuple(span["attributes"].get(key) for key in COUNTS)
        for name, span in by_name(path).items()
        if COUNTS[0] in span["attributes"]
    }


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize(
    "set_up", [CONFIGURE, "own_pipeline('first.jsonl'); truespan.instrument(journal='j')\n"]
)
def test_a_recovered_agent_counts_what_failed_before_the_kill_and_what_died(tmp_path, steps, set_up):
    source = """
with step("run", "lead"):
    try:
        with step("delegation", "researcher"), step("tool", "search"):
            raise ValueError("rate limit exceeded")
    except ValueError:
        pass
    with step("delegation", "analyst"), tracer.start_as_current_span("plain"), step("tool", "crawl"):
        assert truespan.flush(30)
        die()
"""
    crash(tmp_path, set_up + STEPS[steps] + source)
    recover(tmp_path)

    assert counts(tmp_path / "first.jsonl") == {"researcher": ("1", "0", None)}
    assert counts(tmp_path / "out.jsonl") == {"lead": ("4", "2", True), "analyst": ("1", "0", None)}
    kinds = [span["attributes"].get("truespan.kind") for span in spans_in_file(tmp_path / "out.jsonl")]
    assert list(filter(None, kinds)) == ["tool", "delegation", "run"]


def test_background_work_that_dies_counts_for_its_run_though_its_tool_has_ended(tmp_path):
    source = """
import contextvars, pathlib
with truespan.run("lead"):
    with truespan.tool("launch"):
        background = truespan.delegation("worker", detached=True)
        contextvars.copy_context().run(background.__enter__)
    assert truespan.flush(30)
    while b"journal.above" not in next(pathlib.Path("j").glob("*.journal")).read_bytes():
        time.sleep(0.05)
    die()
"""
    crash(tmp_path, CONFIGURE + source)
    recover(tmp_path)

    assert counts(tmp_path / "out.jsonl") == {"lead": ("1", "1", True), "worker": ("0", "0", None)}
    assert "journal.above" not in (tmp_path / "out.jsonl").read_text()


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_delegation_that_a_peer_gave_no_span_comes_back_only_if_it_died(tmp_path, has_ended):
    source = f"""
from truespan.runtime import ambient, tracker
from truespan.spans.step import Writes
with truespan.run("lead"):
    step = tracker.live.start(None, "researcher", writes=Writes.IF_FAILED)
    for _ in range(2):
        with ambient.standing_for(step):
            pass
    if {has_ended}:
        step.returned()
    die()
"""
    crash(tmp_path, CONFIGURE + source)
    recover(tmp_path)

    names = [span["name"] for span in spans_in_file(tmp_path / "out.jsonl")]
    assert names == [NOTICE, *["invoke_agent researcher"] * (not has_ended), "invoke_agent lead"]
    lead = by_name(tmp_path / "out.jsonl")["invoke_agent lead"]
    assert int(lead["attributes"]["truespan.failed_delegations"]) == (not has_ended)
