"""What both attention kernels share: the operands, which keys a query sees, and how a product becomes a score."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from webnn.compiler.buffers import View
from webnn.compiler.dsl import Index, Pointer, Reg
from webnn.compiler.kernel import KernelEmitter
from webnn.compiler.kernels.attention.masks import Mask
from webnn.compiler.kernels.site import element
from webnn.compiler.loops import maths
from webnn.ir import Dim, dims
from webnn.ir.types import float32
from webnn.ops.transformer import Softmax
from webnn.runtime.memory import CACHE_LINE

_FAR = 2**40  # Beyond any position, yet safe to add to.


@dataclass(frozen=True)
class Problem:
    query: View
    key: View
    value: View
    output: View
    mask: Mask | None
    replaced: Mask | None
    key_counts: View | None
    query_offsets: View | None
    sinks: View | None
    scale: float
    causal: bool
    window: int | None
    softcap: float | None
    query_scale: float
    softmax: Softmax
    lanes: int

    @property
    def heads(self) -> int:
        return dims.evaluate(self.query.shape[1], {})

    @property
    def group(self) -> int:
        """How many query heads share a key head."""
        return self.heads // dims.evaluate(self.key.shape[1], {})

    @property
    def features(self) -> int:
        return dims.evaluate(self.query.shape[3], {})

    @property
    def value_features(self) -> int:
        return dims.evaluate(self.value.shape[3], {})

    @property
    def queries(self) -> Dim:
        return self.query.shape[2]

    @property
    def keys(self) -> Dim:
        return self.key.shape[2]

    @property
    def masks_by_query(self) -> bool:
        return self.mask is not None and self.mask.varies_by_query

    @property
    def has_plain_scores(self) -> bool:
        """Whether the score of a visible key is its scaled product, plus at most a bias that all queries share."""
        return self.softcap is None and self.replaced is None and not self.masks_by_query

    @property
    def products(self) -> Dim:
        """How many pairs of a query and a key that it sees there are."""
        keys = self.keys - self.queries // 2 if self.causal else self.keys
        return dims.product(self.query.shape[:3]) * keys

    @property
    def cost(self) -> Dim:
        rows = self.query.shape[0] * self.heads * self.queries
        return rows * (self.keys + 8) * (self.features + self.value_features + 32) // self.lanes

    def position(self, k: KernelEmitter, batch: Index, query: Index) -> Reg:
        """Among the keys."""
        if self.query_offsets is None:
            return k.index(k.size(self.keys - self.queries) + query)
        return k.max(k.min(element(k, self.query_offsets, batch)[0], _FAR), -_FAR) + query

    def visible(self, k: KernelEmitter, batch: Index, first: Index, last: Index) -> tuple[Reg, Reg]:
        """The range of keys that any of the queries from `first` to `last` sees."""
        begin, end = k.index(0), k.index(k.size(self.keys))
        if self.key_counts:
            end = k.min(end, k.max(element(k, self.key_counts, batch)[0], 0))
        if self.causal:
            end = k.min(end, self.position(k, batch, last) + 1)
        if self.window is not None:
            begin = k.max(begin, self.position(k, batch, first) - min(self.window, _FAR))
        return begin, end

    def scaled_query(self, query: Reg) -> Reg:
        return query if self.query_scale == 1 else query * self.query_scale

    def score(self, k: KernelEmitter, product: Reg, read: Callable[[Mask], Reg]) -> Reg:
        """`read` gives the entries of a mask that belong to this product."""
        scale = self.scale
        if self.softcap is not None:
            product, scale = maths.tanh(product * (scale / self.softcap)), self.softcap
        if self.mask is None:
            return product * scale
        mask = read(self.mask)
        score = k.fma(product, scale, mask)
        if self.replaced is None:
            return score
        marks = mask if self.replaced is self.mask else read(self.replaced)
        return k.select(marks.eq(0), score, mask)

    def normalizer(self, total: Reg) -> Reg:
        """Only a plain softmax gives NaN for a query that sees nothing."""
        return 1 / (total if self.softmax == "plain" else total.k.select(total.eq(0), 1, total))

    def start(self, k: KernelEmitter, head: Index) -> tuple[Reg, Reg]:
        """The peak score, and the total weight relative to it, before any key."""
        peak = element(k, self.sinks, head)[0] if self.sinks else k.constant(-math.inf, float32)
        return peak, weight(peak, peak)


def prefetch_row(view: View, row: Pointer, to_write: bool = False) -> None:
    for feature in range(0, min(dims.evaluate(view.shape[3], {}), 128), CACHE_LINE // view.buffer.dtype.itemsize):
        row.prefetch(feature, to_write=to_write)


def higher(a: Reg, b: Reg) -> Reg:
    """A NaN may be lost here, but comes back through its own weight."""
    return a.k.select(a > b, a, b)


def shift_for(peak: Reg) -> Reg:
    return peak.k.select(peak.eq(-math.inf), 0, peak)


def weight(score: Reg, peak: Reg) -> Reg:
    return maths.exp_of_negative(score - shift_for(peak))
