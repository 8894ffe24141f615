"""examples/chat in headless Chromium."""

import pytest

from ..turn.chat import serving
from ..turn.support import failure_notice

pytestmark = pytest.mark.browser

RED = "rgb(179, 38, 30)"
# One look at the page, so that all of it is from the same moment.
LOOK = """() => {
    const red = (each) => getComputedStyle(each).color === "%s";
    const turn = document.querySelector("article:last-of-type");
    return turn && {
        status: turn.querySelector("summary").innerText,
        status_is_red: red(turn.querySelector("summary")),
        labels: [...turn.querySelectorAll(".label")].map((each) => each.innerText),
        red: [...turn.querySelectorAll(".label")].filter(red).map((each) => each.innerText),
        answer: turn.querySelector(".answer").innerText,
    };
}""".replace("%s", RED)
FAILED_IN_THE_WORKER = ["check_facts failed", "fact_checker could not finish", "Search failed"]


def once(page, condition):
    """What the last turn shows at the first moment when the condition holds of it."""
    look = f"() => {{ const turn = ({LOOK})(); return turn && {condition} && turn; }}"
    return page.wait_for_function(look).json_value()


def test_a_row_turns_red_mid_turn_the_answer_has_the_notice_and_a_reload_shows_both(page, tmp_path):
    with serving(tmp_path, pause=5) as address:
        page.goto(address)
        page.get_by_role("button", name="The worker is killed").click()

        working = once(page, "turn.labels.includes('researcher is working')")
        assert (working["status"], working["status_is_red"], working["red"]) == ("Working", False, [])

        failing = once(page, "turn.red.includes('researcher could not finish')")
        assert (failing["status"], failing["status_is_red"]) == ("Working, and a step failed", True)
        assert "lead is working" in failing["labels"] and not failing["answer"]

        answered = once(page, "turn.answer")
        assert answered["answer"].endswith("could not finish, so nothing from that step is in this answer.")
        assert answered["red"] == ["ask_researcher failed", "researcher could not finish"]

        page.reload()
        assert once(page, "turn.answer") == answered


def test_a_failure_inside_the_worker_shows_and_its_reason_stays_text(page, tmp_path):
    question = "<b>Acme</b> &amp; <script>document.title = 'ran'</script>"
    reason = f'the filings service sent 503 for "{question}"'
    with serving(tmp_path, pause=0) as address:
        page.goto(address)
        page.get_by_label("Question").fill(question)
        page.get_by_role("button", name="Ask").click()
        for _ in ("live", "reloaded"):
            turn = once(page, "turn.answer")
            assert turn["red"] == FAILED_IN_THE_WORKER
            assert turn["answer"].endswith(failure_notice("fact_checker", "service unavailable"))
            assert page.locator(".failed .reason").all_inner_texts() == [reason] * 3
            assert page.locator("main b, main script").count() == 0 and page.title() == "truespan chat"
            page.reload()

        page.get_by_role("button", name="All goes well").click()
        fine = once(page, "turn.answer && turn.labels.includes('fact_checker finished')")
        assert (fine["status"], fine["red"]) == ("Answered", []) and "Note" not in fine["answer"]


def test_a_reload_rejoins_a_running_turn_and_a_dead_servers_turn_is_never_done(page, tmp_path):
    with serving(tmp_path, pause=600) as address:
        page.goto(address)
        page.get_by_role("button", name="Ask").click()
        running = once(page, "turn.labels.includes('write_summary is running')")
        page.reload()
        assert once(page, "turn.labels.includes('write_summary is running')") == running
    once(page, "turn.status.startsWith('Connection lost')")

    with serving(tmp_path, pause=0, port=address.rpartition(":")[2]):
        stopped = once(page, "turn.answer")
    assert (stopped["status"], stopped["red"]) == ("Stopped, and a step failed", FAILED_IN_THE_WORKER)
    assert {"lead: outcome unknown", "write_summary: outcome unknown"} <= set(stopped["labels"])


def test_on_a_phone_a_question_is_sent_once_its_turn_is_in_view_and_errors_are_in_words(page, tmp_path):
    page.set_viewport_size({"width": 390, "height": 600})
    with serving(tmp_path, pause=0) as address:
        page.goto(address)
        page.get_by_role("button", name="Ask").dblclick()
        once(page, "turn.answer")
        page.evaluate("scrollTo(0, 0)")
        page.get_by_role("button", name="All goes well").dblclick(delay=100)
        once(page, "turn.answer && turn.labels.includes('fact_checker finished')")

        assert page.locator("article").count() == 2
        answer, form = page.locator(".answer").last.bounding_box(), page.locator("footer").bounding_box()
        assert 0 < answer["y"] < answer["y"] + answer["height"] <= form["y"] < 600
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert min(each.bounding_box()["width"] for each in page.locator(".label").all()) > 240

    page.get_by_label("Question").fill("Still there?")
    page.keyboard.press("Enter")
    page.get_by_text("Your question was not sent. The server cannot be reached.").wait_for()
    assert page.get_by_label("Question").input_value() == "Still there?"
