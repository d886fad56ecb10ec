"""Movement, indexing, sizes and control flow in ONNX."""

from collections.abc import Sequence

import numpy as np

from webnn import ops
from webnn.backends.onnx.table import ONNX, ORDERED, STORABLE, SUMMABLE
from webnn.backends.onnx.writer import OnnxWriter, Tensor
from webnn.ir import Constant, Dim, Node, Value, dims
from webnn.ir.types import INTEGERS, bfloat16, boolean, float32, float64, int64, uint32, uint64


@ONNX.lowers(ops.reshape, types=STORABLE)
def lower_reshape(out: OnnxWriter, node: Node) -> str:
    old, new = node["input"].shape, node["new_shape"]
    if 0 in new and not dims.names_in(new):  # ONNX Runtime merges reshapes, and then reads a 0 as a copy.
        return out.constant(np.empty(new), node.output.dtype)
    # 0 copies a size and -1 infers one, which saves working them out at run time.
    copied = [axis for axis, (a, b) in enumerate(zip(old, new)) if a == b and not isinstance(a, int)]
    brief: list[Dim] = [0 if axis in copied else size for axis, size in enumerate(new)]
    unknown = [axis for axis, size in enumerate(brief) if not isinstance(size, int)]
    if len(unknown) == 1 and all(dims.low(size) > 0 for axis, size in enumerate(new) if axis != unknown[0]):
        brief[unknown.pop()] = -1
    if unknown or 0 in new:
        return out.op("Reshape", node["input"], out.sizes(new), allowzero=1)
    return out.op("Reshape", node["input"], out.sizes(brief))


@ONNX.lowers(ops.transpose, types=STORABLE)
def lower_transpose(out: OnnxWriter, node: Node) -> str:
    return out.op("Transpose", node["input"], perm=node["permutation"] or None)


@ONNX.lowers(ops.expand, types=STORABLE - {bfloat16})
def lower_expand(out: OnnxWriter, node: Node) -> str:
    return out.op("Expand", node["input"], out.sizes(node["new_shape"]))


@ONNX.lowers(ops.tile, types=STORABLE - {bfloat16})
def lower_tile(out: OnnxWriter, node: Node) -> str:
    return out.op("Tile", node["input"], out.sizes(node["repetitions"]))


@ONNX.lowers(ops.slice, types=STORABLE)
def lower_slice(out: OnnxWriter, node: Node) -> str:
    cuts = [
        (start, start + size, axis, stride)
        for axis, (start, size, stride) in enumerate(zip(node["starts"], node["sizes"], node["strides"]))
        if (size, stride) != (node["input"].shape[axis], 1)
    ]
    return out.op("Slice", node["input"], *map(out.sizes, zip(*cuts))) if cuts else out[node["input"]]


@ONNX.lowers(ops.reverse, types=STORABLE)
def lower_reverse(out: OnnxWriter, node: Node) -> str:
    shape = node["input"].shape
    cuts = [(-1, -min(dims.high(shape[axis]), dims.MAX_SIZE) - 1, axis, -1) for axis in node["axes"]]
    return out.op("Slice", node["input"], *map(out.sizes, zip(*cuts))) if cuts else out[node["input"]]


@ONNX.lowers(ops.concat, types=STORABLE)
def lower_concat(out: OnnxWriter, node: Node) -> str:
    return out.op("Concat", *node.operands, axis=node["axis"])


@ONNX.lowers(ops.split, types=STORABLE)
def lower_split(out: OnnxWriter, node: Node) -> Sequence[str]:
    return out.ops("Split", len(node.outputs), node["input"], out.sizes(node["splits"]), axis=node["axis"])


@ONNX.lowers(ops.pad, types=ORDERED | {uint32, uint64, boolean})
def lower_pad(out: OnnxWriter, node: Node) -> str:
    widths = out.sizes([*node["beginning_padding"], *node["ending_padding"]])
    if node["mode"] == "constant":
        return out.op("Pad", node["input"], widths, out.constant(node["value"], node.output.dtype))
    return out.op("Pad", node["input"], widths, mode="edge" if node["mode"] == "edge" else "reflect")


