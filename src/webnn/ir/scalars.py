"""Numbers that are given as options, and take an operand's data type."""

import math
import sys

from webnn.ir import Constant, DataType


def cast_number(number: float, dtype: DataType) -> float:
    """The value of `dtype` that stands for `number`: an integer saturates and rounds toward zero, and NaN gives 0."""
    if dtype.is_float:
        if abs(number) > sys.float_info.max:  # a Python integer has no limit
            return math.inf if number > 0 else -math.inf
        return float(Constant.of(float(number), dtype).array)
    lowest, highest = dtype.limits
    return 0 if number != number else int(min(max(number, lowest), highest))
