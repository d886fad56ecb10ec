"""Lowers `quantization_parameters`: one pass finds both ends of a tensor's range."""

from __future__ import annotations

from dataclasses import dataclass

from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Emitter, Index, Pointer, Reg
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.site import Site, element
from webnn.ir import Dim, dims
from webnn.ir.types import float32, int32, uint8, uint32

_STRETCH = 4096
_SIGN = 1 << 31


class Ends:
    """The least and the greatest of some floats and 0. If any is NaN, one of the two is.

    As signed integers, positive floats keep their order and top the others. As unsigned ones, negative floats do.
    """

    def __init__(self, k: Emitter, lanes: int) -> None:
        self._k = k
        self._low, self._high = k.variable(k.constant(_SIGN, uint32, lanes)), k.variable(k.constant(0, int32, lanes))

    def add(self, values: Reg) -> None:
        self._low.value = self._k.max(self._low.value, values.bits_as(uint32))
        self._high.value = self._k.max(self._high.value, values.bits_as(int32))

    def found(self) -> tuple[Reg, Reg]:
        low, high = (self._k.reduce(self._k.max, end.value).bits_as(float32) for end in (self._low, self._high))
        return low, high


def _ends(k: Emitter, first: Pointer, count: Index) -> tuple[Reg, Reg]:
    lanes = 4 * k.target.lanes(float32)
    ends = Ends(k, lanes)
    for at, mask in k.vector_loop(count, lanes):
        ends.add(first.load(at, lanes, mask))
    return ends.found()


@dataclass(frozen=True)
class FindEnds(Kernel):
    """An item is a stretch of the tensor, of which it leaves the two ends."""

    source: Buffer
    offset: Dim
    size: Dim
    ends: Buffer

    @property
    def items(self) -> Dim:
        return dims.ceildiv(self.size, _STRETCH)

    @property
    def cost(self) -> Dim:
        return self.size // 2  # More than it takes, so that each thread reads what it has just written.

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        ends = k.buffer(self.ends)
        for item in k.loop(begin, end):
            first = k.buffer(self.source) + k.size(self.offset) + item * _STRETCH
            ends[2 * item], ends[2 * item + 1] = _ends(k, first, k.min(k.size(self.size) - item * _STRETCH, _STRETCH))


@dataclass(frozen=True)
class ChooseScale(Kernel):
    ends: Buffer
    count: Dim
    result: View

    @property
    def items(self) -> Dim:
        return 1

    @property
    def cost(self) -> Dim:
        return self.count

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        low, high = _ends(k, k.buffer(self.ends), k.size(self.count))
        scale = k.select(low.eq(high), 1, (high - low) / 255)
        element(k, self.result, 0)[0] = scale
        element(k, self.result, 1)[0] = k.rounded("roundeven", -low / scale).to(uint8).to(float32)


def lower(site: Site) -> None:
    plan, input = site.plan, site.node["input"]
    source, count = site.fuser.dense(input), 2 * dims.ceildiv(input.type.size, _STRETCH)
    ends = plan.allocate(float32, count)
    plan.launch(FindEnds(source.buffer, source.offset, input.type.size, ends))
    plan.launch(ChooseScale(ends, count, site.destination()))
