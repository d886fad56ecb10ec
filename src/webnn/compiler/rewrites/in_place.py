"""Rewrites a graph so that its key/value caches grow where they lie. `runtime.growing` is the other half."""

from __future__ import annotations

from collections.abc import Sequence

from webnn import ops
from webnn.compiler.operators import extend_in_place
from webnn.ir import Builder, Graph, Input, Node, Replay, Signature, TensorType, Value, dims
from webnn.ir.types import boolean, int64, uint8
from webnn.ops.axiswise import with_size
from webnn.runtime.growing import IS_PRIVATE, OVERWRITES, SIZES, Growth


def _past_and_new(node: Node) -> Sequence[Value]:
    if node.operator is ops.extend_cache:
        return node["past"], node["new"]
    is_append = node.operator is ops.concat and node["axis"] == 2 and len(node["inputs"]) == 2
    return node["inputs"] if is_append and node.output.rank == 4 else ()


def _caches(graph: Graph) -> dict[Node, str]:
    """The nodes that add rows to an input which nothing else reads, and give an output. All are alike."""
    input_names = dims.names_in(size for value in graph.inputs for size in value.shape)
    found: dict[Node, str] = {}
    kind: tuple[TensorType, ...] = ()
    for name, value in graph.outputs.items():
        node = value.made_by(ops.extend_cache, ops.concat)
        if node is None or not (operands := _past_and_new(node)):
            continue
        past, new = operands
        if isinstance(past, Input) and graph.uses[past] == 1 and dims.names_in(new.shape + value.shape) <= input_names:
            kind = kind or (past.type, new.type, value.type)
            if kind == (past.type, new.type, value.type):
                found.setdefault(node, name)
    return found


def append_as_caches(graph: Graph) -> Graph:
    """Where attention reads an input with rows added, it can make that copy itself, if that is an `extend_cache`."""
    read = [node[name] for node in graph.nodes if node.operator is ops.attention for name in ("key", "value")]
    read = [widened["input"] if (widened := value.made_by(ops.cast)) else value for value in read]
    appends = {node for value in read if (node := value.made_by(ops.concat)) and _past_and_new(node)}
    if not (appends := {node for node in appends if isinstance(node["inputs"][0], Input)}):
        return graph
    replay = Replay()
    with Builder() as builder:
        replay.values.update({old: builder.input(old.name, old.type) for old in graph.inputs})
        for node in graph.nodes:
            if node not in appends:
                replay.node(node)
                continue
            past, new = (replay[value] for value in node["inputs"])
            with builder.labelled(node.label):
                starts, length = ops.dimensions([past.shape[2]], [1]), past.shape[2] + new.shape[2]
                replay.values[node.output] = ops.extend_cache(past, new, starts, length=length)
        return builder.finish({name: replay[value] for name, value in graph.outputs.items()})


def grow_in_place(graph: Graph) -> tuple[Graph, Growth | None]:
    if not (caches := _caches(graph)):
        return graph, None
    pasts = [past for node in caches if isinstance(past := _past_and_new(node)[0], Input)]
    past_shape, replay, capacity = pasts[0].shape, Replay(), dims.fresh()
    with Builder() as builder:
        for old in graph.inputs:
            shape = with_size(old.shape, 2, capacity) if old in pasts else old.shape
            replay.values[old] = builder.input(old.name, TensorType(old.dtype, shape))
        builder.input(SIZES, TensorType(uint8, [past_shape[2], 0]))
        is_private = builder.input(IS_PRIVATE, TensorType(boolean, []))
        end = ops.dimensions([past_shape[2]], [1])
        changes = ops.dimensions([0], [])
        for node in graph.nodes:
            if node not in caches:
                replay.node(node)
                continue
            past, new = (replay[value] for value in _past_and_new(node))
            starts = replay[node["starts"]] if node.operator is ops.extend_cache else end
            # Rows that the caller can see are never overwritten. If a step wants to, it is run again on a copy.
            changes = ops.max(changes, ops.reduce_max(ops.cast(~starts.equals(end), int64)))
            safe_starts = ops.select(is_private, starts, end)
            with builder.labelled(node.label):
                replay.values[node.output] = extend_in_place(past, new, safe_starts, length=node.output.shape[2])
        outputs = {name: replay[value] for name, value in graph.outputs.items() if name not in caches.values()}
    growth = Growth(
        Signature.of(graph),
        tuple(past.name for past in pasts),
        tuple(caches.values()),
        _past_and_new(next(iter(caches)))[1].shape[2],
    )
    return builder.finish({**outputs, OVERWRITES: changes}), growth
