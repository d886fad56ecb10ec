"""Operations that several file formats have, and that the graph composes from others."""

from collections.abc import Sequence

from webnn import ops
from webnn.errors import InvalidModelError
from webnn.importers import static
from webnn.importers.shaping import filled, iota_along, widened
from webnn.ir import Constant, Dim, Symbolic, Value, dims
from webnn.ir.types import boolean, float64, int32, int64
from webnn.passes.folding import known_dimensions


def reshaped(input: Value, target: Sequence[Dim | Value]) -> Value:
    """A reshape to sizes that may be computed, of which one may be -1 for whatever is left."""
    if target.count(-1) > 1:
        raise InvalidModelError("only one size may be -1")
    if -1 not in target and any(isinstance(size, Value) for size in target):
        target = _with_inferred_at_run_time(target, input.type.size)
    sizes = [ops.dimension_of(size) if isinstance(size, Value) else size for size in target]
    rest = dims.floordiv(input.type.size, dims.product(size for size in sizes if size != -1)) if -1 in sizes else 0
    return ops.reshape(input, [rest if size == -1 else size for size in sizes])


def _with_inferred_at_run_time(target: Sequence[Dim | Value], count: Dim) -> list[Dim | Value]:
    product = static.as_scalar(dims.product(size for size in target if not isinstance(size, Value)))
    for size in target:
        product = product * ops.abs(size) if isinstance(size, Value) else product
    rest = static.as_scalar(count) / product
    return [ops.select(size.equals(-1), rest, size) if isinstance(size, Value) else size for size in target]


def sliced(
    input: Value,
    axes: Sequence[int],
    starts: Sequence[Dim],
    ends: Sequence[Dim],
    steps: Sequence[int],
    *,
    as_in_python: bool = False,
) -> Value:
    """Negative bounds count from the end. A backward slice that starts before the axis is empty only `as_in_python`."""
    if not len(starts) == len(ends) == len(set(axes)) == len(axes) == len(steps) or 0 in steps:
        raise InvalidModelError("each axis needs one start, one end and one step that is not 0")
    offsets: list[Dim] = [0] * input.rank
    spans, strides = list(input.shape), [1] * input.rank
    for axis, start, end, step in zip(axes, starts, ends, steps):
        extent = input.shape[axis]
        if step > 0:
            first, stop = _position(start, extent, 0, extent), _position(end, extent, 0, extent)
        else:
            first = _position(end, extent, -1, extent - 1) + 1
            stop = _position(start, extent, -1 if as_in_python else 0, extent - 1) + 1
        offsets[axis], spans[axis] = first, static.tamed(dims.maximum(stop - first, 0))
        strides[axis] = min(abs(step), static.FAR, max(dims.high(extent), 1))
    if not (backward := [axis for axis, step in zip(axes, steps) if step < 0]):
        return ops.slice(input, offsets, spans, strides=strides)
    turned = ops.reverse(ops.slice(input, offsets, spans), axes=backward)
    return ops.slice(turned, [0] * input.rank, spans, strides=strides)


def _is_open(bound: int, extent: Dim) -> bool:
    """Exporters write int32's limits for a bound that is left out, whatever the axis."""
    return abs(bound) >= min(dims.high(extent) + 1, static.FAR) or abs(bound) in (dims.MAX_SIZE, dims.MAX_SIZE + 1)


def _position(bound: Dim, extent: Dim, lowest: Dim, highest: Dim) -> Dim:
    if isinstance(bound, int) and not isinstance(extent, int) and _is_open(bound, extent):
        return highest if bound > 0 else dims.minimum(lowest, highest)
    return static.tamed(dims.minimum(dims.maximum(static.from_front(bound, extent), lowest), highest))


def padded_with(input: Value, before: Sequence[Dim], after: Sequence[Dim], filler: Value) -> Value:
    filler = static.scalar(filler)
    if isinstance(filler, Constant):
        return ops.pad(input, before, after, value=filler.array.item())
    inside = ops.pad(filled(True, boolean, input.shape), before, after)
    return ops.select(inside, ops.pad(input, before, after), filler)


def reversed_within(input: Value, lengths: Value, time: int, batch: int) -> Value:
    """Reverses the first `lengths[i]` steps of each sequence `i`."""
    steps = iota_along(time, input.shape)
    lengths = ops.reshape(ops.cast(lengths, int64), [input.shape[batch], *[1] * (input.rank - batch - 1)])
    sources = ops.expand(ops.select(steps < lengths, lengths - 1 - steps, steps), input.shape)
    return ops.gather_elements(input, sources, axis=time, rule=ops.IndexRule.STRICT)


def number_range(start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = map(static.scalar, (start, limit, delta))
    first, last, step = map(_whole, (start, limit, delta))
    if first is not None and last is not None and step is not None:
        if step == 0:
            raise InvalidModelError("delta is 0")
        count = dims.maximum(dims.ceildiv(last - first, step) if dims.low(step) > 0 else -((first - last) // step), 0)
    else:
        static.forbid(delta.equals(0), "delta is 0")
        wide = float64 if start.dtype.is_float else int64
        span, stride = ops.cast(ops.cast(limit, wide) - ops.cast(start, wide), float64), ops.cast(delta, float64)
        (count,) = static.dimensions_of(ops.ceil(ops.relu(span / stride)))
    start, delta = widened(start), widened(delta)
    return ops.cast(ops.cast(ops.iota(count), start.dtype) * delta + start, limit.dtype)


def _whole(number: Value) -> Dim | None:
    """The size that a scalar is known to equal. Exporters cast sizes to floats to count in floats."""
    if isinstance(number, Constant):
        is_whole = float(number.array).is_integer()
    else:
        cast = number.made_by(ops.cast)
        is_whole = not number.dtype.is_float or (cast is not None and not cast["input"].dtype.is_float)
    if not is_whole:
        return None
    (element,) = static.elements_of(number)
    return None if isinstance(element, Value) else element


def floored_remainder(a: Value, b: Value) -> Value:
    """The remainder that has the sign of `b`."""
    if a.type.size == b.type.size == 1 and a.dtype in (int32, int64):
        (size,), (divisor,) = known_dimensions(a) or [0], known_dimensions(b) or [0]
        if isinstance(size, Symbolic) and dims.low(divisor) > 0:
            return ops.cast(ops.dimensions([size % divisor], [1] * max(a.rank, b.rank)), a.dtype)
    rest = ops.remainder(a, b)
    if not a.dtype.is_signed:
        return rest
    zero = ops.select(b < 0, a.like(-0.0), a.like(0))
    return ops.select(rest.equals(0), zero, ops.select((rest < 0) ^ (b < 0), rest + b, rest))
