"""Emits calls to CPython."""

from __future__ import annotations

from webnn.backends.cpu.dsl import Emitter, Index, Pointer, Reg
from webnn.backends.cpu.runtime.cpython import FUNCTIONS, TABLE
from webnn.ir.types import int32, int64

_PYBUF_ND = 0x8  # With a shape, and row-major.


class CPython:
    def __init__(self, k: Emitter) -> None:
        self.k, self._table = k, k.exported_words(TABLE, len(FUNCTIONS))

    def call(self, name: str, *arguments: Index | Pointer) -> Reg:
        return self.k.call(self._table[FUNCTIONS.index(name)], *arguments)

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
