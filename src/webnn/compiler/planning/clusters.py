"""Decides which nodes share a tuned kernel: the element-wise ones after it, and a product streamed into it."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass

from webnn import ops
from webnn.compiler import kernels
from webnn.compiler.kernels import convolution, streaming
from webnn.compiler.plan import Plan
from webnn.ir import Graph, Node, Output, Trait, Value
from webnn.ir.types import float32

_MOST_NODES = 48


@dataclass(frozen=True)
class Cluster:
    """A tuned kernel's node, then nodes in graph order. Only the last one's result is read from outside."""

    nodes: tuple[Node, ...]

    @property
    def head(self) -> Node:
        return self.nodes[0]

    @property
    def last_computed(self) -> Value:
        """The result before any closing reshapes, which change nothing in memory."""
        return next(node.output for node in reversed(self.nodes) if node.operator is not ops.reshape)


def is_elementwise(node: Node) -> bool:
    """Composites are left out, since they are decomposed before anything is fused."""
    return node.has(Trait.ELEMENTWISE) and node.operator.decomposition is None


def find_clusters(graph: Graph) -> dict[Node, Cluster]:
    readers: defaultdict[Value, list[int]] = defaultdict(list)
    for position, node in enumerate(graph.nodes):
        for value in node.inputs:
            readers[value].append(position)

    clusters: dict[Node, Cluster] = {}
    # Last first: where two results meet, the later tuned kernel takes the node, and neither has to wait.
    for head in filter(kernels.takes, reversed(graph.nodes)):
        nodes, closed = [head], 1
        unread: Counter[Value] = Counter({head.output: graph.uses[head.output]})
        waiting = list(readers[head.output]) if kernels.has_epilogue(head) else []
        while waiting and len(nodes) < _MOST_NODES:
            node = graph.nodes[heapq.heappop(waiting)]
            if node is nodes[-1]:
                continue
            if node in clusters or not _can_join(node, [value for value in node.inputs if value in unread], head):
                break
            nodes.append(node)
            unread.subtract(value for value in node.inputs if value in unread)
            if not unread.total():
                closed = len(nodes)
            unread[node.output] = graph.uses[node.output]
            for position in readers[node.output]:
                heapq.heappush(waiting, position)
        clusters.update(dict.fromkeys(nodes[:closed], Cluster(tuple(nodes[:closed]))))
    return clusters


def _can_join(node: Node, inside: list[Value], head: Node) -> bool:
    if node.operator is ops.reshape:
        return True
    # Tuned kernels make vectors along the last axis, so other operands must be read along that axis too.
    same_rows = node.outputs and node.outputs[0].shape[-1:] == head.output.shape[-1:]
    return is_elementwise(node) and bool(same_rows) and all(value.shape == node.output.shape for value in inside)


def find_streams(graph: Graph, clusters: dict[Node, Cluster], plan: Plan) -> dict[Cluster, Cluster]:
    """For each depthwise convolution that can run in one kernel with the product before it, that product."""
    streams = {}
    for cluster in dict.fromkeys(clusters.values()):
        head = cluster.head
        if head.operator is not ops.convolution or convolution.groups_a_vector(head, plan.target.lanes(float32)) == 1:
            continue
        between = head["input"]
        before = clusters.get(between.node) if isinstance(between, Output) else None
        if before is None or before.head.operator not in streaming.PRODUCERS or before in streams:
            continue
        if 0 in (between.type.size, head.output.type.size):
            continue
        if graph.uses[between] > 1:
            plan.decline(head, "streaming", "its input has another reader")
        elif reason := streaming.declines(plan, before.head, head):
            plan.decline(head, "streaming", reason)
        else:
            streams[cluster] = before
    return streams
