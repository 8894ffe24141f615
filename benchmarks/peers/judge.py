"""Judges a trace by its spans' status alone, under whatever names an instrumentation gives them."""

import re
from collections import Counter
from typing import NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Status

_FAILURES = ("error", "cancelled")
_MODEL_ATTRIBUTES = ("gen_ai.request.model", "llm.model_name", "langfuse.observation.model.name")
_ANY_MODEL = "unknown"


class Span(NamedTuple):
    trace_id: bytes
    id: bytes
    parent_id: bytes
    words: frozenset
    name: str
    model: str | None
    is_error: bool

    def stands_for(self, step):
        return (
            self.model in (step.name, _ANY_MODEL) if step.kind == "model" else step.name.lower() in self.words
        )


class Step(NamedTuple):
    kind: str
    name: str
    failed: bool
    parent: "Step | None"


def spans_of(messages):
    """From OTLP's span messages."""
    spans = []
    for span in messages:
        if span.name.startswith("create_agent"):
            continue  # building an agent is no part of its run
        texts = {each.key: each.value.string_value for each in span.attributes}
        words = frozenset(re.findall(r"\w+", f"{span.name} {texts.get('gen_ai.tool.name', '')}".lower()))
        ids = span.trace_id, span.span_id, span.parent_span_id
        is_error = span.status.code == Status.STATUS_CODE_ERROR
        spans.append(Span(*ids, words, span.name, _model_of(span.name, texts), is_error))
    return spans


def _model_of(name, texts):
    """The model that a span calls. An agent's span may name its model too, and is no call."""
    if texts.get("gen_ai.operation.name") in ("invoke_agent", "invoke_workflow"):
        return None
    named = (texts[key] for key in _MODEL_ATTRIBUTES if texts.get(key, _ANY_MODEL) != _ANY_MODEL)
    # A span that names no model may be named after the model's class, as in `ScriptedModel.chat`.
    return next(named, _ANY_MODEL if name.startswith(("ScriptedModel", "Replies")) else None)


def tree_of(scenario):
    """A failed node must show only where no other step tells of the failure."""
    if has_failure(scenario.tree):
        return scenario.tree
    return [*scenario.tree, *(f"  node {name} error" for name in scenario.failed_nodes)]


def group_of(scenario):
    if scenario.group not in ("endings", "executors"):
        return scenario.group
    gives_up = any(step.failed and step.kind in ("run", "delegation") for step in steps_of(scenario.tree))
    return "giving_up" if gives_up else "healthy_endings"


def has_failure(tree):
    return any(step.failed for step in steps_of(tree))


def steps_of(tree):
    """From a scenario's lines, which are `kind name outcome`, indented under their parent."""
    steps, path = [], []
    for line in tree:
        kind, name, *outcome = line.split()
        del path[(len(line) - len(line.lstrip())) // 2 :]
        path.append(Step(kind, name, any(each in _FAILURES for each in outcome), path[-1] if path else None))
        steps.append(path[-1])
    return steps


def faults(group, tree, spans):
    """What is wrong with the spans of a scenario. Nothing means that they are right.

    A group asks only its own question, so that one weakness is not counted in all of them.
    """
    if not spans:
        return ["no span arrived"]
    checks = {"non_failures": [_false_errors], "structure": [_misplaced]}.get(group, [_missed, _false_errors])
    return list(dict.fromkeys(fault for check in checks for fault in check(steps_of(tree), spans)))


def _false_errors(steps, spans):
    failures = Counter(step.name for step in steps if step.failed)
    if not failures:
        yield from (f"{span.name} is ERROR, and nothing failed" for span in spans if span.is_error)
        return
    for step in steps:
        errors = sum(span.is_error and span.stands_for(step) for span in spans)
        if not step.failed and errors > failures[step.name]:
            yield f"{step.name} is ERROR, and did not fail"
    # A tree leaves out the model calls that succeed.
    failed_calls = sum(step.kind == "model" and step.failed for step in steps)
    if sum(span.is_error for span in spans if span.model) > failed_calls:
        yield "a model call is ERROR, and did not fail"


def _missed(steps, spans):
    failures = Counter(step.name for step in steps if step.failed)
    successes = {step.name for step in steps if not step.failed}
    for step in steps:
        own = [span for span in spans if span.stands_for(step)]
        errors = sum(span.is_error for span in own)
        if not step.failed or errors >= failures[step.name]:
            continue
        if len(own) > errors + (step.name in successes):
            yield f"{step.name} failed, and is not ERROR"
        elif own or not _is_carried(step):
            yield f"{step.name} failed, and has no span"


def _is_carried(step):
    """A delegation need not have a span of its own where its tool's span can speak for it."""
    return step.kind == "delegation" and step.parent.kind == "tool"


def _misplaced(steps, spans):
    by_id = {span.id: span for span in spans}

    def ancestors(span):
        while span := by_id.get(span.parent_id):
            yield span

    def has_span(step):
        return any(span.stands_for(step) for span in spans)

    if len({span.trace_id for span in spans}) > sum(step.kind == "run" for step in steps):
        yield "the run is split over several traces"
    if any(span.parent_id and span.parent_id not in by_id for span in spans):
        yield "a span's parent is missing"
    for step in steps:
        if not has_span(step):
            if not _is_carried(step):
                yield f"{step.name} has no span"
            continue
        parent = step.parent
        while parent and not has_span(parent):
            parent = parent.parent
        own = (span for span in spans if span.stands_for(step))
        if parent and not any(above.stands_for(parent) for span in own for above in ancestors(span)):
            yield f"{step.name} is not under {parent.name}"
