"""A short check that a back end gives the reference's answers on this machine."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from webnn import ops
from webnn.backends import Backend
from webnn.errors import BadIndexError, FallbackWarning, NotSupportedError, OperationError
from webnn.ir import Array, Builder, Constant, DataType, Graph, TensorType, Value
from webnn.ir.types import int32, int64, uint32
from webnn.ops.indexing import IndexRule
from webnn.reference import evaluate

_AWKWARD = (-1, -5, 5, -6, 2, 2**31, 2**32 + 2, -(2**63))
# Loose enough for devices that compute in float16, and far too tight for a wrong element.
_TOLERANCE = 0.02

Given = Callable[[Array], Value]
"""Makes an input that is fed this array."""


@dataclass(frozen=True)
class CheckResult:
    name: str
    problem: str | None
    moved: bool = False
    """Whether some node fell back to the CPU, so that the device was not wholly tested."""


def self_test(backend: Backend) -> Iterator[CheckResult]:
    yield _compared(backend, "convolution and pooling", _vision)
    yield _compared(backend, "matrix product, normalisation and softmax", _language)
    for dtype in int32, uint32, int64:
        for when, is_constant in ("constant", True), ("run-time", False):
            yield _compared(backend, f"{when} {dtype} indices", _indexing(dtype, is_constant))
    yield _compared(backend, "an index that ONNX forbids", _forbidden)


def _compared(backend: Backend, name: str, make: Callable[[Given], list[Value]]) -> CheckResult:
    feeds: dict[str, Array] = {}

    def given(array: Array) -> Value:
        feeds[input_name := f"x{len(feeds)}"] = array
        return builder.input(input_name, TensorType(DataType.of(array.dtype), array.shape))

    with Builder() as builder:
        graph = builder.finish({f"y{position}": value for position, value in enumerate(make(given))})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        problem = _problem(backend, graph, feeds)
    return CheckResult(name, problem, any(warning.category is FallbackWarning for warning in caught))


def _problem(backend: Backend, graph: Graph, feeds: dict[str, Array]) -> str | None:
    try:
        expected: dict[str, Array] | BadIndexError = evaluate(graph, feeds)
    except BadIndexError as error:
        expected = error
    try:
        results = backend.compile(graph).run(feeds)
    except BadIndexError as error:
        blames_the_same_index = isinstance(expected, BadIndexError) and error.args == expected.args
        return None if blames_the_same_index else str(error)
    except (OperationError, NotSupportedError) as error:
        return str(error)
    if isinstance(expected, BadIndexError):
        return f"it should have failed with: {expected}"
    for name, wanted in expected.items():
        if results[name].shape != wanted.shape or not np.allclose(results[name], wanted, _TOLERANCE, _TOLERANCE):
            return f"{graph.outputs[name]!r}, differs from the reference"
    return None


def _random(*shape: int) -> Array:
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def _vision(given: Given) -> list[Value]:
    features = ops.conv2d(given(_random(1, 3, 8, 8)), Constant(_random(4, 3, 3, 3)), padding=(1, 1, 1, 1))
    return [ops.max_pool2d(ops.relu(features), window_dimensions=(2, 2), strides=(2, 2))]


def _language(given: Given) -> list[Value]:
    return [ops.softmax(ops.layer_normalization(given(_random(4, 8)) @ Constant(_random(8, 6))), 1)]


def _indexing(dtype: DataType, is_constant: bool) -> Callable[[Given], list[Value]]:
    def make(given: Given) -> list[Value]:
        lowest, highest = dtype.limits
        indices = np.array([index for index in _AWKWARD if lowest <= index <= highest], dtype.numpy)
        count, source = len(indices), Constant if is_constant else given
        grid, marks = given(np.arange(count * 5, dtype=np.float32).reshape(count, 5) % 5), given(_random(count) - 9)
        column, pairs = source(indices[:, None]), source(np.stack([np.arange(count, dtype=dtype.numpy), indices], 1))
        return [
            ops.gather(grid, source(indices), axis=1),
            ops.gather_elements(grid, column, axis=1),
            ops.gather_nd(grid, pairs),
            ops.scatter_elements(grid, column, ops.reshape(marks, [count, 1]), axis=1),
            ops.scatter_nd(grid, pairs, marks),
        ]

    return make


def _forbidden(given: Given) -> list[Value]:
    return [ops.gather(given(_random(5, 2)), given(np.array([-1, 2**32 + 2])), rule=IndexRule.WRAP)]
