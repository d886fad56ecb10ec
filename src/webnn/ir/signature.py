"""What a graph takes and gives, and the checks that turn a caller's inputs into arrays that fit."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from webnn.errors import BadFeedError
from webnn.ir import dims
from webnn.ir.arrays import has_data_type, read_array
from webnn.ir.graph import Graph
from webnn.ir.types import Array, DataType, TensorType


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    defaults: Mapping[str, Array] = field(default_factory=dict)
    """Values for the inputs that a caller may leave out."""

    @staticmethod
    def of(graph: Graph) -> Signature:
        inputs = {value.name: value.type for value in graph.inputs}
        return Signature(inputs, {name: value.type for name, value in graph.outputs.items()})

    def bind(self, feeds: Mapping[str, Any]) -> tuple[dict[str, Array], dict[str, int]]:
        """Returns the inputs as aligned, row-major arrays, and the size of each named dimension."""
        arrays = self.arrays(feeds)
        return arrays, self.sizes({name: array.shape for name, array in arrays.items()})

    def arrays(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Checks names and data types, but not shapes."""
        if not isinstance(feeds, Mapping):
            raise BadFeedError(f"inputs must be a dictionary from name to array, not {type(feeds).__name__}")
        feeds = {**self.defaults, **feeds}
        self.check_names(feeds)
        return {name: input_array(f'input "{name}"', feeds[name], wanted.dtype) for name, wanted in self.inputs.items()}

    def sizes(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
        """The sizes that inputs of these shapes give to the named dimensions."""
        sizes: dict[str, int] = {}
        sources: dict[str, str] = {}
        for name, wanted in self.inputs.items():
            if len(shapes[name]) != wanted.rank:
                raise _misfit(name, shapes[name], wanted, f"it needs {wanted.rank} axes")
            for dim, size in zip(wanted.shape, shapes[name]):
                if (dimension := dims.name_of(dim)) and dimension not in sizes:
                    if not dims.low(dim) <= size <= dims.high(dim):
                        reason = f"{dim} runs from {dims.low(dim)} to {dims.high(dim)}"
                        raise _misfit(name, shapes[name], wanted, reason)
                    sizes[dimension], sources[dimension] = size, name
        for name, wanted in self.inputs.items():
            for axis, (dim, size) in enumerate(zip(wanted.shape, shapes[name])):
                if size != (needed := dims.evaluate(dim, sizes)):
                    origin = f', as {dim} is in "{sources[str(dim)]}"' if str(dim) in sources else ""
                    raise _misfit(name, shapes[name], wanted, f"axis {axis} must have size {needed}{origin}")
        return sizes

    def check_names(self, feeds: Mapping[str, Any]) -> None:
        missing = [name for name in self.inputs if name not in feeds]
        for name in feeds:
            if name not in self.inputs:
                import difflib

                close = difflib.get_close_matches(str(name), missing, n=1)
                advice = (
                    f'did you mean "{close[0]}"?' if close else f"the inputs are {', '.join(self.inputs) or 'none'}"
                )
                raise BadFeedError(f'there is no input named "{name}"; {advice}')
        if missing:
            raise BadFeedError(
                "missing inputs; pass " + ", ".join(f'"{name}": {self.inputs[name]}' for name in missing)
            )


def _misfit(name: str, shape: tuple[int, ...], wanted: TensorType, reason: str) -> BadFeedError:
    return BadFeedError(f'input "{name}" has the shape {list(shape)}, but must be {wanted}: {reason}')


def input_array(what: str, given: Any, dtype: DataType) -> Array:
    """`given` as an aligned, row-major array. It must have `dtype` already, or be plain numbers."""
    try:
        array = read_array(given, what, dtype)
    except TypeError as error:
        raise BadFeedError(str(error)) from None
    if not has_data_type(given):
        array = _from_numbers(what, given, array, dtype)
    if array.dtype.name != dtype:
        raise BadFeedError(f'{what} is {array.dtype.name}, but must be {dtype}; convert it with .astype("{dtype}")')
    return np.require(array, dtype.numpy, ["C", "A"]).view(dtype.numpy)


def _from_numbers(what: str, given: Any, array: Array, dtype: DataType) -> Array:
    """Numbers and nested lists take the input's data type, if it can hold them."""
    if array.dtype.kind not in "biuf":
        for item in np.array(given, object).flat:
            if not isinstance(item, numbers.Real):
                where = f" that holds {item!r:.40}" if isinstance(given, list | tuple) else ""
                raise BadFeedError(f"{what} must be an array of {dtype}, not {type(given).__name__}{where}")
    with np.errstate(all="ignore"), suppress(OverflowError, ValueError):
        converted = array.astype(dtype.numpy)
        if dtype.is_float or np.array_equal(converted, array):
            return converted
    raise BadFeedError(f"{what} has values that {dtype} cannot hold")
