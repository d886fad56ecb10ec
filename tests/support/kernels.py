"""Small graphs written as functions of their inputs, and run on the CPU compiler beside the reference."""

import numpy as np

from webnn import backends, reference
from webnn.ir import Builder, DataType, TensorType, dims


def graph_of(function, *arrays, named=False):
    """The graph and its feeds. With `named`, each size above 1 becomes a name, which equal sizes share."""
    with Builder() as builder:
        inputs = [
            builder.input(
                f"x{position}",
                TensorType(DataType.of(x.dtype), [dims.named(f"n{n}") if named and n != 1 else n for n in x.shape]),
            )
            for position, x in enumerate(arrays)
        ]
        results = function(*inputs)
    graph = builder.finish(results if isinstance(results, list | tuple) else [results])
    return graph, {value.name: x for value, x in zip(inputs, arrays)}


def compiled(graph, instruction_set=None, threads=2):
    return backends.create("cpu", backends.Options(threads=threads, instruction_set=instruction_set)).compile(graph)


def assert_same(executable, graph, feeds, tolerance=2e-6):
    """`tolerance` is for float32, relative to the largest result. Other floats scale it by their precision."""
    results = executable.run(feeds)
    for name, expected in reference.evaluate(graph, feeds).items():
        dtype, actual = DataType.of(expected.dtype), results[name]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"output {name}"
        if dtype.is_float:
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            relative = {"float64": tolerance * 2**-29, "float32": tolerance, "float16": 2**-10, "bfloat16": 2**-7}[
                dtype
            ]
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=relative * largest, err_msg=f"output {name}")
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=f"output {name}")


def assert_agrees(function, *arrays, named=False, instruction_set=None, tolerance=2e-6):
    graph, feeds = graph_of(function, *arrays, named=named)
    assert_same(compiled(graph, instruction_set), graph, feeds, tolerance)
