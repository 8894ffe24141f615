"""What is wrong with one played scenario. A framework alone is judged on span status only."""

from collections import Counter
from dataclasses import dataclass

from truespan import Turn
from truespan.conventions.dialects import role_of
from truespan.conventions.evidence import step_name

from .cast import ANSWER, PASSWORD, SECRET_URL
from .expected import MODEL, Expected

FAILURES = ("error", "cancelled")
_GROUPS = {"run": "agent", "delegation": "agent", "tool": "tool", "model": "model"}


@dataclass
class Play:
    expected: Expected
    names: dict
    requests: dict
    # In the order of their starts.
    spans: list
    # The names of the spans that started, by id.
    started: dict
    turn: str | None
    answer: str | None
    raised: str | None
    traceback: str
    spent_tokens: int
    metered_tokens: int
    own_errors: list
    # What the SDK complained of, and what ended steps still keep alive.
    harm: list
    # The text of the spans' file.
    exported: str
    # What the whole process logged.
    log: str

    @property
    def wanted(self):
        return {
            self.names.get(name, name): steps if isinstance(steps, list) else [steps]
            for name, steps in self.expected.steps.items()
        }

    def above(self, span):
        by_id = {each.span_id: each for each in self.spans}
        while span := by_id.get(span.parent_id):
            yield span

    def serves_a_call(self, span):
        """Whether this is a server's outermost step, which is the caller's step seen from the other side."""
        for each in (span, *self.above(span)):
            if each is not span and "truespan.kind" in each.attributes:
                break
            if each.parent_is_remote:
                return True
        return False

    def one(self, name):
        (span,) = (span for span in self.spans if _title(span) == name and "truespan.kind" in span.attributes)
        return span

    def tree(self, parent=None, depth=1):
        ids = {span.span_id for span in self.spans}
        return "".join(
            f"{'    ' * depth}{span.name} [{span.attributes.get('truespan.kind', '')}] {span.status} "
            f"{_outcome(span) or ''} {span.attributes.get('error.type', '')} {span.status_message!r:.120}\n"
            + self.tree(span.span_id, depth + 1)
            for span in self.spans
            if (span.parent_id if span.parent_id in ids else None) == parent
        )


def faults_alone(play):
    """Failures are ERROR, nothing else is, and no span is missing or left open."""
    faults = [*_run_faults(play), *_span_faults(play)]
    for name, steps in play.wanted.items():
        if name in play.requests:
            seen = [span.status for span in play.spans if span.name.startswith(play.requests[name])]
            if not seen or ("ERROR" in seen) != any(step.failed for step in steps):
                faults.append(f"{name}: {seen}, not {steps}")
            continue
        # A wrapper of the same name, such as an agent's workflow, is the same step.
        spans = [span for span in play.spans if _title(span) == name]
        spans = [span for span in spans if not any(_title(each) == name for each in play.above(span))]
        if name == MODEL:
            spans, steps = [s for s in spans if s.status == "ERROR"], [s for s in steps if s.failed]
        if not _matches(steps, spans, _status_fits):
            faults.append(f"{name}: {[span.status for span in spans]}, not {steps}")
    unnamed = (span for span in play.spans if _title(span) and _title(span) not in play.wanted)
    if not any(step.failed for steps in play.wanted.values() for step in steps):
        faults += [f"{span.name} is a false error" for span in unnamed if span.status == "ERROR"]
    return faults


def faults_with_truespan(play):
    turn = Turn.from_json(play.turn)
    counted = [span for span in play.spans if span.attributes.get("truespan.kind") in _GROUPS]
    counted = [span for span in counted if not play.serves_a_call(span)]
    on_spans = [
        (_title(span), _outcome(span), span.status_message, span.attributes.get("error.type"))
        for span in counted
    ]
    return [
        *play.own_errors,
        *play.harm,
        *_run_faults(play),
        *_span_faults(play),
        *_step_faults("span", play, on_spans),
        *_step_faults("row", play, _in_rows(turn)),
        *_status_faults(play, counted),
        *_notice_faults(play, turn),
        *_token_faults(play),
    ]


def faults_with_secrets(play):
    """The reasons hold a password. The answer is content, and capture is off."""
    faults = [f"{text!r} was exported" for text in (PASSWORD, ANSWER) if text in play.exported]
    return faults + ["the turn has the password"] * (PASSWORD in play.turn) + faults_with_truespan(play)


def faults_unsampled(play):
    turn = Turn.from_json(play.turn)
    return [
        *play.own_errors,
        *(f"{span.name} was exported" for span in play.spans),
        *_step_faults("row", play, _in_rows(turn)),
        *_notice_faults(play, turn),
    ]


def faults_on_oldest(play):
    """What truespan says that it cannot see may be `unknown` or missing, and is never wrong."""
    if "cannot see" not in play.log:
        return faults_with_truespan(play)
    faults = [*play.own_errors, *play.harm, *_run_faults(play), *_span_faults(play)]
    on_spans = [(_title(span), _outcome(span)) for span in play.spans if _outcome(span)]
    for name, outcome, *_ in [*on_spans, *_in_rows(Turn.from_json(play.turn))]:
        wanted = play.wanted.get(name, [])
        true = {each for step in wanted for each in step.outcomes}
        if not wanted or name == MODEL:
            true |= {"success", "interrupted"}
        if name and outcome not in true | {"unknown"}:
            faults.append(f"{name} is {outcome}, not {wanted}")
    return faults


