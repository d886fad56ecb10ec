"""Each guard of a lowering table, on a graph just inside it and one just outside. No runtime is needed."""

import numpy as np
import pytest
from support.contract import FEEDS, built, dequantized, fed, quantized
from support.samples import floats, levels

from webnn import ops
from webnn.backends.coreml import COREML
from webnn.backends.javascript import JAVASCRIPT
from webnn.backends.onnx import DIRECTML, ONNXRUNTIME, QNN, optimizer
from webnn.backends.pipeline import PlacedGraph
from webnn.backends.stablehlo import STABLEHLO, simplifier
from webnn.ir import Builder, Constant, DataType, TensorType, dims
from webnn.ir.types import float32, int32, int64, uint8
from webnn.passes.bounds import Bounds
from webnn.reference import evaluate


def tensor(*shape, dtype=float32):
    builder = Builder.active()
    sizes = [dims.named(size) if isinstance(size, str) else size for size in shape]
    return builder.input(f"x{len(builder.inputs)}", TensorType(DataType(dtype), sizes))


def up_to(highest, dtype=int32):
    return ops.clamp(tensor(2, dtype=dtype), min_value=0, max_value=highest)


def pool(kind="max", padding=(0, 0), dilation=1, channels=1, dtype=float32):
    geometry = {"window": [2, 2], "strides": [1, 1], "dilations": [dilation] * 2, "padding": [padding] * 2}
    return ops.pool(tensor(1, channels, 6, 6, dtype=dtype), kind=kind, **geometry)


def spread(padding=(0, 0), extra=0, groups=1):
    geometry = {"strides": [2, 2], "dilations": [1, 1], "padding": [padding] * 2, "output_padding": [extra] * 2}
    return ops.transposed_convolution(tensor(1, 2, 4, 4), Constant(floats(2, 1, 3, 3)), groups=groups, **geometry)


def resized(size, mode="nearest"):
    return ops.resize(tensor(1, 1, 4, 4), axes=[3], sizes=[size], mode=mode)


def scattered(reduction, dtype=float32):
    return ops.scatter_nd(
        tensor(4, dtype=dtype), tensor(1, 1, dtype=int32), tensor(1, dtype=dtype), reduction=reduction
    )


def biased(scale):
    a, b = dequantized(tensor(2, 2, dtype=uint8)), dequantized(Constant(levels("uint8", 2, 2)))
    return ops.gemm(a, b, c=dequantized(Constant(np.int32([1, 2])), scale))


