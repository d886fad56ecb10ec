import ml_dtypes
import numpy as np
import pytest
from support.onnx_text import floats

from webnn import ops
from webnn.ir import Builder, Constant
from webnn.quantization.compensation import Compensation
from webnn.quantization.rounding import round_blocks
from webnn.reference import evaluate_node

every_format = pytest.mark.parametrize(("bits", "symmetric"), [(4, False), (4, True), (8, False), (8, True)])


def error_of(rounded, weights):
    return rounded.restored()[:, : weights.shape[1]] - weights


def correlated(count, size, seed=0):
    return floats(count, 6, seed=seed) @ floats(6, size, seed=99) + 0.1 * floats(count, size, seed=seed + 1)


@every_format
@pytest.mark.parametrize("shape", [(1, 1), (5, 32), (3, 70), (700, 96)])
@pytest.mark.parametrize("compensates", [False, True])
def test_the_operator_reads_the_same_weights(bits, symmetric, shape, compensates):
    weights, inner = floats(*shape), shape[1]
    compensation = Compensation.of(np.eye(inner)) if compensates else None
    rounded = round_blocks(weights, bits, symmetric=symmetric, compensation=compensation)
    operands = np.eye(inner, dtype=np.float32), rounded.levels, rounded.scales, rounded.zero_points
    with Builder():
        product = ops.matmul_n_bits(*(Constant(x) for x in operands if x is not None), bits=bits, block_size=32)
    np.testing.assert_array_equal(evaluate_node(product.node)[0].T, rounded.restored()[:, :inner])
    assert not rounded.restored()[:, inner:].any()
    assert np.abs(error_of(rounded, weights)).max() < 3 * np.abs(weights).max() / 2**bits


@every_format
@pytest.mark.parametrize("size", [0, 1e-30, 1, 1e37])
def test_a_block_is_as_accurate_at_any_size_and_whatever_lies_beside_it(bits, symmetric, size):
    weights = floats(16, 64)
    weights[:, 32:] *= size
    errors = error_of(round_blocks(weights, bits, symmetric=symmetric), weights).astype(np.float64)
    for half in slice(32), slice(32, 64):
        assert np.linalg.norm(errors[:, half]) <= 1.7 / 2**bits * np.linalg.norm(weights[:, half].astype(np.float64))


@pytest.mark.parametrize("sign", [1, -1])
def test_weights_of_one_sign_get_all_the_levels(sign):
    weights = sign * np.tile(np.arange(16, dtype=np.float32), (1, 2))
    np.testing.assert_array_equal(round_blocks(weights).restored(), weights)


def test_the_search_and_zero_points_each_lower_the_error():
    weights = floats(256, 32)
    step = np.take_along_axis(weights, np.abs(weights).argmax(1)[:, None], 1) / -8
    plain = np.linalg.norm(np.rint(weights / step).clip(-8, 7) * step - weights)
    searched, shifted = (np.linalg.norm(error_of(round_blocks(weights, symmetric=s), weights)) for s in (True, False))
    assert shifted < 0.96 * searched < 0.96 * 0.98 * plain


def test_important_inputs_get_closer_weights():
    weights, importance = floats(256, 64), np.where(np.arange(64) % 32, 1, 1000)
    plain, weighted = (error_of(round_blocks(weights, importance=each), weights) for each in (None, importance))
    assert np.linalg.norm(weighted[:, ::32]) < 0.5 * np.linalg.norm(plain[:, ::32])


@pytest.mark.parametrize("inner", [40, 300])
def test_compensation_lowers_the_error_on_other_inputs(inner):
    weights, seen, unseen = floats(24, inner), correlated(2000, inner), correlated(100, inner, seed=5)
    plain = error_of(round_blocks(weights), weights)
    compensated = error_of(round_blocks(weights, compensation=Compensation.of(seen.T @ seen)), weights)
    assert np.linalg.norm(unseen @ compensated.T) < 0.4 * np.linalg.norm(unseen @ plain.T)


def test_compensation_is_the_update_by_the_inverse_hessian():
    inputs, weights = correlated(600, 270).astype(np.float64), 5 * floats(3, 270)
    moments = inputs.T @ inputs
    inverse = np.linalg.inv(moments + 0.01 * np.trace(moments) / 270 * np.eye(270))
    remaining = weights.astype(np.float64)

    def choose(at, wanted):
        nonlocal inverse
        np.testing.assert_allclose(wanted, remaining[:, at], atol=1e-4)
        remaining[:] -= np.outer(remaining[:, at] - np.rint(wanted), inverse[at] / inverse[at, at])
        inverse = inverse - np.outer(inverse[at], inverse[at] / inverse[at, at])
        return np.rint(wanted)

    Compensation.of(moments).round(weights, choose)
    np.testing.assert_allclose(remaining, np.rint(remaining), atol=1e-6)


def test_inputs_that_were_always_zero_leave_plain_rounding():
    weights = floats(8, 64)
    rounded = round_blocks(weights, compensation=Compensation.of(np.zeros((64, 64))))
    np.testing.assert_array_equal(rounded.restored(), round_blocks(weights).restored())


@every_format
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_scales_fit_two_bytes(bits, symmetric, dtype):
    weights = floats(4, 64).astype(dtype)
    rounded = round_blocks(weights, bits, symmetric=symmetric, scale_type=dtype)
    assert rounded.scales.dtype == dtype
    np.testing.assert_array_equal(rounded.scales.astype(ml_dtypes.bfloat16).astype(dtype), rounded.scales)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_weights_must_be_finite(bad):
    weights = floats(4, 64)
    weights[2, 40] = bad
    with pytest.raises(ValueError, match="not finite"):
        round_blocks(weights)
