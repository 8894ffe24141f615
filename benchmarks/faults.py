"""What kills, a burst and an outage cost the stock SDK and truespan, with default settings.

    python -m benchmarks.faults [--small] [--seed N] [kills] [burst] [outage]

Exits with 1 if a promise is broken. Everything runs on this machine, against a loopback OTLP receiver.
"""

import argparse
import collections
import contextlib
import io
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.processes import spans_in_file
from tests.support.receiver import Receiver, attributes_of
from truespan import cli


class Size(NamedTuple):
    kills: int
    burst: int
    request_seconds: float
    outage_seconds: float
    outage_spans: int
    # The exporter retries for this long by itself. The small outage must outlast that.
    export_timeout: int


FULL = Size(200, 50_000, 0.25, 120, 12_000, 10)
SMALL = Size(8, 12_000, 0.1, 6, 6000, 2)

PIPELINES = {"stock": "stock SDK", "journal": "truespan", "queue": "truespan, journal=False"}
_PATIENCE = 600
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["benchmarks.fault_victims"])


def _play(role, *arguments):
    from . import fault_victims

    getattr(fault_victims, role)(*arguments)


class Victim:
    def __init__(self, role, pipeline, folder, endpoint, *arguments, environment=()):
        self.name = folder.name
        self.journal = folder / f"truespan-{os.geteuid()}"
        self.pipe, theirs = _forks.Pipe()
        folder.mkdir()
        variables = {
            "OTEL_SERVICE_NAME": self.name,
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
            "TMPDIR": str(folder),
        }
        given = role, pipeline, {**variables, **dict(environment)}, theirs, *arguments
        self.process = _forks.Process(target=_play, args=given, daemon=True)
        self.process.start()
        theirs.close()
        self.hear()

    def hear(self):
        if not self.pipe.poll(_PATIENCE):
            raise TimeoutError(f"{self.name} said nothing for {_PATIENCE} s")
        return self.pipe.recv()

    def ask(self):
        self.pipe.send("go on")
        return self.hear()


class Seen(NamedTuple):
    id: str
    parent: str
    name: str
    outcome: str | None
    failed: bool


def requests_by_service(receiver):
    found = collections.defaultdict(list)
    for request in list(receiver.requests):
        for resource in request.resource_spans:
            found[attributes_of(resource.resource)["service.name"]].append(
                [
                    Seen(
                        *(span.span_id.hex(), span.parent_span_id.hex(), span.name),
                        *(attributes_of(span).get("truespan.outcome"), span.status.code == 2),
                    )
                    for scope in resource.scope_spans
                    for span in scope.spans
                ]
            )
    return found


def recovered(journal):
    output = journal.with_name("recovered.jsonl")
    with contextlib.redirect_stderr(io.StringIO()) as said:
        if cli.main(["recover", str(journal), "--output", str(output)]):
            raise RuntimeError(said.getvalue())
    return [
        Seen(
            *(span["spanId"], span.get("parentSpanId", ""), span["name"]),
            *(span["attributes"].get("truespan.outcome"), span["status"].get("code") == 2),
        )
        for span in (spans_in_file(output) if output.exists() else ())
    ]


def judge(witness, requests, from_journal):
    """One killed process's spans, against its own account of them."""
    account = {"started": {}, "finished": {}, "ended": {}}
    for line in witness.read_text().split("\n")[:-1]:
        what, span_id, outcome = line.split()
        account[what][span_id] = outcome
    spans = [span for request in requests for span in request] + from_journal
    copies = collections.Counter(span.id for span in spans)
    twice = {span_id for span_id, count in copies.items() if count > 1}
    was_open = account["started"].keys() - account["finished"].keys()
    return {
        "spans started": len(account["started"]),
        "open at the kill": len(was_open),
        "missing": len(account["started"].keys() - copies.keys()),
        "without their parent": sum(bool(span.parent) and span.parent not in copies for span in spans),
        "false successes": sum(
            (span.id in was_open and not span.failed)
            or (span.name == "execute_tool fetch" and not span.failed)
            or (span.outcome == "success" and account["finished"].get(span.id) != "success")
            for span in spans
        ),
        "changed outcomes": sum(account["ended"].get(s.id, str(s.outcome)) != str(s.outcome) for s in spans),
        "duplicates": len(spans) - len(copies),
        "duplicates outside the last request": len(twice - {s.id for last in requests[-1:] for s in last}),
    }


