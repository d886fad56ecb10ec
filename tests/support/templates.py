"""Runs a function of graph values on `cpu` and on the reference, for tests of the tuned kernels."""

import numpy as np
import pytest

from support import emulation
from webnn import reference
from webnn.backends import Options, create
from webnn.compiler.isa import available_instruction_sets, host_target
from webnn.ir import Builder, Constant, DataType, TensorType, Value, dims

_BEST, *_OTHERS = available_instruction_sets()
_RARER = ("portable", "avxvnni")
every_instruction_set = pytest.mark.parametrize(
    "instruction_set",
    [_BEST, *(pytest.param(name, marks=pytest.mark.full) if name in _RARER else name for name in _OTHERS)],
)
needs_sparse_products = pytest.mark.skipif(not host_target().tuning.skips_zeros, reason="this set skips no zeros")


def compiled_for(instruction_set):
    return emulation.standing_in or host_target(instruction_set)


def has_wide_vectors(instruction_set):
    """In four lanes, a few features or a small group leave too little idle for a kernel of their own."""
    return compiled_for(instruction_set).vector_bytes > 16


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def levels(*shape, dtype=np.uint8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def weights(*shape, **options):
    return Constant(normal(*shape, **options))


def graph_of(function, **inputs):
    """Each input is a shape, whose strings name dimensions, or a (data type, shape) pair."""
    with Builder() as builder:
        values = {}
        for name, spec in inputs.items():
            dtype, shape = spec if isinstance(spec, tuple) else ("float32", spec)
            sizes = [dims.named(size) if isinstance(size, str) else size for size in shape]
            values[name] = builder.input(name, TensorType(DataType(dtype), sizes))
        results = function(**values)
        return builder.finish([results] if isinstance(results, Value) else results)


def compiled(graph, **options):
    return create("cpu", Options(**{"threads": 2, **options})).compile(graph)


def kernel_kinds(executable):
    return {step.kernel.split("_")[0] for step in executable.program.steps}


def random_feeds(graph, sizes):
    feeds = {}
    for seed, value in enumerate(graph.inputs):
        make = normal if value.dtype.is_float else levels
        feeds[value.name] = make(*(dims.evaluate(d, sizes) for d in value.shape), dtype=value.dtype.numpy, seed=seed)
    return feeds


def assert_agrees(graph, *runs, tolerance=2e-6, uses=None, feeds=None, **options):
    """`runs` give sizes to the named dimensions. Floats may differ by `tolerance` times the largest result."""
    executable = compiled(graph, **options)
    assert uses is None or uses in kernel_kinds(executable)
    for sizes in runs or [{}]:
        arrays = {**random_feeds(graph, sizes), **(feeds or {})}
        results = executable.run(arrays)
        for name, expected in reference.evaluate(graph, arrays).items():
            assert (results[name].dtype, results[name].shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind in "iub":
                np.testing.assert_array_equal(results[name], expected, err_msg=str(sizes))
            else:
                actual, expected = results[name].astype(np.float64), expected.astype(np.float64)
                limit = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, err_msg=str(sizes))
    return executable
