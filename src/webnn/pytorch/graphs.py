"""Small questions about FX graphs and the fake values on their nodes."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Node


class Refusal(NamedTuple):
    node: str
    """The name of a node, or anything else if the one at fault is not known."""
    reason: str


def headline(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def label_of(node: Node) -> str:
    """The path of the submodule that a node came from, if that is known, and then its own name."""
    return f"{path}/{node.name}" if (path := node.meta.get("path")) else str(node.name)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)


def hint(size: Any) -> int | None:
    """What a size was in the example. One that depends on data has none."""
    return size if isinstance(size, int) else size.node.hint


def is_static(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and all(isinstance(size, int) for size in value.shape)


def memory_order(value: Any) -> list[int] | None:
    """The axes of a tensor from the outermost in memory to the innermost, or None if that is their own order."""
    if not isinstance(value, torch.Tensor):
        return None
    strides = {axis: hint(value.stride(axis)) or 0 for axis, size in enumerate(value.shape) if hint(size) != 1}
    moved = sorted(strides, key=lambda axis: -strides[axis])
    if not all(strides.values()) or moved == list(strides):
        return None
    places = dict(zip(strides, moved))
    return [places.get(axis, axis) for axis in range(value.ndim)]
