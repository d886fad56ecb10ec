"""Traces a function of tensors to a graph of ATen operators in which nothing changes in place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch._dispatch.python import enable_python_dispatcher
from torch._export.utils import _special_op_to_preserve_cia
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.export._trace import _ignore_backend_decomps
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.traceback import preserve_node_meta

from webnn.errors import NotSupportedError
from webnn.pytorch import operators
from webnn.pytorch.graphs import headline

aten = torch.ops.aten

_PROMISES = (
    aten._assert_scalar.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)
"""They tell the tracer about sizes and types, which the compiled graph checks for itself."""


@dataclass(frozen=True)
class Trace:
    module: torch.fx.GraphModule
    inputs: list[Node]
    outputs: list[Any]
    """Nodes, and any numbers that are constant."""
    updates: dict[Node, Node]
    """For each input that the function changes, what it holds in the end."""
    fake_mode: Any


def trace(function: Callable[..., Sequence[Any]], examples: Sequence[Any], fake_mode: Any) -> Trace:
    """`examples` are fake tensors and symbolic numbers. Whatever is assumed of their sizes becomes a guard."""
    changed: list[int] = []

    def functional(*inputs: Any) -> list[Any]:
        with FunctionalTensorMode(export=True), _NoLstmUnderAutocast():
            wrapped = [FunctionalTensor.to_functional(x) if isinstance(x, torch.Tensor) else x for x in inputs]
            outputs = function(*wrapped)
            changed.extend(position for position, x in enumerate(wrapped) if _was_written(x))
            results = [*outputs, *(wrapped[position] for position in changed)]
            return [x.from_functional() if isinstance(x, FunctionalTensor) else x for x in results]

    table, records = operators.decompositions(), torch.is_grad_enabled()
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(records),
        _ignore_backend_decomps(),
        _override_composite_implicit_decomp(dict.fromkeys(operators.KEPT_WHOLE, _special_op_to_preserve_cia)),
        fake_mode,
        enable_python_dispatcher(),
        preserve_node_meta(),
        l1_weights_kept(),
    ):
        modes = _modes()
        try:
            module = make_fx(functional, table)(*map(_fresh, examples))
        except NotSupportedError:
            raise
        except Exception as error:  # Whatever PyTorch's rules raise, it can still run the function.
            raise NotSupportedError(f"it cannot be traced to ATen operators: {headline(error)}") from error
        if _modes() != modes:
            raise NotSupportedError("it leaves gradients or autocast switched on or off")

    for part in module.modules():
        for node in part.graph.nodes:
            if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
                raise NotSupportedError(f"its trace holds {node.target}, which writes in place")
        for node in [node for node in part.graph.nodes if node.target in _PROMISES]:
            part.graph.erase_node(node)
        part.graph.eliminate_dead_code(lambda node: node.is_impure() or operators.is_random(node))
    inputs, results = module.graph.find_nodes(op="placeholder"), list(module.graph.output_node().args[0])
    count = len(results) - len(changed)
    updates = {inputs[position]: new for position, new in zip(changed, results[count:])}
    return Trace(module, inputs, results[:count], updates, fake_mode)


@contextmanager
def l1_weights_kept() -> Iterator[None]:
    """`l1_loss` leaves out its `weight` when it hands a call to a tracer."""

    def handle(function: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if function is F.l1_loss:
            kwargs["weight"] = tensors[2]
        return torch.overrides.handle_torch_function(function, tensors, *args, **kwargs)

    with patch.object(F, "handle_torch_function", handle):
        yield


class _NoLstmUnderAutocast(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """The type of its results depends on the kernel that PyTorch picks for the processor."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.lstm, aten.lstm.input) and torch.is_autocast_enabled("cpu"):
            raise NotSupportedError("it runs an LSTM under autocast")
        return function(*args, **(kwargs or {}))


def _fresh(example: Any) -> Any:
    """One that needs no gradient, and shares its memory with no other."""
    if not isinstance(example, torch.Tensor):
        return example
    fresh = torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device=example.device)
    if example.item_memo is not None:  # Dynamo passes a float that varies as a tensor, and its symbol lies here.
        fresh.item_memo = example.item_memo
    return fresh


def _modes() -> tuple[bool, ...]:
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")


def _was_written(value: Any) -> bool:
    if not isinstance(value, FunctionalTensor):
        return False
    torch._sync(value)
    if torch._functionalize_has_metadata_mutation(value.elem) or torch._functionalize_was_storage_changed(value.elem):
        raise NotSupportedError("it changes the shape or the storage of an input in place")
    return bool(torch._functionalize_has_data_mutation(value.elem))
