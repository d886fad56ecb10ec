"""The table from operator to NumPy function."""

from collections.abc import Callable
from typing import Any, TypeVar

from webnn.ir import Operator

Function = TypeVar("Function", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Operator[..., Any], Callable[..., Any]] = {}
NOT_WIDENED: set[Operator[..., Any]] = set()


def implements(operator: Operator[..., Any], *, widen: bool = True) -> Callable[[Function], Function]:
    """Registers a function that gets a node's operands (as arrays) and options (sizes as integers) by keyword.

    Floats arrive as float64, so the function says what is meant; the interpreter rounds each result to its type.
    A function that is exact in the operands' own types passes `widen=False`, which saves the copies.
    """

    def register(function: Function) -> Function:
        IMPLEMENTATIONS[operator] = function
        if not widen:
            NOT_WIDENED.add(operator)
        return function

    return register
