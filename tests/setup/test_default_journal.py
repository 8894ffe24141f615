"""The journal that `configure()` keeps when nothing is said of one."""

import os
import time

import pytest

from truespan.cli import main
from truespan.export.journal import directory
from truespan.export.journal.directory import Directory

from ..support.receiver import Receiver
from .apps import KILLED, default_directory, default_journals, outcomes, receiver_env, run, started

TO_FILE = "truespan.configure('shop', 'out.jsonl')\n"


def names_at(receiver):
    return sorted(span.name for span in receiver.spans)


def test_only_the_same_service_backend_and_tenant_gets_a_killed_processs_spans(tmp_path, receiver):
    env = {**receiver_env(receiver), "OTEL_SERVICE_NAME": "shop", "OTEL_EXPORTER_OTLP_HEADERS": "key=ours"}
    run("truespan.configure(); work(die)", tmp_path, env=env, check=-9)
    with Receiver() as other:
        # Each `configure()` also must not hand the next one's destination what it has found.
        source = f"""
            ours = dict(os.environ)
            for change in ({receiver_env(other)}, dict(OTEL_EXPORTER_OTLP_HEADERS="key=theirs")):
                os.environ.update({{**ours, **change}})
                truespan.configure()
        """
        run(source, tmp_path, env=env)
        run("truespan.configure('other')", tmp_path, env=env)
        assert not other.spans and not receiver.spans
    (path,) = default_journals()
    assert [each.stat().st_mode & 0o777 for each in (path, path.parent)] == [0o600, 0o700]
    result = run("truespan.configure()", tmp_path, env=env)

    assert names_at(receiver) == sorted(KILLED) and result.stderr == "" and not default_journals()


def test_a_run_that_outlasts_a_second_configure_is_recovered_to_the_second_destination(tmp_path):
    source = f"truespan.configure('shop', 'first.jsonl')\nwork(lambda: ({TO_FILE.strip()}, die()))"
    run(source, tmp_path, check=-9)
    run("truespan.configure('shop', 'first.jsonl')\n" + TO_FILE, tmp_path)

    assert outcomes(tmp_path / "first.jsonl") | outcomes(tmp_path / "out.jsonl") == KILLED
    assert len(outcomes(tmp_path / "first.jsonl")) == 2


@pytest.mark.parametrize(
    ("set_up", "env"),
    [
        ("truespan.configure(output='out.jsonl', journal=False)", {"TRUESPAN_JOURNAL": "j"}),
        (TO_FILE, {"TRUESPAN_JOURNAL": ""}),
        ("truespan.configure()", {}),
        ("truespan.configure(output='-')", {"OTEL_TRACES_EXPORTER": "console"}),
        ("own_pipeline(); truespan.instrument()", {}),
    ],
)
def test_there_is_none_if_it_is_off_or_has_no_destination(tmp_path, set_up, env):
    run(f"{set_up}\nwork(die)", tmp_path, env=env, check=-9)

    assert not default_journals() and not (tmp_path / "j").exists()


def test_with_nowhere_to_write_the_application_runs_on_in_silence(tmp_path):
    (tmp_path / "file").touch()
    result = run(TO_FILE + "work(lambda: None)", tmp_path, env={"TMPDIR": str(tmp_path / "file")})

    assert result.stderr == "" and len(outcomes(tmp_path / "out.jsonl")) == 6


def test_a_directory_that_others_can_write_to_is_neither_read_nor_written(tmp_path, capsys):
    run(TO_FILE + "work(die)", tmp_path, check=-9)
    before = default_journals()
    default_directory().chmod(0o777)
    result = run(TO_FILE + "truespan.flush(30); work(die)", tmp_path, check=-9)

    assert default_journals() == before and outcomes(tmp_path / "out.jsonl") == {} and result.stderr == ""
    assert main(["recover"]) == 2 and "another user" in capsys.readouterr().err


def test_a_link_or_another_users_directory_is_refused(tmp_path, monkeypatch):
    found = Directory.default()
    os.symlink(tmp_path, found.path)
    with pytest.raises(OSError, match="it is a link"):
        found.names()
    os.unlink(found.path)
    found.create()
    assert found.names() == []
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(OSError, match="another user"):
        found.names()


def test_unclaimed_files_expire_and_make_room_but_a_live_one_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "MAX_BYTES", 100_000)
    with started(TO_FILE + "hang()", tmp_path):
        (live,) = default_journals()
        sizes = {"0-ours": 40_000, "1-expired": 0, "2-older": 40_000, "3-newer": 40_000}
        for name, size in sizes.items():
            (live.parent / f"{name}.journal").write_bytes(b"x" * size)
        for path in (live, live.parent / "1-expired.journal"):
            os.utime(path, (0, time.time() - directory.EXPIRY_SECONDS - 1))
        Directory.default("-ours").expire()

        assert {path.stem for path in default_journals()} == {"0-ours", "3-newer", live.stem}


def test_other_libraries_spans_are_masked_in_it(tmp_path):
    source = """
url = "postgres://app:" + "hunter22@db/orders"
with tracer.start_as_current_span("open", attributes={"db.url": url}):
    with tracer.start_as_current_span("ended " + url) as span:
        span.record_exception(ValueError(url))
    die()
"""
    run(TO_FILE + source, tmp_path, check=-9)

    (path,) = default_journals()
    assert b"hunter22" not in path.read_bytes() and path.read_bytes().count(b"app:***@db") >= 3


def test_the_commands_find_it_and_send_only_to_its_own_endpoint(tmp_path, receiver, capsys):
    assert [main(["running"]), main(["recover"])] == [0, 0]
    with started("truespan.configure(); work(hang)", tmp_path, env=receiver_env(receiver)):
        assert main(["running"]) == 0 and "execute_tool crawl" in capsys.readouterr().out
    with Receiver() as other:
        assert main(["recover", "--endpoint", other.endpoint]) == 0
        assert not other.spans and "left alone: 1" in capsys.readouterr().err
    assert main(["recover", "--endpoint", receiver.endpoint + "/v1/traces"]) == 0

    assert names_at(receiver) == sorted(KILLED)
