"""For each line `NAME MILLISECONDS`, spins for that long in a thread of that name, and then answers."""

import sys
import time
from pathlib import Path

COMM = Path("/proc/thread-self/comm")


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def spin(name: str, milliseconds: int) -> None:
    COMM.write_text(name)
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        fibonacci(12)
    COMM.write_text("waiting")


def inner(line: str) -> int:
    name, milliseconds = line.split()
    spin(name, int(milliseconds))
    return 0


def outer(line: str) -> None:
    sorted([line], key=inner)


for request in sys.stdin:
    outer(request)
    print("done", flush=True)
