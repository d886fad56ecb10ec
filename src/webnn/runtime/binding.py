"""Loads the step machine whose host is CPython, and makes Python functions of it."""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Callable
from ctypes import c_int64, c_void_p, py_object
from enum import IntEnum, auto
from typing import Any

from webnn import stopping
from webnn.runtime.library import Image, Library

IMPORTED = "imported_"
"""Before the name of a function of the interpreter, this names the word for its address."""
_SECONDS_TO_CALIBRATE = 5e-5
_SECONDS_BETWEEN_IDLE_CHECKS = 1.0


class Shared(IntEnum):
    """The words that `Fixed.HOST` points to. All but the last are Python objects."""

    RESULTS = 0  # a dictionary with the outputs' names, in order
    DTYPE_NAME = auto()
    NONE = auto()
    EMPTY = auto()  # numpy.empty
    GROW = auto()
    REPORT = auto()
    CURRENT_STOP = auto()
    CHECK_IN = auto()
    USUAL_PATIENCE = auto()  # in ticks


def with_imports(image: Image, address_of: Callable[[str], int]) -> Image:
    for symbol in image.symbols:
        if symbol.startswith(IMPORTED):
            image = image.filled(symbol, address_of(symbol.removeprefix(IMPORTED)).to_bytes(8, "little"))
    return image


class Machine:
    """It is never unloaded: workers run it even while the interpreter exits."""

    def __init__(self, image: Image) -> None:
        library = Library(with_imports(image, lambda name: ctypes.cast(ctypes.pythonapi[name], c_void_p).value or 0))
        define = ctypes.PYFUNCTYPE(c_void_p, c_void_p, py_object)(library.address("define"))
        self._definition = define(library.address("dispatch"), library)
        self._bind = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object)(library.address("bind"))
        self.work = ctypes.CFUNCTYPE(c_int64, c_int64, c_int64)(library.address("work"))
        clock = ctypes.PYFUNCTYPE(c_int64)(library.address("ticks"))
        self._ticks_a_second = max(_least_rate(clock) for _ in range(3))
        self.usual_patience = int(stopping.SECONDS_BETWEEN_CHECKS * self._ticks_a_second)

    def dispatcher(self, registers: int) -> Callable[[Any], Any]:
        """`dispatch` as a built-in function, which is ten times cheaper to call than ctypes."""
        function: Callable[[Any], Any] = self._bind(self._definition, registers)
        return function

    def check_in(self) -> int:
        """Raises if the run is to end, and otherwise gives the ticks until the next check."""
        stopping.check()
        if stop := stopping.CURRENT.get():
            return int(stop.patience() * self._ticks_a_second)
        # Only the main thread has signals to handle. Its `ident` may be a greenlet's, and a fork outdates `native_id`.
        if threading.get_native_id() in (os.getpid(), threading.main_thread().native_id):
            return self.usual_patience
        return int(_SECONDS_BETWEEN_IDLE_CHECKS * self._ticks_a_second)


def _least_rate(clock: Callable[[], int]) -> float:
    """An interruption can only make it too low."""
    start, first = time.perf_counter(), clock()
    while time.perf_counter() - start < _SECONDS_TO_CALIBRATE:
        pass
    return (clock() - first) / (time.perf_counter() - start)
