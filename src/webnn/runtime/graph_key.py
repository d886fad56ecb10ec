"""Identifies a graph by all that it holds, in any process."""

import struct
from enum import Enum

import numpy as np
import xxhash

from webnn.ir import Array, Constant, Graph, Node, Symbolic, TensorType, Value
from webnn.ir.dims import Atom, FreshName
from webnn.runtime.blobs import digest_of


def graph_key(graph: Graph) -> str | None:
    """None if the graph has an operator or an option that the key could not vouch for."""
    describer = _Describer()
    description = describer.describe(graph)
    return xxhash.xxh3_128_hexdigest(repr(description).encode()) if describer.is_complete else None


class _Describer:
    def __init__(self) -> None:
        self.numbers: dict[Value, int] = {}
        self.fresh_names: dict[str, int] = {}
        self.is_complete = True

    def describe(self, item: object) -> object:
        """Plain data whose `repr` leaves nothing out."""
        match item:
            case Enum():
                return type(item).__name__, item.name
            case np.ndarray() | np.generic():
                return _contents(np.asarray(item))
            case FreshName():  # Its number depends on what the process did before.
                return "fresh", self.fresh_names.setdefault(item, len(self.fresh_names))
            case None | int() | str():
                return item
            case float():
                return struct.pack("<d", item)  # NaNs differ.
            case tuple() | list():
                return [self.describe(part) for part in item]
            case Symbolic():
                return "dimension", self.describe([*item.terms.items()])
            case Atom():
                return item.kind, self.describe([item.text, item.low, item.high, item.arguments])
            case TensorType():
                return "type", self.describe([item.dtype, item.shape])
            case Value() if item in self.numbers:
                return "value", self.numbers[item]
            case Value():
                self.numbers[item] = len(self.numbers)
                array = item.array if isinstance(item, Constant) else None
                return type(item).__name__, self.describe([getattr(item, "name", None), item.type, array])
            case Node() if item.operator.rule.__module__.startswith("webnn."):
                return self.describe(
                    [item.operator.name, item.label, *item.arguments.items(), item.defines, item.outputs]
                )
            case Graph():
                return "graph", self.describe([item.inputs, item.nodes, *item.outputs.items()])
        self.is_complete = False
        return None


def _contents(array: Array) -> object:
    unrepeated = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    data = np.ascontiguousarray(unrepeated).reshape(-1).view(np.uint8)
    return "array", str(array.dtype), array.shape, array.strides, digest_of(data)
