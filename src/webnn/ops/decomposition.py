"""How a composite operator is given its meaning in simpler ones."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from webnn.ir import DataType, Operator, Results, Value
from webnn.ops.elementwise import cast

Decomposition = TypeVar("Decomposition", bound=Callable[..., Results])


def decomposes(
    operator: Operator[..., Any], *, compute_in: DataType | None = None
) -> Callable[[Decomposition], Decomposition]:
    """Registers a decomposition, which gets a node's operands and options as keywords.

    With `compute_in`, narrower floats are widened first and the results are rounded once, at the end.
    """

    def register(function: Decomposition) -> Decomposition:
        operator.decomposition = _widened(function, compute_in) if compute_in else function
        return function

    return register


def _widened(function: Callable[..., Results], wide: DataType) -> Callable[..., Results]:
    @functools.wraps(function)
    def decomposition(**arguments: Any) -> Results:
        narrow = {
            name: value
            for name, value in arguments.items()
            if isinstance(value, Value) and value.dtype.is_float and value.dtype.bits < wide.bits
        }
        results = function(**{**arguments, **{name: cast(value, wide) for name, value in narrow.items()}})
        first = next((value for value in arguments.values() if isinstance(value, Value) and value.dtype.is_float), None)
        if first is None or first.dtype.bits >= wide.bits:
            return results
        outputs = [results] if isinstance(results, Value) else results
        return [cast(value, first.dtype) if value.dtype == wide else value for value in outputs]

    return decomposition
