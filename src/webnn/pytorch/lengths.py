"""Lets the length of a sequence vary where PyTorch's own rules would fix it.

They find the shapes of an LSTM's or a GRU's results by going through every step. `max_pool1d` reads plain sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

aten = torch.ops.aten

_is_loading = ContextVar("is_loading", default=False)


@contextmanager
def lengths_left_free() -> Iterator[None]:
    """In `torch.export` too. Other exports stay as they are, since whoever reads them may unroll the steps."""
    token = _is_loading.set(True)
    try:
        yield
    finally:
        _is_loading.reset(token)


def _from_one_step(unrolled: Callable[..., Any], input: torch.Tensor, *arguments: Any) -> Any:
    """If no value is computed and no operator recorded, one step shows all that is asked for."""
    axis = int(arguments[-1])  # batch_first
    is_for_shapes = isinstance(input, FakeTensor) and get_proxy_mode() is None
    if not is_for_shapes or (torch.compiler.is_exporting() and not _is_loading.get()):
        return unrolled(input, *arguments)
    first, *states = unrolled(input.sum(axis, keepdim=True), *arguments)
    steps = first.transpose(0, axis).repeat(input.shape[axis], 1, 1)
    return steps.transpose(0, axis), *states


def _max_pool1d(*arguments: Any, **options: Any) -> Any:
    return aten.max_pool1d_with_indices(*arguments, **options)[0]


aten.max_pool1d.default.py_impl(torch._C.DispatchKey.CompositeImplicitAutograd)(_max_pool1d)
for _operator in aten.lstm.input, aten.gru.input:
    _operator.py_kernels.update({key: partial(_from_one_step, each) for key, each in _operator.py_kernels.items()})
    _operator._dispatch_cache.clear()
    decomposition_table[_operator] = partial(_from_one_step, decomposition_table[_operator])
