"""The operators that exist only inside the compiler. Rewrites make them, and kernels or loop nests compute them."""

from collections.abc import Sequence
from typing import Any, Literal

from webnn import ops
from webnn.ir import Checker, DataType, Dim, TensorType, Value, operator
from webnn.ir.types import ANY, float32, float64, int16, int32, uint8
from webnn.ops.axiswise import with_size
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import unary
from webnn.ops.recurrent import Direction
from webnn.ops.windows import Padding, convolved_type, window_counts
from webnn.reference import activations
from webnn.reference.registry import implements


@operator(input=ANY)
def channels_first(check: Checker, input: Value) -> TensorType:
    """Moves the last axis to second place. A reader that can work channels-last takes the input instead."""
    return TensorType(input.dtype, (input.shape[0], input.shape[-1], *input.shape[1:-1]))


@decomposes(channels_first)
def _transpose_back(input: Value) -> Value:
    return ops.transpose(input, permutation=(0, input.rank - 1, *range(1, input.rank - 1)))


@operator(input=frozenset({float32}))
def narrowed(check: Checker, input: Value, data_type: DataType) -> TensorType:
    """A cast that changes no value, so its reader may take the wide tensor instead."""
    return TensorType(data_type, input.shape)


@decomposes(narrowed)
def _narrow(input: Value, data_type: DataType) -> Value:
    return ops.cast(input, data_type)


@operator(a=ANY, b=ANY)
def narrow_matmul(check: Checker, a: Value, b: Value, *, block: int = 0) -> TensorType:
    """The rows of `a` are whole steps of a format. `b` is a constant, or int32 words of two terms each.

    With `block`, both are as `round_to_int16` makes them.
    """
    batch = check.broadcast(a.shape[:-2], b.shape[:-2])
    return TensorType(float32 if a.dtype.is_float or block else int32, (*batch, a.shape[-2], b.shape[-1]))


@operator(input=ANY, filter=ANY, fill=ANY)
def narrow_convolution(
    check: Checker,
    input: Value,
    filter: Value,
    fill: Value,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
    groups: int,
    block: int = 0,
) -> TensorType:
    """Channels-last, with a constant filter and whole steps of channels. `fill` is a row of the window's padding."""
    window: dict[str, Any] = {"strides": strides, "dilations": dilations, "padding": padding, "groups": groups}
    shape = ops.convolution.rule(check, input, filter, **window, channels_last=True).shape
    return TensorType(float32 if input.dtype.is_float or block else int32, shape)


@operator(input=frozenset({float32}))
def round_to_int16(check: Checker, input: Value, *, block: int) -> TensorType:
    """Each `block` elements of the last axis become as many levels, and then the two halves of a float32 scale."""
    return TensorType(int16, (*input.shape[:-1], input.shape[-1] // block * (block + 2)))


@operator(input=frozenset({float32}))
def quantization_parameters(check: Checker, input: Value) -> TensorType:
    """The scale and the zero point that `dynamic_quantize_linear` chooses."""
    return TensorType(float32, (2,))


@operator(input=frozenset({float32}))
def quantize_rows(check: Checker, input: Value) -> Sequence[TensorType]:
    """The three results of `quantized_rows` along the last axis, whose size is fixed."""
    for_each_row = TensorType(float32, (*input.shape[:-1], 1))
    return TensorType(uint8, input.shape), for_each_row, for_each_row


@operator(input=frozenset({float32}))
def whole_numbers(check: Checker, input: Value) -> TensorType:
    """A cast that loses nothing, so a reader that wants floats may take the input instead."""
    return TensorType(int32, input.shape)


@decomposes(whole_numbers)
def _cast_whole_numbers(input: Value) -> Value:
    return ops.cast(input, int32)


@operator(input=frozenset({float32}), filter=frozenset({float32}))
def planar_convolution(check: Checker, input: Value, filter: Value, *, dilations: Sequence[int]) -> TensorType:
    """Channels-first, without padding, strides or groups."""
    count = len(dilations)
    return convolved_type(check, input, filter.shape, None, [1] * count, dilations, [(0, 0)] * count, 1, False)


@operator(input=frozenset({float32}))
def planar_max_pool(
    check: Checker, input: Value, *, window: Sequence[int], strides: Sequence[int], padding: Padding
) -> TensorType:
    """Of channels-first images, without dilations. Every window holds a pixel."""
    counts = window_counts(check, input.shape[2:], window, strides, (1, 1), padding)
    return TensorType(float32, (*input.shape[:2], *counts))


@operator(past=ANY, new=ANY, starts=ANY, effect=True)
def extend_in_place(check: Checker, past: Value, new: Value, starts: Value, *, length: Dim) -> TensorType:
    """`extend_cache`, but it overwrites `past`, an input that has room for `length` rows and no other reader."""
    return TensorType(past.dtype, with_size(new.shape, 2, length))


Cell = Literal["rnn", "gru", "gru_reset_before", "lstm"]


@operator(
    projected=ANY, recurrent_weight=ANY, recurrent_bias=ANY, hidden_state=ANY, cell_state=ANY, sequence_lengths=ANY
)
def recurrent_states(
    check: Checker,
    projected: Value,
    recurrent_weight: Value,
    recurrent_bias: Value | None,
    hidden_state: Value,
    cell_state: Value | None,
    sequence_lengths: Value | None,
    *,
    cell: Cell,
    layout: str,
    activations: Sequence[str],
    direction: Direction,
) -> TensorType:
    """A recurrent layer, from its input's projection of [step, sample, direction, gate × unit].

    The result is [row, direction, sample, unit]. Row t + 1 has the hidden state after the input's step t, which stands
    still beyond a sample's length. The row before a direction's first step has `hidden_state`. The two rows from
    steps + 2 on are for the cell's own use, and an LSTM leaves its cell state in the first.
    """
    return TensorType(float32, (projected.shape[0] + 4, *hidden_state.shape))


normal_cdf = unary("normal_cdf", frozenset({float32, float64}), "(1 + erf(x / sqrt(2))) / 2.")
implements(normal_cdf)(activations.normal_cdf)

logistic = unary("logistic", frozenset({float32}), "`sigmoid` as one function.")
implements(logistic)(activations.sigmoid)


MARKERS = (channels_first, narrowed, whole_numbers)
"""These put off a transpose or a cast that a later reader may not need. None reaches a kernel."""
