"""Which operators the API offers, and the signatures that it derives from their definitions."""

import inspect
from functools import cache
from typing import Any, get_type_hints

from webnn import ops
from webnn.api.arguments import spelled
from webnn.ir import OPERATORS, DataType, Operator, Symbolic
from webnn.ops.standard import STANDARD

EXTENSIONS = ["attention", "gather_block_quantized", "rms_normalization", "top_k"]
OFFERED = {name: OPERATORS[name] for name in sorted(STANDARD + EXTENSIONS)}

ACTIVATIONS = [
    ops.clamp, ops.elu, ops.gelu, ops.hard_sigmoid, ops.hard_swish, ops.leaky_relu, ops.linear, ops.relu, ops.sigmoid,
    ops.softplus, ops.softsign, ops.tanh,
]  # fmt: skip
TAKE_AN_ACTIVATION = (ops.batch_normalization, ops.conv2d, ops.conv_transpose2d)


@cache
def parameter_types(operator: Operator[..., Any]) -> dict[str, Any]:
    return get_type_hints(operator.rule, localns={"Symbolic": Symbolic, "Dim": int | Symbolic})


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
