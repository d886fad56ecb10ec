"""Adds rows to a key/value cache: into a copy of it, or where it lies."""

from __future__ import annotations

from dataclasses import dataclass

from webnn.compiler.buffers import View
from webnn.compiler.dsl import Index, Reg
from webnn.compiler.kernel import IndexSite, Kernel, KernelEmitter
from webnn.compiler.kernels.site import Site, broadcast_view, element
from webnn.compiler.operators import extend_in_place
from webnn.ir import Dim, dims
from webnn.ops.axiswise import with_size
from webnn.ops.indexing import IndexRule


@dataclass(frozen=True)
class ExtendCache(Kernel):
    """An item is one head."""

    past: View | None
    new: View
    starts: View
    result: View
    site: IndexSite

    @property
    def items(self) -> Dim:
        return self.result.shape[0] * self.result.shape[1]

    @property
    def cost(self) -> Dim:
        return dims.product((self.result if self.past else self.new).shape) // 4

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        _, heads, length, features = map(k.size, self.result.shape)
        rows, dtype = k.size(self.new.shape[2]), self.result.buffer.dtype
        lanes = k.target.lanes(dtype)
        for item in k.loop(begin, end):
            batch, head = item // heads, item % heads

            def fill(first: Index, last: Index, source: View | None, batch: Reg = batch, head: Reg = head) -> None:
                for row in k.loop(first, last):
                    for at, mask in k.vector_loop(features, lanes):
                        data = element(k, source, batch, head, row - first).load(at, lanes, mask) if source else None
                        vector = k.constant(0, dtype, lanes) if data is None else data
                        element(k, self.result, batch, head, row).store(vector, at, mask)

            start = element(k, self.starts, batch)[0]
            fits = (start >= 0) & (start <= length - rows)
            with k.when(~fits & (k.index(rows) > 0)):
                k.report_bad_index(self.site, k.select(start < 0, start, k.max(start, length)), length)
            with k.when(fits | k.index(rows).eq(0)):
                start = k.min(k.max(start, 0), length)
                if self.past:
                    kept = k.min(start, k.size(self.past.shape[2]))
                    fill(0, kept, self.past)
                    fill(kept, start, None)
                fill(start, start + rows, self.new)
                fill(start + rows, length, None)


def lower(site: Site) -> None:
    node = site.node
    past: View | None = site.rows(node["past"])
    if past and node.operator is extend_in_place:
        room = with_size(node.output.shape, 2, past.shape[2])
        site.stored = View(past.buffer, node.output.shape, dims.strides(room))
        past = None
    new, starts = site.rows(node["new"]), broadcast_view(site.fuser.view(node["starts"]), node.output.shape[:1])
    site.plan.launch(ExtendCache(past, new, starts, site.destination(), IndexSite(str(node), IndexRule.STRICT)))
