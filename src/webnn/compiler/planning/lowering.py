"""Walks a graph and plans its steps: tuned kernels take the heavy nodes, and the fuser takes the rest."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial

from webnn import ops
from webnn.compiler import kernels, loops
from webnn.compiler.buffers import Buffer, View
from webnn.compiler.kernels import byte_rows, streaming
from webnn.compiler.kernels.site import Site
from webnn.compiler.loops import Fuser
from webnn.compiler.loops.nest import Nest
from webnn.compiler.operators import quantize_rows
from webnn.compiler.plan import Branch, Plan, Repeat, Reserve, Swap
from webnn.compiler.planning.clusters import Cluster, find_clusters, find_streams
from webnn.ir import Builder, Condition, Dim, Graph, Node, Output, Symbolic, TensorType, Value, dims
from webnn.ir.operator import escaped
from webnn.ir.types import int64

_LOWEST, _HIGHEST = map(int, int64.limits)


def lower(graph: Graph, plan: Plan) -> None:
    lowering = _Lowering(plan, graph, Fuser(plan, graph))
    for value in graph.inputs:
        plan.inputs[value.name] = Buffer(value.dtype, value.type.size)
        lowering.fuser.bind(value, plan.inputs[value.name].view(value.shape))

    @cache
    def output(name: str) -> View:
        view = lowering.allocate(graph.outputs[name].type)
        plan.outputs[name] = view.buffer
        return view

    lowering.run([partial(output, name) for name in graph.outputs])


class _Lowering:
    """Of one graph or region."""

    def __init__(self, plan: Plan, graph: Graph, fuser: Fuser) -> None:
        self.plan, self.graph, self.fuser = plan, graph, fuser
        self.destinations: dict[Value, Callable[[], View]] = {}
        self.copies: dict[tuple[Value, Hashable], Buffer] = {}
        self.clusters = find_clusters(graph)
        self.streams = find_streams(graph, self.clusters, plan)

    def allocate(self, type: TensorType) -> View:
        return self.plan.allocate(type.dtype, type.size).view(type.shape)

    def run(self, destinations: Sequence[Callable[[], View] | None]) -> None:
        """Each output goes to the view that its destination gives, which is asked for only once the shape is known."""
        outputs = [(value, where) for value, where in zip(self.graph.outputs.values(), destinations) if where]
        for value, destination in outputs:
            if isinstance(value, Output) and value not in self.graph.captures and value not in self.destinations:
                self.destinations[value] = destination
                self.fuser.place(value, destination)
        owner = self.plan.nodes
        for node in self.graph.nodes:
            self.plan.nodes = (node,)
            if cluster := self.clusters.get(node):
                self.cluster_member(node, cluster)
            elif special := _SPECIAL.get(node.operator):
                special(self, node)
            else:
                loops.lower(self.fuser, node)
        for value, destination in outputs:
            self.fuser.write(value, destination())
        self.plan.nodes = owner

    def cluster_member(self, node: Node, cluster: Cluster) -> None:
        if node is cluster.head:
            self.fuser.bind_given(node.output)
        else:
            loops.lower(self.fuser, node, inline=True)
        if node is not cluster.nodes[-1] or cluster in self.streams.values():
            return  # A streamed product is launched with the convolution that reads it.
        result, site, before = node.output, self.site(cluster), self.streams.get(cluster)
        self.plan.nodes = before.nodes + cluster.nodes if before else cluster.nodes
        first_launch = len(self.plan.launches)
        if before:
            streaming.lower(self.site(before), site)
        elif result.type.size != 0:
            kernels.lower(site)
        view = site.destination()
        for launch in self.plan.launches[first_launch:]:
            if launch.nodes is self.plan.nodes and not isinstance(launch.kernel, Nest):
                launch.result = view.buffer
        self.fuser.bind(result, view if view.shape == result.shape else view.buffer.view(result.shape))

    def site(self, cluster: Cluster) -> Site:
        place = self.destinations.get(cluster.nodes[-1].output)
        return Site(self.plan, self.fuser, cluster.head, cluster.last_computed, self.copies, place)

    def require(self, node: Node) -> None:
        self.plan.require(Condition.of(node))

    def quantize_rows(self, node: Node) -> None:
        for output, view in zip(node.outputs, byte_rows.lower(self.plan, self.fuser, node)):
            self.fuser.bind(output, view)

    def must_equal(self, a: Dim, b: Dim, node: Node, problem: str) -> None:
        self.plan.require(Condition(a - b, f"{escaped(str(node))}: {problem}", (a, b)), "OperationError")

    def read(self, scalar: Value, into: Symbolic | None = None) -> Symbolic:
        """Gives a name the value of an int64 or boolean scalar."""
        name = dims.fresh(*map(int, scalar.dtype.limits)) if into is None else into
        view = self.fuser.view(scalar)
        if view.offset != 0:
            self.fuser.write(scalar, view := self.allocate(scalar.type))
        self.plan.define(name, view.buffer)
        return name

    def read_dimension(self, node: Node) -> None:
        value = self.read(node["input"])
        allowed = dims.minimum(dims.maximum(value, node["low"]), node["high"])
        self.must_equal(value, allowed, node, "{} is out of range here; the nearest that fits is {}")
        self.plan.define(node.defines[0], value)
        self.fuser.bind(node.output, self.fuser.view(node["input"]))

    def enter(self, region: Graph) -> _Lowering:
        inner = _Lowering(self.plan, region, self.fuser.region(region))
        for value in region.captures:
            inner.fuser.bind(value, self.fuser.view(value))
        return inner

    def define_sizes(self, node: Node, named: Sequence[Dim], actual: Sequence[Dim]) -> None:
        for name, size in zip(named, actual):
            if isinstance(name, Symbolic) and name in node.defines:
                self.plan.define(name, size)

    def if_else(self, node: Node) -> None:
        branch = Branch(self.read(node["condition"]))
        results = [Buffer(output.dtype, output.type.size) for output in node.outputs]

        def destination(output: Value, result: Buffer, value: Value) -> View:
            self.define_sizes(node, output.shape, value.shape)
            self.plan.add(Reserve(result, result.size))
            return result.view(value.shape)

        arms = [self.enter(node["then"]), self.enter(node["otherwise"])]
        for arm, steps in zip(arms, [branch.then, branch.otherwise]):
            with self.plan.inside(steps):
                arm.run(
                    [
                        cache(partial(destination, *row))
                        for row in zip(node.outputs, results, arm.graph.outputs.values())
                    ]
                )
        self.plan.add(branch)
        for output, result in zip(node.outputs, results):
            self.fuser.bind(output, result.view(output.shape))

    def loop(self, node: Node) -> None:
        plan, body = self.plan, self.enter(node["body"])
        (iteration, *carried), (flag, *produced) = body.graph.inputs, body.graph.outputs.values()
        following, scanned = produced[: len(carried)], produced[len(carried) :]
        count, going = dims.fresh(0, _HIGHEST - 1), dims.fresh(0, 1)
        plan.define(count, 0)
        plan.define(going, 1 if node["condition"] is None else self.read(node["condition"]))
        limit = _HIGHEST if node["trip_count"] is None else dims.maximum(self.read(node["trip_count"]), 0)

        varying: dict[Dim, Dim] = {}
        current = []
        for first, inside, next_value in zip(node["initial"], carried, following):
            for size, name, next_size in zip(first.shape, inside.shape, next_value.shape):
                if isinstance(name, Symbolic) and size != name:
                    plan.define(name, size)
                    varying[name] = next_size
            current.append(self.allocate(first.type))
            self.fuser.write(first, current[-1])
            body.fuser.bind(inside, current[-1].buffer.view(inside.shape))
        spare = [plan.allocate(value.dtype, 0) for value in carried]
        stacks = [plan.allocate(value.dtype, 0) for value in scanned]
        for output in node.outputs[len(carried) :]:
            self.define_sizes(node, output.shape, [0] * output.rank)

        def next_carried(buffer: Buffer, inside: Value, value: Value) -> View:
            for size, next_size in zip(inside.shape, value.shape):
                if size not in varying:
                    self.must_equal(size, next_size, node, "a carried value changes its size from {} to {}")
            plan.add(Reserve(buffer, value.type.size))
            return buffer.view(value.shape)

        def next_slice(stack: Buffer, output: Value, value: Value) -> View:
            plan.add(at_first := Branch(count))
            with plan.inside(at_first.otherwise):
                self.define_sizes(node, output.shape[1:], value.shape)
            for size, next_size in zip(output.shape[1:], value.shape):
                self.must_equal(size, next_size, node, "a scanned value changes its size from {} to {}")
            plan.add(Reserve(stack, (count + 1) * value.type.size, keep=True))
            return View(stack, value.shape, dims.strides(value.shape), count * value.type.size)

        repeat = Repeat(going * dims.maximum(dims.minimum(limit - count, 1), 0))
        with plan.inside(repeat.body):
            if body.graph.uses[iteration]:
                body.bind_dimension(iteration, count)
            destinations = [partial(next_carried, *row) for row in zip(spare, carried, following)]
            destinations += [partial(next_slice, *row) for row in zip(stacks, node.outputs[len(carried) :], scanned)]
            body.run([None, *map(cache, destinations)])
            body.read(flag, going)
            for view, buffer in zip(current, spare):
                plan.add(Swap(view.buffer, buffer))
            self.define_at_once({**varying, count: count + 1})
        plan.add(repeat)

        for output, inside, view in zip(node.outputs, carried, current):
            self.define_sizes(node, output.shape, inside.shape)
            self.fuser.bind(output, view.buffer.view(output.shape))
        for output, stack in zip(node.outputs[len(carried) :], stacks):
            self.define_sizes(node, output.shape[:1], [count])
            self.fuser.bind(output, stack.view(output.shape))

    def bind_dimension(self, scalar: Value, size: Dim) -> None:
        with Builder() as builder:
            value = ops.dimensions([size], [])
        loops.lower(self.fuser, builder.nodes[-1], inline=True)
        self.fuser.bind(scalar, self.fuser.view(value))

    def define_at_once(self, sizes: dict[Dim, Dim]) -> None:
        staged = {name: dims.fresh(_LOWEST, _HIGHEST) for name in sizes}
        for name, size in sizes.items():
            self.plan.define(staged[name], size)
        for name, temporary in staged.items():
            assert isinstance(name, Symbolic)
            self.plan.define(name, temporary)


_SPECIAL: dict[object, Callable[[_Lowering, Node], None]] = {
    ops.require: _Lowering.require,
    ops.read_dimension: _Lowering.read_dimension,
    ops.if_else: _Lowering.if_else,
    ops.loop: _Lowering.loop,
    quantize_rows: _Lowering.quantize_rows,  # A tuned kernel has only one result.
}
