"""How far a correct result may lie from the reference's, found by running the reference with rounding noise.

A stable kernel gives nearly the exact result for nearly its operands. So each operator that rounds gets a few units in
the last place of noise on its operands and results, and the spread of several such runs bounds each output element. The
bound is tight where the graph is well conditioned, wide where it cancels or steps, and 0 where nothing rounds.

That checks the contract. Noise reaches only the outputs that read it, sums and products of small whole numbers get
none, and it does not grow with the length of a sum. `two_values` checks that readers agree on a tensor.
"""

from functools import partial

import ml_dtypes
import numpy as np

from webnn import ops
from webnn.errors import OperationError
from webnn.ir import Constant, Signature, Value
from webnn.reference import evaluate_node

_TRIALS = 24
_MARGIN = 4
_EXACT = {
    ops.reshape, ops.transpose, ops.expand, ops.slice, ops.reverse, ops.concat, ops.pad, ops.split, ops.tile,
    ops.triangular, ops.gather, ops.gather_elements, ops.gather_nd, ops.extend_cache, ops.select, ops.where,
    ops.bit_cast, ops.compare, ops.abs, ops.neg, ops.sign, ops.floor, ops.ceil, ops.round_even, ops.max, ops.min,
    ops.relu, ops.clamp, ops.reduce_max, ops.reduce_min, ops.arg_max, ops.arg_min, ops.top_k, ops.non_zero,
    ops.max_pool2d, ops.identity, ops.equal, ops.not_equal, ops.greater, ops.greater_or_equal, ops.lesser,
    ops.lesser_or_equal, ops.is_nan, ops.is_infinite, ops.logical_not, ops.logical_and, ops.logical_or,
}  # fmt: skip
_EXACT_ON_WHOLE_NUMBERS = {
    ops.add, ops.sub, ops.mul, ops.cast, ops.matmul, ops.convolution, ops.conv2d, ops.transposed_convolution,
    ops.conv_transpose2d, ops.reduce_sum, ops.reduce_l1, ops.reduce_sum_square, ops.cumulative_sum,
}  # fmt: skip
_CANCELLING = {
    ops.hard_sigmoid, ops.hard_swish, ops.linear, ops.reduce_log_sum, ops.reduce_log_sum_exp, ops.log_softmax,
    ops.lstm, ops.lstm_cell, ops.gru, ops.gru_cell, ops.rnn,
}  # fmt: skip
"""Their definitions add terms of about 1 on the way to a result that may be small."""
_SMALL = 256
"""Every float type holds the whole numbers up to this."""

_BFLOAT_EPSILON = _BYTE_STEP = 2.0**-8
_WINOGRAD_GAIN = 16


def _interpolates(node):
    return node.operator in (ops.resize, ops.resample2d) and not node["mode"].startswith("nearest")


def _licence(node, array, options):
    """The error in an element of an operand that narrower or reordered arithmetic is allowed to stand for."""
    size = np.abs(np.nan_to_num(array, posinf=0, neginf=0))
    multiplies = node.regions or node.operator.decomposition or node.operator in (ops.matmul, ops.convolution)
    error = size * _BFLOAT_EPSILON if multiplies and options.precision == "bfloat16" else 0
    if node.arguments.get("accuracy_level"):
        return error + size.max(axis=-1, keepdims=True, initial=0) * _BYTE_STEP
    if isinstance(filter := node.arguments.get("filter"), Value) and filter.shape.count(3) >= 2 and size.ndim == 4:
        last = node.arguments.get("channels_last") or node.arguments.get("input_layout") == "nhwc"
        pixels = size.max(axis=3 if last else 1, keepdims=True, initial=0)
        return error + pixels * _WINOGRAD_GAIN * np.finfo(np.float32).eps
    return error


def _is_small_and_whole(array):
    wide = array.astype(np.float64)
    return bool(np.all((np.abs(wide) <= _SMALL) & (wide == np.rint(wide))))


def _rounds(node, values, sizes):
    if node.operator not in _EXACT_ON_WHOLE_NUMBERS:
        return node.operator not in _EXACT
    operands = [value.array if isinstance(value, Constant) else values[value] for value in node.inputs]
    if not all(map(_is_small_and_whole, operands)):
        return True
    (result,) = evaluate_node(node, {value: values[value] for value in node.inputs if value in values}, sizes)
    return not _is_small_and_whole(result)


