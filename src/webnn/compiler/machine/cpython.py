"""CPython as the step machine's host, through its stable C API.

`dispatch` is a Python function from a dictionary of inputs to one of outputs, or to None if the inputs do not fit.
`runtime/binding.py` loads it, and `runtime/workspace.py` has the Python objects that it calls.
"""

from __future__ import annotations

from webnn.compiler.dsl import Emitter, Index, Module, Pointer, Reg
from webnn.compiler.machine.host import Host, Outcome, Tensor
from webnn.ir.types import int32, int64, uint8
from webnn.runtime.binding import IMPORTED, Shared
from webnn.runtime.program import LARGE_OUTPUT_BYTES, Fixed

_METH_O = 0x8
_PYBUF_ND = 0x8  # With a shape, and row-major.
_NAP_MICROSECONDS = 20


class CPython(Host):
    def call(self, name: str, *arguments: Index | Pointer) -> Reg:
        """The loader fills in a word for each function, which leaves nothing for a linker to find."""
        return self.k.call(self.k.exported_words(IMPORTED + name, 1)[0], *arguments)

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

    @classmethod
    def emit_exports(cls, module: Module) -> None:
        # define(code, owner) gives a PyMethodDef. Both stay for good: they are in use even while Python exits.
        python = cls(k := Emitter(module, "define", 2))
        python.call("Py_IncRef", k.parameters[1])
        definition = k.pointer(python.call("PyMem_Calloc", 4, 8), int64)
        definition[0], definition[1] = k.table(b"dispatch\0", uint8).address, k.parameters[0]
        definition[2] = _METH_O
        k.ret(definition.address)
        k.close()

        # bind(definition, first_argument) gives the function.
        python = cls(k := Emitter(module, "bind", 2))
        k.ret(python.call("PyCFunction_NewEx", *k.parameters, 0))
        k.close()

        python = cls(k := Emitter(module, "ticks", 0))
        k.ret(python.clock())
        k.close()

    def enter(self) -> tuple[Pointer, Reg]:
        k = self.k
        registers = k.pointer(self.call("PyLong_AsLongLong", k.parameters[0]), int64)
        self._shared, self._view = k.pointer(registers[Fixed.HOST], int64), _BufferView(self)
        self._thread_state = k.variable(0)  # Not 0 while the GIL is released.
        self._has_checked_in = k.variable(0)
        # The copy keeps the input arrays alive, whatever other threads do to the caller's dictionary.
        self._feeds = self.call("PyDict_Copy", k.parameters[1])
        self._results = self.call("PyDict_Copy", self._shared[Shared.RESULTS])
        count = k.variable(-1)
        with k.when(self._feeds.ne(0)):
            count.value = self.call("PyDict_Size", self._feeds)
        return registers, count.value.ne(registers[Fixed.INPUT_COUNT])

    def find_input(self, tensor: Tensor, address: Pointer) -> Reg:
        k, view, rank = self.k, self._view, self.k.variable(-1)
        array = self.call("PyDict_GetItem", self._feeds, tensor.name)
        with k.when(array.ne(0)):
            dtype = self.call("PyObject_GetAttr", array, self._shared[Shared.DTYPE_NAME])
            self.call("Py_DecRef", dtype)
            with k.when(dtype.eq(tensor.dtype)), k.when(~view.fails_to_open(array)):
                rank.value, address[0] = view.rank, view.address
                for axis in k.loop(k.min(rank.value, tensor.rank)):
                    tensor.size_at(axis)[0] = view.shape[axis]
                view.close()
        return rank.value.ne(tensor.rank)

    def leave(self, outcome: Outcome) -> None:
        self._attach()
        result: Index = 0
        if outcome is Outcome.DONE:
            result = self._results
        elif outcome is Outcome.MISFIT:
            self.call("PyErr_Clear")
            result = self._shared[Shared.NONE]
        self.call("Py_IncRef", result)
        self.call("Py_DecRef", self._feeds)
        self.call("Py_DecRef", self._results)
        self.k.ret(result)

    def allocate_output(self, tensor: Tensor, count: Reg, allocator: Reg, address: Pointer) -> Reg:
        k, view, failed = self.k, self._view, self.k.variable(1)
        self._attach()
        shape = self.call("PyTuple_New", tensor.rank)
        for axis in k.loop(tensor.rank):
            self.call("PyTuple_SetItem", shape, axis, self.call("PyLong_FromLongLong", tensor.size_at(axis)[0]))
        allocator = k.select(count < LARGE_OUTPUT_BYTES, self._shared[Shared.EMPTY], allocator)
        array = self.invoke(allocator, shape, tensor.dtype)
        self.call("Py_DecRef", shape)
        with k.when(array.ne(0)):
            self.call("PyDict_SetItem", self._results, tensor.name, array)
            self.call("Py_DecRef", array)
            with k.when(~view.fails_to_open(array)):
                address[0], failed.value = view.address, 0
                view.close()
        return failed.value.ne(0)

    def grow_slot(self) -> Reg:
        return self._raises(Shared.GROW)

    def report(self) -> None:
        self._raises(Shared.REPORT)

    def check_in(self) -> Reg:
        k, ticks = self.k, self.k.variable(self._shared[Shared.USUAL_PATIENCE])
        self._attach()
        stop = self.invoke(self._shared[Shared.CURRENT_STOP])
        self.call("Py_DecRef", stop)
        # Most runs have no `Stop`, and end before their second check. Those run no Python code.
        with k.when(stop.ne(self._shared[Shared.NONE]) | self._has_checked_in.value.ne(0)):
            ticks.value = -1
            with k.when(~self.fails("PyErr_CheckSignals")):
                answer = self.invoke(self._shared[Shared.CHECK_IN])
                with k.when(answer.ne(0)):
                    ticks.value = self.call("PyLong_AsLongLong", answer)
                    self.call("Py_DecRef", answer)
        self._has_checked_in.value = 1
        return ticks.value

    def detach(self) -> None:
        with self.k.when(self._thread_state.value.eq(0)):
            self._thread_state.value = self.call("PyEval_SaveThread")

    def _attach(self) -> None:
        with self.k.when(self._thread_state.value.ne(0)):
            self.call("PyEval_RestoreThread", self._thread_state.value)
            self._thread_state.value = 0

    def _raises(self, function: Shared) -> Reg:
        self._attach()
        answer = self.invoke(self._shared[function])
        self.call("Py_DecRef", answer)
        return answer.eq(0)

    def clock(self) -> Reg:
        return self.k.clock()

    def new_semaphore(self) -> Reg:
        lock = self.call("PyThread_allocate_lock")
        self.wait(lock)
        return lock

    def wait(self, semaphore: Reg) -> None:
        self.call("PyThread_acquire_lock", semaphore, 1)

    def wake(self, semaphore: Reg) -> None:
        self.call("PyThread_release_lock", semaphore)

    def nap(self) -> None:
        never_woken = self.new_semaphore()
        self.call("PyThread_acquire_lock_timed", never_woken, _NAP_MICROSECONDS, 0)
        self.wake(never_woken)
        self.call("PyThread_free_lock", never_woken)


class _BufferView:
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
