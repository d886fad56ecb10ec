"""How far a correct result may lie from the reference's, found by running the reference with rounding noise.

A stable kernel gives nearly the exact result for nearly its operands. So each operator that rounds gets a few units in
the last place of noise on its operands and results, and the spread of several such runs bounds each output element. The
bound is tight where the graph is well conditioned, wide where it cancels or steps, and 0 where nothing rounds.

That checks the contract. Noise reaches only the outputs that read it, sums and products of small whole numbers get
none, and it does not grow with the length of a sum. `two_values` checks that readers agree on a tensor.
"""

import copy
import math
from unittest.mock import patch

import ml_dtypes
import numpy as np

from webnn import ops
from webnn.errors import OperationError
from webnn.ir import Constant, Signature, Value
from webnn.ir.types import float16, float32, float64
from webnn.reference import evaluate, evaluate_node, transformer
from webnn.reference.elementwise import cast
from webnn.reference.interpreter import _Environment

_TRIALS = 100
_MARGIN = 4
_EXACT = {
    ops.reshape, ops.transpose, ops.expand, ops.slice, ops.reverse, ops.concat, ops.pad, ops.split, ops.tile,
    ops.triangular, ops.gather, ops.gather_elements, ops.gather_nd, ops.extend_cache, ops.select, ops.where,
    ops.bit_cast, ops.compare, ops.abs, ops.neg, ops.sign, ops.floor, ops.ceil, ops.round_even, ops.max, ops.min,
    ops.relu, ops.clamp, ops.reduce_max, ops.reduce_min, ops.arg_max, ops.arg_min, ops.top_k, ops.non_zero,
    ops.max_pool2d, ops.identity, ops.equal, ops.not_equal, ops.greater, ops.greater_or_equal, ops.lesser,
    ops.lesser_or_equal, ops.is_nan, ops.is_infinite, ops.logical_not, ops.logical_and, ops.logical_or,
    ops.non_max_suppression,
}  # fmt: skip
_TELLING = {ops.top_k, ops.floor, ops.ceil, ops.round_even, ops.bit_cast}
"""These must see a float as its type holds it, as must any exact operator whose result is not a float."""
_SUMS = {
    ops.matmul, ops.convolution, ops.conv2d, ops.transposed_convolution, ops.conv_transpose2d, ops.reduce_sum,
    ops.reduce_l1, ops.reduce_sum_square, ops.cumulative_sum,
}  # fmt: skip
_EXACT_ON_WHOLE_NUMBERS = _SUMS | {ops.add, ops.sub, ops.mul}
_CANCELLING = {
    ops.hard_sigmoid, ops.hard_swish, ops.linear, ops.reduce_log_sum, ops.reduce_log_sum_exp, ops.log_softmax,
    ops.lstm, ops.lstm_cell, ops.gru, ops.gru_cell, ops.rnn,
}  # fmt: skip
"""Their definitions add terms of about 1 on the way to a result that may be small."""
_MULTIPLYING = {
    ops.matmul, ops.gemm, ops.matmul_n_bits, ops.convolution, ops.conv2d, ops.transposed_convolution,
    ops.matmul_blocks, ops.conv_transpose2d, ops.attention, ops.lstm, ops.lstm_cell, ops.gru, ops.gru_cell, ops.rnn,
}  # fmt: skip
_ROOTS_OF_SQUARES = {ops.reduce_l2, ops.l2_pool2d}
_ANY_ZERO = _SUMS | {
    ops.gemm, ops.matmul_n_bits, ops.attention, ops.reduce_mean, ops.pool, ops.average_pool2d, ops.resize,
    ops.resample2d, ops.layer_normalization, ops.instance_normalization, ops.max, ops.min, ops.relu, ops.clamp,
    ops.reduce_max, ops.reduce_min, ops.max_pool2d, ops.hard_sigmoid, ops.sign, ops.pow, ops.matmul_blocks,
    ops.gather_blocks,
}  # fmt: skip
"""Their definitions leave the sign of a zero open, or to the order of terms. A division by it would show that."""
_SETTINGS = {(ops.resize, "scales"), (ops.resize, "region"), (ops.pow, "b")}
"""Operands that say what to compute. Noise on them would excuse a wrong position, or any power of a negative base."""
_SMALL = 256
"""Every float type holds the whole numbers up to this."""

