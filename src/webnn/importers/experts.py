"""A mixture of experts, as a loop over just those that some token has chosen."""

from collections.abc import Callable

from webnn import ops
from webnn.importers import static
from webnn.importers.shaping import filled, flattened, gathered, unsqueezed
from webnn.ir import Builder, Constant, Dim, TensorType, Value, dims
from webnn.ir.types import boolean, int64

_LEAST_ROWS = 24
"""Enough rows that reading an expert's weights once more costs little beside multiplying them."""


def member(stack: Value, index: Dim) -> Value:
    """One expert's part of `stack`. The CPU's products read it in place from the whole, if that is a constant."""
    return ops.reshape(ops.slice_axis(stack, 0, index, 1), stack.shape[1:])


def mixture(tokens: Value, choices: Value, shares: Value, count: int, expert: Callable[[Value, Dim], Value]) -> Value:
    """For each row of `tokens`, the sum of what its `choices` among `count` experts make of it, times its `shares`.

    `expert(rows, index)` applies one expert. The choices are sorted by expert and cut into batches of one size, of
    which an expert's last is partly empty, so that the loop can stack its results and never copies earlier ones.
    """
    (token_count, width), chosen = tokens.shape, choices.shape[1]
    total = token_count * chosen
    capacity = dims.maximum(dims.minimum(token_count, dims.maximum(2 * dims.ceildiv(total, count), _LEAST_ROWS)), 1)
    batch_size = static.as_scalar(capacity)

    experts, order = ops.top_k(flattened(choices), total, largest=False)
    ones, valid = filled(1, int64, [total]), ops.IndexRule.VALID
    loads = ops.scatter_elements(filled(0, int64, [count]), experts, ones, rule=valid, reduction="add")
    batches = (loads + batch_size - 1) / batch_size
    first_choices = ops.cumulative_sum(loads, 0, exclusive=True)
    first_batches = ops.cumulative_sum(batches, 0, exclusive=True)
    sources = order / static.as_scalar(chosen)

    with Builder.active().region() as body:
        batch = body.input("iteration", TensorType(int64, ()))
        index = ops.reduce_sum(ops.cast(first_batches <= batch, int64)) - 1
        done = (batch - gathered(first_batches, index)) * batch_size
        size = ops.dimension_of(ops.min(gathered(loads, index) - done, batch_size), 1)
        rows = gathered(tokens, gathered(sources, ops.iota(size) + (gathered(first_choices, index) + done)))
        results = expert(rows, ops.dimension_of(index, 0, count - 1))
        graph = body.finish([Constant.of(True, boolean), ops.lengthen(results, 0, capacity)])
    (stack,) = ops.loop(ops.reduce_sum(batches), None, [], body=graph)

    places = ops.iota(total) + gathered(first_batches * batch_size - first_choices, experts)
    places = ops.reshape(ops.scatter_elements(places, order, places, rule=valid), choices.shape)
    results = gathered(ops.reshape(stack, [stack.shape[0] * capacity, width]), places)
    return ops.reduce_sum(results * unsqueezed(shares, 2), axes=[1])
