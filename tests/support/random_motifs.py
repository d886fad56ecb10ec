"""Groups of nodes that chance alone would never draw: those that a rewrite or a tuned kernel waits for."""

import math

import numpy as np

from support.random_nodes import convolution_operands, geometry
from webnn import ops
from webnn.ir import Constant, DataType, Operand, dims, ranks
from webnn.ir.types import FLOATS, bfloat16, boolean, float16, float32, int8, int32, int64, uint8
from webnn.ops.activations import _gelu as spelled_gelu
from webnn.ops.activations import gelu_logit
from webnn.ops.quantization import quantized_rows

MOTIFS = []


def motif(function):
    MOTIFS.append(function)
    return function


def _real(d, least_rank=1):
    return d.operand(Operand(FLOATS, ranks(least_rank)))


def _stored(d, dtype, shape):
    """Weights that may lose nothing in a narrower type, or are kept in one."""
    narrow = d.pick(dtype, dtype, float16, bfloat16)
    array = d.array(narrow, shape)
    return d.pick(Constant(array.astype(dtype.numpy)), ops.cast(Constant(array), dtype))


def _perhaps_rectified(d, x):
    return d.pick(x, ops.relu(x), ops.clamp(x, min_value=0, max_value=6))


def _epilogue(d, x):
    biased = x + d.weights(x.dtype, x.shape[-1:])
    return d.pick(x, biased, ops.gelu(biased), ops.relu(biased + d.tensor(x.dtype, x.shape)))


@motif
def large_product(d):
    rows = d.pick([1], [d.size()], [d.randint(2, 300)], [d.size(), d.randint(1, 40)], [dims.named("m"), 9])
    inner, columns = d.randint(16, 140), d.pick(64, 128, d.randint(1, 200), d.randint(100, 200))
    a = _perhaps_rectified(d, d.input(d.pick(float32, float32, float32, float16), [*rows, inner]))
    b = d.pick(_stored, _stored, _stored, type(d).input)(
        d, a.dtype, shape := d.pick([inner, columns], [columns, inner])
    )
    return _epilogue(d, a @ (b if shape[0] == inner else ops.transpose(b)))


@motif
def large_convolution(d):
    channels, features = d.pick(16, 32, 35, 48, 64), d.pick(16, 32, 37, 64, 72)
    image = [d.pick(4, 7, 8, 14, 23, 30, dims.named("wide")) for _ in range(2)]
    x = _perhaps_rectified(d, d.input(float32, [d.pick(1, 1, 2), channels, *image]))
    window, options = d.pick(([3, 3], {"padding": [(1, 1), d.pick((1, 1), (0, 0), (2, 1))]}), geometry(d, 2))
    options = {"strides": [1, 1], "dilations": [1, 1], **options}
    y = ops.convolution(x, _stored(d, float32, [features, channels, *window]), d.maybe(float32, [features]), **options)
    return d.pick(y, ops.relu(y), y + d.tensor(float32, y.shape))


@motif
def wide_product(d):
    """With enough channels on both sides to be worth rounding to int16."""
    groups, channels, features = d.pick(1, 1, 2), d.pick(32, 33, 70, 258), d.pick(64, 70)
    x = d.input(float32, [d.pick(1, 2), groups * channels, d.randint(4, 9)])
    x = d.pick(x, ops.relu(x), x * d.weights(float32, [groups * channels, 1]))
    if d.chance(0.5):
        return _epilogue(d, ops.transpose(x, permutation=[0, 2, 1]) @ _stored(d, float32, [x.shape[1], features]))
    filter = _stored(d, float32, [groups * features, channels, d.pick(1, 3)])
    return ops.convolution(x, filter, strides=[1], dilations=[1], padding=[d.pick((0, 0), (1, 2))], groups=groups)


