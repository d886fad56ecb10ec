"""WebNN's comparisons and logic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from webnn import ops
from webnn.ir import Operator
from webnn.reference.elementwise import applies

_FUNCTIONS: dict[Operator[..., Any], Callable[..., Any]] = {
    ops.equal: np.equal,
    ops.not_equal: np.not_equal,
    ops.greater: np.greater,
    ops.greater_or_equal: np.greater_equal,
    ops.lesser: np.less,
    ops.lesser_or_equal: np.less_equal,
    ops.logical_and: np.logical_and,
    ops.logical_or: np.logical_or,
    ops.logical_xor: np.logical_xor,
    ops.logical_not: np.logical_not,
    ops.is_nan: np.isnan,
    ops.is_infinite: np.isinf,
    ops.where: np.where,
}

for _operator, _function in _FUNCTIONS.items():
    applies(_operator, _function, widen=False)
