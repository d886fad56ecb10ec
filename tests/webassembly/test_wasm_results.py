"""WebAssembly is held to what `cpu` is: the conformance cases, random graphs, the contract and the index rules."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import contract, fuzzing, webassembly, wpt
from support.indexing import check_indices, each_index_case
from support.kernels import assert_same, graph_of
from support.samples import floats
from support.shared import needs_wpt
from support.webassembly import InNode, each_set

from webnn import ops, reference
from webnn.backends.bundling import bundle_of_graph
from webnn.compiler.isa.wasm import TARGETS
from webnn.compiler.machine.standalone import Weights
from webnn.ir import Constant
from webnn.options import Options

pytestmark = pytest.mark.full

PARTS = 8


@pytest.fixture
def context(instruction_set):
    return webassembly.context_for(instruction_set)


@needs_wpt
@each_set
@pytest.mark.parametrize("constants", [True, False])
@pytest.mark.parametrize("part", range(PARTS))
def test_conformance(context, part, constants):
    cases = [case for file in wpt.file_names()[part::PARTS] for case in wpt.cases(file) if not case.is_large]
    wpt.check(context, cases, constants, together=128)


@needs_wpt
@each_set
def test_large_conformance_cases(context):
    wpt.check(context, [case for case in wpt.all_cases() if case.is_large], constants=False, together=1)


@pytest.mark.parametrize(
    "first", [0, 50, 100, *(pytest.param(n, marks=pytest.mark.manual) for n in range(150, 600, 50))]
)
def test_random_graphs(first):
    engines = [functools.partial(webassembly.engine, name) for name in TARGETS]
    reports = [fuzzing.report(seed, engines[seed % len(engines)]) for seed in range(first, first + 50)]
    assert not any(reports), "\n\n".join(filter(None, reports))


@each_set
@pytest.mark.parametrize(
    "make",
    [
        contract.outliers_in_convolutions, contract.outliers_in_pools, contract.outliers_under_masks,
        contract.outliers_in_activations, contract.extremes_of_nan, contract.whole_quotients,
        contract.roundings_that_are_spelled_out, contract.large_integers, contract.tails_of_activations,
        contract.float16_values, contract.float16_thresholds, contract.float16_overflow, contract.float32_products,
    ],
)  # fmt: skip
def test_the_contract_holds(context, make):
    contract.assert_keeps(context, make)


@each_set
def test_the_vector_maths_keeps_its_bounds(instruction_set):
    webassembly.node_command()
    tests = Path(__file__).parents[1]
    arguments = ["-q", "-p", "no:cacheprovider", "--full", "--emulate", instruction_set]
    files = [tests / "cpu/test_vector_maths.py", tests / "cpu/test_activation_tails.py"]
    done = subprocess.run([sys.executable, "-m", "pytest", *arguments, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@each_index_case
def test_the_index_rules_hold(case):
    check_indices(webassembly.context_for("simd128"), case)


@each_set
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_choice_between_compared_values_keeps_nan_and_the_sign_of_zero(instruction_set, dtype):
    """LLVM would make each a minimum or a maximum, which relaxed SIMD leaves undefined for these."""
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.array([np.nan, 0.0, -0.0, 1], dtype)] * 2))

    def choices(a, b, ones):
        pairs = (a, b), (a / ones, b / ones)
        tests = [(test, x, y) for x, y in pairs for test in (x < y, x <= y, ~(x < y), ~(x <= y))]
        return [ops.select(test, *arms) for test, x, y in tests for arms in ((x, y), (y, x))]

    graph, feeds = graph_of(choices, a, b, np.ones_like(a))
    results = InNode(graph, instruction_set, Options()).run(feeds)
    for name, wanted in reference.evaluate(graph, feeds).items():
        assert list(map(repr, results[name])) == list(map(repr, wanted)), name


def agrees(instruction_set, function, *arrays, tolerance=2e-6):
    graph, feeds = graph_of(function, *arrays, named=True)
    executable = InNode(graph, instruction_set, Options(threads=2))
    for rows in 1, 2, 3, 5, len(arrays[0]):  # On both sides of what one tile holds.
        assert_same(executable, graph, {name: array[:rows] for name, array in feeds.items()}, tolerance)
    return executable.program


def times(weights):
    def multiply(x):
        return ops.matmul(ops.reshape(x, [x.shape[0], len(weights)]), ops.cast(Constant(weights), x.dtype))

    return multiply


@each_set
@pytest.mark.parametrize("is_finite", [True, False])
def test_every_float16_weight_keeps_its_value(instruction_set, is_finite):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    weights = (every[np.isfinite(every)] if is_finite else every).reshape(1, -1)
    graph, feeds = graph_of(times(weights), np.ones((7, 1), np.float32), named=True)
    executable = InNode(graph, instruction_set, Options())
    assert Weights(bundle_of_graph(graph, [executable.target])).size < 3 * weights.size
    for rows in 1, 7:
        (result,) = executable.run({name: array[:rows] for name, array in feeds.items()}).values()
        np.testing.assert_array_equal(result, weights.astype(np.float32).repeat(rows, 0))


def blocked(bits, accuracy_level, has_zero_points):
    rng, columns, blocks = np.random.default_rng(bits), 21, 27
    levels = Constant(rng.integers(0, 256, (columns, blocks, 4 * bits), np.uint8))
    scales, zero_points = (Constant(floats(columns, blocks) + shift) for shift in (0, 4))
    options = {"bits": bits, "block_size": 32, "accuracy_level": accuracy_level}

    def multiply(x):
        rows = ops.reshape(x, [x.shape[0], 32 * blocks])
        return ops.matmul_n_bits(rows, levels, scales, zero_points=zero_points if has_zero_points else None, **options)

    return multiply


@each_set
@pytest.mark.parametrize(("bits", "accuracy_level", "has_zero_points"), [(4, 0, 1), (4, 4, 0), (2, 4, 1), (8, 4, 0)])
def test_blocked_weights(instruction_set, bits, accuracy_level, has_zero_points):
    in_bytes = accuracy_level == 4 and bits < 8 and instruction_set == "relaxed-simd"
    function = blocked(bits, accuracy_level, has_zero_points)
    program = agrees(instruction_set, function, floats(11, 27 * 32), tolerance=1e-2 if in_bytes else 2e-6)
    assert program.steps[-1].arithmetic[0] == ("int8" if in_bytes else "float32")


@pytest.mark.parametrize("function", [blocked(4, 4, False), times(floats(864, 40)), times(np.float16(floats(864, 40)))])
def test_both_instruction_sets_share_their_weights(function):
    graph, _ = graph_of(function, floats(11, 864), named=True)
    both = bundle_of_graph(graph, list(TARGETS.values()))
    assert Weights(both).size == Weights(both.only(TARGETS["simd128"])).size
