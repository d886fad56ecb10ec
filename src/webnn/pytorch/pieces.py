"""A run of nodes that becomes one ONNX model."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
import xxhash
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from webnn.api.context import MLContext
from webnn.api.model import Model
from webnn.errors import InternalError, InvalidModelError, NotSupportedError
from webnn.importers.onnx.protos import ModelProto
from webnn.ir import Array
from webnn.pytorch import operators
from webnn.pytorch.graphs import Refusal, headline, is_static, label_of, memory_order
from webnn.pytorch.tensors import as_array, as_tensor
from webnn.pytorch.weights import Freezer
from webnn.runtime import cache

aten = torch.ops.aten


@dataclass(frozen=True)
class Interface:
    """What a user sees of a model. The nodes that it names are inputs and outputs even if nothing else needs that."""

    inputs: Mapping[Node, str] = field(default_factory=dict)
    weights: Mapping[Node, str] = field(default_factory=dict)
    outputs: Mapping[str, Node] = field(default_factory=dict)
    sizes: Mapping[str, str] = field(default_factory=dict)
    """The user's name for each of PyTorch's symbols."""
    pinned: Mapping[str, int] = field(default_factory=dict)


class RefusedError(NotSupportedError):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.reason)
        self.refusal = refusal


class Piece:
    def __init__(
        self, nodes: Sequence[Node], weights: Collection[Node], interface: Interface, context: MLContext, fake_mode: Any
    ) -> None:
        """Raises `RefusedError` if the exporter cannot translate a node."""
        self._nodes, self._fake_mode, inside = nodes, fake_mode, set(nodes)
        read = dict.fromkeys(each for node in nodes for each in node.all_input_nodes if each not in inside)
        self._weights = [node for node in read if node in weights and is_static(node.meta.get("val"))]
        self._inputs = dict(interface.inputs) | {
            node: interface.inputs.get(node) or interface.weights.get(node) or f"{node.name}.input"
            for node in read
            if node not in self._weights and "val" in node.meta
        }
        named = {name: node for name, node in interface.outputs.items() if node in inside}
        given = [node for node in nodes if not inside.issuperset(node.users) and node not in named.values()]
        self._outputs = named | {f"{node.name}.output": node for node in given}
        self._orders = {name: memory_order(self._outputs[name].meta["val"]) for name in self._outputs.keys() - named}
        """A tensor comes back with the strides that it would have in PyTorch, on which later views rely."""
        self._encoders = {node: _encoder(node.meta["val"]) for node in self._inputs}

        weight_names = [interface.weights.get(node) or f"{node.name}.weight" for node in self._weights]
        onnx = self._translated([*self._inputs.values(), *weight_names])
        onnx, sizes = _with_named_sizes(onnx, interface.sizes)
        pinned = {name: size for name, size in interface.pinned.items() if name in sizes}
        self._freezer = Freezer(onnx, weight_names, context, pinned)
        self._has_run = False

    def run(self, values: dict[Node, Any]) -> None:
        model, feeds = self.prepare(values)
        try:
            results = model.run(feeds)
        except (NotSupportedError, InvalidModelError) as error:  # Some models are imported for each set of inputs.
            raise _refused(error) from error
        for name, node in self._outputs.items():
            values[node] = _from_array(results[name], node.meta["val"], self._orders.get(name))
        if not self._has_run:
            for node in self._outputs.values():
                _check_type(values[node], node)
            self._has_run = True

    def prepare(self, values: Mapping[Node, Any]) -> tuple[Model, dict[str, Array]]:
        """The model for the weights among `values`, and its feeds, as far as `values` has them."""
        try:
            model, feeds = self._freezer.model_for([values[node] for node in self._weights])
        except (NotSupportedError, InvalidModelError, InternalError) as error:
            raise _refused(error) from error
        for node, name in self._inputs.items():
            if node in values:
                feeds[name] = self._encoders[node](values[node])
        return model, feeds

    def freeze(self, values: Mapping[Node, Any]) -> None:
        """Makes constants of all weights, however often they have changed."""
        self._freezer.frozen_model_for([values[node] for node in self._weights])

    def _translated(self, input_names: Sequence[str]) -> bytes:
        module = self._extracted()
        description = [_described(part) for part in module.modules()], input_names, list(self._outputs)
        key = "PyTorch", xxhash.xxh3_128_hexdigest(repr(description).encode()), operators.exporter_version()
        if (found := cache.load(key)) is None:
            with torch._C._DisableAutocast():
                cache.store(key, found := operators.exporter().translate(module, input_names, list(self._outputs)))
        if isinstance(found, Refusal):
            raise RefusedError(found)
        return bytes(found)

    def _extracted(self) -> torch.fx.GraphModule:
        graph, copies, bodies = torch.fx.Graph(), {}, {}
        for node in *self._inputs, *self._weights:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta["val"] = node.meta["val"]
        for node in self._inputs:
            if self._encoders[node] is _as_length:
                with self._fake_mode:
                    copies[node].meta["val"] = torch.empty(size := node.meta["val"], 0)
                copies[node] = _add(graph, aten.sym_size.int, (copies[node], 0), size)
        for node in self._nodes:
            for each in node.all_input_nodes:
                if each not in copies:
                    bodies[each.target] = copy.deepcopy(getattr(node.graph.owning_module, each.target))
                    copies[each] = graph.node_copy(each)
            copies[node] = graph.node_copy(node, copies.__getitem__)
        outputs = []
        for name, node in self._outputs.items():
            if order := self._orders.get(name):
                outputs.append(
                    _add(graph, aten.permute.default, (copies[node], order), node.meta["val"].permute(order))
                )
            else:
                outputs.append(copies[node])
        graph.output(outputs)
        return torch.fx.GraphModule(bodies, graph)


def _add(graph: torch.fx.Graph, operator: Any, arguments: tuple[Any, ...], value: Any) -> Node:
    """Its name differs from those of the nodes that are yet to be copied."""
    node = graph.create_node("call_function", operator, arguments, name="boundary")
    node.meta["val"] = value
    return node


def _described(module: torch.fx.GraphModule) -> object:
    """All that its translation depends on."""
    types = []
    for node in module.graph.nodes:
        tensors = [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]
        shapes = [tensor.shape for tensor in tensors] if node.op == "placeholder" else None
        types.append((label_of(node), [tensor.dtype for tensor in tensors], shapes, type(node.meta.get("val"))))
    return module.code, types


def _with_named_sizes(onnx: bytes, names: Mapping[str, str]) -> tuple[bytes, set[str]]:
    model = ModelProto.FromString(onnx)
    sizes = [size for value in model.graph.input for size in value.type.tensor_type.shape.dim if size.dim_param]
    for size in sizes:
        size.dim_param = names.get(size.dim_param, size.dim_param)
    return model.SerializeToString(), {size.dim_param for size in sizes}


def _refused(error: Exception) -> RefusedError:
    """The importer puts a node's label in brackets, and after it that of any node within its function."""
    labels = re.findall(r"\w \[(.*?)\]: ", str(error))
    node = labels[0].rpartition("/")[2].partition(":")[0] if labels else ""
    return RefusedError(Refusal(node, f"cannot be compiled: {headline(error)}"))


def _check_type(value: Any, node: Node) -> None:
    """A last defence against the exporter's faults."""
    if isinstance(example := node.meta["val"], torch.Tensor):
        sizes_fit = all(size == traced for size, traced in zip(value.shape, example.shape) if isinstance(traced, int))
        if value.dtype != example.dtype or value.ndim != example.ndim or not sizes_fit:
            raise RefusedError(Refusal(node.name, "gets a wrong shape or data type from its translation to ONNX"))


def _encoder(example: Any) -> Callable[[Any], Array]:
    if isinstance(example, torch.Tensor):
        return as_array
    if isinstance(example, torch.SymInt) and statically_known_true(example >= 0):
        return _as_length
    return partial(np.array, dtype=np.float32 if isinstance(example, torch.SymFloat) else np.int64)


def _as_length(size: int) -> Array:
    """A model is compiled anew for each value that sets a shape, but not for each shape."""
    return np.empty((size, 0), np.float32)


def _from_array(array: Array, example: Any, order: Sequence[int] | None) -> Any:
    if not isinstance(example, torch.Tensor):
        return array.item()
    tensor = as_tensor(array, example.is_complex())
    return tensor.permute([order.index(axis) for axis in range(len(order))]) if order else tensor
