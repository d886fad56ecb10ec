"""Lowers `quantize_rows`: a row's range is found, and the row is rounded, while it lies in the nearest cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from webnn.compiler import loops
from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Reg
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.formats import ROUNDER
from webnn.compiler.kernels.product import ROW, row_expression
from webnn.compiler.kernels.ranges import Ends
from webnn.compiler.kernels.site import COLUMN
from webnn.compiler.plan import Plan
from webnn.ir import Dim, Node, dims
from webnn.ir.types import float32, int32, uint8
from webnn.ops.quantization import LEAST_WIDTH

_ROWS_AT_ONCE = 4
"""Between its two passes, a row waits for a long chain of instructions. Those of several rows overlap."""


@dataclass(frozen=True)
class QuantizeRows(Kernel):
    """An item is a row. It computes the element-wise nodes before it, so their floats never reach memory."""

    source: loops.Expr
    """Depends on the counters ROW and COLUMN."""
    rows: Dim
    columns: int
    levels: Buffer
    widths: Buffer
    zero_points: Buffer

    @property
    def items(self) -> Dim:
        return self.rows

    @property
    def cost(self) -> Dim:
        # More than it takes, so that each thread reads the rows that it has just written.
        return self.rows * (40 + self.columns * (loops.weight(self.source) + 8) // 16)

    @property
    def scratch_bytes(self) -> Dim:
        return _ROWS_AT_ONCE * 4 * self._pitch

    @property
    def _pitch(self) -> int:
        return -(-self.columns // 64) * 64

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        lanes = k.target.lanes(float32)
        lanes *= next((count for count in (4, 2) if self.columns % (count * lanes) == 0), 1)
        kept, gains = k.scratch.of(float32), k.stack(float32, _ROWS_AT_ONCE)
        widths, zero_points = k.buffer(self.widths), k.buffer(self.zero_points)
        for first in k.loop(begin, end, _ROWS_AT_ONCE):
            count = k.min(end - first, _ROWS_AT_ONCE)
            for number in k.loop(count):
                ends, row = Ends(k, lanes), first + number
                for at, mask in k.vector_loop(self.columns, lanes):
                    values = loops.evaluate(k, self.source, {ROW: row, COLUMN: at}, COLUMN, lanes, mask)
                    (kept + number * self._pitch).store(values, at)
                    ends.add(values if mask is None else k.select(mask, values, 0))
                low, high = ends.found()
                widths[row] = width = k.max(high - low, LEAST_WIDTH)
                gains[number] = gain = 255 / width
                zero_points[row] = k.rounded("roundeven", -low * gain)
            for number in k.loop(count):
                gain, zero_point = gains[number], zero_points[first + number]
                levels = k.buffer(self.levels) + (first + number) * self.columns
                for at, mask in k.vector_loop(self.columns, lanes):
                    level = (kept + number * self._pitch).load(at, lanes) * gain + zero_point
                    level = k.min(k.select(level > 0, level, 0), 255)
                    levels.store((level + ROUNDER).bits_as(int32).to(uint8), at, mask)


def lower(plan: Plan, fuser: loops.Fuser, node: Node) -> Sequence[View]:
    input = node["input"]
    source = row_expression(fuser, input)
    buffers = [plan.allocate(output.dtype, output.type.size) for output in node.outputs]
    plan.launch(QuantizeRows(source, dims.product(input.shape[:-1]), input.shape[-1], *buffers))
    return [buffer.view(output.shape) for buffer, output in zip(buffers, node.outputs)]
