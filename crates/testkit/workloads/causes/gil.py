"""One named thread keeps the GIL in a call that never returns, and two others want it."""

import ctypes
import os
import sys
import threading
import time


def want(patience):
    while True:
        time.sleep(patience)


def hog():
    libc = ctypes.PyDLL(None)
    libc.usleep(100_000)
    libc.write(1, b"ready\n", 6)
    libc.pause()


if sys.argv[1] == "abort":
    try:
        {}["port"]
    except KeyError:
        os.abort()
sys.setswitchinterval(1000)
for number in range(2):
    threading.Thread(
        target=want, args=(0.001,), name=f"a worker with a long name {number}"
    ).start()
threading.Thread(target=hog, name="hog").start()
