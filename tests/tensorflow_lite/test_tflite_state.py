"""Variables that carry over between runs, and ranks that a run decides."""

import numpy as np
import pytest
from support.onnx_text import on_both_back_ends
from support.tflite_cases import CASES
from support.tflite_writer import Op, Subgraph, Tensor, fed, fixed, stream_on_litert, write

import webnn
from webnn.tools.compare import compare

RECURRENT = [name for name, case in CASES.items() if any(t.fields.get("IsVariable") for t in case.subgraphs[0].tensors)]
row = np.float32([1, 2])


def stream(content, runs, backend="reference"):
    model = webnn.load(content, webnn.create_context(backend))
    return [list(model.run(dict(zip(model.inputs, arrays))).values()) for arrays in runs]


def handle(name):
    tensor = Tensor(np.int32, fields={"Type": 13})
    return Op("VAR_HANDLE", [], [tensor], ("VarHandle", {"SharedName": name})), tensor


def adding(name, amount):
    """Operations that add to a variable, and the tensor with the sum."""
    (opening, variable), old, new = handle(name), Tensor(shape=(2,)), Tensor(shape=(2,))
    read, assign = Op("READ_VARIABLE", [variable], [old]), Op("ASSIGN_VARIABLE", [variable, new], [])
    return [opening, read, Op("ADD", [old, amount], [new]), assign], new


def reading(name):
    (opening, variable), value = handle(name), Tensor(shape=(2,))
    return [opening, Op("READ_VARIABLE", [variable], [value])], value


def assigning(name, value):
    opening, variable = handle(name)
    return [opening, Op("ASSIGN_VARIABLE", [variable, value], [])]


def once():
    return Op("CALL_ONCE", [], [], ("CallOnce", {"InitSubgraphIndex": 1}))


def initialiser():
    return Subgraph(assigning("v", np.float32([10, 20])))


def accumulator():
    return write(Subgraph([once(), *(steps := adding("v", fed(row, name="x")))[0]], outputs=[steps[1]]), initialiser())


def in_a_branch():
    x, (read, value), kept = fed(row), reading("v"), fed(row)
    call = Op("IF", [fed([True]), x], [Tensor(shape=(2,))], ("If", {"ThenSubgraphIndex": 2, "ElseSubgraphIndex": 3}))
    steps, total = adding("v", fed(row))
    branches = Subgraph(steps, outputs=[total]), Subgraph([Op("NEG", [kept], [Tensor(shape=(2,))])])
    return write(Subgraph([once(), call, *read], outputs=[value]), initialiser(), *branches)


def in_a_loop():
    """The handle goes round the loop, as TensorFlow's converter writes it."""
    (opening, variable), (read, value) = handle("v"), reading("v")
    inner, seen, count, left = handle("v")[1], handle("v")[1], fed(0), Tensor(np.int32)
    options = "While", {"CondSubgraphIndex": 2, "BodySubgraphIndex": 3}
    loop = Op("WHILE", [fed(0), variable], [Tensor(np.int32), handle("v")[1]], options)
    test = Subgraph([Op("GREATER", [remaining := fed(0), 0], [Tensor(bool)])], [remaining, seen])
    old, new = Tensor(shape=(2,)), Tensor(shape=(2,))
    steps = [Op("READ_VARIABLE", [inner], [old]), Op("ADD", [old, row], [new]), Op("ASSIGN_VARIABLE", [inner, new], [])]
    body = Subgraph([*steps, Op("SUB", [count, 1], [left])], [count, inner], [left, inner])
    return write(Subgraph([once(), opening, loop, *read], outputs=[value]), initialiser(), test, body)


def growing():
    (read, old), new = reading("v"), Tensor(shape=(4,))
    old.shape = ()  # LiteRT resizes only such a result.
    new.fields["ShapeSignature"] = np.int32([-1])
    join = Op("CONCATENATION", [old, fed(row)], [new], ("Concatenation", {}))
    return write(Subgraph([once(), *read, join, *assigning("v", new)], outputs=[new]), initialiser())


def initialised_late():
    (read, value) = reading("v")
    return write(Subgraph([*assigning("v", fed(row)), once(), *read], outputs=[value]), initialiser())


def assigned_on_request():
    x, (read, value), kept = fed(row), reading("v"), fed(row)
    call = Op(
        "IF", [fed([True]), fed(row)], [Tensor(shape=(2,))], ("If", {"ThenSubgraphIndex": 1, "ElseSubgraphIndex": 2})
    )
    branches = (
        Subgraph([*assigning("v", x), Op("NEG", [x], [Tensor(shape=(2,))])]),
        Subgraph([Op("NEG", [kept], [Tensor(shape=(2,))])]),
    )
    return write(Subgraph([call, *read], outputs=[value]), *branches)


def flagged(*flags):
    return [[np.array([flag]), row * scale] for scale, flag in enumerate(flags, 1)]


RESOURCES = {
    accumulator: ([[row], [row]], [[11, 22], [12, 24]]),
    in_a_branch: (flagged(True, False, True), [[11, 22], [11, 22], [14, 28]]),
    in_a_loop: ([[np.array(n, np.int32)] for n in (2, 0, 1)], [[12, 24], [12, 24], [13, 26]]),
    growing: ([[row], [-row]], [[10, 20, 1, 2], [10, 20, 1, 2, -1, -2]]),
    initialised_late: ([[row], [row]], [[10, 20], [1, 2]]),
    assigned_on_request: (flagged(True, False, True), [[1, 2], [1, 2], [3, 6]]),
}


