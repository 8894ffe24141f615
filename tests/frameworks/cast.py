"""What the plays import: the `scenario` decorator, and the lines and props that they all share."""

import asyncio
import os

PASSWORD = "made-up-7Qx"
SECRET_URL = f" at https://app:{PASSWORD}@db"
# In the set-up `secrets` each reason ends so, also in a play's servers if they inherit its variables.
PLANTED = SECRET_URL if os.environ.get("PLAY_SET_UP") == "secrets" else ""
DOWN = f"billing database unreachable{PLANTED}"
NOT_FOUND = f"customer not found{PLANTED}"
OVERLOADED = f"model overloaded{PLANTED}"
ANSWER = "Here is the summary."
INPUT_TOKENS, OUTPUT_TOKENS = 10, 5

# The player sets these for each scenario.
set_up = None
replies = []
# A scenario adds the OTLP JSON files that its server processes wrote.
span_files = []


def scenario(*modes, expect=None, steps=None, **changes):
    """`expect` is for a framework's own scenario. `steps` and `changes` amend a shared one: say why.

    A step that is given as None is dropped.
    """

    def mark(function):
        function.expect, function.steps, function.changes = expect, steps or {}, changes
        return function

    return mark


def usage():
    replies.append(INPUT_TOKENS)
    return INPUT_TOKENS, OUTPUT_TOKENS


class Hang:
    """A call that never returns, and a timeout that falls once it has begun, however slow the machine."""

    def __init__(self):
        self.started = asyncio.Event()

    async def forever(self):
        self.started.set()
        await asyncio.Event().wait()

    async def time_out(self, awaitable):
        async def expire():
            await self.started.wait()
            timeout.reschedule(0)

        async with asyncio.timeout(120) as timeout:
            timer = asyncio.ensure_future(expire())
            try:
                return await awaitable
            finally:
                timer.cancel()