def _noisy(array, value, rng, floor=0, licence=lambda wide: 0):
    """Noise in proportion to the magnitude plus `floor`. Narrow floats are computed in float32 and rounded once."""
    if not value.dtype.is_float:
        return array
    info, wide = ml_dtypes.finfo(array.dtype), array.astype(np.float64)
    units = rng.uniform(1, 4 if value.dtype.bits >= 32 else 2, array.shape) * rng.choice([-1, 1], array.shape)
    reach = float(info.eps) * (np.abs(wide) + floor) + float(info.smallest_subnormal) * (wide != 0) + licence(wide)
    return np.where(np.isfinite(wide) & (reach > 0), wide + units * reach, wide).astype(array.dtype)


def _noisy_run(graph, options, feeds, rng):
    arrays, sizes = Signature.of(graph).bind(feeds)
    values = {value: arrays[value.name] for value in graph.inputs}
    for node in graph.nodes:
        rounds, licence = _rounds(node, values, sizes), partial(_licence, node, options=options)
        operands = {
            v: _noisy(values[v], v, rng, 0, licence) if rounds else values[v] for v in node.inputs if v in values
        }
        floor = 1 if node.operator in _CANCELLING else 0
        for value, array in zip(node.outputs, evaluate_node(node, operands, sizes)):
            if _interpolates(node) and value.dtype.is_integer:  # A result may lie halfway between two integers.
                array = array ^ rng.integers(0, 2, array.shape, array.dtype)
            values[value] = _noisy(array, value, rng, floor) if rounds else array
    return {name: values[value] for name, value in graph.outputs.items()}


def _distance(a, b):
    x, y = a.astype(np.float64), b.astype(np.float64)
    same = (a == b) | (np.isnan(x) & np.isnan(y))
    gap = np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf)
    return np.where(same, 0, np.where(gap == 0, 1, gap))  # 64-bit integers may differ by less than a float shows


@np.errstate(all="ignore")
def two_values(graph, feeds, actual):
    """Describes an output that does not follow from the outputs that it reads, by operators that never round."""
    arrays, sizes = Signature.of(graph).bind(feeds)
    values = {value: arrays[value.name] for value in graph.inputs}
    names = {value: name for name, value in graph.outputs.items()}
    for node in graph.nodes:
        is_known = all(value in values or isinstance(value, Constant) for value in node.inputs)
        if node.operator in _EXACT and is_known and node.dimension_names() <= sizes.keys():
            values.update(zip(node.outputs, evaluate_node(node, values, sizes)))
        for value in filter(names.__contains__, node.outputs):
            given = actual[names[value]]
            if value in values and (given.shape != values[value].shape or _distance(given, values[value]).any()):
                return f"output {names[value]} does not follow from the other outputs"
            values[value] = given
    return None


@np.errstate(all="ignore")
def disagreement(case, feeds, expected, actual):
    """Describes the first output of `actual` that rounding cannot explain, if there is one."""
    for name, wanted in expected.items():
        if (actual[name].dtype, actual[name].ndim) != (wanted.dtype, wanted.ndim):
            return f"output {name} is {actual[name].dtype}{list(actual[name].shape)}"
    if problem := two_values(case.graph, feeds, actual):
        return problem
    rng, bounds = np.random.default_rng(0), dict.fromkeys(expected, 0)
    gaps = {name: _distance(actual[name], it) for name, it in expected.items() if actual[name].shape == it.shape}
    for _ in range(_TRIALS):
        bounds = {name: bound for name, bound in bounds.items() if name not in gaps or (gaps[name] > bound).any()}
        if not bounds:
            return None
        try:
            trial = _noisy_run(case.graph, case.options, feeds, rng)
        except OperationError:  # noise moved a computed index out of range, so rounding decides whether the run fails
            return None
        bounds = {
            name: np.maximum(bound, _MARGIN * _distance(trial[name], expected[name]))
            for name, bound in bounds.items()
            if trial[name].shape == expected[name].shape
        }
    for name, bound in bounds.items():
        got, wanted = actual[name], expected[name]
        if name not in gaps:
            return f"output {name} has the shape {got.shape}, not {wanted.shape}"
        if len(wrong := np.argwhere(gaps[name] > bound)):
            at = tuple(wrong[0].tolist())
            return f"output {name}{list(at)} is {got[at]}, not {wanted[at]} ± {bound[at]:.2g} ({len(wrong)} differ)"
    return None
