"""Functions that share a name. Usage: twins.py SECONDS SECONDS, for the first and second of each."""

import sys
import time


def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(1000))


class Parser:
    def run(self, seconds):
        spin(seconds)


class Writer:
    def run(self, seconds):
        spin(seconds)


first, second = map(float, sys.argv[1:])
Parser().run(first)
Writer().run(second)
sorted([0], key=lambda _: spin(first))
sorted([0], key=lambda _: spin(second))
[spin(first) for _ in [0]]
[spin(second) for _ in [0]]
# A name can be read only while its process lives.
time.sleep(0.3)
