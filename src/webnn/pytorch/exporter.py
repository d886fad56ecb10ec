"""Translates a graph of ATen operators with PyTorch's ONNX exporter.

`torch.onnx.export` would trace twice more, prepare all of its several hundred functions, and optimise the result,
for every graph. So this calls only its stages of type promotion and translation.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass
from onnxscript.function_libs.torch_lib import ops, registration  # noqa: F401 (registers the functions)
from torch.onnx._internal.exporter import _constants, _core, _ir_passes
from torch.onnx._internal.exporter._registration import OnnxDecompMeta
from torch.onnx._internal.exporter._torchlib._torchlib_registry import get_torchlib_ops
from torch.onnx._internal.fx.passes import InsertTypePromotion

from webnn.pytorch.graphs import Refusal, headline, label_of
from webnn.pytorch.translations import OWN_TRANSLATIONS


class _Registry:
    """Like the exporter's own, but prepares a function when it is first needed."""

    opset_version = _constants.TORCHLIB_OPSET

    @staticmethod
    @cache
    def get_decomps(target: Any) -> list[OnnxDecompMeta]:
        if target in OWN_TRANSLATIONS:
            return [OnnxDecompMeta(OWN_TRANSLATIONS[target], target, None, skip_signature_inference=True)]
        found = [
            meta
            for meta in get_torchlib_ops()
            if meta.fx_target is target and meta.opset_introduced <= _Registry.opset_version
        ]
        name = (
            target.name() if isinstance(target, torch._ops.OperatorBase) else f"{target.__module__}::{target.__name__}"
        )
        if name in registration.default_registry:
            functions = registration.default_registry[name]
            found += [OnnxDecompMeta(function, target, None) for function in functions.overloads]
            found += [OnnxDecompMeta(function, target, None, is_complex=True) for function in functions.complex]
        return found


def operator_names() -> list[str]:
    own = [meta for meta in get_torchlib_ops() if meta.opset_introduced <= _Registry.opset_version]
    names = [meta.fx_target.name() for meta in own if isinstance(meta.fx_target, torch._ops.OpOverload)]
    return [*names, *(target.name() for target in OWN_TRANSLATIONS), *registration.default_registry]


def translate(module: torch.fx.GraphModule, input_names: Sequence[str], output_names: Sequence[str]) -> bytes | Refusal:
    """An ONNX model without initialisers. `module` is used up."""
    model = ir.Model(ir.Graph([], [], nodes=[], name="main"), ir_version=_constants.ONNX_IR_VERSION)
    try:
        _translate(module, model, model.graph)
    except Exception as error:  # The exporter's functions raise whatever comes, and assert their limits.
        return _refusal(error)

    graph = model.graph
    for origin, nodes in groupby(graph, lambda node: node.meta["node"]):
        for number, node in enumerate(nodes):
            node.name = f"{label_of(origin)}:{number}" if number else label_of(origin)
    for value, name in zip(graph.inputs, input_names):
        value.name = name
    for position, name in enumerate(output_names):
        result = graph.outputs[position]
        graph.append(copy := ir.node("Identity", [result], name=f"{name}:copy"))
        graph.outputs[position] = output = copy.outputs[0]
        output.name, output.type = name, result.type
    for part in graph, *model.functions.values():
        for node in ir.traversal.RecursiveGraphIterator(part):
            node.metadata_props.clear()
    _ir_passes.add_opset_imports(model)
    NameFixPass()(RemoveUnusedNodesPass()(model).model)
    serialized: bytes = ir.to_proto(model).SerializeToString()
    return serialized


def _translate(module: torch.fx.GraphModule, model: ir.Model, into: ir.Graph | ir.Function) -> None:
    bodies = {}
    for name, body in module.named_children():
        graph = ir.Graph([], [], nodes=[])
        function = ir.Function(
            _constants.LOCAL_FUNCTION_DOMAIN, f"body{len(model.functions)}", graph=graph, attributes=()
        )
        model.functions[function.identifier()] = bodies[name] = function
        _translate(body, model, function)
    InsertTypePromotion(module).run()
    for node in module.graph.nodes:
        node.meta["nn_module_stack"] = {}  # The exporter logs a warning for each node that has none.
    _core._translate_fx_graph(
        module.graph, model, graph_like=into, owned_graphs=bodies, lower="at_conversion", registry=_Registry()
    )


def _refusal(error: BaseException) -> Refusal:
    """The exporter names the node as FX prints it, after a per cent sign."""
    where = str(error).partition("%")[2].partition(" ")[0]
    while error.__cause__:
        error = error.__cause__
    return Refusal(where, f"cannot be translated to ONNX: {headline(error)}")
