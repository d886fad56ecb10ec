"""Adds rows to a key/value cache: into a copy of it, or where it lies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from webnn.compiler.buffers import View
from webnn.compiler.dsl import Index, Reg
from webnn.compiler.kernel import IndexSite, Kernel, KernelEmitter, fingerprint
from webnn.compiler.kernels.site import Site, broadcast_view, element
from webnn.compiler.operators import extend_in_place
from webnn.compiler.plan import Launch, Plan, Require, Reserve
from webnn.ir import Dim, dims
from webnn.ops.axiswise import with_size
from webnn.ops.indexing import IndexRule

ROWS_A_CHUNK = 64
_BYTES_A_CYCLE = 16
_MOST_STEPS_BACK = 24


def chunks_of(cache: View) -> Dim:
    """Even an empty cache has one, which reports rows that do not fit."""
    return dims.maximum(dims.ceildiv(cache.shape[2], ROWS_A_CHUNK), 1)


@dataclass(frozen=True)
class ExtendCache(Kernel):
    """An item is a chunk of one head's rows."""

    past: View | None
    new: View
    starts: View
    result: View
    site: IndexSite

    @property
    def items(self) -> Dim:
        return dims.product(self.result.shape[:2]) * chunks_of(self.result)

    @property
    def cost(self) -> Dim:
        moved = self.result if self.past else self.new
        return dims.product(moved.shape) * self.result.buffer.dtype.itemsize // _BYTES_A_CYCLE

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        heads, chunks = k.size(self.result.shape[1]), k.size(chunks_of(self.result))
        for item in k.loop(begin, end):
            self.write_chunk(k, item // chunks // heads, item // chunks % heads, item % chunks)

    def write_chunk(self, k: KernelEmitter, batch: Reg, head: Reg, chunk: Reg) -> None:
        length, features = map(k.size, self.result.shape[2:])
        rows, dtype = k.size(self.new.shape[2]), self.result.buffer.dtype
        lanes, top = k.target.lanes(dtype), chunk * ROWS_A_CHUNK

        def fill(first: Index, last: Index, source: View | None) -> None:
            for row in k.loop(k.max(first, top), k.min(last, top + ROWS_A_CHUNK)):
                for at, mask in k.vector_loop(features, lanes):
                    vector = k.constant(0, dtype, lanes)
                    if source:
                        vector = element(k, source, batch, head, row - first).load(at, lanes, mask)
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


def take_back(plan: Plan, caches: Sequence[View]) -> list[Launch]:
    """Removes the launches that copy these caches, if they can wait until now, for the caller to launch or to fuse."""
    taken, unread = [], {cache.buffer for cache in caches}
    for step in reversed(plan.steps[-_MOST_STEPS_BACK:]):
        if isinstance(step, Launch):
            kernel = step.kernel
            if isinstance(kernel, ExtendCache) and kernel.past and kernel.result in caches:
                taken += [step] if kernel.result.buffer in unread else []
            unread.difference_update(fingerprint(kernel)[1])
        elif not isinstance(step, Reserve | Require):
            break
        if not unread:
            break
    plan.steps[:] = [step for step in plan.steps if not any(step is launch for launch in taken)]
    return taken


def lower(site: Site) -> None:
    node = site.node
    past: View | None = site.rows(node["past"])
    if past and node.operator is extend_in_place:
        room = with_size(node.output.shape, 2, past.shape[2])
        site.stored = View(past.buffer, node.output.shape, dims.strides(room))
        past = None
    new, starts = site.rows(node["new"]), broadcast_view(site.fuser.view(node["starts"]), node.output.shape[:1])
    site.plan.launch(ExtendCache(past, new, starts, site.destination(), IndexSite(str(node), IndexRule.STRICT)))
