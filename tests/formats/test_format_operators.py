"""What the conformance cases do not reach: core operators at their edges, and the options that only models use."""

import itertools

import numpy as np
import pytest
from support.blocks import random_blocks
from support.contract import FEEDS, built, fed
from support.exported import on
from support.samples import floats, levels

import webnn
from webnn import ops
from webnn.ir import Builder, Constant, DataType, TensorType
from webnn.ir.types import boolean, float32, int4, int8, int32, int64, uint4, uint8
from webnn.reference import evaluate

pytestmark = pytest.mark.filterwarnings("error::webnn.FallbackWarning")

ODD_FLOATS = np.float32([0, -0.5, 0.5, 1.5, 2.5, -2.5, 127.9, -129, 256, 3e9, -3e9, 1e30, np.inf, -np.inf, np.nan])
ODD_INTEGERS = np.int32([0, 1, -1, 2, -3, 7, -8, 200, 2**31 - 1, -(2**31)])


def integer_arithmetic():
    a, b = fed(ODD_INTEGERS[:, None]), fed(ODD_INTEGERS)
    small = fed(levels("int8", 9))
    return [a / b, ops.remainder(a, b), a / -1, a / 3, small * small, small / small.like(-1), ops.abs(small)]


def integer_powers():
    base = fed(ODD_INTEGERS[:, None])
    return [ops.pow(base, Constant.of([0, 1, 3, 70, -1, -2], int32)), ops.pow(base, fed(np.int32([2, 65, -3])))]


def casts():
    x, n = fed(ODD_FLOATS), fed(ODD_INTEGERS)
    narrowed = [ops.cast(value, dtype) for value in (x, n) for dtype in (int8, uint8, int4, uint4, boolean)]
    return [*narrowed, ops.cast(x, int32), ops.cast(ops.cast(x, DataType.float16), float32), ops.cast(x < 1, float32)]


def functions():
    x = fed(floats(40) * 4)
    exponents = fed(np.float32([[2], [3], [0.5], [-1]]))
    return [ops.atan(x), ops.round_even(fed(ODD_FLOATS)), ops.pow(x, exponents)]


def near_zero():
    tiny = fed(floats(9) * 1e-6)
    return [ops.expm1(tiny), ops.log1p(tiny)]


def truth():
    a, b = fed([True, True, False, False]), fed([[True], [False]])
    return [a & b, a | b, a ^ b, ~a, a.equals(b), ops.select(a, b, ~b), ops.gather(a, fed(np.int32([3, -4])))]


def positions():
    x = fed(np.float32([[1, 3, 3, 0], [2, 2, -1, -1]]))
    return [find(x, axis) for find in (ops.arg_max, ops.arg_min) for axis in (0, 1)]


def windows():
    results = []
    for rank, last in itertools.product((1, 2), (False, True)):
        x = fed(floats(*ops.join_layout(2, 4, [7] * rank, last)))
        geometry = {"strides": [2] * rank, "dilations": [1 + last] * rank, "padding": [(3, 1)] * rank}
        filter, bias = Constant(floats(4, 2, *[2] * rank)), Constant(floats(4))
        results.append(ops.convolution(x, filter, bias, groups=2, channels_last=last, **geometry))
        for kind in "max", "average", "sum":
            results.append(ops.pool(x, kind=kind, window=[2] * rank, channels_last=last, **geometry))
        for extra, groups in (1, 1), (3, 2):
            spread = {**geometry, "output_padding": [extra] * rank, "groups": groups, "channels_last": last}
            results.append(ops.transposed_convolution(x, filter, Constant(floats(2 * groups)), **spread))
    return results


def movement():
    x = fed(floats(1, 12, 2, 3))
    shuffled = ops.transpose(ops.reshape(x, [1, 3, 2, 2, 2, 3]), permutation=[0, 1, 4, 2, 5, 3])
    padded = [ops.pad(x, [0, 2, 1, 0], [0, 1, 1, 2], mode=mode) for mode in ("edge", "reflection")]
    resized = ops.resize(x, axes=[2, 3], sizes=[5, 4], mode="cubic", coordinates="align_corners")
    scalar = ops.reduce_sum(x)
    thin = ops.slice(x, [0, 1, 0, 0], [1, 2, 2, 3], strides=[1, 5, 1, 2])
    return [ops.reshape(shuffled, [1, 3, 4, 6]), *padded, resized, scalar, ops.expand(scalar, [2]), thin, x, x]


