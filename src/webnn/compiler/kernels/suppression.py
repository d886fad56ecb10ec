"""Non-maximum suppression: each class sorts its candidates, and tests each against a vector of survivors at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from webnn.compiler.buffers import Buffer, View
from webnn.compiler.dsl import Emitter, Pointer, Reg, Variable
from webnn.compiler.kernel import Kernel, KernelEmitter
from webnn.compiler.kernels.site import Site, element
from webnn.compiler.loops.algebra import index_type
from webnn.compiler.loops.sorting import RUN, StableSort, sort_keys
from webnn.compiler.loops.vectors import compressed, count_of
from webnn.ir import Dim, dims
from webnn.ir.types import float32, int64

_BAND_GROWTH = 4
_FIELDS = 5
"""A box has four edges and an area."""


def lower(site: Site) -> None:
    plan, node = site.plan, site.node
    edges, scores, candidates = (site.rows(node[name]) for name in ("edges", "scores", "candidates"))
    limit, overlap = site.fuser.view(node["limit"]), site.fuser.view(node["overlap"])
    batch, classes, boxes = scores.shape
    lists = plan.allocate(index_type(boxes), batch * classes * boxes).view((batch * classes, boxes))
    ends, total = plan.allocate(int64, batch * classes), plan.allocate(int64, 1)
    plan.launch(Suppress(edges, scores, candidates, limit, overlap, lists, ends))
    plan.launch(RunningTotal(ends.view([batch * classes]), total))
    plan.define(node.defines[0], total)
    plan.launch(ListSurvivors(lists, ends, classes, site.destination()))


@dataclass(frozen=True)
class Suppress(Kernel):
    """An item is one class of one image. It gets a list of the boxes that survive, and their count."""

    edges: View
    scores: View
    candidates: View
    limit: View
    overlap: View
    lists: View
    counts: Buffer

    @property
    def items(self) -> Dim:
        return self.lists.shape[0]

    @property
    def cost(self) -> Dim:
        return 8 * dims.product(self.lists.shape)

    @property
    def _room(self) -> Dim:
        """Whole vectors are read and written."""
        return self.lists.shape[1] + RUN

    @property
    def scratch_bytes(self) -> Dim:
        return self._room * (4 * self.lists.buffer.dtype.itemsize + _FIELDS * float32.itemsize)

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        """A low limit is reached among the best few, so candidates are sorted in bands, which a sample sets apart."""
        dtype, boxes = self.lists.buffer.dtype, k.size(self.lists.shape[1])
        classes, room = k.size(self.scores.shape[1]), k.index(k.size(self._room))
        keys, sample, limit = k.scratch.of(dtype), k.stack(dtype, 4 * RUN), element(k, self.limit)[0]
        lowest, highest = map(int, dtype.limits)
        first_rank = k.select(k.index(boxes) > RUN, 2 * RUN * k.min(k.max(limit, 0), boxes) // boxes + 1, RUN)
        for item in k.loop(begin, end):
            scores, candidates = (
                element(k, v, item // classes, item % classes) for v in (self.scores, self.candidates)
            )
            with k.when(first_rank < RUN):
                for number in k.loop(RUN):
                    is_candidate = candidates[number * boxes // RUN]
                    key = sort_keys(scores.load(number * boxes // RUN, mask=is_candidate), largest_first=True)
                    sample[number] = k.select(is_candidate, key.to(dtype), highest)
                k.call(StableSort(dtype), sample, 0, RUN, RUN)  # One run ends up in the second list.
            kept, rank, low = k.variable(0), k.variable(first_rank), k.variable(k.constant(lowest, dtype))
            with k.forever():
                has_end = rank.value < RUN
                high = k.select(has_end, sample.load(rank.value + 2 * RUN, mask=has_end), highest)
                count = self._list_band(k, scores, candidates, low.value, high)
                order = keys + (k.call(StableSort(dtype), keys, 0, count, room) + room)
                for place in k.loop(count):
                    k.leave_if(kept.value >= limit)
                    self._consider(k, item, order[place], kept)
                k.leave_if((kept.value >= limit) | high.eq(highest))
                rank.value, low.value = rank.value * _BAND_GROWTH, high + 1
            k.buffer(self.counts)[item] = kept.value

    def _list_band(self, k: KernelEmitter, scores: Pointer, candidates: Pointer, low: Reg, high: Reg) -> Reg:
        """Lists for the sort the candidates whose keys are in [low, high], and gives their count."""
        dtype, count = self.lists.buffer.dtype, k.variable(0)
        lanes = k.target.lanes(dtype)
        for at, mask in k.vector_loop(k.size(self.lists.shape[1]), lanes):
            flags = candidates.load(at, lanes, mask)
            with k.when(k.any(flags)):
                keys = sort_keys(scores.load(at, lanes, mask), largest_first=True).to(dtype)
                chosen = flags & (keys >= low) & (keys <= high)
                with k.when(k.any(chosen)):
                    free, numbers = k.scratch.of(dtype) + count.value, k.vector(range(lanes), dtype)
                    free.store(compressed(keys, chosen))
                    free.store(compressed(numbers + k.index(at).to(dtype), chosen), k.size(self._room))
                    count.value += count_of(chosen)
        return count.value

    def _consider(self, k: KernelEmitter, item: Reg, number: Reg, kept: Variable) -> None:
        """Keeps the box `number` unless a survivor covers it."""
        lanes, room, earlier = k.target.lanes(float32), k.size(self._room), kept.value
        fields = (k.scratch.of(number.dtype) + 4 * room).of(float32)
        survivors, overlap = [fields + field * room for field in range(_FIELDS)], element(k, self.overlap)[0]
        batch = item // k.size(self.scores.shape[1])
        box = [element(k, self.edges, batch, edge)[number.to(int64)] for edge in range(4)]
        box.append(k.max(box[1] - box[0], 0) * k.max(box[3] - box[2], 0))
        survives = k.variable(1)
        for at in k.loop(0, earlier, lanes):
            mask = k.lanes_below(earlier - at, lanes)
            is_covered = k.any(_overlaps(k, box, [field.load(at, lanes, mask) for field in survivors], overlap) & mask)
            survives.value = (~is_covered).to(int64)
            k.leave_if(is_covered)
        with k.when(survives.value.ne(0)):
            for field, value in zip(survivors, box):
                field[earlier] = value
            element(k, self.lists, item)[earlier] = number
            kept.value = earlier + 1


def _overlaps(k: Emitter, box: Sequence[Reg], others: Sequence[Reg], threshold: Reg) -> Reg:
    """An edge that is NaN makes an area NaN, so it does not matter what the comparisons of edges do with it."""

    def shared_length(low: int) -> Reg:
        start = k.select(others[low] > box[low], others[low], box[low])
        end = k.select(others[low + 1] < box[low + 1], others[low + 1], box[low + 1])
        return k.max(end - start, 0)

    shared = shared_length(0) * shared_length(2)
    return (shared > 0) & (shared / (others[4] + box[4] - shared) > threshold)


@dataclass(frozen=True)
class RunningTotal(Kernel):
    """Turns the lists' counts into the rows at which they end."""

    counts: View
    total: Buffer

    @property
    def items(self) -> Dim:
        return 1

    @property
    def cost(self) -> Dim:
        return self.counts.shape[0]

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        counts, total = element(k, self.counts), k.variable(0)
        for item in k.loop(k.size(self.counts.shape[0])):
            total.value += counts[item]
            counts[item] = total.value
        k.buffer(self.total)[0] = total.value


@dataclass(frozen=True)
class ListSurvivors(Kernel):
    lists: View
    ends: Buffer
    classes: Dim
    result: View

    @property
    def items(self) -> Dim:
        return self.lists.shape[0]

    @property
    def cost(self) -> Dim:
        return self.items + 2 * self.result.shape[0]

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        ends, classes = k.buffer(self.ends), k.size(self.classes)
        for item in k.loop(begin, end):
            first = ends.load(item - 1, mask=item > 0)
            for row in k.loop(first, ends[item]):
                triple, box = element(k, self.result, row), element(k, self.lists, item)[row - first]
                triple[0], triple[1], triple[2] = item // classes, item % classes, box.to(int64)