@ONNX.lowers(ops.triangular, types=SUMMABLE | {boolean})
def lower_triangular(out: OnnxWriter, node: Node) -> str:
    return out.op("Trilu", node["input"], out.constant(node["diagonal"]), upper=int(node["upper"]))


@ONNX.lowers(ops.gather, ops.gather_elements, types=STORABLE)
def lower_gather(out: OnnxWriter, node: Node) -> str:
    return out.op("Gather" if node.operator is ops.gather else "GatherElements", *node.operands, axis=node["axis"])


def _as_int64(out: OnnxWriter, indices: Value) -> Tensor:
    """The ND operators take no other type, even for a provider that holds it in 32 bits."""
    if indices.dtype is int64:
        return indices
    if isinstance(indices, Constant):
        return out.weight(indices.array.astype(np.int64), indices.name)
    return out.cast(indices, int64)


@ONNX.lowers(ops.gather_nd, types=STORABLE)
def lower_gather_nd(out: OnnxWriter, node: Node) -> str:
    return out.op("GatherND", node["input"], _as_int64(out, node["indices"]))


def _uncombined_type(node: Node) -> str | None:
    is_missing = node["reduction"] != "none" and node.output.dtype not in INTEGERS | {float32, float64}
    return f"ONNX Runtime combines no updates of {node.output.dtype}" if is_missing else None


@ONNX.lowers(ops.scatter_elements, ops.scatter_nd, types=STORABLE, unless=_uncombined_type)
def lower_scatter(out: OnnxWriter, node: Node) -> str:
    if node.operator is ops.scatter_nd:
        indices = _as_int64(out, node["indices"])
        return out.op("ScatterND", node["input"], indices, node["updates"], reduction=node["reduction"])
    return out.op("ScatterElements", *node.operands, axis=node["axis"], reduction=node["reduction"])


@ONNX.lowers(ops.require)
def lower_require(out: OnnxWriter, node: Node) -> Sequence[str]:
    """A file has no way to fail but through the operators, which check their own shapes."""
    if not node["implied"]:
        out.checks.append(out.op("Reshape", out.constant([0]), out.sizes([node["zero"] + 1]), allowzero=1))
    return ()


@ONNX.lowers(ops.dimensions)
def lower_dimensions(out: OnnxWriter, node: Node) -> str:
    if not dims.names_in(node["values"]):
        return out.constant(np.reshape(node["values"], node["shape"]))
    vector = out.sizes(node["values"])
    return vector if len(node["shape"]) == 1 else out.op("Reshape", vector, out.constant(node["shape"]))


@ONNX.lowers(ops.iota)
def lower_iota(out: OnnxWriter, node: Node) -> str:
    return out.op("Range", out.constant(0), out.op("Squeeze", out.sizes([node["size"]])), out.constant(1))


@ONNX.lowers(ops.read_dimension)
def lower_read_dimension(out: OnnxWriter, node: Node) -> str:
    out.define_size(node.defines[0], out.reshaped(node["input"], [1]))
    return out[node["input"]]


@ONNX.lowers(ops.if_else)
def lower_if_else(out: OnnxWriter, node: Node) -> Sequence[str]:
    branches = {"then_branch": out.region(node["then"]), "else_branch": out.region(node["otherwise"])}
    return out.ops("If", len(node.outputs), node["condition"], **branches)


@ONNX.lowers(ops.loop)
def lower_loop(out: OnnxWriter, node: Node) -> Sequence[str]:
    # Without a first condition, ONNX ignores the body's.
    condition = node["condition"] or out.constant(True, boolean)
    body = out.region(node["body"], with_condition=True)
    results = out.ops("Loop", len(node.outputs), node["trip_count"], condition, *node["initial"], body=body)
    defined = dims.names_in(node.defines)
    for place, scanned in list(enumerate(node.outputs))[len(node["initial"]) :]:
        # After no iteration, ONNX Runtime gives 0 for each size that is not a number.
        if (names := dims.names_in(scanned.shape[1:])) and names.isdisjoint(defined):
            shape = out.op("Concat", out.op("Shape", results[place], end=1), out.sizes(scanned.shape[1:]), axis=0)
            results[place] = out.op("Reshape", results[place], shape, allowzero=1)
    return results
