"""Runs the compiled model in this folder. It needs only NumPy.

    outputs = load(threads=2).run({"name": array})

NumPy lacks bfloat16 and the types of 8 bits or fewer, so these are given and taken as unsigned integers of their bits.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import struct
import sys
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_NAME = "model"
_LIBRARY = "libmodel.so"
_TYPE_NAMES: dict[int, str] = {}
_UNUSED_INPUTS: list[str] = []
_METADATA: dict[str, str] = {}

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_MAX_RANK = 8
_TENSOR, _PORT = struct.Struct(f"Q2q{_MAX_RANK}q"), struct.Struct(f"Q2q{_MAX_RANK}q{_MAX_RANK}Q2q")
_INPUTS = [struct.Struct(f"Q2q{rank}q{8 * (_MAX_RANK - rank)}x") for rank in range(_MAX_RANK + 1)]
_ABSENT = bytes(_TENSOR.size)
_MOST_COPIED = 1 << 14
_NO_BYTES: Any = ctypes.c_char * 0
_BITS = {"bfloat16": "uint16", "int4": "uint8", "uint4": "uint8"}
_PARAMETERS = {  # Each is an address or an integer.
    "create": "aia",
    "destroy": "a",
    "describe_input": "ia",
    "describe_output": "ia",
    "run": "aaaa",
    "release": "aai",
    "create_state": "aa",
    "copy_state": "aa",
    "destroy_state": "a",
}


class ModelError(RuntimeError):
    """Its `status` is one of the header's."""

    status: int


class InputError(ModelError, TypeError):
    """An argument or an input does not fit."""


class BadIndexError(ModelError, IndexError):
    """An index lies outside the axis that it points into."""


class NoMemoryError(ModelError, MemoryError):
    """There is too little memory."""


_BAD_ARGUMENT, _BAD_INPUT = 1, 2
_ERRORS = {_BAD_ARGUMENT: InputError, _BAD_INPUT: InputError, 3: BadIndexError, 5: NoMemoryError}


class Port(NamedTuple):
    """An input or an output. A size that varies is a name or None, and so is a shape whose rank varies."""

    data_type: str
    shape: tuple[int | str | None, ...] | None
    is_optional: bool
    is_held: bool


def load(threads: int | None = None, weights: str | os.PathLike[str] | None = None) -> Model:
    """By default, it has a thread for each core, and the weights are those in this folder."""
    return Model(threads, weights)


