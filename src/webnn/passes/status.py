"""Turns run-time checks into one status output, for back ends that cannot raise."""

import functools
from collections.abc import Sequence

from webnn import ops
from webnn.ir import Builder, Constant, Dim, Graph, Node, Replay, TensorType, Value, copy, dims
from webnn.ir.operator import escaped
from webnn.ir.types import int32
from webnn.passes.abilities import Abilities

STATUS = "index_status"
_FINE = Constant.of([0], int32)


class StatusReplay(Replay):
    """A replay that collects checks, and leads their outcome out of branches and loops.

    Conditions on sizes join them, unless the back end takes `require` or the caller has checked them.
    """

    def __init__(self, abilities: Abilities, checked_names: frozenset[str], earlier: Sequence[str] = ()) -> None:
        """With `earlier` checks, the graph's last output is already their status."""
        super().__init__()
        self.abilities, self.checked_names = abilities, checked_names
        self.checks, self._has_status = list(earlier), bool(earlier)
        self._statuses: list[list[Value]] = []
        """The outcomes so far, in each graph that is open."""
        self._checked: set[Value] = set()

    @property
    def in_region(self) -> bool:
        return len(self._statuses) > 1

    def with_status(self, graph: Graph) -> Graph:
        with Builder() as builder:
            results, status = self._inline(graph)
            outputs = dict(zip(graph.outputs, results))
            if self._has_status:
                status = ops.max(outputs.popitem()[1], status)
            name = STATUS
            while name in outputs:
                name += "_"
            return builder.finish(outputs if status is _FINE else {**outputs, name: status})

    def check(self, holds: Value, problem: str) -> None:
        """Reports `problem` unless all of `holds` is true."""
        if holds in self._checked:
            return
        self._checked.add(holds)
        self.checks.append(problem)
        flat = holds if holds.rank == 1 else ops.reshape(holds, [holds.type.size])
        codes = ops.select(flat, Constant.of(0, int32), Constant.of(len(self.checks), int32))
        self._statuses[-1].append(codes if codes.shape == (1,) else ops.reduce_max(codes, keep_dimensions=True))

    def check_outputs(self) -> None:
        """Where a subclass adds checks once all nodes are made."""

    def require(self, zero: Dim, problem: str) -> None:
        if self._checks_sizes:
            ops.require(zero=zero, message=escaped(problem), shown=())
        elif zero != 0:
            self.check(ops.dimensions([zero], [1]).equals(0), problem)

    @functools.cached_property
    def _checks_sizes(self) -> bool:
        return self.abilities.refusal(Node(ops.require, {"zero": 0, "message": "", "shown": ()}, (), "", ())) is None

    def node(self, node: Node) -> tuple[Value, ...]:
        if node.regions:
            with Builder.active().labelled(node.label):
                results = self._branch(node) if node.operator is ops.if_else else self._loop(node)
            self.values.update(zip(node.outputs, results))
            self._rename(node, results)
            return results
        if node.operator is ops.require and not self._checks_sizes:
            if self.in_region or not dims.names_in([node["zero"]]) <= self.checked_names:
                self.require(self._argument(node["zero"]), node["message"].format(*node["shown"]))
            return ()
        if node.operator is ops.read_dimension and not self._checks_sizes:
            size = self[node["input"]]
            self.check((size >= node["low"]) & (size <= node["high"]), f"{node}: a size is out of range")
        return super().node(node)

    def _inline(self, graph: Graph) -> tuple[list[Value], Value]:
        builder = Builder.active()
        inputs = [builder.input(old.name, TensorType(old.dtype, self._argument(old.shape))) for old in graph.inputs]
        self._statuses.append([])
        results = self.inline(graph, inputs)
        if not self.in_region:
            self.check_outputs()
        return results, functools.reduce(ops.max, self._statuses.pop() or [_FINE])

    def _region(self, region: Graph) -> tuple[Builder, list[Value], Value]:
        with Builder.active().region() as builder:
            return builder, *self._inline(region)

    def _branch(self, node: Node) -> tuple[Value, ...]:
        made = {name: self._region(node[name]) for name in ("then", "otherwise")}
        reports = any(status is not _FINE for _, _, status in made.values())
        regions = {name: b.finish([*results, *[status] * reports]) for name, (b, results, status) in made.items()}
        results = copy(node, condition=self[node["condition"]], **regions)
        return self._without_status(results, len(node.outputs)) if reports else results

    def _loop(self, node: Node) -> tuple[Value, ...]:
        builder, body_results, status = self._region(node["body"])
        operands = {name: self._argument(node[name]) for name in node.operator.operands}
        if status is _FINE:
            return copy(node, **operands, body=builder.finish(body_results))
        position = len(node["initial"])
        with builder:
            body_results.insert(position + 1, ops.max(builder.input(STATUS, _FINE.type), status))
        operands["initial"] += (_FINE,)
        return self._without_status(copy(node, **operands, body=builder.finish(body_results)), position)

    def _without_status(self, results: Sequence[Value], position: int) -> tuple[Value, ...]:
        self._statuses[-1].append(results[position])
        return (*results[:position], *results[position + 1 :])
