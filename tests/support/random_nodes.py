"""Adds one random node to a graph.

Data types, ranks, flags and enumerated options come from the operator's definition. A recipe supplies only what the
shape rule ties together, and a draw that the definition refuses is thrown away.
"""

import inspect
import math
import typing

import numpy as np

from support.blocks import random_blocks
from webnn import ops
from webnn.ir import OPERATORS, Constant, DataType, dims
from webnn.ir.types import boolean, float32, int8, int32, int64, uint8
from webnn.ops.axiswise import with_size
from webnn.ops.indexing import IndexRule
from webnn.ops.windows import join_layout, split_layout

RECIPES = {}

OPTIONS = {
    "axis": lambda d, x: d.axis(x),
    "axes": lambda d, x: sorted(d.sample(range(x.rank), d.randint(min(1, x.rank), x.rank))),
    "permutation": lambda d, x: d.sample(range(x.rank), x.rank),
    "data_type": lambda d, x: d.dtype(DataType),
    "output_data_type": lambda d, x: d.pick(int32, int64),
    "alpha": lambda d, x: d.pick(1.0, 0.25, -1.5),
    "beta": lambda d, x: d.pick(0.5, 1.0, -2.0),
    "min_value": lambda d, x: d.pick(None, 0, -1),
    "max_value": lambda d, x: d.pick(None, 6, 1),
    "diagonal": lambda d, x: d.randint(-2, 2),
    "k": lambda d, x: dims.minimum(d.randint(1, 5), *x.shape[-1:]),
    "splits": lambda d, x: d.pick(2, 3),
    "repetitions": lambda d, x: [d.pick(1, 1, 2) for _ in x.shape],
    "beginning_padding": lambda d, x: [d.pick(0, 0, 1, 2) for _ in x.shape],
    "ending_padding": lambda d, x: [d.pick(0, 0, 1, 3) for _ in x.shape],
    "value": lambda d, x: d.pick(0, 3),
    "rule": lambda d, x: d.pick(*IndexRule),
}


def add_node(draft, operator):
    """Raises TypeError if the draw does not fit the operator's definition."""
    given = {}
    for name, parameter in operator.parameters.items():
        if parameter.annotation is bool:
            given[name] = draft.pick(False, True)
        elif typing.get_origin(parameter.annotation) is typing.Literal:
            given[name] = draft.pick(*typing.get_args(parameter.annotation))
    first = None
    if operator.operands:
        name, allowed = next(iter(operator.operands.items()))
        first = given[name] = draft.operand(allowed)
    for name in operator.parameters:
        if name in OPTIONS and name not in operator.operands:
            given[name] = OPTIONS[name](draft, first)
    if operator.name in RECIPES:
        given |= RECIPES[operator.name](draft, first, given)
    for name, allowed in operator.operands.items():
        if name not in given and operator.parameters[name].default is inspect.Parameter.empty:
            dtype = given[allowed.same_as].dtype if allowed.same_as else draft.dtype(allowed.types)
            given[name] = draft.tensor(dtype, draft.narrowed(first.shape))
    results = operator(**{name: given[name] for name in operator.parameters if name in given})
    return results if isinstance(results, tuple) else (results,)


def recipe(names):
    def register(function):
        RECIPES.update({OPERATORS[name].name: function for name in names.split()})
        return function

    return register


