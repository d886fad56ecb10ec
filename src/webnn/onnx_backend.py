"""The interface of `onnx.backend`, so that ONNX's test suite and tools run on this engine.

    outputs = webnn.onnx_backend.prepare(model, backend="cpu").run(inputs)

Keywords that `create_context` does not take are ignored, as ONNX's test runner passes some of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from webnn.api.context import create_context
from webnn.api.model import Model, load
from webnn.errors import NotSupportedError
from webnn.ir.arrays import resolved

_CONTEXT_OPTIONS = frozenset({"backend", "threads", "fallback", "precision", "instruction_set"})


@dataclass(frozen=True)
class PreparedModel(BackendRep):
    model: Model
    input_names: Sequence[str]
    """Those without an initialiser, whether or not a node reads them."""

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays by name, or in the order of the model's inputs. The results can be read in either way too."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [*self.input_names, *self.model.defaults]
            if len(arrays) > len(names):
                raise TypeError(f"there are {len(arrays)} arrays, but the inputs are {', '.join(names) or 'none'}")
            inputs = dict(zip(names, arrays))
        results = self.model.run(inputs)
        return namedtupledict("Outputs", list(results))(*results.values())


class WebnnBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise NotSupportedError(f'the device {device} is not supported; pass "CPU", and choose with backend=')
        options = {name: value for name, value in kwargs.items() if name in _CONTEXT_OPTIONS}
        loaded, graph = load(model, create_context(**options)), model.graph
        weights = {tensor.name for tensor in (*graph.initializer, *(each.values for each in graph.sparse_initializer))}
        return PreparedModel(loaded, [value.name for value in graph.input if value.name not in weights])

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Sequence[Any] | None = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(resolved(array)) for name, array in feeds.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], node.op_type, declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = WebnnBackend.is_compatible
prepare = WebnnBackend.prepare
run_model = WebnnBackend.run_model
run_node = WebnnBackend.run_node
supports_device = WebnnBackend.supports_device
