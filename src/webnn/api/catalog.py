"""Which operators the API offers, and the signatures that it derives from their definitions."""

import inspect
from collections.abc import Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from webnn import ops
from webnn.ir import OPERATORS, DataType, Operator, Symbolic, Value

STANDARD = """
    abs add arg_max arg_min average_pool2d batch_normalization cast ceil clamp concat conv2d conv_transpose2d cos
    cumulative_sum dequantize_linear div elu equal erf exp expand floor gather gather_elements gather_nd gelu gemm
    greater greater_or_equal gru gru_cell hard_sigmoid hard_swish identity instance_normalization is_infinite is_nan
    l2_pool2d layer_normalization leaky_relu lesser lesser_or_equal linear log logical_and logical_not logical_or
    logical_xor lstm lstm_cell matmul max max_pool2d min mul neg not_equal pad pow prelu quantize_linear reciprocal
    reduce_l1 reduce_l2 reduce_log_sum reduce_log_sum_exp reduce_max reduce_mean reduce_min reduce_product reduce_sum
    reduce_sum_square relu resample2d reshape reverse round_even scatter_elements scatter_nd sigmoid sign sin slice
    softmax softplus softsign split sqrt sub tan tanh tile transpose triangular where
""".split()  # noqa: SIM905
EXTENSIONS = ["attention", "gather_block_quantized", "rms_normalization", "top_k"]
OFFERED = {name: OPERATORS[name] for name in sorted(STANDARD + EXTENSIONS)}

ACTIVATIONS = [
    ops.clamp, ops.elu, ops.gelu, ops.hard_sigmoid, ops.hard_swish, ops.leaky_relu, ops.linear, ops.relu, ops.sigmoid,
    ops.softplus, ops.softsign, ops.tanh,
]  # fmt: skip
TAKE_AN_ACTIVATION = (ops.batch_normalization, ops.conv2d, ops.conv_transpose2d)

_SPELLINGS = {
    Value: "MLOperand",
    ops.Activation: "MLActivation",
    Symbolic: "str",
    DataType: "DTypeLike",
    NoneType: "None",
}


@cache
def parameter_types(operator: Operator[..., Any]) -> dict[str, Any]:
    return get_type_hints(operator.rule, localns={"Symbolic": Symbolic, "Dim": int | Symbolic})


def alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def spelled(annotation: Any) -> str:
    """An annotation of a definition, in the API's own types."""
    if len(choices := alternatives(annotation)) > 1:
        return " | ".join(map(spelled, choices))
    if get_origin(annotation) is Literal:
        return f"Literal[{', '.join(map(repr, get_args(annotation)))}]"
    if get_origin(annotation) is Sequence:
        return f"Sequence[{spelled(*get_args(annotation))}]"
    return _SPELLINGS.get(annotation) or str(annotation.__name__)


def _keyword(name: str, default: object, annotation: str) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _parameters(operator: Operator[..., Any]) -> list[inspect.Parameter]:
    return [
        parameter.replace(
            annotation=spelled(parameter_types(operator)[name]),
            default=parameter.default.value if isinstance(parameter.default, DataType) else parameter.default,
        )
        for name, parameter in operator.parameters.items()
        if name not in operator.internal
    ]


def method_signature(operator: Operator[..., Any]) -> inspect.Signature:
    """The signature of the operator's method on `MLGraphBuilder`, without `self`."""
    activation = [_keyword("activation", None, "MLActivation | None")] if operator in TAKE_AN_ACTIVATION else []
    return inspect.Signature(
        [*_parameters(operator), *activation, _keyword("label", "", "str")],
        return_annotation="MLOperand" if operator.has_one_output else "list[MLOperand]",
    )


def constructor_signature(operator: Operator[..., Any]) -> inspect.Signature:
    """The signature of the operator's constructor on `MLActivation`, without `cls`."""
    return inspect.Signature(_parameters(operator)[1:], return_annotation="MLActivation")


def documentation(operator: Operator[..., Any]) -> str:
    note = "\n\nAn extension: WebNN does not have this operator." if operator.name in EXTENSIONS else ""
    return inspect.cleandoc(operator.__doc__ or "") + note
