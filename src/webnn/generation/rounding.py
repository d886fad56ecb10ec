"""Quantises a decoder's matrices as it is loaded. Its embedding stays as it is, since only the rows in use are read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from webnn import ops, progress
from webnn.concurrency import together, usable_cores
from webnn.errors import InvalidModelError, NotSupportedError
from webnn.generation.origin import Weights
from webnn.ir import Array, Builder, Constant, DataType, Dim, Graph, Node
from webnn.ir.mapping import release_mapped_pages
from webnn.passes.decomposition import decompose
from webnn.quantization.int4 import Packed, multiply_packed
from webnn.quantization.layers import Layer, find_layers, prepared
from webnn.quantization.rounding import round_blocks
from webnn.quantization.scheme import Form, Replacing


def with_rounded_weights(graph: Graph, weights: Weights, vocabulary: Dim) -> Graph:
    graph = prepared(decompose(graph, keep=lambda node: not _holds_floats_as_bytes(node)))
    if not (layers := [layer for layer in find_layers(graph) if layer.kind == "matmul"]):
        raise NotSupportedError(f'weights="{weights}" needs float weights, but the model is quantised already')
    forms: dict[Layer, Form] = {}

    def round_some(some: Sequence[Layer]) -> None:
        for layer in some:
            # An error in the last matrix goes straight into the logits, so it keeps 8 bits.
            forms[layer] = _rounded(layer, 4 if weights == "int4" and layer.constant.shape[1] != vocabulary else 8)
            progress.report(f"quantising matrix {len(forms)} of {len(layers)}")
            release_mapped_pages()

    threads = usable_cores()
    together(*(partial(round_some, layers[first::threads]) for first in range(threads)))
    return Replacing(forms).graph(graph, Builder())


def _holds_floats_as_bytes(node: Node) -> bool:
    is_of_blocks = node.operator in (ops.matmul_blocks, ops.gather_blocks)
    return is_of_blocks and isinstance(ops.BLOCK_FORMATS[node["format"]], DataType)


def _rounded(layer: Layer, bits: int) -> Form:
    try:
        rounded = round_blocks(layer.constant.array.T, bits, symmetric=bits == 8, importance=_importance(layer.node))
    except ValueError as error:
        raise InvalidModelError(f'"{layer.name}" is damaged: {error}') from None
    return Form(f"int{bits} blocks", partial(multiply_packed, Packed.of(rounded, layer)))


def _importance(matmul: Node) -> Array | None:
    """Without samples, the weights of the normalisation before a matmul tell best how large its inputs are."""
    input = matmul["a"]
    if cut := input.made_by(ops.slice):  # Some forms of a model keep only the last positions, but all must round alike.
        input = cut["input"] if cut["input"].shape[-1] == input.shape[-1] else input
    normalization = input.made_by(ops.rms_normalization)
    if normalization is None or not isinstance(scale := normalization["scale"], Constant) or scale.rank != 1:
        return None
    squares: Array = np.square(scale.array, dtype=np.float32)
    return squares