def quantised():
    a, zero = fed(levels("uint8", 3, 600)), Constant.of(131, uint8)
    window = {"strides": [1, 1], "dilations": [1, 1], "padding": [(1, 1), (0, 0)]}
    image, filter = fed(levels("uint8", 1, 40, 4, 4)), Constant(levels("int8", 2, 40, 3, 3))
    packed, scales = Constant(levels("uint8", 5, 2, 8)), Constant(floats(5, 2))
    table, indices = Constant(levels("uint8", 5, 16)), fed(np.int32([4, -1, 9]))
    nibbles = Constant(levels("int4", 5, 8)), scales, Constant(levels("int4", 5, 2))
    return [
        ops.matmul_integer(a, Constant(levels("int8", 600, 2)), zero),
        ops.convolution_integer(image, filter, zero, **window),
        ops.matmul_n_bits(fed(floats(3, 30)), packed, scales, bits=4, block_size=16),
        ops.gather_block_quantized(table, indices, scales, block_size=16),
        fed(floats(2, 5)) @ ops.dequantize_linear(*nibbles),
        *ops.dynamic_quantize_linear(fed(floats(20))),
    ]


def blocks():
    x, indices, results = fed(floats(3, 256)), fed(np.int32([4, 0])), []
    for name in "Q4_0", "Q5_K", "F16":
        table = random_blocks(name, 5, 256)
        results += [ops.matmul_blocks(x / 16, table, format=name), ops.gather_blocks(table, indices, format=name)]
    return results


def ties_of_a_quantisation():
    halves = (np.arange(-120, 120, dtype=np.float32) + 0.5) * np.float32(0.3)
    return [ops.quantize_linear(fed(halves), Constant.of([0.3], float32), Constant.of([0], int8))]


def recurrence():
    x, weight, recurrent = fed(floats(11, 2, 3)), Constant(floats(2, 4, 3)), Constant(floats(2, 4, 4) / 3)
    return ops.rnn(x, weight, recurrent, 11, 4, return_sequence=True, direction="both")


def attention():
    query, key, value = fed(floats(1, 4, 3, 8)), fed(floats(1, 2, 5, 8)), fed(floats(1, 2, 5, 6))
    return [ops.attention(query, key, value, causal=True), ops.rms_normalization(query)]


def branches_and_loops():
    x, builder = fed(floats(3)), Builder.active()
    with builder.region() as then:
        doubled = then.finish([x * 2, x])
    with builder.region() as otherwise:
        fixed = otherwise.finish([x * 2 + 1, Constant(floats(3, seed=1))])
    with builder.region() as body:
        body.input("iteration", TensorType(int64, ()))
        grown = body.input("total", x.type) * 2 + ops.abs(x)
        growing = body.finish([ops.reduce_max(grown) < 50, grown])
    chosen = [ops.if_else(fed(flag), then=doubled, otherwise=fixed) for flag in (True, False)]
    limits = [(None, None), (Constant.of(2, int64), fed(True)), (None, fed(False))]
    return [*itertools.chain(*chosen), *(ops.loop(*limit, [ops.abs(x)], body=growing)[0] for limit in limits)]


def reductions_of_known_values():
    x = fed(floats(3))
    with Builder.active().region() as body:
        body.input("iteration", TensorType(int64, ()))
        step = body.finish([Constant.of(True, boolean), x + ops.reduce_min(body.input("state", x.type))])
    spread = ops.expand(Constant(floats(3)), [4000, 3])
    return [
        *ops.loop(Constant.of(2, int64), None, [Constant(floats(3))], body=step),
        x + ops.reduce_max(spread, axes=[0]),
    ]


def sorting_and_combining():
    x, indices = fed(floats(3, 6)), fed(np.int32([[2], [0], [2]]))
    combined = [ops.scatter_nd(x, indices, -x * x, reduction=kind) for kind in ("add", "mul", "max", "min")]
    ordered = ops.top_k(fed(np.int32([3, 9, 3, 9])), 3)
    return [*ops.top_k(x, 4), *ops.top_k(x, 2, axis=0, largest=False), *combined, *ordered]


def float_remainders():
    x = fed(floats(3, 6))
    return [ops.remainder(x * 9, x.like(-2)), ops.remainder(x.like(5), x)]


