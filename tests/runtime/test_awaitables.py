"""What a decorated function returns keeps working as it did."""

import asyncio

import truespan


def test_a_task_whose_loop_has_closed_is_returned_and_ends_its_step(traces):
    async def failing():
        raise OSError("down")

    async def start():
        task = asyncio.ensure_future(failing())
        await asyncio.wait([task])
        return task

    task = truespan.tool("cached")(lambda: asyncio.run(start()))()

    assert isinstance(task.exception(), OSError) and traces.tree() == ["tool cached error"]


def test_an_awaitable_of_the_applications_keeps_its_other_protocols(traces):
    class Cursor:
        def __await__(self):
            return asyncio.sleep(0, "all").__await__()

        async def __aenter__(self):
            return "entered"

        async def __aexit__(self, *_):
            pass

        async def __aiter__(self):
            yield "row"

        def __call__(self):
            return "called"

    async def use(cursor):
        async with cursor as entered:
            return entered, [row async for row in cursor], cursor(), await cursor

    assert asyncio.run(use(truespan.tool("query")(Cursor)())) == ("entered", ["row"], "called", "all")
    assert traces.tree() == ["tool query success"]
