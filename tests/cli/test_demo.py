from ..support.processes import script, spans_in_file, truespan_command


def test_the_demo_prints_writes_and_sends_its_five_traces(tmp_path, receiver):
    path = tmp_path / "demo.jsonl"
    result = truespan_command("demo", "--output", path, "--endpoint", receiver.endpoint, check=0)

    assert result.stderr == "" and "\x1b" not in result.stdout
    assert "invoke_agent researcher  error" in result.stdout and "rate limit exceeded" in result.stdout
    spans = spans_in_file(path)
    runs = [span["attributes"]["truespan.outcome"] for span in spans if "parentSpanId" not in span]
    assert runs == ["success", "success", "error", "interrupted", "success"]
    assert [span["spanId"] for span in spans] == [span.span_id.hex() for span in receiver.spans]
    *_, last_line = result.stdout.splitlines()
    assert last_line == f"To rank what failed: truespan report {path} --html report.html"
    assert (
        "1 failed, and 2 succeeded over a hidden failure" in truespan_command("report", path, check=0).stdout
    )


def test_a_failed_export_is_exit_1(receiver):
    receiver.respond = lambda body: 400
    result = truespan_command("demo", "--endpoint", receiver.endpoint, check=1)

    assert f"did not reach {receiver.endpoint}" in result.stderr


def test_an_unwritable_file_is_exit_2(tmp_path):
    result = truespan_command("demo", "--output", tmp_path / "missing" / "demo.jsonl", check=2)

    assert "No such file or directory" in result.stderr


def test_without_the_extra_it_says_what_to_install():
    source = "import sys; sys.modules['langchain'] = None; import truespan.__main__"

    assert 'pip install ".[demo]"' in script(source, "demo", check=2).stderr
