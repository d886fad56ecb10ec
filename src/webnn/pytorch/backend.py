"""The back end that `torch.compile(module, backend="webnn")` finds by its entry point."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts
from torch.utils._pytree import tree_leaves

from webnn.api.context import MLContext, create_context
from webnn.errors import NotSupportedError
from webnn.pytorch import lengths  # noqa: F401 (Dynamo needs its rules before it calls the back end)
from webnn.pytorch.function import NEEDS_GRADIENTS, PART, Fallbacks, Flat, Function, attempt
from webnn.pytorch.pieces import Interface
from webnn.pytorch.program import Program
from webnn.pytorch.tracing import trace

# Otherwise these layers would stay in PyTorch, and no back end would hear of them.
torch._dynamo.config.allow_rnn = True
# Otherwise a hook that is added after the first call would never run.
torch._dynamo.config.skip_nnmodule_hook_guards = False

_PACKING = re.compile("`(pack_padded|pad_packed|pack|unpack)_sequence`")

_fallbacks: WeakKeyDictionary[object, Fallbacks] = WeakKeyDictionary()
"""For each call of `torch.compile`, which may give many graphs."""


def compile_graph(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Flat:
    """`options` are the arguments of `create_context`, or a `context` alone. Inductor's `mode` changes nothing."""
    caller = InstructionTranslator.current_tx().output.compiler_fn
    if caller not in _fallbacks:
        _fallbacks[caller] = Fallbacks(_context_for(options or {}))
    fallbacks = _fallbacks[caller]
    function = Function(module.forward, attempt(lambda: _program(module, inputs, fallbacks.context), inputs), fallbacks)
    if not (gap := _gap_after(module)):
        return function

    def warn_and_run(*inputs: Any) -> Sequence[Any]:
        fallbacks.report(PART, gap)
        return function(*inputs)

    return warn_and_run


def _context_for(options: Mapping[str, Any]) -> MLContext:
    if list(options) == ["context"] and isinstance(context := options["context"], MLContext):
        return context
    known = signature(create_context).parameters
    if unknown := [name for name in options if name not in known]:
        raise TypeError(
            f'the option "{unknown[0]}" does not fit; give only "context", from webnn.create_context(), '
            f"or any of {', '.join(known)}"
        )
    is_on_cpu = options.get("backend") in (None, "cpu") and options.get("device") in (None, "cpu")
    return create_context(**({"threads": torch.get_num_threads()} if is_on_cpu else {}) | dict(options))


def _program(module: torch.fx.GraphModule, inputs: Sequence[Any], context: MLContext) -> Program:
    placeholders = module.graph.find_nodes(op="placeholder")
    may_record = torch.is_grad_enabled() or any(_enables_gradients(node) for node in module.graph.nodes)
    if may_record and _require_gradients(module.graph.output_node().all_input_nodes):
        raise NotSupportedError(NEEDS_GRADIENTS)
    examples = [node.meta["example_value"] for node in placeholders]
    traced = trace(PropagateUnbackedSymInts(module).run, examples, torch._guards.TracingContext.get().fake_mode)
    changed = [node for node, own in zip(placeholders, traced.inputs) if own in traced.updates]
    if may_record and _require_gradients(changed):
        raise NotSupportedError(NEEDS_GRADIENTS)
    weights = [own for own, node, given in zip(traced.inputs, placeholders, inputs) if _is_weight(node, given)]
    return Program(traced, weights, Interface(), context)


def _enables_gradients(node: Node) -> bool:
    return node.target is torch._C._set_grad_enabled and bool(node.args[0])


def _require_gradients(nodes: Sequence[Node]) -> bool:
    values = tree_leaves([node.meta.get("example_value") for node in nodes])
    return any(isinstance(value, torch.Tensor) and value.requires_grad for value in values)


def _is_weight(node: Node, given: Any) -> bool:
    """Dynamo marks buffers as inputs that stay the same."""
    return isinstance(given, torch.nn.Parameter) or bool(
        node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    )


def _gap_after(module: torch.fx.GraphModule) -> str | None:
    """Most graph breaks are for plain Python. One for an operator, or to pack sequences, leaves work to PyTorch."""
    ending = module.compile_subgraph_reason
    headline = ending.reason.partition("\n")[0]
    if is_packed := bool(_PACKING.search(ending.reason)):
        headline = "it cannot trace packed sequences, or the layers that read them"
    if ending.graph_break and (is_packed or "operator" in headline.lower()) and ending.user_stack:
        place = ending.user_stack[-1]
        return f"torch.compile breaks the graph at {place.filename}:{place.lineno}: {headline}"
    return None
