"""Which of PyTorch's operators are translated to ONNX, which are decomposed first, and which stay in PyTorch."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from webnn.backends.optional import import_optional
from webnn.pytorch.arithmetic import ARITHMETIC
from webnn.pytorch.decompositions import OWN_DECOMPOSITIONS
from webnn.pytorch.graphs import is_view
from webnn.pytorch.indices import with_checks
from webnn.pytorch.tensors import is_known_type
from webnn.runtime import cache as disk_cache

aten = torch.ops.aten

KEPT_WHOLE = (
    aten.linear.default,
    aten.matmul.default,
    aten.scaled_dot_product_attention.default,
    aten.lstm.input,
    aten.gru.input,
    aten.one_hot.default,
    aten.multilabel_margin_loss.default,
    aten.upsample_nearest1d.vec,
    aten.upsample_nearest2d.vec,
    aten.upsample_nearest3d.vec,
    aten.upsample_linear1d.vec,
    aten.upsample_bilinear2d.vec,
    aten.upsample_trilinear3d.vec,
    aten.upsample_bicubic2d.vec,
)
"""Composite operators, which tracing would take apart into something slower, unchecked or wrong."""

_MISTRANSLATED = frozenset(
    [
        "aten::_native_batch_norm_legit",
        "aten::_native_batch_norm_legit.no_stats",
        "aten::_native_batch_norm_legit_functional",
        "aten::erfc",
        "aten::hamming_window",
        "aten::heaviside",
        "aten::logaddexp",
        "aten::logaddexp2",
        "aten::logcumsumexp",
        "aten::logit",
        "aten::special_erfc",
        "aten::special_erfcx",
        "prims::erfc",
    ]
)
"""The exporter's result for these differs from PyTorch's for some arguments."""

_TAKE_EXACT_NUMBERS = re.compile("aten::(add|sub|mul|div|pow|eq|ne|lt|le|gt|ge|scalar_tensor)(\\.|$)")
_HAVE_FLOAT32_PARTS = re.compile(
    "log2|log10|deg2rad|rad2deg|sinc|ndtr|leaky_relu|hards|embedding_bag|upsample.*(linear|cubic)"
)
"""These two matter only in float64."""

_NOT_DECOMPOSED = aten.lift_fresh, aten.copysign, aten.signbit, aten.as_strided_scatter
"""Tracing turns the first into a constant, and gets wrong results from the others' decompositions."""


def exporter() -> Any:
    """Importing it takes about a second, which a warm start saves."""
    return import_optional("webnn.pytorch.exporter", "Compiling a PyTorch module", "onnxscript")


@cache
def exporter_version() -> tuple[str, ...]:
    if not find_spec("onnxscript"):
        exporter()  # It raises, naming the package.
    return str(torch.__version__), version("onnxscript"), version("onnx_ir")


