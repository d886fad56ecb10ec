"""Runs a trace: compiled pieces, and between them whatever must stay in PyTorch."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from webnn.api.context import MLContext
from webnn.concurrency import COMPILING
from webnn.errors import NotSupportedError
from webnn.pytorch import operators
from webnn.pytorch.graphs import Refusal, hint, is_view
from webnn.pytorch.pieces import Interface, Piece, RefusedError
from webnn.pytorch.tracing import Trace

aten = torch.ops.aten

_MOST_REASONS = 3
_ASSERTIONS = aten._assert_async.default, aten._assert_async.msg
_NUMBERS = torch.SymInt, torch.SymFloat, torch.SymBool


@dataclass(frozen=True)
class _InPyTorch:
    node: Node

    def run(self, values: dict[Node, Any]) -> None:
        node = self.node
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        # A caller's tensor need not have the strides that were traced.
        function = aten.reshape.default if node.target is aten.view.default else node.target
        with torch.no_grad(), torch._C._DisableAutocast():  # The trace has the casts already.
            values[node] = function(*args, **kwargs)


class Program:
    """Raises `NotSupportedError`, when it is made or run, if it is better to leave the whole function to PyTorch."""

    def __init__(self, trace: Trace, weights: Collection[Node], interface: Interface, context: MLContext) -> None:
        self.trace, self._interface, self._context = trace, interface, context
        graph = trace.module.graph
        self._constants = {node: getattr(trace.module, node.target) for node in graph.find_nodes(op="get_attr")}
        for node, constant in self._constants.items():
            if not isinstance(constant, torch.Tensor):
                node.meta.pop("val", None)
        self._weights = {*weights, *self._constants} - trace.updates.keys()
        self._changed = [position for position, node in enumerate(trace.inputs) if node in trace.updates]
        epilogue, self._outputs = _add_epilogue(trace, [*interface.outputs.values()])
        prologue = _prologue(graph)
        self._calls = [
            *prologue,
            *(node for node in graph.nodes if node.op == "call_function" and node not in prologue),
        ]
        self._free = {*prologue, *epilogue}
        """These run in PyTorch, which is no fallback, since they compute nothing with tensors."""
        self._refused = {
            node: reason for node in self._calls if node not in self._free and (reason := operators.refusal(node))
        }
        self.fallback: str | None = None
        """What runs in PyTorch, and why."""
        self._steps = self._plan()

    def _reasons(self) -> str | None:
        refused = [(node, reason) for node, reason in self._refused.items() if node.target is not operator.getitem]
        reasons = list(dict.fromkeys(f"{_name_of(node)} {reason}" for node, reason in refused))
        more = [f"and {len(reasons) - _MOST_REASONS} more"] if len(reasons) > _MOST_REASONS else []
        return "; ".join(reasons[:_MOST_REASONS] + more) or None

    @property
    def whole(self) -> Piece | None:
        """The piece that does all of the work, if there is one."""
        pieces = [step for step in self._steps if isinstance(step, Piece)]
        return pieces[0] if len(pieces) == 1 and not self._refused else None

    def values_of(self, inputs: Sequence[Any]) -> dict[Node, Any]:
        """`inputs` may be only the first few."""
        return {**dict(zip(self.trace.inputs, inputs)), **self._constants}

    def changes_shared_memory(self, inputs: Sequence[Any]) -> bool:
        """Whether a change to one input could show in another, which the trace takes to be apart."""
        if not self._changed:
            return False
        used = [x for node, x in zip(self.trace.inputs, inputs) if node.users and isinstance(x, torch.Tensor)]
        return any(sum(_overlap(inputs[position], other) for other in used) > 1 for position in self._changed)

    def compile(self, inputs: Sequence[Any]) -> None:
        """Does ahead of the first run what that would do."""
        values = self.values_of(inputs)
        try:
            for step in self._steps:
                if isinstance(step, Piece):
                    step.prepare(values)
        except RefusedError as error:
            self._replan(error.refusal)
            self.compile(inputs)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        values = self.values_of(inputs)
        try:
            for step in self._steps:
                step.run(values)
        except RefusedError as error:  # No input has been changed yet, since that comes last.
            self._replan(error.refusal)
            return self.run(inputs)
        return [values[output] if isinstance(output, Node) else output for output in self._outputs]

    def _replan(self, refusal: Refusal) -> None:
        with COMPILING:
            self._refuse(refusal)
            self._steps = self._plan()

    def _plan(self) -> list[Piece | _InPyTorch]:
        while True:
            try:
                self.fallback = self._reasons()
                return self._divide()
            except RefusedError as error:
                self._refuse(error.refusal)

    def _divide(self) -> list[Piece | _InPyTorch]:
        interface = replace(self._interface, inputs={}, outputs={}) if self._refused else self._interface
        steps: list[Piece | _InPyTorch] = []
        for stays, group in groupby(self._calls, self._stays):
            nodes = list(group)
            if stays or (not interface.outputs and all(map(_costs_nothing, nodes))):
                steps += map(_InPyTorch, nodes)
            else:
                steps.append(Piece(nodes, self._weights, interface, self._context, self.trace.fake_mode))
        return steps

    def _stays(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return self._stays(node.args[0])
        return node in self._refused or node in self._free

    def _refuse(self, refusal: Refusal) -> None:
        """The node that is named, and those like it, which would each cost another attempt."""
        culprit = next((node for node in self._calls if node.name == refusal.node and not self._stays(node)), None)
        if culprit is None:
            raise NotSupportedError(f"it {refusal.reason}")
        if culprit.target is operator.getitem:
            culprit = culprit.args[0]
        self._refused |= {node: refusal.reason for node in self._calls if _kind_of(node) == _kind_of(culprit)}


def _prologue(graph: torch.fx.Graph) -> dict[Node, None]:
    """Arithmetic on the floats that Dynamo passes as tensors, which Python does in double precision."""
    found: dict[Node, None] = {}
    for node in graph.nodes:
        value, read = node.meta.get("val"), node.all_input_nodes
        if isinstance(value, _NUMBERS) and hint(value) is not None:
            is_passed = node.target is aten._local_scalar_dense.default and read[0].op == "placeholder"
            if is_passed or (found.keys() & read and all(each in found or each.op == "placeholder" for each in read)):
                found[node] = None
    return found


def _add_epilogue(trace: Trace, kept: Sequence[Node]) -> tuple[set[Node], list[Any]]:
    """Adds nodes that check assertions, write the changed inputs, and remake the outputs that are views of others.

    Gives those nodes, and the outputs. If any nodes are to be `kept` as results, no others become results.
    """
    graph, end = trace.module.graph, trace.module.graph.output_node()
    assertions = [node for node in graph.nodes if node.target in _ASSERTIONS]
    before = set(graph.nodes)
    bases = {node: node for node in trace.inputs} | {new: old for old, new in trace.updates.items()}
    chains = {output: _views_behind(output, bases) for output in trace.outputs if isinstance(output, Node)}
    sharers = Counter(chain[0] for chain in chains.values())
    with graph.inserting_before(end):
        for node in assertions:
            if not kept:
                graph.node_copy(node)
            graph.erase_node(node)
        for old, new in trace.updates.items():
            graph.call_function(aten.copy_.default, (old, new))
        remade = {}
        for output, (root, *views) in chains.items():
            is_at_hand = (root in bases or root in kept) and all(len(view.all_input_nodes) == 1 for view in views)
            if (root in bases or sharers[root] > 1) and (is_at_hand or not kept):
                copies = {root: bases.get(root, root)}
                for view in views:
                    copies[view] = graph.node_copy(view, lambda each, known=copies: known.get(each, each))
                remade[output] = copies[output]
    outputs = [remade.get(output, output) if isinstance(output, Node) else output for output in trace.outputs]
    end.args = ([*outputs, *kept],)
    epilogue = set(graph.nodes) - before
    graph.eliminate_dead_code(lambda node: node.is_impure() or operators.is_random(node))
    return epilogue, outputs


def _views_behind(node: Node, bases: Collection[Node]) -> list[Node]:
    """The node that owns the memory, and then each view on the way to `node`."""
    chain = [node]
    while chain[-1] not in bases and is_view(chain[-1]):
        chain.append(chain[-1].args[0])
    return chain[::-1]


def _costs_nothing(node: Node) -> bool:
    return is_view(node) or isinstance(node.meta.get("val"), _NUMBERS)


def _kind_of(node: Node) -> object:
    return node.target, repr(map_arg((node.args, node.kwargs), lambda each: getattr(each.meta.get("val"), "dtype", 0)))


def _name_of(node: Node) -> str:
    return str(node.target if isinstance(node.target, torch._ops.OperatorBase) else node.target.__name__)


def _overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    (start, end), (other_start, other_end) = _span(first), _span(second)
    return start < other_end and other_start < end


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    start = tensor.const_data_ptr()
    return start, start + (last + 1) * tensor.itemsize if tensor.numel() else start
