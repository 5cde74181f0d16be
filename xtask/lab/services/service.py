"""A service that does a round of work for each line of its input.

See xtask/src/lab/services.rs.
"""

import os
import sys
import time


def burn() -> int:
    start = time.thread_time_ns()
    while (spent := time.thread_time_ns() - start) < 250_000_000:
        for _ in range(10_000):
            pass
    return spent


def nap() -> int:
    start = time.monotonic_ns()
    time.sleep(1.2)
    return time.monotonic_ns() - start


def save(file: int) -> int:
    count = 10
    for _ in range(count):
        os.fsync(file)
    return count


def serve(file: int) -> None:
    print(burn(), nap(), save(file), flush=True)


def main() -> None:
    file = os.open("python.data", os.O_WRONLY | os.O_CREAT, 0o600)
    print("ready", flush=True)
    for _ in sys.stdin:
        serve(file)


main()
