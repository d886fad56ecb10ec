"""The error bounds that the vector maths states, against extended precision."""

import math

import numpy as np
import pytest
from support.kernels import compiled, graph_of

from webnn import ops
from webnn.compiler.isa import available_instruction_sets

BOUNDS = {"exp": 2, "expm1": 3, "log": 2, "log1p": 3, "tanh": 4, "erf": 3, "sin": 3, "cos": 3, "tan": 4, "atan": 3}
SPECIAL = [0, 0.5, 1, 2, 3, 1e-30, 88.72, 88.73, 103.9, 709.78, 745.1, 1e30, np.inf, np.nan]

pytestmark = [
    pytest.mark.parametrize("instruction_set", available_instruction_sets()),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def arguments(dtype, count=20_000, seed=0):
    """Every exponent, the range that models use, the neighbours of zeros and poles, and the special values."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    sizes = [
        np.frombuffer(rng.bytes(count * info.bits // 8), dtype) * dtype(1),
        rng.uniform(0, 8, count),
        np.exp(rng.uniform(-12, 12, count)),
        1 + rng.normal(0, 1e-3, 1000),
        np.arange(2000) * (np.pi / 2),
        [*SPECIAL, info.smallest_subnormal, info.tiny, info.max],
    ]
    x = np.concatenate([np.asarray(part, dtype) for part in sizes])
    return np.concatenate([x, -x])


def exact(name, *arguments):
    if name == "erf":
        return np.array([math.erf(x) for x in arguments[0].tolist()])
    return getattr(np, name)(*(x.astype(np.longdouble) for x in arguments))


def errors(actual, expected):
    """In ULP. Zeros, infinities and NaN must match, signs included."""
    rounded = expected.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(rounded[expected == 0]))
    return np.where(finite, np.abs(actual - expected) / np.spacing(np.abs(rounded)), 0)


def run(function, instruction_set, *arrays):
    graph, feeds = graph_of(function, *arrays)
    return list(compiled(graph, instruction_set).run(feeds).values())


def test_functions_of_one_argument(dtype, instruction_set):
    x = arguments(dtype)
    results = run(lambda x: [getattr(ops, name)(x) for name in BOUNDS], instruction_set, x)
    worst = {name: float(errors(result, exact(name, x)).max()) for name, result in zip(BOUNDS, results)}
    assert {name: error for name, error in worst.items() if not error <= BOUNDS[name]} == {}


def test_pow(dtype, instruction_set):
    rng, special = np.random.default_rng(0), np.array([*SPECIAL, *np.negative(SPECIAL)], dtype)
    x = arguments(dtype)
    moderate = rng.uniform(-1, 1, x.size) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
    y = np.where(x < 0, np.round(moderate), moderate).astype(dtype)
    x, y = (np.concatenate([usual, grid.ravel()]) for usual, grid in zip((x, y), np.meshgrid(special, special)))
    (result,) = run(ops.pow, instruction_set, x, y)
    exponent = np.nan_to_num(np.abs(y * np.log(np.abs(x))))
    assert (errors(result, exact("power", x, y)) <= 4 + exponent / 32).all()


def test_remainder_is_exact(dtype, instruction_set):
    x, y = arguments(dtype, 2000), np.random.default_rng(1).permutation(arguments(dtype, 2000, seed=1))
    (result,) = run(ops.remainder, instruction_set, x, y)
    assert not errors(result, np.fmod(x, y))[np.abs(result) < np.finfo(dtype).max].any()
