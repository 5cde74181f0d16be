"""Holds objects of known types, and writes what the interpreter itself counts to `truth`."""

import gc
import json
import os
import sys
import time
import weakref


class Session:
    def __init__(self, number):
        self.log = bytes(2000 + number % 2)


class Point:
    __slots__ = ("x",)


class Names(dict):
    pass


sessions = [Session(number) for number in range(3000)]
points = {str(number): Point() for number in range(5000)}
numbers = [float(number) for number in range(40_000)]
tables = [Names() for _ in range(700)]
weak = [weakref.ref(session) for session in sessions]
del sessions[::3]

gc.collect()
counts = {}
for kind in (Session, Point, Names):
    counts[f"__main__.{kind.__name__}"] = sum(
        type(it) is kind for it in gc.get_objects()
    )
with open("truth", "w") as truth:
    json.dump(
        {
            "types": counts,
            "blocks": sys.getallocatedblocks(),
            "log": id(sessions[7].log),
        },
        truth,
    )
os.write(1, b"ready\n")
time.sleep(600)
