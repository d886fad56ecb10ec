"""Loads and stores of vectors whose lanes need not be neighbours. None reaches beyond its first and last lane."""

from collections.abc import Iterator

from webnn.compiler.dsl import Emitter, Index, Pointer, Reg
from webnn.compiler.loops.vectors import flipped, joined, lane_by_lane, permute_lanes, permuted, pieces
from webnn.ir import DataType
from webnn.ir.types import boolean, int32, int64, uint8, uint16


def raw(pointer: Pointer) -> Pointer:
    """Small elements move as plain integers, which every processor can shuffle and mask."""
    return pointer.of({1: uint8, 2: uint16}.get(pointer.dtype.itemsize, pointer.dtype))


def from_raw(x: Reg, dtype: DataType) -> Reg:
    return x.to(boolean) if dtype is boolean else x.bits_as(dtype)


def to_raw(x: Reg, dtype: DataType) -> Reg:
    return x.to(dtype) if x.dtype is boolean else x.bits_as(dtype)


def load(at: Pointer, stride: Index, lanes: int, mask: Reg | None) -> Reg:
    return from_raw(load_strided(raw(at), stride, lanes, mask), at.dtype)


def store(at: Pointer, value: Reg, stride: Index, mask: Reg | None) -> None:
    store_strided(raw(at), to_raw(value, raw(at).dtype), stride, mask)


def load_strided(at: Pointer, stride: Index, lanes: int, mask: Reg | None) -> Reg:
    k = at.k
    if isinstance(stride, int):
        if stride == 1:
            return at.load(0, lanes, mask)
        if stride == -1:
            return flipped(at.load(1 - lanes, lanes, None if mask is None else flipped(mask)))
        if stride in k.target.tuning.short_strides and (mask is None or k.target.has_masks(at.dtype)):
            return joined([_load_span(*part, stride) for part in _registers(at, stride, lanes, mask)])
    fits = isinstance(stride, int) and abs(stride) * lanes < 2**31
    if mask is None and not k.target.has_fast_gather:
        return lane_by_lane([at[lane * stride] for lane in range(lanes)])
    return at.gather(k.vector(range(lanes), int32 if fits else int64) * stride, mask)


def _registers(at: Pointer, stride: int, lanes: int, mask: Reg | None) -> Iterator[tuple[Pointer, int, Reg | None]]:
    width = min(lanes, at.k.target.lanes(at.dtype))
    for start in range(0, lanes, width):
        yield at + start * stride, width, None if mask is None else mask.shuffle(range(start, start + width))


def _spread_mask(k: Emitter, mask: Reg | None, places: range, stride: int) -> Reg:
    """Which of `places` hold an element of an enabled lane."""
    on_stride = k.vector([place % stride == 0 for place in places], boolean)
    return on_stride if mask is None else on_stride & mask.shuffle([place // stride for place in places])


def _load_span(at: Pointer, lanes: int, mask: Reg | None, stride: int) -> Reg:
    span = (lanes - 1) * stride + 1
    result = None
    for start in (min(start, span - lanes) for start in range(0, span, lanes)):
        places = range(start, start + lanes)
        part = at.load(start, lanes, None if mask is None else _spread_mask(at.k, mask, places, stride))
        picks = [lanes + lane * stride - start if lane * stride in places else lane for lane in range(lanes)]
        result = (part if result is None else result).shuffle(picks, part)
    assert result is not None
    return result


def load_or_repeat(at: Pointer, stride: Reg, lanes: int, mask: Reg | None) -> Reg:
    """For a stride that is 1, or 0 where a named size turns out to broadcast."""
    k = at.k
    result = k.variable(k.constant(0, at.dtype, lanes))
    for repeats in k.branches(stride.eq(0)):
        result.value = at.load(0, 1, None if mask is None else k.any(mask)) if repeats else at.load(0, lanes, mask)
    return result.value


def load_scattered(at: Pointer, offsets: Reg, mask: Reg | None) -> Reg:
    """Offsets from resizing and padding mostly lie close together and in order, and then plain loads serve them."""
    k, lanes, width = at.k, offsets.lanes, permute_lanes(at.k)
    shuffles = at.dtype.itemsize == 4 and k.target.has_masks(at.dtype)
    if shuffles and lanes > width:
        masks = [None] * (lanes // width) if mask is None else pieces(mask, width)
        return joined([load_scattered(at, *part) for part in zip(pieces(offsets, width), masks)])
    first = offsets.lane(0)
    apart = offsets - first if mask is None else k.select(mask, offsets - first, 0)
    reach = apart.lane(lanes - 1) if mask is None else k.reduce(k.max, apart)
    if shuffles:
        far = k.any((apart < 0) | (apart > reach)) | (reach >= 2 * width)
    else:
        far = k.any(apart.ne(k.vector(range(lanes), offsets.dtype)))
    result = k.variable(k.constant(0, at.dtype, lanes))
    for gathers in k.branches(far if mask is None else far | ~mask.lane(0)):
        if gathers:
            result.value = at.gather(offsets, mask)
        elif shuffles:
            picks, wanted = apart.to(int32), k.vector(range(2 * width), int32) <= reach.to(int32)
            low, high = (permuted(half, picks) for half in pieces(at.load(first, 2 * width, wanted), width))
            result.value = k.select(picks < width, low, high)
        else:
            result.value = at.load(first, lanes)
    return result.value


def store_strided(at: Pointer, value: Reg, stride: Index, mask: Reg | None) -> None:
    k, lanes = at.k, value.lanes
    if lanes == 1 or (isinstance(stride, int) and stride == 1):
        at.store(value, 0, mask)
    elif isinstance(stride, int) and stride == -1:
        at.store(flipped(value), 1 - lanes, None if mask is None else flipped(mask))
    elif isinstance(stride, int) and stride in k.target.tuning.short_strides and k.target.has_mask_registers:
        for number, (start, width, enabled) in enumerate(_registers(at, stride, lanes, mask)):
            for places in (range(first, first + width) for first in range(0, width * stride, width)):
                part = value.shuffle([number * width + place // stride for place in places])
                start.store(part, places[0], _spread_mask(k, enabled, places, stride))
    else:
        for lane in range(lanes):
            at.store(value.lane(lane), lane * stride, None if mask is None else mask.lane(lane))
