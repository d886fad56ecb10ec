"""Holds a module's calls against what a browser's `opSupportLimits()` gave."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from webnn import ops
from webnn.backends.javascript.table import HELD_IN
from webnn.backends.javascript.writer import camel_case
from webnn.ir import Constant, Node, Value, dims


class BrowserLimits:
    def __init__(self, limits: Mapping[str, Any]) -> None:
        if not isinstance(limits, Mapping) or not all(map(_is_limit, map(limits.get, ("input", "constant", "output")))):
            raise TypeError("the limits must be what a browser gives for JSON.stringify(context.opSupportLimits())")
        self._limits = limits

    def refusal(self, node: Node) -> str | None:
        """Why the browser would refuse a call that a translated node makes, or one of its constants."""
        return next(filter(None, self._refusals(node)), None)

    def boundary_refusal(self, side: str, value: Value) -> str | None:
        return self._tensor_refusal(self._limits[side], value, f"a graph's {side}")

    def _refusals(self, node: Node) -> Iterator[str | None]:
        if node.operator is ops.loop:
            yield from map(self.refusal, node["body"].nodes)
        elif node.operator in (ops.iota, ops.dimensions):
            yield self.boundary_refusal("constant", node.output)
        elif node.operator is not ops.require:
            method = camel_case(node.operator.name)
            if not isinstance(limits := self._limits.get(method), Mapping):
                yield f"the browser has no {method}"
                return
            for name, value in _tensors(node):
                if _is_limit(limit := limits.get(name)):
                    yield self._tensor_refusal(limit, value, f"{method}'s {name}")
                if isinstance(value, Constant):
                    yield self.boundary_refusal("constant", value)

    def _tensor_refusal(self, limit: Any, value: Value, what: str) -> str | None:
        dtype, ranks = HELD_IN.get(value.dtype, value.dtype), limit["rankRange"]
        if dtype not in limit["dataTypes"]:
            return f"the browser takes no {dtype} as {what}"
        if not ranks["min"] <= value.rank <= ranks["max"]:
            return f"the browser takes a rank from {ranks['min']} to {ranks['max']} as {what}, not {value.rank}"
        least, most = dims.low(value.type.size) * dtype.itemsize, self._limits.get("maxTensorByteLength")
        return f"{what} has {least} bytes, and the browser takes {most}" if most and least > most else None


def _is_limit(entry: Any) -> bool:
    match entry:
        case {"dataTypes": list(), "rankRange": {"min": int(), "max": int()}}:
            return True
    return False


def _tensors(node: Node) -> Iterable[tuple[str, Value]]:
    """Operands and results, under the names that the limits give them."""
    yield from ((camel_case(name), value) for name, value in node.operator.operands_in(node.arguments))
    for value in node.outputs:
        yield from ((name, value) for name in ("output", "outputs", f"output{value.index}"))
