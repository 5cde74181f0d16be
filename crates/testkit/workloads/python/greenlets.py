"""Greenlets take turns to work for MILLISECONDS in all. With 0, one prints "ready" and sleeps."""

import sys
import time

from greenlet import getcurrent, greenlet

SECONDS = int(sys.argv[1]) / 1000


def work():
    if not SECONDS:
        print("ready", flush=True)
        time.sleep(600)
    end = time.process_time() + SECONDS / 20
    while time.process_time() < end:
        sum(range(1000))


def task():
    while True:
        work()
        getcurrent().parent.switch()


def start(depth):
    """Starts a greenlet below C frames that are gone by the time it runs again."""
    if depth:
        return next(map(start, [depth - 1]))
    started = greenlet(task)
    started.switch()
    return started


def main():
    tasks = [start(depth) for depth in (9, 3)]
    for _ in range(9):
        for each in tasks:
            each.switch()


main()
