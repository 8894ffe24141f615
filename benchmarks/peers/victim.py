"""A process whose run hangs in mid-delegation, until the benchmark signals it. Spans go over OTLP."""

import logging
import signal
import sys
import time

from tests.scenarios import cast
from tests.scenarios.playing import QUESTION

from . import contenders


def hang():
    print("hanging", flush=True)
    time.sleep(600)


def main(name, role):
    logging.disable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if role == "handles-sigterm":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    _, callbacks = contenders.set_up_to_receiver(name, capture=name != "truespan", eager=True)
    if role == "successor":
        return
    crawl = cast.sync_tool("crawl", hang)
    # Called by the node itself, so that the hang is on the main thread, where signals are handled.
    researcher = cast.graph("researcher", [("work", lambda state: crawl.invoke({}))])
    cast.graph("team", [("research", researcher)]).invoke(QUESTION, {"callbacks": callbacks})


if __name__ == "__main__":
    main(*sys.argv[1:])
