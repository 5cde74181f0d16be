"""Parks two greenlets, one of them under a call from C, and lets a third finish."""

import os
import time

import greenlet

main = greenlet.getcurrent()


def stuck(key):
    main.switch()


def direct():
    stuck(1)


def through_c():
    sorted([1], key=stuck)


kept = [greenlet.greenlet(body) for body in (direct, through_c, int)]
for each in kept:
    each.switch()
os.write(1, b"ready\n")
time.sleep(3600)