# A table, a function that makes one node, an argument that the table takes, and the nearest one that it refuses.
GUARDS = {
    "qnn sums": (QNN, lambda step: up_to(2**31 - 2) + step, 1, 2),
    "qnn differences": (QNN, lambda step: up_to(2).like(-(2**31) + 2) - up_to(step), 2, 3),
    "qnn products": (QNN, lambda factor: up_to(2**12) * factor, 2**12, 2**12 + 1),
    "qnn searches": (QNN, lambda highest: ops.arg_max(up_to(highest), 0), 2**24, 2**24 + 1),
    "qnn casts": (QNN, lambda highest: ops.cast(up_to(highest), uint8), 255, 256),
    "qnn averages": (QNN, lambda padding: pool("average", padding), (0, 0), (0, 1)),
    "qnn samples": (QNN, resized, 8, 12),
    "qnn scatters": (QNN, scattered, "add", "max"),
    "qnn integer scatters": (QNN, lambda dtype: scattered("add", dtype), float32, int32),
    "qnn axes": (QNN, lambda rank: ops.exp(tensor(*[2] * rank)), 4, 5),
    "qnn roots": (QNN, lambda top: tensor(2) * (top / ops.sqrt(tensor(2))), 2, 1),
    "qnn reshapes": (QNN, lambda last: ops.reshape(tensor(4 // last, last), [2, 2]) @ tensor(2, 2), 4, 1),
    "ort sums": (ONNXRUNTIME, lambda highest: ops.reduce_sum(up_to(highest, int64)), 2**52, 2**52 + 1),
    "ort means": (ONNXRUNTIME, lambda size: ops.reduce_mean(tensor(size)), 1, "n"),
    "ort channels": (ONNXRUNTIME, lambda channels: pool(channels=channels), 1, "c"),
    "ort biases": (ONNXRUNTIME, biased, 0.25, 0.2501),
    "ort samples": (ONNXRUNTIME, resized, 2, 3),
    "ort weights of 0": (ONNXRUNTIME, lambda mode: resized(8, mode), "nearest", "linear"),
    "ort wide padding": (ONNXRUNTIME, lambda padding: pool(padding=padding), (1, 1), (1, 2)),
    "ort lengthening": (ONNXRUNTIME, lambda extra: spread(extra=extra), 1, 2),
    "ort scatters": (ONNXRUNTIME, lambda dtype: scattered("add", dtype), float32, "float16"),
    "ort slopes": (ONNXRUNTIME, lambda size: ops.prelu(tensor(size), tensor(2)), 2, 1),
    "ort ignored c": (ONNXRUNTIME, lambda beta: ops.gemm(tensor(1, 1), tensor(1, 1), c=tensor(1), beta=beta), 1e-9, 0),
    "ort norms": (ONNXRUNTIME, lambda axis: ops.layer_normalization(tensor(2, 2), axes=[axis]), 1, 0),
    "directml scatters": (DIRECTML, scattered, "none", "add"),
    "directml extremes": (
        DIRECTML,
        lambda dtype: ops.max(tensor(2, dtype=dtype), tensor(2, dtype=dtype)),
        int32,
        int64,
    ),
    "coreml padding": (COREML, spread, (1, 1), (1, 0)),
    "coreml lengthening": (COREML, lambda extra: spread(extra=extra), 0, 1),
    "coreml long axes": (COREML, lambda size: ops.gather(tensor(size), tensor(1, dtype=int32)), 2**24 - 1, 2**24),
    "coreml dilation": (COREML, lambda dilation: pool(dilation=dilation), 1, 2),
    "coreml empty windows": (COREML, lambda padding: pool(padding=padding), (1, 1), (1, 2)),
    "coreml mirrors": (COREML, lambda w: ops.pad(tensor(3, 3, 3), [w, 1, 1], [0, 1, 1], mode="reflection"), 0, 1),
    "xla empty windows": (STABLEHLO, lambda padding: pool(padding=padding), (1, 1), (1, 2)),
    "xla narrow sums": (STABLEHLO, lambda dtype: pool("sum", dtype=dtype), float32, "float16"),
    "chromium averages": (JAVASCRIPT, lambda padding: pool("average", padding), (0, 0), (0, 1)),
    "chromium dilation": (JAVASCRIPT, lambda dilation: pool(dilation=dilation), 1, 2),
    "chromium groups": (JAVASCRIPT, lambda groups: spread(groups=groups), 1, 2),
}


@pytest.mark.parametrize(("table", "make", "taken", "refused"), GUARDS.values(), ids=GUARDS)
def test_a_table_refuses_no_more_than_it_must(table, make, taken, refused):
    def refusal(argument):
        return table.refusal(built(lambda: [make(argument)]).outputs["0"].node)

    assert refusal(taken) is None
    assert refusal(refused)


def product_of_bytes(terms):
    return dequantized(tensor(1, terms, dtype=uint8)) @ dequantized(tensor(terms, 1, dtype=uint8))


MOVES = {
    "coreml sums": (COREML, lambda step: ops.cast(tensor(2, dtype=uint8), int32) + step, 2**24 - 256, 2**24 - 255),
    "qnn overflow": (QNN, lambda limit: ops.exp(tensor(2)) > limit, 65504, 65536),
    "qnn quotients": (QNN, lambda operator: ops.floor(operator(tensor(2), tensor(2))), ops.mul, ops.div),
}


@pytest.mark.parametrize(("table", "make", "kept", "moved"), MOVES.values(), ids=MOVES)
def test_no_more_moves_than_must(table, make, kept, moved):
    assert not PlacedGraph.of(built(lambda: [make(kept)]), table).explanation.moved
    assert PlacedGraph.of(built(lambda: [make(moved)]), table).explanation.moved


def test_core_ml_keeps_a_long_quantized_product_that_becomes_a_float():
    def make():
        return [ops.cast(ops.matmul_integer(tensor(1, 4096, dtype=uint8), tensor(4096, 2, dtype=uint8)), float32)]

    assert not PlacedGraph.of(built(make), COREML).explanation.moved


def in_xla(graph):
    return simplifier.with_fences(graph, excess_precision=False)


FENCES = {
    "long sums": (optimizer.with_fences, product_of_bytes, 33025, 33026),
    "float16": (optimizer.with_fences, lambda reader: reader(ops.exp(tensor(2, dtype="float16"))), ops.neg, ops.floor),
    "float32": (optimizer.with_fences, lambda dtype: ops.floor(ops.exp(tensor(2, dtype=dtype))), float32, "float16"),
    "inverses": (optimizer.with_fences, lambda top: top / tensor(2) * tensor(2), 2, 1),
    "moved levels": (
        optimizer.with_fences, lambda reader: reader(ops.transpose(dequantized(tensor(2, 2, dtype=uint8)))), quantized,
        ops.exp,
    ),
    "constants": (in_xla, lambda operator: operator(tensor(2), Constant.of(3, float32)) + 5, ops.mul, ops.sub),
    "multiply-add": (in_xla, lambda reader: reader(tensor(2) * tensor(2) + tensor(2)), ops.exp, ops.floor),
}  # fmt: skip


@pytest.mark.parametrize(("with_fences", "make", "free", "fenced"), FENCES.values(), ids=FENCES)
def test_a_fence_stands_only_where_it_must(with_fences, make, free, fenced):
    def has_fence(argument):
        return any(node.operator is ops.identity for node in with_fences(built(lambda: [make(argument)])).nodes)

    assert not has_fence(free)
    assert has_fence(fenced)


def test_a_file_multiplies_no_unsigned_byte_by_a_signed_one():
    def make():
        a, b = fed(levels("uint8", 3, 8)), Constant(levels("int8", 8, 2))
        return [ops.matmul_integer(a, b), ops.matmul_integer(a, fed(b.array)), dequantized(a) @ dequantized(b)]

    graph, feeds = built(make), {"x0": levels("uint8", 3, 8), "x1": levels("int8", 8, 2)}
    unsigned = optimizer.with_unsigned_weights(graph)
    readers = [node for node in unsigned.nodes if node.operator in (ops.matmul_integer, ops.dequantize_linear)]
    assert {value.dtype for node in readers for value in node.operands} == {uint8, float32}
    np.testing.assert_equal(evaluate(unsigned, feeds), evaluate(graph, feeds))


@pytest.mark.parametrize("seed", range(20))
def test_bounds_hold_every_element(seed):
    rng = np.random.default_rng(seed)

    def make():
        ends = np.sort(rng.integers(-9, 9, (2, 2))).tolist()
        a, b = (ops.clamp(fed(rng.integers(-12, 12, (4, 4))), min_value=low, max_value=high) for low, high in ends)
        return [a @ b, a / b, ops.remainder(a, b), -a, ops.abs(a), ops.reduce_max(a), ops.scatter_elements(a, b / 3, b)]

    graph = built(make)
    for name, result in evaluate(graph, FEEDS).items():
        lowest, highest = Bounds()(graph.outputs[name]).numeric()
        assert -400 < lowest <= result.min() <= result.max() <= highest < 400
