"""What a module's code can tell of its tensor arguments beside their shapes, types and values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from webnn.pytorch.sizes import Shapes


class Layout(NamedTuple):
    repeats: tuple[int, ...] = ()
    """For each, the first position of the same object, unless all differ. A module may ask whether `key is value`."""
    shapes: Shapes = ()
    strides: Shapes = ()
    """These two are empty if all are contiguous, or if the module does not depend on that."""


PLAIN = Layout()


def layout_of(tensors: Sequence[torch.Tensor], shapes: Shapes, needs_strides: bool) -> Layout:
    objects = list(map(id, tensors))
    repeats = tuple(map(objects.index, objects)) if len(set(objects)) < len(objects) else ()
    if needs_strides and not all(tensor.is_contiguous() for tensor in tensors):
        return Layout(repeats, shapes, tuple(tensor.stride() for tensor in tensors))
    return Layout(repeats) if repeats else PLAIN


def may_write_to_an_input(program: ExportedProgram) -> bool:
    """`contiguous` and `reshape` give a view for some strides, and for others a copy."""
    names = program.graph_signature.user_inputs
    views = {node for node in program.graph.find_nodes(op="placeholder") if node.name in names}
    for node in program.graph.nodes:
        if node.op == "call_function" and node.args and isinstance(node.args[0], Node) and node.args[0] in views:
            if not isinstance(node.target, torch._ops.OpOverload):
                views.add(node)  # One of the views that `split` gave.
            elif alias := node.target._schema.arguments[0].alias_info:
                if alias.is_write:
                    return True
                views.add(node)
    return False
