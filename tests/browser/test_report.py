"""The page of `truespan report --html`, in headless Chromium."""

import json

import pytest

from ..support.otlp import AGENT, TOOL, Commands, request, span
from ..support.traffic import a_day

pytestmark = pytest.mark.browser


def expect(locator):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect(locator)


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


def failing_run(number, tool="lookup", reason="not found", trace=None, agent="researcher"):
    """A lead whose sub-agent fails in a tool. Its user and its conversation are its own."""
    whose, more = (
        {"user.id": f"user-{number}", "gen_ai.conversation.id": f"chat-{number}"},
        {"trace": trace or number},
    )
    id, failed = 10 * number, {"code": 2, "message": reason}
    return [
        span("lead", id, 0, AGENT | whose, end=30, **more),
        span(agent, id + 1, id, AGENT, end=20, **failed, **more),
        span(tool, id + 2, id + 1, TOOL, **failed, **more),
    ]


def names(page, within="#steps .total"):
    return page.locator(f"{within} .name:visible").all_inner_texts()


def test_a_click_leads_from_a_step_to_its_cause_to_its_runs_and_back(page, opened):
    report = opened(a_day(300))
    search = next(cause for cause in report["causes"] if cause["name"] == "web_search")
    assert names(page) == [
        *(step["name"] for step in report["steps"] if step["failed"] and step["kind"] != "run"),
        "support_lead",
    ]
    assert page.locator("#chart .bar").count() >= 24

    page.locator("#steps .beneath", has_text=search["reason"]).first.click()
    page.get_by_text(search["example_trace_ids"][0]).wait_for()
    cause = page.locator(".tree .chosen").first
    assert cause.inner_text().split("\n")[:2] == ["tool web_searcherrorcausehidden", search["reason"]]
    assert cause.get_attribute("aria-level") == "4"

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
    assert names(page) == ["researcher"]


def test_the_panel_opens_at_the_failed_step_of_the_run_that_failed_and_copies_its_trace_id(page, opened):
    healthy = span("lead", 1, 0, AGENT | {"user.id": "first", "gen_ai.conversation.id": "first"})
    lead = span("lead", 2, 0, AGENT | {"user.id": "ann", "gen_ai.conversation.id": "chat-2"})
    crawls = [span(f"page-{n}", n, 2, TOOL, code=2 * (n == 400), message="forbidden") for n in range(3, 503)]
    opened(request(healthy, lead, *crawls))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator("#steps .beneath").click()

    for shown in (page.locator(".chosen"), page.get_by_text("ann", exact=True), page.get_by_text("chat-2")):
        expect(shown).to_be_in_viewport()
    gaps = [int(text.split()[0]) for text in page.locator(".tree .gap").all_inner_texts()]
    assert len(gaps) == 2 and sum(gaps) + page.locator(".tree .step").count() == 501
    page.get_by_role("button", name="Copy").click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == f"{1:032x}"


def test_only_a_plain_click_beside_the_panel_closes_it(page, opened):
    opened(request(*failing_run(1)))
    page.locator("#steps .total").first.dblclick(position={"x": 200, "y": 10}, delay=100)
    title = page.locator("#panel-title").bounding_box()
    inside, outside = (title["x"] + 100, title["y"] + 10), (50, 300)
    for start, end in ((inside, outside), (outside, inside)):
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end)
        page.mouse.up()
    assert page.locator("#panel").is_visible()

    page.mouse.click(*outside)
    assert page.locator("#panel").is_hidden()


def test_the_address_gives_the_same_view_after_a_reload_back_and_in_a_later_report(page, opened):
    runs = [*failing_run(1), *failing_run(2, "price", "no quote", agent="analyst")]
    opened(request(*runs))
    page.get_by_label("Sub-agent").select_option("analyst")
    assert names(page, "#answers") == ["analyst"]
    page.go_back()
    expect(page.locator("#answers .name")).to_have_count(2)
    assert page.get_by_label("Sub-agent").input_value() == ""

    page.get_by_label("Sub-agent").select_option("analyst")
    page.get_by_label("Filter steps").fill("no quote")
    page.locator("#steps .beneath").first.click()
    page.locator(".chosen").wait_for()
    address = page.url
    # In the later report another cause has become the first.
    opened(request(*runs, *failing_run(3), *failing_run(4, "a", "down")))
    page.goto(address)
    page.reload()

    assert page.locator("#panel-title .name").inner_text() == "price"
    assert page.get_by_label("Filter steps").input_value() == "no quote"
    assert (names(page), names(page, "#answers")) == (["price", "analyst"], ["analyst"])


def test_on_a_phone_long_text_leaves_the_numbers_room_and_show_more_keeps_the_focus(page, opened):
    page.set_viewport_size({"width": 390, "height": 800})
    opened(request(*(each for n in range(1, 15) for each in failing_run(n, "x" * 80 + f"{n:02}", "y" * 290))))

    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for cell in ("#steps .total td:nth-child(2)", "#steps .total td:nth-child(3)", "#answers td:last-child"):
        assert page.locator(cell).first.bounding_box()["width"] >= 55
    for more, row in (("#steps-note .more", "#steps .total"), ("#answers-note .more", "#answers tbody")):
        page.locator(more).press("Enter")
        expect(page.locator(row).nth(12).locator("a")).to_be_focused()


def test_hand_offs_with_an_unknown_outcome_open_as_a_cause_does(page, opened):
    lost = {"truespan.kind": "delegation", "truespan.outcome": "unknown"}
    opened(request(span("lead", 1, 0, AGENT), span("researcher", 2, 1, lost)))
    page.locator("#steps .total").click()

    assert page.locator(".chosen .name").inner_text() == "researcher"
    assert "Hand-off unknown\n1" in page.locator("#totals").inner_text()


def test_markup_in_a_name_a_reason_or_a_user_stays_text(page, opened):
    markup = "</script><!--<b>$data</b><img src=missing.png>"
    lead = span(markup, 1, 0, {**AGENT, "user.id": markup})
    opened(request(lead, span(markup, 2, 1, TOOL, code=2, message=markup)))
    page.locator("#steps .beneath").click()
    page.locator(".tree").wait_for()

    assert page.locator(".tree .name, .tree .reason").all_inner_texts() == [markup] * 3
    assert page.locator("b, img").count() == 0


def test_an_empty_range_says_so(page, opened):
    opened(request(span("lead", 1, 0, AGENT)), "--since", "2024-01-01")

    assert page.locator("#warning").inner_text().startswith("No runs since 2024-01-01")
    assert page.locator("#steps").is_hidden()
