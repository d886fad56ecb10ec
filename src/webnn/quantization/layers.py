"""Finds the layers of a graph: the nodes that multiply by constant weights, or that look rows up in them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from webnn import ops, passes
from webnn.ir import Array, Builder, Constant, DataType, Graph, Node, Replay, Results, Value, rewrite, rule
from webnn.ir.types import float32, float64
from webnn.passes.decomposition import decompose
from webnn.passes.folding import FOLDING
from webnn.passes.simplify import SIMPLIFICATION

Kind = Literal["matmul", "convolution", "table", "stored"]
"""The last is for `storing.py`, and no scheme is asked for its forms."""

_KINDS: Mapping[object, Kind] = {
    ops.matmul: "matmul",
    ops.convolution: "convolution",
    ops.gather: "table",
    ops.identity: "stored",
}
_WEIGHTS = {"matmul": "b", "convolution": "filter", "table": "input", "stored": "input"}
_INPUTS = {"matmul": "a", "convolution": "input", "table": "indices"}


@dataclass(frozen=True, eq=False)
class Layer:
    """One tensor of weights, and all the nodes that use it in the same way."""

    kind: Kind
    name: str
    nodes: tuple[Node, ...]
    constant: Constant

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @property
    def dtype(self) -> DataType:
        return self.node.output.dtype

    @property
    def groups(self) -> int:
        groups: int = self.node.options.get("groups", 1)
        return groups

    @property
    def channels(self) -> int:
        """Of the input of a matmul, of one group of a convolution, or of a table's row."""
        return int(self.constant.array.shape[0 if self.kind == "matmul" else 1])

    @property
    def terms(self) -> int:
        """How many columns `weights` has."""
        return self.channels if self.kind == "matmul" else int(self.constant.array[0].size)

    @property
    def weights(self) -> Array:
        """A float32 matrix with a row for each output. A convolution's columns go by tap, and then by channel."""
        array = self.constant.array
        if self.kind == "matmul":
            array = array.T
        elif self.kind == "convolution":
            array = np.moveaxis(array, 1, -1)
        return np.ascontiguousarray(array, np.float32).reshape(len(array), -1)

    def stored(self, matrix: Array) -> Array:
        """A matrix like `weights`, in the layout of `constant`."""
        shape = self.constant.array.shape
        if self.kind == "matmul":
            matrix = matrix.T
        elif self.kind == "convolution":
            matrix = np.moveaxis(matrix.reshape(shape[0], *shape[2:], shape[1]), -1, 1)
        return np.ascontiguousarray(matrix)

    @property
    def has_rows(self) -> bool:
        """Whether it multiplies its weights by rows that can be observed."""
        return self.kind in ("matmul", "convolution")

    def is_tied_to(self, matmul: Layer) -> bool:
        """Whether this is a table that a language model also multiplies by, to score each of its rows."""
        if (self.kind, matmul.kind) != ("table", "matmul") or self.constant.shape != matmul.constant.shape[::-1]:
            return False
        rows, columns = self.constant.array, matmul.constant.array
        return np.array_equal(rows[0], columns[:, 0]) and np.array_equal(rows, columns.T)

    def input_of(self, node: Node) -> Value:
        input: Value = node[_INPUTS[self.kind]]
        return input


def prepared(graph: Graph) -> Graph:
    """With normalisations folded into the weights, and each layer spelled as one of three operators."""
    graph = passes.optimize(graph, keep_quantization=True)
    graph = decompose(graph, keep=lambda node: node.operator not in (ops.gemm, ops.conv2d))
    return rewrite(graph, (*FOLDING, *SIMPLIFICATION, _as_one_matrix, _without_invariants), "prepare")


@rule(ops.matmul)
def _as_one_matrix(node: Node) -> Value | None:
    weights: Value = node["b"]
    if not float_constant(weights) or set(weights.shape[:-2]) != {1}:
        return None
    return ops.reshape(node["a"] @ ops.reshape(weights, weights.shape[-2:]), node.output.shape)


@rule(ops.loop)
def _without_invariants(node: Node) -> Results | None:
    """TensorFlow's loops carry their weights from one step to the next, where they would not look constant."""
    body: Graph = node["body"]
    (iteration, *carried), (flag, *results) = body.inputs, body.outputs.values()
    changing = [n for n, old in enumerate(carried) if old is not results[n] or old.type != node["initial"][n].type]
    if len(changing) == len(carried):
        return None
    with Builder.active().region() as region:
        first, replay = region.input("iteration", iteration.type), Replay()
        inputs = dict(enumerate(node["initial"])) | {n: region.input("carried", carried[n].type) for n in changing}
        replay.inline(body, [first, *inputs.values()])
        body = region.finish([replay[old] for old in (flag, *(results[n] for n in changing), *results[len(carried) :])])
    given = ops.loop(node["trip_count"], node["condition"], [node["initial"][n] for n in changing], body=body)
    last = dict(enumerate(node["initial"])) | dict(zip(changing, given))
    return *last.values(), *given[len(changing) :]


def find_layers(graph: Graph) -> list[Layer]:
    """In the order in which they run, those inside control flow included."""
    users: defaultdict[tuple[Kind, Constant, Hashable], list[Node]] = defaultdict(list)
    angles = set(_angle_lookups(graph))
    for node in graph.walk():
        if (kind := _KINDS.get(node.operator)) and node not in angles and (constant := _weights_of(kind, node)):
            users[kind, constant, (node.output.dtype, node.options.get("groups"))].append(node)
    return [
        Layer(kind, nodes[0].label or constant.name or f"{kind} {number}", tuple(nodes), constant)
        for number, ((kind, constant, _), nodes) in enumerate(users.items())
    ]


def _angle_lookups(graph: Graph) -> Iterator[Node | None]:
    """The sines and cosines of a rotary embedding are no weights."""
    for node in graph.walk():
        for value in node.operands[1:] if node.operator is ops.rotary_embedding else ():
            yield source_of(value).made_by(ops.gather)


def source_of(value: Value) -> Value:
    """What it was before any reshapes and casts."""
    while moved := value.made_by(ops.reshape, ops.cast):
        value = moved["input"]
    return value


def _weights_of(kind: Kind, node: Node) -> Constant | None:
    weights = float_constant(node[_WEIGHTS[kind]])
    if not weights or (kind in ("matmul", "table") and weights.rank != 2) or (kind == "table" and node["axis"] != 0):
        return None
    return weights


def float_constant(value: Value) -> Constant | None:
    """Seen through the cast that widens narrow weights."""
    if (widened := value.made_by(ops.cast)) and value.dtype in (float32, float64):
        value = widened["input"]
    return value if isinstance(value, Constant) and value.dtype.is_float and value.array.size else None
