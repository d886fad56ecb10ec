"""Which function converts which ONNX operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from webnn.importers.registry import Registry

if TYPE_CHECKING:
    from webnn.importers.onnx.containers import Item
    from webnn.importers.onnx.node import OnnxNode
    from webnn.importers.ranks import AnyRank

MICROSOFT = "com.microsoft"

Converted: TypeAlias = "Item | Sequence[Item | AnyRank | None]"
"""One result, or one for each output. Outputs that the node does not ask for may be `None`, or left off the end."""

CONVERTERS: Registry[OnnxNode, Converted] = Registry()
converts = CONVERTERS.converts
