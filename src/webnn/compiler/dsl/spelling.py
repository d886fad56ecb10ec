"""How LLVM IR spells types and constants."""

import struct

import numpy as np

from webnn.ir.types import DataType, bfloat16, boolean, float16, float32, float64

_FLOATS = {float64: "double", float32: "float", float16: "half"}


def type_name(dtype: DataType, lanes: int = 1) -> str:
    """bfloat16 is held as its bits, since LLVM would call a library for it."""
    element = "i1" if dtype is boolean else _FLOATS.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_suffix(dtype: DataType, lanes: int = 1) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    element = f"f{dtype.bits}" if dtype in _FLOATS else type_name(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(value: float, dtype: DataType) -> str:
    if dtype is boolean:
        return "true" if value else "false"
    if not dtype.is_float:
        width = 8 * dtype.itemsize
        return str((int(value) + (1 << width - 1)) % (1 << width) - (1 << width - 1))
    with np.errstate(over="ignore"):
        rounded = np.array(value, np.float64).astype(dtype.numpy)
    if dtype in (float16, bfloat16):
        return f"0xH{int(rounded.view(np.uint16)):04X}" if dtype is float16 else str(rounded.view(np.int16))
    return f"0x{struct.pack('>d', float(rounded)).hex()}"
