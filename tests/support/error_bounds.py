"""How far a correct result may lie from the reference's, found by running the reference with rounding noise.

A stable kernel gives nearly the exact result for nearly its operands. So each operator that rounds gets a few units in
the last place of noise on its operands and results, and the spread of several such runs bounds each output element. The
bound is tight where the graph is well conditioned, wide where it cancels or steps, and 0 where nothing rounds.
"""

import ml_dtypes
import numpy as np

from webnn import ops
from webnn.errors import OperationError
from webnn.ir import Signature
from webnn.reference import evaluate_node

_TRIALS = 10
_MARGIN = 4
_EXACT = {
    ops.reshape, ops.transpose, ops.expand, ops.slice, ops.reverse, ops.concat, ops.pad, ops.split, ops.tile,
    ops.triangular, ops.gather, ops.gather_elements, ops.gather_nd, ops.extend_cache, ops.select, ops.where,
    ops.bit_cast, ops.compare, ops.abs, ops.neg, ops.sign, ops.floor, ops.ceil, ops.round_even, ops.max, ops.min,
    ops.relu, ops.clamp, ops.reduce_max, ops.reduce_min, ops.arg_max, ops.arg_min, ops.top_k, ops.non_zero,
    ops.max_pool2d, ops.identity, ops.equal, ops.not_equal, ops.greater, ops.greater_or_equal, ops.lesser,
    ops.lesser_or_equal,
}  # fmt: skip


def _noisy(array, value, rng, floor=0):
    """Noise in proportion to the magnitude plus `floor`. Narrow floats are computed in float32 and rounded once."""
    if not value.dtype.is_float:
        return array
    info, wide = ml_dtypes.finfo(array.dtype), array.astype(np.float64)
    units = rng.uniform(1, 4 if value.dtype.bits >= 32 else 2, array.shape) * rng.choice([-1, 1], array.shape)
    reach = float(info.eps) * (np.abs(wide) + floor) + float(info.smallest_subnormal) * (wide != 0)
    return np.where(np.isfinite(wide) & (reach > 0), wide + units * reach, wide).astype(array.dtype)


def _noisy_run(graph, feeds, rng):
    arrays, sizes = Signature.of(graph).bind(feeds)
    values = {value: arrays[value.name] for value in graph.inputs}
    for node in graph.nodes:
        rounds = node.operator not in _EXACT
        operands = {v: _noisy(values[v], v, rng) if rounds else values[v] for v in node.inputs if v in values}
        # A composite's formula may add a term of about 1 to a small result, as 1 + erf(x) does.
        floor = 1 if node.operator.decomposition else 0
        for value, array in zip(node.outputs, evaluate_node(node, operands, sizes)):
            values[value] = _noisy(array, value, rng, floor) if rounds else array
    return {name: values[value] for name, value in graph.outputs.items()}


def _distance(a, b):
    x, y = a.astype(np.float64), b.astype(np.float64)
    same = (a == b) | (np.isnan(x) & np.isnan(y))
    gap = np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf)
    return np.where(same, 0, np.where(gap == 0, 1, gap))  # 64-bit integers may differ by less than a float shows


@np.errstate(all="ignore")
def disagreement(graph, feeds, expected, actual):
    """Describes the first output of `actual` that rounding cannot explain, if there is one."""
    for name, wanted in expected.items():
        if (actual[name].dtype, actual[name].ndim) != (wanted.dtype, wanted.ndim):
            return f"output {name} is {actual[name].dtype}{list(actual[name].shape)}"
    rng, trials = np.random.default_rng(0), []
    for name, wanted in expected.items():
        got, bound = actual[name], np.zeros(wanted.shape)
        if got.shape == wanted.shape and not _distance(got, wanted).any():
            continue
        try:
            trials = trials or [_noisy_run(graph, feeds, rng) for _ in range(_TRIALS)]
        except OperationError:  # noise moved a computed index out of range, so rounding decides whether the run fails
            return None
        if any(trial[name].shape != wanted.shape for trial in trials):
            continue
        if got.shape != wanted.shape:
            return f"output {name} has the shape {got.shape}, not {wanted.shape}"
        for trial in trials:
            bound = np.maximum(bound, _MARGIN * _distance(trial[name], wanted))
        if len(wrong := np.argwhere(_distance(got, wanted) > bound)):
            at = tuple(wrong[0].tolist())
            return f"output {name}{list(at)} is {got[at]}, not {wanted[at]} ± {bound[at]:.2g} ({len(wrong)} differ)"
    return None
