"""The table from operator to NumPy function."""

from collections.abc import Callable
from typing import Any, TypeVar

from webnn.ir import Operator

Function = TypeVar("Function", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Operator[..., Any], Callable[..., Any]] = {}


def implements(operator: Operator[..., Any]) -> Callable[[Function], Function]:
    """Registers a function that gets a node's operands (as arrays) and options (sizes as integers) by keyword.

    Floats arrive as float64, so the function says what is meant; the interpreter rounds each result to its type.
    """

    def register(function: Function) -> Function:
        IMPLEMENTATIONS[operator] = function
        return function

    return register
