"""The kernel for recurrent layers, against the reference."""

import numpy as np
import pytest
from support.kernels import assert_same, compiled, graph_of

from webnn import ops
from webnn.compiler.isa import available_instruction_sets
from webnn.ir import Constant
from webnn.ops.activations import Activation

CELLS = {"rnn": (ops.rnn, 1, {}), "gru": (ops.gru, 3, {}), "lstm": (ops.lstm, 4, {})}
CELLS["gru_reset_before"] = ops.gru, 3, {"reset_after": False, "layout": "rzn"}


def layer(cell, steps, batch, units, direction="forward", named=False, dtype=np.float32, lengths=None, **options):
    operator, gates, own = CELLS[cell]
    rng, ways = np.random.default_rng(units), 2 if direction == "both" else 1

    def numbers(*shape, scale=1):
        return (rng.standard_normal(shape) * scale).astype(dtype)

    weights = [Constant(numbers(ways, gates * units, terms, scale=terms**-0.5)) for terms in (5, units)]
    options = {name: Constant(numbers(ways, gates * units)) for name in ("bias", "recurrent_bias")} | own | options

    def function(x, hidden, *rest):
        states = {"initial_hidden_state": hidden} | ({"initial_cell_state": -hidden} if cell == "lstm" else {})
        sizes = x.shape[0], units
        given = dict(zip(["sequence_lengths"], rest))
        return operator(x, *weights, *sizes, direction=direction, return_sequence=True, **states, **given, **options)

    rest = [] if lengths is None else [np.array(lengths, np.int32)]
    return graph_of(function, numbers(steps, batch, 5), numbers(ways, batch, units), *rest, named=named)


def recurrent_steps(executable):
    return [step for step in executable.program.steps if step.kernel.startswith("Recurrence")]


def check(graph, feeds, **how):
    executable = compiled(graph, **how)
    assert len(recurrent_steps(executable)) == 1
    assert_same(executable, graph, feeds, tolerance=5e-6)
    return executable


@pytest.mark.parametrize("cell", ["lstm", "gru_reset_before"])
def test_a_layer_is_one_launch(cell):
    graph, feeds = layer(cell, 11, 3, 37, "both", lengths=[11, 0, 4])
    (launches,) = check(graph, feeds).trace(feeds, 1)
    assert sum(step.kernel.startswith("Recurrence") for step, _, _ in launches) == 1


@pytest.mark.full
@pytest.mark.parametrize("instruction_set", available_instruction_sets())
@pytest.mark.parametrize("cell", CELLS)
def test_any_batch_and_length(cell, instruction_set):
    graph, feeds = layer(cell, 9, 13, 70, "both", named=True)
    executable = check(graph, feeds, instruction_set=instruction_set)
    for steps, batch in [(0, 2), (3, 0), *((2, batch) for batch in range(1, 7))]:
        assert_same(executable, graph, {"x0": feeds["x0"][:steps, :batch], "x1": feeds["x1"][:, :batch]}, 5e-6)


@pytest.mark.full
@pytest.mark.parametrize(("cell", "units"), [("lstm", 300), ("gru", 790), ("gru_reset_before", 400), ("rnn", 800)])
def test_threads_share_a_long_step_and_change_no_bit(cell, units):
    graph, feeds = layer(cell, 6, 3, units, "backward", lengths=[6, 2, 9])
    alone, shared = (check(graph, feeds, threads=threads).run(feeds) for threads in (1, 5))
    for name, result in alone.items():
        np.testing.assert_array_equal(shared[name], result)


@pytest.mark.full
def test_narrow_floats_and_other_activations():
    check(*layer("lstm", 9, 2, 20, dtype=np.float16, layout="ifgo", activations=["sigmoid", "relu", "tanh"]))


@pytest.mark.full
def test_a_nan_stays_in_its_sample():
    graph, feeds = layer("gru", 9, 4, 21, "both")
    feeds["x0"][4, 1, 0] = np.nan
    sequence = check(graph, feeds).run(feeds)["1"]
    assert np.isnan(sequence[:, :, 1]).any() and np.isfinite(sequence[:, :, [0, 2, 3]]).all()


@pytest.mark.full
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"clip": 0.5}, "a clip"),
        ({"coupled": True}, "coupled gates"),
        ({"peephole_weight": Constant(np.ones((1, 18), np.float32))}, "peepholes"),
        ({"activations": [Activation("softsign"), "tanh", "tanh"]}, "the activation softsign"),
    ],
)
def test_rare_options_take_the_loop_and_say_why(options, reason):
    graph, feeds = layer("lstm", 9, 2, 6, **options)
    executable = compiled(graph)
    assert not recurrent_steps(executable)
    assert f"it has {reason}" in [choice.declined.get("recurrent kernel") for choice in executable.program.choices]
    assert_same(executable, graph, feeds, tolerance=5e-6)
