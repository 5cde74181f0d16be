"""Suspends tasks in every way, writes down what asyncio says of each, and waits."""

import asyncio
import json
import os
import sys
import types


async def query(table, limit=10):
    rows = [1, 2.5, None, "é\x1b"]
    await asyncio.sleep(3600, rows)


async def rows():
    await query("rows")
    yield


async def stream():
    await anext(rows(), None)


class Custom:
    def __await__(self):
        yield from query("custom").__await__()


@types.coroutine
def looping(future):
    def numbers():
        yield 1
        yield 2

    # The top of its stack is a generator, which it does not await.
    for _ in numbers():
        future._asyncio_future_blocking = True
        yield future


async def awaiting(make):
    await make()


def spawn(name, coroutine):
    return asyncio.create_task(coroutine, name=name)


async def grouped():
    async with asyncio.TaskGroup() as group:
        group.create_task(query("group"), name="in-group")


def chain(coroutine):
    """The frames that a task awaits, outermost first, as far as Python can say."""
    frame = getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None)
    if frame is None:
        return []
    inner = getattr(coroutine, "cr_await", None) or getattr(
        coroutine, "gi_yieldfrom", None
    )
    return [f"{frame.f_code.co_qualname}:{frame.f_lineno}", *chain(inner)]


async def main():
    future = asyncio.get_running_loop().create_future()
    finished = spawn("finished", asyncio.sleep(0))
    tasks = [
        spawn("stream", stream()),
        spawn("custom", awaiting(Custom)),
        spawn("looping", awaiting(lambda: looping(future))),
        spawn("joins", awaiting(lambda: spawn("joined", query("joined")))),
        spawn(
            "gathers",
            awaiting(lambda: asyncio.gather(spawn("gathered", query("gathered")))),
        ),
        spawn("waits", asyncio.wait([spawn("waited-for", query("wait"))])),
        spawn("groups", grouped()),
        spawn(
            "shields",
            awaiting(lambda: asyncio.shield(spawn("shielded", query("shielded")))),
        ),
        *(asyncio.create_task(query(n)) for n in range(int(sys.argv[1]))),
    ]
    await asyncio.sleep(0.05)
    others = asyncio.all_tasks() - {asyncio.current_task()}
    with open("expected.json", "w") as file:
        json.dump({id(task): chain(task.get_coro()) for task in others}, file)
    asyncio.get_running_loop().call_soon(os.write, 1, b"ready\n")
    await asyncio.wait([future, finished])
    del tasks


asyncio.run(main())
