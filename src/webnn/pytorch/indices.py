"""Keeps an index an error where it is one in eager mode. ONNX would count a negative one from the end."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

_OUTSIDE = -(2**31)
"""No axis is so long, on any back end, so the graph's own check of the index fails."""
_IS_CHECKED = "webnn_is_checked"


def _not_negative(index: Tensor, given: Mapping[str, Any] | None = None) -> Tensor:
    return index.masked_fill(index < 0, _OUTSIDE)


def _below(index: Tensor, count: int) -> Tensor:
    """For operators that do not look it up in an axis of this size."""
    return torch.arange(count, dtype=index.dtype)[_not_negative(index)]


def _target(target: Tensor, given: Mapping[str, Any]) -> Tensor:
    return torch.where(target == given["ignore_index"], target, _not_negative(target))


def _class(index: Tensor, given: Mapping[str, Any]) -> Tensor:
    return index if (count := given.get("num_classes", -1)) < 0 else _below(index, count)


def _from_the_end(index: Tensor, given: Mapping[str, Any]) -> Tensor:
    """`index_fill` allows that, but decomposes into `index_copy`, which does not."""
    return torch.where(index < 0, index + torch.atleast_1d(given["self"]).shape[given["dim"]], index)


def _count(count: Tensor, given: Mapping[str, Any]) -> Tensor:
    return count + _below(count.long().clamp(max=0), 1).to(count.dtype)


def _place(index: Tensor, given: Mapping[str, Any]) -> Tensor:
    return _below(index, math.prod(given["output_size"]))


_Check = Callable[[Tensor, Mapping[str, Any]], Tensor]
_CHECKS: Mapping[Any, tuple[str, _Check]] = {
    **dict.fromkeys(
        [
            aten.gather.default,
            aten.index_add.default,
            aten.index_copy.default,
            aten.index_select.default,
            aten.scatter.src,
            aten.scatter.value,
            aten.scatter_add.default,
            aten.scatter_reduce.two,
        ],
        ("index", _not_negative),
    ),
    **dict.fromkeys(
        [aten.embedding.default, aten._embedding_bag.default, aten._embedding_bag_forward_only.default],
        ("indices", _not_negative),
    ),
    **dict.fromkeys([aten.nll_loss_forward.default, aten.nll_loss2d_forward.default], ("target", _target)),
    **dict.fromkeys([aten.max_unpool2d.default, aten.max_unpool3d.default], ("indices", _place)),
    **dict.fromkeys([aten.index_fill.int_Scalar, aten.index_fill.int_Tensor], ("index", _from_the_end)),
    aten.bincount.default: ("self", _count),
    aten.one_hot.default: ("self", _class),
    aten.repeat_interleave.Tensor: ("repeats", _count),
}


def with_checks(decompositions: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    return {**decompositions, **{each: partial(_checking, each, decompositions.get(each)) for each in _CHECKS}}


def _checking(operator: Any, decompose: Callable[..., Any] | None, *args: Any, **kwargs: Any) -> Any:
    name, check = _CHECKS[operator]
    given = dict(zip((argument.name for argument in operator._schema.arguments), args))
    if not decompose and getattr(given[name], _IS_CHECKED, False):  # The call below comes here again.
        return NotImplemented
    given[name] = check(given[name], given | kwargs)
    setattr(given[name], _IS_CHECKED, True)
    return (decompose or operator)(*given.values(), **kwargs)
