"""Small graphs written as functions, and a check that a pass keeps their meaning."""

import inspect

import numpy as np

from webnn.ir import Builder, Constant, DataType, TensorType, dims
from webnn.passes import optimize
from webnn.reference import evaluate


def tensor(*shape, dtype="float32"):
    return TensorType(DataType(dtype), [dims.named(size) if isinstance(size, str) else size for size in shape])


def weights(*shape, dtype="float32", seed=0):
    return Constant(np.random.default_rng([seed, *shape]).standard_normal(shape).astype(DataType(dtype).numpy))


def trace(function, *types, rules=()):
    """The graph of `function`, whose parameters name the inputs."""
    with Builder(rules, share=False) as g:
        results = function(*map(g.input, inspect.signature(function).parameters, types))
        return g.finish(results if isinstance(results, list | tuple) else [results])


def operator_names(graph):
    return [node.operator.name for node in graph.walk() if not node.operator.effect]


def made_up_feeds(graph, sizes, special=()):
    """Random inputs, whose floats begin with the numbers in `special`."""
    rng = np.random.default_rng(0)
    feeds = {}
    for value in graph.inputs:
        shape = [dims.evaluate(size, sizes) for size in value.shape]
        array = np.asarray(rng.standard_normal(shape) if value.dtype.is_float else rng.integers(0, 2, shape))
        if value.dtype.is_float:
            array.flat[: len(special)] = special
        feeds[value.name] = array.astype(value.dtype.numpy)
    return feeds


def optimized(function, *types, sizes=({},), special=(), tolerance=1e-5):
    """Optimises the graph of `function`, having checked that it gives the same numbers at each of `sizes`."""
    before = trace(function, *types)
    after = optimize(before)
    for bound in sizes:
        feeds = made_up_feeds(before, bound, special)
        for wanted, got in zip(evaluate(before, feeds).values(), evaluate(after, feeds).values(), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)
    return after
