"""The definitions of the recurrent layers. `recurrence` has their decompositions.

Some internal options serve imported models. `sequence_lengths` gives each sample its own number of steps: beyond it
the state stands still and the sequence holds zeros. `clip` limits what goes into each gate's activation.
`coupled` makes an LSTM forget just as much as its input gate admits.
`peephole_after_update` lets an LSTM's output gate see the new cell state, as in ONNX, where WebNN shows it the old one.
"""

from collections.abc import Sequence
from typing import Any, Literal

from webnn.ir import Checker, Dim, Operand, TensorType, Value, operator, ranks, same_as
from webnn.ir.types import FLOATS, INDICES
from webnn.ops.activations import Activation

Direction = Literal["forward", "backward", "both"]
GruLayout = Literal["zrn", "rzn"]
LstmLayout = Literal["iofg", "ifgo"]
Activations = Sequence[Literal["relu", "sigmoid", "tanh"] | Activation]

_RANK_1, _RANK_2, _RANK_3 = (same_as("input", ranks(rank, rank)) for rank in (1, 2, 3))
_CELL: dict[str, Any] = {
    "input": Operand(FLOATS, ranks(2, 2)),
    "weight": _RANK_2,
    "recurrent_weight": _RANK_2,
    "hidden_state": _RANK_2,
    "bias": _RANK_1,
    "recurrent_bias": _RANK_1,
}
_LAYER: dict[str, Any] = {
    "input": Operand(FLOATS, ranks(3, 3)),
    "weight": _RANK_3,
    "recurrent_weight": _RANK_3,
    "bias": _RANK_2,
    "recurrent_bias": _RANK_2,
    "initial_hidden_state": _RANK_3,
    "sequence_lengths": Operand(INDICES, ranks(1, 1)),
}


def _state_type(check: Checker, gates: int, functions: int, leading: Sequence[Dim] = ()) -> TensorType:
    """Checks the operands and options that all of these operators share."""
    given = check.arguments
    *_, batch, features = given["input"].shape
    hidden = given["hidden_size"]
    check.at_most(1, hidden, "hidden_size must be at least {}, not {}")
    check.length("activations", given["activations"], functions)
    check.settle(activations=[Activation(item) if isinstance(item, str) else item for item in given["activations"]])
    shapes = {
        "weight": (gates * hidden, features),
        "recurrent_weight": (gates * hidden, hidden),
        "peephole_weight": (3 * hidden,),
        **dict.fromkeys(["bias", "recurrent_bias"], (gates * hidden,)),
        **dict.fromkeys(["hidden_state", "cell_state", "initial_hidden_state", "initial_cell_state"], (batch, hidden)),
    }
    for name, shape in shapes.items():
        if given.get(name) is not None:
            check.same_shape(given[name].shape, (*leading, *shape), name)
    return TensorType(given["input"].dtype, (*leading, batch, hidden))


def _layer_types(check: Checker, gates: int, functions: int, states: int) -> list[TensorType]:
    given = check.arguments
    steps, batch, _ = given["input"].shape
    check.equal(steps, given["steps"], "the input has {} steps, but steps is {}")
    if given["sequence_lengths"] is not None:
        check.same_shape(given["sequence_lengths"].shape, [batch], "sequence_lengths")
    state = _state_type(check, gates, functions, [2 if given["direction"] == "both" else 1])
    return [state] * states + [TensorType(state.dtype, (steps, *state.shape))] * given["return_sequence"]


@operator(internal=["sequence_lengths", "clip"], **_LAYER)
def rnn(
    check: Checker,
    input: Value,
    weight: Value,
    recurrent_weight: Value,
    steps: Dim,
    hidden_size: int,
    *,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    initial_hidden_state: Value | None = None,
    return_sequence: bool = False,
    direction: Direction = "forward",
    activations: Activations = ("tanh",),
    sequence_lengths: Value | None = None,
    clip: float | None = None,
) -> Sequence[TensorType]:
    """A recurrent layer without gates. Its operands and results are laid out as those of `gru`."""
    return _layer_types(check, gates=1, functions=1, states=1)


@operator(internal=["sequence_lengths", "clip"], **_LAYER)
def gru(
    check: Checker,
    input: Value,
    weight: Value,
    recurrent_weight: Value,
    steps: Dim,
    hidden_size: int,
    *,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    initial_hidden_state: Value | None = None,
    reset_after: bool = True,
    return_sequence: bool = False,
    direction: Direction = "forward",
    layout: GruLayout = "zrn",
    activations: Activations = ("sigmoid", "tanh"),
    sequence_lengths: Value | None = None,
    clip: float | None = None,
) -> Sequence[TensorType]:
    """Run `gru_cell` over an input of [steps, batch, features]. Weights and states have a first axis of directions.

    Gives the last hidden state and, with `return_sequence`, the hidden state at each step.
    """
    return _layer_types(check, gates=3, functions=2, states=1)


@operator(**_CELL)
def gru_cell(
    check: Checker,
    input: Value,
    weight: Value,
    recurrent_weight: Value,
    hidden_state: Value,
    hidden_size: int,
    *,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    reset_after: bool = True,
    layout: GruLayout = "zrn",
    activations: Activations = ("sigmoid", "tanh"),
) -> TensorType:
    """One step of a gated recurrent unit. `layout` orders the update (z), reset (r) and new (n) gates' weights."""
    return _state_type(check, gates=3, functions=2)


@operator(
    internal=["sequence_lengths", "clip", "coupled", "peephole_after_update"],
    **_LAYER,
    peephole_weight=_RANK_2,
    initial_cell_state=_RANK_3,
)
def lstm(
    check: Checker,
    input: Value,
    weight: Value,
    recurrent_weight: Value,
    steps: Dim,
    hidden_size: int,
    *,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    peephole_weight: Value | None = None,
    initial_hidden_state: Value | None = None,
    initial_cell_state: Value | None = None,
    return_sequence: bool = False,
    direction: Direction = "forward",
    layout: LstmLayout = "iofg",
    activations: Activations = ("sigmoid", "tanh", "tanh"),
    sequence_lengths: Value | None = None,
    clip: float | None = None,
    coupled: bool = False,
    peephole_after_update: bool = False,
) -> Sequence[TensorType]:
    """Run `lstm_cell` over an input of [steps, batch, features]. Weights and states have a first axis of directions.

    Gives the last hidden state, the last cell state and, with `return_sequence`, the hidden state at each step.
    """
    return _layer_types(check, gates=4, functions=3, states=2)


@operator(**_CELL, cell_state=_RANK_2, peephole_weight=_RANK_1)
def lstm_cell(
    check: Checker,
    input: Value,
    weight: Value,
    recurrent_weight: Value,
    hidden_state: Value,
    cell_state: Value,
    hidden_size: int,
    *,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    peephole_weight: Value | None = None,
    layout: LstmLayout = "iofg",
    activations: Activations = ("sigmoid", "tanh", "tanh"),
) -> Sequence[TensorType]:
    """One step of a long short-term memory, which gives the new hidden and cell states.

    `layout` orders the input (i), output (o), forget (f) and cell (g) gates' weights. Peepholes are always i, o, f.
    """
    return [_state_type(check, gates=4, functions=3)] * 2