def kills(size, folder, seed):
    """A lead with two sub-agents in LangGraph, exporting every 0.2 s, killed up to 1.3 s into its work."""
    table = {}
    for pipeline in ("stock", "journal"):
        moments, victims = random.Random(seed), []
        with Receiver() as receiver:
            receiver.respond = lambda body: time.sleep(0.02) or 200
            receiver._http.handle_error = lambda *_: None  # its clients die in mid-request
            for number in range(size.kills):
                home = folder / f"{pipeline}-{number}"
                victim = Victim(
                    *("team", pipeline, home, receiver.endpoint, home / "witness", seed + number),
                    environment={"OTEL_BSP_SCHEDULE_DELAY": "200"},
                )
                time.sleep(moments.uniform(0, 1.3))
                victim.process.kill()
                victim.process.join()
                victims.append((home, recovered(victim.journal) if pipeline == "journal" else []))
            time.sleep(1)
        requests, totals = requests_by_service(receiver), collections.Counter()
        for home, from_journal in victims:
            totals.update(judge(home / "witness", requests[home.name], from_journal))
        table[pipeline] = totals
    ours = table["journal"]
    wrongs = ("missing", "without their parent", "false successes", "changed outcomes")
    promises = {f"{wrong}: 0": not ours[wrong] for wrong in wrongs}
    promises["duplicates only from a batch in flight"] = not ours["duplicates outside the last request"]
    promises["the kills hit open spans"] = ours["open at the kill"] > 0
    return f"{size.kills} SIGKILLs", table, promises


def losses(requests, count, answer):
    spans = [span for request in requests for span in request]
    return {
        "spans lost": count - len({span.id for span in spans}),
        "error spans lost": count // 100 - len({span.id for span in spans if span.failed}),
        "duplicates": len(spans) - len({span.id for span in spans}),
        "reported as dropped": answer[1],
        "the flush said all is well": answer[0],
    }


def burst(size, folder, seed):
    table = {}
    for pipeline in PIPELINES:
        with Receiver() as receiver:
            receiver.respond = lambda body: time.sleep(size.request_seconds) or 200
            victim = Victim("flood", pipeline, folder / pipeline, receiver.endpoint, size.burst, 0)
            victim.ask()
            answer = victim.ask()
        table[pipeline] = losses(requests_by_service(receiver)[victim.name], size.burst, answer)
    plain = table["queue"]
    promises = {
        "no error span lost": not plain["error spans lost"],
        "each loss is counted": plain["spans lost"] == plain["reported as dropped"],
        "a flush that lost spans says so": plain["the flush said all is well"] == (not plain["spans lost"]),
        "nothing lost with the journal": not table["journal"]["spans lost"],
    }
    return f"{size.burst:,} spans at once, 1% errors, {size.request_seconds} s a request", table, promises


def outage(size, folder, seed):
    """The port is closed. Each pipeline must catch up by itself: the flush comes after the count."""
    with Receiver() as before:
        port = before._http.server_port
        victims = {
            pipeline: Victim(
                *("flood", pipeline, folder / pipeline, before.endpoint, size.outage_spans),
                size.outage_seconds,
                environment={"OTEL_EXPORTER_OTLP_TIMEOUT": str(size.export_timeout)},
            )
            for pipeline in PIPELINES
        }
    for victim in victims.values():
        victim.pipe.send("go on")
    for victim in victims.values():
        victim.hear()
    with Receiver(port) as receiver:
        back_at, caught_up = time.monotonic(), False
        while not caught_up and time.monotonic() < back_at + 120:
            time.sleep(1)
            caught_up = sum(map(len, requests_by_service(receiver)["journal"])) >= size.outage_spans
        seconds = time.monotonic() - back_at
        answers = {pipeline: victim.ask() for pipeline, victim in victims.items()}
    requests = requests_by_service(receiver)
    table = {each: losses(requests[each], size.outage_spans, answers[each]) for each in PIPELINES}
    promises = {
        "nothing lost with the journal": not table["journal"]["spans lost"],
        f"sent again with no flush or restart (in {seconds:.0f} s)": caught_up,
    }
    return f"the receiver down for {size.outage_seconds} s, {size.outage_spans:,} spans", table, promises


PARTS = {part.__name__: part for part in (kills, burst, outage)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="the default is all of them")
    parser.add_argument("--small", action="store_true", help="about a minute, for CI")
    parser.add_argument("--seed", type=int, default=1, help="chooses the moments of the kills")
    arguments = parser.parse_args()
    for name in set(arguments.parts) - PARTS.keys():
        parser.error(f"no part is called {name!r}; there are {', '.join(PARTS)}")
    for name in list(os.environ):
        if name.startswith(("OTEL_", "LANGSMITH_", "LANGCHAIN_", "TRUESPAN_")):
            del os.environ[name]
    all_kept = True
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            title, table, promises = PARTS[name](
                SMALL if arguments.small else FULL, Path(folder), arguments.seed
            )
        print(f"\n{title}\n{'':38}" + "".join(f"{PIPELINES.get(column, column):>27}" for column in table))
        for row in next(iter(table.values())):
            print(f"  {row:36}" + "".join(f"{column[row]!s:>27}" for column in table.values()))
        for promise, kept in promises.items():
            print(f"  {'kept  ' if kept else 'BROKEN'}  {promise}", flush=True)
        all_kept &= all(promises.values())
    return 0 if all_kept else 1


if __name__ == "__main__":
    sys.exit(main())
