"""Launches through the stand-in driver, as a framework's native code would."""

import ctypes
import sys

cuda = ctypes.CDLL("./libcuda.so.1")


def forward() -> None:
    cuda.stand_in_launch(b"kernel", b"gemm", 1, ctypes.c_uint64(3000))


def train() -> None:
    for _ in range(200):
        forward()


# The program ends at once, and its code must not be freed before its names are read.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys._getframe().f_code))
cuda.stand_in_init()
train()