def order_of_nan():
    x = fed(np.float32([np.inf, 1, np.nan, -np.inf, np.inf, 1, np.nan, -np.inf]))
    return [*ops.top_k(x, 8), *ops.top_k(x, 8, largest=False)]


def bits_and_wide_types():
    n, counts, x = fed(ODD_INTEGERS[:, None]), fed(np.int32([0, 3, 31, 32, -1])), fed(ODD_FLOATS)
    shifted = [ops.shift_left(n, counts), ops.shift_right(n, counts), n & counts, ~n, ops.bit_cast(x, int32)]
    wide = [ops.cast(x, dtype) for dtype in (int64, DataType.uint64, DataType.uint32, DataType.bfloat16)]
    ordered = [ops.arg_max(x, 0), ops.arg_min(x, 0)]
    return [*shifted, *wide, *ordered, ops.exp(fed(np.float64([1e-9]))), ops.reduce_max(fed(floats(0, 2)), axes=[0])]


def check(context, make):
    graph = built(make)
    results = context._compile(graph).run(FEEDS)
    for name, wanted in evaluate(graph, FEEDS).items():
        assert results[name].dtype == wanted.dtype
        if wanted.dtype.kind == "f":
            spread = (
                0
                if make in (functions, near_zero)
                else 2e-6 * min(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 100)
            )
            np.testing.assert_allclose(results[name], wanted, rtol=2e-6, atol=spread, strict=True, err_msg=name)
        else:
            assert results[name].shape == wanted.shape and results[name].tobytes() == wanted.tobytes(), name


@on("xla", "iree", "coreml", "mlpackage", "node", "chromium", "gpu")
@pytest.mark.parametrize(
    "make",
    [
        functions, truth, positions, windows, movement, recurrence, attention, reductions_of_known_values,
    ],
)  # fmt: skip
def test_every_format_matches_the_reference(context, make):
    check(context, make)


@on("xla", "iree", "node", "chromium", "gpu")
@pytest.mark.parametrize("make", [integer_arithmetic, casts, quantised, blocks, sorting_and_combining])
def test_integers_of_any_size(context, make):
    check(context, make)


@on("coreml")
@pytest.mark.parametrize("make", [integer_arithmetic, casts, quantised, sorting_and_combining, integer_powers])
def test_core_ml_leaves_large_integers_to_the_cpu(context, make):
    with pytest.warns(webnn.FallbackWarning, match="would cut its int32"):
        check(context, make)


def small_integers():
    a, x = fed(ODD_INTEGERS[:-2, None]), fed(ODD_FLOATS)
    narrowed = [ops.cast(value, dtype) for value in (x, a) for dtype in (int8, uint4, boolean)]
    return [a / fed(ODD_INTEGERS[:-2]), ops.remainder(a, a.like(-3)), ops.pow(a, Constant.of([0, 3], int32)), *narrowed]


@on("mlpackage")
@pytest.mark.filterwarnings("ignore:Core ML computes")
@pytest.mark.parametrize("make", [small_integers, quantised, blocks, sorting_and_combining])
def test_a_package_is_exact_on_small_integers(context, make):
    check(context, make)


@on("xla", "iree", "gpu")
def test_integer_powers(context):
    check(context, integer_powers)


@on("xla", "iree", "coreml", "node", "gpu")
@pytest.mark.parametrize("make", [near_zero, ties_of_a_quantisation])
def test_the_last_bits(context, make):
    """Chromium's own logarithm and quantisation are too coarse for these."""
    check(context, make)


@on("xla", "iree", "coreml", "gpu")
@pytest.mark.parametrize("make", [branches_and_loops, float_remainders])
def test_what_webnn_lacks(context, make):
    check(context, make)


@on("xla", "iree", "node", "chromium", "gpu")
def test_nan_sorts_as_the_largest(context):
    check(context, order_of_nan)


@on("xla", "gpu")
def test_what_only_xla_has(context):
    check(context, bits_and_wide_types)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (branches_and_loops, "if_else: javascript has no if_else"),
        (branches_and_loops, "when it stops depends on data"),
        (float_remainders, "remainder: javascript has no remainder"),
    ],
)
def test_javascript_says_what_it_cannot_express(node, make, reason):
    with pytest.raises(webnn.NotSupportedError, match=reason):
        check(node, make)