_BFLOAT_EPSILON = _BYTE_STEP = 2.0**-8
_SHORT_STEP = 2.0**-16
_SHORT_WEIGHTS_STEP = 2.0**-13
"""Attention's weights share the range of int32 with the values and with each other."""
_WINOGRAD_GAIN = 16
_LONGEST_CHAIN = 128
"""So many of attention's weighted values may be added one after another."""


def _interpolates(node):
    return node.operator in (ops.resize, ops.resample2d) and not node["mode"].startswith("nearest")


def _finite_magnitudes(array):
    return np.abs(np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0))


def _may_round_to_int16(node, options):
    return options.precision == "int16" and node.operator in _MULTIPLYING - {ops.matmul_n_bits, ops.matmul_blocks}


def _scaled_together(node, name, rank):
    """The axes of an operand along which int16 may share a scale: never those of rows, images or pixels."""
    if name in ("bias", "c"):
        return ()
    if node.operator is ops.attention:
        return rank - 1
    if node.operator in (ops.matmul, ops.gemm) and name == "a":
        return 0 if node.arguments.get("a_transpose") else rank - 1
    if name == "input" and "filter" in node.arguments:
        return rank - 1 if _is_channels_last(node) else 1
    return None


def _is_channels_last(node):
    return node.arguments.get("channels_last") or node.arguments.get("input_layout") == "nhwc"


def _licence(node, name, array, options):
    """The error in an element of an operand that narrower or reordered arithmetic is allowed to stand for."""
    size = _finite_magnitudes(array)
    error = size * _BFLOAT_EPSILON if node.operator in _MULTIPLYING and options.precision == "bfloat16" else 0
    if _may_round_to_int16(node, options) and name not in ("mask", "replaced", "sinks"):
        error = np.sqrt(np.square(size).sum(_scaled_together(node, name, size.ndim), keepdims=True)) * _SHORT_STEP
    if name == "a" and node.arguments.get("accuracy_level"):
        return error + size.max(axis=-1, keepdims=True, initial=0) * _BYTE_STEP
    filter = node.arguments.get("filter")
    if name == "input" and filter is not None and filter.shape.count(3) >= 2 and size.ndim == 4:
        pixels = size.max(axis=3 if _is_channels_last(node) else 1, keepdims=True, initial=0)
        return error + pixels * _WINOGRAD_GAIN * np.finfo(np.float32).eps
    return error


def _is_small_and_whole(array):
    wide = np.asarray(array).astype(np.float64)
    return bool(np.all((np.abs(wide) <= _SMALL) & (wide == np.rint(wide))))


def _working_type(dtype):
    return dtype if dtype.bits >= 32 else float32


def _normalized_axes(node):
    if node.operator is not ops.instance_normalization:
        return tuple(node["axes"])
    rank = node["input"].rank
    return tuple(range(2, rank) if node["layout"] == "nchw" else range(1, rank - 1))


def _with_floats(node, change):
    """A copy of `node`, whose float operands are the arrays that `change(name, value)` gives."""
    changed = copy.copy(node)
    changed.arguments = {
        name: Constant(np.asarray(change(name, it))) if isinstance(it, Value) and it.dtype.is_float else it
        for name, it in node.arguments.items()
    }
    return changed


def _on_magnitudes(node):
    return _with_floats(node, lambda _, constant: _finite_magnitudes(constant.array))


_plain_call, _plain_weighted_values = _Environment._call, transformer._weighted_values