@motif
def product_of_small_bytes(d):
    """Weights that are mostly too small to saturate int16, after a dynamic quantisation."""
    inner, columns = d.pick(8, 64, d.randint(1, 140)), d.randint(1, 70)
    a, _, zero_point = ops.dynamic_quantize_linear(d.input(float32, [d.pick(d.size(), d.randint(1, 90)), inner]))
    weights = d.array(int8, [inner, columns]) // d.pick(2, 4, 8)
    weights[d.randint(0, inner - 1) :][:2, d.randint(0, columns - 1)] = d.pick(0, 64, 65, -128)
    return ops.matmul_integer(a, Constant(weights), zero_point)


@motif
def large_blocked_product(d):
    bits, block, blocks, columns = d.pick(2, 4, 4, 8), d.pick(16, 32, 64, 128), d.randint(1, 4), d.randint(1, 150)
    a = d.input(
        d.pick(float32, float32, float16), [d.pick(1, d.size(), d.randint(1, 150)), blocks * block - d.pick(0, 5)]
    )
    b, scales = Constant(d.array(uint8, [columns, blocks, block * bits // 8])), _stored(d, a.dtype, [columns, blocks])
    points = d.pick(None, d.weights(uint8, [columns, dims.ceildiv(blocks * bits, 8)]), d.weights(a.dtype, scales.shape))
    options = {"bits": bits, "block_size": block, "accuracy_level": d.pick(0, 4)}
    return _epilogue(d, ops.matmul_n_bits(a, b, scales, points, **options))


@motif
def convolution_with_neighbours(d):
    x = d.input(d.pick(float32, float32, float32, float16), [d.pick(1, 2), d.width(), 9, d.pick(7, dims.named("wide"))])
    x = d.pick(x, ops.pad(x, [0, 0, 1, 0], [0, 0, 2, 1]))
    options = convolution_operands(d, x, {}, transposed=False)
    y = ops.convolution(**{name: options[name] for name in ops.convolution.parameters if name in options})
    channel = [y.shape[1], 1, 1]
    statistics = d.weights(y.dtype, channel[:1]), ops.abs(d.weights(y.dtype, channel[:1]))
    y = d.pick(y, y * d.weights(y.dtype, channel), y - 2, ops.batch_normalization(y, *statistics, axis=1))
    d.values.append(y)
    followers = ops.concat, ops.transpose, ops.pool, ops.pad, ops.slice, ops.gather, ops.reduce_max, ops.add, ops.resize
    return d.grow(d.choice(followers))


@motif
def expansion_then_depthwise(d):
    channels, side, stride = d.pick(8, 24, 35), d.pick(3, 5), d.pick(1, 2)
    x = d.input(float32, [d.pick(1, 2), 16, d.pick(5, 11, dims.named("wide")), d.pick(28, 41, dims.named("m"))])
    wide = ops.relu(ops.conv2d(x, _stored(d, float32, [channels, 16, 1, 1])))
    options = {"padding": [side // 2] * 4, "strides": [stride] * 2, "groups": channels}
    return ops.conv2d(wide, _stored(d, float32, [channels, 1, side, side]), **options)


@motif
def first_convolution_or_max_pool(d):
    x = d.input(float32, [d.pick(1, 2), d.randint(1, 5), d.randint(7, 12), d.pick(17, 40, dims.named("wide"))])
    side, stride, features = d.pick(2, 3, 5), d.pick(1, 2), d.pick(8, 16, 27)
    options = {"strides": [stride] * 2, "dilations": [1, 1], "padding": [(d.pick(0, 1, 3), side - 1)] * 2}
    if d.chance(0.4):
        return ops.pool(x, kind="max", window=[side, side], **options)
    y = _epilogue(d, ops.convolution(x, d.weights(float32, [features, x.shape[1], side, side]), **options))
    return d.pick(y, ops.conv2d(y, d.weights(y.dtype, [features, 1, 3, 3]), padding=[1] * 4, groups=features))


@motif
def wide_groups_then_excitation(d):
    groups, each = d.pick(2, 3), d.pick(8, 16, 24)
    x = d.input(float32, [d.pick(1, 2), groups * each, d.pick(7, 12), d.pick(16, dims.named("wide"))])
    y = ops.relu(ops.conv2d(x, d.weights(float32, [groups * each, each, 3, 3]), padding=[1] * 4, groups=groups))
    scale = ops.sigmoid(ops.reduce_mean(y, axes=[2, 3], keep_dimensions=True))
    return ops.conv2d(y * scale, d.weights(float32, [d.pick(24, 128), groups * each, 1, 1]))


@motif
def large_pool_or_group_norm(d):
    x = d.input(d.pick(float32, float32, float16), [d.pick(1, 2), 4, 9, d.pick(7, dims.named("wide"))])
    x, groups, side = ops.conv2d(x, d.weights(x.dtype, [24, 4, 1, 1])), d.pick(1, 3, 8), d.pick(5, 7, 9)
    if d.chance(0.5):
        options = {"strides": [1, 1], "dilations": [1, 1], "padding": [(side // 2, side // 2)] * 2}
        return ops.pool(x, kind=d.pick("max", "sum"), window=[side, side], **options)
    grouped = ops.reshape(x, [x.shape[0], groups, dims.product(x.shape[1:]) // groups, 1])
    return ops.instance_normalization(grouped, scale=d.maybe(x.dtype, [groups]), bias=d.maybe(x.dtype, [groups]))


@motif
def pointwise_convolution_and_more(d):
    groups, each = d.pick(1, 3, 8), d.pick(2, 4, 6)
    x = d.input(float32, [d.pick(1, 2), 16, d.randint(3, 9), d.pick(30, dims.named("wide"))])
    plain = {"strides": [1, 1], "dilations": [1, 1]}
    y = ops.convolution(x, d.weights(float32, [groups * each, 16, 1, 1]), **plain, padding=[(0, 0)] * 2)
    if d.chance(1 / 3):
        return ops.instance_normalization(ops.reshape(y, [y.shape[0], groups, each * dims.product(y.shape[2:])]))
    if d.chance(1 / 2):
        return ops.pool(y, kind=d.pick("max", "sum"), window=[5, 7], **plain, padding=[(2, 2), (3, 3)])
    taps = d.weights(float32, [groups * each, 1, 3, 3])
    return ops.convolution(ops.relu(y), taps, **plain, padding=[(1, 1)] * 2, groups=groups * each)


def _quantization(d, rank, dtype, axis=None, size=1):
    shape = [size if each == axis else 1 for each in range(rank)]
    scale = (0.01 + d.numbers.random(shape) / 20).astype(np.float32)
    return Constant(scale), Constant(d.pick(d.array(dtype, shape), np.zeros(shape, dtype.numpy)))


def _dequantized(d, shape, make, axis=None, types=(int8, uint8)):
    dtype = d.choice(types)
    size = 1 if axis is None else d.pick(1, shape[axis])
    return ops.dequantize_linear(make(dtype, shape), *_quantization(d, len(shape), dtype, axis, size))


def _perhaps_quantized(d, x):
    return d.pick(x, ops.quantize_linear(x, *_quantization(d, x.rank, d.pick(int8, uint8))))


@motif
def quantized_product(d):
    inner, columns, rows = d.pick(d.width(), 96), d.pick(d.width(), 130), d.pick(d.size(), d.randint(1, 200))
    if d.chance(0.6):
        a, b = _dequantized(d, [rows, inner], d.input), _dequantized(d, [inner, columns], d.weights, 1)
    else:
        a, types = d.input(float32, [rows, inner]), (int8, uint8, DataType.int4, DataType.uint4)
        stack = _dequantized(d, [2, inner, columns], d.weights, 2)
        one_of_stack = ops.reshape(ops.slice_axis(stack, 0, 1, 1), [inner, columns])
        b = d.pick(_dequantized(d, [inner, columns], d.weights, 1, types), one_of_stack)
    if d.chance(0.3):
        both = _dequantized(d, [2, inner, columns], d.weights, d.pick(0, 2))
        b = ops.reshape(ops.slice_axis(both, 0, d.pick(0, 1), 1), [inner, columns])
    bias = _dequantized(d, [columns], d.weights, types=[int32])
    return _perhaps_quantized(d, d.pick(a @ b + bias, ops.gemm(a, b, c=bias)))


@motif
def quantized_convolution(d):
    channels, (window, options) = d.width(), geometry(d, 2)
    groups, features = d.pick((1, d.width()), (1, d.width()), (channels, channels))
    x = _dequantized(d, [d.pick(1, 2), channels, d.pick(7, 14), d.pick(9, dims.named("wide"))], d.input)
    filter = _dequantized(d, [features, channels // groups, *window], d.weights, 0)
    return _perhaps_quantized(d, ops.convolution(x, filter, d.maybe(float32, [features]), groups=groups, **options))


@motif
def quantized_movement(d):
    levels = d.input(d.pick(int8, uint8), d.shape(d.randint(2, 4)))
    parameters = _quantization(d, levels.rank, levels.dtype)
    x, other = (ops.dequantize_linear(each, *parameters) for each in (levels, d.input(levels.dtype, levels.shape)))
    d.values.append(d.pick(x, ops.concat([x, other], d.axis(x))))
    moved = d.grow(d.pick(ops.transpose, ops.reshape, ops.slice, ops.reverse, ops.pool, ops.resize, ops.gather))
    return [ops.quantize_linear(y, *(ops.reshape(each, [1] * y.rank) for each in parameters)) for y in moved]


def _standardized(d, x):
    axes = range(x.rank - d.pick(1, 1, min(x.rank, 2)), x.rank)
    x = d.pick(x, x - ops.reduce_mean(x, axes=axes, keep_dimensions=True))
    power = ops.reduce_mean(d.pick(x * x, ops.pow(x, x.like(2))), axes=axes, keep_dimensions=True)
    shape = x.shape[axes[0] :]
    return x / ops.sqrt(power + 1e-5) * d.weights(x.dtype, shape) + d.weights(x.dtype, shape)


def _normalized(d, x):
    along = {"axes": [d.axis(x)], "keep_dimensions": True}
    powers = ops.exp(shifted := x - ops.reduce_max(x, **along))
    total = ops.reduce_sum(powers, **along)
    return d.pick(powers / total, shifted - ops.log(total))


@motif
def spelled_out_activation(d):
    x = _real(d)
    return d.pick(
        x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5,
        x * 0.5 * (ops.tanh((x + ops.pow(x, x.like(3)) * 0.044715) * math.sqrt(2 / math.pi)) + 1),
        x * ops.clamp(x + 3, min_value=0, max_value=6) / 6,
        ops.pow(x, x.like(d.pick(2, 3, -1, 0.5))),
    )


@motif
def spelled_out_normalization(d):
    return d.pick(_standardized, _normalized)(d, _real(d))


@motif
def as_exported(d):
    """The forms in which an export to ONNX spells out what ONNX Runtime would get wrong."""
    x = _real(d)
    along, marks = {"axes": [d.axis(x)], "keep_dimensions": True}, ops.cast(~x.equals(x), x.dtype)
    peak, power = ops.reduce_max(x, **along), ops.exp(ops.clamp(x, max_value=d.pick(5, 20, 80)))
    is_blind = peak.equals(-math.inf)
    powers = ops.exp(x - ops.select(is_blind, x.like(0), peak))
    total = ops.reduce_sum(powers, **along)
    weights = powers / ops.select(is_blind, x.like(1), total)
    return d.pick(
        ops.select(ops.reduce_max(marks, **along) > 0, x.like(math.nan), peak),
        powers / total,
        ops.select(weights.equals(weights), weights, x.like(0)),
        power / (power + 1),
        x * ops.sigmoid(gelu_logit(x)),
        spelled_gelu(x, approximate=False),
    )


@motif
def rows_rounded_to_bytes(d):
    return quantized_rows(x := d.input(float32, [*d.shape(d.pick(0, 1, 2)), d.width()]), x.rank - 1)


@motif
def weights_stored_as_levels(d):
    terms, columns = d.pick(96, 130), d.pick(100, 113)
    weights = ops.cast(Constant(d.array(int8, [terms, columns])), float32) * Constant(d.array(float32, [columns]))
    return _epilogue(d, d.input(float32, [d.size(), terms]) @ weights)


def _heads(d):
    dtype, key_heads, features = d.pick(float32, float32, float32, float16), d.pick(1, 2, 3), d.pick(8, 16, 20, 64)
    return dtype, d.pick(1, 2, dims.named("n")), key_heads * d.pick(1, 1, 3), key_heads, features


@motif
def spelled_out_attention(d):
    dtype, batch, heads, _, features = _heads(d)
    queries, keys = (d.pick(1, d.size(), d.randint(1, 70)) for _ in range(2))
    query, key = (d.input(dtype, [batch, heads, length, features]) for length in (queries, keys))
    is_guarded = d.chance(0.3)
    scores = query @ ops.transpose(key, permutation=[0, 1, 3, 2]) / math.sqrt(features)
    for _ in range(d.randint(0, 2)):
        shape, fill = d.narrowed(scores.shape), scores.like(d.pick(-math.inf, -3e38, -65504, -10))
        scores = d.pick(ops.select(d.input(boolean, shape), scores, fill), scores + d.input(dtype, shape))
    weights = ops.softmax(scores, 3)
    weights = ops.select(weights.equals(weights), weights, weights.like(0)) if is_guarded else weights
    return weights @ d.input(dtype, key.shape)


@motif
def long_attention(d):
    """With enough rows and features to be worth rounding to int16."""
    queries, keys = d.pick(64, d.randint(64, 100)), d.pick(64, d.randint(64, 200), dims.named("m") + 62)
    features, heads = d.pick(32, 33, 64), d.pick(1, 2)
    query, key = d.input(float32, [1, heads, queries, features]), d.input(float32, [1, 1, keys, features])
    value, mask = d.input(float32, [1, 1, keys, d.pick(32, 41)]), d.maybe(float32, d.narrowed([queries, keys]))
    return ops.attention(query, key, value, mask, causal=d.chance(0.3), window=d.pick(None, None, 65))


@motif
def mask_of_positions(d):
    dtype, batch, heads, _, features = _heads(d)
    queries, past = d.pick(1, *map(dims.named, "nm"), d.randint(1, 70)), d.randint(1, 40)
    query, key = (d.input(dtype, [batch, heads, length, features]) for length in (queries, queries + past))
    here, there = ops.reshape(ops.iota(queries), [queries, 1]), ops.iota(queries)
    square = ops.select(there <= here + d.pick(0, 3), query.like(0), query.like(d.pick(-math.inf, -1e4)))
    mask = ops.concat([ops.expand(query.like(0), [queries, past]), square], 1)
    if d.chance(0.5):
        places = [ops.expand(place, mask.shape) for place in (here, ops.iota(queries + past))]
        indices = ops.concat([ops.reshape(place, [*mask.shape, 1]) for place in places], 2)
        mask = ops.scatter_nd(mask, indices, mask + d.input(dtype, [queries + past]))
    return ops.attention(query, key, d.input(dtype, key.shape), mask)


@motif
def generation_step(d):
    dtype, batch, heads, key_heads, features = _heads(d)
    tokens, past, caches = d.pick(1, 2, 5, 40, dims.named("m")), dims.named("past"), []
    starts = d.pick(None, ops.dimensions([d.pick(past, past // 2)], [1]))
    for _ in range(2):
        old, new = (d.input(dtype, [batch, key_heads, rows, features]) for rows in (past, tokens))
        caches.append(ops.extend_cache(old, new, starts, length=past + tokens) if starts else ops.concat([old, new], 2))
    query = d.input(dtype, [batch, heads, tokens, features])
    d.kept += caches
    return ops.attention(query, *caches, causal=d.chance(0.7), window=d.pick(None, None, 9))


def _decided_by(d, z):
    """Results that tell every bit of `z`, which is often an output too."""
    d.kept += d.pick([], [z])
    along = {"axes": [z.rank - 1], "keep_dimensions": True}
    largest = ops.top_k(z, k=dims.minimum(2, z.shape[-1]), axis=z.rank - 1)[0]
    return d.pick(
        ops.reduce_sum(ops.cast(z >= ops.reduce_min(largest, **along), int32), **along),
        z.equals(ops.reduce_max(z, **along)),
        ops.select(ops.is_infinite(z), z.like(9), z),
        z.equals(0),
        z > d.tensor(z.dtype, z.shape[-1:]),
        ops.floor(z),
        ops.arg_max(z, z.rank - 1),
    )


@motif
def comparison_after_a_product(d):
    dtype, inner = d.pick(float32, float16, float16, bfloat16), d.width()
    z = d.input(dtype, [d.pick(d.size(), 40), inner]) @ d.weights(dtype, [inner, d.width()])
    return _decided_by(d, d.pick(z, z + d.weights(dtype, z.shape[-1:]), z * z, ops.softmax(z, 1)))


@motif
def comparison_after_a_convolution(d):
    dtype, channels = d.pick(float32, float32, float16), d.pick(16, 24, 32)
    x = d.input(dtype, [1, channels, d.pick(8, 13), d.pick(12, dims.named("wide"))])
    return _decided_by(d, ops.conv2d(x, d.weights(dtype, [d.pick(16, 32), channels, 3, 3]), padding=[1] * 4))


@motif
def narrow_or_transposed_convolution(d):
    groups, channels, features = d.pick(
        (d.randint(4, 16), d.pick(2, 4, 8), d.pick(1, 2, 4)), (1, d.width(), 2), (1, 9, 16)
    )
    x = -d.input(float32, [d.pick(1, 2), groups * channels, d.pick(5, 9), d.pick(19, dims.named("wide"))])
    window, options = d.pick(
        ([3, 3], {"strides": [1, 1], "dilations": [1, 1], "padding": [(1, 1)] * 2}), geometry(d, 2)
    )
    if d.chance(0.6):
        return ops.convolution(x, d.weights(float32, [groups * features, channels, *window]), groups=groups, **options)
    filter = d.weights(float32, [groups * channels, features, d.randint(1, 5), d.randint(1, 5)])
    options |= {"strides": [d.randint(1, 4), d.randint(2, 4)], "output_padding": [0, d.pick(0, 1)]}
    return ops.transposed_convolution(x, filter, groups=groups, **options)


@motif
def long_axis(d):
    length, others = d.pick(dims.named("long"), d.randint(5_000, 40_000)), d.randint(1, 3)
    x = d.input(float32, [others, length])
    x, axis = d.pick((x, 1), (d.input(float32, [length, others]), 0))
    rows = x if axis else ops.transpose(x)
    cache = ops.reshape(ops.transpose(rows), [1, 1, length, others])
    return d.pick(
        rows @ d.pick(ops.transpose(rows), d.weights(float32, [length, d.randint(1, 3)])),
        d.pick(ops.reduce_sum, ops.reduce_mean, ops.reduce_l2)(x, axes=[axis]),
        d.pick(ops.layer_normalization, ops.rms_normalization)(x, axes=[axis]),
        ops.softmax(x, axis),
        ops.arg_max(x, axis),
        ops.attention(d.input(float32, [1, 1, d.pick(1, 5), others]), cache, cache),
        ops.resize(x, axes=[axis], sizes=[d.pick(length // 2, length + 1)], mode=d.pick("nearest", "linear")),
    )


@motif
def templates_in_a_region(d):
    d.values.append(d.input(float32, [d.pick(1, 2), 2, d.pick(1, 5, dims.named("m")), d.pick(8, 40)]))
    return d.grow(d.pick(ops.loop, ops.if_else))


@motif
def product_with_one_of_a_stack(d):
    count, inner, columns = d.randint(2, 4), d.pick(32, 64), d.randint(1, 70)
    a, position = d.input(float32, [d.pick(1, d.size()), inner]), d.size() % count

    def member(stack):
        return ops.reshape(ops.slice_axis(stack, 0, position, 1), stack.shape[1:])

    if d.chance(0.5):
        return a @ ops.transpose(member(_stored(d, float32, [count, columns, inner])))
    levels, scales = (
        Constant(d.array(uint8, [count, columns, inner // 16, 8])),
        d.weights(float32, [count, columns, inner // 16]),
    )
    return ops.matmul_n_bits(a, member(levels), member(scales), bits=4, block_size=16)


@motif
def needless_work(d):
    x = _real(d)
    flag, nothing = x > 0, [0] * x.rank
    return d.pick(
        -(-x) * 1,  # noqa: B002
        ops.select(~flag, x, x * x),
        ops.transpose(ops.cast(Constant(d.array(float16, [90, 100])), float32)),
        ops.cast(flag, uint8).equals(0) & Constant(np.array(d.chance(0.5))),
        ops.concat([ops.pad(x, nothing, nothing), ops.slice_axis(x, 0, 0, 0)], 0),
        ops.slice_axis(ops.concat([x, x * x], 0), 0, x.shape[0], x.shape[0]),
        ops.cast(ops.dimensions(x.shape, [x.rank]) * 3 + 1, d.pick(int32, int64, float32)),
    )


@motif
def transposes_around_a_reshape(d):
    x = _real(d, least_rank=3)
    return ops.transpose(ops.reshape(ops.transpose(x), [dims.product(x.shape[1:]), x.shape[0]]))


@motif
def one_token_of_a_layer(d):
    batch, length, width = d.pick(1, 2, dims.named("n")), d.pick(5, 12, dims.named("m")), d.pick(8, 24)
    x = d.input(float32, [batch, length, width])
    heads = ops.transpose(
        ops.reshape(x @ d.weights(float32, [width, width]), (batch, length, 2, width // 2)), permutation=(0, 2, 1, 3)
    )
    cache = d.input(float32, heads.shape)
    mixed = ops.transpose(ops.attention(heads, cache, cache, causal=d.chance(0.5)), permutation=(0, 2, 1, 3))
    y = ops.layer_normalization(
        _epilogue(d, ops.reshape(mixed, x.shape) @ d.weights(float32, [width, width])) + x, axes=[2]
    )
    return d.pick(
        ops.slice_axis(y, 1, dims.maximum(length - 1, 0), dims.minimum(length, 1)),
        ops.gather(y, d.input(int32, d.pick([], [2])), axis=1),
        ops.gather(ops.reshape(y, (batch * length, width)), d.input(int32, [batch])),
        ops.gather_nd(y, d.input(int32, [batch, 2])),
    )


@motif
def recurrent_layer(d):
    operator, gates = d.pick((ops.rnn, 1), (ops.gru, 3), (ops.lstm, 4))
    units, direction = d.pick(d.randint(1, 40), 33), d.pick("forward", "backward", "both")
    x = d.input(float32, [d.pick(1, 3, dims.named("n")), d.pick(1, 7, dims.named("m")), 4])
    shape = [2 if direction == "both" else 1, gates * units]
    weights = [d.weights(float32, [*shape, terms]) * 0.25 for terms in (4, units)]
    options = {"reset_after": d.chance(0.5)} if operator is ops.gru else {}
    bias = d.pick(None, d.weights(float32, shape))
    return d.pick(
        *operator(
            x, *weights, x.shape[0], units, recurrent_bias=bias, direction=direction, return_sequence=True, **options
        )
    )