FAULTS = {
    "alone": faults_alone,
    "secrets": faults_with_secrets,
    "unsampled": faults_unsampled,
    "oldest": faults_on_oldest,
}


def _in_rows(turn):
    return [(_titled(row.kind, row.name), row.outcome, row.reason, None) for row in turn.steps]


def _outcome(span):
    return span.attributes.get("truespan.outcome")


def _titled(kind, name):
    group = _GROUPS.get(kind)
    return group if group in (None, MODEL) else f"{group} {name}"


def _title(span):
    kind = span.attributes.get("truespan.kind") or role_of(span.attributes, span.scope, span.name)
    return _titled(kind, step_name(span))


def _matches(steps, seen, fits):
    if not steps:
        return not seen
    if seen and fits(steps[0], seen[0]) and _matches(steps[1:], seen[1:], fits):
        return True
    return steps[0].optional and _matches(steps[1:], seen, fits)


def _status_fits(step, span):
    return any((outcome in FAILURES) == (span.status == "ERROR") for outcome in step.outcomes)


def _fits(step, seen):
    outcome, reason, error_type = seen
    return (
        outcome in step.outcomes
        and step.reason.replace(SECRET_URL, "") in (reason or "")
        and (error_type is None or step.error_type in ("", error_type))
    )


def _run_faults(play):
    if play.expected.raises not in (None, bool(play.raised)):
        yield play.traceback or "the run did not raise"


def _span_faults(play):
    ids = Counter(span.span_id for span in play.spans)
    yield from (f"{name} was left open" for span_id, name in play.started.items() if span_id not in ids)
    for span in play.spans:
        if ids[span.span_id] > 1:
            yield f"{span.name} was exported twice"
        if span.parent_id and span.parent_id not in ids:
            yield f"{span.name} has no parent"


def _step_faults(where, play, steps):
    seen = {name: [] for name in play.wanted}
    for name, outcome, *rest in steps:
        if name in seen and (name != MODEL or outcome != "success"):
            seen[name].append((outcome, *rest))
        elif name and outcome not in ("success", "interrupted"):
            yield f"the {where} of {name} is {outcome}: {rest}"
    for name, wanted in play.wanted.items():
        if not _matches(wanted, seen[name], _fits):
            yield f"the {where}s of {name} are {seen[name]}, not {wanted}"


def _status_faults(play, counted):
    failed_spans = [span for span in counted if _outcome(span) in FAILURES]
    # A node that only passes on a failure beneath it is not counted again.
    passing_on = {above.span_id for span in failed_spans for above in play.above(span)}
    nodes = (s for s in play.spans if s.attributes.get("truespan.kind") == "node" and _outcome(s) == "error")
    failed_spans += [span for span in nodes if span.span_id not in passing_on]
    for span in counted:
        failed = _outcome(span) in FAILURES
        if failed != (span.status == "ERROR"):
            yield f"{span.name} is {_outcome(span)} with the status {span.status}"
        if failed and not (span.status_message and span.attributes.get("error.type")):
            yield f"{span.name} lacks a reason or an error type"
        if _title(span).startswith("agent"):
            # A resumed run takes over the failures of the paused one.
            paused = (s for s in counted if _outcome(s) == "interrupted" and s.end_ns <= span.start_ns)
            is_run = span.attributes["truespan.kind"] == "run"
            tops = {span.span_id, *(s.span_id for s in paused if is_run and _title(s) == _title(span))}
            beneath = [s for s in failed_spans if any(a.span_id in tops for a in play.above(s))]
            true = len(beneath), sum(s.attributes["truespan.kind"] == "delegation" for s in beneath)
            said = tuple(span.attributes.get(f"truespan.failed_{key}", 0) for key in ("steps", "delegations"))
            if said != true:
                yield f"{span.name} counts {said} failed steps and delegations, not {true}"


def _notice_faults(play, turn):
    named = set()
    notice = turn.annotate(ANSWER, wording=lambda row: named.add(row.name))
    if named != set(play.expected.notice) or bool(named) == (notice == ANSWER):
        yield f"the notice is {notice!r}, and is due for {play.expected.notice}"


def _token_faults(play):
    """A reply that was broken off may have lost its count, so only a run that answered must have them all."""
    models = [span for span in play.spans if _title(span) == MODEL]
    keys = ("gen_ai.usage.input_tokens", "llm.token_count.prompt")
    on_spans = sum(max(span.attributes.get(key, 0) for key in keys) for span in models)
    if not on_spans:  # the Claude Agent SDK has true counts only for a whole run
        models = [span for span in play.spans if span.attributes.get("truespan.kind") == "run"]
        on_spans = sum(span.attributes.get(keys[0], 0) for span in models)
    is_whole = all(_outcome(span) in (None, "success") for span in models)
    if on_spans > play.spent_tokens or (is_whole and on_spans < play.spent_tokens):
        yield f"model spans have {on_spans} input tokens of {play.spent_tokens}"
    if play.metered_tokens > play.spent_tokens:
        yield f"the metric has {play.metered_tokens} input tokens of {play.spent_tokens}"
