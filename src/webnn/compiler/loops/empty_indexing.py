"""Checks the indices into an empty tensor, where no load or store is left to do so."""

from __future__ import annotations

from dataclasses import dataclass

from webnn.compiler.buffers import View
from webnn.compiler.dsl import Reg
from webnn.compiler.kernel import IndexSite, Kernel, KernelEmitter
from webnn.compiler.loops.fuser import Fuser
from webnn.compiler.loops.tracing import can_fail
from webnn.ir import Condition, Constant, Dim, Node, Shape, dims
from webnn.ir.operator import escaped
from webnn.ir.types import int64
from webnn.ops.indexing import IndexRule, indexed_sizes


@dataclass(frozen=True)
class CheckIndices(Kernel):
    """Has one item if the tensor is empty, and otherwise none."""

    method = "checking indices"

    indices: View
    lowest: Shape
    sizes: Shape
    clamps: bool
    """Whether every index serves, so long as its axis has an element."""
    is_empty: Dim
    site: IndexSite

    @property
    def items(self) -> Dim:
        return self.is_empty

    @property
    def cost(self) -> Dim:
        return 0

    def emit(self, k: KernelEmitter, begin: Reg, end: Reg) -> None:
        indices = k.buffer(self.indices.buffer) + k.size(self.indices.offset)
        count = k.size(dims.product(self.indices.shape) // len(self.sizes))
        for component, (lowest, size) in enumerate(zip(map(k.size, self.lowest), map(k.size, self.sizes))):
            for position in k.loop(count):
                index = indices[position * len(self.sizes) + component].to(int64)
                with k.when(k.index(size).eq(0) if self.clamps else (index < lowest) | (index >= size)):
                    k.report_bad_index(self.site, index, size)


def may_index_nothing(node: Node) -> bool:
    """Whether an indexed axis may be empty, so that no position on it is safe."""
    is_promised = node.arguments.get("rule") is IndexRule.VALID
    return "indices" in node.arguments and not is_promised and any(dims.low(size) < 1 for size in indexed_sizes(node))


def check_indices_if_empty(fuser: Fuser, node: Node) -> None:
    """Plans the check for a gather or scatter, if it can ever find something."""
    if "indices" not in node.arguments:
        return
    rule, indices, sizes = node["rule"], node["indices"], indexed_sizes(node)
    watched = node["input"].shape if can_fail(node) else sizes
    is_empty = dims.maximum(1 - dims.minimum(*watched), 0)
    lowest = tuple(0 if rule is IndexRule.STRICT else -size for size in sizes)
    if is_empty == 0 or indices.type.size == 0 or _known_to_fit(node, dims.maximum(*lowest), dims.minimum(*sizes)):
        return
    if rule is IndexRule.VALID:  # Only a broken promise fails here, which is not worth a kernel.
        broken = dims.minimum(indices.type.size, is_empty)
        message = f"{escaped(str(node))}: an index points into an empty axis"
        fuser.plan.require(Condition(broken, message, ()), "OperationError")
    else:
        site = IndexSite(str(node), rule)
        fuser.plan.launch(CheckIndices(fuser.dense(indices), lowest, sizes, not can_fail(node), is_empty, site))


def _known_to_fit(node: Node, lowest: Dim, size: Dim) -> bool:
    if not isinstance(indices := node["indices"], Constant):
        return False
    return dims.at_most(lowest, int(indices.array.min())) and dims.at_most(int(indices.array.max()) + 1, size)
