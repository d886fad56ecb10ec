"""Loops whose count follows from dimensions."""

from collections.abc import Sequence

from webnn import ops
from webnn.ir import Builder, Constant, Dim, Node, Replay, TensorType, Value, copy, dims
from webnn.passes.folding import known_dimensions


def trip_count(node: Node) -> Dim | None:
    """How often a loop runs, if that follows from dimensions alone."""
    flags = [flag for flag in (node["condition"], next(iter(node["body"].outputs.values()))) if flag]
    counts = node["trip_count"] and known_dimensions(node["trip_count"])
    never_stops = all(isinstance(flag, Constant) and flag.array for flag in flags)
    return dims.maximum(counts[0], 0) if counts and never_stops else None


def unless_scans(node: Node) -> str | None:
    return "it stacks a number of results that depends on data" if len(node.outputs) > len(node["initial"]) else None


def scan_into_buffers(node: Node) -> Sequence[Value] | None:
    """A counted loop that writes its scanned values into carried buffers, so that their sizes are known."""
    body, count, carried = node["body"], trip_count(node), len(node["initial"])
    if count is None or len(node.defines) != 1 or not unless_scans(node):
        return None
    buffers = [TensorType(value.dtype, (count, *value.shape[1:])) for value in node.outputs[carried:]]
    with Builder.active().region() as region:
        inputs = [region.input(old.name, old.type) for old in body.inputs]
        results = Replay().inline(body, inputs)
        row = ops.reshape(inputs[0], [1])
        for place, type in enumerate(buffers, 1 + carried):
            buffer = region.input(f"scanned{place}", type)
            results[place] = ops.scatter_nd(buffer, row, results[place], rule=ops.IndexRule.VALID)
        filling = region.finish(results)
    blanks = [ops.expand(Constant.of(0, type.dtype), type.shape) for type in buffers]
    return copy(node, initial=[*node["initial"], *blanks], body=filling)
