"""The data types and ranks that the builder accepts, as the definitions state them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from webnn import ops
from webnn.api.catalog import OFFERED
from webnn.api.descriptor import DATA_TYPES, MAX_BYTES, MAX_RANK, check_limits
from webnn.ir import DataType, Node, Operand, Operator, TensorType, dims, ranks
from webnn.ir.operator import describe_ranks
from webnn.ir.types import WEBNN, int32, int64, uint8

MAX_TENSOR_COUNT = 8192
Narrower = Callable[[Operator[..., Any], str], Operand]

_ANY_RANK = ranks(0, MAX_RANK)


@dataclass(frozen=True)
class OperandLimits:
    types: frozenset[DataType]
    ranks: range = _ANY_RANK

    def as_dictionary(self) -> dict[str, Any]:
        return {
            "data_types": [dtype.value for dtype in DataType if dtype in self.types],
            "rank_range": {"min": self.ranks[0], "max": self.ranks[-1]},
        }


@cache
def operand_limits(operator: Operator[..., Any]) -> dict[str, OperandLimits]:
    limits: dict[str, OperandLimits] = {}
    for name in operator.parameters:
        if (operand := operator.operands.get(name)) and name not in operator.internal:
            typed = operator.operands[operand.same_as or name]
            allowed = [rank for rank in _ANY_RANK if rank in operand.ranks and rank in operand.webnn_ranks]
            limits[name] = OperandLimits(typed.types & typed.webnn_types & DATA_TYPES, ranks(allowed[0], allowed[-1]))
    return limits


def check_operands(operator: Operator[..., Any], arguments: Mapping[str, Any]) -> None:
    for name in arguments.keys() & {"inputs", "splits"}:
        count = arguments[name] if isinstance(arguments[name], int) else len(arguments[name])
        if count > MAX_TENSOR_COUNT:
            raise TypeError(f"{name} counts {count} tensors, but the limit is {MAX_TENSOR_COUNT}")
    for name, value in operator.operands_in(arguments):
        allowed = operand_limits(operator)[name]
        if value.dtype not in allowed.types:
            raise TypeError(f"{name} is {value.dtype}, but must be one of {', '.join(sorted(allowed.types))}")
        if value.rank not in allowed.ranks:
            raise TypeError(f"{name} is {value.type}, but must have {describe_ranks(allowed.ranks)}")


def check_node(node: Node) -> None:
    """WebNN's limits on what a valid node computes, and on the padded input that an implementation may make."""
    for output in node.outputs:
        check_limits(output.type, "the output")
    if node.operator in (ops.conv2d, ops.average_pool2d, ops.l2_pool2d, ops.max_pool2d):
        channels_last = node["input_layout" if node.operator is ops.conv2d else "layout"] == "nhwc"
        batch, channels, spatial = ops.split_layout(node["input"].shape, channels_last)
        padded = [size + dims.total(widths) for size, widths in zip(spatial, ops.padding_pairs(node["padding"]))]
        shape = ops.join_layout(batch, channels, padded, channels_last)
        check_limits(TensorType(node["input"].dtype, shape), "the padded input")
    if node.operator is ops.slice:
        for size, stride in zip(node["sizes"], node["strides"]):
            if isinstance(size, int) and stride > size:
                raise TypeError(f"a stride of {stride} is longer than its size, {size}")


def output_limits(operator: Operator[..., Any]) -> dict[str, OperandLimits]:
    """Most outputs have the limits of the first operand."""
    operands = operand_limits(operator)
    first = next(iter(operands.values()))
    match operator.name:
        case "equal" | "not_equal" | "greater" | "greater_or_equal" | "lesser" | "lesser_or_equal":
            return {"output": OperandLimits(frozenset({uint8}))}
        case "is_nan" | "is_infinite":
            return {"output": OperandLimits(frozenset({uint8}))}
        case "arg_max" | "arg_min":
            return {"output": OperandLimits(frozenset({int32, int64}))}
        case "cast" | "where" | "gather" | "gather_nd":
            return {"output": OperandLimits(WEBNN)}
        case "quantize_linear":
            return {"output": operands["zero_point"]}
        case "dequantize_linear":
            return {"output": operands["scale"]}
        case "gather_block_quantized":
            return {"output": operands["scales"]}
        case "split":
            return {"outputs": first}
        case "top_k":
            return {"output0": first, "output1": replace(first, types=frozenset({int64}))}
        case "lstm_cell":
            return {"output0": first, "output1": first}
        case "gru":
            return {"output0": first, "output1": replace(first, ranks=ranks(4, 4))}
        case "lstm":
            return {"output0": first, "output1": first, "output2": replace(first, ranks=ranks(4, 4))}
    return {"output": first}


def _narrowed(operator: Operator[..., Any], narrower: Narrower | None) -> dict[str, OperandLimits]:
    limits = operand_limits(operator) | output_limits(operator)
    if narrower is None:
        return limits
    for name, own in operand_limits(operator).items():
        taken = narrower(operator, name)
        highest = max(own.ranks[0], min(own.ranks[-1], taken.ranks.stop - 1))
        limits[name] = OperandLimits(own.types & taken.types, ranks(own.ranks[0], highest))
    return limits


def support_limits(narrower: Narrower | None = None) -> dict[str, Any]:
    """`narrower` gives a back end's own limits for an operand."""
    return {
        "preferred_input_layout": "nhwc",
        "max_tensor_byte_length": MAX_BYTES,
        **{kind: OperandLimits(DATA_TYPES).as_dictionary() for kind in ("input", "constant", "output")},
        **{
            name: {key: item.as_dictionary() for key, item in _narrowed(op, narrower).items()}
            for name, op in OFFERED.items()
        },
    }
