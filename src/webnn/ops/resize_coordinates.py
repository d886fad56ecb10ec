"""Where in its input each element of a resized axis lies. Float32 cannot say that for an axis of a few thousand."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from webnn.ir import Constant, DataType, Dim, Value, dims
from webnn.ir.types import float32, float64, int32, int64
from webnn.ops import elementwise
from webnn.ops.axiswise import between
from webnn.ops.elementwise import cast, floor, select
from webnn.ops.indexing import IndexRule, gather
from webnn.ops.sizes import iota, size_as

ResizeCoordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]

SNAP = 2**-10
"""The furthest that a coordinate is moved to the whole or half number that float32 would round it to."""
_LARGEST_SIMPLE_TERM = 256
_SHORT_AXIS = 1024


class SourceCoordinates(NamedTuple):
    """The input coordinate of each output element, as `below + rest / unit`, where `0 <= rest < unit`."""

    below: Value
    rest: Value
    unit: Value


@dataclass(frozen=True)
class ResizedAxis:
    """`scale`, `start` and `end` are float32 vectors of one element."""

    index: int
    old: Dim
    new: Dim
    scale: Value | None
    start: Value | None
    end: Value | None

    def sources(self, coordinates: ResizeCoordinates) -> SourceCoordinates:
        """Computed in integers, unless a region or an awkward scale calls for floats."""
        if line := self._line(coordinates):
            slope, offset, unit = (size_as(each, int64) for each in line)
            # Division rounds toward zero, so the coordinates move up by one, to where none is negative.
            moved = iota(self.new) * slope + (offset + unit)
            whole = moved / unit
            return SourceCoordinates(whole - 1, moved - whole * unit, unit)
        sources = self._in_floats(coordinates)
        below = floor(sources)
        return SourceCoordinates(cast(cast(below, int32), int64), sources - below, sources.like(1))

    def stretch(self, dtype: DataType) -> tuple[Value, Value]:
        """By how much the axis shrinks, and at least 1, as a numerator and a denominator."""
        if ratio := self._ratio():
            return size_as(dims.maximum(*ratio), dtype), size_as(ratio[1], dtype)
        assert self.scale is not None
        scale = cast(self.scale, dtype)
        return scale.like(1), elementwise.min(scale, scale.like(1))

    def read(self, input: Value, positions: Value) -> Value:
        indices = cast(between(positions, 0, size_as(self.old - 1, int64)), int32)
        return gather(input, indices, axis=self.index, rule=IndexRule.VALID)

    def whole_factor(self) -> int | None:
        factor = dims.floordiv(self.new, self.old)
        if not isinstance(factor, int) or factor * self.old != self.new:
            return None
        agrees = self.scale is None or (isinstance(self.scale, Constant) and self.scale.array.item() == factor)
        return factor if agrees else None

    def _ratio(self) -> tuple[Dim, Dim] | None:
        """A number of input elements, and of the output elements that they become."""
        if factor := self.whole_factor():
            return 1, factor
        if self.scale is None:
            common = math.gcd(*dims.terms_of(self.old).values(), *dims.terms_of(self.new).values()) or 1
            return self.old // common, dims.maximum(self.new // common, 1)
        if isinstance(self.scale, Constant) and 0 < (scale := self.scale.array.item()) < math.inf:
            new, old = scale.as_integer_ratio()
            return (old, new) if max(old, new) <= _LARGEST_SIMPLE_TERM else None
        return None

    def _line(self, coordinates: ResizeCoordinates) -> tuple[Dim, Dim, Dim] | None:
        """Integers such that the element `x` lies at `(slope * x + offset) / unit`."""
        if coordinates == "tf_crop_and_resize" or (ratio := self._ratio()) is None:
            return None
        old, new = ratio
        match coordinates:
            case "align_corners":
                return self.old - 1, 0, dims.maximum(self.new - 1, 1)
            case "asymmetric":
                return old, 0, new
            case "tf_half_pixel_for_nn":
                is_resized = dims.minimum(dims.maximum(old - new, new - old), 1)
                return 2 * old, old * is_resized, 2 * new
            case "pytorch_half_pixel":
                return 2 * old, (old - new) * dims.minimum(dims.maximum(self.new - 1, 0), 1), 2 * new
            case "half_pixel_symmetric" if self.scale is not None and self.old * new != self.new * old:
                return None
        return 2 * old, old - new, 2 * new

    def _in_floats(self, coordinates: ResizeCoordinates) -> Value:
        given = [each for each in (self.scale, self.start, self.end) if each is not None]
        is_short = max(dims.high(self.old), dims.high(self.new)) <= _SHORT_AXIS
        # Few devices have float64. Constants are folded before one sees them, and a short axis does without.
        real = float32 if is_short and not all(isinstance(each, Constant) for each in given) else float64
        x, old, new = cast(iota(self.new), real), size_as(self.old, real), size_as(self.new, real)
        gaps = size_as(dims.maximum(self.new - 1, 1), real)
        if self.start is not None and self.end is not None:
            start, end = cast(self.start, real), cast(self.end, real)
            return _snapped(select(new > 1, x, x.like(0.5)) * (end - start) * (old - 1) / gaps + start * (old - 1))
        assert self.scale is not None
        scale = cast(self.scale, real)
        match coordinates:
            case "align_corners":
                return x * (old - 1) / gaps
            case "asymmetric":
                return _snapped(x / scale)
            case "tf_half_pixel_for_nn":
                return select(scale.equals(1), x, _snapped((x + 0.5) / scale))
        centers = _snapped((x + 0.5) / scale) - 0.5
        if coordinates == "half_pixel_symmetric":
            return centers + (old - _snapped(new / scale)) * 0.5
        return select(new > 1, centers, x.like(0)) if coordinates == "pytorch_half_pixel" else centers


def _snapped(coordinate: Value) -> Value:
    """Undoes the rounding of a scale or a region to float32: a scale of 0.6 is meant to map 3 to 5."""
    if coordinate.dtype is float32:
        return coordinate
    rounded = cast(cast(coordinate, float32), float64)
    is_meant = floor(rounded * 2).equals(rounded * 2) & (elementwise.abs(rounded - coordinate) < SNAP)
    return select(is_meant, rounded, coordinate)
