"""The operators that imported models need: each decomposition against its reference, and their validation."""

import itertools
from typing import get_args

import numpy as np
import pytest
from support.rewriting import operator_names
from support.samples import floats, levels

from webnn import ops
from webnn.errors import OperationError
from webnn.ir import Builder, DataType, TensorType
from webnn.passes import decompose
from webnn.reference import evaluate


def both_ways(operator, *operands, tolerance=1e-5, **options):
    """The reference's results, having checked that the decomposition gives them too. Arrays become inputs."""
    feeds = {}
    with Builder() as g:

        def fed(argument):
            if not isinstance(argument, np.ndarray):
                return argument
            feeds[name := str(len(feeds))] = argument
            return g.input(name, TensorType(DataType.of(argument.dtype), argument.shape))

        results = operator(*map(fed, operands), **{name: fed(option) for name, option in options.items()})
        graph = g.finish(results if isinstance(results, tuple) else [results])
    core = decompose(graph, lambda node: False)
    assert operator.name not in operator_names(core)
    wanted = list(evaluate(graph, feeds).values())
    for a, b in zip(evaluate(core, feeds).values(), wanted, strict=True):
        np.testing.assert_allclose(
            a.astype("float64"), b.astype("float64"), rtol=tolerance, atol=tolerance, strict=True
        )
    return wanted[0] if len(wanted) == 1 else wanted


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int8", "uint8", "int16", "uint16", "int32", "uint32"])
@pytest.mark.parametrize(("counts", "blocks"), [((1, 1), None), ((6, 1), None), ((2, 5), None), ((6, 3), (1, 4))])
def test_linear_quantization(dtype, counts, blocks):
    scale, zero_point = abs(floats(*counts)) / 50, levels(dtype, *counts)
    input = floats(6, 10)
    input[0, :3] = np.inf, -np.inf, 1e30
    quantized = both_ways(ops.quantize_linear, input, scale, zero_point, block_sizes=blocks, tolerance=0)
    low, high = DataType(dtype).limits
    assert quantized[0, :3].astype("int64").tolist() == [high, low, high]
    both_ways(ops.dequantize_linear, quantized, scale, zero_point, block_sizes=blocks)


def test_ties_round_to_even_before_the_zero_point_is_added():
    result = both_ways(ops.quantize_linear, np.float32([1, 3, -1, -3]), np.float32([2]), np.uint8([11]))
    assert result.tolist() == [11, 13, 11, 9]


@pytest.mark.parametrize("input", [floats(9, 7), abs(floats(5)), -abs(floats(5)), floats(4) * 0, floats(0, 3)])
def test_dynamic_quantization_spans_the_input_and_zero(input):
    quantized, scale, zero_point = both_ways(ops.dynamic_quantize_linear, input, tolerance=0)
    np.testing.assert_allclose((quantized.astype(int) - zero_point) * scale, input, atol=scale * 0.51)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(["int8", "uint8"], repeat=2)))
def test_integer_products(left, right):
    a, b = levels(left, 2, 3, 40), levels(right, 40, 5)
    assert np.array_equal(both_ways(ops.matmul_integer, a, b, tolerance=0), a.astype(int) @ b.astype(int))
    both_ways(ops.matmul_integer, a, b, levels(left, 2, 3, 1), levels(right, 5), tolerance=0)
    window = {"strides": [2, 1], "dilations": [1, 2], "padding": [(1, 0), (2, 1)], "groups": 2}
    operands = levels(left, 1, 4, 5, 4), levels(right, 6, 2, 2, 3), levels(left), levels(right, 6)
    for channels_last in False, True:
        both_ways(ops.convolution_integer, *operands, **window, channels_last=channels_last, tolerance=0)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
