"""Runs a product and the depthwise convolution after it line by line, so that what lies between stays in the cache."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from webnn.compiler.buffers import Buffer
from webnn.compiler.dsl import Reg
from webnn.compiler.kernel import Kernel, KernelEmitter, fingerprint
from webnn.compiler.kernels.depthwise import Depthwise
from webnn.compiler.kernels.product import BATCH, LINE, ROW, Packed, Product
from webnn.compiler.kernels.site import COLUMN, Epilogue, typical_extent
from webnn.compiler.loops.expressions import Renaming
from webnn.compiler.plan import Branch, Launch, Plan, Repeat, Reserve, Step
from webnn.ir import Dim, dims
from webnn.ir.types import float32, int64

_LEAST_WIDTH = 28  # Narrower lines make poor tiles, and small images stay in the cache anyway.
_STATE_BYTES = 64


@dataclass(frozen=True)
class Streamed(Kernel):
    """An item is a line of the result. Each thread keeps the product's latest lines in a ring, in its scratch."""

    product: Product
    """Each line is a batch of its own."""
    depthwise: Depthwise

    @property
    def items(self) -> Dim:
        return dims.product(self.depthwise.output_shape[:2])

    @property
    def cost(self) -> Dim:
        return self.product.cost + self.depthwise.cost

    @property
    def arithmetic(self) -> tuple[str, Dim]:
        return self.product.arithmetic[0], self.product.arithmetic[1] + self.depthwise.arithmetic[1]

    @property
    def _ring_start(self) -> Dim:
        return (dims.ceildiv(self.product.scratch_bytes, _STATE_BYTES) + 1) * _STATE_BYTES

    @property
    def scratch_bytes(self) -> Dim:
        return self._ring_start + 4 * self.depthwise.input.buffer.size

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        product, depthwise = self.product, self.depthwise
        k.keep_in_scratch(depthwise.input.buffer, k.size(self._ring_start))
        produced = (k.scratch + k.size(self._ring_start - _STATE_BYTES)).of(int64)  # The lines in the ring: from, to.
        with k.when(k.has_prepared_nothing()):
            produced[0] = produced[1] = 0
        height, lines = k.size(depthwise.input.shape[1]), k.size(depthwise.output_shape[1])
        a_line, pieces = k.size(product.blocks * product.panels), k.size(depthwise.pieces)
        for item in k.loop(begin, end):
            top = item % lines * depthwise.strides[0] - k.size(depthwise.padding[0][0])
            first, last = (item // lines * height + k.min(k.max(y, 0), height) for y in (top, top + depthwise.ring))
            goes_on = (first >= produced[0]) & (first <= produced[1]) & (last >= produced[1])
            product.emit(k, k.select(goes_on, produced[1], first) * a_line, last * a_line)
            produced[0], produced[1] = first, last
            depthwise.emit(k, item * pieces, (item + 1) * pieces)


def _streamed(product: Product, depthwise: Depthwise) -> Streamed | None:
    input, left = depthwise.input, product.left
    if input.buffer is not product.epilogue.buffer or len(input.shape) != 4 or not isinstance(product.right, Packed):
        return None
    if input.buffer in fingerprint(replace(depthwise, input=replace(input, buffer=depthwise.zeros)))[1]:
        return None  # The epilogue reads it too.
    samples, height, width, channels = input.shape
    is_whole = input == input.buffer.view(input.shape) and (product.rows, product.columns) == (
        samples * height * width,
        channels,
    )
    if not is_whole or left.line not in (product.rows, width) or typical_extent(width) < _LEAST_WIDTH:
        return None
    line, x, span = dims.counter(BATCH, samples * height), dims.counter(ROW, width), depthwise.reach_down
    whole_rows = Renaming({ROW: line * width + x}, {})
    left_rows = whole_rows if left.line == product.rows else Renaming({LINE: line}, {})
    left = replace(left, offset=left_rows(left.offset), limits=left_rows(left.limits), line=width)
    ring = Buffer(float32, span * width * channels)
    offset = (line % height % span * width + x) * channels + dims.counter(COLUMN, channels)
    epilogue = Epilogue(whole_rows(product.epilogue.expression), ring, offset)
    by_lines = replace(product, batches=samples * height, rows=width, left=left, epilogue=epilogue, threads=1)
    return Streamed(by_lines, replace(depthwise, input=replace(input, buffer=ring), ring=span))


def stream_into_depthwise(plan: Plan) -> None:
    steps = plan.steps
    if not any(isinstance(step, Launch) and isinstance(step.kernel, Depthwise) for step in steps):
        return
    users = Counter(parameter for launch in _launches(steps) for parameter in fingerprint(launch.kernel)[1])
    plan.steps = []
    for step in steps:
        plan.steps.append(step)
        match plan.steps[-4:]:
            case [
                Reserve(between),
                Launch(Product() as first) as a,
                Reserve() as room,
                Launch(Depthwise() as second) as b,
            ]:
                is_private = (
                    between is second.input.buffer and users[between] == 2 and between not in plan.outputs.values()
                )
                if is_private and (kernel := _streamed(first, second)):
                    plan.steps[-4:] = [room, Launch(kernel, a.labels + b.labels)]


def _launches(steps: list[Step]) -> list[Launch]:
    found = []
    for step in steps:
        if isinstance(step, Launch):
            found.append(step)
        elif isinstance(step, Branch | Repeat):
            found += _launches(step.body if isinstance(step, Repeat) else step.then + step.otherwise)
    return found
