"""Resizing, in every way that ONNX defines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, get_args

from webnn.ir import Checker, Constant, DataType, Dim, Operand, TensorType, Value, dims, operator, ranks
from webnn.ir.types import ANY, NUMBERS, float32, float64, int32
from webnn.ops import elementwise
from webnn.ops.axiswise import along, between, repeat_each, with_size
from webnn.ops.decomposition import decomposes
from webnn.ops.elementwise import cast, ceil, floor, round_even, select
from webnn.ops.indexing import IndexRule, gather
from webnn.ops.movement import reshape, slice_axis
from webnn.ops.reduction import reduce_sum
from webnn.ops.sizes import iota, size_as

ResizeMode = Literal["nearest", "linear", "cubic"]
ResizeRounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
ResizeCoordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]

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
    The defaults are the sampling of WebNN's `resample2d`.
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


@dataclass(frozen=True)
class _Axis:
    """One axis of a resize. `scale`, `start` and `end` are vectors of one element, of the type `real`."""

    index: int
    old: Dim
    new: Dim
    real: DataType
    scale: Value | None
    start: Value | None
    end: Value | None

    def number(self, size: Dim) -> Value:
        return size_as(size, self.real)

    def unscaled(self, length: Value) -> Value:
        # Multiplying first keeps a coordinate that is a whole number exact.
        return length * self.number(self.old) / self.number(self.new) if self.scale is None else length / self.scale

    def sources(self, coordinates: ResizeCoordinates) -> Value:
        """The input coordinate of each output element."""
        x = cast(iota(self.new), self.real)
        last, gaps = self.number(self.old - 1), self.number(dims.maximum(self.new - 1, 1))
        if self.start is not None and self.end is not None:
            fraction = select(self.number(self.new) > 1, x, x.like(0.5))
            return fraction * (self.end - self.start) * last / gaps + self.start * last
        if coordinates == "align_corners":
            return x * last / gaps
        if coordinates == "asymmetric":
            return self.unscaled(x)
        if coordinates == "tf_half_pixel_for_nn":
            return self.unscaled(x + 0.5)
        centers = self.unscaled(x + 0.5) - 0.5
        if coordinates == "half_pixel_symmetric":
            return centers + (self.number(self.old) - self.unscaled(self.number(self.new))) * 0.5
        if coordinates == "pytorch_half_pixel":
            return select(self.number(self.new) > 1, centers, x.like(0))
        return centers

    def read(self, input: Value, positions: Value) -> Value:
        # The clamp is on integers, since a NaN coordinate would pass through one on floats.
        indices = between(cast(positions, int32), 0, size_as(self.old - 1, int32))
        return gather(input, indices, axis=self.index, rule=IndexRule.VALID)

    def whole_factor(self) -> int | None:
        factor = dims.floordiv(self.new, self.old)
        if not isinstance(factor, int) or factor * self.old != self.new:
            return None
        agrees = self.scale is None or (isinstance(self.scale, Constant) and self.scale.array.item() == factor)
        return factor if agrees else None


def _nearest(input: Value, axis: _Axis, coordinates: ResizeCoordinates, rounding: ResizeRounding) -> Value:
    centered = coordinates in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
    floored = coordinates in ("asymmetric", "tf_half_pixel_for_nn") and rounding == "floor"
    if (floored or (centered and rounding.startswith("round"))) and (factor := axis.whole_factor()):
        return repeat_each(input, axis.index, factor)
    offset = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    to_whole = ceil if rounding in ("round_prefer_floor", "ceil") else floor
    return axis.read(input, to_whole(axis.sources(coordinates) + offset))


def interpolation_weight(distance: Value, cubic_coefficient: float | None) -> Value:
    """The weight of a sample at `distance`: linear, or by Keys's cubic if its coefficient is given."""
    d, a = elementwise.abs(distance), cubic_coefficient
    if a is None:
        return elementwise.max(1 - d, d.like(0))
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2)
    return select(d <= 1, near, select(d < 2, far, d.like(0)))


def _filtered(
    input: Value, axis: _Axis, sources: Value, cubic_coefficient: float | None, exclude_outside: bool, antialias: bool
) -> Value:
    reach: Dim = 1 if cubic_coefficient is None else 2
    sources = reshape(sources, (axis.new, 1))
    if antialias:  # A given scale is within half an element of the ratio of the sizes.
        reach = dims.maximum(reach, dims.ceildiv(2 * reach * axis.old, dims.maximum(2 * axis.new - 1, 1)))
    positions = floor(sources) + (cast(iota(2 * reach), axis.real) - axis.number(reach - 1))
    distances = positions - sources
    if antialias:
        distances = distances / elementwise.max(axis.unscaled(sources.like(1)), sources.like(1))
    weights = interpolation_weight(distances, cubic_coefficient)
    if exclude_outside:
        weights = select((positions >= 0) & (positions < axis.number(axis.old)), weights, weights.like(0))
    if antialias or exclude_outside:
        total = reduce_sum(weights, axes=[1], keep_dimensions=True)
        weights = weights / select(total.equals(0), total.like(1), total)
    if antialias:
        weights = reshape(weights, with_size([1] * input.rank, axis.index, *weights.shape))
        return reduce_sum(axis.read(input, positions) * weights, axes=[axis.index + 1])

    def term(tap: int) -> Value:
        samples = axis.read(input, reshape(slice_axis(positions, 1, tap, 1), [axis.new]))
        return samples * along(slice_axis(weights, 1, tap, 1), axis.index, input.rank)

    return reduce(elementwise.add, map(term, range(2 * dims.high(reach))))


@decomposes(resize)
def _resize_axis_by_axis(
    input: Value, scales: Value | None, region: Value | None, axes: Sequence[int], sizes: Sequence[Dim], **options: Any
) -> Value:
    mode, coordinates = options["mode"], options["coordinates"]
    is_wide = input.dtype.bits > 32 or (input.dtype.is_integer and input.dtype.bits == 32)
    real = float64 if is_wide and mode != "nearest" else float32

    def entry(vector: Value | None, position: int) -> Value | None:
        if isinstance(vector, Constant):
            return Constant.of([vector.array[position]], real)
        return vector and cast(slice_axis(vector, 0, position, 1), real)

    result = input if mode == "nearest" else cast(input, real)
    for position, (index, size) in enumerate(zip(axes, sizes)):
        bounds = entry(region, position), entry(region, position + len(axes))
        axis = _Axis(index, input.shape[index], size, real, entry(scales, position), *bounds)
        sources = axis.sources(coordinates)
        if mode == "nearest":
            result = _nearest(result, axis, coordinates, options["rounding"])
        else:
            cubic_coefficient = options["cubic_coefficient"] if mode == "cubic" else None
            result = _filtered(
                result, axis, sources, cubic_coefficient, options["exclude_outside"], options["antialias"]
            )
        if region is not None:
            inside = (sources >= 0) & (sources <= axis.number(axis.old - 1))
            result = select(along(inside, index, input.rank), result, result.like(options["extrapolation_value"]))
    return cast(round_even(result) if mode != "nearest" and not input.dtype.is_float else result, input.dtype)
