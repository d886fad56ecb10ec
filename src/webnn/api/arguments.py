"""Checks and converts a caller's arguments, as the annotations of a definition direct."""

import numbers
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from webnn.api.descriptor import as_data_type, as_size, is_integer, is_sequence
from webnn.ir import DataType, Value
from webnn.ir.types import WEBNN

Converters = Mapping[type, tuple[type, Callable[[Any, str], Any]]]
"""For a type of the graph: the API's class that stands for it, and a function from that and its name."""

# The integers in these options are sizes, so none may be 0.
_SIZES = frozenset({"hidden_size", "new_shape", "output_sizes", "sizes", "splits", "steps", "window_dimensions"})
# These options stand for an element of a tensor, so they may be infinite, or integers that no float holds.
_ELEMENTS = frozenset({"max_value", "min_value", "value"})
# The union of Web IDL's long and unsigned long. Definitions refuse what must not be negative.
_INTEGERS = range(-(2**31), 2**32)
_SPELLINGS = {
    "Value": "MLOperand",
    "Activation": "MLActivation",
    "Symbolic": "str",
    "DataType": "DTypeLike",
    "NoneType": "None",
}


@contextmanager
def blaming(title: str) -> Iterator[None]:
    """Puts `title` before the message of a `TypeError`."""
    try:
        yield
    except TypeError as error:
        raise TypeError(f"{title}: {error}") from None


def alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def convert(given: Any, annotation: Any, name: str, converters: Converters | None = None) -> Any:
    converters = converters or {}
    if isinstance(given, np.ndarray | np.generic) and given.ndim == 0:
        given = given.item()
    for choice in alternatives(annotation):
        origin = get_origin(choice)
        if choice is NoneType and given is None:
            return None
        if choice in converters and isinstance(given, converters[choice][0]):
            return converters[choice][1](given, name)
        if choice is bool and isinstance(given, bool):
            return given
        if choice is int and name.partition("[")[0] in _SIZES and isinstance(given, numbers.Real):
            return as_size(given, name)
        if choice is int and is_integer(given):
            if int(given) not in _INTEGERS:
                raise TypeError(f"{name} is {given}, which does not fit in 32 bits")
            return int(given)
        if choice is float and isinstance(given, numbers.Real) and not isinstance(given, bool):
            return _number(given, name)
        if (choice is str or origin is Literal) and isinstance(given, str) and given in (get_args(choice) or [given]):
            return given
        if choice is DataType:
            return as_data_type(given, name, WEBNN)
        if origin is Sequence and is_sequence(given):
            (item_type,) = get_args(choice)
            return tuple(convert(item, item_type, f"{name}[{index}]", converters) for index, item in enumerate(given))
    is_data = isinstance(given, np.ndarray | numbers.Real | list)
    hint = "; builder.constant makes an operand of data" if is_data and Value in alternatives(annotation) else ""
    shown = "an array" if isinstance(given, np.ndarray) else f"{given!r:.80}"
    raise TypeError(f"{name} must be {_described(annotation)}, not {shown}{hint}")


def _number(given: Any, name: str) -> float:
    if name in _ELEMENTS:
        return int(given) if is_integer(given) else float(given)
    if not abs(given) <= sys.float_info.max:
        raise TypeError(f"{name} is {given}, but must be finite")
    return float(given)


def spelled(annotation: Any) -> str:
    """An annotation of a definition, in the API's own types."""
    if len(choices := alternatives(annotation)) > 1:
        return " | ".join(map(spelled, choices))
    if get_origin(annotation) is Literal:
        return f"Literal[{', '.join(map(repr, get_args(annotation)))}]"
    if get_origin(annotation) is Sequence:
        return f"Sequence[{spelled(*get_args(annotation))}]"
    name: str = annotation.__name__
    return _SPELLINGS.get(name, name)


def _described(annotation: Any) -> str:
    return " or ".join(
        f"one of {', '.join(map(repr, get_args(choice)))}" if get_origin(choice) is Literal else spelled(choice)
        for choice in alternatives(annotation)
    )
