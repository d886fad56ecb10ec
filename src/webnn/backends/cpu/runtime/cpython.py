"""CPython's stable C API, as generated code calls it. A table of addresses leaves nothing for a linker to find."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from webnn.backends.cpu.dsl import Emitter, Index, Pointer, Reg
from webnn.backends.cpu.dsl.native import Library
from webnn.ir.types import int32, int64

_FUNCTIONS = (
    "PyBuffer_Release", "PyDict_Copy", "PyDict_GetItem", "PyDict_SetItem", "PyDict_Size", "PyErr_CheckSignals",
    "PyErr_Clear", "PyEval_RestoreThread", "PyEval_SaveThread", "PyLong_AsLongLong", "PyLong_FromLongLong",
    "PyObject_CallObject", "PyObject_GetAttr", "PyObject_GetBuffer", "PyThread_acquire_lock",
    "PyThread_acquire_lock_timed", "PyThread_release_lock", "PyTuple_New", "PyTuple_SetItem", "Py_DecRef", "Py_IncRef",
)  # fmt: skip
_TABLE = "cpython"
_METH_O = 0x8
_PYBUF_ND = 0x8  # With a shape, and row-major.


def fill_function_table(library: Library) -> None:
    table = (ctypes.c_void_p * len(_FUNCTIONS)).from_address(library.address(_TABLE))
    table[:] = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p) for name in _FUNCTIONS]


class CPython:
    def __init__(self, k: Emitter) -> None:
        self.k, self._table = k, k.exported_words(_TABLE, len(_FUNCTIONS))

    def call(self, name: str, *arguments: Index | Pointer) -> Reg:
        return self.k.call(self._table[_FUNCTIONS.index(name)], *arguments)

    def fails(self, name: str, *arguments: Index | Pointer) -> Reg:
        """For the functions that return a C `int` as their status."""
        return self.call(name, *arguments).to(int32).ne(0)

    def invoke(self, callable: Reg, *arguments: Reg) -> Reg:
        """Calls a Python object. The arguments are borrowed."""
        packed = self.call("PyTuple_New", len(arguments))
        for position, argument in enumerate(arguments):
            self.call("Py_IncRef", argument)
            self.call("PyTuple_SetItem", packed, position, argument)
        result = self.call("PyObject_CallObject", callable, packed)
        self.call("Py_DecRef", packed)
        return result


class BufferView:
    """A `Py_buffer` on the stack."""

    def __init__(self, python: CPython) -> None:
        self._python, self._words = python, python.k.stack(int64, 10)

    def fails_to_open(self, array: Reg) -> Reg:
        return self._python.fails("PyObject_GetBuffer", array, self._words, _PYBUF_ND)

    def close(self) -> None:
        self._python.call("PyBuffer_Release", self._words)

    @property
    def address(self) -> Reg:
        return self._words[0]

    @property
    def rank(self) -> Reg:
        return self._words.of(int32)[9].to(int64)

    @property
    def shape(self) -> Pointer:
        return self._python.k.pointer(self._words[6], int64)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _definition(address: int) -> _MethodDefinition:
    definition = _MethodDefinition(b"dispatch", address, _METH_O, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # Functions read it even while the interpreter exits.
    return definition


def builtin_function(address: int, bound: object) -> Callable[[Any], Any]:
    """Generated code `f(bound, argument)` as a Python function, which is ten times cheaper to call than ctypes."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[[Any], Any] = prototype(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(_definition(address)), bound, None
    )
    return function
