"""The script in docs/audit.md that pipes a day from Jaeger's API into `truespan report`."""

import os
import re
import subprocess
import sysconfig

import pytest

from . import otlp
from .programs import PATIENCE, ROOT, wait_for
from .servers import Jaeger

pytestmark = pytest.mark.backends


def run_over_a_failed_hand_off(minutes_ago):
    run = otlp.step("run", "lead")
    researcher = otlp.step("delegation", "researcher", "error", trace=run.trace_id)
    researcher.parent_span_id = run.span_id
    for span in (run, researcher):
        span.start_time_unix_nano -= minutes_ago * 60 * 10**9
        span.end_time_unix_nano -= minutes_ago * 60 * 10**9
    return [run, researcher]


def test_the_documented_script_reports_the_whole_last_day_and_no_more(servers, tmp_path):
    jaeger = servers.start(Jaeger)
    ages = [*range(1, 151), 23 * 60, 25 * 60]
    otlp.send(jaeger.otlp_url, [span for age in ages for span in run_over_a_failed_hand_off(age)])
    wait_for(lambda: len(jaeger.search(otlp.SERVICE)), len(ages).__eq__)
    (line,) = re.findall(
        r"```sh\n(traces\(\) .*?)```", (ROOT / "docs/audit.md").read_text(encoding="utf-8"), re.DOTALL
    )
    line = line.replace("http://localhost:16686", jaeger.url).replace("my-agent", otlp.SERVICE)
    assert jaeger.url in line and line.count("1000") == 3
    line = line.replace("1000", "40")  # so that one reply cannot hold the day
    env = os.environ | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "no_proxy": "*",
    }

    done = subprocess.run(
        ["sh", "-c", line], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=PATIENCE
    )

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("151 runs, ")
    assert "151  sub-agent researcher  100.0% of 151 calls failed" in done.stdout
    assert "Answers built on a failed hand-off: 151" in done.stdout
    assert "it broke" in (tmp_path / "report.html").read_text(encoding="utf-8")