@recipe("reshape")
def _reshape(d, x, given):
    axis = d.randint(0, x.rank)
    factor = next((f for f in (4, 3, 2) if x.rank and x.shape[-1] % f == 0), 1)
    merged = (*x.shape[:axis], dims.product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
    return {"new_shape": d.pick(merged, (*x.shape[:-1], dims.product(x.shape[-1:]) // factor, factor))}


@recipe("expand")
def _expand(d, x, given):
    return {"new_shape": [*d.pick([], [2]), *(d.size() if size == 1 else size for size in x.shape)]}


@recipe("slice")
def _slice(d, x, given):
    starts = [d.pick(0, 0, size // 3, dims.minimum(size, 1)) for size in x.shape]
    sizes = [d.pick(size - start, (size - start + 1) // 2) for size, start in zip(x.shape, starts)]
    return {"starts": starts, "sizes": sizes, "strides": [d.pick(1, 1, 1, 2, 3) for _ in starts]}


@recipe("concat")
def _concat(d, x, given):
    shapes = [d.pick(x.shape, with_size(x.shape, given["axis"], d.size())) for _ in range(d.randint(1, 2))]
    return {"inputs": [x, *(d.tensor(x.dtype, shape) for shape in shapes)]}


@recipe("reduce_product")
def _reduce_product(d, x, given):
    # Otherwise the order of the factors decides whether a partial product overflows.
    return {"input": ops.clamp(x, min_value=-1, max_value=1) if x.dtype.is_float else x}


@recipe("bit_cast")
def _bit_cast(d, x, given):
    # The bits of a computed NaN or zero are not specified.
    source = x if x.dtype.is_integer else d.input(x.dtype, x.shape)
    return {"input": source, "data_type": d.dtype(t for t in DataType if t.bits == x.dtype.bits and t.is_integer)}


@recipe("matmul matmul_integer")
def _matmul(d, a, given):
    dtype = a.dtype if a.dtype not in (int8, uint8) else d.pick(a.dtype, int8)
    b = d.weights(dtype, [*d.pick((), (), d.narrowed(a.shape[:-2])), a.shape[-1], d.pick(d.size(), d.width())])
    return {"b": b, "a_zero_point": d.maybe(a.dtype, []), "b_zero_point": d.maybe(dtype, d.pick([], b.shape[-1:]))}


@recipe("gemm")
def _gemm(d, a, given):
    shape = (a.shape[0 if given["a_transpose"] else 1], width := d.width())
    return {"b": d.weights(a.dtype, shape[:: -1 if given["b_transpose"] else 1]), "c": d.maybe(a.dtype, [width])}


def geometry(d, count):
    side, stride = d.pick(1, 2, 3, 3), d.pick(1, 1, 2)
    window = d.pick([side] * count, [d.randint(1, 3) for _ in range(count)])
    padding = [d.pick((size // 2, size // 2), (size // 2, size // 2), (0, 0), (0, 1), (2, 1)) for size in window]
    return window, {"strides": [stride] * count, "dilations": [d.pick(1, 1, 1, 2) for _ in window], "padding": padding}


def _flat(options):
    return options | {"padding": [width for pair in options["padding"] for width in pair]}


def convolution_operands(d, x, given, transposed):
    last = given.get("channels_last") or given.get("input_layout") == "nhwc"
    _, channels, spatial = split_layout(x.shape, last)
    if not isinstance(channels, int) or d.chance(0.4):
        channels, spatial = d.width(), [d.pick(7, 9, 14, dims.named("wide")) for _ in spatial[:2]]
        x = d.input(x.dtype, join_layout(d.pick(1, 2), channels, spatial, last))
    groups = d.pick(1, 1, max(channels, 1), math.gcd(channels, 2))
    features = d.pick(1, 1, 2) if groups > 2 else d.width()
    window, options = geometry(d, len(spatial))
    shape = [channels, features, *window] if transposed else [features * groups, channels // groups, *window]
    if layout := given.get("filter_layout"):
        shape, options = [shape[("iohw" if transposed else "oihw").index(axis)] for axis in layout], _flat(options)
    return options | {
        "input": x,
        "filter": d.weights(x.dtype, shape),
        "bias": d.maybe(x.dtype, [features * groups]),
        "groups": groups,
        "output_padding": [d.randrange(stride) for stride in options["strides"]],
        "input_zero_point": d.maybe(x.dtype, []),
        "filter_zero_point": d.maybe(x.dtype, d.pick([], [features * groups])),
    }


recipe("convolution convolution_integer conv2d")(lambda d, x, given: convolution_operands(d, x, given, False))
recipe("transposed_convolution conv_transpose2d")(lambda d, x, given: convolution_operands(d, x, given, True))


@recipe("pool average_pool2d l2_pool2d max_pool2d")
def _pool(d, x, given):
    window, options = geometry(d, x.rank - 2)
    return options | {"window": window} if "kind" in given else _flat(options) | {"window_dimensions": window}


def _indices(d, shape, size, rule):
    indices = d.tensor(d.pick(int32, int64), shape)
    if rule in (IndexRule.CLAMP, IndexRule.ZEROS):
        return indices
    limit = ops.cast(ops.dimensions([size], []), indices.dtype)
    wrapped = ops.remainder(indices, limit)
    return wrapped if rule is IndexRule.WRAP else ops.abs(wrapped)


@recipe("gather")
def _gather(d, x, given):
    return {"indices": _indices(d, d.shape(d.randint(0, 2)), x.shape[given["axis"]], given["rule"])}


@recipe("gather_elements scatter_elements")
def _elements(d, x, given):
    shape = with_size(x.shape, given["axis"], d.size())
    return {"indices": _indices(d, shape, x.shape[given["axis"]], given["rule"]), "updates": d.tensor(x.dtype, shape)}


@recipe("gather_nd scatter_nd")
def _nd(d, x, given):
    depth, leading = d.randint(1, x.rank), d.shape(d.randint(0, 1))
    indices = _indices(d, [*leading, depth], dims.minimum(*x.shape[:depth]), given["rule"])
    return {"indices": indices, "updates": d.tensor(x.dtype, [*leading, *x.shape[depth:]])}


@recipe("batch_normalization instance_normalization layer_normalization rms_normalization")
def _normalization(d, x, given):
    axes = given.get("axes", [given.get("axis", 1 if given.get("layout") == "nchw" else -1)])
    shape = [x.shape[axis] for axis in axes]
    statistics = {"mean": d.weights(x.dtype, shape), "variance": ops.abs(d.weights(x.dtype, shape))}
    return statistics | {"scale": d.maybe(x.dtype, shape), "bias": d.maybe(x.dtype, shape)}


@recipe("quantize_linear dequantize_linear")
def _quantization(d, x, given):
    axis = d.axis(x)
    shape = d.pick([1] * x.rank, [size if each == axis else 1 for each, size in enumerate(x.shape)])
    real, levels = (x.dtype, d.pick(int8, uint8, DataType.int4)) if x.dtype.is_float else (float32, x.dtype)
    return {"scale": ops.abs(d.weights(real, shape)) + 0.01, "zero_point": d.weights(levels, shape)}


@recipe("matmul_n_bits")
def _matmul_n_bits(d, a, given):
    bits, block, columns = d.pick(2, 4, 4, 8), d.pick(16, 32), d.width()
    a = a if isinstance(a.shape[-1], int) and d.chance(0.5) else d.input(a.dtype, [d.size(), d.pick(32, 64, 80)])
    blocks = dims.ceildiv(a.shape[-1], block)
    b, scales = d.weights(uint8, [columns, blocks, block * bits // 8]), d.weights(a.dtype, [columns, blocks])
    zero_points = d.maybe(uint8, [columns, dims.ceildiv(blocks * bits, 8)])
    return {"a": a, "b": b, "scales": scales, "zero_points": zero_points, "bits": bits, "block_size": block}


@recipe("gather_block_quantized")
def _gather_block_quantized(d, _, given):
    dtype, rows, blocks = d.pick(DataType.int4, DataType.uint4), d.width(), d.randint(1, 3)
    table = {"input": d.weights(dtype, [rows, 16 * blocks]), "zero_points": d.maybe(dtype, [rows, blocks])}
    indices = _indices(d, d.shape(1), rows, given["rule"])
    return table | {"indices": indices, "scales": d.weights(float32, [rows, blocks]), "block_size": 16}


@recipe("matmul_blocks")
def _matmul_blocks(d, _, given):
    name = d.choice(sorted(ops.BLOCK_FORMATS))
    terms = 256 if name.endswith("K") else d.pick(32, 96)
    a, b = d.input(float32, [d.size(), terms]), random_blocks(name, d.width(), terms, d.numbers)
    return {"a": a, "b": b, "format": name, "accuracy_level": d.pick(0, 0, 4)}


@recipe("gather_blocks")
def _gather_blocks(d, _, given):
    name, rows = d.choice(sorted(ops.BLOCK_FORMATS)), d.width()
    indices = _indices(d, d.shape(1), rows, IndexRule.STRICT)
    return {"input": random_blocks(name, rows, 256, d.numbers), "indices": indices, "format": name}


@recipe("resize resample2d")
def _resize(d, x, given):
    axes = sorted(d.sample(range(x.rank), min(x.rank, 2)))
    sizes = [d.pick(2 * x.shape[axis], (x.shape[axis] + 1) // 2, 3 * x.shape[axis]) for axis in axes]
    cropping = given.get("coordinates") == "tf_crop_and_resize"
    region = Constant.of([0.125] * len(axes) + [0.75] * len(axes), float32) if cropping else None
    return {"input": x, "axes": axes, "sizes": sizes, "region": region}


def _recurrent(gates):
    def operands(d, x, given):
        leading = {None: [], "both": [2]}.get(given.get("direction"), [1])
        hidden, (*_, batch, features) = d.pick(1, 3, 8), x.shape
        state, rows = [*leading, batch, hidden], [*leading, gates * hidden]
        return {
            "weight": d.weights(x.dtype, [*rows, features]),
            "recurrent_weight": d.weights(x.dtype, [*rows, hidden]),
            "peephole_weight": d.maybe(x.dtype, [*leading, 3 * hidden]),
            "steps": x.shape[0],
            "hidden_size": hidden,
            **{name: d.maybe(x.dtype, rows) for name in ("bias", "recurrent_bias")},
            **{name: d.maybe(x.dtype, state) for name in ("initial_hidden_state", "initial_cell_state")},
            **{name: d.tensor(x.dtype, state) for name in ("hidden_state", "cell_state")},
        }

    return operands


for _names, _gates in ("rnn", 1), ("gru gru_cell", 3), ("lstm lstm_cell", 4):
    recipe(_names)(_recurrent(_gates))


@recipe("attention")
def _attention(d, query, given):
    batch, heads, queries, features = query.shape
    leading = batch, d.pick(heads, 1), d.pick(queries, d.size(), d.width())
    return {
        "key": d.tensor(query.dtype, [*leading, features]),
        "value": d.tensor(query.dtype, [*leading, d.pick(features, d.width())]),
        "mask": d.maybe(query.dtype, d.narrowed((batch, heads, queries, leading[2]))),
        "key_counts": d.pick(None, None, d.tensor(int64, [batch])),
        "sinks": d.pick(None, d.maybe(query.dtype, [heads])),
        "window": d.pick(None, None, 2),
        "softcap": d.pick(None, None, 5.0),
    }


@recipe("rotary_embedding")
def _rotary_embedding(d, x, given):
    shape = [*d.narrowed(x.shape[:-1]), x.shape[-1] // d.pick(2, 2, 4)]
    return {"cos": d.tensor(x.dtype, shape), "sin": d.tensor(x.dtype, shape)}


@recipe("extend_cache")
def _extend_cache(d, past, given):
    new = d.tensor(past.dtype, with_size(past.shape, 2, d.size()))
    starts = ops.cast(_indices(d, past.shape[:1], past.shape[2] + 1, IndexRule.VALID), int64)
    return {"new": new, "starts": starts, "length": past.shape[2] + new.shape[2]}


@recipe("non_max_suppression")
def _non_max_suppression(d, _, given):
    batch, classes, boxes = d.pick(1, 2), d.size(), d.size()
    scores = d.input(float32, [batch, classes, boxes])
    return {
        "edges": d.input(float32, [batch, 4, boxes]),
        "scores": scores,
        "candidates": scores > d.pick(-9, 0),
        "limit": Constant.of(d.pick(0, 2, 1000), int64),
        "overlap": Constant.of(d.pick(0, 0.3), float32),
    }


recipe("iota")(lambda d, _, given: {"size": d.size()})
recipe("dimensions")(lambda d, _, given: {"values": d.shape(2), "shape": [2]})
recipe("require")(lambda d, _, given: {"zero": d.size() // 1000, "message": "a size is too large", "shown": []})
recipe("read_dimension")(lambda d, x, given: {"input": ops.abs(ops.remainder(x, x.like(9))), "low": 0, "high": 8})


def _step(d, x):
    """Something of the same type as `x`, for the body of a region. Noise stays outside, so 16-bit types round once."""
    if x.dtype is float32 and x.rank > 1 and d.chance(0.5):
        x = d.pick(x, ops.relu(x)) @ d.weights(x.dtype, x.shape[-1:] * 2)
    if x.dtype.is_float and x.rank == 4 and d.chance(0.5):
        x = ops.attention(x, x, x)
    x = x * x if x.dtype.bits != 16 and d.chance(0.5) else x
    return d.pick(ops.add, ops.max, ops.mul)(x, d.tensor(x.dtype, d.narrowed(x.shape)))


@recipe("if_else")
def _if_else(d, _, given):
    x, branches = d.operand(ops.add.operands["a"]), {}
    for name in "then", "otherwise":
        with d.builder.region() as region:
            branches[name] = region.finish([_step(d, x)])
    return branches | d.pick({}, {}, {"condition": Constant(np.array(d.chance(0.5)))})


@recipe("loop")
def _loop(d, count, given):
    x = d.operand(ops.add.operands["a"])
    with d.builder.region() as body:
        iteration, carried = body.input("iteration", count.type), body.input("carried", x.type)
        results = [iteration < 3, _step(d, carried), *d.pick([], [carried])]
    condition = d.pick(None, Constant(np.array(True)), d.input(boolean, []))
    return {"condition": condition, "initial": [x], "body": body.finish(results)}