class Model:
    """Any number of threads may run it at once. Its memory is freed with the last of it, its states and its outputs."""

    def __init__(self, threads: int | None = None, weights: str | os.PathLike[str] | None = None) -> None:
        if threads is not None and not (isinstance(threads, (int, np.integer)) and 0 <= threads < 2**31):
            raise _error(_BAD_ARGUMENT, f"threads must be a count, not {threads!r}")
        path = os.fsencode(os.path.join(_FOLDER, f"{_NAME}.weights") if weights is None else weights)
        self._handle = _Handle(None, "create", "destroy", path, int(threads or 0))
        self.inputs, self.outputs, self.metadata = dict(_ports("input")), dict(_ports("output")), dict(_METADATA)
        codes = {name: code for code, name in _TYPE_NAMES.items()}
        self._inputs = [(name, codes[port.data_type], _dtype(port.data_type)) for name, port in self.inputs.items()]
        self._names = frozenset([*self.inputs, *_UNUSED_INPUTS])
        self._run, self._release = _function("run"), _function("release")
        self._results = ctypes.c_char * (_TENSOR.size * len(self.outputs))

    def new_state(self) -> State:
        """The start of a stream of runs: empty key/value caches, and variables as the model's file set them."""
        return State(self._handle, "create_state", self._handle)

    def run(
        self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None, *, state: State | None = None
    ) -> dict[str, Any]:
        """Gives the `outputs` named, or all. With a `state`, both they and `feeds` leave out the caches."""
        if not isinstance(feeds, (dict, Mapping)):
            raise _error(_BAD_ARGUMENT, f"feeds must be a dictionary from name to array, not {type(feeds).__name__}")
        if not self._names.issuperset(feeds):
            unknown = next(name for name in feeds if name not in self._names)
            raise _error(_BAD_INPUT, f'there is no input named "{unknown}"; the inputs are {", ".join(self.inputs)}')
        if state is not None and not isinstance(state, State):
            raise _error(_BAD_ARGUMENT, f"state must come from new_state(), not {type(state).__name__}")
        if outputs is not None and (isinstance(outputs, str) or not isinstance(outputs, Collection)):
            raise _error(_BAD_ARGUMENT, f"outputs must be a list of names, not {type(outputs).__name__}")
        for name in outputs or ():
            if name not in self.outputs or (state and self.outputs[name].is_held):
                raise _error(_BAD_ARGUMENT, f'this run gives no output named "{name}"')

        arrays, given = [], []  # The arrays must outlive the call.
        for name, code, dtype in self._inputs:
            if (array := feeds.get(name)) is None:
                given.append(_ABSENT)
                continue
            if type(array) is not np.ndarray or array.dtype is not dtype or not array.flags.c_contiguous:
                array = _converted(name, array, _TYPE_NAMES[code])
            if (rank := array.ndim) > _MAX_RANK:
                raise _error(_BAD_INPUT, f'input "{name}" has {rank} axes, but may have {_MAX_RANK} at most')
            try:
                address = ctypes.addressof(_NO_BYTES.from_buffer(array))
            except TypeError:  # It is read-only, and this way is slower.
                address = array.ctypes.data
            arrays.append(array)
            given.append(_INPUTS[rank].pack(address, code, rank, *array.shape))
        handle, made = self._handle, self._results()
        if status := self._run(handle.address, state._handle.address if state else None, b"".join(given), made):
            _check(status)

        tensors, views = _outputs_in(made.raw)
        if views:  # Copying is quicker than lending.
            results = {name: view.copy() for name, view in views}
            self._release(handle.address, made, len(self.outputs))
        else:
            results, first = {}, ctypes.addressof(made)
            for name, place, address, count, shape, dtype in tensors:
                loan = _loan_type(count).from_address(address)
                loan.terms = self._release, handle, made, first + place
                results[name] = np.ndarray(shape, dtype, loan)
        return results if outputs is None else {name: results[name] for name in outputs}


class State:
    """What each run of one stream leaves for the next. `Model.new_state` gives one."""

    def __init__(self, model: _Handle, function: str, source: _Handle) -> None:
        self._model, self._handle = model, _Handle(model, function, "destroy_state", source.address)

    def copy(self) -> State:
        """An independent stream that goes on from the last run that finished."""
        return State(self._model, "copy_state", self._handle)

    __copy__ = copy


class _Handle:
    """Something of the library's. It is destroyed with this object, and before its owner."""

    def __init__(self, owner: _Handle | None, create: str, destroy: str, *arguments: Any) -> None:
        result = ctypes.c_void_p()
        _check(_function(create)(*arguments, ctypes.byref(result)))
        self.address = result.value
        weakref.finalize(self, _give_back, owner, _function(destroy), self.address).atexit = False

    def __reduce__(self) -> str:
        raise TypeError("a compiled model and its states cannot be pickled; call load() in each process")


@functools.lru_cache(8)
def _outputs_in(words: bytes) -> tuple[list[tuple[Any, ...]], list[tuple[str, Any]]]:
    """The outputs that are present and, if they are small, a view of each.

    Runs use the same memory again and again. A view is valid only after a run that gave these words.
    """
    tensors, total = [], 0
    for number, (name, fields) in enumerate(zip(_ports("output"), _TENSOR.iter_unpack(words))):
        if code := fields[1]:
            shape, dtype = fields[3 : 3 + fields[2]], _dtype(_TYPE_NAMES[code])
            total += (count := math.prod(shape) * dtype.itemsize)
            tensors.append((name, number * _TENSOR.size, fields[0], count, shape, dtype))
    views = []
    for name, _, address, count, shape, dtype in tensors if total <= _MOST_COPIED else ():
        memory: Any = (ctypes.c_char * count).from_address(address)
        views.append((name, np.ndarray(shape, dtype, memory)))
    return tensors, views


