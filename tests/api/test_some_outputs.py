"""A run that names some outputs computes only what those need, in the one compiled program."""

import itertools

import numpy as np
import onnx.parser
import pytest
from support.kernels import compiled
from support.random_graphs import random_case

import webnn
import webnn.onnxruntime
from webnn.errors import BadIndexError, NotSupportedError, OperationError

HEADS = """
<ir_version: 9, opset_import: ["": 18]>
heads (float[n, n] x, int64[1] index, int64 trips) => (float[1, n] picked, float[n, n] square, float[n, n] looped, float[n, n] other) {
    trunk = Tanh(x)
    product = MatMul(trunk, x)
    picked = Gather(product, index)
    square = MatMul(trunk, trunk)
    looped = Loop(trips, , square) <body = body (int64 i, bool go, float[n, n] a) => (bool on, float[n, n] b) {
        on = Identity(go)
        b = Neg(a)
    }>
    other = Add(trunk, x)
}
"""  # noqa: E501
X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)
FEEDS = {"x": X, "index": np.array([1]), "trips": np.array(3)}
BAD_INDEX, ENDLESS = {"index": np.array([9])}, {"trips": np.array(2**62)}


@pytest.fixture(scope="module")
def session():
    return webnn.onnxruntime.InferenceSession(onnx.parser.parse_model(HEADS).SerializeToString())


def test_every_subset_in_any_order_comes_from_one_program(session):
    model = session.model
    everything = model.run(FEEDS)
    for names in (names for count in range(5) for names in itertools.permutations(everything, count)):
        model.run(FEEDS | {"x": -X})
        results = model.run(FEEDS, names)
        assert list(results) == list(names)
        assert all(np.array_equal(results[name], everything[name]) for name in names)
    assert len(model.executables) == 1


def test_other_outputs_are_not_computed(session):
    results = session.model.run(FEEDS | BAD_INDEX | ENDLESS, ["other", "square"], timeout=20)
    np.testing.assert_allclose(results["square"], np.tanh(X) @ np.tanh(X), atol=1e-6)
    np.testing.assert_array_equal(session.run(["looped"], FEEDS | BAD_INDEX)[0], -results["square"])
    with pytest.raises(BadIndexError):
        session.model.run(FEEDS | BAD_INDEX | ENDLESS, ["picked"], timeout=20)
    assert all(result is not None for result in session.run(None, FEEDS))


def test_a_head_is_skipped_though_a_later_one_reads_its_operand(session):
    program = session.model.executable.program
    table = program.instructions_without({"picked", "square", "looped"})
    kept = [step.description for step in program.steps if table[step.position] == program.instructions[step.position]]
    assert not any("matmul" in description for description in kept)


@pytest.mark.full
@pytest.mark.parametrize("in_place", [False, True])
def test_a_state_gets_the_caches_that_the_caller_leaves_out(in_place):
    text = """
    <ir_version: 9, opset_import: ["": 18]>
    step (float[1, 1, 1, 4] x, float[1, 1, p, 4] past_0) => (float[1, 1, 1, 4] y, float[1, 1, q, 4] present_0) {
        y = Neg(x)
        present_0 = Concat<axis = 2>(past_0, x)
    }
    """
    model = webnn.load(onnx.parser.parse_model(text), webnn.create_context(cache_in_place=in_place))
    state, rows = model.new_state(), X.reshape(4, 1, 1, 1, 4)
    for row in rows[:3]:
        assert list(model.run({"x": row}, ["y"], state=state)) == ["y"]
    np.testing.assert_array_equal(model.run({"x": rows[3]}, ["present_0"], state=state)["present_0"][0, 0], X)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(0, 400, 10))
def test_each_output_of_a_random_graph_is_the_same_alone(seed):
    case = random_case(seed)
    for feeds in case.runs[:1]:
        try:
            everything = (executable := compiled(case.graph)).run(feeds)
        except (TypeError, OperationError, NotSupportedError):
            pytest.skip("the whole graph refuses these inputs")
        for name, expected in everything.items():
            executable.release_memory()
            for workspace in executable._idle:
                for block in workspace.survey():
                    if not any(np.shares_memory(block.memory, result) for result in everything.values()):
                        block.memory[:] = 0xFF
            alone = executable.run_without(feeds, frozenset(everything) - {name})[name]
            assert alone.tobytes() == expected.tobytes()