class _Noise:
    """Runs graphs on the reference, with noise of `gain` times the usual size in every node that rounds."""

    def __init__(self, options, rng, gain):
        self.options, self.rng, self.gain = options, rng, gain
        self.extra_range_odds, self.unrounded = rng.choice([0, 0.5, 1]), {}

    def run(self, graph, feeds):
        with patch.object(_Environment, "_call", lambda scope, node: self._call(scope, node)):
            return evaluate(graph, feeds)

    def _call(self, scope, node):
        """Arithmetic may read a narrow float that overflowed as it was in float32. What could tell reads infinity."""
        results = self._results(scope, node)
        if node.operator in _ANY_ZERO and node.output.dtype.is_float:
            results = [np.where((each == 0) & (self.rng.random(np.shape(each)) < 0.5), -each, each) for each in results]
        wide = results
        if node.operator in _EXACT - _TELLING and any(value in self.unrounded for value in node.inputs):
            wide = _plain_call(scope, _with_floats(node, lambda _, value: self.unrounded.get(value, scope[value])))
        for value, array in zip(node.outputs, wide):
            self.unrounded.pop(value, None)
            if value.dtype is float16 and self.rng.random() < self.extra_range_odds:
                array = np.asarray(array)
                if (_finite_magnitudes(array) > np.finfo(np.float16).max).any():
                    self.unrounded[value] = array
        return results

    def _results(self, scope, node):
        if node.operator in _EXACT:
            return _plain_call(scope, node)
        if node.operator is ops.cast:
            (result,), wide = _plain_call(scope, node), scope[node["input"]].astype(np.float64)
            rounded = np.asarray(result).astype(node.output.dtype.numpy)
            return [np.where(rounded.astype(np.float64) == wide, rounded, self._added(result, node.output.dtype))]
        keeps_whole_numbers = node.operator in _EXACT_ON_WHOLE_NUMBERS and not _may_round_to_int16(node, self.options)
        if keeps_whole_numbers and all(_is_small_and_whole(scope[v]) for v in node.inputs):
            results = _plain_call(scope, node)
            if all(map(_is_small_and_whole, results)):
                return results
        if _interpolates(node) and node.output.dtype.is_integer:
            return [self._interpolated_integers(scope, node)]
        results = self._with_inner_rounding(scope, self._with_noisy_operands(scope, node))
        floor = 1 if node.operator in _CANCELLING else 0
        results = [self._added(array, value.dtype, floor) for value, array in zip(node.outputs, results)]
        if node.operator in _SUMS and node.output.dtype.is_float and self.rng.random() < 0.25:
            # A sum that rounding can take past 0 can land on it, which noise alone never does.
            (plain,) = _plain_call(scope, node)
            return [np.where(np.isfinite(plain) & (np.abs(results[0] - plain) > np.abs(plain)), 0, results[0])]
        return results

    def _interpolated_integers(self, scope, node):
        """They are weighed as floats, and a result may lie halfway between two integers."""
        real = copy.copy(node)
        real.arguments = {**node.arguments, "input": Constant(self._added(scope[node["input"]], float64))}
        result = cast(np.rint(*_plain_call(scope, real)), node.output.dtype)
        return result ^ self.rng.integers(0, 2, result.shape, result.dtype)

    def _with_noisy_operands(self, scope, node):
        def noisy(name, value):
            if (node.operator, name) in _SETTINGS:
                return scope[value]
            array = self.unrounded.get(value, scope[value])
            return self._added(array, value.dtype, 0, _licence(node, name, array, self.options))

        return _with_floats(node, noisy)

    def _with_inner_rounding(self, scope, node):
        """Definitions name terms, such as a mean or a square, that have only the precision and range of a float."""
        if node.operator is ops.attention:
            least = np.finfo(_working_type(node.output.dtype).numpy).smallest_normal

            def underflowing(weights, values, seen):
                result = _plain_weighted_values(np.where(weights < least, 0, weights), values, seen)
                if 0 < len(values) <= _LONGEST_CHAIN and np.isfinite(values).all() and self.rng.random() < 0.25:
                    # Equal terms all round the same way as they join a sum, which noise on the operands never does.
                    peak = np.maximum(weights.max(1, keepdims=True), least)
                    terms = np.where(weights < least, 0, weights / peak).T[:, :, None] * values[:, None]
                    result = terms.cumsum(0, least.dtype)[-1] * peak
                if not _may_round_to_int16(node, self.options):
                    return result
                peaks = _finite_magnitudes(values).max(-1, keepdims=True, initial=0)
                error = _plain_weighted_values(weights, peaks, seen) * _SHORT_WEIGHTS_STEP
                return result + np.nan_to_num(error) * self.rng.uniform(-1, 1, result.shape)

            with patch.object(transformer, "_weighted_values", underflowing):
                return _plain_call(scope, node)
        if node.operator in (ops.layer_normalization, ops.instance_normalization, ops.rms_normalization):
            return [self._normalized(scope, node)]
        if node.operator in _SUMS | {ops.gemm, ops.reduce_mean} and node.output.dtype.is_float:
            dtype = _working_type(node.output.dtype)
            (total,), (size,) = _plain_call(scope, node), _plain_call(scope, _on_magnitudes(node))
            total = np.where(np.abs(size) > np.finfo(dtype.numpy).max, np.nan, total)  # The order decides.
            return [self._added(total, dtype, size) if node.operator is ops.reduce_mean else total]
        if node.operator is ops.gelu:  # It is x times a probability, which underflows before the product does.
            (result,), least = (
                _plain_call(scope, node),
                np.finfo(_working_type(node.output.dtype).numpy).smallest_subnormal,
            )
            return [
                np.where(
                    np.abs(result) < _finite_magnitudes(scope[node["input"]]) * float(least) / 2, 0 * result, result
                )
            ]
        if node.operator in _ROOTS_OF_SQUARES:
            dtype = _working_type(node.output.dtype)

            def through_square(array):
                return np.sqrt(self._added(np.square(array, dtype=np.float64), dtype))

            return map(through_square, _plain_call(scope, _with_floats(node, lambda _, x: through_square(x.array))))
        return _plain_call(scope, node)

    def _normalized(self, scope, node):
        x, axes = scope[node["input"]].astype(np.float64), _normalized_axes(node)
        dtype, count = _working_type(node.output.dtype), math.prod(x.shape[axis] for axis in axes)
        if node.operator is not ops.rms_normalization:
            mean, size = (each.sum(axes, keepdims=True) / count for each in (x, np.abs(x)))
            x = x - self._added(mean, dtype, size)
        squares = self._added(np.square(x).sum(axes, keepdims=True), dtype).astype(np.float64)
        result = x / np.sqrt(squares / count + node["epsilon"])
        if node.operator is ops.instance_normalization:
            axes = tuple(set(range(1, x.ndim)) - set(axes))
        for name, apply in ("scale", np.multiply), ("bias", np.add):
            if node.arguments.get(name) is not None:
                parameter = scope[node[name]].astype(np.float64).transpose(np.argsort(axes))
                result = apply(result, np.expand_dims(parameter, tuple(set(range(x.ndim)) - set(axes))))
        return result

    def _added(self, array, dtype, floor=0, licence=0):
        """In proportion to the magnitude plus `floor`. Narrow floats are computed in float32 and rounded once."""
        if not dtype.is_float:
            return array
        info, wide = ml_dtypes.finfo(dtype.numpy), np.asarray(array).astype(np.float64)
        units = self.rng.uniform(1, 4 if dtype.bits >= 32 else 2, wide.shape) * self.rng.choice([-1, 1], wide.shape)
        units *= self.gain
        grainy = np.sign(wide) * np.abs(np.abs(wide) + units * float(info.smallest_subnormal))
        noisy = grainy + units * (float(info.eps) * (np.abs(wide) + floor) + licence)
        return np.where(np.isfinite(wide) & (noisy != wide), noisy, wide).astype(_working_type(dtype).numpy)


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
    for number in range(_TRIALS):
        bounds = {name: bound for name, bound in bounds.items() if name not in gaps or (gaps[name] > bound).any()}
        if not bounds:
            return None
        # The margin multiplies the effect and the noise in turn. That is the same, except beside a step.
        gain = _MARGIN if number % 2 else 1
        try:
            trial = _Noise(case.options, rng, gain).run(case.graph, feeds)
        except OperationError:  # noise moved a computed index out of range, so rounding decides whether the run fails
            return None
        bounds = {
            name: np.maximum(bound, _MARGIN / gain * _distance(trial[name], expected[name]))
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