@on_both_back_ends
@pytest.mark.parametrize("make", RESOURCES)
def test_resource_variables_carry_over(make, backend):
    runs, expected = RESOURCES[make]
    assert [result.tolist() for (result,) in stream(make(), runs, backend)] == expected


@pytest.mark.full
@pytest.mark.parametrize("make", RESOURCES)
def test_litert_does_the_same_with_resource_variables(make):
    runs, expected = RESOURCES[make]
    assert [result.tolist() for (result,) in stream_on_litert(make(), runs)] == expected


def test_reading_a_variable_before_it_is_assigned_is_an_error():
    with pytest.raises(TypeError, match='"v" has not been assigned'):
        stream(assigned_on_request(), flagged(False))


def test_a_variable_that_no_run_assigns_is_a_constant():
    (read, value) = reading("v")
    model = webnn.load(
        write(Subgraph([once(), *read, Op("ADD", [value, fed(row, name="x")], [Tensor()])]), initialiser())
    )
    assert [value.name for value in model.graph.inputs] == ["x"]
    assert [result.tolist() for result in model.run({"x": row}).values()] == [[11, 22]]


@pytest.mark.full
@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers_stream_as_in_litert(name, backend):
    case = CASES[name]
    runs = [[np.roll(array, shift) for array in case.arrays] for shift in range(4)]
    for results, expected in zip(stream(case.content, runs, backend), stream_on_litert(case.content, runs)):
        for result, wanted in zip(results, expected, strict=True):
            unit = np.abs(wanted).max() if wanted.dtype.kind == "f" else 1
            np.testing.assert_allclose(result.astype(float), wanted, rtol=0, atol=case.tolerance * unit)


def summing(*more):
    """A recurrent layer that adds up its inputs, for any batch."""
    x, y = Tensor(shape=(1, 1, 1), name="x", fields={"ShapeSignature": np.int32([-1, -1, 1])}), Tensor(name="y")
    inputs = [x, [[1.0]], [[1.0]], [0.0], Tensor(shape=(1, 1), fields={"IsVariable": True})]
    layer = Op("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, [y], ("SequenceRNN", {}))
    return write(Subgraph([layer, *(Op(kind, [y], [Tensor()]) for kind in more)], [x]))


@on_both_back_ends
@pytest.mark.parametrize("more", [(), ("SQUEEZE",)])
def test_a_recurrent_layer_goes_on_until_the_batch_changes(more, backend):
    shapes = (1, 1, 1), (1, 2, 1), (2, 1, 1), (2, 1, 1), (1, 1, 1)
    results = stream(summing(*more), [[np.ones(shape, np.float32)] for shape in shapes], backend)
    assert [result.ravel().tolist() for (result,) in results] == [[1], [2, 3], [1, 1], [2, 2], [1]]


def test_tools_leave_the_variables_alone(tmp_path):
    from webnn.tools.profile import profile

    model = webnn.load(accumulator())
    model.run({"x": row})
    assert compare(model, {"x": row}).agree
    assert profile(model, {"x": row}, runs=3).launches
    assert model.explain().placements
    webnn.export(model, tmp_path / "m.onnx")
    assert [result.tolist() for result in model.run({"x": row}).values()] == [[12, 24]]
    exported = webnn.load(tmp_path / "m.onnx", webnn.create_context("reference"))
    assert exported.run({"x": row, **model.new_state().arrays})["webnn.next_state.v"].tolist() == [11, 22]


def test_an_input_may_have_the_name_of_a_hidden_one():
    steps, total = adding("v", fed(row, name="webnn.state.v"))
    total.name = "webnn.next_state.v"
    content = write(Subgraph([once(), *steps], outputs=[total]), initialiser())
    assert [result.tolist() for (result,) in stream(content, [[row], [row]])] == [[11, 22], [12, 24]]


@on_both_back_ends
def test_squeeze_drops_a_batch_of_one(backend):
    x = Tensor(shape=(1, 1, 3), fields={"ShapeSignature": np.int32([-1, 1, 3])})
    arrays = [np.ones((batch, 1, 3), np.float32) for batch in (2, 1, 0, 5)]
    results = stream(write(Subgraph([Op("SQUEEZE", [x], [Tensor()])], [x])), [[array] for array in arrays], backend)
    assert [result.shape for (result,) in results] == [(2, 3), (3,), (0, 3), (5, 3)]


@on_both_back_ends
def test_squeeze_drops_a_single_detection(backend):
    found, indices, table = Tensor(np.int64), Tensor(np.int64), np.float32([[1, 2], [3, 4], [5, 6]])
    steps = [Op("WHERE", [fed([True] * 3)], [found]), Op("SQUEEZE", [found], [indices])]
    content = write(Subgraph([*steps, Op("GATHER", [fixed(table), indices], [Tensor()])]))
    results = stream(content, [[np.array(mask, bool)] for mask in ([1, 0, 1], [0, 1, 0], [0, 0, 0])], backend)
    assert [result.tolist() for (result,) in results] == [[[1, 2], [5, 6]], [3, 4], []]