def test_matmul_n_bits_with_a_short_last_block(bits, zero_points):
    zero_points = {"packed": levels("uint8", 5, -(-3 * bits // 8)), "float": floats(5, 3)}.get(zero_points)
    operands = floats(2, 3, 41), levels("uint8", 5, 3, 2 * bits), floats(5, 3) / 2**bits, zero_points
    both_ways(ops.matmul_n_bits, *operands, bits=bits, block_size=16)


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), list(itertools.product(range(3), repeat=2)))
@pytest.mark.parametrize("rule", [ops.IndexRule.ZEROS, ops.IndexRule.CLAMP])
def test_gather_from_a_table_of_nibbles(gather_axis, quantize_axis, rule):
    shape = [17, 18, 35]
    size, blocks = shape[gather_axis], ops.with_size(shape, quantize_axis, -(-shape[quantize_axis] // 16))
    indices = np.int64([[0, size - 1, -1], [-size, size, -(2**32)]])
    operands = levels("int4", *shape), indices, floats(*blocks), levels("int4", *blocks)
    options = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16, "rule": rule}
    result = both_ways(ops.gather_block_quantized, *operands, **options)
    assert result.take(1, gather_axis).take([1, 2], gather_axis).any() == (rule is ops.IndexRule.CLAMP)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("rows", [(), (7,)])
def test_gather_from_a_packed_table_counts_values_and_not_bytes(bits, rows):
    operands = levels("uint8", *rows, 6 * bits), np.int32([6, 47, 48, -7, -48]), floats(*rows, 3)
    for zero_points in None, levels("uint8", *rows, -(-3 * bits // 8)):
        both_ways(ops.gather_block_quantized, *operands, zero_points, quantize_axis=len(rows), block_size=16, bits=bits)


@pytest.mark.parametrize(
    ("indices", "options", "message"),
    [
        ("int32", {"gather_axis": 1}, "must be 0 for a packed uint8 table"),
        ("uint32", {}, "indices is uint32, but must be one of int32, int64"),
        ("int32", {"block_size": 24}, "block_size is 24"),
        ("int32", {"bits": 8}, "scales has size 2 on axis 1, but must have 1"),
    ],
)
def test_gather_block_quantized_names_what_is_wrong(indices, options, message):
    operands = levels("uint8", 3, 16), np.zeros(1, indices), floats(3, 2)
    with pytest.raises(TypeError, match=message):
        both_ways(ops.gather_block_quantized, *operands, **{"block_size": 16, **options})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "scale": 0.7},
        {"causal": True, "window": 1, "softcap": 0.5, "mask": floats(3, 5)},
        {"causal": True, "key_counts": np.int64([2, 5]), "query_offsets": np.int64([-1, 1])},
        {"sinks": floats(4), "mask": floats(2, 1, 1, 5), "key_counts": np.int64([0, 4])},
    ],
)
def test_attention(options):
    both_ways(ops.attention, floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6), **options)


def test_attention_ignores_keys_beyond_the_count_and_gives_zeros_without_any():
    query, cache = floats(2, 1, 2, 4), floats(2, 1, 3, 4)
    cache[:, :, 1:] = np.nan
    mask = np.float32([[0], [-np.inf]])
    result = both_ways(ops.attention, query, cache, cache, mask, key_counts=np.int64([1, 0]))
    assert np.array_equal(result[0, 0, 0], cache[0, 0, 0]) and not result[0, 0, 1].any() and not result[1].any()
    assert not both_ways(ops.attention, query, cache[:, :, :0], cache[:, :, :0]).any()


@pytest.mark.parametrize(("interleaved", "turned"), [(False, [-3, -4, 1, 2, 5]), (True, [-2, 1, -4, 3, 5])])
def test_rotary_embedding(interleaved, turned):
    quarter_turn = np.float32([0, 0]), np.float32([1, 1])
    input = np.float32([1, 2, 3, 4, 5])
    assert both_ways(ops.rotary_embedding, input, *quarter_turn, interleaved=interleaved).tolist() == turned
    both_ways(
        ops.rotary_embedding, floats(2, 3, 4, 8), floats(2, 1, 4, 4), -floats(2, 1, 4, 4), interleaved=interleaved
    )


def test_a_cache_grows_from_each_entry_s_own_start():
    past, new = np.float32([1, 2, 3, 4]).reshape(2, 1, 2, 1), np.float32([8, 9]).reshape(2, 1, 1, 1)
    assert both_ways(ops.extend_cache, past, new, np.int64([2, 0]), length=3).ravel().tolist() == [1, 2, 8, 9, 0, 0]
    with pytest.raises(OperationError, match=r"outside \[0, 2\]"):
        both_ways(ops.extend_cache, past, new, np.int64([3, 0]), length=3)


SAMPLINGS = [
    *({"rounding": rounding} for rounding in get_args(ops.ResizeRounding)),
    *({"mode": mode, **extra} for mode in ("linear", "cubic") for extra in ({}, {"antialias": True})),
    {"mode": "cubic", "cubic_coefficient": -0.5, "exclude_outside": True},
]


@pytest.mark.parametrize("coordinates", get_args(ops.ResizeCoordinates))
@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
def test_resize(coordinates, sampling):
    region = np.float32([0.1, -0.3, 0.2, 0.9, 0.7, 1.4]) if coordinates == "tf_crop_and_resize" else None
    options = {"axes": [2, 0, 1], "coordinates": coordinates, "extrapolation_value": 7, **sampling}
    both_ways(ops.resize, floats(4, 5, 11), None, region, sizes=[4, 12, 1], **options)
    both_ways(ops.resize, floats(4, 5, 11), np.float32([0.3, 1.7, 0.6]), region, sizes=[3, 6, 3], **options)


def test_interpolated_integers_round_and_saturate():
    result = both_ways(ops.resize, np.uint8([0, 0, 255, 255]), axes=[0], sizes=[8], mode="cubic", tolerance=0)
    assert result.tolist() == [0, 0, 0, 58, 197, 255, 255, 255]
