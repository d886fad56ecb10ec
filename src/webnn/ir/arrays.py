"""How a caller's data is read as an array."""

from typing import Any

import numpy as np

from webnn.errors import BadFeedError
from webnn.ir.types import Array, DataType


def has_data_type(given: object) -> bool:
    """Arrays of any library do. Python's numbers and lists take the type that they are needed in."""
    return hasattr(given, "__array__") or hasattr(given, "__dlpack__")


def resolved(given: Any) -> Any:
    """PyTorch negates and conjugates lazily, by flags on a tensor that DLPack does not pass on."""
    for name in "resolve_conj", "resolve_neg":
        if resolve := getattr(given, name, None):
            given = resolve()
    return given


def read_array(given: Any, what: str, wanted: DataType | None = None) -> Array:
    """A view of an array, or an array of the items in nested lists, which lose no digit that `wanted` could hold."""
    if hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray | np.generic):
        try:
            return np.from_dlpack(resolved(given))
        except (BufferError, RuntimeError) as error:
            raise TypeError(f"{what} cannot be read through DLPack: {error}") from None
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise TypeError(f"{what} is not a rectangular array: {error}") from None
    if wanted and wanted.is_integer and array.dtype.kind == "f" and not has_data_type(given):
        return np.array(given, object)
    return array


def in_numpys_types(array: Array) -> Array:
    """The types of `ml_dtypes` are widened, without loss."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def narrowed(what: str, numbers: Array, wanted: np.dtype[Any]) -> Array:
    """Floats may be rounded, but no number may overflow."""
    with np.errstate(all="ignore"):
        converted = numbers.astype(wanted)
        held = in_numpys_types(converted)
        if "float" in wanted.name:
            # Rounding stays within this. A test for infinity would miss the small floats that have none.
            lost = ~np.isclose(held, numbers, rtol=1 / 3, atol=1, equal_nan=True)
        else:
            lost = held != numbers
    if lost.any():
        raise BadFeedError(f"{what} has the value {numbers[lost][0]}, which {wanted.name} cannot hold")
    return converted
