"""Resizing, in every way that ONNX defines."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal, get_args

from webnn.ir import Checker, Constant, DataType, Dim, Operand, TensorType, Value, dims, operator, ranks
from webnn.ir.types import ANY, NUMBERS, float32, float64, int64
from webnn.ops import elementwise
from webnn.ops.axiswise import along, repeat_each, with_size
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast, round_even, select
from webnn.ops.movement import reshape, slice_axis
from webnn.ops.reduction import reduce_sum
from webnn.ops.resize_coordinates import ResizeCoordinates, ResizedAxis, SourceCoordinates
from webnn.ops.sizes import iota, size_as

ResizeMode = Literal["nearest", "linear", "cubic"]
ResizeRounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_NEGLIGIBLE = 2.0**-60
"""Too small to change a sum in float64. Unlike 0, it keeps an infinity from becoming NaN."""
_VECTOR = Operand(frozenset({float32}), ranks(1, 1))


@operator(input=Operand(ANY, ranks(1)), scales=_VECTOR, region=_VECTOR)
def resize(
    check: Checker,
    input: Value,
    scales: Value | None = None,
    region: Value | None = None,
    *,
    axes: Sequence[int],
    sizes: Sequence[Dim],
    mode: ResizeMode = "nearest",
    coordinates: ResizeCoordinates = "half_pixel",
    rounding: ResizeRounding = "round_prefer_floor",
    cubic_coefficient: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    extrapolation_value: float = 0,
) -> TensorType:
    """Interpolate each of `axes` to its entry in `sizes`. The options mean what they do in ONNX's Resize.

    Coordinates are mapped by `scales`, one an axis, or else by the ratio of the sizes. `region` holds the axes' starts
    and then their ends, as fractions, for "tf_crop_and_resize". Interpolated integers are rounded and saturate.
    A sample whose weight is 0 is not read. The defaults are the sampling of WebNN's `resample2d`.
    """
    check.axes(axes, input.rank)
    check.length("sizes", sizes, len(axes))
    for option, allowed in (mode, ResizeMode), (coordinates, ResizeCoordinates), (rounding, ResizeRounding):
        check.that(option in get_args(allowed), f"{option!r} is none of {', '.join(get_args(allowed))}")
    check.that(mode == "nearest" or input.dtype in NUMBERS, f"{input.dtype} cannot be interpolated")
    check.that((region is None) != (coordinates == "tf_crop_and_resize"), "tf_crop_and_resize alone takes a region")
    if scales is not None:
        check.same_shape(scales.shape, [len(axes)], "scales")
    if region is not None:
        check.same_shape(region.shape, [2 * len(axes)], "region")
    shape = list(input.shape)
    for axis, size in zip(axes, sizes):
        check.sizes(size)
        check.at_most(dims.minimum(size, 1), shape[axis], "resizing needs at least {} element, but the axis has {}")
        check.at_most(shape[axis], dims.MAX_SIZE, "an axis of {} elements is over the limit of {} for resizing")
        shape[axis] = size
    return TensorType(input.dtype, shape)


def _nearest(input: Value, axis: ResizedAxis, coordinates: ResizeCoordinates, rounding: ResizeRounding) -> Value:
    centered = coordinates in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
    floored = coordinates in ("asymmetric", "tf_half_pixel_for_nn") and rounding == "floor"
    if (floored or (centered and rounding.startswith("round"))) and (factor := axis.whole_factor()):
        return repeat_each(input, axis.index, factor)
    below, rest, unit = axis.sources(coordinates)
    if rounding == "floor":
        return axis.read(input, below)
    if rounding == "ceil":
        goes_up = rest > 0
    else:
        goes_up = rest * 2 >= unit if rounding == "round_prefer_ceil" else rest * 2 > unit
    return axis.read(input, below + cast(goes_up, int64))


def _fraction(part: Value, unit: Value, dtype: DataType) -> Value:
    return cast(part, dtype) / cast(unit, dtype)


def interpolation_weight(gap: Value, unit: Value, dtype: DataType, cubic_coefficient: float | None) -> Value:
    """The weight of a sample at the distance `gap / unit`: linear, or by Keys's cubic if its coefficient is given.

    How far that is from 1 and 2 is found before anything rounds, so that a small weight has a small error.
    """
    gap, a = elementwise.abs(gap), cubic_coefficient
    to_one = _fraction(unit - gap, unit, dtype)
    if a is None:
        return elementwise.max(to_one, to_one.like(0))
    d, to_two = _fraction(gap, unit, dtype), _fraction(unit * 2 - gap, unit, dtype)
    near, far = to_one * (1 + d - (a + 2) * d * d), -a * to_one * to_two * to_two
    return select(to_one > 0, near, select(to_two > 0, far, d.like(0)))


def weighted(samples: Value, weights: Value) -> Value:
    """Their product, in which a sample of weight 0 is not read: it gives 0 even if it is NaN or infinite."""
    return select(weights.equals(0), samples.like(0), samples * weights)


def _linear(input: Value, axis: ResizedAxis, sources: SourceCoordinates) -> Value:
    """Quicker than `weighted`: an output on a sample reads it twice, the second time with a negligible weight."""
    below, rest, unit = sources
    share, is_between = _fraction(rest, unit, input.dtype), rest > 0
    first = axis.read(input, below) * along(_fraction(unit - rest, unit, input.dtype), axis.index, input.rank)
    weights = along(select(is_between, share, share.like(_NEGLIGIBLE)), axis.index, input.rank)
    return first + axis.read(input, below + cast(is_between, int64)) * weights


def _filtered(
    input: Value,
    axis: ResizedAxis,
    sources: SourceCoordinates,
    cubic_coefficient: float | None,
    exclude_outside: bool,
    antialias: bool,
) -> Value:
    reach: Dim = 1 if cubic_coefficient is None else 2
    below, rest, unit = reshape(sources.below, (axis.new, 1)), reshape(sources.rest, (axis.new, 1)), sources.unit
    if antialias:  # A given scale is within half an element of the ratio of the sizes.
        reach = dims.maximum(reach, dims.ceildiv(2 * reach * axis.old, dims.maximum(2 * axis.new - 1, 1)))
    steps = iota(2 * reach) - size_as(reach - 1, int64)
    positions, gaps = below + steps, cast(steps, unit.dtype) * unit - rest
    if antialias:
        top, bottom = axis.stretch(unit.dtype)
        gaps, unit = gaps * bottom, unit * top
    weights = interpolation_weight(gaps, unit, input.dtype, cubic_coefficient)
    if exclude_outside:
        weights = select((positions >= 0) & (positions < size_as(axis.old, int64)), weights, weights.like(0))
    if antialias or exclude_outside:
        total = reduce_sum(weights, axes=[1], keep_dimensions=True)
        weights = weights / select(total.equals(0), total.like(1), total)
    if antialias:
        weights = reshape(weights, with_size([1] * input.rank, axis.index, *weights.shape))
        return reduce_sum(weighted(axis.read(input, positions), weights), axes=[axis.index + 1])

    def term(tap: int) -> Value:
        samples = axis.read(input, reshape(slice_axis(positions, 1, tap, 1), [axis.new]))
        return weighted(samples, along(slice_axis(weights, 1, tap, 1), axis.index, input.rank))

    return reduce(elementwise.add, map(term, range(2 * dims.high(reach))))


@decomposes(resize)
def _resize_axis_by_axis(
    input: Value, scales: Value | None, region: Value | None, axes: Sequence[int], sizes: Sequence[Dim], **options: Any
) -> Value:
    mode, coordinates = options["mode"], options["coordinates"]
    is_wide = input.dtype.bits > 32 or (input.dtype.is_integer and input.dtype.bits == 32)

    def entry(vector: Value | None, position: int) -> Value | None:
        if isinstance(vector, Constant):
            return Constant.of([vector.array[position]], float32)
        return None if vector is None else slice_axis(vector, 0, position, 1)

    result = input if mode == "nearest" else cast(input, float64 if is_wide else float32)
    for position, (index, size) in enumerate(zip(axes, sizes)):
        bounds = entry(region, position), entry(region, position + len(axes))
        axis = ResizedAxis(index, input.shape[index], size, entry(scales, position), *bounds)
        if mode == "nearest":
            result = _nearest(result, axis, coordinates, options["rounding"])
        elif mode == "linear" and not (options["exclude_outside"] or options["antialias"]):
            result = _linear(result, axis, axis.sources(coordinates))
        else:
            sources = axis.sources(coordinates)
            cubic_coefficient = options["cubic_coefficient"] if mode == "cubic" else None
            result = _filtered(
                result, axis, sources, cubic_coefficient, options["exclude_outside"], options["antialias"]
            )
        if region is not None:
            below, rest, _ = axis.sources(coordinates)
            inside = (rest >= 0) & (below >= 0) & (below + cast(rest > 0, int64) < size_as(axis.old, int64))
            result = select(along(inside, index, input.rank), result, result.like(options["extrapolation_value"]))
    return cast(round_even(result) if mode != "nearest" and not input.dtype.is_float else result, input.dtype)