@cache
def _translated() -> frozenset[str]:
    key = "translated operators", exporter_version()
    if (names := disk_cache.load(key)) is None:
        disk_cache.store(key, names := exporter().operator_names())
    return frozenset(names) - _MISTRANSLATED


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own, for what the exporter lacks."""
    table = {
        operator: decompose
        for operator, decompose in torch._decomp.decomposition_table.items()
        if isinstance(operator, torch._ops.OpOverload)
        and operator.name() not in _translated()
        and torch.Tag.nondeterministic_seeded not in operator.tags
        and operator.overloadpacket not in _NOT_DECOMPOSED
    }
    return with_checks(table | OWN_DECOMPOSITIONS | ARITHMETIC)


def refusal(node: Node) -> str | None:
    """Why a node must run in PyTorch, as far as that is known without translating it."""
    if is_random(node):
        advice = "; for inference, call eval() on the module" if _is_dropout(node) else ""
        return f"draws from PyTorch's random generator{advice}"
    if isinstance(node.target, torch._ops.OpOverload) and node.target.name() not in _translated():
        return "has no faithful translation to ONNX"
    if _has_mistranslated_arguments(node):
        return "has no faithful translation to ONNX with these arguments"
    for body in bodies(node):
        if any(isinstance(getattr(body, each.target), torch.Tensor) for each in body.graph.find_nodes(op="get_attr")):
            return "makes a constant tensor in its body"
        for inner in body.graph.nodes:
            if inner.op == "call_function" and (reason := refusal(inner)):
                return f"holds {inner.target}, which {reason}"
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    for tensor in (value for value in values if isinstance(value, torch.Tensor)):
        if not is_known_type(tensor.dtype):
            return f"uses the data type {tensor.dtype}"
        if tensor.device.type != "cpu" or tensor.layout != torch.strided:
            return "uses a tensor that is sparse, or not on the CPU"
        if tensor.dtype is torch.float64 and _rounds_to_float32(node, values):
            return "works in float64, of which the exporter would round a part to float32"
    return None


def _rounds_to_float32(node: Node, values: list[Any]) -> bool:
    name, given = str(getattr(node.target, "_name", "")), arguments(node)
    if any(isinstance(value, torch.SymFloat) for value in values) or _HAVE_FLOAT32_PARTS.search(name):
        return True
    if node.target is aten.linalg_vector_norm.default:
        return given.get("ord", 2) not in (1, 2)
    harmless = {"eps", "momentum", *(["self", "other", "exponent", "s"] if _TAKE_EXACT_NUMBERS.match(name) else [])}
    numbers = [value for key, value in given.items() if isinstance(value, float) and key not in harmless]
    return any(math.isfinite(number) and array("f", [number])[0] != number for number in numbers)


def _has_mistranslated_arguments(node: Node) -> bool:
    given = arguments(node)
    if node.target is aten.as_strided.default:  # ONNX knows no strides.
        base = given["self"].meta["val"]
        return not base.is_contiguous() or is_view(given["self"]) or bool(given.get("storage_offset"))
    if re.search("upsample.*(linear|cubic)", str(node.target)) and not node.meta["val"].is_floating_point():
        return True  # PyTorch rounds the bytes of an image after each axis.
    if node.target in (aten._upsample_bicubic2d_aa.default, aten._upsample_bilinear2d_aa.default):
        scales = given.get("scales_h"), given.get("scales_w")
        triples = zip(given["self"].meta["val"].shape[2:], scales, given["output_size"])
        return given["align_corners"] or any(scale and size * scale != new for size, scale, new in triples)
    if factors := given.get("scale_factors"):
        return any(map(_leaves_size, given["input"].meta["val"].shape[2:], factors))
    if "window_length" in given:
        length = given["window_length"]
        return bool((length.meta["val"] if isinstance(length, Node) else length) == 1)
    if node.target is aten.scatter_reduce.two:
        return bool(given["reduce"] == "mean")
    return given.get("divisor_override") is not None


def _leaves_size(size: Any, factor: Any) -> bool:
    """Then PyTorch's kernels copy the axis or resample it, each by a rule of its own."""
    if not isinstance(factor, float) or not 1 < factor < 2:
        return False
    near = math.floor(1 / (factor - 1))  # A plain limit makes a condition that a graph can check.
    return bool(size <= (near if math.floor(near * factor) == near else near - 1))


def is_random(node: Node) -> bool:
    if node.target in (aten.lstm.input, aten.gru.input):
        given = arguments(node)
        return bool(given["train"] and given["dropout"])
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return any(is_random(inner) for body in bodies(node) for inner in body.graph.nodes)
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _is_dropout(node: Node) -> bool:
    return any("dropout" in name for name in (str(node.target), *arguments(node)))


def arguments(node: Node) -> dict[str, Any]:
    """Those that were given to an ATen operator, by name."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return {}
    return dict(zip((argument.name for argument in node.target._schema.arguments), node.args), **node.kwargs)


def bodies(node: Node) -> list[torch.fx.GraphModule]:
    """The branches of a condition, or the parts of a loop."""
    attributes = [
        getattr(node.graph.owning_module, each.target) for each in node.all_input_nodes if each.op == "get_attr"
    ]
    return [attribute for attribute in attributes if isinstance(attribute, torch.fx.GraphModule)]
