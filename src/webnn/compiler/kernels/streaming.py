"""Runs a product and the depthwise convolution after it line by line, so that what lies between stays in the cache."""

from __future__ import annotations

from dataclasses import dataclass, replace

from webnn import ops
from webnn.compiler import operators
from webnn.compiler.buffers import Buffer
from webnn.compiler.dsl import Reg
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels import blocked, convolution, depthwise, matmul
from webnn.compiler.kernels.depthwise import Depthwise
from webnn.compiler.kernels.product import BATCH, LINE, ROW, Product
from webnn.compiler.kernels.site import COLUMN, Epilogue, Site, known_array, typical_extent
from webnn.compiler.loops.expressions import Renaming
from webnn.compiler.plan import Plan
from webnn.ir import Dim, Node, dims
from webnn.ir.types import float32, int64

_LEAST_WIDTH = 28  # Narrower lines make poor tiles, and small images stay in the cache anyway.
_STATE_BYTES = 64
_NO_BLOCK = 2**62  # Marks the scratch as in use, with a key that no product has.
_CONVOLUTIONS = (ops.convolution, operators.narrow_convolution)
PRODUCERS = (*_CONVOLUTIONS, ops.matmul, operators.narrow_matmul, ops.matmul_n_bits)


@dataclass(frozen=True)
class Streamed(Kernel):
    """An item is a band of the result. Each thread keeps the product's latest lines in a ring, in its scratch."""

    method = "streamed"

    product: Product | Depthwise
    items_a_line: Dim
    """Of `product`, whose items go line by line."""
    depthwise: Depthwise

    @property
    def items(self) -> Dim:
        return self.depthwise.output_shape[0] * self.depthwise.bands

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
        with k.when(k.has_prepared_nothing()), k.unless_prepared(_NO_BLOCK):
            produced[0] = produced[1] = 0
        height, bands = k.size(depthwise.input.shape[1]), k.size(depthwise.bands)
        a_line, pieces = k.size(self.items_a_line), k.size(depthwise.pieces)
        for item in k.loop(begin, end):
            top = item % bands * depthwise.lines * depthwise.strides[0] - k.size(depthwise.padding[0][0])
            first, last = (item // bands * height + k.min(k.max(y, 0), height) for y in (top, top + depthwise.ring))
            goes_on = (first >= produced[0]) & (first <= produced[1]) & (last >= produced[1])
            product.emit(k, k.select(goes_on, produced[1], first) * a_line, last * a_line)
            produced[0], produced[1] = first, last
            depthwise.emit(k, item * pieces, (item + 1) * pieces)


def declines(plan: Plan, first: Node, second: Node) -> str | None:
    """`second` is a convolution for the `Depthwise` kernel, and reads the result of `first` after its epilogue."""
    shape = second["input"].shape
    if len(shape) != 4:
        return "the convolution is not two-dimensional"
    if typical_extent(shape[2]) < _LEAST_WIDTH:
        return f"the image is under {_LEAST_WIDTH} pixels wide"
    is_convolution = first.operator in _CONVOLUTIONS
    weights = first["filter"] if is_convolution else first["b"]
    if known_array(weights) is None:
        return "the weights before it are not constant"
    if is_convolution:
        method = convolution.choose_method(plan, first)
        keeps_lines = not method.groups_a_vector or first.output.shape == shape
        is_one_matrix = first["groups"] == 1 and not method.winograd_patches and keeps_lines
    else:
        is_one_matrix = first.operator is ops.matmul_n_bits or dims.product(weights.shape[:-2]) == 1
    if not is_one_matrix or first.output.shape[-1] != shape[-1]:
        return "the kernel before it is not one matrix product with a column for each channel"
    return None


def lower(first: Site, second: Site) -> None:
    """Makes both kernels as if the tensor between them were in memory, and then puts a ring of lines in its place."""
    between = second.node["input"]
    whole = Buffer(between.dtype, between.type.size)
    first.stored = whole.view(first.result.shape)
    product = _producer(first)
    second.fuser.bind(between, whole.view(between.shape))
    reader = depthwise.kernel(second, convolution.groups_a_vector(second.node, second.plan.target.lanes(float32)))
    span = reader.reach_down
    ring = Buffer(float32, span * dims.product(between.shape[2:]))
    reader = replace(reader, input=replace(reader.input, buffer=ring), ring=span, threads=1)
    if isinstance(product, Depthwise):
        second.plan.launch(Streamed(product.into_ring(ring, span), product.pieces, reader))
    else:
        by_lines = _by_lines(product, reader)
        second.plan.launch(Streamed(by_lines, by_lines.blocks * by_lines.panels, reader))


def _producer(site: Site) -> Product | Depthwise:
    if site.node.operator not in _CONVOLUTIONS:
        return blocked.product(site) if site.node.operator is ops.matmul_n_bits else matmul.product(site)
    method = convolution.choose_method(site.plan, site.node)
    return depthwise.kernel(site, 1) if method.groups_a_vector else convolution.product(site, method)


def _by_lines(product: Product, reader: Depthwise) -> Product:
    """Each line is a batch of its own, and goes to the reader's ring."""
    left, (samples, height, width, channels) = product.left, reader.input.shape
    line, x = dims.counter(BATCH, samples * height), dims.counter(ROW, width)
    row = line * width + x
    whole_rows = Renaming({ROW: row}, {})
    if left.line == product.rows:
        left_rows = whole_rows
    elif left.line == width:
        left_rows = Renaming({LINE: line}, {})
    else:
        left_rows = Renaming({LINE: row // left.line, ROW: row % left.line}, {})
    left = replace(left, offset=left_rows(left.offset), limits=left_rows(left.limits), line=width)
    offset = (line % height % reader.ring * width + x) * channels + dims.counter(COLUMN, channels)
    epilogue = Epilogue(whole_rows(product.epilogue.expression), reader.input.buffer, offset)
    return replace(product, batches=samples * height, rows=width, left=left, epilogue=epilogue, threads=1)
