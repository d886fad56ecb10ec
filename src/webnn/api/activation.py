"""Activations: descriptions of a function that an operator may absorb."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from webnn import ops
from webnn.api.arguments import blaming, convert
from webnn.api.catalog import constructor_signature, parameter_types
from webnn.api.methods import ActivationConstructors
from webnn.ir import Builder, Constant, Operator
from webnn.ir.types import float32


class MLActivation(ActivationConstructors):
    """An element-wise function and its options, such as `MLActivation.clamp(min_value=0, max_value=6)`.

    It is neither an operand nor an operator, and belongs to no builder.
    """

    __slots__ = ("_function",)

    def __init__(self, function: ops.Activation) -> None:
        if not isinstance(function, ops.Activation):
            raise TypeError("make an activation with the constructor of its kind, such as MLActivation.relu()")
        self._function = function

    @classmethod
    def _apply(cls, operator: Operator[..., Any], given: dict[str, Any]) -> "MLActivation":
        with blaming(operator.name):
            options = {
                name: convert(given.get(name, parameter.default), parameter_types(operator)[name], name)
                for name, parameter in constructor_signature(operator).parameters.items()
            }
        function = ops.Activation.of(operator.name, **options)
        with Builder():
            function(Constant.of(0, float32))  # The definition checks the options.
        return cls(function)

    @property
    def kind(self) -> str:
        """The name of the operator that computes the same function."""
        return self._function.kind

    @property
    def options(self) -> Mapping[str, Any]:
        return MappingProxyType(dict(self._function.options))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MLActivation) and self._function == other._function

    def __hash__(self) -> int:
        return hash(self._function)

    def __repr__(self) -> str:
        return f"MLActivation.{self._function}"
