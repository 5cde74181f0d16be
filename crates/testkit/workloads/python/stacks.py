"""Reaches a leaf by many routes. Usage: stacks.py wait|spin.

Each route's stack, as Python itself sees it, goes to expected.txt in folded form. With `wait`, each
route stays at its leaf in a thread of its own. With `spin`, they take turns to use the CPU.
"""

import asyncio
import ctypes
import sys
import threading
import time
import traceback

BRIDGE = ctypes.CDLL("./bridge.so")
WAITS = sys.argv[1] == "wait"
arrived = threading.Semaphore(0)
expected = []


def leaf():
    # The note is taken on the line that then calls C.
    BRIDGE.rest(note())


def note():
    calls = []
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        calls.insert(0, f"{name} ({code.co_filename}:{line})")
    expected.append(";".join(calls))
    arrived.release()
    return 0 if WAITS else 20


def callback():
    BRIDGE.bridge(ctypes.CFUNCTYPE(None)(leaf))


def inner_generator():
    yield
    yield callback()


def outer_generator():
    yield from inner_generator()


def generators():
    return [item for item in outer_generator()]


async def inner_coroutine():
    await asyncio.sleep(0)
    leaf()


async def outer_coroutine():
    await inner_coroutine()


def coroutines():
    asyncio.run(outer_coroutine())


class Thing:
    def __init__(self, is_last):
        if is_last:
            self.value

    @property
    def value(self):
        sorted([1], key=lambda _: leaf())


def methods():
    # A call that has run often is specialized, and gets a hidden frame.
    for count in range(200):
        Thing(count == 199)


def recursion(depth=300):
    return recursion(depth - 1) if depth else leaf()


def handler():
    try:
        raise ValueError
    except ValueError:
        max(
            1,
            leaf() or 0,
        )


def unusual_text():
    gap = "\n" * 700
    source = f"def café():{gap} 函数()\ndef 函数(): 𠀀()\ndef 𠀀(): leaf()\n{gap}café()"
    # A name can be read only while its code lives.
    names = unusual_text.kept = {
        "leaf": leaf,
        "code": compile(source, "<données 🐍>", "exec"),
    }
    exec(names["code"], names)


def reused_memory(number=0):
    # Each function is freed before the next is made, which gets its addresses. The depth of this
    # recursion shows which one is meant.
    names = {"leaf": leaf}
    exec(f"def made_{number}(): leaf()\nmade_{number}()", names)
    names.clear()
    if number < 7:
        reused_memory(number + 1)


def finish():
    for _ in threads:
        arrived.acquire()
    with open("expected.txt", "w", encoding="utf-8") as file:
        print(*expected, sep="\n", file=file)


routes = [
    generators,
    coroutines,
    methods,
    recursion,
    handler,
    unusual_text,
    reused_memory,
]
threads = [threading.Thread(target=route) for route in routes]
for thread in threads:
    thread.start()
    if not WAITS:
        thread.join()
if WAITS:
    finish()
    while BRIDGE.resting() < len(threads):
        time.sleep(0.01)
    print("ready", flush=True)
    time.sleep(600)
else:
    callback()
    # A name can be read only while its process lives. A slow machine needs longer for that.
    time.sleep(max(0.3, time.process_time()))
    finish()
