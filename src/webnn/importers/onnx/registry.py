"""Which function converts which ONNX operator."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

if TYPE_CHECKING:
    from webnn.importers.onnx.containers import Item
    from webnn.importers.onnx.node import OnnxNode
    from webnn.importers.ranks import AnyRank

MICROSOFT = "com.microsoft"

Converted: TypeAlias = "Item | Sequence[Item | AnyRank | None]"
"""One result, or one for each output. Outputs that the node does not ask for may be `None`, or left off the end."""
Converter: TypeAlias = "Callable[[OnnxNode], Converted]"
AnyConverter = TypeVar("AnyConverter", bound=Converter)

_CONVERTERS: defaultdict[tuple[str, str], dict[int, Converter]] = defaultdict(dict)


def converts(*op_types: str, domain: str = "", since: int = 1) -> Callable[[AnyConverter], AnyConverter]:
    """Registers a converter for opset `since` and later, up to the next that is registered for the same operator."""

    def register(converter: AnyConverter) -> AnyConverter:
        for op_type in op_types:
            _CONVERTERS[domain, op_type][since] = converter
        return converter

    return register


def find_converter(domain: str, op_type: str, opset: int) -> Converter | None:
    versions = _CONVERTERS.get((domain, op_type), {})
    since = max((since for since in versions if since <= opset), default=None)
    return None if since is None else versions[since]
