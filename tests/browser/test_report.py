"""The page of `truespan report --html`, in headless Chromium."""

import json

import pytest

from ..support.otlp import AGENT, TOOL, Commands, request, span
from ..support.traffic import a_day

pytestmark = pytest.mark.browser


@pytest.fixture
def opened(page, tmp_path, capsys):
    """Opens the page for some spans, and gives their JSON report. The page may load nothing else."""
    path, requests = tmp_path / "report.html", []
    page.on("request", lambda each: requests.append(each.url))

    def opened(content, *options):
        _, output, _ = Commands(tmp_path, capsys)("report", content, "--json", "--html", str(path), *options)
        page.goto(path.as_uri())
        return json.loads(output)

    yield opened
    assert {url.partition("#")[0] for url in requests} == {path.as_uri()}


def test_a_click_leads_from_a_cause_to_its_traces_and_back(page, opened):
    report = opened(a_day(300))
    search = next(cause for cause in report["causes"] if cause["name"] == "web_search")
    assert page.locator("#causes tbody tr").count() == len(report["causes"])
    assert page.locator("#chart .bar").count() >= 24

    page.locator("#causes tr", has_text="web_search").click()
    page.get_by_text(search["example_trace_ids"][0]).wait_for()
    cause = page.locator(".tree .chosen").first
    assert cause.inner_text().split("\n")[:2] == ["tool web_searcherrorcausehidden", search["reason"]]
    above = cause.locator("xpath=ancestor::li/div//*[@class='name']").all_inner_texts()
    assert above == ["support_lead", "ask_researcher", "researcher", "web_search"]

    page.locator(".examples a").nth(1).click()
    page.get_by_text(search["example_trace_ids"][1]).wait_for()
    page.go_back()
    page.get_by_text(search["example_trace_ids"][0]).wait_for()
    page.keyboard.press("Escape")
    page.wait_for_function("() => !location.hash")

    latest = report["answers"][0]
    page.get_by_label("Filter answers").fill(latest["conversation"])
    page.locator("#answers tbody tr").first.click()
    page.get_by_text(latest["trace_id"]).wait_for()
    page.get_by_label("Close").click()

    page.get_by_label("Kind of step").select_option("sub-agent")
    assert page.locator("#causes .name").all_inner_texts() == ["researcher"]


def test_markup_in_a_name_a_reason_or_a_user_stays_text(page, opened):
    markup = "</script><!--<b>$data</b><img src=missing.png>"
    lead = span(markup, 1, 0, {**AGENT, "user.id": markup})
    opened(request(lead, span(markup, 2, 1, TOOL, code=2, message=markup)))
    page.locator("#causes tbody tr").click()
    page.locator(".tree").wait_for()

    assert page.locator(".tree .name, .tree .reason").all_inner_texts() == [markup] * 3
    assert page.locator("b, img").count() == 0


def test_an_empty_range_says_so(page, opened):
    opened(request(span("lead", 1, 0, AGENT)), "--since", "2024-01-01")

    assert page.locator("#warning").inner_text().startswith("No runs since 2024-01-01")
    assert page.locator("#causes").is_hidden()
