"""Keeps small objects from one line and large ones from another, and prints what they take."""

import os
import sys


def small():
    return [float(number) for number in range(400_000)]


def large():
    return [bytes(100_000) for _ in range(100)]


def garbage():
    for number in range(300_000):
        str(number)


def size(objects):
    return sys.getsizeof(objects) + sum(map(sys.getsizeof, objects))


kept = small(), large()
garbage()
print(*map(size, kept), flush=True)
os._exit(0)