@functools.lru_cache(256)
def _loan_type(count: int) -> Any:
    """That of the base of an output's array, which gives the memory back when the last view of it goes."""

    def release(loan: Any) -> None:
        function, model, _, tensor = loan.terms
        function(model.address, tensor, 1)

    return type("Loan", (ctypes.c_char * count,), {"__del__": release})


def _give_back(owner: _Handle | None, function: Any, *arguments: Any) -> None:
    function(*arguments)


@functools.lru_cache(None)
def _library() -> ctypes.CDLL:
    """Where it can, it loads a copy: a process crashes if a library's own file is overwritten."""
    path = os.path.join(_FOLDER, _LIBRARY)
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError), open(path, "rb") as file:
            copy = os.memfd_create(_LIBRARY)  # It stays open, so that no other library gets its path.
            os.write(copy, file.read())
            return ctypes.CDLL(f"/proc/self/fd/{copy}")
    return ctypes.CDLL(path)


@functools.lru_cache(None)
def _function(name: str) -> Any:
    function = _library()[f"{_NAME}_{name}"]
    function.argtypes = [ctypes.c_void_p if kind == "a" else ctypes.c_int64 for kind in _PARAMETERS.get(name, "")]
    function.restype = ctypes.c_char_p if name == "last_error" else ctypes.c_int
    return function


def _error(status: int, message: str) -> ModelError:
    error = _ERRORS.get(status, ModelError)(message)
    error.status = status
    return error


def _check(status: int) -> None:
    if status:
        raise _error(status, _function("last_error")().decode(errors="replace"))


@functools.lru_cache(None)
def _ports(side: str) -> dict[str, Port]:
    ports, words = {}, ctypes.create_string_buffer(_PORT.size)
    for index in range(_function(f"{side}_count")()):
        _check(_function(f"describe_{side}")(index, words))
        name, code, rank, *axes, is_optional, is_held = _PORT.unpack(words)
        names = [ctypes.string_at(address).decode() if address else None for address in axes[_MAX_RANK:]]
        shape = tuple(size if size >= 0 else name for size, name in zip(axes[:rank], names)) if rank >= 0 else None
        ports[ctypes.string_at(name).decode()] = Port(_TYPE_NAMES[code], shape, bool(is_optional), bool(is_held))
    return ports


@functools.lru_cache(None)
def _dtype(name: str) -> np.dtype[Any]:
    return np.dtype(_BITS.get(name, name))


def _converted(name: str, given: Any, wanted: str) -> Any:
    """An array must have the input's data type already. Numbers and lists take it, if it can hold them."""
    try:
        array, dtype = np.asarray(given), _dtype(wanted)
    except ValueError as error:
        raise _error(_BAD_INPUT, f'input "{name}" is not an array: {error}') from None
    if isinstance(given, (int, float, list, tuple)) and array.dtype.kind in "biuf" and wanted not in _BITS:
        with np.errstate(all="ignore"):
            numbers, array = array, array.astype(dtype)
        if dtype.kind != "f" and not np.array_equal(numbers, array):
            raise _error(_BAD_INPUT, f'input "{name}" has values that {wanted} cannot hold')
    if array.dtype.name == wanted and wanted in _BITS:
        array = array.view(dtype)
    if array.dtype.name != dtype.name:
        raise _error(_BAD_INPUT, f'input "{name}" is {array.dtype.name}, but must be {wanted}')
    return np.require(array, dtype, ["C", "A"])
