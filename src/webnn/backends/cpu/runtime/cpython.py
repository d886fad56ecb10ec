"""CPython's stable C API, as generated code calls it. A table of addresses leaves nothing for a linker to find."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from webnn.backends.cpu.runtime.library import Image, Library

FUNCTIONS = (
    "PyBuffer_Release", "PyDict_Copy", "PyDict_GetItem", "PyDict_SetItem", "PyDict_Size", "PyErr_CheckSignals",
    "PyErr_Clear", "PyEval_RestoreThread", "PyEval_SaveThread", "PyLong_AsLongLong", "PyLong_FromLongLong",
    "PyObject_CallObject", "PyObject_GetAttr", "PyObject_GetBuffer", "PyThread_acquire_lock",
    "PyThread_acquire_lock_timed", "PyThread_release_lock", "PyTuple_New", "PyTuple_SetItem", "Py_DecRef", "Py_IncRef",
)  # fmt: skip
TABLE = "cpython"
_METH_O = 0x8


def load_for_good(image: Image) -> Library:
    """Loads code that calls CPython. Workers run it even while the interpreter exits."""
    addresses = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p) for name in FUNCTIONS]
    library = Library(image.filled(TABLE, b"".join(map(bytes, addresses))))
    _keep_for_good(library)
    return library


def _keep_for_good(item: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _definition(address: int) -> _MethodDefinition:
    definition = _MethodDefinition(b"dispatch", address, _METH_O, None)
    _keep_for_good(definition)  # Functions read it even while the interpreter exits.
    return definition


def builtin_function(address: int, bound: object) -> Callable[[Any], Any]:
    """Generated code `f(bound, argument)` as a Python function, which is ten times cheaper to call than ctypes."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[[Any], Any] = prototype(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(_definition(address)), bound, None
    )
    return function
