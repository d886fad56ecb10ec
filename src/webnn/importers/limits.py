"""What any model must keep within, whatever its format. docs/limits.md lists these limits with the others."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from webnn.errors import InternalError, NotSupportedError
from webnn.ir import Value, dims
from webnn.ir.operator import MAX_RANK

MAX_ELEMENTS = 1 << 40
MAX_NODES = 1_000_000
MAX_NESTING = 32

STRAY = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
"""What Python raises when a converter has a bug, or lacks a check."""

Body = TypeVar("Body", bound=Hashable)


def converter_bug(where: str, error: Exception) -> InternalError:
    return InternalError(f"{where}: converting it failed with {error!r}. This is a bug in webnn; please report it.")


def check_limits(value: Value) -> None:
    if value.rank > MAX_RANK:
        raise NotSupportedError(f"a tensor has {value.rank} axes; the limit is {MAX_RANK}")
    if math.prod(max(dims.low(size), 1) for size in value.shape) > MAX_ELEMENTS:
        raise NotSupportedError(f"{value.type} is over the limit of 2**40 elements")


def expanded_length(main: Body, contents: Callable[[Body], tuple[int, Iterable[Body]]]) -> int:
    """Counts nodes as if each call were inlined. `contents` gives a body's own count, and the bodies that it calls."""
    measures: dict[Body, tuple[int, int]] = {}

    def measure(body: Body, depth: int) -> tuple[int, int]:
        """Its length, and how many levels lie below it."""
        if body not in measures and depth <= MAX_NESTING:
            count, called = contents(body)
            inner = [measure(each, depth + 1) for each in called]
            measures[body] = count + sum(n for n, _ in inner), max((below + 1 for _, below in inner), default=0)
        if body not in measures or depth + measures[body][1] > MAX_NESTING:
            raise NotSupportedError(f"graphs and functions are nested over {MAX_NESTING} deep, or one recurses")
        return measures[body]

    if (length := measure(main, 0)[0]) > MAX_NODES:
        raise NotSupportedError(f"the model expands to {length} nodes; the limit is {MAX_NODES}")
    return length
